//! Works out on which of the host's CPUs each of a guest's threads may run.

use std::collections::BTreeMap;

use crate::model::hardware::{CpuSet, EmulatorPolicy};
use crate::node::drivers::Guest;

/// An empty set stands for any CPU.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Affinity {
    /// For every thread of a guest without nodes.
    pub floating: CpuSet,
    /// For each vCPU of a guest with nodes. One whose shared CPUs are not yet known is left out.
    pub vcpus: BTreeMap<u32, CpuSet>,
    pub emulator: CpuSet,
    pub realtime_vcpus: CpuSet,
}

impl Affinity {
    pub fn of(guest: &Guest) -> Self {
        let shared: CpuSet = guest.shared_cpus.values().flat_map(CpuSet::iter).collect();
        let Some(assignment) = guest.assignment.as_ref().filter(|assignment| !assignment.numa.is_empty())
        else {
            return Self { floating: shared, ..Self::default() };
        };
        let mut affinity = Self::default();
        for node in &assignment.numa {
            let of_cell = guest.shared_cpus.get(&node.host_cell).filter(|cpus| !cpus.is_empty());
            for vcpu in node.vcpus.iter() {
                let pin = node.pinning.get(&vcpu).map(|&cpu| CpuSet::from_iter([cpu]));
                affinity.vcpus.extend(pin.or_else(|| of_cell.cloned()).map(|cpus| (vcpu, cpus)));
            }
            affinity.realtime_vcpus.add_all(&node.realtime_vcpus);
            affinity.emulator.extend(node.emulator_cpu);
        }
        // On an undivided host the shared CPUs are other guests' pins too, so there it stays beside its own.
        let is_divided =
            !assignment.numa.iter().flat_map(|node| node.held_cpus()).any(|cpu| shared.contains(cpu));
        if assignment.emulator_threads == Some(EmulatorPolicy::Share) && is_divided {
            affinity.emulator = shared;
        }
        if affinity.emulator.is_empty() {
            let ordinary =
                affinity.vcpus.iter().filter(|(vcpu, _)| !affinity.realtime_vcpus.contains(**vcpu));
            affinity.emulator = ordinary.flat_map(|(_, cpus)| cpus.iter()).collect();
        }
        affinity
    }
}
