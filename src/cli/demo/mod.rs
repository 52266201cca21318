//! `zonecast demo`: a small cloud in one process, overfilled and then audited.

mod audit;
mod bookings;
mod burst;
mod dashboard;
mod hardware;
mod hosts;
mod layout;
mod node;
mod rescue;
mod scenario;
mod screen;
mod spot;
mod tenants;
mod workers;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::args::{HttpArgs, url_flag};
use super::signals::{HANGUP, INTERRUPT, Signals, TERMINATE};
use super::{ExitReason, client, logging};
use crate::bus::{Bus, Client};
use crate::ledger::Rules;
use crate::policy::{Policy, Registry};
use crate::settings::{Level, Logging, Settings, Sources};
use audit::Evidence;
use dashboard::DashboardDemo;
use hosts::DemoHosts;
use layout::Layout;
use node::Node;
use screen::Screen;
use workers::WorkerPool;

/// Below the 60 s after which a host is silent, so that no refusal can be blamed on a slow broker.
const PLAY_LIMIT: Duration = Duration::from_secs(55);
/// More than a worker allows itself for a drain.
const STOP_LIMIT: Duration = Duration::from_secs(12);
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(20);
const CLEAN_UP_RETRY: Duration = Duration::from_millis(500);

/// Overfill a small simulated cloud, and audit what its hosts received
///
/// Real workers race to place a burst of requests on simulated hosts, all in this process. Then a
/// spot instance waits for room, and is evicted for the instances of a host that dies. It needs
/// no server, and reads no settings file or variable. The exit code is 1 if the audit fails.
///
/// With --http a larger cloud stays busy behind the dashboard instead, until it is stopped.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  zonecast demo\n  zonecast demo --zones\n  zonecast demo --http\n  zonecast demo --http 8080 --hosts 10000\n  zonecast demo --workers 8 --url amqp://guest:guest@localhost"
)]
pub struct Args {
    /// Run on this RabbitMQ, under a random topic that is deleted afterwards
    #[arg(long, conflicts_with = "http")]
    url: Option<String>,
    /// Spread the hosts over a tree of zones, and send the burst to its root
    #[arg(long)]
    zones: bool,
    /// How many workers race in each zone
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=32))]
    workers: u8,
    #[command(flatten)]
    http: HttpArgs,
    /// How many hosts there are, with --http
    #[arg(long, value_name = "N", default_value_t = 240, requires = "http", value_parser = clap::value_parser!(u32).range(8..=20_000))]
    hosts: u32,
}

pub fn run(args: Args, registry: &Registry) -> Result<(), ExitReason> {
    let on_broker = args.url.is_some();
    let mut settings =
        Settings::load(&Sources { flags: Vec::from_iter(args.url.map(url_flag)), ..Sources::default() })?;
    // The demo loses a host on purpose, which is no cause for a warning.
    logging::start(&Logging { log_level: Some(Level::Error), ..Logging::default() });

    let layout = Layout {
        sites: if args.zones { layout::TREE } else { layout::SINGLE },
        prefix: format!("zonecast-demo-{:012x}", fastrand::u64(..1 << 48)),
    };
    if let Some(address) = args.http.http {
        return DashboardDemo::new(layout, DemoHosts { count: args.hosts }, args.workers, registry)?
            .run(address);
    }
    settings.policy.pci.alias = hardware::aliases();
    let mut demo = Demo {
        workers: args.workers,
        policy: settings.build_policy(registry)?,
        run: Evidence { requests: scenario::burst(), nodes: nodes(&layout), answers: BTreeMap::new() },
        layout,
        screen: Screen(anstream::stdout()),
    };
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    client::block_on(runtime, async {
        if !on_broker {
            return demo.perform(&demo.layout.in_memory(), "in memory").await;
        }
        let buses = demo.layout.on_broker(&settings).map_err(anyhow::Error::new)?;
        demo.perform(&buses, &format!("on {}", settings.bus.transport_url)).await?;
        demo.screen.cleaned_up(&demo.layout.prefix).map_err(ExitReason::Output)
    })
}

