//! The part of the fit check that is about cells and devices. A planner searches a host's [`Vacancy`] for an
//! assignment, and the fold only checks that it is still free.

mod cell;
mod devices;
mod matching;
mod pinning;

use std::borrow::Cow;
use std::sync::LazyLock;

use smallvec::SmallVec;

use crate::model::hardware::{
    AssignedDevices, Assignment, CpuPolicy, CpuSet, DeviceRequest, Lack, Misfit, Needs, Node, Topology,
    TopologyUse,
};
use cell::CellRoom;
use devices::Devices;
use matching::Cells;

/// Places in the host's list of cells.
type Order = SmallVec<[usize; 16]>;

/// What is free of one host's cells and devices.
#[derive(Debug, Clone)]
pub struct Vacancy<'a> {
    pub(super) topology: &'a Topology,
    pub(super) used: Cow<'a, TopologyUse>,
    pub(super) cpu_ratio: f64,
    pub(super) ram_ratio: f64,
    /// The most that one more guest can have in ordinary pages, if the host counts those apart.
    pub(super) ordinary_room_mb: Option<i64>,
}

impl Vacancy<'_> {
    /// That of a host which reports neither cells nor devices.
    pub(super) fn none() -> Self {
        static NONE: LazyLock<(Topology, TopologyUse)> = LazyLock::new(|| {
            let topology = Topology::default();
            let used = TopologyUse::none(&topology);
            (topology, used)
        });
        let used = Cow::Borrowed(&NONE.1);
        Self { topology: &NONE.0, used, cpu_ratio: 1.0, ram_ratio: 1.0, ordinary_room_mb: None }
    }

    /// Whether the host has the devices, in whichever cells.
    pub fn has_devices(&self, needs: &Needs) -> Result<(), Misfit> {
        Devices::new(self, &needs.devices, &[]).take(None).map(drop)
    }

    /// Whether each node can have a cell, with the devices where their policies want them.
    pub fn has_cells(&self, needs: &Needs) -> Result<(), Misfit> {
        let is_free_to_choose = needs.devices.is_empty() && needs.networks.is_empty();
        if is_free_to_choose && self.has_cells_in_turn(needs) {
            return Ok(());
        }
        let order = self.order_as_reported();
        let fits = self.fits(needs, &order)?;
        if is_free_to_choose {
            return Ok(());
        }
        let devices = Devices::new(self, &needs.devices, &order);
        matching::first_cells(&fits, Some(&devices), &self.serving_networks(needs, &order)).map(drop)
    }

    /// Chooses as Nova would. With `packs`, the fullest cells come first.
    pub fn assign(&self, needs: &Needs, packs: bool) -> Result<Assignment, Misfit> {
        match self.assign_in(&self.order(needs, packs), needs) {
            // That is the order in which `has_cells` has found a way in time.
            Err(Misfit { lack: Lack::Time, .. }) => self.assign_in(&self.order_as_reported(), needs),
            result => result,
        }
    }

    fn assign_in(&self, order: &[usize], needs: &Needs) -> Result<Assignment, Misfit> {
        let devices = Devices::new(self, &needs.devices, order);
        let mut assignment = Assignment { emulator_threads: needs.emulator_threads, ..Assignment::default() };
        let mut near = None;
        if !needs.nodes.is_empty() {
            let fits = self.fits(needs, order)?;
            let wanted = (!needs.devices.is_empty()).then_some(&devices);
            let chosen = matching::first_cells(&fits, wanted, &self.serving_networks(needs, order))?;
            near = Some(chosen.iter().fold(0, |cells, rank| cells | 1 << rank));
            let nodes =
                chosen.iter().enumerate().map(|(node, &rank)| self.cell(order[rank]).assign(needs, node));
            assignment.numa = nodes.collect::<Result<_, _>>()?;
        }
        let taken = |(pool, count): (usize, i64)| AssignedDevices {
            kind: self.topology.pools()[pool].kind.clone(),
            count: count as u32,
        };
        assignment.pci = devices.take(near)?.into_iter().map(taken).collect();
        Ok(assignment)
    }

    /// Whether all of an assignment for these needs can still be had.
    pub fn is_free(&self, needs: &Needs, assignment: &Assignment) -> bool {
        let mut cells = CpuSet::default();
        assignment.numa.len() == needs.nodes.len()
            && self.used.clash(self.topology, assignment).is_none()
            && assignment.numa.iter().enumerate().all(|(node, assigned)| {
                let has_room =
                    |at: usize| cells.insert(at as u32) && self.cell(at).has_room(needs, node, assigned);
                self.topology.cell_at(assigned.host_cell).is_some_and(has_room)
            })
    }

    /// Counts an assignment as made to this many guests.
    pub fn take(&mut self, assignment: &Assignment, times: i64) {
        self.used.to_mut().count(self.topology, assignment, times);
        if let Some(room_mb) = &mut self.ordinary_room_mb {
            let ordinary = assignment.numa.iter().filter(|node| !node.has_huge_pages());
            *room_mb -= times * ordinary.map(|node| node.memory_mb).sum::<i64>();
        }
    }

    pub fn free_dedicated_cpus(&self) -> i64 {
        (0..self.topology.cells().len()).map(|at| self.cell(at).free_cpus()).sum()
    }

    /// The free devices that would serve a request, or else those of any kind.
    pub fn free_devices_for(&self, request: Option<&DeviceRequest>) -> i64 {
        let pools = self.topology.pools().iter().enumerate();
        let serving = pools.filter(|(_, pool)| request.is_none_or(|request| request.accepts(&pool.kind)));
        serving.map(|(at, _)| self.free_devices(at)).sum()
    }

    /// The topology, with every claim counted as in use.
    pub fn as_topology(&self) -> Topology {
        self.topology.with_use(&self.used)
    }

    fn free_devices(&self, pool: usize) -> i64 {
        self.used.free_devices(self.topology, pool)
    }

    fn cell(&self, at: usize) -> CellRoom<'_> {
        CellRoom {
            cell: &self.topology.cells()[at],
            used: &self.used.cells[at],
            pinned: &self.used.pinned,
            cpu_ratio: self.cpu_ratio,
            ram_ratio: self.ram_ratio,
            ordinary_room_mb: self.ordinary_room_mb,
        }
    }

    /// Most hosts pass this way, which looks at few of their cells.
    fn has_cells_in_turn(&self, needs: &Needs) -> bool {
        let mut cells = 0..self.topology.cells().len();
        (0..needs.nodes.len()).all(|node| cells.any(|at| self.cell(at).fit(needs, node).is_ok()))
    }

    /// For each of the guest's networks that the host serves from some cells only, those cells.
    fn serving_networks(&self, needs: &Needs, order: &[usize]) -> Vec<Cells> {
        let serving = |network| {
            let serves = |at: usize| self.topology.cells()[at].networks.contains(network);
            order.iter().enumerate().fold(0, |cells, (rank, &at)| cells | Cells::from(serves(at)) << rank)
        };
        needs.networks.iter().map(serving).filter(|&cells| cells != 0).collect()
    }

    fn order_as_reported(&self) -> Order {
        (0..self.topology.cells().len()).collect()
    }

    /// The cells, in the order in which nodes are to try them.
    fn order(&self, needs: &Needs, packs: bool) -> Order {
        let mut order = self.order_as_reported();
        if needs.nodes.is_empty() || order.len() <= needs.nodes.len() {
            return order;
        }
        let key = |&at: &usize| {
            let room = self.cell(at);
            let pools = self.topology.pools().iter().enumerate();
            let own = pools.filter(|(_, pool)| pool.kind.numa_node == Some(room.cell.id));
            let devices: i64 = own.map(|(pool, _)| self.free_devices(pool)).sum();
            let busy = if needs.cpu_policy == CpuPolicy::Shared {
                room.used.shared_vcpus
            } else {
                -room.free_cpus()
            };
            let sign = if packs { -1 } else { 1 };
            let devices = if needs.devices.is_empty() { devices } else { -devices };
            (devices, sign * busy, sign * (room.used.memory_mb - room.cell.memory_mb))
        };
        let keys: SmallVec<[_; 16]> = order.iter().map(key).collect();
        order.sort_by_key(|&at| keys[at]);
        order
    }

    /// For each node, the cells that it fits, by their ranks in `order`. Each node can have one of its own.
    fn fits(&self, needs: &Needs, order: &[usize]) -> Result<SmallVec<[Cells; 8]>, Misfit> {
        Misfit::unless_within(Lack::Cells, needs.nodes.len() as i64, order.len() as i64)?;
        let size = |node: &Node| (node.vcpus.count(), node.pinned.count(), node.memory_mb, node.page_size);
        let mut fits = SmallVec::<[Cells; 8]>::new();
        for (node, wanted) in needs.nodes.iter().enumerate() {
            let last = node.checked_sub(1).filter(|&last| !needs.has_emulator_cpu(last));
            fits.push(match last.filter(|&last| size(&needs.nodes[last]) == size(wanted)) {
                Some(like) => fits[like],
                None => order.iter().enumerate().fold(0, |cells, (rank, &at)| {
                    cells | Cells::from(self.cell(at).fit(needs, node).is_ok()) << rank
                }),
            });
        }
        match matching::first_unmatched(&fits, Cells::MAX) {
            Some(node) => Err(self.misfit(needs, node)),
            None => Ok(fits),
        }
    }

    /// What the cells that are too small for a node lack, going by those that come closest.
    fn misfit(&self, needs: &Needs, node: usize) -> Misfit {
        let count = self.topology.cells().len();
        let misfits: SmallVec<[Misfit; 8]> =
            (0..count).filter_map(|at| self.cell(at).fit(needs, node).err()).collect();
        let closest = misfits.iter().max_by_key(|it| it.closeness());
        let closest = closest.expect("there are cells enough, so one that fits them all is matched");
        let cells = misfits.iter().filter(|it| *it == closest).count();
        Misfit { node, cells, contested_cells: count - misfits.len(), ..closest.clone() }
    }
}
