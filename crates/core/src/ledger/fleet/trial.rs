//! Changes that can be undone, for trials on a ledger that follows no journal.

use std::sync::Arc;

use super::{Change, Fleet, Guest, Host, HostId};
use crate::ledger::fit::STANDARD;
use crate::model::hardware::TopologyUse;

/// It leaves the outcomes alone, so a claim is whole again once its guest is back.
pub struct FleetTrial<'a>(pub(in crate::ledger) &'a mut Fleet);

impl FleetTrial<'_> {
    /// Empties and closes a host. Returns it as it was.
    pub fn take_out(&mut self, id: HostId) -> Host {
        let host = self.0.host(id).clone();
        host.guests.iter().rev().for_each(|guest| _ = self.0.remove_guest(id, &guest.id));
        self.set_closed(id, true);
        host
    }

    pub fn put_back(&mut self, id: HostId, host: Host) {
        self.set_closed(id, host.closed);
        host.guests.into_iter().for_each(|guest| self.0.add_guest(id, guest));
    }

    fn set_closed(&mut self, id: HostId, closed: bool) {
        self.0.host_mut(id).closed = closed;
        self.0.changes.push(id, Change::Usage);
    }

    /// Takes a listed guest off its host, and out of the host's last report.
    pub fn lift(&mut self, host: HostId, instance: &str) -> Guest {
        let guest = self.0.remove_guest(host, instance).expect("only a guest is lifted");
        count(self.0.host_mut(host), &guest, -1);
        self.book(host, &guest, -1);
        guest
    }

    /// Puts a lifted guest on a host, as if that had reported it since.
    pub fn set_down(&mut self, host: HostId, guest: Guest) {
        count(self.0.host_mut(host), &guest, 1);
        self.book(host, &guest, 1);
        self.0.add_guest(host, guest);
    }

    /// A lease's booking follows its guest. That is exact on a host where no later run is booked.
    fn book(&mut self, host: HostId, guest: &Guest, times: i64) {
        let Some(spec) = guest.lease_id().and(guest.spec.as_ref()) else { return };
        let mut peak = self.0.host(host).reserved().cloned().unwrap_or_default();
        for resource in spec.size.resources() {
            peak.set(&resource, peak.amount(&resource) + times * spec.size.amount(&resource));
        }
        self.0.set_reserved(host, peak);
    }
}

/// A figure may fall below zero, so that the change can be undone. Claims then count in its place.
fn count(host: &mut Host, guest: &Guest, times: i64) {
    host.forget_topology_use();
    let readings = &mut host.readings;
    readings.running_vms += times;
    let Some(size) = guest.spec.as_ref().map(|spec| &spec.size) else { return };
    if let Some((topology, assignment)) = readings.topology.as_mut().zip(guest.assignment.as_ref()) {
        let mut used = TopologyUse::reported(topology);
        match times > 0 {
            true => used.add(topology, assignment),
            false => used.subtract(topology, assignment),
        }
        // Its claim shuts them for as long as it is here, which a report's count would do for good.
        used.shut_pools.clear();
        *topology = Arc::new(topology.with_use(&used));
        match readings.vcpus.as_mut().filter(|_| topology.is_undivided()) {
            Some(gauge) => gauge.used += times * size.pinned_vcpus,
            None => readings.vcpus_pinned += times * size.pinned_vcpus,
        }
    }
    let gauges = [&mut readings.memory_mb, &mut readings.vcpus, &mut readings.disk_gb];
    for (gauge, resource) in gauges.into_iter().zip(&STANDARD) {
        gauge.iter_mut().for_each(|gauge| gauge.used += times * size.amount(resource));
    }
    if let Some((gauge, assignment)) = readings.memory_mb.as_mut().zip(guest.assignment.as_ref())
        && readings.memory_excludes_huge_pages
    {
        gauge.used -= times * assignment.huge_mb(size.memory_mb);
    }
    for (name, gauge) in &mut readings.custom {
        gauge.used += times * size.custom.get(name).unwrap_or(&0);
    }
    readings.disk_available_least_gb.iter_mut().for_each(|least_gb| *least_gb -= times * size.disk_gb);
}
