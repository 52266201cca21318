//! Server groups: their policies, and how many members each host has.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::HostId;
use crate::model::{GroupKey, GroupPolicy};

/// The policies of groups without members are forgotten once there are about this many.
const IDLE_POLICIES_KEPT: usize = 100_000;

/// How many members of one group each host has. Hosts with none are left out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Peers(Vec<(HostId, i64)>);

impl Peers {
    pub fn on(&self, host: HostId) -> i64 {
        self.seek(host).map_or(0, |at| self.0[at].1)
    }

    pub fn hosts(&self) -> impl Iterator<Item = HostId> + '_ {
        self.0.iter().map(|&(host, _)| host)
    }

    pub fn counts(&self) -> impl Iterator<Item = (HostId, i64)> + '_ {
        self.0.iter().copied()
    }

    pub fn host_count(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, host: HostId, count: i64) {
        match self.seek(host) {
            Ok(at) if self.0[at].1 + count == 0 => drop(self.0.remove(at)),
            Ok(at) => self.0[at].1 += count,
            Err(_) if count == 0 => {}
            Err(at) => self.0.insert(at, (host, count)),
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        if self.is_empty() {
            return self.clone_from(other);
        }
        other.counts().for_each(|(host, count)| self.add(host, count));
    }

    fn seek(&self, host: HostId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&host, |&(host, _)| host)
    }
}

impl FromIterator<HostId> for Peers {
    fn from_iter<I: IntoIterator<Item = HostId>>(hosts: I) -> Self {
        let (mut peers, mut hosts) = (Self::default(), Vec::from_iter(hosts));
        // In order, each goes on the end.
        hosts.sort_unstable();
        hosts.into_iter().for_each(|host| peers.add(host, 1));
        peers
    }
}

#[derive(Debug, Clone, Default)]
pub struct Groups {
    peers: BTreeMap<GroupKey, Peers>,
    policies: BTreeMap<GroupKey, GroupPolicy>,
}

impl Groups {
    /// A policy whose owner is not known serves each project that has none of its own.
    pub fn policy(&self, group: &GroupKey) -> Option<GroupPolicy> {
        self.policies.get(group).or_else(|| self.policies.get(group.id())).copied()
    }

    /// The policies under which a member of this group may count.
    pub fn policies_over<'a>(&'a self, group: &'a GroupKey) -> impl Iterator<Item = (GroupKey, GroupPolicy)> {
        let others = overlapping(&self.policies, group).filter(|(key, _)| key.has_owner());
        let own = self.policy(group).map(|policy| (group.clone(), policy));
        others.map(|(key, policy)| (key.clone(), *policy)).chain(own)
    }

    pub fn has_own_policy(&self, group: &GroupKey) -> bool {
        self.policies.contains_key(group)
    }

    /// Remembers a policy, for later requests that name only the group.
    pub fn define(&mut self, group: &GroupKey, policy: GroupPolicy) {
        if self.policies.len() > self.peers.len() + IDLE_POLICIES_KEPT {
            self.policies.retain(|group, _| overlapping(&self.peers, group).next().is_some());
        }
        self.restore(group, policy);
    }

    /// Puts back one of [`Self::policies`].
    pub fn restore(&mut self, group: &GroupKey, policy: GroupPolicy) {
        self.policies.insert(group.clone(), policy);
    }

    /// Sorted by group.
    pub fn policies(&self) -> Vec<(GroupKey, GroupPolicy)> {
        self.policies.iter().map(|(key, policy)| (key.clone(), *policy)).collect()
    }

    /// Counts the members of every group that [overlaps](GroupKey::overlaps) this one.
    pub fn peers(&self, group: &GroupKey) -> Peers {
        let mut all = Peers::default();
        self.tables(group).for_each(|peers| all.add_all(peers));
        all
    }

    /// The parts of [`Self::peers`].
    pub fn tables<'a>(&'a self, group: &GroupKey) -> impl Iterator<Item = &'a Peers> {
        overlapping(&self.peers, group).map(|(_, peers)| peers)
    }

    pub fn count(&mut self, group: &GroupKey, host: HostId, change: i64) {
        let peers = self.peers.entry(group.clone()).or_default();
        peers.add(host, change);
        if peers.is_empty() {
            self.peers.remove(group);
        }
    }

    pub fn has_same_members(&self, other: &Self) -> bool {
        self.peers == other.peers
    }
}

/// The entries of the groups that [overlap](GroupKey::overlaps) this one. Keys of one id lie together.
fn overlapping<'a, T>(
    table: &'a BTreeMap<GroupKey, T>,
    group: &GroupKey,
) -> impl Iterator<Item = (&'a GroupKey, &'a T)> {
    let (owned, unowned) = if group.has_owner() { (Some(group), None) } else { (None, Some(group.id())) };
    let both = owned.into_iter().flat_map(|key| [table.get_key_value(key), table.get_key_value(key.id())]);
    let all = unowned.into_iter().flat_map(|id| {
        let from_id = table.range::<str, _>((Bound::Included(id), Bound::Unbounded));
        from_id.take_while(move |(key, _)| key.id() == id)
    });
    both.flatten().chain(all)
}
