//! The jobs that wait for another request's hold to end, or for their victims to leave.
//!
//! The order or the answer that ends a hold comes through the same queues as they did. So they must never
//! take up the whole prefetch, and the worker renews it before they do.

use std::collections::BTreeMap;
use std::time::Duration;

use super::job::JobId;
use super::resends::MAX_WAIT;

/// Each pause is a quarter of the wait so far, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// How many times its prefetch a worker keeps waiting. They take its memory.
const MAX_PREFETCHES: usize = 16;

#[derive(Default)]
pub struct HoldWaits {
    /// When each job that is still in hand first waited.
    since: BTreeMap<JobId, Duration>,
    /// How many have begun to wait since the prefetch was last renewed.
    crowd: usize,
}

impl HoldWaits {
    pub fn has(&self, job: JobId) -> bool {
        self.since.contains_key(&job)
    }

    /// Whether a job that could be refused instead may wait, or wait on.
    pub fn allows(&self, job: JobId, prefetch: usize, now: Duration) -> bool {
        self.since.get(&job).map_or_else(|| !self.is_full(prefetch), |&since| now < since + MAX_WAIT)
    }

    /// Returns whether it is time to renew the prefetch. The other half of it may be waiting for full queues.
    pub fn add(&mut self, job: JobId, prefetch: usize, now: Duration) -> bool {
        self.crowd = self.crowd.min(self.since.len()) + 1;
        let renews = self.crowd >= prefetch / 2 && !self.is_full(prefetch);
        if renews {
            self.crowd = 0;
        }
        self.since.insert(job, now);
        renews
    }

    pub fn pause(&self, job: JobId, now: Duration) -> Duration {
        let waited = self.since.get(&job).map_or(Duration::ZERO, |&since| now - since);
        (waited / 4).clamp(MIN_PAUSE, MAX_PAUSE)
    }

    pub fn forget(&mut self, job: JobId) {
        self.since.remove(&job);
    }

    fn is_full(&self, prefetch: usize) -> bool {
        self.since.len() >= prefetch.saturating_mul(MAX_PREFETCHES)
    }
}
