//! The calendar: every lease with its plan, and what follows from them.
//!
//! The records (leases, transfers, caches, a header) are all that is stored or compared. The slot
//! table, the queue and the agenda are derived, and updated in place by each edit. Capacities come
//! from outside: they are no records, so a calendar that was just read has none.

mod agenda;
mod changes;
mod demand;
mod derived;
mod records;
mod renumber;
mod table;
mod timeline;
mod validate;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use agenda::Phase;
pub use changes::{Changes, Mark};
pub use demand::{Demand, Shape};
pub use records::{
    Cached, Close, Hosts, Lease, Migration, Move, Parked, Payload, RateHistories, RateHistory, Run, Seating,
    Stage, Supply, Transfer, TransferId,
};
pub use table::{Room, Table};
pub use validate::HORIZON;

use crate::model::Name;
use crate::model::lease::{Amounts, HostNumber, LeaseId, MAX_HOSTS, Seconds};
use agenda::Agenda;
use changes::Edit;

/// Work that a change has left for the scheduler's next turn. Each includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PendingWork {
    #[default]
    Nothing,
    ServeQueue,
    /// Room was given back early, so plans may move forward.
    Replan,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Header {
    version: u64,
    now: Seconds,
    #[serde(rename = "chore")]
    pending_work: PendingWork,
}

/// A lease, with its demand in the table's numbers. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Entry {
    pub lease: Arc<Lease>,
    pub demand: Arc<Demand>,
}

/// A lease's place in the order of submission.
pub type Place = (u64, LeaseId);

impl Entry {
    pub fn place(&self) -> Place {
        (self.lease.order, self.lease.id)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Calendar {
    header: Header,
    leases: BTreeMap<LeaseId, Entry>,
    transfers: BTreeMap<TransferId, Transfer>,
    caches: BTreeMap<HostNumber, Vec<Cached>>,
    rate_histories: RateHistories,

    table: Table,
    agenda: Agenda,
    queue: BTreeMap<Place, Entry>,
    /// The leases that have a run, and those among them that have a booking.
    planned: BTreeMap<Place, Entry>,
    booked: BTreeSet<Place>,
    /// The queue up to here was tried, and no room has been given back since.
    tried: Option<Place>,

    /// The old values of what the open transactions have edited.
    undo: Vec<Edit>,
    depth: usize,
}

impl Calendar {
    /// Rises with every edit of a record.
    pub fn version(&self) -> u64 {
        self.header.version
    }

    /// The time of the last edit.
    pub fn now(&self) -> Seconds {
        self.header.now
    }

    /// When the scheduler next has something to do. That may be in the past. Capacities and host rules
    /// are not watched: when they change, the scheduler deserves a turn as well.
    pub fn next_event(&self) -> Option<Seconds> {
        let pending_work = (self.header.pending_work != PendingWork::Nothing).then_some(self.header.now);
        self.agenda.next().into_iter().chain(pending_work).min()
    }

    pub fn is_empty(&self) -> bool {
        self.leases.is_empty()
    }

    pub fn lease(&self, id: LeaseId) -> Option<&Lease> {
        self.entry(id).map(|entry| &*entry.lease)
    }

    /// By id, with the finished ones that have not been forgotten.
    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.leases.values().map(|entry| &*entry.lease)
    }

    pub fn queue_length(&self) -> usize {
        self.queue.len()
    }

    pub fn transfers(&self) -> &BTreeMap<TransferId, Transfer> {
        &self.transfers
    }

    pub fn cache(&self, host: HostNumber) -> &[Cached] {
        self.caches.get(&host).map_or(&[], Vec::as_slice)
    }

    /// The most of a resource that is reserved on a host at any time from now on.
    pub fn peak(&self, host: HostNumber, resource: &str) -> i64 {
        self.table.peak(host, resource, &table::ALWAYS)
    }

    /// Says what leases may use of a host. Of a type that is left out, it has none.
    pub fn set_capacity(&mut self, host: HostNumber, capacity: &Amounts) {
        if (host as usize) < MAX_HOSTS && self.table.set_capacity(host, capacity) {
            self.tried = None;
        }
    }

    /// Enters a lease from outside, in place of `old`, unless it is damaged.
    pub fn replace_lease(&mut self, old: Option<LeaseId>, lease: Lease, now: Seconds) -> bool {
        let edit = Edit::Lease(lease.id, Some(Arc::new(lease)));
        if validate::check(&Header { now, ..self.header }, std::slice::from_ref(&edit)).is_err() {
            return false;
        }
        if let Some(old) = old {
            self.edit(Edit::Lease(old, None));
            for (id, mut transfer) in self.transfers.clone() {
                if transfer.hosts_of(old).is_some() {
                    transfer.riders.retain(|(rider, _)| *rider != old);
                    self.put_transfer(id, Some(transfer).filter(|it| !it.riders.is_empty()));
                }
            }
        }
        self.header.now = now;
        self.edit(edit);
        true
    }

    /// Drops a lease if it has finished, and says whether it did.
    pub fn forget(&mut self, id: LeaseId) -> bool {
        let is_finished = self.lease(id).is_some_and(|lease| lease.ended.is_some());
        if is_finished {
            self.edit(Edit::Lease(id, None));
        }
        is_finished
    }
}

/// What the scheduler works with.
impl Calendar {
    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn entry(&self, id: LeaseId) -> Option<&Entry> {
        self.leases.get(&id)
    }

