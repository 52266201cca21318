//! The results of runs: for a person, as JSON and as CSV.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use crate::cli::render::{FAINT, HEADING, NORMAL, Plain, Table, counted, heading, some_of};
use crate::model::lease::{Kind, State};
use crate::replay::{Outcome, Phase, Run, Span, Summary, side_by_side};

const MAX_REASONS: usize = 5;

pub fn summary(out: &mut impl Write, runs: &[Run]) -> io::Result<()> {
    let Some(first) = runs.first() else { return Ok(()) };
    if runs.iter().all(|run| (&run.trace, run.hosts) == (&first.trace, first.hosts)) {
        writeln!(out, "{HEADING}{} on {}{HEADING:#}", Plain(&first.trace), counted(first.hosts, "host"))?;
    }
    let mut table = Table::default();
    if runs.len() > 1 {
        // A line for each thing that differs keeps the columns narrow.
        for line in 0..first.name.split(", ").count() {
            let parts = runs.iter().map(|run| run.name.split(", ").nth(line).unwrap_or_default());
            let parts: Vec<_> = parts.map(|part| part.split_once('=').unwrap_or(("config", part))).collect();
            table.row(FAINT, [parts[0].0].into_iter().chain(parts.iter().map(|(_, value)| *value)));
        }
    }
    for (label, figures) in side_by_side(runs) {
        table.row(NORMAL, [label].into_iter().chain(figures));
    }
    table.write(out, |column| column > 0)?;
    runs.iter().try_for_each(|run| unscheduled(out, run, runs.len() > 1))
}

/// The leases that were rejected or failed, by reason, the commonest first.
fn unscheduled(out: &mut impl Write, run: &Run, is_compared: bool) -> io::Result<()> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for lease in &run.leases {
        lease.reason.iter().for_each(|reason| by_reason.entry(reason).or_default().push(lease.id));
    }
    if by_reason.is_empty() {
        return Ok(());
    }
    heading(
        out,
        &if is_compared { format!("Not scheduled, with {}", run.name) } else { "Not scheduled".into() },
    )?;
    let mut reasons = Vec::from_iter(by_reason);
    reasons.sort_by_key(|(_, ids)| (std::cmp::Reverse(ids.len()), ids[0]));
    for (reason, ids) in reasons.iter().take(MAX_REASONS) {
        let noun = if ids.len() == 1 { "lease" } else { "leases" };
        writeln!(out, "  {noun} {}: {}", some_of(ids), Plain(reason))?;
    }
    match reasons.iter().skip(MAX_REASONS).map(|(_, ids)| ids.len()).sum() {
        0 => Ok(()),
        rest => writeln!(out, "  and {rest} more; --csv gives every reason"),
    }
}

/// A lease, in JSON and in CSV.
#[derive(Serialize)]
struct Row<'a> {
    id: u64,
    r#type: Kind,
    state: State,
    user: Option<&'a str>,
    vms: usize,
    arrival: i64,
    requested: i64,
    start: Option<i64>,
    end: Option<i64>,
    ran: i64,
    lost: i64,
    wait: Option<i64>,
    slowdown: Option<f64>,
    price: Option<f64>,
    surcharge: Option<f64>,
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<&'a [Span]>,
}

impl<'a> From<&'a Outcome> for Row<'a> {
    fn from(lease: &'a Outcome) -> Self {
        Self {
            id: lease.id,
            r#type: lease.kind,
            state: lease.state,
            user: lease.user.as_deref(),
            vms: lease.vms,
            arrival: lease.arrival,
            requested: lease.requested_s,
            start: lease.start,
            end: lease.end,
            ran: lease.seconds_in(Phase::Run),
            lost: lease.seconds_in(Phase::Lost),
            wait: lease.wait(),
            slowdown: lease.slowdown(),
            price: lease.price.map(|price| price.base),
            surcharge: lease.price.map(|price| price.surcharge),
            reason: lease.reason.as_deref(),
            steps: None,
        }
    }
}

pub fn json(out: &mut impl Write, runs: &[Run], with_steps: bool) -> io::Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        name: &'a str,
        summary: &'a Summary,
        leases: Vec<Row<'a>>,
    }
    for run in runs {
        let rows = run.leases.iter().map(|it| Row { steps: with_steps.then_some(&it.steps), ..it.into() });
        let line = Line { name: &run.name, summary: &run.summary, leases: rows.collect() };
        serde_json::to_writer(&mut *out, &line)?;
        writeln!(out)?;
    }
    Ok(())
}

pub fn csv(path: &Path, runs: &[Run]) -> csv::Result<()> {
    #[derive(Serialize)]
    struct Label<'a> {
        run: &'a str,
    }
    let mut file = csv::Writer::from_path(path)?;
    for run in runs {
        let name = inert(&run.name);
        for lease in &run.leases {
            let user = lease.user.as_deref().map(inert);
            file.serialize((Label { run: &name }, Row { user: user.as_deref(), ..lease.into() }))?;
        }
    }
    Ok(file.flush()?)
}

/// Keeps a spreadsheet from taking the text for a formula.
fn inert(text: &str) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text.into() }
}
