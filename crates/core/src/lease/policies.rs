//! A site's choices: whom to admit, whom to preempt, and which hosts to prefer.

use std::fmt::Debug;
use std::sync::Arc;

use super::settings::{AdmissionPolicy, HostSelectionPolicy, PreemptionPolicy, Settings};
use crate::ledger::calendar::Lease;
use crate::model::lease::{Kind, Seconds, Terms};

const DAY_S: Seconds = 86_400;

#[derive(Debug, Clone)]
pub struct Policies {
    pub admission: Arc<dyn Admission>,
    pub host_selection: Arc<dyn HostSelection>,
}

impl Policies {
    pub(super) fn named_in(settings: &Settings) -> Self {
        Self {
            admission: Arc::new(settings.policy_admission),
            host_selection: Arc::new(settings.policy_host_selection),
        }
    }
}

/// Decides before any scheduling.
pub trait Admission: Debug + Send + Sync {
    fn admits(&self, terms: &Terms) -> bool;
}

impl Admission for AdmissionPolicy {
    fn admits(&self, terms: &Terms) -> bool {
        *self == Self::AcceptAll || terms.kind() != Kind::Reservation
    }
}

/// A lease whose room another needs. Only preemptible best-effort and deadline leases are offered.
pub struct Threat<'a> {
    pub preemptor: &'a Lease,
    pub victim: &'a Lease,
    pub at: Seconds,
    /// What suspending and resuming the victim would take. None if it cannot be suspended.
    pub overhead_s: Option<Seconds>,
}

impl PreemptionPolicy {
    /// Victims are taken highest score first. One without a score is left alone.
    pub(super) fn score(&self, threat: &Threat) -> Option<f64> {
        let Threat { preemptor, victim, at, overhead_s } = *threat;
        match (self, preemptor.terms.kind(), victim.terms.kind()) {
            (Self::ArPreemptsEverything, Kind::Reservation, Kind::BestEffort) => {
                let age_s = at - victim.submitted_at;
                (age_s < 7 * DAY_S).then(|| 1.0 - age_s as f64 / (31 * DAY_S) as f64)
            }
            (Self::Deadline, Kind::Reservation | Kind::Deadline, Kind::Deadline) => {
                let kept_s = overhead_s.map_or(0, |_| victim.worked_by(at));
                let remaining_s = (victim.terms.duration_s - kept_s).max(1);
                let left_s =
                    victim.terms.deadline? - at - preemptor.terms.duration_s - overhead_s.unwrap_or(0);
                (remaining_s < left_s).then(|| left_s as f64 / remaining_s as f64)
            }
            _ => None,
        }
    }
}

/// How a host looks at the time when a lease would begin on it.
pub struct Outlook {
    /// How many leases hold room on it then.
    pub leases: u32,
    /// How long it then stays as it is. None is for ever.
    pub steady_s: Option<Seconds>,
}

pub trait HostSelection: Debug + Send + Sync {
    /// Hosts are filled highest score first, and lowest number first among equals.
    fn score(&self, terms: &Terms, host: &Outlook) -> f64;
}

impl HostSelection for HostSelectionPolicy {
    fn score(&self, terms: &Terms, host: &Outlook) -> f64 {
        match self {
            Self::NoPolicy => 1.0,
            Self::Greedy => {
                let emptiness = f64::from(4 - host.leases.min(4)) / 4.0;
                let steadiness =
                    host.steady_s.map_or(1.0, |it| (it as f64 / terms.duration_s as f64).min(1.0));
                0.5 * emptiness + 0.25 + 0.25 * steadiness
            }
        }
    }
}
