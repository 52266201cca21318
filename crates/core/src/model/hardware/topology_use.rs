//! How much of a topology is in use. Its lists are in the order of the topology's.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::{AssignedNode, Assignment, Cell, CpuSet, Topology};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopologyUse {
    pub pinned: CpuSet,
    pub cells: Vec<CellUse>,
    /// For each pool, how many devices are not free.
    pub devices: Vec<i64>,
    /// The pools that a guest shuts, by having their port or one of its virtual functions.
    pub shut_pools: BTreeSet<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CellUse {
    pub shared_vcpus: i64,
    pub memory_mb: i64,
    pub pages: SmallVec<[i64; 3]>,
}

impl TopologyUse {
    pub fn none(topology: &Topology) -> Self {
        let cell = |cell: &Cell| CellUse {
            shared_vcpus: 0,
            memory_mb: 0,
            pages: SmallVec::from_elem(0, cell.pages.len()),
        };
        Self {
            pinned: CpuSet::default(),
            cells: topology.cells.iter().map(cell).collect(),
            devices: vec![0; topology.pools.len()],
            shut_pools: BTreeSet::new(),
        }
    }

    pub fn reported(topology: &Topology) -> Self {
        let mut pinned = CpuSet::default();
        topology.cells.iter().for_each(|cell| pinned.add_all(&cell.pinned_cpus));
        let cell = |cell: &Cell| CellUse {
            shared_vcpus: cell.cpu_usage,
            memory_mb: cell.memory_used_mb,
            pages: cell.pages.iter().map(|pages| pages.used).collect(),
        };
        // A pool that is not all free may only have been reported as shut, so it is never shut in its turn.
        // A total that was not reported proves no use, since the host may have fewer devices than it had.
        let pools = || topology.pools.iter().enumerate();
        let used: Vec<_> = pools().filter(|(_, it)| it.is_total_reported && it.count < it.total).collect();
        let whole = pools().filter(|(_, it)| it.count == it.total);
        let shut = whole.filter(|(_, pool)| used.iter().any(|(_, it)| it.kind.excludes(&pool.kind)));
        Self {
            pinned,
            cells: topology.cells.iter().map(cell).collect(),
            devices: topology.pools.iter().map(|pool| pool.total - pool.count).collect(),
            shut_pools: shut.map(|(at, _)| at).collect(),
        }
    }

    /// A part of the assignment that the topology no longer has takes nothing.
    pub fn add(&mut self, topology: &Topology, assignment: &Assignment) {
        self.count(topology, assignment, 1);
    }

    /// Adds what one assignment takes beyond another, for a guest that may end up with either.
    pub fn add_excess(&mut self, topology: &Topology, new: &Assignment, old: &Assignment) {
        let (mut excess, mut counted) = (Self::none(topology), Self::none(topology));
        excess.add(topology, new);
        counted.add(topology, old);
        excess.merge(&counted, |new, old| new.saturating_sub(old).max(0));
        self.merge(&excess, i64::saturating_add);
    }

    /// Takes a guest out of what its host has reported.
    pub fn subtract(&mut self, topology: &Topology, assignment: &Assignment) {
        self.count(topology, assignment, -1);
    }

    /// Makes each amount at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, i64::max);
    }

    /// How many of a pool's devices can be given.
    pub fn free_devices(&self, topology: &Topology, pool: usize) -> i64 {
        if self.shut_pools.contains(&pool) {
            0
        } else {
            (topology.pools[pool].total - self.devices[pool]).max(0)
        }
    }

    /// Adds an assignment this many `times`, or takes it away.
    pub fn count(&mut self, topology: &Topology, assignment: &Assignment, times: i64) {
        for node in &assignment.numa {
            match times > 0 {
                true => self.pinned.extend(node.held_cpus()),
                false => self.pinned = self.pinned.without(&node.held_cpus().collect()),
            }
            if let Some(at) = topology.cell_at(node.host_cell) {
                self.cells[at].count(&topology.cells[at], node, times);
            }
        }
        for devices in &assignment.pci {
            if let Some(at) = topology.pool_at(&devices.kind) {
                self.devices[at] += i64::from(devices.count) * times;
            }
            for (at, pool) in topology.pools.iter().enumerate() {
                if times > 0 && pool.kind.excludes(&devices.kind) {
                    self.shut_pools.insert(at);
                }
            }
        }
    }

    fn merge(&mut self, other: &Self, combine: fn(i64, i64) -> i64) {
        let merge = |own: &mut i64, other: &i64| *own = combine(*own, *other);
        self.pinned.add_all(&other.pinned);
        for (own, other) in self.cells.iter_mut().zip(&other.cells) {
            merge(&mut own.shared_vcpus, &other.shared_vcpus);
            merge(&mut own.memory_mb, &other.memory_mb);
            own.pages.iter_mut().zip(&other.pages).for_each(|(own, other)| merge(own, other));
        }
        self.devices.iter_mut().zip(&other.devices).for_each(|(own, other)| merge(own, other));
        self.shut_pools.extend(&other.shut_pools);
    }
}

impl CellUse {
    fn count(&mut self, cell: &Cell, node: &AssignedNode, times: i64) {
        self.shared_vcpus += node.shared_vcpus() * times;
        self.memory_mb = self.memory_mb.saturating_add(node.memory_mb * times);
        let is_its_size = |size_kb| node.page_size_kb.is_none_or(|own| own == size_kb);
        if let Some(at) = cell.pages.iter().position(|pages| is_its_size(pages.size_kb)) {
            self.pages[at] =
                self.pages[at].saturating_add(node.memory_mb * 1024 / cell.pages[at].size_kb * times);
        }
    }
}

impl Topology {
    /// The topology as a report with this use would give it.
    #[must_use]
    pub fn with_use(&self, used: &TopologyUse) -> Self {
        let mut topology = self.clone();
        for (cell, in_cell) in topology.cells.iter_mut().zip(&used.cells) {
            cell.pinned_cpus = cell.pcpuset.intersection(&used.pinned);
            (cell.cpu_usage, cell.memory_used_mb) = (in_cell.shared_vcpus.max(0), in_cell.memory_mb.max(0));
            for (pages, &count) in cell.pages.iter_mut().zip(&in_cell.pages) {
                pages.used = count.clamp(0, if pages.is_huge() { pages.total } else { i64::MAX });
            }
        }
        for (at, pool) in topology.pools.iter_mut().enumerate() {
            pool.count = used.free_devices(self, at);
            pool.total = pool.total.max(pool.count);
        }
        topology
    }
}
