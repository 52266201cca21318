//! The one copy of each spec that some guest has, and where the guests with ties are.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{HostId, Peers};
use crate::model::{Flavor, InstanceSpec, SpecId, Tie};

/// Where a shared spec lies in memory. It spares hashing the whole spec for each of its guests.
type Address = usize;

/// It follows from the guests alone, so every ledger has the same specs at the same position.
#[derive(Debug, Clone, Default)]
pub struct Specs {
    entries: HashMap<Address, Entry>,
    /// It spares working out an id, which takes the spec's JSON.
    ids: HashMap<Arc<InstanceSpec>, SpecId>,
    /// Almost always one. An id that two specs have names neither.
    by_id: HashMap<SpecId, SmallVec<[Address; 1]>>,
    by_tie: HashMap<Tie, Vec<Address>>,
    /// Specs of many projects and groups share a flavor. Each is counted by its specs.
    flavors: HashMap<Arc<Flavor>, u32>,
}

#[derive(Debug, Clone)]
struct Entry {
    spec: Arc<InstanceSpec>,
    id: SpecId,
    guests: u32,
    /// Kept only for a spec with ties.
    hosts: Option<Box<Peers>>,
}

impl Specs {
    pub fn get(&self, id: SpecId) -> Option<&Arc<InstanceSpec>> {
        match self.by_id.get(&id)?[..] {
            [address] => Some(&self.entries[&address].spec),
            _ => None,
        }
    }

    /// The id that names this spec here, if one does.
    pub fn id_of(&self, spec: &InstanceSpec) -> Option<SpecId> {
        self.ids.get(spec).copied().filter(|id| self.by_id[id].len() == 1)
    }

    /// The specs that have this tie, each with the hosts of its guests.
    pub fn tied(&self, tie: &Tie) -> impl Iterator<Item = (&InstanceSpec, &Peers)> + use<'_> {
        let entries = self.by_tie.get(tie).into_iter().flatten().map(|address| &self.entries[address]);
        entries.filter_map(|entry| Some((&*entry.spec, entry.hosts.as_deref()?)))
    }

    /// Counts a guest, and returns the copy of its spec that it is to hold.
    pub fn add(&mut self, spec: Arc<InstanceSpec>, host: HostId) -> Arc<InstanceSpec> {
        let address = self.intern(spec);
        let entry = self.entries.get_mut(&address).expect("it is interned");
        entry.guests += 1;
        entry.hosts.iter_mut().for_each(|hosts| hosts.add(host, 1));
        entry.spec.clone()
    }

    /// Undoes an [`Self::add`], given the copy that it returned.
    pub fn remove(&mut self, spec: &Arc<InstanceSpec>, host: HostId) {
        let address = address_of(spec);
        let entry = self.entries.get_mut(&address).expect("a guest holds the shared copy");
        entry.guests -= 1;
        entry.hosts.iter_mut().for_each(|hosts| hosts.add(host, -1));
        if entry.guests > 0 {
            return;
        }
        let id = entry.id;
        self.entries.remove(&address);
        self.ids.remove(spec);
        let namesakes = self.by_id.get_mut(&id).expect("each id is listed");
        namesakes.retain(|other| *other != address);
        if namesakes.is_empty() {
            self.by_id.remove(&id);
        }
        for tie in spec.ties() {
            let tied = self.by_tie.get_mut(&tie).expect("each tie is listed");
            tied.retain(|other| *other != address);
            if tied.is_empty() {
                self.by_tie.remove(&tie);
            }
        }
        if let Some(flavor) = &spec.flavor {
            let count = self.flavors.get_mut(flavor).expect("each flavor is counted");
            *count -= 1;
            if *count == 0 {
                self.flavors.remove(flavor);
            }
        }
    }

    fn intern(&mut self, mut spec: Arc<InstanceSpec>) -> Address {
        if self.entries.contains_key(&address_of(&spec)) {
            return address_of(&spec);
        }
        if let Some((known, _)) = self.ids.get_key_value(&spec) {
            return address_of(known);
        }
        let id = spec.id();
        if let Some(flavor) = spec.flavor.clone() {
            let entry = self.flavors.entry(flavor);
            Arc::make_mut(&mut spec).flavor = Some(entry.key().clone());
            *entry.or_default() += 1;
        }
        let (address, ties) = (address_of(&spec), spec.ties());
        self.by_id.entry(id).or_default().push(address);
        self.ids.insert(spec.clone(), id);
        let hosts = (!ties.is_empty()).then(Box::default);
        ties.into_iter().for_each(|tie| self.by_tie.entry(tie).or_default().push(address));
        self.entries.insert(address, Entry { spec, id, guests: 0, hosts });
        address
    }

    /// How many guests it counts.
    pub fn guest_count(&self) -> usize {
        self.entries.values().map(|entry| entry.guests as usize).sum()
    }
}

fn address_of(spec: &Arc<InstanceSpec>) -> Address {
    Arc::as_ptr(spec).addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(project: &str) -> Arc<InstanceSpec> {
        let hints = [("different_host".into(), vec!["a".into()])].into();
        let (project, flavor) = (Some(project.into()), Some(Arc::default()));
        Arc::new(InstanceSpec { project, flavor, hints, ..InstanceSpec::default() })
    }

    #[test]
    fn like_specs_and_flavors_are_one_copy_which_goes_with_its_last_guest() {
        let (mut specs, host) = (Specs::default(), HostId::from_index(0));
        let held = ["p", "p", "q"].map(|project| specs.add(spec(project), host));
        assert!(Arc::ptr_eq(&held[0], &held[1]));
        assert!(Arc::ptr_eq(held[0].flavor.as_ref().unwrap(), held[2].flavor.as_ref().unwrap()));
        let counts: Vec<_> =
            specs.tied(&Tie::Instance("a".into())).map(|(_, hosts)| hosts.on(host)).collect();
        assert_eq!(counts, [2, 1]);
        let id = specs.id_of(&spec("p")).unwrap();

        held.iter().for_each(|spec| specs.remove(spec, host));
        assert_eq!((specs.get(id), specs.ids.len()), (None, 0));
        assert_eq!(specs.entries.len() + specs.by_id.len() + specs.by_tie.len() + specs.flavors.len(), 0);
    }
}
