//! Instances that a host has been told to delete.
//!
//! One that the host has listed needs nothing special: a report will cease to list it. One that it
//! has not may still be built, so its room is held until the host confirms the delete. The note
//! outlives the claim, to stop a reschedule that was already on its way.

use serde::{Deserialize, Serialize};

use super::{Fleet, Guest, Host, HostId};
use crate::ledger::{Now, Position, Tick};
use crate::model::Name;

/// How long a delete is remembered, unless an unlisted claim still waits on it.
const KEPT_TICKS: Tick = 600;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    position: Position,
    /// Since when its host has had the cast, and has not been silent.
    since: Tick,
}

impl Host {
    /// Whether a delete of the instance was lately cast to it.
    pub fn was_told_to_delete(&self, instance: &str) -> bool {
        self.deletions.contains_key(instance)
    }

    /// Whether a delete was sent for this guest, and not for an earlier one with its id.
    pub fn is_deleting(&self, guest: &Guest) -> bool {
        self.deletions.get(&guest.id).is_some_and(|deletion| guest.predates(deletion.position))
    }

    /// The deletes that were lately cast to it, each with its position.
    pub(in crate::ledger) fn deletions(&self) -> impl Iterator<Item = (&Name, Position)> {
        self.deletions.iter().map(|(instance, deletion)| (instance, deletion.position))
    }

    pub(in crate::ledger) fn deleted_at(&self, instance: &str) -> Option<Position> {
        self.deletions.get(instance).map(|deletion| deletion.position)
    }
}

impl Fleet {
    pub fn note_deletion(&mut self, host: HostId, instance: &Name, position: Position, since: Tick) {
        let noted =
            self.host_mut(host).deletions.entry(instance.clone()).or_insert(Deletion { position, since });
        noted.position = noted.position.max(position);
    }

    pub fn forget_deletion(&mut self, host: HostId, instance: &str) {
        self.host_mut(host).deletions.remove(instance);
    }

    /// Follows each report, and returns the instances whose claims lapse. A host that confirms no
    /// deletes gives no other evidence about an instance that it never listed.
    pub fn age_deletions(&mut self, id: HostId, was_silent: bool, settle_time: Tick, now: Now) -> Vec<Name> {
        let host = self.host_mut(id);
        let mut deletions = std::mem::take(&mut host.deletions);
        let mut lapsed = Vec::new();
        deletions.retain(|instance, deletion| {
            if was_silent {
                // Its casts may have waited in its queue all the while.
                deletion.since = now.tick;
            }
            let is_awaited = host
                .guest(instance)
                .is_some_and(|guest| !guest.is_listed() && guest.predates(deletion.position));
            if is_awaited && !host.profile.confirms_deletes && now.has_passed(settle_time, deletion.since) {
                lapsed.push(instance.clone());
            }
            is_awaited || !now.has_passed(KEPT_TICKS, deletion.since)
        });
        host.deletions = deletions;
        lapsed
    }
}
