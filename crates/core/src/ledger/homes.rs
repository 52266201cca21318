//! Answers what a node must know of an instance that may be on another host too.

use super::{Guest, Host, Intent, Ledger, Position};

impl Ledger {
    /// The host on which an instance has been placed, unless that is `asker`.
    ///
    /// Only a claim counts, since two hosts may both list a guest that zonecast never placed. A
    /// destination that still awaits the instance does not count: the asker may be its source.
    pub fn placed_elsewhere(&self, instance: &str, asker: &str) -> Option<&Host> {
        if self.guest_on(instance, asker).is_some_and(|guest| guest.claim.is_some()) {
            return None;
        }
        let mut homes = self.guests_named(instance);
        homes.find(|(_, guest)| guest.claim.is_some() && !guest.is_arriving()).map(|(host, _)| host)
    }

    /// An instance on the host of this name.
    pub fn guest_on(&self, instance: &str, host_name: &str) -> Option<&Guest> {
        self.guests_named(instance).find(|(host, _)| *host.name == *host_name).map(|(_, guest)| guest)
    }

    /// Whether a guest has moved, or is moving, from this host.
    pub fn came_from(&self, guest: &Guest, host_name: &str) -> bool {
        let Some(claim) = guest.claim.filter(|claim| claim.is_move) else { return false };
        match self.outcome(claim.request).and_then(|outcome| outcome.source) {
            Some(source) => *self.host(source).name == *host_name,
            // A lease's move has no outcome, so its source is known only until the guest is listed.
            None => {
                guest.confirmed || self.guest_on(&guest.id, host_name).is_some_and(|it| it.claim.is_some())
            }
        }
    }

    /// Whether a build of the instance, or a move, was given this host. If that claim has ended, it
    /// reads every outcome.
    pub fn was_claimed_on(&self, instance: &str, host_name: &str, is_move: bool) -> bool {
        let claim = self.guest_on(instance, host_name).and_then(|guest| guest.claim);
        let intent = if is_move { Intent::Move } else { Intent::Build };
        let outcomes = self.outcomes.by_request.values().filter(|outcome| outcome.intent == intent);
        let mut slots = outcomes.flat_map(|outcome| &outcome.slots);
        claim.is_some_and(|claim| claim.is_move == is_move)
            || slots.any(|slot| *slot.instance == *instance && *self.host(slot.host).name == *host_name)
    }

    /// Where the newest delete of an instance was cast to this host, if that was lately.
    pub fn deleted_at(&self, instance: &str, host_name: &str) -> Option<Position> {
        let deletions =
            self.hosts_named(host_name).iter().filter_map(|&id| self.host(id).deletions.get(instance));
        deletions.map(|deletion| deletion.position).max()
    }
}
