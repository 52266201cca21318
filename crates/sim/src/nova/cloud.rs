//! The truth: what Nova's databases, its hosts and Placement hold at one moment. Everything goes by its number.

use std::collections::{BTreeMap, BTreeSet};

/// The consumer of a move's source has its server's number plus this.
pub const MIGRATION: usize = 1000;

/// Amounts, by node and class. A node's VGPU are on a provider below it.
pub type Shares = BTreeMap<(usize, &'static str), i64>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cloud {
    pub cells: usize,
    /// The first cell's conductor is the one that calls the scheduler.
    pub shares_conductor: bool,
    pub nodes: Vec<Node>,
    pub servers: Vec<Server>,
    /// Each with its generation. One that holds nothing is absent.
    pub consumers: BTreeMap<usize, (i64, Shares)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub cell: usize,
    pub memory_mb: i64,
    pub gpus: i64,
    /// How many guests of each of [`Kind::HARDWARE`] fit in each of its two NUMA cells, if it has those.
    pub slots: Option<[[usize; 2]; 3]>,
    pub zone: Option<usize>,
    pub is_fast: bool,
    pub is_disabled: bool,
    pub is_forced_down: bool,
    pub is_silent: bool,
    /// What its host has claimed, and what of that it has saved in the node's figures.
    pub claimed: Vec<Guest>,
    pub saved: Vec<Guest>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Guest {
    pub server: usize,
    pub spec: Spec,
    pub numa_cell: usize,
}

/// The guests of one kind take the same hardware, so whether they fit does not depend on a host's order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Plain,
    Pinned,
    Paged,
    Device,
    Gpu,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Apart,
    Together,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spec {
    pub kind: Kind,
    pub memory_mb: i64,
    pub wants_fast: bool,
    pub zone: Option<usize>,
    pub group: Option<Group>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Server {
    pub spec: Spec,
    pub row: Option<Row>,
    /// Nova has buried it, or is deleting it.
    pub is_abandoned: bool,
    /// The nodes that it is on or bound for as zonecast's first choice.
    pub chosen: BTreeSet<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Row {
    pub cell: usize,
    pub host: Option<usize>,
    pub vm_state: &'static str,
    pub task: Option<&'static str>,
    pub is_deleted: bool,
    pub has_migration_context: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Operation {
    #[default]
    Boot,
    Resize,
    LiveMigrate,
    Evacuate,
}

/// One `select_destinations`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Call {
    pub id: usize,
    pub operation: Operation,
    pub servers: Vec<usize>,
    pub spec: Spec,
    /// The node that a move leaves, and the one that is asked for.
    pub source: Option<usize>,
    pub target: Option<usize>,
}

impl Kind {
    pub const HARDWARE: [Self; 3] = [Self::Pinned, Self::Paged, Self::Device];
}

impl Spec {
    pub fn shares_on(&self, node: usize) -> Shares {
        let cpus = if self.kind == Kind::Pinned { ("PCPU", 2) } else { ("VCPU", 1) };
        let gpu = (self.kind == Kind::Gpu).then_some(("VGPU", 1));
        let amounts = [cpus, ("MEMORY_MB", self.memory_mb)].into_iter().chain(gpu);
        amounts.map(|(class, amount)| ((node, class), amount)).collect()
    }
}

impl Node {
    /// `None` if the kind needs no hardware that Placement is blind to.
    pub fn slots_for(&self, kind: Kind) -> Option<[usize; 2]> {
        let at = Kind::HARDWARE.iter().position(|it| *it == kind)?;
        Some(self.slots.unwrap_or_default()[at])
    }

    /// Each NUMA cell has a dedicated CPU to spare, so Placement sees room for a guest that fits in neither.
    pub fn capacity(&self, class: &str) -> i64 {
        match class {
            "MEMORY_MB" => self.memory_mb,
            "VCPU" => 64,
            "VGPU" => self.gpus,
            "PCPU" => self.slots.map_or(0, |[[first, second], ..]| 2 * (first + second) as i64 + 2),
            _ => 0,
        }
    }
}

impl Server {
    pub fn host(&self) -> Option<usize> {
        self.row.filter(|row| !row.is_deleted)?.host
    }
}

impl Cloud {
    pub fn row(&mut self, server: usize) -> &mut Row {
        self.servers[server].row.as_mut().expect("the conductor has made its row")
    }

    pub fn held(&self, consumer: usize) -> Shares {
        self.consumers.get(&consumer).map(|(_, shares)| shares.clone()).unwrap_or_default()
    }

    pub fn used(&self, node: usize, class: &'static str) -> i64 {
        self.consumers.values().filter_map(|(_, shares)| shares.get(&(node, class))).sum()
    }

    pub fn has_room(&self, shares: &Shares) -> bool {
        let fits = |(&(node, class), amount): (&(usize, &'static str), &i64)| {
            self.used(node, class) + amount <= self.nodes[node].capacity(class)
        };
        shares.iter().all(fits)
    }

    /// Replaces a consumer's allocations, whether or not they fit.
    pub fn hold(&mut self, consumer: usize, shares: Shares) {
        let generation = self.consumers.remove(&consumer).map_or(1, |(generation, _)| generation + 1);
        if !shares.is_empty() {
            self.consumers.insert(consumer, (generation, shares));
        }
    }

    pub fn servers_on(&self, node: usize) -> impl Iterator<Item = usize> {
        (0..self.servers.len()).filter(move |&server| self.servers[server].host() == Some(node))
    }
}
