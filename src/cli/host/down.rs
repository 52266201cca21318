//! `zonecast host down`: what only an operator can know about a host.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cli::render::{Plain, counted, json_lines};
use crate::cli::{Failure, fleet, remote};

const HELP: &str = "\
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

/// End the claims of a host that has been fenced, and list the instances that were lost
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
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

pub fn run(args: &Args) -> Result<(), Failure> {
    let loss =
        fleet::visit(&args.ask, async |fleet| fleet.call("host_down", &json!({"host": args.name})).await)?;
    print(&loss, args.ask.json).map_err(Failure::Output)
}

fn print(loss: &Loss, json: bool) -> io::Result<()> {
    let out = &mut io::stdout().lock();
    if json {
        return json_lines(out, [loss]);
    }
    let lost = counted(loss.lost.len(), "instance");
    writeln!(out, "{} is closed until it reports again. It lost {lost}.", Plain(&loss.host))?;
    loss.lost.iter().try_for_each(|instance| writeln!(out, "  {}", Plain(instance)))
}
