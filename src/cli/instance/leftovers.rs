//! `zonecast instance clear-leftovers`: frees the disks that a host has kept of the instances that it lost.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use serde::Serialize;

use super::WaitArgs;
use super::waiter::LONGEST_PAUSE;
use crate::api::{ClearLeftovers, Leftover, LeftoverFate, ShowHost};
use crate::cli::client::ZoneClient;
use crate::cli::render::{NORMAL, Plain, Table, counted, output};
use crate::cli::{ExitReason, client};
use crate::model::Name;

const HELP: &str = "\
A host that returns after `host down` keeps each guest that it has lost, powered off. This removes those
whose instances live elsewhere or are deleted, with their disks. It keeps the leftover of an instance that
is lost, waits for room or is still being built, and any shared disk that an instance uses.

Examples:
  zonecast instance clear-leftovers kvm-07 --dry-run
  zonecast instance clear-leftovers kvm-07 --json";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// The name under which the host reports
    host: Name,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    ask: client::AskArgs,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    leftover: Leftover,
    outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Kept,
    WouldClear,
    Sent,
    Cleared,
}

pub fn run(args: &Args) -> Result<(), ExitReason> {
    let rows = args.ask.change(async |client| {
        let call = ClearLeftovers { host: args.host.clone(), dry_run: args.dry_run };
        client::check(&call)?;
        let exit_reason = if args.dry_run { client::exit_reason } else { client::exit_reason_of_change };
        let leftovers = client.try_call(&call).await.map_err(exit_reason)?;
        let row = |leftover: Leftover| match leftover.fate.allows_clearing() {
            false => Row { leftover, outcome: Outcome::Kept },
            true if args.dry_run => Row { leftover, outcome: Outcome::WouldClear },
            true => Row { leftover, outcome: Outcome::Sent },
        };
        let mut rows: Vec<_> = leftovers.into_iter().map(row).collect();
        if let Some(limit) = args.wait.limit() {
            follow(client, &args.host, &mut rows, limit).await.map_err(ExitReason::after_change)?;
        }
        Ok(rows)
    })?;
    output(args.ask.json, &rows, |out| print(out, &args.host, &rows))?;
    let left = rows.iter().filter(|row| row.outcome == Outcome::Sent).count();
    if left > 0 && args.wait.limit().is_some() {
        let (host, left) = (Plain(&args.host), counted(left, "leftover"));
        return Err(ExitReason::Unfinished(anyhow!(
            "{host} has yet to clear {left}; see its agent's log, and --wait"
        )));
    }
    Ok(())
}

/// Waits until the host no longer reports the leftovers that it was told to clear, or the time is up.
async fn follow(
    client: ZoneClient<'_>,
    host: &Name,
    rows: &mut [Row],
    limit: Duration,
) -> Result<(), ExitReason> {
    let began = Instant::now();
    while rows.iter().any(|row| row.outcome == Outcome::Sent) && began.elapsed() < limit {
        tokio::time::sleep(LONGEST_PAUSE).await;
        let nodes = client.call(&ShowHost { host: host.clone() }).await?;
        for row in rows.iter_mut().filter(|row| row.outcome == Outcome::Sent) {
            if !nodes.iter().any(|node| node.leftovers.contains(&row.leftover.id)) {
                row.outcome = Outcome::Cleared;
            }
        }
    }
    Ok(())
}

fn print(out: &mut impl Write, host: &str, rows: &[Row]) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "{} has no leftovers.", Plain(host));
    }
    let mut table = Table::titled(["INSTANCE", "LEFTOVER", "BECAUSE"]);
    for Row { leftover, outcome } in rows {
        let outcome = match outcome {
            Outcome::Kept => "kept",
            Outcome::WouldClear => "would be cleared",
            Outcome::Sent => "being cleared",
            Outcome::Cleared => "cleared",
        };
        table.row(NORMAL, [leftover.id.to_string(), outcome.to_owned(), reason(leftover)]);
    }
    table.write(out, |_| false)
}

fn reason(leftover: &Leftover) -> String {
    match (leftover.fate, &leftover.lives_on) {
        (LeftoverFate::Elsewhere, Some(host)) => format!("it lives on {host}"),
        (LeftoverFate::Elsewhere, None) => "it lives in another zone".into(),
        (LeftoverFate::Deleted, _) => "it is deleted".into(),
        (LeftoverFate::Released, _) => "it has ended without a delete, so a shared disk stays".into(),
        (LeftoverFate::Waiting, _) => "it waits for room".into(),
        (LeftoverFate::Lost, _) => "no host has it; evacuate or delete it first".into(),
        (LeftoverFate::Unsettled, Some(host)) => format!("it is not yet known to be safe on {host}"),
        (LeftoverFate::Unsettled, None) => "the zone cannot yet tell where it is".into(),
    }
}
