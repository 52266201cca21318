//! The room that leases have reserved on each host.
//!
//! A plain instance has no end, so it must leave room for the most that leases will ever hold at
//! once. That is one figure for each host, and placing costs the same however many leases there are.

use std::collections::BTreeSet;

use super::Leases;
use crate::ledger::fit::STANDARD;
use crate::ledger::fleet::Fleet;
use crate::ledger::{Draft, Host, HostId, HostView, Rules};
use crate::model::lease::{Amounts, HostNumber, MEMORY};
use crate::model::{Name, Resource, Resources};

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

impl Leases {
    /// What the suspended guests of leases that have ended still hold on a host, during their grace periods.
    pub fn held_in_grace(&self, host: &Host) -> Resources {
        let mut held = Resources::default();
        for (guest, lease_id) in host.leased_guests() {
            if let Some(record) = self.get(lease_id).filter(|record| record.status.spares(&guest.id)) {
                held.add(&record.spec.request.size, 1);
            }
        }
        Resources { memory_mb: 0, vcpus: 0, ..held }
    }

    /// The countable resources that leases have asked for.
    pub(super) fn leased_resources(&self) -> Vec<Resource> {
        let sizes = self.calendar.leases().flat_map(|lease| &lease.terms.vms);
        let names = sizes.flat_map(|vm| vm.demand.keys()).filter_map(|name| name.strip_prefix(CUSTOM));
        let custom = names.collect::<BTreeSet<_>>().into_iter().map(|name| Resource::Custom(name.into()));
        STANDARD.into_iter().chain(custom).collect()
    }

    /// Whether each of these hosts has room for as much as the calendar's peak on it has risen.
    pub(super) fn has_room_for_peaks(
        &self,
        hosts: &[HostId],
        shared_disks: &[HostId],
        fleet: &Fleet,
        rules: &Rules,
    ) -> bool {
        let (draft, resources) = (Draft::default(), self.leased_resources());
        hosts.iter().all(|&id| {
            let host =
                HostView::new(id, fleet.host(id), rules, &draft).sharing_disk(shared_disks.contains(&id));
            resources.iter().all(|resource| {
                let peak = self.calendar.peak(host_number(id), &type_name(resource));
                peak <= host.host.reserved().map_or(0, |before| before.amount(resource))
                    || host
                        .limit(resource)
                        .is_none_or(|limit| peak + host.used_without_end(resource) <= limit)
            })
        })
    }

    /// Copies the calendar's peaks to these hosts.
    pub(in crate::ledger) fn copy_peaks(
        &mut self,
        hosts: impl IntoIterator<Item = HostId>,
        fleet: &mut Fleet,
    ) {
        let types: Vec<_> = self.leased_resources().into_iter().map(|it| (type_name(&it), it)).collect();
        for id in hosts {
            let mut peak = Resources::default();
            for (name, resource) in &types {
                peak.set(resource, self.calendar.peak(host_number(id), name));
            }
            if peak == Resources::default() {
                self.reserved.remove(&id);
            } else {
                self.reserved.insert(id);
            }
            fleet.set_reserved(id, peak);
        }
    }
}
