//! The settings of the lease scheduler. They keep Haizea's names, with `_` for `-`.

use serde::{Deserialize, Serialize};

use crate::model::lease::{MAX_AMOUNT, MAX_SECONDS, Seconds};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub backfilling: Backfilling,
    /// How many bookings `intermediate` backfilling allows.
    pub backfilling_reservations: u32,
    pub rebooking: Rebooking,
    pub binding: Binding,
    pub policy_admission: AdmissionPolicy,
    pub policy_preemption: PreemptionPolicy,
    pub policy_host_selection: HostSelectionPolicy,
    pub policy_pricing: PricingPolicy,
    pub kill_victims: KillVictims,

    pub suspension: Suspension,
    /// In MB/s.
    pub suspend_rate: f64,
    pub resume_rate: f64,
    pub suspendresume_exclusion: Exclusion,
    pub override_suspend_time: Option<Seconds>,
    pub override_resume_time: Option<Seconds>,
    pub scheduling_threshold_factor: f64,
    pub force_scheduling_threshold: Option<Seconds>,
    pub migration: MigrationMode,

    pub shutdown_time: Seconds,
    pub enactment_overhead: Seconds,
    /// On the real clock, nothing is planned sooner than this.
    pub non_schedulable_interval: Seconds,

    pub lease_preparation: Preparation,
    /// In Mbit/s, for migration too.
    pub imagetransfer_bandwidth: i64,
    pub transfer_mechanism: Mechanism,
    pub avoid_redundant_transfers: bool,
    pub diskimage_reuse: Reuse,
    /// In MB for each host, or -1 for no limit.
    pub diskimage_cache_size: i64,
    pub force_imagetransfer_time: Option<Seconds>,

    /// The price of one VM for an hour. Adaptive pricing starts from it.
    pub rate: f64,
    /// The range and the seed of random pricing.
    pub min_rate: f64,
    pub max_rate: f64,
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backfilling: Backfilling::Aggressive,
            backfilling_reservations: 4,
            rebooking: Rebooking::ShortestFirst,
            binding: Binding::Early,
            policy_admission: AdmissionPolicy::AcceptAll,
            policy_preemption: PreemptionPolicy::NoPreemption,
            policy_host_selection: HostSelectionPolicy::Greedy,
            policy_pricing: PricingPolicy::Free,
            kill_victims: KillVictims::AtOnce,
            suspension: Suspension::None,
            suspend_rate: 32.0,
            resume_rate: 32.0,
            suspendresume_exclusion: Exclusion::Local,
            override_suspend_time: None,
            override_resume_time: None,
            scheduling_threshold_factor: 1.0,
            force_scheduling_threshold: None,
            migration: MigrationMode::No,
            shutdown_time: 0,
            enactment_overhead: 0,
            non_schedulable_interval: 10,
            lease_preparation: Preparation::Unmanaged,
            imagetransfer_bandwidth: 100,
            transfer_mechanism: Mechanism::Unicast,
            avoid_redundant_transfers: true,
            diskimage_reuse: Reuse::None,
            diskimage_cache_size: -1,
            force_imagetransfer_time: None,
            rate: 0.1,
            min_rate: 0.1,
            max_rate: 1.0,
            seed: 0,
        }
    }
}

/// A setting that is out of range.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("`{option}` must be {range}")]
pub struct BadSetting {
    pub option: &'static str,
    pub range: &'static str,
}

impl Settings {
    pub fn check(&self) -> Result<(), BadSetting> {
        let time = |option, time: Option<Seconds>| {
            (option, time.is_none_or(|time| (0..=MAX_SECONDS).contains(&time)), "from 0 to 2^40 seconds")
        };
        let speed = |option, speed: f64| (option, speed.is_finite() && speed > 0.0, "above 0");
        let number = |option, number: f64| (option, (0.0..=1e9).contains(&number), "from 0 to 10^9");
        let rules = [
            speed("suspend_rate", self.suspend_rate),
            speed("resume_rate", self.resume_rate),
            time("override_suspend_time", self.override_suspend_time),
            time("override_resume_time", self.override_resume_time),
            time("force_scheduling_threshold", self.force_scheduling_threshold),
            time("force_imagetransfer_time", self.force_imagetransfer_time),
            time("shutdown_time", Some(self.shutdown_time)),
            time("enactment_overhead", Some(self.enactment_overhead)),
            time("non_schedulable_interval", Some(self.non_schedulable_interval)),
            number("scheduling_threshold_factor", self.scheduling_threshold_factor),
            number("rate", self.rate),
            number("min_rate", self.min_rate),
            number("max_rate", self.max_rate),
            ("max_rate", self.min_rate <= self.max_rate, "at least `min_rate`"),
            (
                "imagetransfer_bandwidth",
                (1..=MAX_AMOUNT).contains(&self.imagetransfer_bandwidth),
                "from 1 to 2^40",
            ),
            ("diskimage_cache_size", self.diskimage_cache_size >= -1, "a size in MB, or -1 for no limit"),
        ];
        let broken = rules.into_iter().find(|(_, holds, _)| !holds);
        broken.map_or(Ok(()), |(option, _, range)| Err(BadSetting { option, range }))
    }

    /// How many best-effort leases may hold a booking at once.
    pub(super) fn booking_limit(&self) -> usize {
        match self.backfilling {
            Backfilling::Off => 0,
            Backfilling::Aggressive => 1,
            Backfilling::Intermediate => self.backfilling_reservations as usize,
            Backfilling::Conservative => usize::MAX,
        }
    }
}

macro_rules! choices {
    ($($(#[$about:meta])* $name:ident { $($variants:tt)* })*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($variants)* }
    )*};
}

choices! {
    Backfilling { Off, Aggressive, Intermediate, Conservative }
    /// Which bookings get first pick of room that is given back early.
    Rebooking { ShortestFirst, SubmissionOrder }
    /// When a plan's hosts become final: as it is made, or as it begins.
    Binding { Early, Late }
    AdmissionPolicy { AcceptAll, #[serde(rename = "no-ARs", alias = "no-ars")] NoReservations }
    PreemptionPolicy { NoPreemption, #[serde(alias = "ar-preempts-be")] ArPreemptsEverything, Deadline }
    HostSelectionPolicy { Greedy, NoPolicy }
    PricingPolicy { Free, Constant, Random, Maximum, Adaptive }
    /// When a running victim that cannot be suspended is killed.
    KillVictims { AtOnce, WhenNeeded }
    Suspension { None, SerialOnly, All }
    /// Which of a lease's VMs suspend or resume one after another: those on one host, or all.
    Exclusion { Local, Global }
    MigrationMode { No, Yes, YesNotransfer }
    Preparation { Unmanaged, Imagetransfer }
    Mechanism { Unicast, Multicast }
    Reuse { None, ImageCaches }
}
