//! Whether the parts of an assignment that no two guests can share are free. The fold and the agent both ask.

use super::{AssignedDevices, Assignment, Topology, TopologyUse};

/// A part of an assignment that the host lacks, or has given to another guest.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Clash {
    #[error("the host has no cell {0}")]
    Cell(u32),
    #[error("CPU {0} is not a free dedicated one")]
    Cpu(u32),
    #[error("cell {cell} is short of huge pages")]
    HugePages { cell: u32 },
    #[error("the host is short of devices: {wanted} wanted, {free} free")]
    Devices { wanted: Box<AssignedDevices>, free: i64 },
}

impl TopologyUse {
    pub fn clash(&self, topology: &Topology, assignment: &Assignment) -> Option<Clash> {
        for node in &assignment.numa {
            let Some(at) = topology.cell_at(node.host_cell) else { return Some(Clash::Cell(node.host_cell)) };
            let cell = &topology.cells[at];
            let is_taken = |&cpu: &u32| self.pinned.contains(cpu) || !cell.pcpuset.contains(cpu);
            if let Some(cpu) = node.held_cpus().find(is_taken) {
                return Some(Clash::Cpu(cpu));
            }
            let has_pages = cell.pages.iter().zip(&self.cells[at].pages).any(|(pages, &used)| {
                Some(pages.size_kb) == node.page_size_kb
                    && node.memory_mb <= pages.mb((pages.total - pages.reserved).saturating_sub(used))
            });
            if node.has_huge_pages() && !has_pages {
                return Some(Clash::HugePages { cell: cell.id });
            }
        }
        assignment.pci.iter().find_map(|wanted| {
            let free = topology.pool_at(&wanted.kind).map_or(0, |pool| self.free_devices(topology, pool));
            (free < wanted.count.into()).then(|| Clash::Devices { wanted: Box::new(wanted.clone()), free })
        })
    }
}
