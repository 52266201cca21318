//! Transactions: undoing edits, and handing them to another calendar.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::records::{Cached, Lease, RateHistory, Transfer, TransferId};
use super::{Calendar, Header};
use crate::model::Name;
use crate::model::lease::{HostNumber, LeaseId, Seconds};

/// The value of one record. None, or an empty cache, stands for its absence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Edit {
    Lease(LeaseId, Option<Arc<Lease>>),
    Transfer(TransferId, Option<Transfer>),
    Cache(HostNumber, Vec<Cached>),
    #[serde(rename = "haggle")]
    RateHistory(Name, Option<RateHistory>),
}

/// The start of a transaction. They nest, and each ends in a commit or a roll-back, innermost first.
#[derive(Debug)]
#[must_use = "a transaction ends in `commit` or `roll_back`"]
pub struct Mark {
    logged: usize,
    depth: usize,
    header: Header,
}

/// The new value of each record that a transaction touched.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    planned_on: u64,
    header: Header,
    pub(super) edits: Vec<Edit>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.header.version == self.planned_on
    }

    /// The time at which they were planned.
    pub fn now(&self) -> Seconds {
        self.header.now
    }

    /// The leases that were touched. One that was forgotten comes with None.
    pub fn leases(&self) -> impl Iterator<Item = (LeaseId, Option<&Lease>)> {
        self.edits.iter().filter_map(|edit| match edit {
            Edit::Lease(id, lease) => Some((*id, lease.as_deref())),
            _ => None,
        })
    }
}

/// Why changes were not applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error("the calendar has changed since they were planned")]
    Stale,
    #[error("a record of the calendar is damaged: {0}")]
    Damaged(&'static str),
}

impl Calendar {
    pub fn mark(&mut self) -> Mark {
        self.depth += 1;
        Mark { logged: self.undo.len(), depth: self.depth - 1, header: self.header }
    }

    pub fn commit(&mut self, mark: Mark) {
        self.depth = mark.depth;
        if self.depth == 0 {
            self.undo.clear();
        }
    }

    /// Restores every record, and the version. Capacities are not records, and stay.
    pub fn roll_back(&mut self, mark: Mark) {
        for edit in self.undo.split_off(mark.logged.min(self.undo.len())).into_iter().rev() {
            self.swap(edit);
        }
        (self.header, self.depth) = (mark.header, mark.depth);
    }

    pub fn changes_since(&self, mark: &Mark) -> Changes {
        let (mut leases, mut transfers) = (BTreeSet::new(), BTreeSet::new());
        let (mut caches, mut users) = (BTreeSet::new(), BTreeSet::new());
        let first_touch = |old: &&Edit| match old {
            Edit::Lease(id, _) => leases.insert(*id),
            Edit::Transfer(id, _) => transfers.insert(*id),
            Edit::Cache(host, _) => caches.insert(*host),
            Edit::RateHistory(user, _) => users.insert(user.clone()),
        };
        let edits = self.undo.iter().skip(mark.logged).filter(first_touch).map(|old| match old {
            Edit::Lease(id, _) => Edit::Lease(*id, self.entry(*id).map(|entry| entry.lease.clone())),
            Edit::Transfer(id, _) => Edit::Transfer(*id, self.transfers.get(id).cloned()),
            Edit::Cache(host, _) => Edit::Cache(*host, self.cache(*host).to_vec()),
            Edit::RateHistory(user, _) => {
                Edit::RateHistory(user.clone(), self.rate_histories.get(user).copied())
            }
        });
        Changes { planned_on: mark.header.version, header: self.header, edits: edits.collect() }
    }

    /// Applies all of the changes, or none. Inside a transaction, that can be rolled back.
    pub fn apply(&mut self, changes: &Changes) -> Result<(), Unfit> {
        if changes.planned_on != self.header.version {
            return Err(Unfit::Stale);
        }
        super::validate::check(&changes.header, &changes.edits).map_err(Unfit::Damaged)?;
        for edit in &changes.edits {
            self.edit(edit.clone());
        }
        self.header = changes.header;
        Ok(())
    }

    /// The hosts whose reservations `changes` may alter. Ask before applying them.
    pub fn hosts_touched_by(&self, changes: &Changes) -> BTreeSet<HostNumber> {
        let leases = changes.leases().flat_map(|(id, new)| [self.lease(id), new]).flatten();
        leases.flat_map(|lease| &lease.runs).flat_map(|run| run.seating.held_hosts()).collect()
    }

    pub(super) fn edit(&mut self, edit: Edit) {
        let old = self.swap(edit);
        self.header.version += 1;
        if self.depth > 0 {
            self.undo.push(old);
        }
    }

    /// The changes that turn an empty calendar into this one.
    pub(super) fn whole(&self) -> Changes {
        let leases = self.leases.iter().map(|(id, entry)| Edit::Lease(*id, Some(entry.lease.clone())));
        let transfers = self.transfers.iter().map(|(id, it)| Edit::Transfer(*id, Some(it.clone())));
        let caches = self.caches.iter().map(|(host, images)| Edit::Cache(*host, images.clone()));
        let rate_histories =
            self.rate_histories.iter().map(|(user, history)| Edit::RateHistory(user.clone(), Some(*history)));
        let edits = leases.chain(transfers).chain(caches).chain(rate_histories).collect();
        Changes { planned_on: 0, header: self.header, edits }
    }
}

/// Compares the records, and not the capacities.
impl PartialEq for Calendar {
    fn eq(&self, other: &Self) -> bool {
        self.whole() == other.whole()
    }
}

impl Eq for Calendar {}

impl Serialize for Calendar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.whole().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Calendar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut calendar = Self::default();
        calendar.apply(&Changes::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(calendar)
    }
}
