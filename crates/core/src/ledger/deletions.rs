//! Instances that a host has been told to delete.
//!
//! One that the host has listed needs nothing special: a report will cease to list it. One that it
//! has not may still be built, so its room is held until the host confirms the delete. The note
//! outlives the claim, to stop a reschedule that was already on its way.

use serde::{Deserialize, Serialize};

use super::fleet::HostIds;
use super::host::Guest;
use super::{Decision, Host, HostId, Ledger, Position, Stage, Tick};
use crate::model::{Name, Request};

/// How long a delete is remembered, unless an unlisted claim still waits on it.
const KEPT_TICKS: Tick = 600;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    pub(super) position: Position,
    /// Since when its host has had the cast, and has not been silent.
    pub(super) since: Tick,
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
}

impl Ledger {
    /// Whether an instance still holds room on a host that has been told to delete it.
    pub fn is_deleting(&self, instance: &str) -> bool {
        self.guests_named(instance).any(|(host, guest)| host.is_deleting(guest))
    }

    /// Whether a request is a reschedule from a host that was told to delete its instances.
    pub fn is_deleted(&self, request: &Request) -> bool {
        request.retry.hosts.last().is_some_and(|tried| {
            let mut hosts = self.hosts_named(&tried.host).iter().map(|&id| self.host(id));
            hosts
                .any(|host| host.was(tried) && request.instances.iter().all(|id| host.was_told_to_delete(id)))
        })
    }

    /// Whether an instance's room is held for a build that is yet to be cast, and so would follow a delete.
    pub fn is_on_hold(&self, instance: &str) -> bool {
        let mut outcomes =
            self.guests_named(instance).filter_map(|(_, guest)| self.outcome(guest.claim?.request));
        outcomes.any(|outcome| outcome.stage() == Stage::Holding)
    }

    /// A delete holds if it goes to exactly the hosts on which its instance holds room.
    pub(super) fn judge_delete(&self, decision: &Decision) -> Option<HostIds> {
        let instance = &decision.placements.first()?.instance;
        let hosts: HostIds =
            decision.placements.iter().map(|end| self.find(decision, end)).collect::<Option<_>>()?;
        let homes = self.fleet.homes(instance);
        let is_whole = hosts.len() == homes.len() && homes.iter().all(|home| hosts.contains(home));
        (is_whole && !self.is_on_hold(instance)).then_some(hosts)
    }

    pub(super) fn note_deletion(&mut self, host: HostId, instance: &Name, position: Position) {
        let deletion = Deletion { position, since: self.tick };
        let noted = self.fleet.host_mut(host).deletions.entry(instance.clone()).or_insert(deletion);
        noted.position = noted.position.max(position);
    }

    pub(super) fn forget_deletion(&mut self, host: HostId, instance: &str) {
        self.fleet.host_mut(host).deletions.remove(instance);
    }

    /// Takes a host's word that it has carried out the delete that was cast at `position`.
    pub(super) fn confirm_deletion(&mut self, instance: &str, host_name: &str, position: Position) {
        for id in HostIds::from_slice(self.fleet.homes(instance)) {
            let host = self.host(id);
            // Until a report leaves it out, a lease's guest would pass for use that has no end.
            let is_reported = |guest: &Guest| guest.confirmed && guest.lease_id().is_some();
            let is_meant =
                |guest: &Guest| host.is_deleting(guest) && guest.predates(position) && !is_reported(guest);
            if *host.name == *host_name && host.guest(instance).is_some_and(is_meant) {
                self.lose_guest(id, instance, "it was deleted");
            }
        }
    }

    /// Follows each report. A host that confirms no deletes gives no evidence about an instance that
    /// it never listed, so there the claim lapses.
    pub(super) fn age_deletions(&mut self, id: HostId, was_silent: bool) {
        let mut deletions = std::mem::take(&mut self.fleet.host_mut(id).deletions);
        deletions.retain(|instance, deletion| {
            if was_silent {
                // Its casts may have waited in its queue all the while.
                deletion.since = self.tick;
            }
            let host = self.host(id);
            let is_awaited = host
                .guest(instance)
                .is_some_and(|guest| !guest.confirmed && guest.predates(deletion.position));
            if is_awaited
                && !host.profile.confirms_deletes
                && self.has_passed(self.rules.settle_time, deletion.since)
            {
                self.lose_guest(id, instance, "it was deleted");
            }
            is_awaited || !self.has_passed(KEPT_TICKS, deletion.since)
        });
        self.fleet.host_mut(id).deletions = deletions;
    }
}
