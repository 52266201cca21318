//! The host's cells and devices: what its guests take of them, and which devices each guest gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::driver::{Action, Device, Error, Guest, Survey};
use super::state::{Entry, State};
use super::surveys::Surveys;
use super::{Agent, Config};
use crate::model::hardware::{
    AssignedDevices, Assignment, Cell, CpuSet, DeviceKind, Pages, Pool, Topology, TopologyUse,
};
use crate::model::{Failure, FailureClass, Name, Resources};

/// What a survey offers, with nothing in use.
pub fn topology(survey: &Survey) -> Result<Option<Topology>, Error> {
    if survey.cells.is_empty() && survey.pci_devices.is_empty() {
        return Ok(None);
    }
    let unused = |cell: &Cell| Cell {
        // A CPU that other guests run on can be dedicated to none.
        pcpuset: if cell.is_undivided() { CpuSet::default() } else { cell.pcpuset.clone() },
        pinned_cpus: CpuSet::default(),
        cpu_usage: 0,
        memory_used_mb: 0,
        pages: cell.pages.iter().map(|&pages| Pages { used: 0, ..pages }).collect(),
        ..cell.clone()
    };
    let pool = |AssignedDevices { kind, count }| Pool {
        kind,
        count: count.into(),
        total: count.into(),
        is_total_reported: true,
    };
    let pools = pooled(survey.pci_devices.iter()).into_iter().map(pool).collect();
    let topology = Topology::new(survey.cells.iter().map(unused).collect(), pools);
    topology.map(Some).map_err(|bad| Error::Failed(format!("the driver's topology is bad: {bad}")))
}

/// Adds the topology and its use to a report.
pub fn report(capabilities: &mut Value, state: &State, surveys: &Surveys) {
    let Some(topology) = surveys.topology() else { return };
    let topology = topology.with_use(&used(topology, holders(state, surveys)));
    let pool = |Pool { kind, count, total, .. }: &Pool| {
        let mut pool = json!(kind);
        (pool["count"], pool["total"]) = (json!(count), json!(total));
        pool
    };
    if !topology.cells().is_empty() {
        capabilities["numa_topology"] = json!({"cells": topology.cells()});
    }
    if !topology.pools().is_empty() {
        capabilities["pci_device_pools"] = topology.pools().iter().map(pool).collect();
    }
}

/// How many CPUs are shared, unless they all are.
pub fn shared_cpu_count(config: &Config, surveys: &Surveys) -> Option<i64> {
    let cells = surveys.topology().filter(|it| !it.cells().is_empty())?.cells();
    let count = cells.iter().map(|cell| cell.cpuset.count()).sum();
    let all = surveys.platform()?.capacity.as_ref().unwrap_or(&config.capacity).vcpus;
    ((1..all).contains(&count) || cells.iter().any(|cell| !cell.pcpuset.is_empty())).then_some(count)
}

/// What a guest takes of the host's capacity, which leaves out the huge pages.
pub fn charge(size: &Resources, assignment: Option<&Arc<Assignment>>) -> Resources {
    let huge_mb = assignment.map_or(0, |it| it.huge_mb(size.memory_mb));
    Resources { memory_mb: size.memory_mb - huge_mb, ..size.clone() }
}

/// The guest as its driver is to see it.
pub fn with_shared_cpus(mut guest: Guest, config: &Config, surveys: &Surveys) -> Guest {
    let has_nodes = guest.assignment.as_ref().is_some_and(|it| !it.numa.is_empty());
    if has_nodes || shared_cpu_count(config, surveys).is_some() {
        let cells = surveys.topology().into_iter().flat_map(Topology::cells);
        guest.shared_cpus = cells.map(|cell| (cell.id, cell.cpuset.clone())).collect();
    }
    guest
}

/// Completes a guest that a survey has found. Its driver may know only the addresses of its devices.
pub fn complete(guest: &mut Guest, surveys: &Surveys) {
    let mut assignment = guest.assignment.as_deref().cloned().unwrap_or_default();
    if assignment.pci.is_empty() {
        assignment.pci = pooled(devices(surveys).filter(|it| guest.pci_addresses.contains(&it.address)));
    }
    guest.assign(assignment.shared());
}

