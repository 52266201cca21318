//! `zonecast host`: what only an operator can know about a host.

use std::io::{self, Write};

use anyhow::anyhow;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::render::{Plain, counted};
use super::{Failure, remote};
use crate::wire::{self, Exception};

const DOWN_HELP: &str = "\
The host must really be fenced: powered off, or cut off from its network and storage. zonecast cannot
check that. If it still runs its instances, placing them again makes two of each.

Nothing is placed again until its request is sent again. The host takes work as soon as it next reports.

Examples:
  zonecast host down kvm-07
  zonecast host down kvm-07 --json > lost.json

Exit codes:
  0  the host's claims have ended
  1  no broker or worker answered; a worker that had taken the call may still carry it out
  2  bad usage or settings, or no host of that name has reported";

/// Tell the zone what has become of a host
#[derive(clap::Subcommand)]
pub enum Command {
    /// End the claims of a host that has been fenced, and list the instances that were lost
    #[command(after_help = DOWN_HELP)]
    Down(Down),
}

#[derive(clap::Args)]
pub struct Down {
    /// The name under which the host reports
    name: String,
    #[command(flatten)]
    ask: remote::AskArgs,
}

#[derive(Serialize, Deserialize)]
struct Loss {
    host: String,
    lost: Vec<String>,
}

pub fn run(Command::Down(args): Command) -> Result<(), Failure> {
    let write = |reply_queue: &str| wire::admin_call("host_down", &json!({"host": args.name}), reply_queue);
    let loss = remote::visit(&args.ask.broker, async |bus| {
        remote::call(bus, args.ask.timeout, write).await.map_err(|error| {
            match error.downcast_ref::<Exception>().map(|exception| &*exception.class) {
                Some("ComputeHostNotFound") => Failure::BadInput(anyhow!("{:?} has not reported", args.name)),
                Some("InvalidRequest") => Failure::BadInput(error),
                _ => Failure::Failed(error),
            }
        })
    })?;
    print(&loss, args.ask.json).map_err(Failure::Output)
}

fn print(loss: &Loss, json: bool) -> io::Result<()> {
    let out = &mut io::stdout().lock();
    if json {
        return writeln!(out, "{}", serde_json::to_string(loss)?);
    }
    let lost = counted(loss.lost.len(), "instance");
    writeln!(out, "{} is closed until it reports again. It lost {lost}.", Plain(&loss.host))?;
    loss.lost.iter().try_for_each(|instance| writeln!(out, "  {}", Plain(instance)))
}
