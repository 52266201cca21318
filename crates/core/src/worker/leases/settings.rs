//! Section `[leases]`.

use serde::{Deserialize, Serialize};

use crate::lease::{
    self, Backfilling, BadSetting, Clock, HostSelectionPolicy, KillVictims, MigrationMode, PreemptionPolicy,
    Preparation, Reuse, Scheduler, Suspension,
};
use crate::model::lease::Seconds;

/// Those that the scheduler has too mean the same here.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseSettings {
    pub backfilling: Backfilling,
    pub backfilling_reservations: u32,
    pub policy_preemption: PreemptionPolicy,
    pub policy_host_selection: HostSelectionPolicy,
    pub suspension: Suspension,
    pub suspend_rate: f64,
    pub resume_rate: f64,
    pub override_suspend_time: Option<Seconds>,
    pub override_resume_time: Option<Seconds>,
    pub scheduling_threshold_factor: f64,
    pub force_scheduling_threshold: Option<Seconds>,
    pub migration: MigrationMode,
    pub shutdown_time: Seconds,
    pub non_schedulable_interval: Seconds,
    pub imagetransfer_bandwidth: i64,
    /// How long before a lease's end its owner is told.
    pub notice_time: u32,
    /// How long the instances of a lease that a jump in time has ended are kept.
    pub grace_time: u32,
    pub max_duration: u32,
    /// How far ahead a start or a deadline may be.
    pub max_advance: u32,
    pub max_leases: u32,
    pub max_leases_per_project: u32,
}

const YEAR: u32 = 366 * 24 * 3600;

impl Default for LeaseSettings {
    fn default() -> Self {
        Self {
            backfilling: Backfilling::Aggressive,
            backfilling_reservations: 4,
            policy_preemption: PreemptionPolicy::ArPreemptsEverything,
            policy_host_selection: HostSelectionPolicy::Greedy,
            suspension: Suspension::All,
            suspend_rate: 200.0,
            resume_rate: 200.0,
            scheduling_threshold_factor: 1.0,
            override_suspend_time: None,
            override_resume_time: None,
            force_scheduling_threshold: None,
            migration: MigrationMode::No,
            shutdown_time: 0,
            non_schedulable_interval: 1,
            imagetransfer_bandwidth: 1000,
            notice_time: 600,
            grace_time: 24 * 3600,
            max_duration: YEAR,
            max_advance: 100 * YEAR,
            max_leases: 5000,
            max_leases_per_project: 1000,
        }
    }
}

impl LeaseSettings {
    pub fn scheduler(&self) -> Result<Scheduler, BadSetting> {
        let settings = lease::Settings {
            backfilling: self.backfilling,
            backfilling_reservations: self.backfilling_reservations,
            policy_preemption: self.policy_preemption,
            policy_host_selection: self.policy_host_selection,
            suspension: self.suspension,
            suspend_rate: self.suspend_rate,
            resume_rate: self.resume_rate,
            scheduling_threshold_factor: self.scheduling_threshold_factor,
            override_suspend_time: self.override_suspend_time,
            override_resume_time: self.override_resume_time,
            force_scheduling_threshold: self.force_scheduling_threshold,
            migration: self.migration,
            shutdown_time: self.shutdown_time,
            non_schedulable_interval: self.non_schedulable_interval,
            imagetransfer_bandwidth: self.imagetransfer_bandwidth,
            kill_victims: KillVictims::WhenNeeded,
            lease_preparation: Preparation::Imagetransfer,
            diskimage_reuse: Reuse::ImageCaches,
            ..lease::Settings::default()
        };
        Scheduler::new(settings, Clock::Real)
    }
}
