//! The settings that change how a report is read.

use serde::{Deserialize, Serialize};

use crate::model::{Resource, UnitOverride};

/// How the ledger reads reports. A verdict may not depend on a worker's own settings, so these
/// travel through the journal, and the last worker to start or reload decides them for the zone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    /// Seconds without a report after which a host is silent, and gets no more instances. At least 1.
    pub service_down_time: u32,
    /// On a host whose reports have no `instances` key, a claim holds its room until the first report after
    /// this many seconds. At least 1.
    pub settle_time: u32,
    /// A migration that has taken this many seconds is cancelled. One whose source cannot cancel it ends at
    /// that host's first report, after this time, with no `num_io_ops`. At least 1.
    pub move_timeout: u32,
    /// Seconds for which a rescheduled build or a returned cast counts against its host, through
    /// BuildFailureWeigher.
    pub build_failure_penalty_time: u32,
    /// Seconds between the event that tells a [preemptible instance](waiting.md#spot-instances) of its eviction,
    /// and its delete. At most 300.
    pub preemption_notice_time: u32,
    /// Reports from further hosts are logged and ignored. At least 1.
    pub max_hosts: u32,
    /// A snapshot is taken after this many entries of the journal, or after 2 KiB times as many bytes. It
    /// bounds what a new worker replays. At least 1.
    pub snapshot_entries: u32,
    /// A host's memory is its total times this ratio, unless it reports a ratio of its own. At least 0.
    pub ram_allocation_ratio: f64,
    /// The same ratio for virtual CPUs. At least 0.
    pub cpu_allocation_ratio: f64,
    /// The same ratio for disk. At least 0.
    pub disk_allocation_ratio: f64,
    /// Corrects the units that zonecast infers from the driver for `host_memory_*` and `disk_*` in older
    /// reports. An entry may select by `hosts` and `hypervisor_type`, and sets `memory` or `disk` to `bytes`,
    /// `mib` or `gib`. The first entry that matches a host applies.
    pub report_units: Vec<UnitOverride>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            service_down_time: 60,
            settle_time: 180,
            move_timeout: 3600,
            build_failure_penalty_time: 300,
            preemption_notice_time: 30,
            max_hosts: 200_000,
            snapshot_entries: 15_000,
            ram_allocation_ratio: 1.0,
            cpu_allocation_ratio: 1.0,
            disk_allocation_ratio: 1.0,
            report_units: Vec::new(),
        }
    }
}

impl Rules {
    pub fn allocation_ratio(&self, resource: &Resource) -> f64 {
        match resource {
            Resource::Ram => self.ram_allocation_ratio,
            Resource::Vcpu => self.cpu_allocation_ratio,
            Resource::Disk => self.disk_allocation_ratio,
            Resource::Custom(_) => 1.0,
        }
    }
}
