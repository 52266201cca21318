//! What instances use up on a host: its resources, and the limits that the rules put on it.

use crate::ledger::HostView;
use crate::ledger::fit::{Bound, Condition, Dimension};
use crate::model::{Request, Resource};

impl Dimension {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Resource(resource) => resource.to_string(),
            Self::Instances => "the limit of instances on a host".into(),
            Self::IoOps => "the limit of I/O operations on a host".into(),
            Self::GrownDisk => "disk, if thin disks grow".into(),
        }
    }

    /// What one of a request's instances takes.
    pub(super) fn size(&self, request: &Request) -> i64 {
        match self {
            Self::Resource(resource) => request.size.amount(resource),
            Self::Instances | Self::IoOps => 1,
            Self::GrownDisk => request.disk_mb(),
        }
    }

    /// What a host has left under its own limit, and under those that [`limit`] gave for it.
    pub(super) fn room(&self, host: &HostView, limits: &[(Self, i64)]) -> i64 {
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
    match condition.bound(host) {
        Bound::Load(limit) => Some((limit.dimension.clone(), limit.room())),
        Bound::ExactlyFree(Resource::Disk, free_mb) => Some((Dimension::GrownDisk, free_mb)),
        Bound::ExactlyFree(resource, free) => Some((Dimension::Resource(resource), free)),
        Bound::Nothing | Bound::Group(_) | Bound::Neighbours => None,
    }
}
