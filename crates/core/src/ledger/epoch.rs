//! Recovery from a break in the journal.
//!
//! When entries that a worker has folded are gone, no new worker can arrive at its ledger. So a new
//! epoch begins, in which every ledger is empty, and each survivor carries over what it knew through
//! the journal. The union keeps every claim that anyone knew of. Some reports were lost, so
//! each host is closed until a later one comes, or is found in the journal.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::failed_instances::FailedGroup;
use super::fleet::DeclaredDown;
use super::fleet_config::ConfigEntry;
use super::launches::LaunchGroup;
use super::leases::CarriedLeases;
use super::tree::CarriedDelegation;
use super::unreleased::ReleaseKey;
use super::{Event, Eviction, Host, Move, Outcome, Position, Rules, WaitingRequest};
use crate::model::hardware::Assignment;
use crate::model::{
    ActionResult, GroupKey, GroupPolicy, InstanceSpec, Labels, Name, NodeReport, Platform, Readings,
    RequestKey, Status, is_default,
};

/// A position's bits below its epoch. With the epoch on top, positions never repeat or go back.
const EPOCH_SHIFT: u32 = 40;

/// The start of an epoch. Of several with one number, the first wins.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u32,
    pub rules: Rules,
}

impl Epoch {
    pub(super) fn first_position(&self) -> Position {
        Position::from(self.number) << EPOCH_SHIFT
    }

    pub fn of(position: Position) -> u32 {
        (position >> EPOCH_SHIFT) as u32
    }
}

/// One thing that a ledger of an earlier epoch knew.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Carryover {
    Host(HostName),
    /// Enough of a host's last report to know an older one, and to repeat a cast as it was.
    Heard {
        host: HostName,
        sequence: Option<u64>,
        readings: Box<Readings>,
        accepts_node: bool,
        /// Its moves go on, and how they may end depends on this.
        #[serde(default, skip_serializing_if = "is_default")]
        confirms_moves: bool,
        /// What a release may free depends on this.
        #[serde(default, skip_serializing_if = "is_default")]
        confirms_deletes: bool,
        /// Such a host must be asked for its report.
        #[serde(default, skip_serializing_if = "is_default")]
        sends_heartbeats: bool,
        /// A host that never reports again may yet be evacuated.
        #[serde(default, skip_serializing_if = "is_default")]
        shared_storage: Option<Name>,
        /// The instances that it was told to delete, and where.
        #[serde(default, skip_serializing_if = "is_default")]
        deletions: Vec<(Name, Position)>,
        #[serde(default, skip_serializing_if = "is_default")]
        declared_down: Option<DeclaredDown>,
    },
    /// The last report of a host that lay in the journal past the break.
    Report {
        topic: Name,
        host: Name,
        /// A report is stored without it.
        platform: Arc<Platform>,
        report: Box<NodeReport>,
    },
    Group(GroupKey, GroupPolicy),
    #[serde(rename = "article")]
    ConfigEntry(ConfigEntry),
    #[serde(rename = "emigrant")]
    CarriedDelegation(CarriedDelegation),
    /// Its host ids are places in `hosts`.
    Leases {
        #[serde(rename = "legacy")]
        carried_leases: CarriedLeases,
        revised_at: Position,
        hosts: Vec<HostName>,
    },
    /// A move that is under way. Its claim comes with its request or its lease.
    Move(Name, Box<Move>),
    /// Events that may not have been published.
    #[serde(rename = "happenings")]
    Events(Vec<Event>),
    FailedInstances(FailedGroup),
    Launches(LaunchGroup),
    /// Its `expires_at` is the time that it has left.
    Waiting(Box<WaitingRequest>),
    /// Its times count from the end of the last epoch.
    Eviction(HostName, Box<Eviction>),
    /// Ended builds that have had no release, each with the count of those under its key.
    Unreleased(Vec<(ReleaseKey, u32)>),
    /// How an instance's latest commands and moves ended.
    Actions(Name, Vec<ActionResult>),
    /// An outcome, whose host ids are places in `hosts`, and those of its claims that had not ended.
    Request {
        request: RequestKey,
        outcome: Outcome,
        hosts: Vec<HostName>,
        claims: Vec<CarriedClaim>,
    },
}

/// Host ids mean nothing in another epoch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostName {
    pub(super) topic: Name,
    pub(super) name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) node: Option<Name>,
}

/// The claim behind one slot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CarriedClaim {
    /// The slot's place in the outcome.
    pub(super) slot: usize,
    /// `None` if it is that of the claim before. A batch would otherwise outgrow a message.
    #[serde(rename = "details")]
    pub(super) spec: Option<Arc<InstanceSpec>>,
    /// Left out together with `spec`.
    #[serde(default, skip_serializing_if = "is_default", rename = "booking")]
    pub(super) labels: Option<Labels>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) assignment: Option<Arc<Assignment>>,
    pub(super) confirmed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) is_built: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) status: Option<Status>,
}

impl HostName {
    pub(super) fn of(host: &Host) -> Self {
        Self { topic: host.topic.clone(), name: host.name.clone(), node: host.node.clone() }
    }
}
