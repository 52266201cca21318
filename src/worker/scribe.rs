//! Batches a worker's operations into records, and remembers who waits for each to be read back.

use std::collections::VecDeque;

use serde_json::value::{RawValue, to_raw_value};

use super::Destination;
use super::job::JobId;
use super::outbox::Outbox;
use crate::ledger::{Op, Record, WorkerId};

/// With this many records on their way, new work gathers for the next. An idle worker has none on
/// the way and so never waits; a busy one sends few, large records.
const MAX_IN_FLIGHT: usize = 2;

/// A record is closed once it is this large, far below any broker's limit on a message.
const FULL_RECORD_BYTES: usize = 1 << 20;

/// Who waits for an operation's verdict, or for a place in the journal to be reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    Nobody,
    /// A job that is to take its next step.
    Job(JobId),
    /// A job whose decision, or whose notice of a repeat, this is.
    Decider(JobId),
    Tick,
    /// The worker's rules, by edition.
    Rules(u64),
    CaughtUp,
}

/// Those who wait for one record.
#[derive(Debug, Default)]
pub struct Waiters {
    /// One for each operation.
    pub by_op: Vec<Waiter>,
    /// For the record as a whole.
    pub after: Vec<Waiter>,
}

pub struct Scribe {
    worker: WorkerId,
    last_number: u64,
    ops: Vec<Box<RawValue>>,
    bytes: usize,
    waiters: Waiters,
    in_flight: VecDeque<(u64, Waiters)>,
}

impl Scribe {
    pub fn new(worker: WorkerId) -> Self {
        let (waiters, in_flight) = Default::default();
        Self { worker, last_number: 0, ops: Vec::new(), bytes: 0, waiters, in_flight }
    }

    /// Whether what is appended now would leave with the next flush.
    pub fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT && self.bytes < FULL_RECORD_BYTES
    }

    pub fn append(&mut self, op: &Op, waiter: Waiter) {
        let op = to_raw_value(op).expect("an operation is plain JSON");
        self.bytes += op.get().len();
        self.ops.push(op);
        self.waiters.by_op.push(waiter);
    }

    /// Has `waiter` told once the ledger holds all that the journal holds now.
    pub fn mark(&mut self, waiter: Waiter) {
        self.waiters.after.push(waiter);
    }

    pub fn flush(&mut self, outbox: &mut Outbox) {
        if self.in_flight.len() >= MAX_IN_FLIGHT || (self.ops.is_empty() && self.waiters.after.is_empty()) {
            return;
        }
        self.last_number += 1;
        let ops = std::mem::take(&mut self.ops);
        let record = Record { format: Record::FORMAT, worker: self.worker, number: self.last_number, ops };
        let body = serde_json::to_vec(&record).expect("a record is plain JSON");
        // Reading it back proves more than a confirm would.
        outbox.publish(Destination::Journal, body.into(), None);
        self.in_flight.push_back((self.last_number, std::mem::take(&mut self.waiters)));
        self.bytes = 0;
    }

    /// Those who wait for this record. Nobody does for another worker's, or an earlier session's.
    pub fn landed(&mut self, record: &Record) -> Waiters {
        let is_next = |(number, _): &(u64, _)| record.worker == self.worker && record.number == *number;
        if self.in_flight.front().is_some_and(is_next) {
            return self.in_flight.pop_front().map(|(_, waiters)| waiters).unwrap_or_default();
        }
        Waiters::default()
    }

    /// Forgets all that belonged to a session that has ended. Its records may still land.
    pub fn abandon(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::new(self.worker) };
    }
}
