//! Hosts as rows of numbers, in a tree that bounds each column at every node, and the one search
//! over it: for the rows that give a linear function its highest values.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8, mask64x8};

use smallvec::SmallVec;

use super::shape::{Bits, FAN, HostSet, MAX_LEVELS, Shape, Slot, slots_in};

/// One column of one node.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
struct Lanes([f64; FAN]);

pub struct Tree {
    pub shape: Shape,
    columns: usize,
    /// Node by node, then column by column. In a leaf, each host's value. Above, each child's highest.
    highs: Vec<Lanes>,
    /// Each child's lowest, for the nodes above the leaves.
    lows: Vec<Lanes>,
    /// The hosts that have a row. The others bound nothing.
    pub live: HostSet,
    /// The vector instructions that this machine has.
    level: Level,
}

/// `slope * (value - origin)` for one column.
#[derive(Debug, Clone, Copy)]
pub struct Term {
    pub column: usize,
    pub slope: f64,
    pub origin: f64,
}

/// A constant and a sum of terms.
#[derive(Debug, Clone, Copy)]
pub struct Linear<'a> {
    pub constant: f64,
    pub terms: &'a [Term],
}

/// The hosts that a search may return.
#[derive(Debug, Default)]
pub struct Selection<'a> {
    /// They are in all of these.
    pub sets: SmallVec<[&'a [Bits]; 8]>,
    /// They have at least these values in these columns.
    pub minimums: SmallVec<[(usize, f64); 4]>,
    /// They are none of these, which are sorted.
    pub except: &'a [Slot],
}

/// A node on the search's path, with the children that it has yet to try.
#[derive(Clone, Copy)]
struct Frame<S: Simd> {
    at: usize,
    bounds: f64x8<S>,
    untried: Bits,
}

impl Tree {
    pub fn new(shape: Shape, columns: usize) -> Self {
        let lanes = |nodes: usize, value| vec![Lanes([value; FAN]); nodes * columns];
        Self {
            shape,
            columns,
            highs: lanes(shape.nodes(), f64::NEG_INFINITY),
            lows: lanes(shape.nodes() - shape.leaves(), f64::INFINITY),
            live: HostSet::empty(shape),
            level: Level::new(),
        }
    }

    /// Gives a host its row, or takes it away, and updates the bounds above it.
    pub fn set(&mut self, slot: Slot, row: Option<&[f64]>) {
        let toggled = self.live.set(self.shape, slot, row.is_some());
        dispatch!(self.level, simd => {
            for column in 0..self.columns {
                let cell = &mut self.highs[slot / FAN * self.columns + column].0[slot % FAN];
                let value = row.map_or(*cell, |row| row[column]);
                if std::mem::replace(cell, value) != value || toggled {
                    for step in self.shape.ascent(slot / FAN) {
                        if !self.bound(simd, column, step) {
                            break;
                        }
                    }
                }
            }
        });
    }

    /// Makes one column the value of `function` for every host.
    pub fn fill(&mut self, column: usize, function: Linear) {
        dispatch!(self.level, simd => {
            for leaf in 0..self.shape.leaves() {
                let values = self.evaluate(simd, leaf, function);
                values.store_array(&mut self.highs[leaf * self.columns + column].0);
            }
            for step in self.shape.all_steps() {
                self.bound(simd, column, step);
            }
        });
    }

    /// Takes out of `among` the hosts whose value in `column` is below `minimum`. Returns how many
    /// there were, and the one that came nearest.
    pub fn take_below(&self, column: usize, minimum: f64, among: &mut [Bits]) -> Option<(usize, Slot)> {
        dispatch!(self.level, simd => {
            let (mut count, mut highest, mut holder) = (0, f64::NEG_INFINITY, None);
            for (leaf, bits) in among.iter_mut().enumerate() {
                if *bits == 0 {
                    continue;
                }
                let values = self.high(simd, leaf, column);
                let below = *bits & values.simd_lt(minimum).to_bitmask() as Bits;
                *bits &= !below;
                count += below.count_ones() as usize;
                let higher = below & values.simd_gt(highest).to_bitmask() as Bits;
                if higher != 0 {
                    let lane = best_lane(simd, values, higher);
                    (highest, holder) = (values[lane], Some(leaf * FAN + lane));
                }
            }
            Some((count, holder?))
        })
    }

