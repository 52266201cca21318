//! `zonecast demo`: a small cloud in one process, overfilled and then audited.

mod audit;
mod burst;
mod crew;
mod node;
mod scenario;
mod screen;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::time::{sleep, timeout};

use super::signals::{HANGUP, INTERRUPT, Signals, TERMINATE};
use super::{Failure, args::url_flag, logging};
use crate::bus::{self, AmqpBus, Bus, Client, MemoryBus};
use crate::policy::{Policy, Registry};
use crate::settings::{Level, Logging, Settings, Sources};
use audit::Evidence;
use crew::Crew;
use node::Node;
use screen::Screen;

/// Below the 60 s after which a host is silent, so that no refusal can be blamed on a slow broker.
const PLAY_LIMIT: Duration = Duration::from_secs(55);
/// More than a worker allows itself for a drain.
const STOP_LIMIT: Duration = Duration::from_secs(12);
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(20);
const CLEAN_UP_RETRY: Duration = Duration::from_millis(500);

/// Overfill a small simulated cloud, and audit what its hosts received
///
/// Real workers race to place a burst of requests on simulated hosts, all in this process. It needs
/// no server, and reads no settings file or variable. The exit code is 1 if the audit fails.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  zonecast demo\n  zonecast demo --workers 8 --url amqp://guest:guest@localhost"
)]
pub struct Args {
    /// Run on this RabbitMQ, under a random topic that is deleted afterwards
    #[arg(long)]
    url: Option<String>,
    /// How many workers race
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=32))]
    workers: u8,
}

pub fn run(args: Args, registry: &Registry) -> Result<(), Failure> {
    let on_broker = args.url.is_some();
    let settings =
        Settings::load(&Sources { flags: Vec::from_iter(args.url.map(url_flag)), ..Sources::default() })?;
    logging::start(&Logging { log_level: Some(Level::Warn), ..Logging::default() });

    let topic = format!("zonecast-demo-{:012x}", fastrand::u64(..1 << 48));
    let mut demo = Demo {
        workers: args.workers,
        policy: settings.build_policy(registry)?,
        run: Evidence {
            requests: scenario::burst(),
            nodes: scenario::hosts(&topic).into_iter().map(|(host, size)| Node::new(host, size)).collect(),
            answers: BTreeMap::new(),
        },
        screen: Screen(anstream::stdout()),
    };
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        if !on_broker {
            return demo.perform(MemoryBus::new(&topic), "in memory").await;
        }
        // An exchange of its own keeps the demo's casts away from any real cloud on the broker.
        let zone =
            bus::Settings { control_exchange: topic.clone(), scheduler_topic: topic.clone(), ..settings.bus };
        let bus = AmqpBus::new(&zone, &settings.rabbit).map_err(anyhow::Error::new)?;
        demo.perform(bus, &format!("on {}", zone.transport_url)).await?;
        demo.screen.cleaned_up(&topic).map_err(Failure::Output)
    });
    // A name lookup that is stuck must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

struct Demo<W> {
    workers: u8,
    policy: Policy,
    run: Evidence,
    screen: Screen<W>,
}

impl<W: Write> Demo<W> {
    /// Plays the demo, and however that ends, stops the workers and deletes the zone.
    async fn perform(&mut self, bus: impl Bus, place: &str) -> Result<(), Failure> {
        let mut interruptions = Signals::catch(&[INTERRUPT, TERMINATE, HANGUP])?;
        let bus = Arc::new(bus);
        // This is bounded in time. Cutting it short could leave declarations on their way.
        let client = bus.client().await.map_err(anyhow::Error::new)?;
        let mut crew = Crew::default();
        let played = tokio::select! {
            biased;
            () = interruptions.next() => Err(anyhow!("interrupted").into()),
            () = sleep(PLAY_LIMIT) => Err(anyhow!("gave up after {PLAY_LIMIT:?}").into()),
            played = self.play(&bus, client, &mut crew, place) => played,
        };

        let hosts: Vec<_> = self.run.nodes.iter().map(|node| node.host.clone()).collect();
        let wind_up = async {
            let stopped = timeout(STOP_LIMIT, crew.stop()).await.context("the workers did not stop");
            delete_zone(&*bus, &hosts).await.map(|()| stopped.flatten())
        };
        let wound_up = tokio::select! {
            () = interruptions.next() => Err(anyhow!("interrupted")),
            wound_up = wind_up => wound_up,
        };
        let stopped = wound_up.with_context(|| {
            format!(
                "could not clean up; delete the queues and exchanges with `{}` in their names",
                bus.topic()
            )
        })?;
        // A worker's failure is the cause of whatever else went wrong.
        stopped.map_err(Failure::from).and(played)
    }

    async fn play(
        &mut self,
        bus: &Arc<impl Bus>,
        client: impl Client,
        crew: &mut Crew,
        place: &str,
    ) -> Result<(), Failure> {
        let Self { workers, policy, run, screen } = self;
        let arrivals = burst::listen(&client, &mut run.nodes).await?;
        crew.start(*workers, bus, policy).await?;
        screen.opening(place, *workers, run).map_err(Failure::Output)?;
        burst::send(&client, arrivals, run, screen).await?;

        let checks = run.audit();
        let shown =
            screen.hosts(&run.nodes).and_then(|()| screen.refusal(run)).and_then(|()| screen.audit(&checks));
        if checks.iter().any(|check| !check.breaches.is_empty()) {
            return Err(anyhow!("the audit failed").into());
        }
        shown.map_err(Failure::Output)
    }
}

/// Connects afresh, and keeps trying, since a lost connection may be what ended the demo.
async fn delete_zone(bus: &impl Bus, hosts: &[String]) -> anyhow::Result<()> {
    let mut last_error = anyhow!("the broker does not answer");
    let attempts = async {
        while let Err(error) = async { bus.client().await?.delete_zone(hosts).await }.await {
            last_error = error.into();
            sleep(CLEAN_UP_RETRY).await;
        }
    };
    timeout(CLEAN_UP_LIMIT, attempts).await.map_err(|_| last_error)
}