impl Agent {
    /// Says why the host cannot give a guest an assignment. What the guest has now does not count.
    pub(super) fn clash(&self, instance: &str, assignment: Option<&Assignment>) -> Option<Failure> {
        let assignment = assignment.filter(|_| !self.config.ignores_limits)?;
        let Some(topology) = self.surveys.topology() else {
            return Some(Failure::new(FailureClass::NoRoom, "the host offers no cells and no devices"));
        };
        let others = holders(&self.state, &self.surveys).filter(|entry| *entry.guest.uuid != *instance);
        let clash = used(topology, others).clash(topology, assignment)?;
        Some(Failure::new(FailureClass::NoRoom, &clash.to_string()))
    }

    /// Chooses the devices of a guest's assignment, and keeps those that it has. It gets all or none.
    pub(super) fn choose_devices(&self, guest: &mut Guest) {
        let had = std::mem::take(&mut guest.pci_addresses);
        let Some(assignment) = guest.assignment.as_ref().filter(|it| !it.pci.is_empty()) else { return };
        let others = holders(&self.state, &self.surveys).filter(|entry| entry.guest.uuid != guest.uuid);
        let taken: BTreeSet<&Name> = others.flat_map(Entry::held_addresses).collect();
        let mut free: Vec<&Device> =
            devices(&self.surveys).filter(|it| !taken.contains(&it.address)).collect();
        free.sort_by_key(|device| !had.contains(&device.address));
        let chosen = assignment.pci.iter().flat_map(|AssignedDevices { kind, count }| {
            free.iter().filter(|device| kind_of(device) == *kind).take(*count as usize)
        });
        guest.pci_addresses = chosen.map(|device| device.address.clone()).collect();
        if guest.lacks_devices() {
            guest.pci_addresses.clear();
        }
    }

    /// A guest may not run before its driver has given it what it was assigned here. This queues that step, if
    /// it is owed, or says why it cannot be taken.
    pub(super) fn catch_up(&mut self, instance: &Name) -> Result<(), Failure> {
        let Some(entry) = self.state.guests.get(instance) else { return Ok(()) };
        let is_owed =
            entry.owes_resize || (entry.guest.lacks_devices() && !self.surveys.is_running(instance));
        if !is_owed || (entry.steps.contains(&Action::Resize) && !entry.guest.lacks_devices()) {
            return Ok(());
        }
        let mut guest = entry.guest.clone();
        self.choose_devices(&mut guest);
        if guest.lacks_devices() {
            return Err(devices_taken());
        }
        let entry = self.state.guests.get_mut(instance).expect("it was just found");
        // From now on a survey does not describe it, even if it was adopted.
        (entry.guest, entry.owes_resize) = (guest, true);
        entry.since.get_or_insert_default();
        entry.steps.push_back(Action::Resize);
        Ok(())
    }
}

pub fn devices_taken() -> Failure {
    Failure::new(FailureClass::NoRoom, "the devices that were assigned to it are not free")
}

/// The guests that take room.
fn holders<'a>(state: &'a State, surveys: &'a Surveys) -> impl Iterator<Item = &'a Entry> {
    state.guests.values().filter(|entry| !super::usage::has_only_disks(entry, surveys))
}

fn used<'a>(topology: &Topology, holders: impl Iterator<Item = &'a Entry>) -> TopologyUse {
    let mut used = TopologyUse::none(topology);
    for entry in holders {
        let (present, wanted) = (entry.present_assignment(), entry.guest.assignment.as_ref());
        present.iter().for_each(|present| used.add(topology, present));
        if let Some(wanted) = wanted.filter(|_| wanted != present) {
            used.add_excess(topology, wanted, &present.cloned().unwrap_or_default());
        }
    }
    used
}

fn devices(surveys: &Surveys) -> impl Iterator<Item = &Device> {
    surveys.platform().into_iter().flat_map(|survey| &survey.pci_devices)
}

fn kind_of(device: &Device) -> DeviceKind {
    DeviceKind {
        address: Some(device.parent_address.as_ref().unwrap_or(&device.address).clone()),
        vendor_id: device.vendor_id.clone(),
        product_id: device.product_id.clone(),
        dev_type: Some(device.dev_type),
        numa_node: device.numa_node,
        tags: device.tags.clone(),
    }
}

/// Counts devices by pool, in order of address.
fn pooled<'a>(devices: impl Iterator<Item = &'a Device>) -> Vec<AssignedDevices> {
    let mut counts = BTreeMap::new();
    devices.for_each(|device| *counts.entry(kind_of(device)).or_default() += 1);
    counts.into_iter().map(|(kind, count)| AssignedDevices { kind, count }).collect()
}
