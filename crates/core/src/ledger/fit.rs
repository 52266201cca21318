//! The one fit check. A planner calls it to choose a host, and the fold calls it again to judge
//! the claim, so the two cannot disagree about the same ledger.

use serde::{Deserialize, Serialize};

use super::{HostView, Peers, Precondition, View};
use crate::model::{Name, Refusal, Resource, Resources, stored_amount};

/// The resources that every instance may need.
pub const STANDARD: [Resource; 3] = [Resource::Ram, Resource::Vcpu, Resource::Disk];

/// The instance that is to fit.
#[derive(Debug, Clone, Copy)]
pub struct Newcomer<'a> {
    pub id: &'a str,
    pub size: &'a Resources,
    /// Where the members of its server group are.
    pub peers: &'a Peers,
    /// The instances whose hosts it would avoid.
    pub apart_from: &'a [Name],
    /// Where all other instances are.
    pub view: View<'a>,
}

/// A limit that a racing worker could break. A claim carries those that it was planned under,
/// since another worker's settings may differ.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The host has fewer instances than this.
    #[serde(rename = "guests_below")]
    InstancesBelow(i64),
    /// The same without the guests of unknown size. Only stored claims carry it, and keep their verdicts.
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

/// Checks all that a claim needs of its host.
pub fn check(host: &HostView, newcomer: Newcomer, conditions: &[Condition]) -> Result<(), Refusal> {
    for resource in &STANDARD {
        capacity(host, resource, newcomer.size)?;
    }
    custom_capacity(host, newcomer.size)?;
    conditions.iter().try_for_each(|condition| condition.check(host, newcomer))
}

/// Checks one resource against the host's own limit.
pub fn capacity(host: &HostView, resource: &Resource, size: &Resources) -> Result<(), Refusal> {
    within(resource, size.amount(resource), host.room(resource))
}

pub fn custom_capacity(host: &HostView, size: &Resources) -> Result<(), Refusal> {
    size.custom.keys().try_for_each(|name| capacity(host, &Resource::Custom(name.clone()), size))
}

/// An instance that needs none of a resource fits even where the host is over its limit.
fn within(resource: &Resource, wanted: i64, room: Option<i64>) -> Result<(), Refusal> {
    match room {
        Some(room) if wanted > room.max(0) => {
            Err(Refusal::Short { resource: resource.clone(), wanted, free: room.max(0) })
        }
        _ => Ok(()),
    }
}

impl Condition {
    pub fn check(&self, host: &HostView, newcomer: Newcomer) -> Result<(), Refusal> {
        let wanted = |resource| newcomer.size.amount(resource);
        match self {
            Self::InstancesBelow(limit) => below(host.num_instances(), *limit, "at their limit of instances"),
            Self::SizedInstancesBelow(limit) => {
                below(host.num_sized_instances(), *limit, "at their limit of instances")
            }
            Self::IoOpsBelow(limit) => below(host.num_io_ops(), *limit, "at their limit of I/O operations"),
            Self::PeersBelow(_) if host.has(newcomer.id) => Ok(()),
            Self::PeersBelow(limit) => {
                let cause = "at their limit of members of the anti-affinity group";
                below(newcomer.peers.on(host.id), i64::from(*limit), cause)
            }
            Self::WithPeers if newcomer.peers.is_empty() || newcomer.peers.on(host.id) > 0 => Ok(()),
            Self::WithPeers => Err(Refusal::because("apart from the affinity group")),
            Self::Apart => match newcomer.apart_from.iter().find(|instance| host.has(instance)) {
                Some(found) => {
                    Err(Refusal::with_detail("with an instance named in different_host", &**found))
                }
                None => Ok(()),
            },
            Self::Ratio(resource, ratio) => {
                within(resource, wanted(resource), host.room_at(resource, *ratio))
            }
            Self::UseAtMost(resource, limit) => {
                within(resource, wanted(resource), Some(limit - host.used(resource)))
            }
            Self::GrownDisk { wanted_mb, ratio } => grown_disk(host, *wanted_mb, *ratio),
            Self::ExactlyFree(resource, wanted) => exactly_free(host, resource, *wanted),
            Self::Alike if host.all_details().all(|it| it.is_some_and(|it| it.size == *newcomer.size)) => {
                Ok(())
            }
            Self::Alike => Err(Refusal::because("with instances of another flavor")),
            Self::Given(precondition) if precondition.holds(newcomer) => Ok(()),
            Self::Given(_) => Err(Refusal::because("planned before a related instance was placed")),
        }
    }
}

fn below(count: i64, limit: i64, cause: &'static str) -> Result<(), Refusal> {
    if count < limit { Ok(()) } else { Err(Refusal::with_detail(cause, format!("{count} of {limit}"))) }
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

/// What would be left of a host's disk, at this ratio, if every thin disk grew.
pub fn grown_room_mb(host: &HostView, ratio: f64) -> Option<f64> {
    let total_mb = (host.enforced(&Resource::Disk)?.total * 1024) as f64;
    let used_mb = total_mb - (host.free_disk_gb() * 1024) as f64;
    Some(total_mb * ratio - used_mb)
}

/// Like Nova's disk filter, it refuses even a diskless instance on a host that is over.
fn grown_disk(host: &HostView, wanted_mb: i64, ratio: f64) -> Result<(), Refusal> {
    let Some((gauge, left_mb)) = host.enforced(&Resource::Disk).zip(grown_room_mb(host, ratio)) else {
        return Ok(());
    };
    let room_mb = left_mb.min((gauge.total * 1024) as f64);
    if wanted_mb as f64 <= room_mb {
        return Ok(());
    }
    let wanted = (wanted_mb + 1023) / 1024;
    Err(Refusal::Short { resource: Resource::Disk, wanted, free: (room_mb as i64 / 1024).max(0) })
}
