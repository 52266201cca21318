//! Section `[leases]`.

use serde::{Deserialize, Serialize};

use crate::lease::{
    self, Backfilling, BadSetting, Clock, HostSelectionPolicy, KillVictims, MigrationMode, PreemptionPolicy,
    Preparation, Reuse, Scheduler, Suspension,
};
use crate::model::lease::Seconds;

/// How [leases](leases.md) are scheduled. Give all workers the same values. A change does not affect the
/// plans that were already made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseSettings {
    /// How many best-effort leases may book a future start, while later ones fill the gaps: `off` (none, and
    /// strictly in order), `aggressive` (one), `intermediate` or `conservative` (all).
    pub backfilling: Backfilling,
    /// How many may book a future start under `intermediate`.
    pub backfilling_reservations: u32,
    /// With `ar-preempts-everything`, a reservation takes room from preemptible best-effort leases. The other
    /// values are `deadline` and `no-preemption`.
    pub policy_preemption: PreemptionPolicy,
    /// With `greedy`, a lease prefers hosts that have few others. With `no-policy` it takes the first.
    pub policy_host_selection: HostSelectionPolicy,
    /// Which preempted leases are suspended, and not destroyed: `all`, `serial-only` (those of one instance)
    /// or `none`.
    pub suspension: Suspension,
    /// MB of memory that a host saves in a second.
    pub suspend_rate: f64,
    /// MB of memory that a host restores in a second.
    pub resume_rate: f64,
    /// Seconds to allow for suspending an instance, whatever its memory.
    pub override_suspend_time: Option<Seconds>,
    /// Seconds to allow for resuming an instance, whatever its memory.
    pub override_resume_time: Option<Seconds>,
    /// A run that ends in suspension must last 1 + this many times its overheads.
    pub scheduling_threshold_factor: f64,
    /// The shortest such run in seconds, in place of that factor.
    pub force_scheduling_threshold: Option<Seconds>,
    /// Whether a suspended lease may resume on other hosts: `no`, `yes`, or `yes-notransfer` to allow no time
    /// for the move.
    pub migration: MigrationMode,
    /// Seconds for which a lease keeps its room after its instances are told to stop.
    pub shutdown_time: Seconds,
    /// Nothing is planned to start sooner than this many seconds from now.
    pub non_schedulable_interval: Seconds,
    /// Mbit/s at which images and migrations are expected to travel.
    pub imagetransfer_bandwidth: i64,
    /// Seconds before a lease's end at which `lease_ending` is published.
    pub notice_time: u32,
    /// When a jump in time ends a lease, its instances stay suspended for this many seconds before they are
    /// destroyed.
    pub grace_time: u32,
    /// The longest lease, in seconds.
    pub max_duration: u32,
    /// How many seconds ahead a start or a deadline may be.
    pub max_advance: u32,
    /// The most leases that have not ended, in the zone.
    pub max_leases: u32,
    /// The most leases that have not ended, for one project.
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
