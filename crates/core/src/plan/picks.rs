//! What a planner returns.

use std::sync::Arc;

use crate::ledger::fit::Condition;
use crate::ledger::{Choice, HostId, Intent, Quota};
use crate::model::hardware::Assignment;
use crate::model::{ApiError, Group, InstanceSpec, Name};

/// What a plan is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// New instances. One that already has a host stays there.
    Build,
    /// An answer that nothing will act on.
    Advice,
    /// Another host for an instance that exists.
    Move,
    /// A call to pass on, about something new or something that has a host.
    Route,
}

/// Hosts for a request's instances, or the reason why not.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    /// In the request's order.
    pub picks: Vec<Pick>,
    /// Present if any instance is left out.
    pub shortfall: Option<ApiError>,
    pub(super) intent: Intent,
    /// The host that a move leaves.
    pub(super) source: Option<Pick>,
    pub(super) spec: Arc<InstanceSpec>,
    /// Its server group, with what the ledger knew of it.
    pub(super) group: Option<Group>,
    /// The instances that it keeps away from.
    pub(super) apart_from: Vec<Name>,
    pub(super) quota: Option<Quota>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pick {
    pub instance: Name,
    pub host: HostId,
    pub weight: f64,
    pub assignment: Option<Arc<Assignment>>,
    /// Absent if there was no choice to make, or the planner keeps none.
    pub(super) choice: Option<Choice>,
    /// The instance is there already.
    pub present: bool,
    /// The spot instances that must leave its host before it and the later picks fit.
    pub victims: Vec<Name>,
    pub(super) conditions: Vec<Condition>,
    pub(super) shared_disk: bool,
    /// Its own spec, if it only moves along with the instance that was asked for.
    pub(super) companion: Option<Arc<InstanceSpec>>,
}

impl Plan {
    pub fn refused(shortfall: ApiError) -> Self {
        Self { shortfall: Some(shortfall), ..Self::default() }
    }

    pub fn evicts(&self) -> bool {
        self.picks.iter().any(|pick| !pick.victims.is_empty())
    }

    /// Keeps its first `count` new picks, which were made without knowing of the others.
    pub fn keep_first(&mut self, mut count: usize) {
        self.picks.retain(|pick| pick.present || count.checked_sub(1).map(|left| count = left).is_some());
    }

    pub(super) fn new_picks(&self) -> impl Iterator<Item = &Pick> {
        self.picks.iter().filter(|pick| self.intent.claims() && !pick.present)
    }
}

impl Pick {
    pub(super) fn present(instance: &Name, host: HostId) -> Self {
        let instance = instance.clone();
        Self {
            instance,
            host,
            weight: 0.0,
            assignment: None,
            choice: None,
            present: true,
            victims: Vec::new(),
            conditions: Vec::new(),
            shared_disk: false,
            companion: None,
        }
    }
}
