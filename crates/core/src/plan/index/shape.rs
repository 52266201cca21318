//! The shape of the tree, and sets of hosts laid out in it.

/// How many hosts a leaf holds, and how many children any other node has. Eight floats are one
/// cache line.
pub const FAN: usize = 8;

/// One bit for each of a node's lanes.
pub type Bits = u8;

/// A host's place among the leaves' lanes.
pub type Slot = usize;

/// Enough for 16 million hosts.
pub const MAX_LEVELS: usize = 8;

/// Numbers the nodes level by level, from the leaves up to the root.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// The first node of each level; after the last level, the number of nodes.
    starts: [usize; MAX_LEVELS + 1],
    pub levels: usize,
}

impl Shape {
    pub fn holding(hosts: usize) -> Self {
        let mut shape = Self { starts: [0; MAX_LEVELS + 1], levels: 0 };
        let mut width = hosts.max(1);
        while shape.levels == 0 || width > 1 {
            width = width.div_ceil(FAN);
            shape.starts[shape.levels + 1] = shape.starts[shape.levels] + width;
            shape.levels += 1;
        }
        shape
    }

    pub fn nodes(&self) -> usize {
        self.starts[self.levels]
    }

    pub fn leaves(&self) -> usize {
        self.starts[1]
    }

    /// The number of the node that is `at` places along its level.
    #[inline(always)]
    pub fn node(&self, level: usize, at: usize) -> usize {
        self.starts[level] + at
    }

    /// The steps from a leaf to the root, each as (child, parent, the child's lane in the parent).
    #[inline(always)]
    pub fn ascent(self, leaf: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        (1..self.levels).scan(leaf, move |at, level| {
            let step = (self.node(level - 1, *at), self.node(level, *at / FAN), *at % FAN);
            *at /= FAN;
            Some(step)
        })
    }

    /// Such a step for every node but the root, children before their parents.
    pub fn all_steps(self) -> impl Iterator<Item = (usize, usize, usize)> {
        (1..self.levels).flat_map(move |level| {
            let width = self.starts[level] - self.starts[level - 1];
            (0..width).map(move |at| (self.node(level - 1, at), self.node(level, at / FAN), at % FAN))
        })
    }
}

/// A set of hosts. Above the leaves, a bit says that some host below that lane is in it.
#[derive(Debug, Clone)]
pub struct HostSet(Vec<Bits>);

impl HostSet {
    pub fn empty(shape: Shape) -> Self {
        Self(vec![0; shape.nodes()])
    }

    /// It has the slots that no host has, too.
    pub fn full(shape: Shape) -> Self {
        Self(vec![Bits::MAX; shape.nodes()])
    }

    #[inline(always)]
    pub fn bits(&self) -> &[Bits] {
        &self.0
    }

    pub fn contains(&self, slot: Slot) -> bool {
        self.0[slot / FAN] >> (slot % FAN) & 1 == 1
    }

    /// Puts a host in or out, and says whether that is a change.
    pub fn set(&mut self, shape: Shape, slot: Slot, member: bool) -> bool {
        if self.contains(slot) == member {
            return false;
        }
        self.0[slot / FAN] ^= 1 << (slot % FAN);
        for (child, parent, lane) in shape.ascent(slot / FAN) {
            if (self.0[child] != 0) == (self.0[parent] >> lane & 1 == 1) {
                break;
            }
            self.0[parent] ^= 1 << lane;
        }
        true
    }
}

/// The slots of the bits that are set in one leaf.
pub fn slots_in(leaf: usize, mut bits: Bits) -> impl Iterator<Item = Slot> {
    std::iter::from_fn(move || {
        let lane = bits.trailing_zeros() as usize;
        bits &= bits.checked_sub(1)?;
        Some(leaf * FAN + lane)
    })
}
