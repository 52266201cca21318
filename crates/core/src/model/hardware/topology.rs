//! A host's cells and its pools of PCI devices, under the keys of its report.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::{CpuSet, MAX_CPUS, Network, TopologyUse};
use crate::model::{Name, Properties, is_default};

/// The most cells of one host. QEMU allows a guest as many nodes.
pub const MAX_CELLS: usize = 128;
const MAX_POOLS: usize = 1024;
const MAX_PAGE_SIZES: usize = 16;
const MAX_THREADS_PER_CORE: usize = 64;
/// Small enough that sums and products of amounts stay in range.
const MAX_AMOUNT: i64 = 1 << 40;

/// No machine has ordinary pages that are larger.
pub(super) const LARGEST_SMALL_PAGE_KB: i64 = 64;

/// The threads of one core.
pub type Core = SmallVec<[u32; 4]>;

/// It makes sense, since only [`Topology::new`] makes one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Topology {
    pub(super) cells: Vec<Cell>,
    pub(super) pools: Vec<Pool>,
    #[serde(skip)]
    is_undivided: bool,
}

#[derive(Deserialize)]
struct Unchecked {
    cells: Vec<Cell>,
    pools: Vec<Pool>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cell {
    pub id: u32,
    pub socket: Option<u32>,
    /// The CPUs that guests share.
    pub cpuset: CpuSet,
    /// The CPUs that are dedicated to one guest each. On an undivided host these are the same.
    pub pcpuset: CpuSet,
    pub siblings: Vec<Core>,
    pub pinned_cpus: CpuSet,
    /// The vCPUs on its shared CPUs.
    pub cpu_usage: i64,
    #[serde(rename = "memory")]
    pub memory_mb: i64,
    #[serde(rename = "memory_usage")]
    pub memory_used_mb: i64,
    /// In a [`Topology`] they are smallest first, and there is at least one size.
    #[serde(rename = "mempages")]
    pub pages: SmallVec<[Pages; 3]>,
    #[serde(skip_serializing_if = "is_default")]
    pub networks: Vec<Network>,
}

/// A cell's pages of one size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pages {
    pub size_kb: i64,
    pub total: i64,
    pub used: i64,
    /// The host keeps these for itself.
    pub reserved: i64,
}

/// One card, or the virtual functions of one port.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    #[serde(flatten)]
    pub kind: DeviceKind,
    /// How many are free.
    pub count: i64,
    /// How many there are. Where a report does not say, the ledger works out a lower bound.
    #[serde(default)]
    pub total: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_total_reported: bool,
}

/// All that tells one pool of a host from another.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceKind {
    /// For virtual functions, that of their port.
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<Name>,
    pub vendor_id: Name,
    pub product_id: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub dev_type: Option<DeviceType>,
    /// The id of its cell.
    #[serde(skip_serializing_if = "is_default")]
    pub numa_node: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Properties,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum DeviceType {
    #[serde(rename = "type-PCI")]
    Plain,
    /// A port that can be divided into virtual functions.
    #[serde(rename = "type-PF")]
    Physical,
    #[serde(rename = "type-VF")]
    Virtual,
    #[serde(rename = "vdpa")]
    Vdpa,
}

/// The field of a report that makes no sense.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct BadTopology {
    pub field: String,
    pub problem: String,
}

impl Topology {
    /// Checks and completes what a host says, and puts the pools in the order in which they are drained.
    pub fn new(mut cells: Vec<Cell>, pools: Vec<Pool>) -> Result<Self, BadTopology> {
        ensure(cells.len() <= MAX_CELLS, "numa_topology.cells", || format!("has more than {MAX_CELLS}"))?;
        ensure(pools.len() <= MAX_POOLS, "pci_device_pools", || format!("has more than {MAX_POOLS}"))?;
        let (mut ids, mut cpus) = (SmallVec::<[u32; 16]>::new(), CpuSet::default());
        for (at, cell) in cells.iter_mut().enumerate() {
            ensure(!ids.contains(&cell.id), "id", || format!("two cells have the id {}", cell.id))
                .and_then(|()| cell.complete_cpus(&mut cpus))
                .and_then(|()| cell.complete_pages())
                .map_err(|bad| bad.under(&format!("numa_topology.cells[{at}]")))?;
            ids.push(cell.id);
        }
        let is_undivided = !cells.is_empty() && cells.iter().all(Cell::is_undivided);
        let is_odd = |cell: &Cell| !is_undivided && cell.is_undivided() && cell.cpuset.count() > 0;
        if let Some(at) = cells.iter().position(is_odd) {
            let problem = "is the same as cpuset, which it must be in every cell or in none";
            return Err(bad(&format!("numa_topology.cells[{at}].pcpuset"), problem.into()));
        }
        Ok(Self { cells, pools: merge(pools)?, is_undivided })
    }

    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    /// Whether the same CPUs are both shared and dedicated, which is Nova's default.
    pub fn is_undivided(&self) -> bool {
        self.is_undivided
    }