    /// How many hosts are in the selection. It may stop once it has `enough`.
    pub fn count(&self, selection: &Selection, enough: usize) -> usize {
        dispatch!(self.level, simd => {
            let is_counted = |&&slot: &&Slot| self.admitted(simd, slot / FAN, selection) >> (slot % FAN) & 1 == 1;
            let excepted = selection.except.iter().filter(is_counted).count();
            let mut count = 0;
            let mut open: SmallVec<[(usize, usize); FAN * MAX_LEVELS]> = SmallVec::new();
            open.push((self.shape.levels - 1, 0));
            while count < enough + excepted && let Some((level, at)) = open.pop() {
                let bits = self.admitted(simd, self.shape.node(level, at), selection);
                match level {
                    0 => count += bits.count_ones() as usize,
                    _ => open.extend(slots_in(at, bits).map(|child| (level - 1, child))),
                }
            }
            count - excepted
        })
    }

    /// The host in the selection that is highest in `sign` times a column, and its value. A `guess` that
    /// is right, as the last answer usually is, ends the search at the root.
    pub fn extreme(
        &self,
        selection: &Selection,
        column: usize,
        sign: f64,
        guess: Slot,
    ) -> Option<(Slot, f64)> {
        dispatch!(self.level, simd => {
            let (leaf, lane) = (guess / FAN, guess % FAN);
            let is_admitted = self.admitted(simd, leaf, selection) >> lane & 1 == 1 && selection.except.binary_search(&guess).is_err();
            let mut best = is_admitted.then(|| (guess, sign * self.high(simd, leaf, column)[lane]));
            let goal = Linear { constant: 0.0, terms: &[Term { column, slope: sign, origin: 0.0 }] };
            let bar = best.map_or(f64::NEG_INFINITY, |(_, value)| value);
            if self.evaluate(simd, self.shape.nodes() - 1, goal).simd_gt(bar).any_true() {
                self.search_with(simd, selection, (goal, None), bar, |slot, value| best.insert((slot, value)).1);
            }
            best.map(|(slot, value)| (slot, sign * value))
        })
    }

    /// Hands `found` every host in the selection whose `goal` is above the bar, likeliest first. `found`
    /// returns the new bar. `twin` is the same function of the hosts, in other columns: each
    /// overestimates a node in its own way, and the lower estimate prunes.
    ///
    /// Returns how many nodes it opened.
    pub fn search(
        &self,
        selection: &Selection,
        (goal, twin): (Linear, Option<Linear>),
        bar: f64,
        found: impl FnMut(Slot, f64) -> f64,
    ) -> usize {
        dispatch!(self.level, simd => self.search_with(simd, selection, (goal, twin), bar, found))
    }

    #[inline(always)]
    fn search_with<S: Simd>(
        &self,
        simd: S,
        selection: &Selection,
        (goal, twin): (Linear, Option<Linear>),
        mut bar: f64,
        mut found: impl FnMut(Slot, f64) -> f64,
    ) -> usize {
        let mut path = [Frame { at: 0, bounds: f64x8::splat(simd, 0.0), untried: 0 }; MAX_LEVELS];
        let (mut level, mut at) = (self.shape.levels - 1, 0);
        for opened in 1.. {
            let node = self.shape.node(level, at);
            let mut bounds = self.evaluate(simd, node, goal);
            if let Some(twin) = twin.filter(|_| level > 0) {
                bounds = bounds.min(self.evaluate(simd, node, twin));
            }
            let mut untried = bounds.simd_gt(bar).to_bitmask() as Bits;
            if untried != 0 {
                untried &= self.admitted(simd, node, selection);
            }
            path[level] = Frame { at, bounds, untried };

            // Take the best lane that is left, climbing when a node has none.
            loop {
                let frame = &mut path[level];
                frame.untried &= frame.bounds.simd_gt(bar).to_bitmask() as Bits;
                if frame.untried == 0 {
                    level += 1;
                    if level == self.shape.levels {
                        return opened;
                    }
                    continue;
                }
                let lane = best_lane(simd, frame.bounds, frame.untried);
                frame.untried &= !(1 << lane);
                at = frame.at * FAN + lane;
                if level > 0 {
                    level -= 1;
                    break;
                }
                if selection.except.binary_search(&at).is_err() {
                    bar = found(at, frame.bounds[lane]);
                }
            }
        }
        unreachable!("the tree is finite")
    }

