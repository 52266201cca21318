//! Thinks in whole loads of hosts, not single instances. That sees the room which no mix of
//! instances can use, so it gives a tight bound, and packings that local search rarely finds.

mod knapsack;
mod relaxation;
mod simplex;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use fastrand::Rng;

use super::Limit;
use super::budget::Meter;
use super::model::{Model, grain, times_within};
use super::packing::Packing;
use knapsack::{Knapsack, Pattern};
use relaxation::Relaxation;

/// Hosts are dealt into this many blocks, which keeps the linear program small on any fleet.
const MOST_BLOCKS: usize = 48;
/// With more classes than this, the linear program takes longer than it is worth.
const MOST_CLASSES: usize = 200;
/// A dive ends by placing its last guess whatever the budget, so that must be quick.
const MOST_INSTANCES: u64 = 1_000_000;
/// How long to search for one host's best load. A short search finds most columns, and only the
/// proof that there is no better one needs a long search.
const NODES: [usize; 3] = [500, 10_000, 200_000];
/// What rounding may have added to a shortfall.
const SLACK: f64 = 1e-4;

/// A pattern for each host of one block.
struct Column {
    block: usize,
    loads: Vec<(usize, Pattern)>,
}

pub struct Patterns {
    blocks: Vec<Vec<usize>>,
    /// The constraints of the form "at most", which a single host sees as further dimensions.
    quotas: Vec<usize>,
    /// By class, in the model's dimensions and then the quotas.
    sizes: Vec<Vec<i64>>,
    /// By dimension, a divisor of every size. A room is no better than its multiple below.
    grains: Vec<i64>,
    pool: Vec<Column>,
}

impl Patterns {
    pub fn new(model: &Model) -> Option<Self> {
        let wanted: u64 = model.classes.iter().map(|class| class.most).sum();
        if model.classes.len() > MOST_CLASSES || wanted > MOST_INSTANCES {
            return None;
        }
        let offered = |&host: &usize| (0..model.offers.len()).any(|kind| model.offer(kind, host).is_some());
        let hosts: Vec<_> = (0..model.rooms.len()).filter(offered).collect();
        let blocks = hosts.chunks(hosts.len().div_ceil(MOST_BLOCKS).max(1)).map(<[_]>::to_vec).collect();
        let constraints = &model.problem.constraints;
        let shared = |&index: &usize| {
            let mut classes = constraints[index].requests.iter().map(|&request| model.class_of[request]);
            let first = classes.next();
            matches!(constraints[index].limit, Limit::AtMost { .. }) && classes.any(|one| Some(one) != first)
        };
        let quotas: Vec<_> = (0..constraints.len()).filter(shared).collect();
        let sizes: Vec<Vec<i64>> = (model.classes.iter())
            .map(|class| {
                let tied = |&quota: &usize| i64::from(model.ties[class.requests[0]].contains(&(quota, 0)));
                model.sizes[class.kind].iter().copied().chain(quotas.iter().map(tied)).collect()
            })
            .collect();
        let grains = (0..model.scales.len()).map(|at| grain(sizes.iter().map(|size| size[at]))).collect();
        Some(Self { blocks, quotas, sizes, grains, pool: Vec::new() })
    }

    /// No assignment places more. It stops early once it has shown that `goal` is out of reach.
    pub fn bound(&mut self, packing: &mut Packing, goal: u64, meter: &mut Meter) -> u64 {
        packing.clear();
        let wanted: u64 = packing.model.classes.iter().map(|class| class.most).sum();
        let open: Vec<_> = (0..self.blocks.len()).collect();
        let mut relaxation = Relaxation::new(self, packing, &open, meter);
        let whole = |shortfall: f64| (shortfall - SLACK).ceil() as u64;
        for most_nodes in NODES {
            relaxation.solve(self, (wanted - goal) as f64 + SLACK, most_nodes, meter);
            if whole(relaxation.shortfall) >= whole(relaxation.greatest_shortfall()) {
                break;
            }
        }
        wanted.saturating_sub(whole(relaxation.shortfall))
    }

