//! What the commands print with, and the explanation that `plan` and `explain` share.

pub mod amounts;
pub mod hardware;
pub mod progress;
mod table;

use std::fmt::Display;
use std::io::{self, StdoutLock, Write};

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};
use anyhow::anyhow;
use serde::Serialize;

use super::ExitReason;
use crate::model::{Name, Resources};
use crate::plan::Victim;
use crate::plan::explanation::{Explanation, Loss, Miss, Ranked, Search, UnknownHost, WhyNot};
use crate::plan::guest_state::Task;
pub use table::{Plain, Table};

pub const NORMAL: Style = Style::new();
pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// A number and its noun, such as "1 host" or "2 hosts".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few names, such as "a, b, c, d, e and 7 more".
pub fn some_of(names: impl IntoIterator<Item: ToString, IntoIter: ExactSizeIterator>) -> String {
    let names = names.into_iter();
    let count = names.len();
    first_of(names, count)
}

/// As [`some_of`], for `count` names of which only the first are at hand.
pub fn first_of(names: impl IntoIterator<Item = impl ToString>, count: usize) -> String {
    let shown: Vec<_> = names.into_iter().take(5).map(|name| name.to_string()).collect();
    match count.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// Such as "active" or "active (moving)".
pub fn state_and_task(state: Option<&str>, task: Option<Task>) -> Option<Name> {
    match (state, task) {
        (Some(state), Some(task)) => Some(format!("{state} ({task})").into()),
        _ => state.or(task.map(Task::name)).map(Name::from),
    }
}

/// Prints each item as one line of JSON.
pub fn json_lines(out: &mut impl Write, items: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
    items.into_iter().try_for_each(|item| writeln!(out, "{}", serde_json::to_string(&item)?))
}

/// Prints the items as lines of JSON, or else lets `for_people` print.
pub fn output(
    json: bool,
    items: impl IntoIterator<Item = impl Serialize>,
    for_people: impl FnOnce(&mut AutoStream<StdoutLock<'static>>) -> io::Result<()>,
) -> Result<(), ExitReason> {
    let out = &mut anstream::stdout().lock();
    if json { json_lines(out, items) } else { for_people(out) }.map_err(ExitReason::Output)
}

/// Writes a line to standard error. The command goes on even if that is closed.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Fails if `--host` named no host.
pub fn check_host(explanation: &Explanation) -> Result<(), ExitReason> {
    let Some(UnknownHost { name, nearest }) = &explanation.unknown_host else { return Ok(()) };
    let hint = nearest.as_ref().map(|nearest| format!("; the nearest name is {}", Plain(nearest)));
    Err(ExitReason::BadInput(anyhow!("--host: {name:?} has not reported{}", hint.unwrap_or_default())))
}

/// All but the outcome, which each command words in its own way.
pub fn explanation(out: &mut impl Write, explanation: &Explanation) -> io::Result<()> {
    if !explanation.ignored.is_empty() {
        heading(out, "Ignored")?;
        explanation.ignored.iter().try_for_each(|ignored| writeln!(out, "  {}", Plain(ignored)))?;
    }
    if !explanation.victims.is_empty() {
        heading(out, &format!("Would evict {}", counted(explanation.victims.len(), "preemptible instance")))?;
        victims(out, &explanation.victims)?;
    }
    let Some(search) = &explanation.search else {
        return match explanation.reason {
            Some(_) => writeln!(out, "\nThe request was refused outright, before any host was considered."),
            None => Ok(()),
        };
    };
    let which = match explanation.count {
        1 => "Filters".into(),
        count => format!("Filters, for instance {} of {count}", search.instance),
    };
    heading(out, &format!("{which} ({})", sized(&explanation.size)))?;
    funnel(out, search)?;
    if !search.best.is_empty() {
        heading(out, "Best hosts, with each weigher's share")?;
        best(out, &search.best)?;
    }
    if !search.nearest.is_empty() {
        heading(out, "Nearest misses")?;
        misses(out, &search.nearest)?;
    }
    search.why_not.iter().try_for_each(|answer| why_not(out, answer, search))
}

pub fn heading(out: &mut impl Write, text: &str) -> io::Result<()> {
    writeln!(out, "\n{HEADING}{}{HEADING:#}", Plain(text))
}

pub fn sized(size: &Resources) -> String {
    let plural = if size.vcpus == 1 { "" } else { "s" };
    let custom: String = size.custom.iter().map(|(name, amount)| format!(", {amount} {name}")).collect();
    format!(
        "{} MB RAM, {} vCPU{plural}, {} GB disk{custom}",
        size.memory_mb,
        size.vcpus,
        size.disk_gb + size.swap_gb
    )
}

pub fn victims(out: &mut impl Write, victims: &[Victim]) -> io::Result<()> {
    const SHOWN: usize = 20;
    let cells = |victim: &Victim| {
        let Victim { instance, name, host, project_id, priority } = victim.clone();
        (NORMAL, [Some(instance), name, Some(host), project_id, Some(priority.to_string().into())])
    };
    let rows = victims.iter().take(SHOWN).map(cells).collect();
    Table::sparse(["instance", "name", "host", "project", "priority"], rows)
        .write(out, |column| column == 4)?;
    match victims.len().saturating_sub(SHOWN) {
        0 => Ok(()),
        rest => writeln!(out, "  and {rest} more, which --json has"),
    }
}

fn funnel(out: &mut impl Write, search: &Search) -> io::Result<()> {
    let mut table = Table::titled(["rule", "removed", "left"]);
    table.row(NORMAL, ["all hosts", "", &search.considered.to_string()]);
    for step in &search.funnel {
        let style = if step.left == 0 { BAD } else { NORMAL };
        table.row(style, [&*step.rule, &step.removed.to_string(), &step.left.to_string(), &step.cause]);
    }
    table.write(out, |column| matches!(column, 1 | 2))
}

fn best(out: &mut impl Write, best: &[Ranked]) -> io::Result<()> {
    // A weigher that gives all these hosts nothing gets no column.
    let counts =
        |at: &usize| best.iter().any(|host| host.parts.get(*at).is_some_and(|part| part.share != 0.0));
    let shown: Vec<usize> = (0..best[0].parts.len()).filter(counts).collect();
    let weighers = shown.iter().map(|&at| best[0].parts[at].weigher.trim_end_matches("Weigher"));
    let mut table = Table::titled(["rank", "host", "weight"].into_iter().chain(weighers));
    for host in best {
        let mut cells = vec![host.rank.to_string(), host.host.clone(), format!("{:.4}", host.weight)];
        cells.extend(
            shown.iter().filter_map(|&at| host.parts.get(at)).map(|part| format!("{:.3}", part.share)),
        );
        cells.extend(host.chosen.then(|| "<- chosen".into()));
        table.row(if host.chosen { GOOD } else { NORMAL }, cells);
    }
    table.write(out, |column| column != 1)
}

fn misses(out: &mut impl Write, misses: &[Miss]) -> io::Result<()> {
    let mut table = Table::default();
    for miss in misses {
        for (at, fail) in miss.fails.iter().enumerate() {
            let needs = fail.needs.as_ref().map(|needs| format!(": needs {needs}")).unwrap_or_default();
            let host = if at == 0 { &*miss.host } else { "" };
            table.row(NORMAL, [host, &fail.rule, &format!("{}{needs}", fail.problem)]);
        }
    }
    table.write(out, |_| false)
}

fn why_not(out: &mut impl Write, answer: &WhyNot, search: &Search) -> io::Result<()> {
    match answer {
        WhyNot::Refused(miss) => {
            heading(out, &format!("Why not {}?", miss.host))?;
            misses(out, std::slice::from_ref(miss))
        }
        WhyNot::Fits { ranked, loses_on } => {
            heading(out, &format!("Why not {}?", ranked.host))?;
            let Some(winner) = search.best.first().filter(|_| !ranked.chosen) else {
                return writeln!(out, "  It is the chosen host.");
            };
            let left = search.funnel.last().map_or(search.considered, |step| step.left);
            write!(out, "  It fits, and ranks {} of {left}", ranked.rank)?;
            if ranked.rank <= winner.rank {
                return writeln!(out, ". {} won the draw among the best.", Plain(&winner.host));
            }
            writeln!(out, ", {:.4} behind {}.", winner.weight - ranked.weight, Plain(&winner.host))?;
            let mut table = Table::titled(["loses on", "by", "its value", "the winner's"]);
            for Loss { weigher, by, raw, winners_raw } in loses_on {
                table.row(
                    NORMAL,
                    [&**weigher, &format!("{by:.4}"), &raw.to_string(), &winners_raw.to_string()],
                );
            }
            table.write(out, |column| column > 0)
        }
    }
}
