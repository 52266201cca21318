//! Local search by ruin and recreate: empty a few hosts, then place what waits in another way.

use fastrand::Rng;

use super::budget::Meter;
use super::packing::Packing;
use super::{Assignment, Limit, Offer};

/// How many offers a round looks at for one instance, besides the hosts that it has touched. This
/// makes a round as quick on a large fleet as on a small one.
const SAMPLE: usize = 32;
/// How many waiting requests a round tries, besides those that it has evicted.
const WAITING: usize = 16;
/// How many instances a round evicts from one host.
const EVICTIONS: usize = 12;
/// The chance that a round which loses one instance is kept, to get out of a dead end.
const WORSENING_CHANCE: f64 = 0.01;
/// How many placed instances make up for one that is required and missing.
pub const OWED_WEIGHT: f64 = 8.0;
/// Costs closer than this are equal.
pub const COST_TOLERANCE: f64 = 1e-9;

/// Which host an instance prefers.
#[derive(Clone, Copy, PartialEq)]
pub enum Preference {
    Cheapest,
    Tightest,
    Roomiest,
    Any,
}

pub struct Search<'a> {
    pub packing: Packing<'a>,
    pub rng: Rng,
    /// The valid assignment with most instances so far.
    pub best: Assignment,
    pub best_placed: u64,
    /// The hosts that this round has changed.
    touched: Vec<usize>,
}

impl<'a> Search<'a> {
    pub fn new(mut packing: Packing<'a>, start: &Assignment) -> Self {
        packing.load(start);
        let (best, best_placed) = (start.clone(), start.placed());
        Self { packing, rng: Rng::with_seed(0), best, best_placed, touched: Vec::new() }
    }

    /// Places greedily all that waits, looking at every offer, and so corrects the count of each request.
    pub fn fill(&mut self, preference: Preference, meter: &mut Meter) {
        let packing = &self.packing;
        let requests = &packing.model.problem.requests;
        let mut order: Vec<_> = (0..requests.len()).collect();
        order.sort_by_key(|&request| (requests[request].required == 0, packing.count(request) == 0));
        self.touched.clear();
        self.recreate(&order, preference, usize::MAX, meter);
        self.keep();
    }

    /// Seeks more instances, until it has `bound` or has gone `max_idle_rounds` rounds without a gain.
    pub fn raise_count(&mut self, bound: u64, max_idle_rounds: usize, meter: &mut Meter) {
        let worth = |packing: &Packing| packing.placed as f64 - OWED_WEIGHT * packing.owed as f64;
        let (mut idle, mut peak) = (0, worth(&self.packing));
        while idle < max_idle_rounds && self.best_placed < bound && !meter.is_spent() {
            let before = worth(&self.packing);
            let preference =
                [Preference::Tightest, Preference::Tightest, Preference::Roomiest, Preference::Any]
                    [self.rng.usize(..4)];
            self.round(preference, meter);
            let after = worth(&self.packing);
            if after >= before || (after >= peak - 1.0 && self.rng.f64() < WORSENING_CHANCE) {
                self.keep();
            } else {
                self.packing.roll_back();
            }
            idle = if after > peak { 0 } else { idle + 1 };
            peak = peak.max(after);
        }
    }

    /// Lowers the cost of the best assignment, until it is at `floor` or gains have dried up.
    pub fn lower_cost(&mut self, floor: f64, max_idle_rounds: usize, meter: &mut Meter) {
        self.packing.load(&self.best);
        let mut idle = 0;
        for _ in 0..max_idle_rounds * 8 {
            let (placed, cost) = (self.packing.placed, self.packing.cost);
            if idle == max_idle_rounds || cost <= floor + COST_TOLERANCE || meter.is_spent() {
                break;
            }
            let preference = if self.rng.u8(..4) == 0 { Preference::Any } else { Preference::Cheapest };
            self.round(preference, meter);
            let now = &self.packing;
            let gain = now.placed > placed || (now.placed == placed && now.cost < cost - COST_TOLERANCE);
            if gain && now.owed == 0 {
                self.keep();
                idle = 0;
            } else {
                self.packing.roll_back();
                idle += 1;
            }
        }
        self.best.clone_from(&self.packing.assignment);
    }

    fn keep(&mut self) {
        self.packing.commit();
        if self.packing.owed == 0 && self.packing.placed > self.best_placed {
            self.best.clone_from(&self.packing.assignment);
            self.best_placed = self.packing.placed;
        }
    }

    fn round(&mut self, preference: Preference, meter: &mut Meter) {
        let model = self.packing.model;
        let requests = &model.problem.requests;
        meter.charge(1 + requests.len() / 8);
        let mut order: Vec<_> = (0..requests.len()).filter(|&one| self.packing.wants_more(one)).collect();
        self.rng.shuffle(&mut order);
        order.truncate(WAITING);
        let first = order.first().copied();
        order.extend(self.ruin(first));
        order.sort_unstable();
        order.dedup();
        // Mostly large first, which packs best; sometimes small first, which places most.
        let lean = [-1.0, -1.0, 0.0, 1.0][self.rng.usize(..4)];
        let heed_required = self.rng.bool();
        let mut rank = |request: usize| {
            let bulk = model.bulk(&model.sizes[requests[request].kind]).max(f64::MIN_POSITIVE);
            (heed_required && requests[request].required == 0, lean * bulk.ln() + self.rng.f64(), request)
        };
        let mut ranked: Vec<_> = order.into_iter().map(&mut rank).collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let order: Vec<_> = ranked.into_iter().map(|ranked| ranked.2).collect();
        self.recreate(&order, preference, SAMPLE, meter);
    }