    /// Packs from nothing: loads the blocks that the relaxation is surest of, and solves it again
    /// for the rest. Requests may be left placed in part.
    pub fn dive(&mut self, packing: &mut Packing, is_hasty: bool, rng: &mut Rng, meter: &mut Meter) {
        packing.clear();
        rng.shuffle(&mut self.pool);
        let mut open: Vec<_> = (0..self.blocks.len()).collect();
        let mut blend = Vec::new();
        let mut pool_before = None;
        while !open.is_empty() && !meter.is_spent() {
            let mut relaxation = Relaxation::new(self, packing, &open, meter);
            relaxation.solve(self, f64::INFINITY, if is_hasty { NODES[0] } else { NODES[1] }, meter);
            pool_before.get_or_insert(self.pool.len());
            if meter.is_spent() && !blend.is_empty() {
                break;
            }
            blend = relaxation.blend();
            blend.sort_by(|a, b| b.1.total_cmp(&a.1));
            let sure = blend.iter().take_while(|entry| entry.1 > 1.0 - SLACK).count();
            if blend.len() > sure {
                let guess = rng.usize(sure..blend.len().min(sure + 3));
                blend.swap(sure, guess);
            } else if sure == 0 {
                break;
            }
            blend.iter().take(sure + 1).for_each(|entry| self.apply(entry.0, packing, &mut open));
        }
        // Out of time, the last blend is still a good guess.
        blend.iter().for_each(|entry| self.apply(entry.0, packing, &mut open));
        // Columns made for a remainder would only slow the next dive down.
        self.pool.truncate(pool_before.unwrap_or(usize::MAX));
    }

    /// Loads a column's block, if that is open, as far as the constraints between hosts allow.
    fn apply(&self, column: usize, packing: &mut Packing, open: &mut Vec<usize>) {
        let (model, Column { block, loads }) = (packing.model, &self.pool[column]);
        let Some(at) = open.iter().position(|open| open == block) else { return };
        open.remove(at);
        let turn = |packing: &Packing, request: usize| {
            let (asked, has) = (model.problem.requests[request], packing.count(request));
            let urgency = (has >= asked.least(), asked.required == 0, has == 0, u32::MAX - asked.least());
            packing.wants_more(request).then_some(Reverse((urgency, request)))
        };
        // By class, the requests that want more, with the most urgent on top.
        let mut queues: BTreeMap<usize, BinaryHeap<_>> = BTreeMap::new();
        for (host, pattern) in loads {
            for &(index, count) in pattern {
                let class = &model.classes[index];
                let Some(offer) = model.offer(class.kind, *host) else { continue };
                let waiting = queues
                    .entry(index)
                    .or_insert_with(|| class.requests.iter().filter_map(|&one| turn(packing, one)).collect());
                for _ in 0..count {
                    let Some(&Reverse((_, request))) = waiting.peek() else { break };
                    if !packing.admits(request, offer) {
                        break;
                    }
                    packing.place(request, *host);
                    waiting.pop();
                    waiting.extend(turn(packing, request));
                }
            }
        }
    }

    /// What an empty host could take of the instances that each class is `lacking`.
    fn knapsack(&self, packing: &Packing, host: usize, lacking: &[u32]) -> Knapsack {
        let model = packing.model;
        let rooms = model.rooms[host].iter().zip(&self.grains).map(|(room, grain)| room - room % grain);
        let quotas = self.quotas.iter().map(|&quota| i64::from(packing.tallies[quota].left(host, 0)));
        let mut room: Vec<_> = rooms.chain(quotas).collect();
        let mut usable = vec![0_i64; room.len()];
        let mut caps = Vec::new();
        for (index, class) in model.classes.iter().enumerate().filter(|(index, _)| lacking[*index] > 0) {
            let Some(offer) = model.offer(class.kind, host) else { continue };
            let left =
                model.ties[class.requests[0]].iter().map(|tie| packing.tallies[tie.0].left(host, tie.1));
            let size = &self.sizes[index];
            let cap = left.fold(offer.cap, u32::min).min(lacking[index]).min(times_within(size, &room));
            if cap > 0 {
                caps.push((index, cap));
                for (usable, size) in usable.iter_mut().zip(size) {
                    *usable = usable.saturating_add(size * i64::from(cap));
                }
            }
        }
        room.iter_mut().zip(usable).for_each(|(room, usable)| *room = usable.min(*room));
        Knapsack { room, caps }
    }
}
