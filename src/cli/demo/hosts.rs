//! The hosts of the dashboard demo: real agents, on simulated hypervisors.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::hardware::Dedicated;
use super::rescue::order;
use super::scenario::Size;
use crate::api::HostDown;
use crate::bus::{Client, MemoryBus};
use crate::ledger::Rules;
use crate::node::drivers::{Simulated, simulated};
use crate::node::{self, Config, DriverKind, Node, NovaSettings, Store};
use crate::policy::Aggregate;

/// Each row of hosts is an aggregate, and an availability zone of the same name.
pub struct Row {
    pub name: &'static str,
    size: Size,
    pub dedicated: Dedicated,
    /// How much of its RAM the tenants fill, on average.
    pub mean_usage: f64,
}

pub const ROWS: [Row; 8] = [
    Row { name: "amber", size: Size::new(64, 32, 900), dedicated: Dedicated::NONE, mean_usage: 0.62 },
    Row { name: "birch", size: Size::new(64, 32, 1200), dedicated: Dedicated::NONE, mean_usage: 0.78 },
    Row { name: "cedar", size: Size::new(96, 40, 1800), dedicated: Dedicated::NONE, mean_usage: 0.45 },
    Row { name: "delta", size: Size::new(64, 48, 700), dedicated: Dedicated::NONE, mean_usage: 0.7 },
    Row { name: "ember", size: Size::new(128, 48, 2000), dedicated: Dedicated::new(16, 4), mean_usage: 0.28 },
    Row { name: "fjord", size: Size::new(48, 24, 900), dedicated: Dedicated::NONE, mean_usage: 0.84 },
    Row { name: "grove", size: Size::new(96, 64, 1200), dedicated: Dedicated::new(16, 4), mean_usage: 0.55 },
    Row { name: "heath", size: Size::new(64, 32, 2400), dedicated: Dedicated::NONE, mean_usage: 0.36 },
];

const BUILD_FAILURE_RATE: f64 = 0.004;

/// A larger fleet reports less often, to stay near this.
const REPORTS_PER_SECOND: u32 = 100;
const LEAST_REPORT_INTERVAL_SECONDS: u32 = 4;

const TIME_BETWEEN_DEATHS: Duration = Duration::from_secs(20);
const NOTICE_SECONDS: u32 = 5;

/// A number of hosts, dealt out to the rows in turn.
#[derive(Clone, Copy)]
pub struct DemoHosts {
    pub count: u32,
}

impl DemoHosts {
    /// Each host's name, and the place of its row.
    pub fn names_and_rows(self) -> impl Iterator<Item = (String, usize)> {
        let name_and_row =
            |at: usize| (format!("{}-{}", ROWS[at % ROWS.len()].name, at / ROWS.len() + 1), at % ROWS.len());
        (0..self.count as usize).map(name_and_row)
    }

    pub fn memory_mb(self, row: usize) -> u64 {
        self.names_in(row).count() as u64 * ROWS[row].size.memory_mb
    }

    pub fn aggregates(self) -> Vec<Aggregate> {
        let aggregate = |(row, Row { name, .. }): (usize, &Row)| Aggregate {
            name: (*name).to_owned(),
            hosts: self.names_in(row).collect(),
            metadata: [("availability_zone".to_owned(), (*name).to_owned())].into(),
        };
        ROWS.iter().enumerate().map(aggregate).collect()
    }

    pub fn rules(self) -> Rules {
        Rules {
            service_down_time: 3 * self.report_interval(),
            preemption_notice_time: NOTICE_SECONDS,
            ..Rules::default()
        }
    }

    pub fn node(self, host: &str, row: usize) -> anyhow::Result<Node> {
        let (hypervisor, offer) = ROWS[row].dedicated.host(ROWS[row].size)?;
        let hypervisor = simulated::Settings { failure_rate: BUILD_FAILURE_RATE, ..hypervisor };
        let nova = NovaSettings { report_interval: self.report_interval(), ..NovaSettings::default() };
        let node = node::Settings { driver: DriverKind::Simulated, ..node::Settings::default() };
        let config = Config { host: host.into(), node, nova, offer, ..Config::default() };
        Node::new(config, Arc::new(Simulated::new(hypervisor, Store::default())?), Store::default())
    }

    /// Runs a host that now and then dies. Once it is silent it is evacuated, and later it comes back empty.
    pub async fn run_with_deaths(self, bus: &MemoryBus, host: &str, row: usize) -> anyhow::Result<()> {
        let down_time = Duration::from_secs(self.rules().service_down_time.into());
        loop {
            tokio::select! {
                ended = node::run(bus, vec![self.node(host, row)?], || (), std::future::pending()) => return ended,
                () = sleep(TIME_BETWEEN_DEATHS) => sleep(down_time + TIME_BETWEEN_DEATHS / 4).await,
            }
            bus.cast(order(&HostDown { host: host.into(), evacuate: true })).await?;
            sleep(TIME_BETWEEN_DEATHS / 2).await;
        }
    }

    fn names_in(self, row: usize) -> impl Iterator<Item = String> {
        self.names_and_rows().filter(move |(_, in_row)| *in_row == row).map(|(name, _)| name)
    }

    fn report_interval(self) -> u32 {
        (self.count / REPORTS_PER_SECOND).max(LEAST_REPORT_INTERVAL_SECONDS)
    }
}
