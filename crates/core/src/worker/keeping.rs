//! The upkeep of the journal: snapshots, carryovers, and a worker's word that it is still there.

use std::collections::VecDeque;

use super::scribe::{Scribe, Waiter};
use super::{Destination, Entry, Worker};
use crate::ledger::{Carryover, Ledger, Op, Tick};

/// An entry of this size takes about as long to replay as a second one would.
const ENTRY_BYTES: u64 = 2048;

/// After this many ticks of an epoch, what a worker knew before it is more likely stale than missing.
const LAST_CARRYOVER_TICK: Tick = 60;

/// An idle worker appends an empty record this often, so that `status` knows that it runs.
const PRESENCE_TICKS: Tick = 30;

/// What a new worker would have to replay.
#[derive(Debug, Default)]
pub struct Backlog {
    entries: u64,
    bytes: u64,
}

impl Backlog {
    pub fn add(&mut self, entry: &Entry) {
        self.entries += 1;
        self.bytes += entry.body.len() as u64;
    }

    fn exceeds(&self, entries: u32) -> bool {
        self.entries.max(self.bytes / ENTRY_BYTES) >= entries.into()
    }
}

/// What a worker knew before the present epoch, until the journal has it.
#[derive(Debug, Default)]
pub struct Estate {
    carryovers: VecDeque<Carryover>,
    /// How many of them are on their way.
    sent: usize,
}

impl Estate {
    pub fn add(&mut self, ledger: &Ledger) {
        self.carryovers.extend(ledger.carryovers());
    }

    pub fn is_settled(&self) -> bool {
        self.carryovers.is_empty()
    }

    pub fn send(&mut self, scribe: &mut Scribe) {
        while scribe.has_room()
            && let Some(carryover) = self.carryovers.get(self.sent)
        {
            scribe.append(&Op::Carryover(Box::new(carryover.clone())), Waiter::Carryover);
            self.sent += 1;
        }
    }

    pub fn landed(&mut self) {
        self.carryovers.pop_front();
        self.sent -= 1;
        if self.is_settled() {
            *self = Self::default();
        }
    }

    /// Those that were on their way in a session that has ended are sent again.
    pub fn abandon(&mut self) {
        self.sent = 0;
    }
}

pub fn takes_carryovers(ledger: &Ledger) -> bool {
    ledger.tick() <= LAST_CARRYOVER_TICK
}

impl Worker {
    /// Does what is due each second, once the record with the tick is folded whole. The worker whose
    /// tick held leads for that second, so exactly one takes a snapshot, and none need be elected.
    pub(super) fn keep_up(&mut self, leads: bool) {
        let ledger = &self.ledger;
        if !takes_carryovers(ledger) && self.estate.sent == 0 {
            self.estate = Estate::default();
        }
        if leads && (self.backlog.exceeds(ledger.rules().snapshot_entries) || ledger.is_newly_recovered()) {
            let snapshot = ledger.snapshot(self.cursor.anchor());
            tracing::debug!(bytes = snapshot.len(), "took a snapshot");
            self.outbox.publish(Destination::Snapshots, snapshot.into(), None);
            self.scribe.append(&Op::Snapshot, Waiter::Nobody);
            self.backlog = Backlog::default();
        }
        if self.is_ready() && !ledger.has_heard(self.id, PRESENCE_TICKS) {
            self.scribe.mark(Waiter::Nobody);
        }
    }
}
