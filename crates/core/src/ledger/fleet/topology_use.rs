//! What a host's report and its guests' assignments take of its cells and devices.
//!
//! As with memory, a listed guest counts once, by the greater of the report and the claims, and any other is
//! added to that. A pinned CPU is taken if either says so.

use std::sync::{Arc, OnceLock};

use super::{Guest, Host};
use crate::model::Name;
use crate::model::hardware::{Topology, TopologyUse};

/// Worked out when it is next wanted. It follows from the rest of its host, and so takes no part in equality.
#[derive(Debug, Clone, Default)]
pub struct CachedUse(OnceLock<Box<TopologyUse>>);

impl PartialEq for CachedUse {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Host {
    pub(super) fn topology_use(&self, topology: &Topology) -> &TopologyUse {
        self.cached_use.0.get_or_init(|| Box::new(self.topology_use_without(topology, &[])))
    }

    /// Call it after any change to its topology, or to a guest that has an assignment.
    pub(super) fn forget_topology_use(&mut self) {
        self.cached_use.0.take();
    }

    pub(super) fn topology_use_without(&self, topology: &Topology, lifted: &[Name]) -> TopologyUse {
        let mut used = TopologyUse::reported(topology);
        let reported = lifted.iter().filter_map(|id| self.guest(id)).filter(|guest| guest.is_listed());
        for assignment in reported.filter_map(|guest| guest.assignment.as_ref()) {
            used.subtract(topology, assignment);
        }
        let guests = || self.guests.iter().filter(|guest| !lifted.contains(&guest.id));
        let mut listed = use_of(topology, guests().filter(|guest| guest.is_listed()));
        if topology.lacks_totals() {
            // A total that was never reported may leave out what a guest had before zonecast knew of it.
            let adopted = use_of(topology, guests().filter(|guest| guest.claim.is_none()));
            for (at, _) in topology.pools().iter().enumerate().filter(|(_, pool)| !pool.is_total_reported) {
                listed.devices[at] -= adopted.devices[at];
            }
        }
        used.raise_to(&listed);
        for guest in guests() {
            let Some(assignment) = &guest.assignment else { continue };
            if !guest.is_listed() {
                used.add(topology, assignment.present());
            }
            // No report may yet show what a resize in place adds.
            assignment.former.iter().for_each(|former| used.add_excess(topology, assignment, former));
        }
        used
    }

    /// Completes the topology of a new report from the last.
    pub(super) fn recall_device_totals(&self, reported: &mut Option<Arc<Topology>>) {
        let Some(last) = self.readings.topology.as_ref().filter(|last| last.lacks_totals()) else { return };
        let listed = use_of(last, self.guests.iter().filter(|guest| guest.is_listed()));
        let mut topology = reported.take().unwrap_or_default();
        Arc::make_mut(&mut topology).recall_totals(last, &listed, &use_of(last, self.guests.iter()));
        *reported = Some(topology).filter(|it| **it != Topology::default());
    }

    pub(super) fn assert_topology_use(&self) {
        if let Some((cached, topology)) = self.cached_use.0.get().zip(self.readings.topology.as_ref()) {
            assert_eq!(**cached, self.topology_use_without(topology, &[]), "{}", self.name);
        }
    }
}

fn use_of<'a>(topology: &Topology, guests: impl Iterator<Item = &'a Guest>) -> TopologyUse {
    let mut used = TopologyUse::none(topology);
    let assignments = guests.filter_map(|guest| guest.assignment.as_ref());
    assignments.for_each(|assignment| used.add(topology, assignment.present()));
    used
}