    #[inline(always)]
    fn admitted<S: Simd>(&self, simd: S, node: usize, selection: &Selection) -> Bits {
        let mut bits = selection.sets.iter().fold(self.live.bits()[node], |bits, set| bits & set[node]);
        let (highs, _) = self.columns_of(node);
        for &(column, minimum) in &selection.minimums {
            bits &= f64x8::load_array_ref(simd, &highs[column].0).simd_ge(minimum).to_bitmask() as Bits;
        }
        bits
    }

    /// A leaf's values of the function, or an upper bound for each child of any other node.
    #[inline(always)]
    fn evaluate<S: Simd>(&self, simd: S, node: usize, function: Linear) -> f64x8<S> {
        let (highs, lows) = self.columns_of(node);
        let mut sum = f64x8::splat(simd, function.constant);
        for term in function.terms {
            let lanes = &if term.slope > 0.0 { highs } else { lows }[term.column];
            sum = (f64x8::load_array_ref(simd, &lanes.0) - term.origin).mul_add(term.slope, sum);
        }
        sum
    }

    /// Copies a child's extremes into its lane of its parent, and says whether they changed.
    #[inline(always)]
    fn bound<S: Simd>(
        &mut self,
        simd: S,
        column: usize,
        (child, parent, lane): (usize, usize, usize),
    ) -> bool {
        let live = mask64x8::from_bitmask(simd, self.live.bits()[child].into());
        let (highs, lows) = self.columns_of(child);
        let infinity = f64x8::splat(simd, f64::INFINITY);
        let high = live.select(f64x8::load_array_ref(simd, &highs[column].0), -infinity).reduce_max();
        let low = live.select(f64x8::load_array_ref(simd, &lows[column].0), infinity).reduce_min();
        let old_high = std::mem::replace(&mut self.highs[parent * self.columns + column].0[lane], high);
        let above_leaves = parent - self.shape.leaves();
        let old_low = std::mem::replace(&mut self.lows[above_leaves * self.columns + column].0[lane], low);
        (old_high, old_low) != (high, low)
    }

    #[inline(always)]
    fn columns_of(&self, node: usize) -> (&[Lanes], &[Lanes]) {
        let highs = &self.highs[node * self.columns..][..self.columns];
        match node.checked_sub(self.shape.leaves()) {
            Some(above_leaves) => (highs, &self.lows[above_leaves * self.columns..][..self.columns]),
            None => (highs, highs),
        }
    }

    #[inline(always)]
    fn high<S: Simd>(&self, simd: S, node: usize, column: usize) -> f64x8<S> {
        f64x8::load_array_ref(simd, &self.highs[node * self.columns + column].0)
    }
}

/// The first lane with the highest value, out of `among`, which is not empty.
#[inline(always)]
fn best_lane<S: Simd>(simd: S, values: f64x8<S>, among: Bits) -> usize {
    if among.is_power_of_two() {
        return among.trailing_zeros() as usize;
    }
    let values =
        mask64x8::from_bitmask(simd, among.into()).select(values, f64x8::splat(simd, f64::NEG_INFINITY));
    values.simd_eq(values.reduce_max()).to_bitmask().trailing_zeros() as usize
}