/// Each zone that has no children gets an equal run of the hosts, so the zones differ in kind.
fn nodes(layout: &Layout) -> Vec<Node> {
    let (hosts, leaves) = (scenario::hosts(&layout.prefix), layout.leaves());
    let per_leaf = hosts.len().div_ceil(leaves.len());
    let node = |(index, (host, size, dedicated))| {
        let site = leaves[index / per_leaf];
        Node { site, dedicated, zone: (site > 0).then(|| layout.sites[site].name), ..Node::new(host, size) }
    };
    hosts.into_iter().enumerate().map(node).collect()
}

struct Demo<W> {
    layout: Layout,
    workers: u8,
    policy: Policy,
    run: Evidence,
    screen: Screen<W>,
}

impl<W: Write> Demo<W> {
    /// Plays the demo, and however that ends, stops the workers and deletes the zones.
    async fn perform(&mut self, buses: &[Arc<impl Bus>], place: &str) -> Result<(), ExitReason> {
        let mut interruptions = Signals::catch(&[INTERRUPT, TERMINATE, HANGUP])?;
        // This is bounded in time. Cutting it short could leave declarations on their way.
        let clients = try_join_all(buses.iter().map(|bus| bus.client())).await.map_err(anyhow::Error::new)?;
        let mut pool = WorkerPool::default();
        let played = tokio::select! {
            biased;
            () = interruptions.next() => Err(anyhow!("interrupted").into()),
            () = sleep(PLAY_LIMIT) => Err(anyhow!("gave up after {PLAY_LIMIT:?}").into()),
            played = self.play(buses, clients, &mut pool, place) => played,
        };

        let hosts: Vec<_> = self.run.nodes.iter().map(|node| node.host.clone()).collect();
        let wind_up = async {
            let stopped = timeout(STOP_LIMIT, pool.stop()).await.context("the workers did not stop");
            // Parents go first, since connecting to one may declare its children's queues.
            for bus in buses {
                delete_zone(&**bus, &hosts).await?;
            }
            Ok(stopped.flatten())
        };
        let wound_up = tokio::select! {
            () = interruptions.next() => Err(anyhow!("interrupted")),
            wound_up = wind_up => wound_up,
        };
        let stopped = wound_up.with_context(|| {
            format!(
                "could not clean up; delete the queues and exchanges with `{}` in their names",
                self.layout.prefix
            )
        })?;
        // A worker's failure is the cause of whatever else went wrong.
        stopped.map_err(ExitReason::from).and(played)
    }

    async fn play(
        &mut self,
        buses: &[Arc<impl Bus>],
        clients: Vec<impl Client>,
        pool: &mut WorkerPool,
        place: &str,
    ) -> Result<(), ExitReason> {
        let Self { layout, workers, policy, run, screen } = self;
        let (witnessed, builds) = mpsc::unbounded_channel();
        let arrivals = burst::listen(&clients[0], builds).await?;
        let (power_off, powered_off) = oneshot::channel();
        let (agents, reported) = node::run_agents(buses, &run.nodes, &witnessed, powered_off)?;
        let mut agents = std::pin::pin!(agents);
        let rules = Rules { preemption_notice_time: 1, ..Rules::default() };
        let burst = async {
            reported.await;
            // Children go first, so that no parent finds one missing.
            for (site, bus) in buses.iter().enumerate().rev() {
                pool.start(*workers, bus, &rules, policy, &layout.config(site)).await?;
            }
            screen.opening(place, *workers, layout, run).map_err(ExitReason::Output)?;
            burst::send(&clients[0], arrivals, run, screen).await
        };
        tokio::select! {
            failed = &mut agents => failed?,
            sent = burst => sent?,
        }

        let checks = run.audit();
        let shown = screen
            .hosts(&run.nodes)
            .and_then(|()| screen.zones(layout, &run.nodes))
            .and_then(|()| screen.refusal(run))
            .and_then(|()| screen.audit(&checks));
        if checks.iter().any(|check| !check.breaches.is_empty()) {
            return Err(anyhow!("the audit failed").into());
        }
        shown.map_err(ExitReason::Output)?;

        let [.., spare, doomed] = &run.nodes[..] else { unreachable!("the demo has a dozen hosts") };
        let power_off = || _ = power_off.send(());
        tokio::select! {
            failed = agents => Ok(failed?),
            played = rescue::play(&clients[doomed.site], [spare, doomed], power_off, screen) => played,
        }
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
