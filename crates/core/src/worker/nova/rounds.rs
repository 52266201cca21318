//! Readings of one source, one at a time. All who want one while another is under way share the next.

use std::time::Duration;

use crate::nova::{Outage, Service};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A conductor that has not answered by then counts as slow.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Counts a source's readings from 1.
pub type Round = u64;

#[derive(Debug, Default)]
pub struct Rounds {
    begun: Round,
    done: Round,
    is_wanted: bool,
    /// Present while a reading is under way.
    slow_at: Option<Duration>,
    retry_at: Duration,
    /// Why the last reading failed, if it did.
    outage: Option<Outage>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    Pending,
    /// The source has failed, or is slow. The reading is still wanted.
    Stuck(Outage),
}

impl Rounds {
    /// Asks for a reading that begins after now.
    pub fn request(&mut self) -> Round {
        self.is_wanted = true;
        self.begun + 1
    }

    /// Returns whether a reading is to begin now. It counts as slow after `patience`.
    pub fn begin(&mut self, patience: Duration, now: Duration) -> bool {
        let is_due = self.is_wanted && self.slow_at.is_none() && now >= self.retry_at;
        if is_due {
            (self.begun, self.is_wanted, self.slow_at) = (self.begun + 1, false, Some(now + patience));
        }
        is_due
    }

    pub fn finish(&mut self) {
        (self.done, self.slow_at, self.outage) = (self.begun, None, None);
    }

    /// Ends a reading that another's has overtaken, so that those who wait go on waiting for the next.
    pub fn repeat(&mut self) {
        (self.is_wanted, self.slow_at, self.outage) = (true, None, None);
    }

    pub fn fail(&mut self, outage: Outage, now: Duration) {
        (self.is_wanted, self.slow_at, self.outage, self.retry_at) =
            (true, None, Some(outage), now + RETRY_AFTER);
    }

    pub fn has_failed(&self) -> bool {
        self.outage.is_some()
    }

    pub fn has_read(&self) -> bool {
        self.done > 0
    }

    pub fn progress(&self, round: Round, now: Duration) -> Progress {
        let is_slow = self.slow_at.is_some_and(|at| at <= now);
        match self.outage {
            _ if self.done >= round => Progress::Done,
            Some(outage) => Progress::Stuck(outage),
            None if is_slow => Progress::Stuck(Outage { service: Service::Conductor, is_unanswered: true }),
            None => Progress::Pending,
        }
    }
}
