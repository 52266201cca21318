//! Server groups: their policies, and how many members each host has.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::fleet::HostIds;
use super::{Decision, HostId, Ledger};
use crate::model::{Group, GroupPolicy, Name};

/// The policies of groups without members are forgotten once there are about this many.
const IDLE_POLICIES_KEPT: usize = 100_000;

/// How many members of one group each host has. Hosts with none are left out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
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

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, host: HostId, count: i64) {
        match self.seek(host) {
            Ok(at) if self.0[at].1 + count == 0 => drop(self.0.remove(at)),
            Ok(at) => self.0[at].1 += count,
            Err(at) => self.0.insert(at, (host, count)),
        }
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        for &(host, count) in &other.0 {
            self.add(host, count);
        }
    }

    fn seek(&self, host: HostId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&host, |&(host, _)| host)
    }
}

impl FromIterator<HostId> for Peers {
    fn from_iter<I: IntoIterator<Item = HostId>>(hosts: I) -> Self {
        let mut peers = Self::default();
        hosts.into_iter().for_each(|host| peers.add(host, 1));
        peers
    }
}

#[derive(Debug, Clone, Default)]
pub struct Groups {
    peers: HashMap<Name, Peers>,
    policies: HashMap<Name, GroupPolicy>,
}

impl Groups {
    pub fn policy(&self, group: &str) -> Option<GroupPolicy> {
        self.policies.get(group).copied()
    }

    /// Remembers a policy, for later requests that name only the group.
    pub fn define(&mut self, group: &Name, policy: GroupPolicy) {
        if self.policies.len() > self.peers.len() + IDLE_POLICIES_KEPT {
            self.policies.retain(|group, _| self.peers.contains_key(group));
        }
        self.restore(group, policy);
    }

    /// Puts back one of [`Self::policies`].
    pub fn restore(&mut self, group: &Name, policy: GroupPolicy) {
        self.policies.insert(group.clone(), policy);
    }

    /// Sorted by group.
    pub fn policies(&self) -> Vec<(Name, GroupPolicy)> {
        let mut policies: Vec<_> = self.policies.iter().map(|(id, policy)| (id.clone(), *policy)).collect();
        policies.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        policies
    }

    pub fn peers(&self, group: &str) -> Option<&Peers> {
        self.peers.get(group)
    }

    pub fn count(&mut self, group: &Name, host: HostId, change: i64) {
        let peers = self.peers.entry(group.clone()).or_default();
        peers.add(host, change);
        if peers.is_empty() {
            self.peers.remove(group);
        }
    }
}

impl Ledger {
    /// The group's policy, if a request states another. Only a group without members may get a new one.
    pub fn conflicting_policy(&self, group: &Group) -> Option<GroupPolicy> {
        let (stated, known) = (group.policy?, self.groups.policy(&group.id)?);
        let has_members = || {
            self.groups.peers(&group.id).is_some()
                || self.leases.live().any(|(_, lease_record)| lease_record.group() == Some(&group.id))
        };
        (stated != known && has_members()).then_some(known)
    }

    /// Whether a plan for this group was made before a rival gave it its policy.
    pub(super) fn is_group_outdated(&self, group: &Group) -> bool {
        match group.policy {
            Some(_) => self.conflicting_policy(group).is_some(),
            None => self.groups.policy(&group.id).is_some(),
        }
    }

    /// Whether a decision would add members under another policy than their group's.
    pub(super) fn breaks_group_policy(&self, decision: &Decision) -> bool {
        decision.keeps_group_policy
            && adds_members(decision)
            && decision.group.as_ref().is_some_and(|group| self.is_group_outdated(group))
    }

    /// The group to learn from a decision that holds. One that goes to a child zone is learnt there.
    pub(super) fn group_defined_by<'d>(&self, decision: &'d Decision) -> Option<&'d Group> {
        let group = decision.group.as_ref()?;
        let is_served =
            adds_members(decision) || (decision.refused.is_none() && !decision.placements.is_empty());
        let defines = is_served && self.conflicting_policy(group).is_none();
        (defines || !decision.keeps_group_policy).then_some(group)
    }

    /// Keeps what a request says of a server group, for later requests that name only its id.
    pub(super) fn learn_group(&mut self, group: &Group) {
        if let Some(policy) = group.policy {
            self.groups.define(&group.id, policy);
        }
        for member in &group.members {
            for host in HostIds::from_slice(self.fleet.homes(member)) {
                if self.fleet.enrol(host, member, &group.id) {
                    self.groups.count(&group.id, host, 1);
                }
            }
        }
    }
}

fn adds_members(decision: &Decision) -> bool {
    decision.placements.iter().any(|placement| !placement.present)
}
