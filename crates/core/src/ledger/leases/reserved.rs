//! The room that leases have reserved on each host.
//!
//! A plain instance has no end, so it must leave room for the most that leases will ever hold at
//! once. That is one figure for each host, and placing costs the same however many leases there are.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Leases, Revision};
use crate::ledger::calendar::Calendar;
use crate::ledger::fit::STANDARD;
use crate::ledger::fleet::Fleet;
use crate::ledger::{Draft, Host, HostId, HostView, Rules, Tick};
use crate::model::lease::{Amounts, HostNumber, MEMORY, Seconds};
use crate::model::{Name, Resource, Resources};

pub fn host_id(number: HostNumber) -> HostId {
    HostId::from_index(number as usize)
}

pub fn host_number(id: HostId) -> HostNumber {
    id.index() as HostNumber
}

/// An eviction for a lease begins this long before its notice requires, for the drift of the ticks and the delete.
const EVICTION_MARGIN_S: Seconds = 10;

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

/// The most that a calendar holds of a host at once, within a window.
pub fn peak_within(
    calendar: &Calendar,
    host: HostId,
    resources: &[Resource],
    window: &Range<Seconds>,
) -> Resources {
    let mut peak = Resources::default();
    for resource in resources {
        peak.set(resource, calendar.table().peak(host_number(host), &type_name(resource), window));
    }
    peak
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
        revision: &Revision,
        fleet: &Fleet,
        rules: &Rules,
    ) -> bool {
        let (draft, resources) = (Draft::default(), self.leased_resources());
        hosts.iter().all(|&id| {
            let host = HostView::new(id, fleet.host(id), rules, &draft)
                .sharing_disk(revision.shared_disks.contains(&id));
            if host.host.spot_count() > 0 && self.has_lost_to_spot(&host, revision, &resources) {
                return false;
            }
            resources.iter().all(|resource| {
                let peak = self.calendar.peak(host_number(id), &type_name(resource));
                peak <= host.host.reserved().map_or(0, |before| before.amount(resource))
                    || host
                        .limit(resource)
                        .is_none_or(|limit| peak + host.used_without_end(resource) <= limit)
            })
        })
    }

    /// Whether a claim that the revision missed leaves a run that is to begin soon without room. No spot instance
    /// could then leave in time.
    fn has_lost_to_spot(&self, host: &HostView, revision: &Revision, resources: &[Resource]) -> bool {
        let soon = self.peak_within(host.id, resources, &(Seconds::MIN..self.soon));
        let is_short = |resource: &Resource| {
            let used = host.used_without_end(resource) + host.used_by_spot(resource);
            soon.amount(resource) > host.host.reserved_soon().map_or(0, |before| before.amount(resource))
                && host.limit(resource).is_some_and(|limit| used + soon.amount(resource) > limit)
        };
        let mut claims = host.host.guests().iter().filter_map(|guest| guest.claim);
        claims.any(|claim| claim.position > revision.planned_at) && resources.iter().any(is_short)
    }

    /// What the runs that have begun hold of a host.
    pub fn reserved_now(&self, host: HostId) -> Resources {
        let now = self.calendar.now();
        self.peak_within(host, &self.leased_resources(), &(now..now + 1))
    }

    fn peak_within(&self, host: HostId, resources: &[Resource], window: &Range<Seconds>) -> Resources {
        peak_within(&self.calendar, host, resources, window)
    }

    /// Follows each tick, as the runs that spot instances must make way for come nearer.
    pub(in crate::ledger) fn look_ahead(&mut self, tick: Tick, notice_s: u32, fleet: &mut Fleet) {
        self.soon = self.zone_time(tick).map_or(0, |now| now + Seconds::from(notice_s) + EVICTION_MARGIN_S);
        if self.reserved.is_empty() {
            return;
        }
        let resources = self.leased_resources();
        for &id in &self.reserved {
            fleet.set_reserved_soon(id, self.peak_within(id, &resources, &(Seconds::MIN..self.soon)));
        }
    }

    /// Copies the calendar's peaks to these hosts.
    pub(in crate::ledger) fn copy_peaks(
        &mut self,
        hosts: impl IntoIterator<Item = HostId>,
        fleet: &mut Fleet,
    ) {
        let resources = self.leased_resources();
        let types: Vec<_> = resources.iter().map(|it| (type_name(it), it)).collect();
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
            fleet.set_reserved_soon(id, self.peak_within(id, &resources, &(Seconds::MIN..self.soon)));
        }
    }
}
