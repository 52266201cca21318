//! The worker as a state machine: events and `now` in, commands and the next deadline out.

mod io;

use std::time::Duration;

use crate::{ledger, policy};
pub use io::{Command, Delivery, DeliveryTag, Destination, Entry, Event, Origin, Publication, PublicationId};

/// Counters and gauges for health checks and logs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stats {
    /// Instances placed by this worker.
    pub placed: u64,
    /// Requests refused by this worker.
    pub refused: u64,
    /// Unreadable requests that it sent to the rejected queue.
    pub rejected: u64,
    /// Claims that it appended to the journal.
    pub claims: u64,
    /// Those of its claims that lost a race.
    pub claims_lost: u64,
    /// Unreadable reports in the journal.
    pub bad_reports: u64,
    /// Hosts in its ledger.
    pub hosts: usize,
}

/// One scheduler worker. Times are measured from any fixed moment, on a clock that never goes back.
pub struct Worker {}

#[allow(unused_variables)]
impl Worker {
    /// `id` must be random: it tells this worker's records from all others, and seeds its choices.
    /// `topic` is the zone's `scheduler_topic`.
    pub fn new(id: u64, topic: &str, rules: ledger::Rules, policy: policy::Policy) -> Self {
        todo!()
    }

    /// Takes in an event. Hand over all that are ready before calling [`Self::advance`], so that
    /// one record can carry them.
    pub fn handle(&mut self, event: Event, now: Duration) {
        todo!()
    }

    /// Does the work that events and the passing of time call for, and returns what to do on the bus.
    pub fn advance(&mut self, now: Duration) -> Vec<Command> {
        todo!()
    }

    /// When to call [`Self::advance`] even if nothing has happened.
    pub fn deadline(&self) -> Option<Duration> {
        todo!()
    }

    /// Whether it has caught up with the journal and has asked for requests.
    pub fn is_ready(&self) -> bool {
        todo!()
    }

    /// Whether a drain has finished: no request is in hand.
    pub fn is_drained(&self) -> bool {
        todo!()
    }

    pub fn stats(&self) -> Stats {
        todo!()
    }
}
