//! Batches a worker's operations into records, and remembers who waits for each to be read back.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::value::{RawValue, to_raw_value};

use crate::ledger::{Epoch, FORMAT, Ledger, Op, Position, Record, WorkerId};
use crate::worker::job::JobId;
use crate::worker::outbox::{Outbox, Owner};
use crate::worker::{DeliveryTag, Destination};

/// With this many records on their way, new work gathers for the next. An idle worker has none on
/// the way and so never waits; a busy one sends few, large records.
const MAX_IN_FLIGHT: usize = 2;

/// A record is closed once it is this large, far below any broker's limit on a message.
const FULL_RECORD_BYTES: usize = 1 << 20;

/// How long the journal may stay silent after the broker has confirmed a record. A broker confirms
/// even what it sends to a stream that was deleted.
const MAX_SILENCE: Duration = Duration::from_secs(15);

/// Who waits for an operation's verdict, or for a place in the journal to be reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    Nobody,
    /// A job that is to take its next step.
    Job(JobId),
    /// A job that has proposed this operation.
    Verdict(JobId),
    /// A redelivered message that is being counted.
    Redelivery(DeliveryTag),
    /// A revision of the leases, with the job that it is for, if any.
    Revision(Option<JobId>),
    /// What a lane has read of Nova, or with `None`, the aggregates.
    Mirror(Option<crate::worker::nova::LaneId>),
    Carryover,
    Tick,
    /// The worker's rules, by version.
    Rules(u64),
    CaughtUp,
}

/// Those who wait for one record.
#[derive(Debug, Default)]
pub struct Waiters {
    /// There is one for each operation.
    pub by_op: Vec<Waiter>,
    /// These wait for the record as a whole.
    pub after: Vec<Waiter>,
}

/// A record that has been sent, and not yet read back.
struct Flight {
    number: u64,
    sent_at: Duration,
    waiters: Waiters,
}

#[derive(Default)]
pub struct JournalWriter {
    worker: WorkerId,
    last_number: u64,
    begins: Option<Epoch>,
    ops: Vec<Box<RawValue>>,
    bytes: usize,
    waiters: Waiters,
    in_flight: VecDeque<Flight>,
    /// How long the last record took to come back.
    round_trip: Duration,
    /// When to give up on a record that was confirmed.
    overdue_at: Option<Duration>,
    /// When to send another after it, however many are on their way. A journal that is busy with
    /// other entries shows that a record was lost only by delivering a later one.
    probe_at: Option<Duration>,
}

impl JournalWriter {
    pub fn new(worker: WorkerId) -> Self {
        Self { worker, ..Self::default() }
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
    pub fn sync(&mut self, waiter: Waiter) {
        self.waiters.after.push(waiter);
    }

    /// Has the next record begin an epoch.
    pub fn begin_epoch(&mut self, epoch: Epoch) {
        self.begins = Some(epoch);
    }

    /// `archived` is how far the archive reaches, or `None` unless the journal is known to carry on from `ledger`.
    pub fn flush(&mut self, outbox: &mut Outbox, ledger: &Ledger, archived: Option<Position>, now: Duration) {
        let has_content = !self.ops.is_empty() || !self.waiters.after.is_empty();
        let is_probe = self.probe_at.take_if(|due| *due <= now).is_some();
        if !(is_probe || has_content && self.in_flight.len() < MAX_IN_FLIGHT) {
            return;
        }
        self.last_number += 1;
        let (ops, waiters) = self.take_one_record();
        let record = Record {
            format: FORMAT,
            worker: self.worker,
            number: self.last_number,
            after: if archived.is_some() || !ops.is_empty() { ledger.position() } else { 0 },
            archived: archived.unwrap_or_default(),
            begins: self.begins.take(),
            ops,
        };
        let body = serde_json::to_vec(&record).expect("a record is plain JSON");
        outbox.publish(Destination::Journal, body.into(), Some(Owner::Record(self.last_number)));
        self.in_flight.push_back(Flight { number: self.last_number, sent_at: now, waiters });
    }

    /// Not every caller can wait for room, so what has gathered may need several records.
    fn take_one_record(&mut self) -> (Vec<Box<RawValue>>, Waiters) {
        let (mut count, mut bytes) = (0, 0);
        while count < self.ops.len() && bytes < FULL_RECORD_BYTES {
            bytes += self.ops[count].get().len();
            count += 1;
        }
        self.bytes -= bytes;
        if count == self.ops.len() {
            return (std::mem::take(&mut self.ops), std::mem::take(&mut self.waiters));
        }
        let by_op = self.waiters.by_op.drain(..count).collect();
        (self.ops.drain(..count).collect(), Waiters { by_op, after: Vec::new() })
    }

    /// Returns those who wait for a record. Nobody does for another worker's, or an earlier session's.
    /// It is `None` if the record shows that an earlier record of this session was lost.
    pub fn on_landed(&mut self, record: &Record, now: Duration) -> Option<Waiters> {
        let is_it = |flight: &Flight| record.worker == self.worker && record.number == flight.number;
        match self.in_flight.iter().position(is_it) {
            None => Some(Waiters::default()),
            Some(0) => {
                if self.in_flight.len() == 1 {
                    self.overdue_at = None;
                }
                self.probe_at = self.overdue_at;
                let flight = self.in_flight.pop_front()?;
                self.round_trip = now.saturating_sub(flight.sent_at);
                Some(flight.waiters)
            }
            Some(_) => None,
        }
    }

    pub fn on_confirm(&mut self, number: u64, now: Duration) {
        if self.in_flight.iter().any(|flight| flight.number == number) {
            self.overdue_at.get_or_insert(now + MAX_SILENCE);
            self.probe_at.get_or_insert(now + MAX_SILENCE);
        }
    }

    /// A journal that is delivering anything will come to this worker's records in time.
    pub fn on_entry(&mut self, now: Duration) {
        self.overdue_at = self.overdue_at.map(|_| now + MAX_SILENCE);
    }

    /// How long its last record took to come back, or the next has taken so far if that is longer.
    pub fn lag(&self, now: Duration) -> Duration {
        let waited = self.in_flight.front().map(|flight| now.saturating_sub(flight.sent_at));
        self.round_trip.max(waited.unwrap_or_default())
    }

    pub fn is_overdue(&self, now: Duration) -> bool {
        self.overdue_at.is_some_and(|overdue_at| overdue_at <= now)
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.probe_at.or(self.overdue_at)
    }

    /// Forgets all that belonged to a session that has ended. Its records may still land.
    pub fn disconnect(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::new(self.worker) };
    }
}
