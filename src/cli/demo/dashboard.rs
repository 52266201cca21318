//! `zonecast demo --http`: a cloud in memory that stays busy behind the dashboard until it is stopped.

use std::future::pending;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::future::{try_join_all, try_join3};
use tokio::sync::watch;
use tokio::time::{self, Instant, MissedTickBehavior};

use super::hosts::DemoHosts;
use super::layout::Layout;
use super::node::Message;
use super::tenants::Tenants;
use super::workers::WorkerPool;
use super::{bookings, hardware, spot};
use crate::bus::{Client, MemoryBus};
use crate::cli::signals::{HANGUP, INTERRUPT, Signals, TERMINATE};
use crate::cli::{ExitReason, client};
use crate::policy::{Policy, Registry};
use crate::settings::{Settings, Sources};
use crate::wire::lease::Moment;
use crate::{http, node};

/// The only setting that the demo reads.
const TOKEN_VARIABLE: &str = "ZONECAST_HTTP__TOKEN";

const STEP: Duration = Duration::from_millis(100);

/// The mean number of boots and deletes in a step. It swings by half, so that the charts have a shape.
const WHIMS_PER_STEP: f64 = 2.0;
const SWING_SECONDS: f64 = 14.0;

pub struct DashboardDemo {
    layout: Layout,
    hosts: DemoHosts,
    workers: u8,
    policy: Policy,
    http: http::Settings,
}

impl DashboardDemo {
    pub fn new(
        layout: Layout,
        hosts: DemoHosts,
        workers: u8,
        registry: &Registry,
    ) -> Result<Self, ExitReason> {
        let token = std::env::var_os(TOKEN_VARIABLE)
            .map(|token| (TOKEN_VARIABLE.into(), token.to_string_lossy().into()));
        let mut settings =
            Settings::load(&Sources { variables: Vec::from_iter(token), ..Sources::default() })?;
        settings.policy.aggregates = hosts.aggregates();
        settings.policy.pci.alias = hardware::aliases();
        Ok(Self { layout, hosts, workers, policy: settings.build_policy(registry)?, http: settings.http })
    }

    /// Runs until a signal comes.
    pub fn run(&self, address: SocketAddr) -> Result<(), ExitReason> {
        // The nodes and the tenants have this thread, and the server has the runtime's.
        let runtime = client::runtime()?;
        let mut pool = WorkerPool::default();
        let outcome = runtime.block_on(async {
            let mut stops = Signals::catch(&[INTERRUPT, TERMINATE, HANGUP])?;
            tokio::select! {
                () = stops.next() => Ok(()),
                ended = self.live(address, &mut pool) => ended,
            }
        });
        // The workers need the runtime's timers to the end.
        runtime.block_on(pool.stop())?;
        outcome
    }

    async fn live(&self, address: SocketAddr, pool: &mut WorkerPool) -> Result<(), ExitReason> {
        let server = http::Server::bind(address, &self.http).await?;
        let (buses, mut monitors) = (self.layout.in_memory(), Vec::new());
        // Children go first, so that no parent finds one missing.
        for (site, bus) in buses.iter().enumerate().rev() {
            let zone = self.layout.config(site);
            monitors
                .insert(0, pool.start(self.workers, bus, &self.hosts.rules(), &self.policy, &zone).await?);
        }
        self.announce(server.address).map_err(ExitReason::Output)?;

        let reported = watch::Sender::new(0);
        let zones = try_join_all(self.layout.leaves().into_iter().enumerate().map(|(leaf, site)| {
            self.run_hosts(leaf, &buses[site], || reported.send_modify(|zones| *zones += 1))
        }));
        let tenants = async {
            _ = reported.subscribe().wait_for(|&zones| zones == self.layout.leaves().len()).await;
            tokio::try_join!(self.run_tenants(&buses), self.book_leases(&buses), self.boot_spot(&buses[0]))
        };
        let serving = async { anyhow::Ok(tokio::spawn(server.serve(monitors)).await??) };
        Ok(try_join3(zones, tenants, serving).await.map(drop)?)
    }

    fn announce(&self, address: SocketAddr) -> std::io::Result<()> {
        let hosts = self.hosts.count;
        writeln!(
            std::io::stdout(),
            "A cloud of {hosts} simulated hosts runs until Ctrl-C. Open http://{address}/"
        )
    }

    /// Runs one leaf's share of the hosts, which is a part of every row.
    async fn run_hosts(&self, leaf: usize, bus: &MemoryBus, ready: impl FnOnce()) -> anyhow::Result<()> {
        let mut hosts: Vec<_> =
            self.hosts.names_and_rows().skip(leaf).step_by(self.layout.leaves().len()).collect();
        let (doomed, row) = hosts.swap_remove(hosts.len() / 3);
        let nodes =
            hosts.iter().map(|(host, row)| self.hosts.node(host, *row)).collect::<Result<Vec<_>, _>>()?;
        let dying = self.hosts.run_with_deaths(bus, &doomed, row);
        tokio::try_join!(node::run(bus, nodes, ready, pending()), dying).map(drop)
    }

    async fn boot_spot(&self, root: &MemoryBus) -> anyhow::Result<()> {
        time::sleep(spot::DELAY).await;
        Ok(try_join_all(spot::boots(self.hosts).map(|boot| root.cast(boot))).await.map(drop)?)
    }

    /// A lease is booked in a zone that has hosts.
    async fn book_leases(&self, buses: &[Arc<MemoryBus>]) -> anyhow::Result<()> {
        for number in 0.. {
            if number >= bookings::AT_FIRST {
                time::sleep(bookings::INTERVAL).await;
            }
            let now = Moment(jiff::Timestamp::now().as_second());
            for site in self.layout.leaves() {
                buses[site].cast(bookings::booking(number, now)).await?;
            }
        }
        Ok(())
    }

    async fn run_tenants(&self, buses: &[Arc<MemoryBus>]) -> anyhow::Result<()> {
        let (root, started) = (&buses[0], Instant::now());
        let mut tenants = Tenants::new(self.hosts, fastrand::u64(..));
        let mut results = root.results_inbox().await?;
        let mut steps = time::interval(STEP);
        steps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                result = results.next() => {
                    let Message { args } = serde_json::from_slice(&result.context("the results have ended")?)?;
                    tenants.hear(&args);
                }
                _ = steps.tick() => {
                    let now = started.elapsed();
                    let whims = WHIMS_PER_STEP * (1.0 + (now.as_secs_f64() / SWING_SECONDS).sin() / 2.0);
                    let mut messages: Vec<_> =
                        (0..(whims + fastrand::f64()) as usize).filter_map(|_| tenants.whim(now)).collect();
                    messages.extend(std::iter::from_fn(|| tenants.rush(now)));
                    try_join_all(messages.into_iter().map(|message| root.cast(message))).await?;
                    buses.iter().for_each(|bus| bus.forget_old_entries());
                }
            }
        }
    }
}
