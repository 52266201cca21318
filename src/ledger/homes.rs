//! Answers what a node must know of an instance that may be on another host too.

use super::{Guest, Host, Ledger, Position};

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

    /// Where the newest delete of an instance was cast to this host, if that was lately.
    pub fn deleted_at(&self, instance: &str, host_name: &str) -> Option<Position> {
        let deletions =
            self.hosts_named(host_name).iter().filter_map(|&id| self.host(id).deletions.get(instance));
        deletions.map(|deletion| deletion.position).max()
    }
}