    /// The memory of the huge pages that guests may have.
    pub fn huge_mb(&self) -> i64 {
        let huge = self.cells.iter().flat_map(|cell| &cell.pages).filter(|pages| pages.is_huge());
        huge.map(|pages| pages.mb(pages.total - pages.reserved)).fold(0, i64::saturating_add)
    }

    pub(crate) fn cell_at(&self, id: u32) -> Option<usize> {
        self.cells.iter().position(|cell| cell.id == id)
    }

    /// An operator may change a pool's tags while guests have its devices.
    pub(crate) fn pool_at(&self, kind: &DeviceKind) -> Option<usize> {
        let exact = self.pools.iter().position(|pool| pool.kind == *kind);
        exact.or_else(|| self.pools.iter().position(|pool| pool.kind.is_same_hardware(kind)))
    }

    pub(crate) fn lacks_totals(&self) -> bool {
        self.pools.iter().any(|pool| !pool.is_total_reported)
    }

    /// Where a report gives only what is free, the total is the most that is known to have been there. That
    /// counts a listed guest's devices only once the host has been seen to take them from what is free.
    pub(crate) fn recall_totals(&mut self, last: &Self, listed: &TopologyUse, claimed: &TopologyUse) {
        // Such a report may leave out a pool that has nothing free.
        for (pool, _) in last.pools.iter().zip(&claimed.devices).filter(|(_, count)| **count > 0) {
            if !pool.is_total_reported && self.pools.len() < MAX_POOLS && self.pool_at(&pool.kind).is_none() {
                self.pools.push(Pool { count: 0, ..pool.clone() });
            }
        }
        self.pools.sort_by_key(|pool| pool.kind.key_count());
        for pool in self.pools.iter_mut().filter(|pool| !pool.is_total_reported) {
            let Some(at) = last.pool_at(&pool.kind) else { continue };
            let old = &last.pools[at];
            let counted = listed.devices[at].min(old.total - old.count);
            pool.total = old.total.max(pool.count + counted).min(MAX_AMOUNT);
        }
    }
}

impl TryFrom<Unchecked> for Topology {
    type Error = BadTopology;

    fn try_from(Unchecked { cells, pools }: Unchecked) -> Result<Self, BadTopology> {
        Self::new(cells, pools)
    }
}

impl Cell {
    pub fn is_undivided(&self) -> bool {
        self.cpuset == self.pcpuset
    }

    /// Gives each CPU that no core lists a core of its own. `seen` has the CPUs of the cells before it.
    fn complete_cpus(&mut self, seen: &mut CpuSet) -> Result<(), BadTopology> {
        let none = |field, cpus: CpuSet, problem| match cpus.iter().next() {
            Some(cpu) => Err(bad(field, format!("CPU {cpu} {problem}"))),
            None => Ok(()),
        };
        let mut threads = CpuSet::default();
        for core in &self.siblings {
            let too_many = || format!("a core has more than {MAX_THREADS_PER_CORE} threads");
            ensure(core.len() <= MAX_THREADS_PER_CORE, "siblings", too_many)?;
            for &cpu in core {
                ensure(threads.insert(cpu), "siblings", || format!("CPU {cpu} is listed twice"))?;
            }
        }
        for (field, cpus) in [("cpuset", &self.cpuset), ("pcpuset", &self.pcpuset), ("siblings", &threads)] {
            ensure(!cpus.contains(MAX_CPUS), field, || {
                format!("has a CPU whose id is not below {MAX_CPUS}")
            })?;
            none(field, cpus.intersection(seen), "is in two cells")?;
        }
        if !self.is_undivided() {
            let problem = "is in cpuset too; the two must be equal, or have no CPU in common";
            none("pcpuset", self.pcpuset.intersection(&self.cpuset), problem)?;
        }
        none("pinned_cpus", self.pinned_cpus.without(&self.pcpuset), "is not in pcpuset")?;

        let mut cpus = self.cpuset.clone();
        cpus.add_all(&self.pcpuset);
        self.siblings.retain(|core| !core.is_empty());
        self.siblings.extend(cpus.without(&threads).iter().map(|cpu| smallvec![cpu]));
        seen.add_all(&cpus);
        seen.add_all(&threads);
        amount("cpu_usage", self.cpu_usage)
    }

    /// A cell that lists no pages has only ordinary ones.
    fn complete_pages(&mut self) -> Result<(), BadTopology> {
        amount("memory", self.memory_mb)?;
        amount("memory_usage", self.memory_used_mb)?;
        if self.pages.is_empty() {
            let [total, used] = [self.memory_mb, self.memory_used_mb].map(|mb| (mb * 256).min(MAX_AMOUNT));
            self.pages.push(Pages { size_kb: 4, total, used, reserved: 0 });
        }
        ensure(self.pages.len() <= MAX_PAGE_SIZES, "mempages", || format!("has more than {MAX_PAGE_SIZES}"))?;
        for (at, pages) in self.pages.iter().enumerate() {
            let is_new = self.pages[..at].iter().all(|other| other.size_kb != pages.size_kb);
            ensure(is_new, "size_kb", || "two entries have this size".into())
                .and_then(|()| pages.check())
                .map_err(|bad| bad.under(&format!("mempages[{at}]")))?;
        }
        self.pages.sort_unstable_by_key(|pages| pages.size_kb);
        Ok(())
    }
}

