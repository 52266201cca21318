//! What a worker counts and remembers for people. No verdict depends on any of it.

mod history;
mod latency;

pub use history::{History, HistoryKind};
pub use latency::Latencies;

use crate::ledger::{Refused, Tick, WorkerId};
use crate::model::RefusalCause;

/// Counters and gauges for health checks and logs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stats {
    /// Instances that this worker has placed.
    pub placed: u64,
    /// Requests that this worker has refused.
    pub refused: u64,
    /// Messages that this worker has sent to a rejected queue.
    pub rejected: u64,
    /// Claims that this worker has appended to the journal.
    pub claims: u64,
    /// Claims of this worker's that lost a race.
    pub claims_lost: u64,
    /// Claims that this worker planned jointly with others.
    pub claims_solved: u64,
    /// Unreadable reports in the journal.
    pub bad_reports: u64,
    /// Ticks at which this worker's ledger differed from another's.
    pub disagreements: u64,
    /// Calls whose answers this worker, as a shadow, has compared with nova-scheduler's.
    pub compared: u64,
    /// Those of them that it would have answered otherwise.
    pub differed: u64,
    /// Hosts in the ledger.
    pub hosts: usize,
}

#[derive(Default)]
pub struct Metrics {
    pub stats: Stats,
    pub latencies: Latencies,
    refusals: [u64; RefusalCause::ALL.len()],
    disagreed_at: Option<Tick>,
}

impl Metrics {
    pub fn note_refusal(&mut self, refused: &Refused) {
        self.stats.refused += 1;
        self.refusals[refused.cause() as usize] += 1;
    }

    pub fn refusals(&self) -> impl Iterator<Item = (RefusalCause, u64)> {
        RefusalCause::ALL.into_iter().zip(self.refusals)
    }

    pub fn note_disagreement(&mut self, tick: Tick, other: WorkerId) {
        self.stats.disagreements += 1;
        self.disagreed_at = Some(tick);
        tracing::error!(tick, other = %format_args!("{other:016x}"), "this worker's ledger differs from another's");
    }

    /// The last tick at which this worker's ledger differed from another's.
    pub fn disagreed_at(&self) -> Option<Tick> {
        self.disagreed_at
    }
}
