//! The settings that differ between workers, and those that never do.

use fastrand::Rng;

use super::layout::Layout;
use super::trace::Millis;
use zonecast_core::lease::MigrationMode;
use zonecast_core::ledger::Rules;
use zonecast_core::policy::{Aggregate, Policy, Registry, Settings};
use zonecast_core::worker::LeaseSettings;

/// It is short, so that a host can fall silent within a run.
pub const SERVICE_DOWN_SECONDS: u32 = 8;

pub const SETTLE_SECONDS: u32 = 10;

pub const PREEMPTION_NOTICE_SECONDS: u32 = 1;

/// A worker's clock runs fast or slow by at most this much.
pub const MAX_DRIFT_PERCENT: u64 = 10;

/// A survivor is spared for this long after an epoch begins, which is time enough to carry over.
pub const RESCUE_MS: Millis = 4000;

/// A host that shuts down loses its power within this time.
pub const LONGEST_SHUTDOWN_MS: Millis = 4000;

/// A worker crashes when it plans a request of this project.
pub const POISON_PROJECT: &str = "poison";

/// The wall clock's reading, in seconds, when a run begins.
pub const START_S: u64 = 1_800_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Config {
    /// The ratio applies to memory and to vCPUs.
    pub allocation_ratio: f64,
    /// It prefers the host with the least free memory, rather than the most.
    pub packs: bool,
    pub solves: bool,
    pub resizes_in_place: bool,
    pub max_instances_per_host: Option<u32>,
    pub max_attempts: u32,
    pub snapshot_entries: u32,
    /// Every project's limits: instances, memory in MB, and vCPUs.
    pub quota: Option<[i64; 3]>,
}

impl Config {
    pub fn draw(rng: &mut Rng, layout: &Layout) -> Self {
        let quota = [rng.i64(2..8), rng.i64(4..12) * 1024, rng.i64(3..12)];
        Self {
            allocation_ratio: [1.0, 1.0, 1.5][rng.usize(..3)],
            packs: rng.bool(),
            solves: layout.has_solver,
            max_instances_per_host: (rng.u8(..4) == 0).then(|| rng.u32(2..6)),
            max_attempts: rng.u32(2..=3),
            snapshot_entries: [8, 40, 15_000][rng.usize(..3)],
            resizes_in_place: rng.bool(),
            quota: layout.has_quotas.then_some(quota),
        }
    }

    pub fn rules(self) -> Rules {
        Rules {
            service_down_time: SERVICE_DOWN_SECONDS,
            settle_time: SETTLE_SECONDS,
            preemption_notice_time: PREEMPTION_NOTICE_SECONDS,
            move_timeout: 20,
            snapshot_entries: self.snapshot_entries,
            ram_allocation_ratio: self.allocation_ratio,
            cpu_allocation_ratio: self.allocation_ratio,
            ..Rules::default()
        }
    }

    pub fn policy(self, layout: &Layout) -> Policy {
        let mut settings = Settings::default();
        settings.scheduler.max_attempts = self.max_attempts;
        settings.pci.alias = serde_json::from_value(super::hardware::aliases()).expect("they are objects");
        settings.general.allow_resize_to_same_host = self.resizes_in_place;
        settings.solver_scheduler.scheduler_host_solver = self.solves.then(|| "fast".into());
        if let Some(quota) = self.quota {
            [settings.quota.instances, settings.quota.ram, settings.quota.cores] = quota;
        }
        for host in layout.hosts.iter().filter(|host| !host.metadata.is_empty()) {
            let (name, metadata) = (host.name.clone(), host.metadata.clone());
            settings.aggregates.push(Aggregate { hosts: vec![name.clone()], name, metadata });
        }
        let filters = &mut settings.filter_scheduler;
        filters.enabled_filters.extend(layout.filters.iter().copied().map(String::from));
        filters.weight_classes = vec!["RAMWeigher".into()];
        filters.ram_weight_multiplier = if self.packs { -1.0 } else { 1.0 };
        if let Some(limit) = self.max_instances_per_host {
            filters.enabled_filters.push("NumInstancesFilter".into());
            filters.max_instances_per_host = limit;
        }
        Policy::new(&settings, &Registry::default()).expect("these settings are good")
    }

    pub fn lease_settings(self) -> LeaseSettings {
        LeaseSettings {
            migration: if self.packs { MigrationMode::No } else { MigrationMode::Yes },
            suspend_rate: 1e5,
            resume_rate: 1e5,
            scheduling_threshold_factor: 0.0,
            non_schedulable_interval: 0,
            imagetransfer_bandwidth: 1_000_000,
            notice_time: 2,
            grace_time: 12,
            ..LeaseSettings::default()
        }
    }
}
