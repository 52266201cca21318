//! Placement's allocation candidates, and how many servers each node's can serve.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::model::{Name, Offered};

/// One way to meet a query. It goes to Nova as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// By provider.
    pub allocations: BTreeMap<Name, Share>,
    /// For each group's suffix, the providers that meet it.
    pub mappings: BTreeMap<Name, Vec<Name>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub resources: BTreeMap<Name, i64>,
}

/// Placement's summary of a provider.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Provider {
    pub root_provider_uuid: Name,
    pub resources: BTreeMap<Name, Inventory>,
    pub traits: Vec<Name>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Inventory {
    pub capacity: i64,
    pub used: i64,
}

/// The providers of one root, taken together.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tree {
    pub traits: Arc<BTreeSet<Name>>,
    pub resources: BTreeMap<Name, Inventory>,
}

#[derive(Debug, Clone, Default)]
pub struct Candidates {
    all: Vec<Allocation>,
    /// For each root, the places of those that use its tree.
    by_root: HashMap<Name, Vec<usize>>,
    /// By provider and class. What has no summary counts as plenty.
    free: HashMap<(Name, Name), i64>,
    trees: HashMap<Name, Tree>,
}

/// What has been taken of each provider and class.
type Taken<'a> = HashMap<(&'a Name, &'a Name), i64>;

impl Allocation {
    fn amounts(&self) -> impl Iterator<Item = ((&Name, &Name), i64)> {
        self.allocations.iter().flat_map(|(provider, share)| {
            share.resources.iter().map(move |(class, &amount)| ((provider, class), amount))
        })
    }
}

impl Inventory {
    pub fn free(self) -> i64 {
        self.capacity.saturating_sub(self.used)
    }
}

impl Candidates {
    pub fn new(all: Vec<Allocation>, providers: HashMap<Name, Provider>) -> Self {
        let mut candidates = Self::default();
        for (at, allocation) in all.iter().enumerate() {
            let root_of = |uuid| providers.get(uuid).map_or(uuid, |provider| &provider.root_provider_uuid);
            for root in allocation.allocations.keys().map(root_of).collect::<BTreeSet<_>>() {
                candidates.by_root.entry(root.clone()).or_default().push(at);
            }
        }
        for (uuid, provider) in providers {
            let tree = candidates.trees.entry(provider.root_provider_uuid).or_default();
            Arc::make_mut(&mut tree.traits).extend(provider.traits);
            for (class, inventory) in provider.resources {
                candidates.free.insert((uuid.clone(), class.clone()), inventory.free());
                let sum = tree.resources.entry(class).or_default();
                sum.capacity = sum.capacity.saturating_add(inventory.capacity);
                sum.used = sum.used.saturating_add(inventory.used);
            }
        }
        // A fleet has few distinct sets of traits.
        let mut sets = HashSet::default();
        for tree in candidates.trees.values_mut() {
            sets.insert(tree.traits.clone());
            tree.traits = sets.get(&tree.traits).expect("it was just added").clone();
        }
        Self { all, ..candidates }
    }

    pub fn is_empty(&self) -> bool {
        self.by_root.is_empty()
    }

    pub fn has(&self, root: &str) -> bool {
        self.by_root.contains_key(root)
    }

    /// Adds those of another answer, after its own.
    pub fn append(&mut self, other: Self) {
        for (root, places) in other.by_root {
            self.by_root.entry(root).or_default().extend(places.iter().map(|at| at + self.all.len()));
        }
        self.all.extend(other.all);
        self.free.extend(other.free);
        self.trees.extend(other.trees);
    }

    /// Adds the answer to a query's fallback. A tree that has dedicated CPUs would be charged the wrong class.
    pub fn append_fallback(&mut self, mut other: Self) {
        let trees = &other.trees;
        other
            .by_root
            .retain(|root, _| trees.get(root).is_none_or(|tree| !tree.resources.contains_key("PCPU")));
        self.append(other);
    }

    pub fn take_trees(&mut self) -> HashMap<Name, Tree> {
        std::mem::take(&mut self.trees)
    }

    /// Whether some candidate is on none of the nodes.
    pub fn has_strangers(&self, is_node: impl Fn(&str) -> bool) -> bool {
        let mut is_known = vec![true; self.all.len()];
        self.by_root.values().flatten().for_each(|&at| is_known[at] = false);
        let of_nodes = self.by_root.iter().filter(|(root, _)| is_node(root));
        of_nodes.flat_map(|(_, places)| places).for_each(|&at| is_known[at] = true);
        is_known.contains(&false)
    }

    /// How many of `count` servers each root has room for, if no other root took any.
    pub fn offered(&self, count: usize) -> Offered {
        let room = |places: &[usize]| {
            let (mut taken, mut room) = (Taken::default(), 0);
            for &at in places {
                room += self.take(&self.all[at], count - room, &mut taken);
            }
            room
        };
        self.by_root.iter().map(|(root, places)| (root.clone(), room(places))).collect()
    }

    /// A candidate for a server on each of these nodes, unless a provider that they share runs out.
    pub fn allot<'a>(&self, nodes: impl IntoIterator<Item = &'a Name>) -> Option<Vec<&Allocation>> {
        let mut taken = Taken::default();
        let mut allot = |node| self.of(node).find(|allocation| self.take(allocation, 1, &mut taken) == 1);
        nodes.into_iter().map(|node| allot(node)).collect()
    }

    pub fn of(&self, root: &str) -> impl Iterator<Item = &Allocation> + use<'_> {
        self.by_root.get(root).into_iter().flatten().map(|&at| &self.all[at])
    }

    /// Takes an allocation up to `most` times, and says how many fitted.
    fn take<'a>(&self, allocation: &'a Allocation, most: usize, taken: &mut Taken<'a>) -> usize {
        let fits = |(key, amount): ((&Name, &Name), i64)| {
            let free = self.free.get(&(key.0.clone(), key.1.clone()))?;
            let left = free.saturating_sub(taken.get(&key).copied().unwrap_or(0));
            Some((left.max(0) / amount.max(1)) as usize)
        };
        let times = allocation.amounts().filter_map(fits).fold(most, usize::min);
        for (key, amount) in allocation.amounts() {
            let sum = taken.entry(key).or_default();
            *sum = sum.saturating_add(amount.saturating_mul(times as i64));
        }
        times
    }
}
