//! `zonecast host down`: what only an operator can know about a host.

use std::io::{self, Write};
use std::time::Duration;

use super::evacuation;
use crate::api::{GetEvacuation, HOST_DOWN_TIME, HostDown, HostDownReply, PROBE_TIME, ProbeHost};
use crate::cli::client::ZoneClient;
use crate::cli::render::{NORMAL, Plain, Table, counted, output};
use crate::cli::{ExitReason, client};
use crate::model::Name;

const HELP: &str = "\
The host must really be fenced: powered off, or cut off from its network and storage. If it still runs
its instances, placing them again makes two of each. So the host is asked for a report first, and the
command refuses if one comes within 15 seconds. Silence does not prove that its guests have stopped.

An instance that was moving from or to the host is lost only if the other end does not have it.
The host takes work as soon as it next reports.

With --evacuate each lost instance is built again on another host of the zone: from its own disk if
that is on shared storage, and otherwise from its image. What does not fit waits for room. It is safe
to interrupt the command and to repeat it, also after one without --evacuate.

Examples:
  zonecast host down kvm-07 --evacuate --dry-run
  zonecast host down kvm-07 --evacuate
  zonecast host down kvm-07 --json > lost.json

Exit codes:
  0  the host's claims have ended, and with --evacuate all is built again, or would be
  1  a build failed; or no broker or worker answered, and nothing was changed
  2  bad usage or settings, or no host of that name has reported
  3  the host answered, and nothing was changed; or some instances cannot be built again
  4  some instances wait for room, or are still being built; or no answer came, and the change may still happen";

/// End the claims of a host that has been fenced, and list or evacuate the instances that were lost
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// The name under which the host reports
    name: Name,
    /// Do not ask the host first whether it is alive
    #[arg(long)]
    force: bool,
    /// Build the lost instances again on other hosts
    #[arg(long)]
    evacuate: bool,
    /// Show where the instances would go, and change nothing
    #[arg(long, requires = "evacuate")]
    dry_run: bool,
    /// How long to wait for the builds. They go on after that
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = client::seconds, requires = "evacuate")]
    build_timeout: Duration,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: &Args) -> Result<(), ExitReason> {
    if !args.evacuate {
        let loss = args.ask.change(async |client| {
            args.check_silence(client).await?;
            args.declare_down(client).await
        })?;
        return output(args.ask.json, [&loss], |out| print(out, &loss));
    }
    let reply = args.ask.change(async |client| {
        let rehearsal = client.call(&GetEvacuation { host: args.name.clone(), dry_run: true }).await?;
        evacuation::warn(&rehearsal);
        if args.dry_run {
            return Ok(rehearsal);
        }
        args.check_silence(client).await?;
        args.declare_down(client).await?;
        evacuation::follow(&args.name, args.build_timeout, client).await.map_err(ExitReason::after_change)
    })?;
    evacuation::report(&args.name, &reply, args.dry_run, args.ask.json)
}

impl Args {
    async fn check_silence(&self, client: ZoneClient<'_>) -> Result<(), ExitReason> {
        let patient = ZoneClient { timeout: client.timeout + PROBE_TIME, ..client };
        if !self.force && patient.call(&ProbeHost { host: self.name.clone() }).await?.answered {
            return Err(ExitReason::RefusedFor(format!(
                "{} is alive: it has just reported. Empty it with `zonecast host drain`, or fence it and \
                 try again. With --force its claims end, though its guests may still run",
                Plain(&self.name)
            )));
        }
        Ok(())
    }

    async fn declare_down(&self, client: ZoneClient<'_>) -> Result<HostDownReply, ExitReason> {
        let patient = ZoneClient { timeout: client.timeout + HOST_DOWN_TIME, ..client };
        patient.call(&HostDown { host: self.name.clone(), evacuate: self.evacuate }).await
    }
}

fn print(out: &mut impl Write, loss: &HostDownReply) -> io::Result<()> {
    let lost = counted(loss.lost.len(), "instance");
    writeln!(out, "{} is closed until it reports again. It lost {lost}.", Plain(&loss.host))?;
    print_instances(out, &loss.lost, loss)?;
    if !loss.undecided.is_empty() {
        writeln!(
            out,
            "These were moving, and the other host has yet to answer. `zonecast show ID` will tell if they are lost."
        )?;
    }
    print_instances(out, &loss.undecided, loss)
}

fn print_instances(out: &mut impl Write, ids: &[Name], loss: &HostDownReply) -> io::Result<()> {
    let mut table = Table::default();
    for id in ids {
        match loss.details.get(id) {
            Some(it) => table
                .row(NORMAL, [&**id, it.name.as_deref().unwrap_or("-"), it.flavor.as_deref().unwrap_or("-")]),
            None => table.row(NORMAL, [id]),
        }
    }
    table.write(out, |_| false)
}
