//! The one fit check. A planner calls it to choose a host, and the fold calls it again to judge
//! the claim, so the two cannot disagree about the same ledger.

use serde::{Deserialize, Serialize};

use super::fleet::scaled;
use super::leases::GroupRule;
use super::{GroupView, HostId, HostView, Precondition, View};
use crate::model::hardware::{Assignment, DeviceRequest, Needs};
use crate::model::{InstanceSpec, Name, Refusal, RefusalCause, Resource, Resources, plain_id, stored_amount};

/// The resources that every instance may need.
pub const STANDARD: [Resource; 3] = [Resource::Ram, Resource::Vcpu, Resource::Disk];

/// The instance that is to fit.
#[derive(Debug, Clone, Copy)]
pub struct Newcomer<'a> {
    pub id: &'a str,
    pub size: &'a Resources,
    pub needs: Option<&'a Needs>,
    /// Where the members of its server group are.
    pub peers: &'a GroupView<'a>,
    /// The instances whose hosts it would avoid.
    pub apart_from: &'a [Name],
    /// Where all other instances are.
    pub view: View<'a>,
}

impl Newcomer<'_> {
    /// What it is sure to take of a host's resource. If it may have huge pages that the host counts apart, its
    /// memory is left to the check of the cells.
    fn takes(&self, host: &HostView, resource: &Resource) -> i64 {
        if host.excludes_huge_pages(resource) && self.needs.is_some_and(Needs::may_have_huge_pages) {
            return 0;
        }
        self.size.amount(resource)
    }
}

/// A limit that a racing worker could break. A claim carries those that it was planned under,
/// since another worker's settings may differ.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The host has fewer instances than this.
    #[serde(rename = "guests_below")]
    InstancesBelow(i64),
    /// Like `InstancesBelow`, without the guests of unknown size. Only older records carry it. It stays so that their verdicts do not change.
    #[serde(rename = "instances_below")]
    SizedInstancesBelow(i64),
    /// It has fewer I/O operations under way than this.
    IoOpsBelow(i64),
    /// It has fewer members of the group than this, or has this very instance.
    PeersBelow(u32),
    /// It has a member of the group, or no host has.
    WithPeers,
    /// It has none of the instances that the newcomer would avoid.
    Apart,
    /// The instance fits under this allocation ratio too.
    Ratio(Resource, f64),
    /// With the instance, no more than this is in use.
    UseAtMost(Resource, #[serde(deserialize_with = "stored_amount")] i64),
    /// The disks fit, at this ratio, in what would be free if every thin disk grew.
    GrownDisk {
        #[serde(deserialize_with = "stored_amount")]
        wanted_mb: i64,
        ratio: f64,
    },
    /// Just this much is free, without any ratio. Disk is in MB.
    ExactlyFree(Resource, #[serde(deserialize_with = "stored_amount")] i64),
    /// Every instance on the host is of the newcomer's size.
    Alike,
    /// Other instances are where the planner saw them.
    Given(Precondition),
}

/// What a condition bounds on one host.
#[derive(Debug, Clone, PartialEq)]
pub enum Bound {
    /// The host does not enforce the resource.
    Nothing,
    Load(LoadLimit),
    /// Disk is in MB.
    ExactlyFree(Resource, i64),
    Group(GroupRule),
    /// It depends on which other instances are where.
    Neighbours,
}

/// A limit on something that each instance adds to.
#[derive(Debug, Clone, PartialEq)]
pub struct LoadLimit {
    pub dimension: Dimension,
    pub limit: i64,
    pub used: i64,
    /// The most that one instance may have, whatever the room.
    pub largest: i64,
}

/// What instances use up on a host.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Resource(Resource),
    Instances,
    IoOps,
    /// The disk that would be in use if every thin disk grew, in MB.
    GrownDisk,
    /// Those of all cells. Only the solver's model has this and `Devices`.
    DedicatedCpus,
    /// The devices that would serve a request for one.
    Devices(DeviceRequest),
}

/// Checks all that a claim needs of its host.
pub fn check(host: &HostView, newcomer: Newcomer, conditions: &[Condition]) -> Result<(), Refusal> {
    for resource in &STANDARD {
        standard_capacity(host, resource, newcomer)?;
    }
    custom_capacity(host, newcomer.size)?;
    meets(host, newcomer, conditions)
}

