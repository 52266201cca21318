//! The hosts and their guests, with the look-ups and sums that must stay in step with them.

mod change_queue;
mod deletions;
mod draft;
mod groups;
mod guest;
mod host;
mod host_view;
mod projects;
mod reports;
mod specs;
mod topology_use;
mod trial;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

pub use change_queue::Change;
pub(crate) use change_queue::ChangeQueue;
pub use draft::Draft;
pub use groups::{Groups, Peers};
pub use guest::{Claim, ClaimState, Guest};
pub use host::{DeclaredDown, Host, HostId, ReportMark};
pub use host_view::{HostView, scaled};
pub use reports::{ListChange, compare_list};
pub use trial::FleetTrial;

use super::{Now, Position, Slot, Tick};
use crate::model::{Group, GroupKey, GroupPolicy, Name, Resources, lower_case};
use projects::Projects;
use specs::Specs;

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
    specs: Specs,
    groups: Groups,
    projects: Projects,
    spot_hosts: BTreeSet<HostId>,
    changes: ChangeQueue,
}

impl Fleet {
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub fn host(&self, id: HostId) -> &Host {
        &self.hosts[id.index()]
    }

    /// The caller must queue the host as changed, if it changes what a plan depends on.
    fn host_mut(&mut self, id: HostId) -> &mut Host {
        &mut self.hosts[id.index()]
    }

    pub fn ids(&self) -> impl Iterator<Item = HostId> + use<> {
        (0..self.hosts.len()).map(HostId::from_index)
    }

    pub fn has(&self, id: HostId) -> bool {
        id.index() < self.hosts.len()
    }

    pub fn guests(&self) -> impl Iterator<Item = (HostId, &Guest)> {
        self.ids().flat_map(|id| self.host(id).guests.iter().map(move |guest| (id, guest)))
    }

    /// How many instances hold room on any host.
    pub fn instance_count(&self) -> usize {
        self.homes.len()
    }

    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    pub fn spot_hosts(&self) -> &BTreeSet<HostId> {
        &self.spot_hosts
    }

    pub fn specs(&self) -> &Specs {
        &self.specs
    }