impl Pages {
    /// Ordinary pages can be overcommitted, and huge ones cannot.
    pub fn is_huge(&self) -> bool {
        self.size_kb > LARGEST_SMALL_PAGE_KB
    }

    /// The memory of this many.
    pub fn mb(&self, count: i64) -> i64 {
        count.max(0).saturating_mul(self.size_kb) / 1024
    }

    fn check(&self) -> Result<(), BadTopology> {
        let Self { size_kb, total, used, reserved } = *self;
        ensure((1..=MAX_AMOUNT).contains(&size_kb), "size_kb", || "must be at least 1".into())?;
        amount("total", total)?;
        amount("used", used)?;
        amount("reserved", reserved)?;
        ensure(used <= total || !self.is_huge(), "used", || format!("is {used}, of {total} pages"))?;
        ensure(reserved <= total, "reserved", || format!("is {reserved}, of {total} pages"))
    }
}

impl DeviceKind {
    /// Whether one is a port and the other its virtual functions, so that only one can be in use.
    pub fn excludes(&self, other: &Self) -> bool {
        use DeviceType::{Physical, Vdpa, Virtual};
        let types = (self.dev_type, other.dev_type);
        matches!(types, (Some(Physical), Some(Virtual | Vdpa)) | (Some(Virtual | Vdpa), Some(Physical)))
            && self
                .address
                .as_ref()
                .zip(other.address.as_ref())
                .is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    }

    fn is_same_hardware(&self, other: &Self) -> bool {
        let is_same_place = match (&self.address, &other.address) {
            (Some(own), Some(other)) => own.eq_ignore_ascii_case(other),
            (None, None) => self.numa_node == other.numa_node,
            _ => false,
        };
        is_same_place
            && self.vendor_id.eq_ignore_ascii_case(&other.vendor_id)
            && self.product_id.eq_ignore_ascii_case(&other.product_id)
            && (self.dev_type == Some(DeviceType::Physical)) == (other.dev_type == Some(DeviceType::Physical))
    }

    /// Nova spares the pools that have the most keys, which are the most special.
    fn key_count(&self) -> usize {
        self.tags.len() + usize::from(self.address.is_some()) + usize::from(self.dev_type.is_some())
    }
}

impl DeviceType {
    pub const CHOICES: &str = "type-PCI, type-PF, type-VF or vdpa";

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "type-PCI",
            Self::Physical => "type-PF",
            Self::Virtual => "type-VF",
            Self::Vdpa => "vdpa",
        }
    }

    pub fn named(text: &str) -> Option<Self> {
        let all = [Self::Plain, Self::Physical, Self::Virtual, Self::Vdpa];
        all.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()))
    }
}

impl BadTopology {
    fn under(self, parent: &str) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }
}

/// A claim names its pool by kind, so pools of one kind become one.
fn merge(pools: Vec<Pool>) -> Result<Vec<Pool>, BadTopology> {
    let (mut merged, mut places) = (Vec::<Pool>::with_capacity(pools.len()), HashMap::default());
    for (at, pool) in pools.iter().enumerate() {
        let (count, total) = (pool.count, pool.total);
        let too_many = || format!("is {count}, of {total} devices");
        (amount("count", count).and_then(|()| amount("total", total)))
            .and_then(|()| ensure(count <= total || !pool.is_total_reported, "count", too_many))
            .map_err(|bad| bad.under(&format!("pci_device_pools[{at}]")))?;
        let place = *places.entry(&pool.kind).or_insert_with(|| {
            merged.push(Pool { count: 0, total: 0, ..pool.clone() });
            merged.len() - 1
        });
        let sum = &mut merged[place];
        (sum.count, sum.total) =
            ((sum.count + count).min(MAX_AMOUNT), (sum.total + total.max(count)).min(MAX_AMOUNT));
    }
    merged.sort_by_key(|pool| pool.kind.key_count());
    Ok(merged)
}

fn amount(field: &str, amount: i64) -> Result<(), BadTopology> {
    ensure((0..=MAX_AMOUNT).contains(&amount), field, || format!("must be between 0 and {MAX_AMOUNT}"))
}

fn ensure(holds: bool, field: &str, problem: impl FnOnce() -> String) -> Result<(), BadTopology> {
    if holds { Ok(()) } else { Err(bad(field, problem())) }
}

fn bad(field: &str, problem: String) -> BadTopology {
    BadTopology { field: field.into(), problem }
}