    /// Evicts from a few hosts, one of them a candidate of `waiting`. Gives the requests that lost.
    fn ruin(&mut self, waiting: Option<usize>) -> Vec<usize> {
        let (model, packing) = (self.packing.model, &mut self.packing);
        let mut evicted = Vec::new();
        self.touched.clear();
        if let Some(request) = waiting {
            let offers = &model.offers[model.kind_of(request)];
            self.touched.extend(self.rng.choice(offers).map(|offer| offer.host));
        }
        for _ in 0..self.rng.usize(1..=4) {
            let Some(request) = self.rng.choice(0..model.most.len()) else { break };
            self.touched.extend(self.rng.choice(&packing.assignment.hosts[request]));
            // Instances that are tied together can only move together.
            if self.rng.u8(..8) == 0 {
                let tie = self.rng.choice(&model.ties[request]);
                let tied = tie.map_or(&[][..], |tie| &model.problem.constraints[tie.0].requests);
                evicted.extend(tied.iter().chain([&request]));
            }
        }
        evicted.iter().for_each(|&request| packing.evict_all(request));
        for &host in &self.touched {
            let most = if self.rng.bool() { EVICTIONS } else { self.rng.usize(1..=2) };
            for _ in 0..most {
                let Some(&request) = self.rng.choice(&packing.guests[host]) else { break };
                packing.evict(request, host);
                evicted.push(request);
            }
        }
        evicted
    }

    /// Gives each request in turn all that it can get, or nothing if that is too little.
    fn recreate(&mut self, order: &[usize], preference: Preference, sample: usize, meter: &mut Meter) {
        let model = self.packing.model;
        let mut shut_out = vec![false; model.classes.len()];
        for &request in order {
            let (class, least) = (model.class_of[request], model.problem.requests[request].least());
            while !shut_out[class] && self.packing.wants_more(request) && !meter.is_spent() {
                // A sample may miss the few hosts that could save a request that is placed in part.
                let at_stake = (1..least).contains(&self.packing.count(request));
                let mut host = self.choose(request, preference, sample, meter);
                if host.is_none() && at_stake && model.offers[model.kind_of(request)].len() > sample {
                    host = self.choose(request, preference, usize::MAX, meter);
                }
                match host {
                    Some(host) => self.place(request, host),
                    None => shut_out[class] = true,
                }
            }
            if (1..least).contains(&self.packing.count(request)) {
                self.packing.evict_all(request);
                shut_out.fill(false);
            }
        }
    }

    fn place(&mut self, request: usize, host: usize) {
        self.packing.place(request, host);
        if self.touched.len() < SAMPLE && !self.touched.contains(&host) {
            self.touched.push(host);
        }
    }

    fn choose(
        &mut self,
        request: usize,
        preference: Preference,
        sample: usize,
        meter: &mut Meter,
    ) -> Option<usize> {
        let (model, packing, rng) = (self.packing.model, &self.packing, &mut self.rng);
        let kind = model.kind_of(request);
        let offers = &model.offers[kind];
        // The first of a group that must stay together has to leave room for the rest.
        let gathers =
            |tie: &(usize, usize)| matches!(model.problem.constraints[tie.0].limit, Limit::Within { .. });
        let gathers = preference == Preference::Tightest && model.ties[request].iter().any(gathers);
        let preference = if gathers { Preference::Roomiest } else { preference };
        let mut best = (f64::INFINITY, None);
        let mut consider = |offer: &Offer, rng: &mut Rng| {
            if packing.admits(request, offer) {
                let penalty = match preference {
                    Preference::Cheapest => packing.price(offer),
                    Preference::Tightest => model.bulk(&packing.free[offer.host]),
                    Preference::Roomiest => -model.bulk(&packing.free[offer.host]),
                    Preference::Any => rng.f64(),
                };
                if penalty < best.0 {
                    best = (penalty, Some(offer.host));
                }
            }
        };
        meter.charge(1 + offers.len().min(sample));
        if offers.len() <= sample {
            offers.iter().for_each(|offer| consider(offer, rng));
        } else {
            self.touched
                .iter()
                .filter_map(|&host| model.offer(kind, host))
                .for_each(|one| consider(one, rng));
            // The offers are sorted by cost, so a power draws mostly cheap ones.
            let skew = if preference == Preference::Cheapest { 3 } else { 1 };
            for _ in 0..sample {
                let at = rng.f64().powi(skew) * offers.len() as f64;
                consider(&offers[at as usize % offers.len()], rng);
            }
        }
        best.1
    }
}
