//! `zonecast status`: whether a zone is well, on one screen.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::anyhow;
use serde::Serialize;

use super::ExitReason;
use super::client::{self, ZoneClient, within};
use super::render::{BAD, FAINT, GOOD, NORMAL, Plain, Table, counted, first_of, output, some_of};
use crate::api::{GetStatus, ZoneStatus};
use crate::bus::{AmqpBus, Bus, Depth};
use crate::ledger::Tick;
use crate::plan::roster::HostState;
use crate::service::run_transfer;

/// An idle worker is heard every 30 seconds.
const QUIET_SECONDS: Tick = 40;

/// Only the digest of each second's leader is compared, so a lasting difference may show seldom.
const DISAGREEMENT_SECONDS: Tick = 600;

const OVERDUE_SHOWN: usize = 10;

const HELP: &str = "\
It exits with 5 if no worker answers, no host is up, a host is silent, a claim is overdue, the journal lags,
the workers' ledgers differ, or a worker's clock is out of step. With no worker it reads the journal itself.

Examples:
  zonecast status
  zonecast status --json --timeout 3";

/// Show the workers, queues, hosts and overdue claims, and say whether the zone is healthy
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    #[command(flatten)]
    ask: client::AskArgs,
}

#[derive(Serialize)]
struct Status {
    zone: String,
    problems: Vec<String>,
    /// A worker answered. Otherwise the ledger is as it stood when the last one stopped.
    answered: bool,
    queue: Depth,
    rejected_messages: u32,
    ledger: Option<ZoneStatus>,
}

pub fn run(Args { ask }: Args) -> Result<(), ExitReason> {
    let status = ask.connect(async |client| Ok(gather(client.bus, ask.timeout).await?))?;
    output(ask.json, [&status], |out| print(out, &status))?;
    if status.problems.is_empty() { Ok(()) } else { Err(ExitReason::Unhealthy) }
}

/// Asks a worker, if the shared queue has any. A call that none took would end in the rejected queue.
pub async fn ask_worker(bus: &AmqpBus, timeout: Duration, queue: Depth) -> anyhow::Result<ZoneStatus> {
    if queue.consumers == 0 {
        return Err(anyhow!("no worker takes requests; start one with `zonecast worker`"));
    }
    ZoneClient { bus, timeout }.try_call(&GetStatus {}).await
}

async fn gather(bus: &AmqpBus, timeout: Duration) -> anyhow::Result<Status> {
    let depths = within(timeout, async {
        bus.visitor().await?;
        let examiner = bus.examiner().await?;
        Ok([examiner.depth(&examiner.names().requests).await?, examiner.rejected_depth().await?])
    });
    let [queue, rejected] = depths.await?.map(Option::unwrap_or_default);
    let answer = ask_worker(bus, timeout, queue).await;
    let (answered, mut problems) = (answer.is_ok(), Vec::new());
    let ledger = match answer {
        Ok(zone) => Ok(zone),
        Err(silence) => {
            problems.push(format!("{silence:#}"));
            within(timeout, run_transfer(bus, None)).await.map(|transfer| transfer.status())
        }
    };
    match &ledger {
        Ok(ledger) => problems.extend(problems_of(ledger)),
        Err(error) => problems.push(format!("cannot read the journal: {error:#}")),
    }
    let (zone, rejected_messages) = (bus.topic().into(), rejected.messages);
    Ok(Status { zone, problems, answered, queue, rejected_messages, ledger: ledger.ok() })
}

