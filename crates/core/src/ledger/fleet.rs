//! The hosts, with the look-ups by name and by instance that must stay in step with them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::change_queue::{Change, ChangeQueue};
use super::host::{Guest, Host, HostId};
use crate::model::{Details, Name, lower_case};

/// How many distinct details are remembered for sharing.
const RECENT_DETAILS: usize = 16_384;

/// How much text their image properties may hold, since they outlive their guests here.
const RECENT_DETAILS_BYTES: usize = 16 << 20;

/// Almost always one host; four fit in the space of the pointer.
pub type HostIds = SmallVec<[HostId; 4]>;

#[derive(Debug, Clone, Default)]
pub struct Fleet {
    hosts: Vec<Host>,
    /// Keyed in lower case, since `force_hosts` and `ignore_hosts` disregard case.
    by_name: HashMap<Box<str>, HostIds>,
    /// By name, one for each. Outcomes refer to hosts by id, so a forgotten one keeps its place.
    forgotten: HashMap<Name, HostId>,
    forgotten_count: usize,
    /// An instance has two homes while it moves, or while a host that failed it still lists it.
    homes: HashMap<Name, HostIds>,
    /// Details seen lately, so that like guests share one copy.
    recent_details: HashSet<Arc<Details>>,
    recent_details_bytes: usize,
    changes: ChangeQueue,
}

impl Fleet {
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub fn host(&self, id: HostId) -> &Host {
        &self.hosts[id.index()]
    }

    /// The host, for a caller that will [`Self::touch`] it if it changes what a plan depends on.
    pub fn host_mut(&mut self, id: HostId) -> &mut Host {
        &mut self.hosts[id.index()]
    }

    pub fn named(&self, name: &str) -> &[HostId] {
        self.by_name.get(&*lower_case(name)).map_or(&[], |ids| ids)
    }

    /// Finds a hypervisor. A host's only one answers whether or not either side names the node, so
    /// that its claims stay with it when its reports change form.
    pub fn find(&self, topic: &str, name: &str, node: Option<&str>) -> Option<HostId> {
        if topic.is_empty() {
            return self.forgotten.get(name).copied();
        }
        let mut nodes = self.named(name).iter().copied().filter(|&id| {
            let host = self.host(id);
            *host.name == *name && *host.topic == *topic
        });
        let exact = nodes.clone().find(|&id| self.host(id).node.as_deref() == node);
        exact.or_else(|| {
            let only = nodes.next().filter(|_| nodes.next().is_none())?;
            (node.is_none() || self.host(only).node.is_none()).then_some(only)
        })
    }

    pub fn homes(&self, instance: &str) -> &[HostId] {
        self.homes.get(instance).map_or(&[], |ids| ids)
    }

    /// The copy of an instance's id that its guests hold.
    pub fn shared_id(&self, instance: &str) -> Option<Name> {
        self.homes.get_key_value(instance).map(|(id, _)| id.clone())
    }

    pub fn add_host(&mut self, host: Host) -> HostId {
        let id = HostId::from_index(self.hosts.len());
        if host.is_forgotten() {
            self.note_forgotten(&host.name, id);
        } else {
            self.by_name.entry(lower_case(&host.name).into()).or_default().push(id);
        }
        self.hosts.push(host);
        self.touch(id, Change::Profile);
        id
    }

    /// Leaves only the name of a host that has no guest. No topic has it, and no look-up finds it.
    pub fn forget(&mut self, id: HostId) {
        let name = self.host(id).name.clone();
        if let Some(named) = self.by_name.get_mut(&*lower_case(&name)) {
            named.retain(|other| *other != id);
        }
        *self.host_mut(id) = Host { closed: true, ..Host::unheard(&Name::default(), &name) };
        self.note_forgotten(&name, id);
    }

    fn note_forgotten(&mut self, name: &Name, id: HostId) {
        // The lowest, so that the choice does not depend on how the ledger came to be.
        self.forgotten.entry(name.clone()).and_modify(|first| *first = id.min(*first)).or_insert(id);
        self.forgotten_count += 1;
    }

    pub fn forgotten_count(&self) -> usize {
        self.forgotten_count
    }

    pub fn add_guest(&mut self, host: HostId, mut guest: Guest) {
        guest.details = guest.details.map(|details| self.share(details));
        let homes = self.homes.entry(guest.id.clone()).or_default();
        // Sorted, so that the order does not depend on how the ledger came to be.
        homes.insert(homes.binary_search(&host).expect_err("an instance is on a host at most once"), host);
        self.host_mut(host).insert(guest);
        self.touch(host, Change::Usage);
    }

    pub fn remove_guest(&mut self, host: HostId, id: &str) -> Option<Guest> {
        let guest = self.host_mut(host).remove(id)?;
        let homes = self.homes.get_mut(id).expect("a guest has a home");
        homes.retain(|other| *other != host);
        if homes.is_empty() {
            self.homes.remove(id);
        }
        self.touch(host, Change::Usage);
        Some(guest)
    }

    /// Puts a guest that is in no server group into one, and says whether it did.
    pub fn enrol(&mut self, host: HostId, id: &str, group: &Name) -> bool {
        let Some(guest) =
            self.host(host).guest(id).filter(|guest| guest.group().or(guest.lease_id()).is_none())
        else {
            return false;
        };
        let details =
            Details { group: Some(group.clone()), ..guest.details.as_deref().cloned().unwrap_or_default() };
        let details = self.share(Arc::new(details));
        self.host_mut(host).describe(id, details);
        self.touch(host, Change::Usage);
        true
    }

    fn share(&mut self, details: Arc<Details>) -> Arc<Details> {
        if let Some(shared) = self.recent_details.get(&details) {
            return shared.clone();
        }
        if self.recent_details.len() == RECENT_DETAILS || self.recent_details_bytes > RECENT_DETAILS_BYTES {
            self.recent_details.clear();
            self.recent_details_bytes = 0;
        }
        let properties = details.image_properties.iter();
        self.recent_details_bytes += properties.map(|(key, value)| key.len() + value.len()).sum::<usize>();
        self.recent_details.insert(details.clone());
        details
    }

    pub fn touch(&mut self, id: HostId, change: Change) {
        self.changes.push(id, change);
    }

    pub fn touch_all(&mut self) {
        for index in 0..self.hosts.len() {
            self.touch(HostId::from_index(index), Change::Profile);
        }
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = (HostId, Change)> + '_ {
        self.changes.drain()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_details_that_no_guest_has_are_let_go() {
        let (mut fleet, bulk) = (Fleet::default(), Name::from("x".repeat(1 << 20)));
        for number in 0..40 {
            let image_properties = [(number.to_string().into(), bulk.clone())].into();
            fleet.share(Arc::new(Details { image_properties, ..Details::default() }));
        }
        assert!(fleet.recent_details.len() <= RECENT_DETAILS_BYTES / bulk.len() + 1);
    }
}