/// Checks the conditions alone, for a claim whose room Placement answers for.
pub fn meets(host: &HostView, newcomer: Newcomer, conditions: &[Condition]) -> Result<(), Refusal> {
    conditions.iter().try_for_each(|condition| condition.check(host, newcomer))
}

/// A guest comes to the destination of a resize with its old size, and keeps that if the resize fails. Only a
/// host that confirms moves says when that room is no longer needed.
pub fn room_for_old_size(host: &HostView, size: &Resources) -> Result<(), Refusal> {
    if !host.host.profile.confirms_moves {
        return Ok(());
    }
    STANDARD.iter().try_for_each(|resource| capacity(host, resource, size))?;
    custom_capacity(host, size)
}

/// Whether a claim has the assignment that its spec needs, and all of that is free.
pub fn has_assignment(host: &HostView, spec: &InstanceSpec, assignment: Option<&Assignment>) -> bool {
    match (&spec.needs, assignment) {
        (Some(needs), Some(assignment)) => {
            host.vacancy().is_free(needs, assignment) && room_for_pinned_vcpus(host, &spec.size).is_ok()
        }
        (needs, assignment) => needs.is_none() && assignment.is_none(),
    }
}

/// On an undivided host, pinned vCPUs count against the limit of the shared ones too.
pub fn room_for_pinned_vcpus(host: &HostView, size: &Resources) -> Result<(), Refusal> {
    if !host.is_undivided() {
        return Ok(());
    }
    within(&Resource::Vcpu, size.vcpus, host.room(&Resource::Vcpu))
}

/// Checks one resource against the host's own limit.
pub fn standard_capacity(host: &HostView, resource: &Resource, newcomer: Newcomer) -> Result<(), Refusal> {
    within(resource, newcomer.takes(host, resource), host.room(resource))
}

fn capacity(host: &HostView, resource: &Resource, size: &Resources) -> Result<(), Refusal> {
    within(resource, size.amount(resource), host.room(resource))
}

pub fn custom_capacity(host: &HostView, size: &Resources) -> Result<(), Refusal> {
    size.custom.keys().try_for_each(|name| capacity(host, &Resource::Custom(name.clone()), size))
}

/// An instance that needs none of a resource fits even where the host is over its limit.
pub fn within(resource: &Resource, wanted: i64, room: Option<i64>) -> Result<(), Refusal> {
    match room {
        Some(room) if wanted > room.max(0) => {
            Err(Refusal::Short { resource: resource.clone(), wanted, free: room.max(0) })
        }
        _ => Ok(()),
    }
}

impl Condition {
    /// The one place that says what each condition bounds. The fit check, the solver's model and the
    /// room for leases all follow from it.
    pub fn bound(&self, host: &HostView) -> Bound {
        let load =
            |dimension, limit, used, largest| Bound::Load(LoadLimit { dimension, limit, used, largest });
        let total = |resource| host.enforced(resource).map(|gauge| gauge.total);
        match *self {
            Self::InstancesBelow(limit) => load(Dimension::Instances, limit, host.num_instances(), 1),
            Self::SizedInstancesBelow(limit) => {
                load(Dimension::Instances, limit, host.num_sized_instances(), 1)
            }
            Self::IoOpsBelow(limit) => load(Dimension::IoOps, limit, host.num_io_ops(), 1),
            Self::UseAtMost(ref resource, limit) => {
                load(Dimension::Resource(resource.clone()), limit, host.used(resource), i64::MAX)
            }
            Self::Ratio(ref resource, ratio) => total(resource).map_or(Bound::Nothing, |total| {
                load(Dimension::Resource(resource.clone()), scaled(total, ratio), host.used(resource), total)
            }),
            Self::GrownDisk { ratio, .. } => total(&Resource::Disk).map_or(Bound::Nothing, |total_gb| {
                let used_mb = (total_gb - host.free_disk_gb()) * 1024;
                load(Dimension::GrownDisk, scaled(total_gb * 1024, ratio), used_mb, total_gb * 1024)
            }),
            Self::ExactlyFree(ref resource, free) => Bound::ExactlyFree(resource.clone(), free),
            Self::PeersBelow(limit) => Bound::Group(GroupRule::Apart(limit)),
            Self::WithPeers => Bound::Group(GroupRule::Together),
            Self::Apart | Self::Alike | Self::Given(_) => Bound::Neighbours,
        }
    }