fn problems_of(zone: &ZoneStatus) -> impl Iterator<Item = String> {
    let overdue_builds = zone.overdue_claims.saturating_sub(zone.overdue_moves);
    let count = |state| zone.hosts_by_state.get(&state).copied().unwrap_or(0);
    let silent =
        zone.some_hosts.iter().filter(|(_, state)| *state == HostState::Silent).map(|(name, _)| name);
    [
        (count(HostState::Up) == 0).then(|| "no host is up; start `zonecast node` on one".to_owned()),
        (count(HostState::Silent) > 0).then(|| {
            let names = first_of(silent, count(HostState::Silent));
            format!("silent: {names}; start the node's agent, or fence the host and run `zonecast host down`")
        }),
        (overdue_builds > 0).then(|| {
            let claims = counted(overdue_builds, "claim");
            format!("no report has listed {claims} within settle_time; see that the host's agent runs, and read its log")
        }),
        (zone.overdue_moves > 0).then(|| {
            let moves = counted(zone.overdue_moves, "move");
            format!(
                "{moves} did not end within settle_time; see that the agents of both \
                 hosts run, or end it with `zonecast instance cancel-move`"
            )
        }),
        zone.disagreed_seconds_ago.is_some_and(|age| age <= DISAGREEMENT_SECONDS).then(|| {
            "the workers' ledgers differ; their logs name the odd one out, which needs a restart".to_owned()
        }),
    ]
    .into_iter()
    .flatten()
    .chain(clock_problems(zone))
}

/// A host's clock matters only if too few others outvote it.
fn clock_problems(zone: &ZoneStatus) -> Vec<String> {
    let clocks = &zone.clocks;
    let cure = if clocks.in_step == 0 { "; or if it is right, start another worker" } else { "" };
    let mut problems = Vec::new();
    for worker in zone.workers.iter().filter(|worker| worker.heard_seconds_ago <= QUIET_SECONDS) {
        if let Some(&ahead_s) = clocks.workers_ahead.get(&worker.id) {
            problems.push(format!(
                "the clock of worker {} on {} is out of step, {}, so leases do not go by it; run NTP there{cure}",
                worker.id,
                worker.about.machine,
                skew(ahead_s),
            ));
        }
    }
    if clocks.hosts_ahead.len() >= clocks.in_step.max(1) {
        let hosts = hosts_out_of_step(zone);
        problems
            .push(format!("the clocks of hosts dispute the leases' time: {hosts}; run NTP on every machine"));
    }
    problems
}

fn hosts_out_of_step(zone: &ZoneStatus) -> String {
    let hosts = &zone.clocks.hosts_ahead;
    some_of(hosts.iter().map(|(name, &ahead_s)| format!("{name} ({})", skew(ahead_s))))
}

fn skew(ahead_s: i64) -> String {
    format!("{} s {}", ahead_s.unsigned_abs(), if ahead_s > 0 { "ahead" } else { "behind" })
}

fn print(out: &mut impl Write, status: &Status) -> io::Result<()> {
    match status.problems.len() {
        0 => writeln!(out, "Zone {} is {GOOD}healthy{GOOD:#}.", status.zone)?,
        count => writeln!(out, "Zone {} has {BAD}{}{BAD:#}:", status.zone, counted(count, "problem"))?,
    }
    status.problems.iter().try_for_each(|problem| writeln!(out, "  - {}", Plain(problem)))?;
    if !status.answered && status.ledger.is_some() {
        writeln!(
            out,
            "\nThe ledger's time stands still without a worker, so ages and states may be out of date."
        )?;
    }
    let ledger = status.ledger.iter();
    let tables =
        [figures(status)].into_iter().chain(ledger.flat_map(|it| workers(it).into_iter().chain(overdue(it))));
    tables.into_iter().try_for_each(|table| writeln!(out).and_then(|()| table.write(out, |_| false)))
}

