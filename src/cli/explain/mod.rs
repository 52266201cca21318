//! `zonecast explain`: asks a worker where a request would go, and why.

mod wish;

use std::io::{self, Write};

use super::render::{self, BAD, GOOD, Plain};
use super::{Failure, remote};
use crate::plan::explanation::Explanation;
use crate::policy::Registry;
use crate::wire;
use wish::Wish;

const HOSTS_SHOWN: usize = 10;

const EXAMPLES: &str = "\
Examples:
  zonecast explain --memory 4G --vcpus 2 --disk 40G
  zonecast explain --memory 16G --spec resources:VGPU=1 --host kvm-07
  zonecast explain request.json --json";

/// Ask a live zone where a request would go and why, claiming nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also say why this host was not chosen
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    #[command(flatten)]
    ask: remote::AskArgs,
    #[command(flatten)]
    wish: Wish,
}

/// The rules that count are the worker's, so the registry is not needed.
pub fn run(args: Args, _: &Registry) -> Result<(), Failure> {
    let request = args.wish.request().map_err(Failure::BadInput)?;
    let write = |reply_queue: &str| wire::explain_call(&request, args.host.as_deref(), reply_queue);
    let explanation =
        remote::visit(&args.ask.broker, async |bus| Ok(remote::call(bus, args.ask.timeout, write).await?))?;
    render::check_host(&explanation)?;
    print(&explanation, args.ask.json).map_err(Failure::Output)?;
    if explanation.error.is_some() { Err(Failure::Refused) } else { Ok(()) }
}

fn print(explanation: &Explanation, json: bool) -> io::Result<()> {
    let out = &mut anstream::stdout().lock();
    if json {
        return writeln!(out, "{}", serde_json::to_string(explanation)?);
    }
    let Explanation { hosts, error, reason, .. } = explanation;
    if !hosts.is_empty() {
        let (shown, rest) = hosts.split_at(hosts.len().min(HOSTS_SHOWN));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        writeln!(out, "{GOOD}Would go to{GOOD:#} {}{more}", Plain(&shown.join(", ")))?;
    }
    if let Some(reason) = reason {
        writeln!(out, "{BAD}{}{BAD:#}: {}", Plain(error.as_deref().unwrap_or("Left out")), Plain(reason))?;
    }
    render::explanation(out, explanation)
}
