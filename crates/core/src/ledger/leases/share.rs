//! The part of a host that is its leases'.
//!
//! A plain instance has no end, so it must leave room for the most that leases will ever hold at
//! once. That is one figure for each host, and placing costs the same however many leases there are.

use std::collections::BTreeSet;

use crate::ledger::fit::STANDARD;
use crate::ledger::{Change, Draft, Guest, HostId, Ledger, View};
use crate::model::lease::{Amounts, HostNumber, MEMORY};
use crate::model::{Name, Resource, Resources, Status};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LeasedShare {
    /// The most of each resource that is reserved at any time from now on.
    pub peak: Resources,
    /// The guests of leases that a report has listed.
    pub confirmed: Resources,
    pub unconfirmed: Resources,
    /// What those that are listed as suspended have given back to the host.
    pub asleep: Resources,
}

impl LeasedShare {
    pub fn charge(&mut self, guest: &Guest, size: &Resources, times: i64) {
        if guest.confirmed { &mut self.confirmed } else { &mut self.unconfirmed }.add(size, times);
        if guest.confirmed && guest.status.as_ref().and_then(Status::state) == Some("suspended") {
            self.asleep.memory_mb += size.memory_mb * times;
            self.asleep.vcpus += size.vcpus * times;
        }
    }
}

pub fn host_id(number: HostNumber) -> HostId {
    HostId::from_index(number as usize)
}

pub fn host_number(id: HostId) -> HostNumber {
    id.index() as HostNumber
}

const VCPUS: &str = "vCPUs";
const DISK: &str = "Disk";
/// Keeps a countable resource from passing for any other.
const CUSTOM: &str = "resources:";

/// What the calendar calls a resource.
pub fn type_name(resource: &Resource) -> Name {
    match resource {
        Resource::Ram => MEMORY.into(),
        Resource::Vcpu => VCPUS.into(),
        Resource::Disk => DISK.into(),
        Resource::Custom(name) => format!("{CUSTOM}{name}").into(),
    }
}

/// A size, as the calendar reads it.
pub fn amounts(size: &Resources) -> Amounts {
    size.resources().map(|resource| (type_name(&resource), vec![size.amount(&resource)])).collect()
}

impl Ledger {
    /// What the suspended guests of leases that have ended still hold on a host, during their grace periods.
    pub fn held_in_grace(&self, id: HostId) -> Resources {
        let mut held = Resources::default();
        if self.host(id).leased.is_none() {
            return held;
        }
        for guest in self.host(id).guests() {
            let lease_record = guest.lease_id().and_then(|lease_id| self.leases.get(lease_id));
            if let Some(lease_record) =
                lease_record.filter(|lease_record| lease_record.status.spares(&guest.id))
            {
                held.add(&lease_record.spec.request.size, 1);
            }
        }
        Resources { memory_mb: 0, vcpus: 0, ..held }
    }

    /// The countable resources that leases have asked for.
    fn leased_resources(&self) -> Vec<Resource> {
        let sizes = self.leases.calendar.leases().flat_map(|lease| &lease.terms.vms);
        let names = sizes.flat_map(|vm| vm.demand.keys()).filter_map(|name| name.strip_prefix(CUSTOM));
        let custom = names.collect::<BTreeSet<_>>().into_iter().map(|name| Resource::Custom(name.into()));
        STANDARD.into_iter().chain(custom).collect()
    }

    /// Whether each of these hosts has room for as much as the calendar's peak on it has risen.
    pub(super) fn has_room_for_peaks(&self, hosts: &BTreeSet<HostId>, shared_disks: &[HostId]) -> bool {
        let (view, resources) = (View { ledger: self, draft: &Draft::default() }, self.leased_resources());
        hosts.iter().all(|&id| {
            let host = view.host(id).sharing_disk(shared_disks.contains(&id));
            resources.iter().all(|resource| {
                let peak = self.leases.calendar.peak(host_number(id), &type_name(resource));
                peak <= host.host.reserved().map_or(0, |before| before.amount(resource))
                    || host
                        .limit(resource)
                        .is_none_or(|limit| peak + host.used_without_end(resource) <= limit)
            })
        })
    }

    /// Copies the calendar's peaks to these hosts.
    pub(in crate::ledger) fn recount_peaks(&mut self, hosts: BTreeSet<HostId>) {
        let types: Vec<_> = self.leased_resources().into_iter().map(|it| (type_name(&it), it)).collect();
        for id in hosts {
            let mut peak = Resources::default();
            for (name, resource) in &types {
                peak.set(resource, self.leases.calendar.peak(host_number(id), name));
            }
            if peak == Resources::default() {
                self.leases.reserved.remove(&id);
            } else {
                self.leases.reserved.insert(id);
            }
            if peak != self.host(id).reserved().cloned().unwrap_or_default() {
                self.fleet.host_mut(id).leased.get_or_insert_default().peak = peak;
                self.fleet.touch(id, Change::Usage);
            }
        }
    }
}