    pub fn check(&self, host: &HostView, newcomer: Newcomer) -> Result<(), Refusal> {
        match self.bound(host) {
            Bound::Nothing => Ok(()),
            Bound::Load(limit) => limit.check(self.wanted(host, &limit.dimension, newcomer)),
            Bound::ExactlyFree(resource, wanted) => exactly_free(host, &resource, wanted),
            Bound::Group(GroupRule::Apart(_)) if host.has(plain_id(newcomer.id)) => Ok(()),
            Bound::Group(rule) => rule.room(newcomer.peers, host.id).map(drop),
            Bound::Neighbours => self.check_neighbours(host, newcomer),
        }
    }

    fn wanted(&self, host: &HostView, dimension: &Dimension, newcomer: Newcomer) -> i64 {
        match (self, dimension) {
            (Self::GrownDisk { wanted_mb, .. }, _) => *wanted_mb,
            (_, Dimension::Resource(resource)) => newcomer.takes(host, resource),
            _ => 1,
        }
    }

    fn check_neighbours(&self, host: &HostView, newcomer: Newcomer) -> Result<(), Refusal> {
        match self {
            Self::Apart => match newcomer.apart_from.iter().find(|instance| host.has(instance)) {
                Some(found) => {
                    Err(Refusal::with_detail("with an instance named in different_host", &**found))
                }
                None => Ok(()),
            },
            Self::Alike if !host.all_specs().all(|it| it.is_some_and(|it| it.size == *newcomer.size)) => {
                Err(Refusal::because("with instances of another flavor"))
            }
            Self::Given(precondition) if !precondition.holds(newcomer) => {
                Err(Refusal::because("planned before a related instance was placed"))
            }
            _ => Ok(()),
        }
    }
}

impl LoadLimit {
    /// Negative where the host is over the limit.
    pub fn room(&self) -> i64 {
        self.limit.saturating_sub(self.used)
    }

    pub fn check(&self, wanted: i64) -> Result<(), Refusal> {
        let room = self.room().min(self.largest);
        match &self.dimension {
            Dimension::Resource(resource) => within(resource, wanted, Some(room)),
            _ if wanted <= room => Ok(()),
            Dimension::DedicatedCpus | Dimension::Devices(_) => unreachable!("no condition limits these"),
            Dimension::Instances => Err(at_limit("at their limit of instances", self.used, self.limit)),
            Dimension::IoOps => Err(at_limit("at their limit of I/O operations", self.used, self.limit)),
            // Like Nova's disk filter, this refuses even a diskless instance on a host that is over.
            Dimension::GrownDisk => Err(Refusal::Short {
                resource: Resource::Disk,
                wanted: (wanted + 1023) / 1024,
                free: (room / 1024).max(0),
            }),
        }
    }

    /// The most of a resource that this lets the host have in use, in the resource's own unit.
    pub fn limit_of(&self, resource: &Resource) -> Option<i64> {
        match &self.dimension {
            Dimension::Resource(own) if own == resource => Some(self.limit),
            Dimension::GrownDisk if *resource == Resource::Disk => Some(self.limit / 1024),
            _ => None,
        }
    }
}

impl GroupRule {
    /// How many more members a host may take, if any.
    pub fn room(self, peers: &GroupView, host: HostId) -> Result<i64, Refusal> {
        let here = peers.on(host);
        let refusal = match self {
            Self::Apart(limit) if here < limit.into() => return Ok(i64::from(limit) - here),
            Self::Apart(limit) => {
                at_limit("at their limit of members of the anti-affinity group", here, limit.into())
            }
            Self::Together if peers.is_empty() || here > 0 => return Ok(i64::MAX),
            Self::Together => Refusal::because("apart from the affinity group"),
        };
        Err(refusal.counted_as(RefusalCause::Group))
    }
}

fn at_limit(cause: &'static str, count: i64, limit: i64) -> Refusal {
    Refusal::with_detail(cause, format!("{count} of {limit}"))
}

fn exactly_free(host: &HostView, resource: &Resource, wanted: i64) -> Result<(), Refusal> {
    let free = host.enforced(resource).map(|gauge| match resource {
        Resource::Disk => host.free_disk_gb().saturating_mul(1024),
        _ => gauge.total - host.used(resource),
    });
    let unit = if *resource == Resource::Disk { " MB" } else { resource.unit() };
    let detail = match free {
        Some(free) if free == wanted => return Ok(()),
        Some(free) => format!("free {free}"),
        None => "not counted there".into(),
    };
    Err(Refusal::with_detail(format!("without exactly {wanted}{unit} {resource} free"), detail))
}
