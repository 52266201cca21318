//! `zonecast status`: whether a zone is well, on one screen.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use serde::Serialize;

use super::ExitReason;
use super::client::{self, ZoneClient, within};
use super::render::{BAD, FAINT, GOOD, NORMAL, Plain, Table, counted, output, some_of};
use crate::api::{GetStatus, QUIET_SECONDS, ZoneStatus, skew};
use crate::bus::{AmqpBus, Bus, Depth};
use crate::service::run_transfer;

const OVERDUE_SHOWN: usize = 10;

const HELP: &str = "\
It exits with 5 if no worker answers, or if this zone or one below it has a problem: no host is up; a host is
silent, down with guests, or has a failing driver; a guest has crashed; a claim is overdue; a move is stuck; a lease
has nowhere to run; a child zone is out of reach; the workers' ledgers differ; or a clock is out of step. With no
worker it reads the journal itself.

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
    let (client, started) = (ZoneClient { bus, timeout }, Instant::now());
    client.try_call(&GetStatus {}).await.map_err(|error| {
        if started.elapsed() < timeout {
            return error;
        }
        let (workers, seconds) = (counted(queue.consumers as usize, "worker"), timeout.as_secs());
        anyhow!("the queue has {workers}, and none answered within {seconds} s; if they are only busy, raise --timeout")
    })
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
        Ok(ledger) => {
            problems.extend(ledger.problems.iter().map(|it| format!("{}; {}", it.placed(), it.cure)))
        }
        Err(error) => problems.push(format!("cannot read the journal: {error:#}")),
    }
    let (zone, rejected_messages) = (bus.topic().into(), rejected.messages);
    Ok(Status { zone, problems, answered, queue, rejected_messages, ledger: ledger.ok() })
}

pub fn hosts_out_of_step(zone: &ZoneStatus) -> String {
    let hosts = &zone.clocks.hosts_ahead;
    some_of(hosts.iter().map(|(name, &ahead_s)| format!("{name} ({})", skew(ahead_s))))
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
        if let Some(tree) = &zone.tree {
            let hosts = tree
                .hosts
                .iter()
                .filter(|(_, count)| **count > 0)
                .map(|(state, count)| format!("{count} {state}"));
            let hosts = hosts.reduce(|all, next| format!("{all}, {next}")).unwrap_or("none".into());
            row("with its children", format!("hosts: {hosts}; {}", counted(tree.instances, "instance")));
        }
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
