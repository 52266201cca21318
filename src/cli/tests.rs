//! Checks every command's help, and generates docs/commands.md from it.

use std::collections::BTreeMap;

use clap::{Arg, Command, CommandFactory};

use super::Cli;
use crate::manual::{assert_current, table};

const INTRODUCTION: &str = "
Each command's `--help` adds notes and examples. See also the [exit codes and sizes](fleet.md), [leases](leases.md),
[health and backups](operating.md) and [configuring](configuring.md).
";

/// A flag that reads the same in this many commands is described only once.
const MIN_USES_TO_SHARE: usize = 5;

/// The command and all below it, each with the words that call it.
fn family(command: &Command, words: String) -> Vec<(String, Command)> {
    let below = command.get_subcommands().flat_map(|sub| family(sub, format!("{words} {}", sub.get_name())));
    [(words.clone(), command.clone())].into_iter().chain(below).collect()
}

/// Each use of zonecast in a command's examples, up to where the shell takes over.
fn examples(command: &Command) -> Vec<Vec<String>> {
    let help = command
        .get_after_help()
        .or(command.get_after_long_help())
        .map(ToString::to_string)
        .unwrap_or_default();
    let lines =
        help.lines().skip_while(|line| !line.starts_with("Example")).take_while(|line| !line.is_empty());
    let uses = lines
        .flat_map(|line| line.split(['|', '>', '#', '&']))
        .filter_map(|part| part.find("zonecast ").map(|at| &part[at..]));
    uses.map(shell_words).collect()
}

fn shell_words(line: &str) -> Vec<String> {
    let words = |(at, part): (usize, &str)| match at % 2 {
        0 => part.split_whitespace().map(String::from).collect(),
        _ => vec![part.to_owned()],
    };
    line.split('\'').enumerate().flat_map(words).collect()
}

#[test]
fn every_command_has_examples_that_parse() {
    Cli::command().debug_assert();
    let mut faults = Vec::new();
    for (words, command) in family(&Cli::command(), "zonecast".into()) {
        let examples = examples(&command);
        if !examples.iter().any(|example| example.join(" ").starts_with(&words)) {
            faults.push(format!("`{words}` has no example"));
        }
        let errors = examples
            .iter()
            .filter_map(|example| Some((example, Cli::command().try_get_matches_from(example).err()?)));
        faults.extend(errors.map(|(example, error)| format!("`{}`: {error}", example.join(" "))));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Help as one line of Markdown.
fn prose(help: Option<&impl ToString>) -> String {
    let help = help.map(ToString::to_string).unwrap_or_default();
    let paragraphs = help.split("\n\n").map(|text| text.trim_end_matches('.').replace('\n', " "));
    Vec::from_iter(paragraphs).join(". ").replace('<', "&lt;").replace('*', "\\*")
}

/// How an argument is typed, and what it means.
fn row(arg: &Arg) -> [String; 2] {
    let short = arg.get_short().map(|short| format!("`-{short}`, ")).unwrap_or_default();
    let mut meaning = prose(arg.get_long_help().or(arg.get_help()));
    if arg.get_action().takes_values() {
        let choices = if arg.is_hide_possible_values_set() { Vec::new() } else { arg.get_possible_values() };
        let choices = choices.iter().filter(|it| !it.is_hide_set()).map(|it| format!("`{}`", it.get_name()));
        let defaults = arg.get_default_values().iter().map(|it| format!("`{}`", it.display()));
        for (label, values) in [("one of", Vec::from_iter(choices)), ("default", Vec::from_iter(defaults))] {
            if !values.is_empty() {
                meaning += &format!(" [{label}: {}]", values.join(", "));
            }
        }
    }
    [format!("{short}`{arg}`"), meaning.trim().to_owned()]
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help")
}

/// By flag, its commonest row, if enough commands have that.
fn shared_flags(commands: &[(String, Command)]) -> BTreeMap<&str, [String; 2]> {
    let mut uses: BTreeMap<_, usize> = BTreeMap::new();
    for arg in commands.iter().flat_map(|(_, command)| arguments(command)) {
        if let Some(long) = arg.get_long() {
            *uses.entry((long, row(arg))).or_default() += 1;
        }
    }
    let mut common: Vec<_> = uses.into_iter().filter(|(_, uses)| *uses >= MIN_USES_TO_SHARE).collect();
    common.sort_by_key(|(_, uses)| *uses);
    common.into_iter().map(|(flag, _)| flag).collect()
}

fn section(words: &str, command: &Command, shared: &BTreeMap<&str, [String; 2]>) -> String {
    let usage = command.clone().render_usage().to_string().replace("Usage:", "");
    let usage = Vec::from_iter(usage.lines().map(str::trim)).join("\n");
    let (mut rows, mut shared_names) = (Vec::new(), Vec::new());
    for arg in arguments(command) {
        match arg.get_long() {
            Some(long) if shared.get(long) == Some(&row(arg)) => shared_names.push(format!("`--{long}`")),
            _ => rows.push(row(arg)),
        }
    }
    let about = prose(command.get_long_about().or(command.get_about()));
    let mut text = format!("\n## `{words}`\n\n{about}.\n\n```text\n{usage}\n```\n");
    text += &table(["Argument", "Meaning"], rows);
    if !shared_names.is_empty() {
        text += &format!("\n[Shared flags](#shared-flags): {}.\n", shared_names.join(", "));
    }
    text
}

#[test]
fn the_command_reference_is_current() {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut commands = family(&root, "zonecast".into());
    commands.retain(|(_, command)| !command.has_subcommands() && !command.is_hide_set());
    let shared = shared_flags(&commands);
    let index = commands.iter().map(|(words, command)| {
        let name = words.trim_start_matches("zonecast ");
        [format!("[`{name}`](#{})", words.replace(' ', "-")), prose(command.get_about())]
    });
    let mut body = INTRODUCTION.to_owned() + &table(["Command", "Summary"], index);
    body += "\n## Shared flags\n\nEach command's section says which of these it takes.\n";
    body += &table(["Flag", "Meaning"], shared.values().cloned());
    for (words, command) in &commands {
        body += &section(words, command, &shared);
    }
    assert_current("commands.md", "Commands", &body);
}
