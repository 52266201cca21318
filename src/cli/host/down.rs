//! `zonecast host down`: what only an operator can know about a host.

use std::io::{self, Write};

use crate::api::{HOST_DOWN_TIME, HostDown, HostDownReply, PROBE_TIME, ProbeHost};
use crate::cli::client::ZoneClient;
use crate::cli::render::{Plain, counted, output};
use crate::cli::{ExitReason, client};
use crate::model::Name;

const HELP: &str = "\
The host must really be fenced: powered off, or cut off from its network and storage. If it still runs
its instances, placing them again makes two of each. So the host is asked for a report first, and the
command refuses if one comes within 15 seconds. Silence does not prove that its guests have stopped.

An instance that was moving from or to the host is lost only if the other end does not have it.
Nothing is placed again until its request is sent again. The host takes work as soon as it next reports.

Examples:
  zonecast host down kvm-07
  zonecast host down kvm-07 --json > lost.json

Exit codes:
  0  the host's claims have ended
  1  no broker or worker answered; a worker that had taken the call may still carry it out
  2  bad usage or settings, or no host of that name has reported
  3  the host answered, and nothing was changed";

/// End the claims of a host that has been fenced, and list the instances that were lost
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// The name under which the host reports
    name: Name,
    /// Do not ask the host first whether it is alive
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: &Args) -> Result<(), ExitReason> {
    let loss = args.ask.connect(async |client| {
        if !args.force {
            let patient = ZoneClient { timeout: client.timeout + PROBE_TIME, ..client };
            if patient.call(&ProbeHost { host: args.name.clone() }).await?.answered {
                return Err(ExitReason::RefusedFor(format!(
                    "{} is alive: it has just reported. Empty it with `zonecast host drain`, or fence it and \
                     try again. With --force its claims end, though its guests may still run",
                    Plain(&args.name)
                )));
            }
        }
        ZoneClient { timeout: client.timeout + HOST_DOWN_TIME, ..client }
            .call(&HostDown { host: args.name.clone() })
            .await
    })?;
    output(args.ask.json, [&loss], |out| print(out, &loss))
}

fn print(out: &mut impl Write, loss: &HostDownReply) -> io::Result<()> {
    let lost = counted(loss.lost.len(), "instance");
    writeln!(out, "{} is closed until it reports again. It lost {lost}.", Plain(&loss.host))?;
    loss.lost.iter().try_for_each(|instance| writeln!(out, "  {}", Plain(instance)))?;
    if !loss.undecided.is_empty() {
        writeln!(
            out,
            "These were moving, and the other host has yet to answer. `zonecast show ID` will tell if they are lost."
        )?;
    }
    loss.undecided.iter().try_for_each(|instance| writeln!(out, "  {}", Plain(instance)))
}
