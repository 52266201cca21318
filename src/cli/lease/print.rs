//! Leases, as people read them.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anstyle::Style;
use jiff::Timestamp;

use super::clock::{Clock, length};
use crate::api::LeaseView;
use crate::cli::render::amounts::natural_order;
use crate::cli::render::{BAD, FAINT, GOOD, HEADING, NORMAL, Plain, Table, heading, sized, some_of};
use crate::model::Name;
use crate::wire::lease::Moment;

pub fn table(out: &mut impl Write, leases: &[LeaseView], clock: &Clock) -> io::Result<()> {
    if leases.is_empty() {
        return writeln!(out, "No lease was found. --all includes those that have lately ended.");
    }
    let titles = ["lease", "name", "kind", "state", "project", "size", "start", "end", "hosts"];
    let text = |name: &Name| Some(name.to_string());
    let row = |lease: &LeaseView| {
        let expected = lease.expected_start.map(|time| format!("about {}", shown(time, clock)));
        let flavor = lease.flavor.as_ref().and_then(text).unwrap_or(format!("{} MB", lease.size.memory_mb));
        let cells = [
            text(&lease.id),
            lease.name.as_ref().and_then(text),
            text(&lease.kind),
            text(&state(lease)),
            lease.project_id.as_ref().and_then(text),
            Some(format!("{} x {flavor}", lease.instances.len())),
            lease.start.map(|time| shown(time, clock)).or(expected),
            lease.end.map(|time| shown(time, clock)),
            Some(hosts(lease.instances.iter().flat_map(|instance| &instance.host)))
                .filter(|it| !it.is_empty()),
        ];
        (style(lease), cells)
    };
    Table::sparse(titles, leases.iter().map(row).collect()).write(out, |_| false)
}

pub fn lease(out: &mut impl Write, lease: &LeaseView, clock: &Clock) -> io::Result<()> {
    let (title, style) = (Plain(lease.name.as_ref().unwrap_or(&lease.id)), style(lease));
    writeln!(out, "Lease {HEADING}{title}{HEADING:#}: {style}{}{style:#}", Plain(&state(lease)))?;
    facts(lease, clock).write(out, |_| false)?;
    if lease.periods.len() > 1 {
        heading(out, "Runs")?;
        let mut runs = Table::default();
        for run in &lease.periods {
            runs.row(
                NORMAL,
                [shown(run.start, clock), "to".into(), shown(run.end, clock), hosts(&run.hosts)],
            );
        }
        runs.write(out, |_| false)?;
    }
    heading(out, "Instances")?;
    let mut instances = Table::default();
    for instance in &lease.instances {
        instances.row(NORMAL, [&*instance.uuid, instance.host.as_deref().unwrap_or("")]);
    }
    instances.write(out, |_| false)
}

/// A worker's words, with their times in the user's zone.
pub fn reason(text: &str, clock: &Clock) -> String {
    let local = |word: &str| {
        let time = word.trim_end_matches([',', ';', ':', '.', ')']);
        time.parse().map_or(word.into(), |parsed| word.replacen(time, &shown(parsed, clock), 1))
    };
    Plain(&text.split(' ').map(local).collect::<Vec<String>>().join(" ")).to_string()
}

fn facts(lease: &LeaseView, clock: &Clock) -> Table {
    let when = |time: Moment| match time.0.saturating_sub(clock.now().as_second()) {
        // The two largest units are enough.
        ahead @ 1.. => {
            let wait = length(ahead).split(' ').take(2).collect::<Vec<_>>().join(" ");
            format!("{} (in {wait})", shown(time, clock))
        }
        _ => shown(time, clock),
    };
    let text = |name: &Option<Name>| name.as_deref().map(String::from);
    let flavor = lease.flavor.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    Table::labelled([
        ("id", Some(lease.id.to_string())),
        ("kind", Some(format!("{}{}", lease.kind, if lease.preemptible { ", preemptible" } else { "" }))),
        ("project", text(&lease.project_id)),
        ("size", Some(format!("{} x {flavor}{}", lease.instances.len(), sized(&lease.size)))),
        ("image", text(&lease.image)),
        ("duration", Some(length(lease.duration))),
        ("start", lease.start.map(when)),
        ("expected start", lease.expected_start.map(|time| format!("{}, an estimate", when(time)))),
        ("end", lease.end.map(when)),
        ("deadline", lease.deadline.map(when)),
        ("note", lease.reason.as_ref().map(|text| reason(text, clock))),
    ])
}

fn shown(time: Moment, clock: &Clock) -> String {
    clock.show(Timestamp::from_second(time.0).unwrap_or(Timestamp::MAX))
}

fn hosts<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    let mut names = Vec::from_iter(BTreeSet::from_iter(names));
    names.sort_by_key(|name| natural_order(name));
    some_of(&names)
}

fn state(lease: &LeaseView) -> Name {
    if lease.at_risk { format!("at risk ({})", lease.state).into() } else { lease.state.clone() }
}

fn style(lease: &LeaseView) -> Style {
    match &*lease.state {
        "failed" => BAD,
        _ if lease.at_risk => BAD,
        "active" => GOOD,
        _ if lease.has_ended => FAINT,
        _ => NORMAL,
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn a_reasons_times_are_shown_in_the_users_zone_and_the_rest_stays_text() {
        let clock = Clock::new(Timestamp::UNIX_EPOCH, TimeZone::fixed(offset(2)));
        assert_eq!(
            reason("\x1b is full at 2027-03-01T09:00:00Z; it could start at 2027-03-01T10:00:05Z", &clock),
            "\\u{1b} is full at 2027-03-01 11:00 +02; it could start at 2027-03-01 12:00:05 +02"
        );
    }
}
