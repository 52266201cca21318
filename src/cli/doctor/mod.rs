//! `zonecast doctor`: looks for what is wrong around a zone, and names the cure. It changes nothing.

mod clocks;
mod finding;
mod objects;
mod openstack;
mod queues;
mod replicas;

use std::time::Duration;

use super::client::{self, within};
use super::render::counted;
use super::{ExitReason, status};
use crate::api::{Problem, ProblemKind, ZoneStatus};
use crate::bus::{AmqpBus, Bus, Client, Examiner};
use crate::policy::Registry;
use crate::settings::Settings;
use finding::{Findings, Verdict};

/// The first release of RabbitMQ that has streams, and the oldest that zonecast is tested on.
const STREAMS_SINCE: (u32, u32) = (3, 9);
const TESTED_SINCE: (u32, u32) = (3, 10);

const HELP: &str = "\
It changes nothing, and takes no message. It exits with 5 if it finds a problem, but not for a warning.

Examples:
  zonecast doctor
  zonecast doctor --config /etc/zonecast/zonecast.toml --listen 60";

/// Check the broker, this account, the queues, the clocks and the zone's health, and name the cure for each fault
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Listen to the journal this long, and compare this machine's clock with that of each who writes meanwhile.
    /// Without it, the zone's own poll of the clocks is used
    #[arg(long, value_name = "SECONDS", value_parser = client::seconds)]
    listen: Option<Duration>,
    /// Check the queues of this many hosts: the silent first, and then those that are building
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    hosts: u16,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: Args, registry: &Registry) -> Result<(), ExitReason> {
    let settings = args.ask.broker.load()?;
    let mut findings = Findings::default();
    client::with_bus(&settings, async |bus| {
        if let Err(error) = examine(bus, &settings, &args, &mut findings).await {
            let cure = "check transport_url or --url, and that `rabbitmq-diagnostics status` answers there";
            findings.about("broker").problem(format!("{error:#}"), cure);
        }
        if bus.is_nova_zone() {
            openstack::check(&args.ask.broker, registry, args.ask.timeout, &mut findings).await;
        }
        Ok(())
    })?;
    findings.print(args.ask.json)?;
    if findings.count(Verdict::Problem) == 0 { Ok(()) } else { Err(ExitReason::Unhealthy) }
}

/// Fails only if the broker cannot be reached, or stops answering.
async fn examine(
    bus: &AmqpBus,
    settings: &Settings,
    args: &Args,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let timeout = args.ask.timeout;
    let examiner = within(timeout, bus.examiner()).await?;
    judge_version(bus.broker_version().await.as_deref(), settings, findings.about("broker"));
    let links = settings.links(&settings.bus)?;
    let objects = examiner.compare_all(&links, timeout).await;
    let is_up = objects::judge(objects, settings, examiner.names(), findings)
        && replicas::check_streams(&examiner, settings, timeout, findings).await?;
    if !is_up {
        return Ok(());
    }
    let mut zone_status = ask_worker(bus, &examiner, timeout, findings.about("workers")).await?;
    if let Some(status) = &mut zone_status {
        status.some_hosts.truncate(args.hosts.into());
        judge_health(&status.problems, findings.about("health"));
    }
    let results = within(timeout, async { bus.visitor().await?.results_inbox().await }).await;
    match results {
        Ok(_) => findings.about("permissions").ok("this account may hear results, as `boot` and `delete` do"),
        Err(error) => findings.about("permissions").not_allowed(format!("{error:#}")),
    }
    // Nova's hosts take nothing from zonecast's queues.
    let with_own_hosts = zone_status.as_ref().filter(|_| !bus.is_nova_zone());
    queues::check(&examiner, with_own_hosts, timeout, findings.about("queues")).await?;
    if let Some(zone_status) = with_own_hosts
        && settings.rabbit.uses_quorum_queues()
    {
        queues::compare_hosts(&examiner, zone_status, settings, timeout, findings).await?;
    }
    clocks::check(&examiner, zone_status.as_ref(), args.listen, findings).await;
    Ok(())
}

/// A zone that is being set up has no host yet, which is no fault of the broker's or the settings'.
fn judge_health(problems: &[Problem], findings: &mut Findings) {
    for problem in problems {
        match problem.kind {
            ProblemKind::NoHostUp => findings.warning(problem.placed(), &problem.cure),
            _ => findings.problem(problem.placed(), &problem.cure),
        }
    }
    if problems.is_empty() {
        findings.ok("the zone has no problem");
    }
}

fn judge_version(version: Option<&str>, settings: &Settings, findings: &mut Findings) {
    let text = format!(
        "logged in to RabbitMQ {} at {}",
        version.unwrap_or("of unknown version"),
        settings.bus.transport_url
    );
    let mut numbers = version.unwrap_or_default().split('.').map_while(|part| part.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(release) if release < STREAMS_SINCE => {
            findings.problem(text, "it has no streams; upgrade to 3.10 or later")
        }
        Some(release) if release < TESTED_SINCE => {
            findings.warning(text, "it is untested; upgrade to 3.10 or later")
        }
        _ => findings.ok(text),
    }
}

async fn ask_worker(
    bus: &AmqpBus,
    examiner: &Examiner,
    timeout: Duration,
    findings: &mut Findings,
) -> anyhow::Result<Option<ZoneStatus>> {
    let queue = within(timeout, examiner.depth(bus.topic())).await?.unwrap_or_default();
    if queue.consumers == 0 {
        let waiting = counted(queue.messages as usize, "request");
        findings.problem(
            format!("nobody reads queue `{}`, which holds {waiting}", bus.topic()),
            if bus.is_nova_zone() { "run `zonecast nova-scheduler`" } else { "run `zonecast worker`" },
        );
        return Ok(None);
    }
    let answer = status::ask_worker(bus, timeout, queue).await;
    match &answer {
        Ok(_) => findings.ok(format!(
            "a worker answered; the queue has {}",
            counted(queue.consumers as usize, "consumer")
        )),
        Err(error) if matches!(error.downcast_ref(), Some(crate::bus::Error::Misconfigured(_))) => {
            findings.about("permissions").not_allowed(error.to_string());
        }
        Err(error) => findings.problem(
            format!("{error:#}"),
            "see the workers' logs, and `rabbitmqctl list_consumers` for other programs that read the queue",
        ),
    }
    Ok(answer.ok())
}
