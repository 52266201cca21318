//! Keeps the slot table, the queue and the agenda in step with the records.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::changes::Edit;
use super::{Calendar, Entry, Lease, Run};
use crate::model::lease::LeaseId;

impl Calendar {
    /// Replaces a record, updates what is derived from it, and returns the old value.
    pub(super) fn swap(&mut self, edit: Edit) -> Edit {
        match edit {
            Edit::Lease(id, lease) => Edit::Lease(id, self.swap_lease(id, lease)),
            Edit::Transfer(id, transfer) => {
                self.agenda.replace_transfer(id, self.transfers.get(&id), transfer.as_ref());
                Edit::Transfer(id, replace(&mut self.transfers, id, transfer))
            }
            Edit::Cache(host, images) => {
                let images = Some(images).filter(|images| !images.is_empty());
                Edit::Cache(host, replace(&mut self.caches, host, images).unwrap_or_default())
            }
            Edit::RateHistory(user, history) => {
                Edit::RateHistory(user.clone(), replace(&mut self.rate_histories, user, history))
            }
        }
    }

    fn swap_lease(&mut self, id: LeaseId, lease: Option<Arc<Lease>>) -> Option<Arc<Lease>> {
        let new = lease.map(|lease| {
            let is_alike =
                |old: &&Entry| Arc::ptr_eq(&old.lease.terms, &lease.terms) && old.lease.ended.is_none();
            let demand = match self.leases.get(&id).filter(is_alike) {
                Some(old) => old.demand.clone(),
                // Or refused requests could fill the table with types that nothing has.
                None if lease.ended.is_some() => Arc::default(),
                None => Arc::new(self.table.intern(&lease.terms)),
            };
            Entry { lease, demand }
        });
        let old = replace(&mut self.leases, id, new.clone());
        self.agenda.replace_lease(id, old.as_ref().map(|it| &*it.lease), new.as_ref().map(|it| &*it.lease));
        self.reserve(old.as_ref(), new.as_ref());
        self.enlist(old.as_ref(), new.as_ref());
        old.map(|entry| entry.lease)
    }

    /// Updates the slot table, leaving alone the runs that hold what they held.
    fn reserve(&mut self, old: Option<&Entry>, new: Option<&Entry>) {
        for (entry, other, sign) in [(old, new, -1), (new, old, 1)] {
            let Some(entry) = entry else { continue };
            let other = other.filter(|other| Arc::ptr_eq(&other.demand, &entry.demand));
            if let Some(round) = entry.lease.migration_under_way() {
                self.table.change_network(round, sign);
                self.tried = None;
            }
            for (index, run) in entry.lease.runs.iter().enumerate() {
                let is_same = |twin: &Run| {
                    twin.window() == run.window()
                        && twin.seating == run.seating
                        && twin.migrations == run.migrations
                };
                if !other.and_then(|other| other.lease.runs.get(index)).is_some_and(is_same) {
                    self.table.change(&entry.demand, run, sign);
                    self.tried = self.tried.filter(|_| sign > 0);
                }
            }
        }
    }

    fn enlist(&mut self, old: Option<&Entry>, new: Option<&Entry>) {
        if let Some(place) = old.map(Entry::place) {
            self.queue.remove(&place);
            self.planned.remove(&place);
            if self.booked.remove(&place) {
                self.tried = None;
            }
        }
        let Some(entry) = new else { return };
        if entry.lease.is_queued() {
            self.tried = self.tried.filter(|&tried| tried < entry.place());
            self.queue.insert(entry.place(), entry.clone());
        } else if let Some(run) = entry.lease.runs.first() {
            self.planned.insert(entry.place(), entry.clone());
            if run.is_booking {
                self.booked.insert(entry.place());
            }
        }
    }
}

fn replace<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
