//! What instances use up on a host: its resources, and the limits that the rules put on it.

use crate::ledger::HostView;
use crate::ledger::fit::{Bound, Condition, Dimension};
use crate::model::hardware::DeviceRequest;
use crate::model::{Request, Resource};

impl Dimension {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Resource(resource) => resource.to_string(),
            Self::Instances => "the limit of instances on a host".into(),
            Self::IoOps => "the limit of I/O operations on a host".into(),
            Self::GrownDisk => "disk, if thin disks grow".into(),
            Self::DedicatedCpus => "dedicated CPUs".into(),
            Self::Devices(devices) => format!("the PCI device {}", devices.alias),
        }
    }

    /// Those that a request's instances take any of. Cells are left out, so a plan in these may not fit them.
    pub(super) fn all_of(request: &Request) -> impl Iterator<Item = Self> {
        let needs = request.needs.as_deref();
        let cpus = needs.filter(|needs| needs.dedicated_cpus() > 0).map(|_| Self::DedicatedCpus);
        let devices = needs.into_iter().flat_map(|needs| &needs.devices);
        let devices = devices
            .map(|it| Self::Devices(DeviceRequest { count: 1, numa_policy: <_>::default(), ..it.clone() }));
        request.size.resources().map(Self::Resource).chain(cpus).chain(devices)
    }

    /// What one of a request's instances takes.
    pub(super) fn size(&self, request: &Request) -> i64 {
        match self {
            Self::Resource(resource) => request.least_amount(resource),
            Self::Instances | Self::IoOps => 1,
            Self::GrownDisk => request.disk_mb(),
            Self::DedicatedCpus => request.needs.as_ref().map_or(0, |needs| needs.dedicated_cpus()),
            Self::Devices(devices) => {
                let all = request.needs.iter().flat_map(|needs| &needs.devices);
                all.filter(|it| it.matches == devices.matches).map(|it| i64::from(it.count)).sum()
            }
        }
    }

    /// What a host has left under its own limit, and under those that [`limit`] gave for it.
    pub(super) fn room(&self, host: &HostView, limits: &[(Self, i64)]) -> i64 {
        let own = match self {
            Self::Resource(resource) => host.limit(resource).map(|limit| limit - host.used(resource)),
            Self::DedicatedCpus => Some(host.vacancy().free_dedicated_cpus()),
            Self::Devices(devices) => Some(host.vacancy().free_devices_for(Some(devices))),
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
