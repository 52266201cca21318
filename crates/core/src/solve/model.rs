//! A problem with all that cannot matter taken out, and indexed for search.

use std::collections::BTreeMap;

use super::tally::Tally;
use super::{Offer, Problem};

pub struct Model<'a> {
    pub problem: &'a Problem,
    /// By kind, in those dimensions that some host could run out of.
    pub sizes: Vec<Vec<i64>>,
    /// By host, in the same dimensions, and no more than the whole batch could use.
    pub rooms: Vec<Vec<i64>>,
    /// By dimension, one over what the whole batch asks, to make dimensions comparable.
    pub scales: Vec<f64>,
    /// By kind, cheapest first, each capped at what fits on the host; none with a cap of zero.
    pub offers: Vec<Vec<Offer>>,
    /// By kind and host, the index in `offers`.
    slots: Vec<Vec<u32>>,
    /// By request, each constraint that it is in, and on which side.
    pub ties: Vec<Vec<(usize, usize)>>,
    /// By constraint, before anything is placed.
    pub tallies: Vec<Tally<'a>>,
    pub classes: Vec<Class>,
    /// By request.
    pub class_of: Vec<usize>,
    /// By request, the most instances that it could get if it came alone.
    pub most: Vec<u32>,
}

/// Requests of one kind under the same constraints, whose instances can stand in for each other.
pub struct Class {
    pub kind: usize,
    pub requests: Vec<usize>,
    /// The most instances that they could get if no other class came.
    pub most: u64,
    pub required: u64,
}

impl<'a> Model<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let (dimensions, demands): (Vec<usize>, Vec<i64>) = scarce_dimensions(problem).unzip();
        let pick = |all: &[i64]| dimensions.iter().map(|&dimension| all[dimension]).collect::<Vec<_>>();
        let mut rooms: Vec<_> = problem.rooms.iter().map(|room| pick(room)).collect();
        for room in &mut rooms {
            room.iter_mut().zip(&demands).for_each(|(room, &demand)| *room = (*room).clamp(0, demand));
        }
        let mut ties = vec![Vec::new(); problem.requests.len()];
        for (index, constraint) in problem.constraints.iter().enumerate() {
            constraint.requests.iter().for_each(|&request| ties[request].push((index, 0)));
            constraint.others().iter().for_each(|&request| ties[request].push((index, 1)));
        }
        let mut model = Self {
            problem,
            sizes: problem.kinds.iter().map(|kind| pick(&kind.size)).collect(),
            scales: demands.iter().map(|&demand| 1.0 / demand as f64).collect(),
            tallies: problem.constraints.iter().map(|one| Tally::new(one, rooms.len())).collect(),
            rooms,
            ties,
            offers: Vec::new(),
            slots: Vec::new(),
            classes: Vec::new(),
            class_of: vec![0; problem.requests.len()],
            most: vec![0; problem.requests.len()],
        };
        model.index_offers();
        model.form_classes();
        model
    }

    pub fn offer(&self, kind: usize, host: usize) -> Option<&Offer> {
        self.offers[kind].get(self.slots[kind][host] as usize)
    }

    pub fn kind_of(&self, request: usize) -> usize {
        self.problem.requests[request].kind
    }

    /// A size or a room as one number.
    pub fn bulk(&self, amounts: &[i64]) -> f64 {
        amounts.iter().zip(&self.scales).map(|(&amount, scale)| amount as f64 * scale).sum()
    }

    fn index_offers(&mut self) {
        let mut asked = vec![0_u32; self.sizes.len()];
        for request in &self.problem.requests {
            asked[request.kind] = asked[request.kind].saturating_add(request.count);
        }
        for ((kind, size), asked) in self.problem.kinds.iter().zip(&self.sizes).zip(asked) {
            let capped = |offer: &Offer| {
                let cap = times_within(size, &self.rooms[offer.host]).min(offer.cap).min(asked);
                (cap > 0).then_some(Offer { cap, ..*offer })
            };
            let mut offers: Vec<_> = kind.offers.iter().filter_map(capped).collect();
            offers.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            let mut slots = vec![u32::MAX; self.rooms.len()];
            offers.iter().zip(0..).for_each(|(offer, slot)| slots[offer.host] = slot);
            self.offers.push(offers);
            self.slots.push(slots);
        }
    }

    fn form_classes(&mut self) {
        let requests = &self.problem.requests;
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, request) in requests.iter().enumerate() {
            alike.entry((request.kind, &self.ties[index])).or_default().push(index);
        }
        for ((kind, ties), members) in alike {
            let offers = &self.offers[kind];
            let caps = offers.iter().map(|offer| u64::from(offer.cap)).sum();
            let ceiling = ties.iter().map(|tie| self.tallies[tie.0].ceiling(offers)).fold(caps, u64::min);
            let (mut most, mut required) = (0, 0);
            for &member in &members {
                let request = &requests[member];
                let alone = ceiling.min(request.count.into()) as u32;
                self.most[member] = if alone < request.least() { 0 } else { alone };
                self.class_of[member] = self.classes.len();
                most += u64::from(self.most[member]);
                required += if request.required > 0 { u64::from(request.least()) } else { 0 };
            }
            self.classes.push(Class { kind, requests: members, most: most.min(ceiling), required });
        }
    }
}

/// Each dimension in which some host has less than the whole batch asks, with that demand.
pub fn scarce_dimensions(problem: &Problem) -> impl Iterator<Item = (usize, i64)> {
    (0..problem.dimensions.len()).filter_map(|dimension| {
        let demand: i128 = (problem.requests.iter())
            .map(|request| {
                i128::from(problem.kinds[request.kind].size[dimension]) * i128::from(request.count)
            })
            .sum();
        let scarce = problem.rooms.iter().any(|room| i128::from(room[dimension].max(0)) < demand);
        scarce.then(|| (dimension, i64::try_from(demand).unwrap_or(i64::MAX)))
    })
}

/// How many times a size fits in a room.
pub fn times_within(size: &[i64], room: &[i64]) -> u32 {
    let mut times = i64::from(u32::MAX);
    for (&size, &room) in size.iter().zip(room) {
        if size > 0 {
            times = times.min(room / size);
        }
    }
    times as u32
}

/// The greatest number that divides all the sizes.
pub fn grain(sizes: impl Iterator<Item = i64>) -> i64 {
    fn gcd(a: i64, b: i64) -> i64 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    sizes.fold(0, gcd).max(1)
}
