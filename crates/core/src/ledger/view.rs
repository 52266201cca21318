//! A ledger with a draft laid over it.

use std::sync::LazyLock;

use super::{Draft, GroupView, Guest, HostId, HostView, Ledger, Peers, Usage};
use crate::model::{Group, GroupKey, InstanceSpec, Name, Tie, Tried};

#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    pub ledger: &'a Ledger,
    pub draft: &'a Draft,
}

impl Ledger {
    /// The ledger as it stands, with no draft over it.
    pub fn view(&self) -> View<'_> {
        static EMPTY: LazyLock<Draft> = LazyLock::new(Draft::default);
        View { ledger: self, draft: &EMPTY }
    }
}

impl<'a> View<'a> {
    pub fn host(&self, id: HostId) -> HostView<'a> {
        HostView::new(id, self.ledger.host(id), &self.ledger.rules, self.draft)
    }

    /// The hosts on which an instance holds room.
    pub fn homes(&self, instance: &str) -> impl Iterator<Item = HostId> + use<'a> {
        self.ledger.fleet.homes(instance).iter().chain(self.draft.homes(instance)).copied()
    }

    /// Where an instance lives, leaving out hosts that have failed it. During a move that is the
    /// source, and afterwards the destination, even while the source still lists it.
    ///
    /// A failure ends its claim, so a claim on such a host is another request's, and counts.
    pub fn home(&self, instance: &str, tried: &[Tried]) -> Option<HostId> {
        let counts = |&id: &HostId| {
            let host = self.ledger.host(id);
            !tried.iter().any(|tried| host.was(tried))
                || host.guest(instance).is_some_and(|guest| guest.claim.is_some())
        };
        self.homes(instance).filter(counts).min_by_key(|&id| {
            let guest = self.ledger.host(id).guest(instance);
            (guest.is_none_or(Guest::is_arriving), guest.is_none_or(|guest| guest.claim.is_none()))
        })
    }

    /// Whether an instance holds room at both ends of a move, or would by the draft.
    pub fn is_moving(&self, instance: &str) -> bool {
        let homes = self.ledger.fleet.homes(instance);
        let is_drafted =
            !homes.is_empty() && self.draft.homes(instance).iter().any(|host| !homes.contains(host));
        is_drafted || (homes.len() > 1 && self.ledger.is_moving(instance))
    }

    /// Whether a member of a server group is on its way to another host, or its lease starts anew on another.
    pub fn is_group_moving(&self, group: &Group) -> bool {
        let (peers, key) = (self.peers(group), group.key());
        let mut guests = peers.hosts().flat_map(|host| self.ledger.host(host).guests());
        let is_leaving = |guest: &Guest| {
            self.is_moving(&guest.id) || (guest.lease_id().is_some() && self.ledger.is_deleting(&guest.id))
        };
        peers.hosts().nth(1).is_some() && guests.any(|guest| guest.is_in(&key) && is_leaving(guest))
    }

    /// Counts those that were placed or booked in the group, and those that the request says are in it.
    pub fn group(&self, group: &Group) -> GroupView<'a> {
        let key = group.key();
        let placed =
            self.ledger.fleet.groups().tables(&key).chain(self.draft.groups().tables(&key)).collect();
        let mut others = self.ledger.leases.planned_members(&key);
        for member in &group.members {
            self.uncounted_homes(member, &key).for_each(|host| others.add(host, 1));
        }
        GroupView { placed, others }
    }

    /// The hosts of a member of a group on which it is not known as one.
    pub fn uncounted_homes(&self, member: &str, group: &GroupKey) -> impl Iterator<Item = HostId> {
        self.homes(member)
            .filter(move |&host| !self.host(host).spec_of(member).is_some_and(|it| it.is_in(group)))
    }

    /// A copy of the counts of [`Self::group`].
    pub fn peers(&self, group: &Group) -> Peers {
        self.group(group).to_peers()
    }

    /// The specs that have a tie, each with the hosts of its instances.
    pub fn tied(&self, tie: &Tie) -> Vec<(&'a InstanceSpec, Peers)> {
        let all = self.ledger.fleet.specs().tied(tie).chain(self.draft.tied_specs().tied(tie));
        all.map(|(spec, hosts)| (spec, hosts.clone())).collect()
    }

    /// How many instances with a tie each host has.
    pub fn hosts_tied(&self, tie: &Tie) -> Peers {
        let mut hosts = Peers::default();
        self.tied(tie).iter().for_each(|(_, more)| hosts.add_all(more));
        hosts
    }

    /// What a project would use if every draft held.
    pub fn usage(&self, project: &str) -> Usage {
        self.ledger.usage(project).plus(self.draft.growth_of(project))
    }

    /// The part of [`Self::usage`] that has no end.
    pub fn plain_usage(&self, project: &str) -> Usage {
        self.usage(project).beyond(self.ledger.leases.peak_usage(project))
    }

    /// How many of a project's instances each compute host has.
    pub fn hosts_of_project(&self, project: &Name) -> Peers {
        let mut hosts = self.ledger.fleet.hosts_of_project(project).cloned().unwrap_or_default();
        self.draft.hosts_of_project(project).into_iter().for_each(|drafted| hosts.add_all(drafted));
        hosts
    }
}