    pub fn known_ids(&self) -> impl Iterator<Item = HostId> + '_ {
        self.ids().filter(|&id| !self.host(id).is_forgotten())
    }

    /// An instance on each host on which it holds room.
    pub fn guests_named(&self, instance: &str) -> impl Iterator<Item = (&Host, &Guest)> {
        let hosts = self.homes(instance).iter().map(|&id| self.host(id));
        hosts.filter_map(move |host| Some((host, host.guest(instance)?)))
    }

    /// The guest behind a slot, unless its claim has ended.
    pub fn claimed(&self, slot: &Slot) -> Option<&Guest> {
        let guest = self.host(slot.host).guest(&slot.instance)?;
        guest.claim.is_some_and(|claim| claim.position == slot.position).then_some(guest)
    }

    pub fn plain_peers(&self, group: &GroupKey) -> Peers {
        let mut peers = self.groups.peers(group);
        for host in peers.hosts().collect::<Vec<_>>() {
            let is_leased = |guest: &&Guest| guest.lease_id().is_some() && guest.is_in(group);
            peers.add(host, -(self.host(host).guests().iter().filter(is_leased).count() as i64));
        }
        peers
    }

    pub fn overdue_claims(&self, settle_time: Tick, now: Now) -> impl Iterator<Item = (&Host, &Guest, Tick)> {
        let hosts = self.hosts.iter().filter(|host| host.unconfirmed.count > 0);
        let guests = hosts.flat_map(|host| host.guests.iter().map(move |guest| (host, guest)));
        guests.filter_map(move |(host, guest)| {
            let made_at = guest.claim.filter(|_| !guest.is_listed())?.made_at;
            now.has_passed(settle_time, made_at).then_some((host, guest, now.age(made_at)))
        })
    }

    /// Passes on the sums that verdicts rest on, for the ledger's digest.
    pub fn summarise(&self, mut write: impl FnMut(&[i64])) {
        for host in &self.hosts {
            let memory = host.readings.memory_mb.unwrap_or_default();
            write(&[
                memory.total,
                memory.used,
                host.guests.len() as i64,
                i64::from(host.silent),
                host.penalty,
            ]);
            for load in [&host.confirmed, &host.unconfirmed] {
                write(&[load.size.memory_mb, load.size.vcpus, load.size.disk_gb]);
            }
            if host.assignments_digest != 0 {
                write(&[host.assignments_digest]);
            }
        }
    }

    /// Panics unless every sum and look-up agrees with the guests.
    pub fn assert_invariants(&self) {
        self.hosts.iter().for_each(Host::assert_invariants);
        let (mut groups, mut count) = (Groups::default(), 0);
        for (host, guest) in self.guests() {
            assert!(self.homes(&guest.id).contains(&host), "{} is missing from the index of homes", guest.id);
            if let Some(group) = guest.group_key() {
                groups.count(&group, host, 1);
            }
            count += 1;
        }
        assert_eq!(self.homes.values().map(HostIds::len).sum::<usize>(), count, "a home has no guest");
        assert!(self.groups.has_same_members(&groups), "the counts of a server group are wrong");
        assert_eq!(self.specs.guest_count(), self.guests().filter(|(_, it)| it.spec.is_some()).count());
        self.assert_projects();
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
        self.changes.push(id, Change::Profile);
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
        guest.spec = guest.spec.map(|spec| self.specs.add(spec, host));
        self.count(host, &guest, 1);
        let homes = self.homes.entry(guest.id.clone()).or_default();
        // Sorted, so that the order does not depend on how the ledger came to be.
        homes.insert(homes.binary_search(&host).expect_err("an instance is on a host at most once"), host);
        if guest.is_spot() {
            self.spot_hosts.insert(host);
        }
        self.host_mut(host).insert(guest);
        self.changes.push(host, Change::Usage);
    }

    pub fn remove_guest(&mut self, host: HostId, id: &str) -> Option<Guest> {
        let guest = self.host_mut(host).remove(id)?;
        let homes = self.homes.get_mut(id).expect("a guest has a home");
        homes.retain(|other| *other != host);
        if homes.is_empty() {
            self.homes.remove(id);
        }
        self.count(host, &guest, -1);
        if guest.is_spot() && self.host(host).spot_count() == 0 {
            self.spot_hosts.remove(&host);
        }
        guest.spec.iter().for_each(|spec| self.specs.remove(spec, host));
        self.changes.push(host, Change::Usage);
        Some(guest)
    }

    /// Keeps what a request says of a server group, for later requests that name only its id.
    pub fn learn_group(&mut self, group: &Group) {
        if let Some(policy) = group.policy {
            self.groups.define(&group.key(), policy);
        }
        for member in &group.members {
            for host in HostIds::from_slice(self.homes(member)) {
                self.join_group(host, member, group);
            }
        }
    }

    /// A policy that this epoch has learnt already stands.
    pub fn inherit_group_policy(&mut self, group: &GroupKey, policy: GroupPolicy) {
        if !self.groups.has_own_policy(group) {
            self.groups.define(group, policy);
        }
    }

    pub fn restore_group_policy(&mut self, group: &GroupKey, policy: GroupPolicy) {
        self.groups.restore(group, policy);
    }

    /// Has no effect on a guest that is in a server group already, is a lease's, or is another project's.
    fn join_group(&mut self, host: HostId, id: &str, group: &Group) {
        let is_free = |guest: &Guest| {
            let owner = guest.spec.as_ref().and_then(|spec| spec.group_owner());
            let is_foreign = owner.zip(group.owner.as_ref()).is_some_and(|(owner, ours)| owner != *ours);
            guest.group().is_none() && guest.lease_id().is_none() && !is_foreign
        };
        if self.host(host).guest(id).is_some_and(is_free) {
            self.edit_guest(host, id, |guest| {
                Arc::make_mut(guest.spec.get_or_insert_default()).group = Some(group.id.clone());
            });
        }
    }

    /// Changes a guest without ending its claim.
    pub fn edit_guest(&mut self, host: HostId, id: &str, edit: impl FnOnce(&mut Guest)) {
        if let Some(mut guest) = self.remove_guest(host, id) {
            edit(&mut guest);
            self.add_guest(host, guest);
        }
    }

    /// `None` enables the nodes of the host.
    pub fn set_disabled(&mut self, name: &str, reason: Option<&Name>) {
        for id in HostIds::from_slice(self.named(name)) {
            self.host_mut(id).disabled_for = reason.cloned();
            self.changes.push(id, Change::Profile);
        }
    }

    pub fn set_silent(&mut self, id: HostId, silent: bool) {
        self.host_mut(id).silent = silent;
        self.changes.push(id, Change::Usage);
    }

    pub fn note_heard(&mut self, id: HostId, tick: Tick) {
        self.host_mut(id).heard_at = tick;
    }

    /// Makes a host's last report count for nothing.
    pub fn declare_down(&mut self, id: HostId, position: Position) {
        let host = self.host_mut(id);
        host.closed = true;
        let first = DeclaredDown { position, has_returned: false, since: position, evacuates: false };
        let earlier = host.declared_down.filter(|down| !down.has_returned);
        host.declared_down = Some(DeclaredDown { position, ..earlier.unwrap_or(first) });
        self.set_silent(id, true);
    }

    pub fn note_evacuation(&mut self, id: HostId) {
        self.host_mut(id).declared_down.iter_mut().for_each(|down| down.evacuates = true);
    }

    /// Takes in an earlier epoch's `host down`, unless a later one is known.
    pub fn inherit_declared_down(&mut self, id: HostId, down: Option<DeclaredDown>) {
        let host = self.host_mut(id);
        let down = down.map(|down| DeclaredDown { has_returned: down.has_returned || !host.closed, ..down });
        host.declared_down = host.declared_down.max(down);
    }

    pub fn set_penalties(&mut self, penalties: impl IntoIterator<Item = (HostId, i64)>) {
        for (id, penalty) in penalties {
            if std::mem::replace(&mut self.host_mut(id).penalty, penalty) != penalty {
                self.changes.push(id, Change::Usage);
            }
        }
    }

    /// Sets the most that leases will hold of a host at once.
    pub fn set_reserved(&mut self, id: HostId, peak: Resources) {
        if peak != self.host(id).reserved().cloned().unwrap_or_default() {
            self.host_mut(id).leased.get_or_insert_default().peak = peak;
            self.changes.push(id, Change::Usage);
        }
    }

    /// Sets the part of that which no spot instance may use.
    pub fn set_reserved_soon(&mut self, id: HostId, peak: Resources) {
        if peak != self.host(id).reserved_soon().cloned().unwrap_or_default() {
            self.host_mut(id).leased.get_or_insert_default().peak_soon = peak;
            self.changes.push(id, Change::Usage);
        }
    }

    /// Counts a claim's age from this tick.
    pub fn renew_claim(&mut self, slot: &Slot, tick: Tick) {
        let guest = self.host_mut(slot.host).guests.iter_mut().find(|guest| guest.id == slot.instance);
        if let Some(claim) = guest.and_then(|it| it.claim.as_mut()).filter(|it| it.position == slot.position)
        {
            claim.made_at = tick;
        }
    }

    /// Makes room for exactly this many more guests.
    pub fn reserve_guests(&mut self, id: HostId, count: usize) {
        self.host_mut(id).guests.reserve_exact(count);
    }

    fn count(&mut self, host: HostId, guest: &Guest, sign: i64) {
        if let Some(group) = guest.group_key() {
            self.groups.count(&group, host, sign);
        }
        self.count_in_project(host, guest, sign);
    }

    pub fn mark_all_changed(&mut self) {
        self.ids().for_each(|id| self.changes.push(id, Change::Profile));
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = (HostId, Change)> + '_ {
        self.changes.drain()
    }
}
