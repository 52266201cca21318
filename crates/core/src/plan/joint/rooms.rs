//! What instances use up on a host: its resources, and the limits that the rules put on it.

use crate::ledger::HostView;
use crate::ledger::fit::{self, Condition};
use crate::model::{Request, Resource};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Resource(Resource),
    Instances,
    IoOps,
    /// In MB.
    GrownDisk,
}

impl Dimension {
    pub fn name(&self) -> String {
        match self {
            Self::Resource(resource) => resource.to_string(),
            Self::Instances => "the limit of instances on a host".into(),
            Self::IoOps => "the limit of I/O operations on a host".into(),
            Self::GrownDisk => "disk, if thin disks grow".into(),
        }
    }

    /// What one of a request's instances takes.
    pub fn size(&self, request: &Request) -> i64 {
        match self {
            Self::Resource(resource) => request.size.amount(resource),
            Self::Instances | Self::IoOps => 1,
            Self::GrownDisk => request.disk_mb(),
        }
    }

    /// What a host has left under its own limit, and under those that [`limit`] gave for it.
    pub fn room(&self, host: &HostView, limits: &[(Self, i64)]) -> i64 {
        let own = match self {
            Self::Resource(resource) => host.limit(resource).map(|limit| limit - host.used(resource)),
            _ => None,
        };
        let set = limits.iter().filter(|(dimension, _)| dimension == self).map(|&(_, room)| room);
        set.chain(own).min().unwrap_or(i64::MAX)
    }
}

/// The room that a condition leaves on a host, if it is one that limits the host's load.
pub fn limit(condition: &Condition, host: &HostView) -> Option<(Dimension, i64)> {
    let under = |resource: &Resource, limit: i64| {
        (Dimension::Resource(resource.clone()), limit - host.used(resource))
    };
    Some(match condition {
        Condition::InstancesBelow(limit) => {
            (Dimension::Instances, limit.saturating_sub(host.num_instances()))
        }
        Condition::IoOpsBelow(limit) => (Dimension::IoOps, limit.saturating_sub(host.num_io_ops())),
        Condition::Ratio(resource, ratio) => under(resource, host.limit_at(resource, *ratio)?),
        Condition::UseAtMost(resource, limit) => under(resource, *limit),
        Condition::ExactlyFree(Resource::Disk, free_mb) => (Dimension::GrownDisk, *free_mb),
        Condition::ExactlyFree(resource, free) => (Dimension::Resource(resource.clone()), *free),
        Condition::GrownDisk { ratio, .. } => {
            (Dimension::GrownDisk, fit::grown_room_mb(host, *ratio)? as i64)
        }
        _ => return None,
    })
}
