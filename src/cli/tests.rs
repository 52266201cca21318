//! What every command's help has in common.

use clap::{Command, CommandFactory};

use super::Cli;

const INDEX: &str = include_str!("../../docs/commands.md");

/// The command and all below it, each with the words that call it.
fn family(command: &Command, words: String) -> Vec<(String, Command)> {
    let below = command.get_subcommands().flat_map(|sub| family(sub, format!("{words} {}", sub.get_name())));
    below.chain([(words.clone(), command.clone())]).collect()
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

#[test]
fn the_manual_indexes_every_command() {
    let commands = Cli::command();
    let is_indexed =
        |name: &&str| INDEX.contains(&format!("`{name}`")) || INDEX.contains(&format!("`{name} "));
    let missing: Vec<_> =
        commands.get_subcommands().map(Command::get_name).filter(|name| !is_indexed(name)).collect();
    assert!(missing.is_empty(), "docs/commands.md lacks {missing:?}");
}
