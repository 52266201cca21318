//! What the ledger knows of a lease beyond its times: whose it is, and which guests are its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::fleet::Claim;
use crate::ledger::{Guest, HostId, Tick, Usage};
use crate::model::lease::{Kind, LeaseId, Seconds};
use crate::model::{GroupKey, InstanceSpec, Name, Request, RequestId, is_default};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseRecord {
    #[serde(rename = "contract")]
    pub spec: Arc<LeaseSpec>,
    #[serde(rename = "standing")]
    pub status: LeaseStatus,
    /// A host that has failed to build one of its present instances.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unbuilt_on: Option<HostId>,
    /// The instances that an operator is moving, each with whether the lease has suspended it on the way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moving: BTreeMap<Name, bool>,
}

/// What never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseSpec {
    pub id: Name,
    pub request_id: RequestId,
    pub kind: Kind,
    pub created_at: Seconds,
    pub request: Request,
    /// Dropped when the lease has ended for good.
    pub launch: Option<Launch>,
}

/// A message, or its launch arguments, from which `run_instance` casts are written later.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    Sealed(Name),
    /// All that might be secret has been taken out.
    Open(Name),
}

/// What a revision may change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaseStatus {
    /// What the calendar knows it by.
    pub number: LeaseId,
    pub name: Option<Name>,
    /// A lease that starts again does so with new instances, since the old may not be gone yet.
    pub instances: Vec<Name>,
    /// How often it has started from nothing.
    pub starts: u32,
    /// The hosts that have failed to build it.
    pub shunned: Vec<HostId>,
    /// The end of which its owner has had notice.
    pub warned_of: Option<Seconds>,
    pub reason: Option<Name>,
    /// A run is planned on a host that is out of service, and its owner has been told so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_at_risk: bool,
    /// A migration has failed, so it is to resume where it lies.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_pinned: bool,
    /// The end that its hosts were last told, in case the lease is lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub told_end: Option<Seconds>,
    /// The latest that they were ever told.
    #[serde(default, skip_serializing_if = "is_default")]
    pub furthest_end: Option<Seconds>,
    pub ended_at: Option<Seconds>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub grace: Option<Grace>,
}

/// What is kept of a lease that a jump in time cut short, in case the jump is taken back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grace {
    /// It is counted in ticks, so that no further jump can end it.
    pub since: Tick,
    /// When its plan was to end.
    pub stop: Seconds,
    pub worked_s: Seconds,
    /// The instances that were suspended rather than destroyed, each with its host.
    pub guests: Vec<(Name, HostId)>,
}

/// A cast that the journal has decided on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostCommand {
    pub lease_id: Name,
    pub instance: Name,
    pub host: HostId,
    #[serde(rename = "deed")]
    pub action: HostAction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostAction {
    Fetch,
    Start,
    Suspend,
    Resume,
    MigrateTo(HostId),
    /// Destroys the instance.
    Stop,
    /// Tells the host when the lease is to end.
    SetEnd(Seconds),
    /// Stops a guest whose lease is lost, and keeps its disks.
    PowerOff,
}

impl LeaseRecord {
    pub const AT_RISK: &str = "one of its hosts is out of service, and no other has room yet";

    /// Whether it has nowhere to run. Format 1 stored only the reason.
    pub fn is_at_risk(&self) -> bool {
        self.status.is_at_risk || self.status.reason.as_deref() == Some(Self::AT_RISK)
    }

    pub fn new(spec: Arc<LeaseSpec>, status: LeaseStatus) -> Self {
        Self { spec, status, unbuilt_on: None, moving: BTreeMap::new() }
    }

    pub fn has_ended(&self) -> bool {
        self.status.ended_at.is_some()
    }

    pub fn group(&self) -> Option<GroupKey> {
        self.spec.group()
    }

    pub fn is_in(&self, group: &GroupKey) -> bool {
        self.group().is_some_and(|own| own.overlaps(group))
    }

    pub(super) fn hosts_mut(&mut self) -> impl Iterator<Item = &mut HostId> {
        self.status.hosts_mut().chain(&mut self.unbuilt_on)
    }

    pub(in crate::ledger) fn guest(&self, id: Name, claim: Option<Claim>) -> Guest {
        // A lease that starts again has new ids, and each takes the number of the first in its place.
        let Request { instances, numbers, labels, .. } = &self.spec.request;
        let place = self.status.instances.iter().position(|own| *own == id);
        let labels = numbers.label(place.and_then(|at| instances.get(at)).unwrap_or(&id), labels.as_ref());
        Guest::new(id, Some(Arc::new(self.spec.spec())), claim, false).labelled(labels, None)
    }

    pub(super) fn has_instance(&self, instance: &str) -> bool {
        self.status.instances.iter().any(|own| **own == *instance)
    }
}

impl LeaseStatus {
    /// Whether a grace period keeps this instance.
    pub fn spares(&self, instance: &Name) -> bool {
        self.grace.iter().flat_map(|grace| &grace.guests).any(|(id, _)| id == instance)
    }

    pub(super) fn hosts_mut(&mut self) -> impl Iterator<Item = &mut HostId> {
        let spared = self.grace.iter_mut().flat_map(|grace| &mut grace.guests).map(|(_, host)| host);
        self.shunned.iter_mut().chain(spared)
    }
}

impl LeaseSpec {
    /// It is the key under which its guests count.
    pub fn group(&self) -> Option<GroupKey> {
        let Request { group, project_id, .. } = &self.request;
        Some(GroupKey::new(&group.as_ref()?.id, Some(project_id.as_deref().unwrap_or_default())))
    }

    /// The spec of each of its instances.
    pub fn spec(&self) -> InstanceSpec {
        InstanceSpec { lease_id: Some(self.id.clone()), ..InstanceSpec::of(&self.request) }
    }

    /// What it counts against its project's quota while it runs.
    pub fn usage(&self) -> Option<(&Name, Usage)> {
        let Request { project_id, size, instances, .. } = &self.request;
        Some((project_id.as_ref()?, Usage::of_many(size, instances.len())))
    }
}

impl Launch {
    pub fn bytes(&self) -> usize {
        let (Self::Sealed(text) | Self::Open(text)) = self;
        text.len()
    }
}

impl HostCommand {
    /// The host on which it claims room, if any.
    pub fn claimed_host(&self) -> Option<HostId> {
        match self.action {
            HostAction::Start => Some(self.host),
            HostAction::MigrateTo(destination) => Some(destination),
            _ => None,
        }
    }

    pub(super) fn hosts_mut(&mut self) -> impl Iterator<Item = &mut HostId> {
        let destination = if let HostAction::MigrateTo(host) = &mut self.action { Some(host) } else { None };
        [&mut self.host].into_iter().chain(destination)
    }
}