    /// The queued leases behind a place, in order.
    pub fn queued(&self, behind: Option<Place>) -> impl Iterator<Item = &Entry> {
        use std::ops::Bound::{Excluded, Unbounded};
        self.queue.range((behind.map_or(Unbounded, Excluded), Unbounded)).map(|(_, entry)| entry)
    }

    /// The leases that have a run, in the order of submission.
    pub fn planned(&self) -> impl Iterator<Item = &Entry> {
        self.planned.values()
    }

    /// The leases that have a booking, in the order of submission.
    pub fn booked(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.booked.iter().map(|(_, id)| &self.leases[id])
    }

    /// The id of a lease, or for [`Phase::Transfer`] a transfer, that is due for a transition.
    pub fn due(&self, phase: Phase, now: Seconds) -> Option<u64> {
        self.agenda.due(phase, now)
    }

    pub fn rate_histories(&self) -> &RateHistories {
        &self.rate_histories
    }

    pub fn pending_work(&self) -> PendingWork {
        self.header.pending_work
    }

    pub fn tried(&self) -> Option<Place> {
        self.tried
    }

    pub fn note_queue_tried(&mut self) {
        self.tried = self.queue.last_key_value().map(|(place, _)| *place);
    }

    pub fn set_pending_work(&mut self, pending_work: PendingWork) {
        if self.header.pending_work != pending_work {
            (self.header.pending_work, self.header.version) = (pending_work, self.header.version + 1);
        }
    }

    /// Every other edit only moves the calendar's time forward.
    pub fn turn_back(&mut self, now: Seconds) {
        (self.header.now, self.header.version) = (now, self.header.version + 1);
    }

    pub fn put_lease(&mut self, lease: Lease, now: Seconds) {
        self.header.now = now;
        self.edit(Edit::Lease(lease.id, Some(Arc::new(lease))));
    }

    pub fn put_transfer(&mut self, id: TransferId, transfer: Option<Transfer>) {
        self.edit(Edit::Transfer(id, transfer));
    }

    pub fn put_cache(&mut self, host: HostNumber, images: Vec<Cached>) {
        self.edit(Edit::Cache(host, images));
    }

    pub fn put_rate_history(&mut self, user: Name, rate_history: RateHistory) {
        self.edit(Edit::RateHistory(user, Some(rate_history)));
    }
}
