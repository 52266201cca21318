//! What is wrong in a zone, and how much it holds. Every command, metric and page reads these.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Name, is_default};
use crate::plan::roster::HostState;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    NoHostUp,
    HostsSilent,
    /// Those that still have guests.
    HostsDown,
    DriversFailing,
    GuestsCrashed,
    ClaimsOverdue,
    MovesStuck,
    LeasesAtRisk,
    LedgersDiffer,
    ClocksWrong,
    ChildDown,
    HandoversOverdue,
    /// A child of a later release has named it.
    #[serde(other)]
    Other,
}

impl ProblemKind {
    pub const ALL: [Self; 13] = [
        Self::NoHostUp,
        Self::HostsSilent,
        Self::HostsDown,
        Self::DriversFailing,
        Self::GuestsCrashed,
        Self::ClaimsOverdue,
        Self::MovesStuck,
        Self::LeasesAtRisk,
        Self::LedgersDiffer,
        Self::ClocksWrong,
        Self::ChildDown,
        Self::HandoversOverdue,
        Self::Other,
    ];
}

impl fmt::Display for ProblemKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that needs an operator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    /// The children that lead to its zone, from the zone that was asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone_path: Vec<Name>,
    /// How many hosts, instances, leases or workers have it.
    pub count: usize,
    pub what: String,
    /// A next step that destroys nothing.
    pub cure: String,
}

impl Problem {
    /// `what`, with its zone if that is below.
    pub fn placed(&self) -> String {
        match &self.zone_path[..] {
            [] => self.what.clone(),
            path => format!("in zone {}, {}", path.join("/"), self.what),
        }
    }
}

/// The sums over some zones' compute hosts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub hosts: BTreeMap<HostState, usize>,
    /// One that moves counts once.
    pub instances: usize,
    /// Only the hosts that are up count here.
    pub resources: Vec<Allocated>,
    /// Those that have not ended.
    pub leases: BTreeMap<Name, usize>,
    pub waiting: usize,
    /// The spot instances that have had their notice.
    pub evicting: usize,
    /// Those of the waiting that were lost with a host.
    pub evacuating: usize,
    pub overdue_claims: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Allocated {
    pub name: Name,
    pub allocated: i64,
    /// The total times the allocation ratio.
    pub capacity: i64,
}

impl Totals {
    /// A child's figures may be anything, so no sum overflows.
    pub fn add(&mut self, other: &Self) {
        let add = |sum: &mut usize, more: usize| *sum = sum.saturating_add(more);
        other.hosts.iter().for_each(|(state, &count)| add(self.hosts.entry(*state).or_default(), count));
        other
            .leases
            .iter()
            .for_each(|(state, &count)| add(self.leases.entry(state.clone()).or_default(), count));
        for (ours, theirs) in self.resources.iter_mut().zip(&other.resources) {
            ours.allocated = ours.allocated.saturating_add(theirs.allocated);
            ours.capacity = ours.capacity.saturating_add(theirs.capacity);
        }
        add(&mut self.instances, other.instances);
        add(&mut self.waiting, other.waiting);
        add(&mut self.evicting, other.evicting);
        add(&mut self.evacuating, other.evacuating);
        add(&mut self.overdue_claims, other.overdue_claims);
    }
}