fn figures(status: &Status) -> Table {
    let mut table = Table::default();
    let mut row = |title: &str, text: String| table.row(NORMAL, [title, &text]);
    let Depth { messages, consumers } = status.queue;
    row("queue", format!("{messages} waiting, {}", counted(consumers as usize, "consumer")));
    let hint = if status.rejected_messages > 0 { "; see `zonecast rejected list`" } else { "" };
    row("rejected", format!("{}{hint}", counted(status.rejected_messages as usize, "message")));
    if let Some(zone) = &status.ledger {
        let hosts: Vec<_> =
            zone.hosts_by_state.iter().map(|(state, count)| format!("{count} {state}")).collect();
        row("hosts", if hosts.is_empty() { "none".into() } else { hosts.join(", ") });
        row("instances", format!("{}, of which {} overdue", zone.instances, zone.overdue_claims));
        if zone.waiting > 0 {
            row("waiting", format!("{} for room; see `zonecast list`", counted(zone.waiting, "instance")));
        }
        row(
            "digests",
            zone.disagreed_seconds_ago.map_or("agree".into(), |age| format!("differed {age} s ago")),
        );
        if !zone.clocks.hosts_ahead.is_empty() {
            row("wrong clocks", hosts_out_of_step(zone));
        }
    }
    table
}

fn workers(zone: &ZoneStatus) -> Option<Table> {
    let mut table = Table::titled(["worker", "machine", "version", "last heard"]);
    for worker in &zone.workers {
        let (style, suffix) =
            if worker.heard_seconds_ago > QUIET_SECONDS { (FAINT, ", presumed dead") } else { (NORMAL, "") };
        let heard = format!("{} s ago{suffix}", worker.heard_seconds_ago);
        table.row(style, [&*worker.id, &worker.about.machine, &worker.about.version, &heard]);
    }
    (!zone.workers.is_empty()).then_some(table)
}

fn overdue(zone: &ZoneStatus) -> Option<Table> {
    let mut table = Table::titled(["overdue instance", "host", "claimed"]);
    for claim in zone.some_overdue.iter().take(OVERDUE_SHOWN) {
        let purpose = if claim.is_move { ", for a move" } else { "" };
        table.row(NORMAL, [&*claim.instance, &claim.host, &format!("{} s ago{purpose}", claim.age_seconds)]);
    }
    if zone.overdue_claims > OVERDUE_SHOWN {
        table.row(FAINT, [format!("and {} more", zone.overdue_claims - OVERDUE_SHOWN)]);
    }
    (zone.overdue_claims > 0).then_some(table)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_zone_is_unhealthy_only_for_what_needs_an_operator() {
        let clocks = |in_step: u32, workers, hosts| {
            json!({
                "workers": [{"id": "w", "machine": "ctl", "version": "1", "heard_seconds_ago": 0}],
                "clocks": {"in_step": in_step, "workers_ahead": workers, "hosts_ahead": hosts},
            })
        };
        let cases = [
            (json!({}), None),
            (json!({"hosts_by_state": {"up": 1, "down": 1, "disabled": 1}}), None),
            (json!({"hosts_by_state": {"disabled": 1}}), Some("no host is up")),
            (
                json!({"hosts_by_state": {"up": 1, "silent": 2}, "some_hosts": [["h", "silent"]]}),
                Some("h and 1 more"),
            ),
            (json!({"overdue_claims": 1}), Some("listed 1 claim within")),
            (json!({"overdue_claims": 1, "overdue_moves": 1}), Some("1 move did not end")),
            (json!({"disagreed_seconds_ago": 600}), Some("differ")),
            (json!({"disagreed_seconds_ago": 601}), None),
            (
                clocks(2, json!({"w": 86400}), json!({})),
                Some("worker w on ctl is out of step, 86400 s ahead"),
            ),
            (clocks(2, json!({"gone": 86400}), json!({"h": -60})), None),
            (clocks(1, json!({}), json!({"h": -60})), Some("h (60 s behind)")),
        ];
        for (change, expected) in cases {
            let mut zone = json!({
                "workers": [], "hosts_by_state": {"up": 1}, "some_hosts": [],
                "instances": 0, "overdue_claims": 0, "some_overdue": [],
            });
            zone.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let problems: Vec<_> = problems_of(&serde_json::from_value(zone).unwrap()).collect();
            assert_eq!(problems.len(), usize::from(expected.is_some()), "{change}: {problems:?}");
            assert!(!problems.concat().contains("delete"), "{change}: {problems:?}");
            assert!(problems.concat().contains(expected.unwrap_or_default()), "{change}: {problems:?}");
        }
    }
}
