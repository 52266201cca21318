//! `zonecast explain`: asks a worker where a request would go, and why.

mod wish;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::render::{self, BAD, GOOD, Plain};
use super::{BrokerArgs, Failure};
use crate::bus::{AmqpBus, Bus, Client};
use crate::model::Request;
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
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// How long to wait for a worker's answer
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
    #[command(flatten)]
    broker: BrokerArgs,
    #[command(flatten)]
    wish: Wish,
}

/// The rules that count are the worker's, so the registry is not needed.
pub fn run(args: Args, _: &Registry) -> Result<(), Failure> {
    let settings = args.broker.load()?;
    let request = args.wish.request().map_err(Failure::BadInput)?;
    let bus =
        AmqpBus::new(&settings.bus, &settings.rabbit).map_err(|error| Failure::BadInput(error.into()))?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let answer =
        runtime.block_on(ask(&bus, &request, args.host.as_deref(), Duration::from_secs(args.timeout)));
    // Dropping it would wait for any name lookup that hangs.
    runtime.shutdown_background();

    let explanation = answer?;
    render::check_host(&explanation)?;
    print(&explanation, args.json).map_err(Failure::Output)?;
    if explanation.error.is_some() { Err(Failure::Refused) } else { Ok(()) }
}

async fn ask(
    bus: &impl Bus,
    request: &Request,
    why_not: Option<&str>,
    patience: Duration,
) -> anyhow::Result<Explanation> {
    let (deadline, topic, seconds) = (Instant::now() + patience, bus.topic(), patience.as_secs());
    let reply_queue = format!("reply_{:032x}", fastrand::u128(..));
    let call = wire::explain_call(request, why_not, &reply_queue);
    let sent = timeout_at(deadline, async { bus.visitor().await?.call(call, &reply_queue, patience).await });
    let mut replies =
        sent.await.ok().with_context(|| format!("the broker did not take the call within {seconds} s"))??;
    let reply = timeout_at(deadline, replies.next()).await.ok().with_context(|| {
        format!("no worker of zone `{topic}` answered within {seconds} s; start one, or raise --timeout if they are busy")
    })?;
    wire::read_explain_reply(&reply.context("the connection to the broker was lost")?)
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
