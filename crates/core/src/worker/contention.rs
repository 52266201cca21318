//! Keeps racing workers from wasting their claims on the same hosts.

use std::time::Duration;

use crate::ledger::{Ledger, WorkerId};
use crate::policy::HostPartition;

/// The claims that may be in flight when a burst begins. Each that holds allows one more, so a
/// collision is found while it is still cheap.
const FIRST_WINDOW: usize = 16;

/// This many losses, with no calm between them, are no accident.
const LOSSES_BEFORE_SHARING: u32 = 3;

/// How long without a rival's claim it takes to go back to all the hosts.
const CALM: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Contention {
    in_flight: usize,
    held_in_burst: usize,
    losses: u32,
    calm_at: Duration,
}

impl Contention {
    pub fn allows_claim(&self) -> bool {
        self.in_flight < FIRST_WINDOW + self.held_in_burst
    }

    pub fn on_claim(&mut self) {
        self.in_flight += 1;
    }

    pub fn on_verdict(&mut self, lost: bool, now: Duration) {
        self.in_flight -= 1;
        if lost {
            self.losses = if now < self.calm_at { self.losses.saturating_add(1) } else { 1 };
            self.calm_at = now + CALM;
        } else {
            self.held_in_burst += 1;
        }
    }

    /// Notes that another worker has claimed something.
    pub fn on_rival_claim(&mut self, now: Duration) {
        if self.in_flight > 0 && self.is_sharing(now) {
            self.calm_at = now + CALM;
        }
    }

    /// Notes that the worker has nothing left to do.
    pub fn end_burst(&mut self) {
        self.held_in_burst = 0;
    }

    /// The hosts to try first. Every worker works out the same division, from the journal.
    pub fn share(&self, ledger: &Ledger, worker: WorkerId, now: Duration) -> Option<HostPartition> {
        if !self.is_sharing(now) {
            return None;
        }
        let part = ledger.busy_workers().position(|busy| busy == worker)?;
        Some(HostPartition { part, parts: ledger.busy_workers().count() })
    }

    fn is_sharing(&self, now: Duration) -> bool {
        self.losses >= LOSSES_BEFORE_SHARING && now < self.calm_at
    }
}
