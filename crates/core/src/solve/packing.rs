//! An assignment in the making, which can take back its latest changes.
//!
//! It never breaks a room, a cap or a constraint. Only the counts of requests may be wrong.

use super::model::Model;
use super::tally::Tally;
use super::{Assignment, Offer};

pub struct Packing<'a> {
    pub model: &'a Model<'a>,
    pub assignment: Assignment,
    /// By host, the request of each instance.
    pub guests: Vec<Vec<usize>>,
    pub free: Vec<Vec<i64>>,
    pub tallies: Vec<Tally<'a>>,
    pub placed: u64,
    /// How many instances the requests lack of what they require.
    pub owed: u64,
    pub cost: f64,
    /// By host, the sum of its guests' steps.
    steps: Vec<f64>,
    changes: Vec<Change>,
}

enum Change {
    Placed { request: usize, host: usize },
    Evicted { request: usize, host: usize },
}

impl<'a> Packing<'a> {
    pub fn empty(model: &'a Model<'a>) -> Self {
        Self {
            model,
            assignment: Assignment::empty(model.problem),
            guests: vec![Vec::new(); model.rooms.len()],
            free: model.rooms.clone(),
            tallies: model.tallies.clone(),
            placed: 0,
            owed: model.problem.requests.iter().map(|request| u64::from(request.required)).sum(),
            cost: 0.0,
            steps: vec![0.0; model.rooms.len()],
            changes: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        (0..self.assignment.hosts.len()).for_each(|request| self.evict_all(request));
        self.commit();
    }

    /// Becomes a valid assignment.
    pub fn load(&mut self, assignment: &Assignment) {
        self.clear();
        for (request, hosts) in assignment.hosts.iter().enumerate() {
            hosts.iter().for_each(|&host| self.place(request, host));
        }
        self.commit();
    }

    pub fn count(&self, request: usize) -> u32 {
        self.assignment.hosts[request].len() as u32
    }

    pub fn wants_more(&self, request: usize) -> bool {
        self.count(request) < self.model.most[request]
    }

    /// Whether one more instance of the request may take up an offer to its kind.
    pub fn admits(&self, request: usize, offer: &Offer) -> bool {
        let (model, host) = (self.model, offer.host);
        let kind = model.kind_of(request);
        let guests = &self.guests[host];
        let of_kind = || guests.iter().filter(|&&guest| model.kind_of(guest) == kind).count();
        model.sizes[kind].iter().zip(&self.free[host]).all(|(size, free)| size <= free)
            && model.ties[request].iter().all(|&(tally, side)| self.tallies[tally].left(host, side) > 0)
            && (guests.len() < offer.cap as usize || of_kind() < offer.cap as usize)
    }

    /// What taking up the offer would add to the cost.
    pub fn price(&self, offer: &Offer) -> f64 {
        offer.cost + (self.steps[offer.host] + self.guests[offer.host].len() as f64 * offer.step) / 2.0
    }

    pub fn place(&mut self, request: usize, host: usize) {
        let (model, offer) = (self.model, self.offer(request, host));
        self.cost += self.price(offer);
        self.steps[host] += offer.step;
        self.placed += 1;
        self.owed -= u64::from(self.count(request) < model.problem.requests[request].required);
        self.assignment.hosts[request].push(host);
        self.guests[host].push(request);
        let size = &model.sizes[model.kind_of(request)];
        self.free[host].iter_mut().zip(size).for_each(|(free, size)| *free -= size);
        model.ties[request].iter().for_each(|&(tally, side)| self.tallies[tally].add(host, side));
        self.changes.push(Change::Placed { request, host });
    }

    pub fn evict(&mut self, request: usize, host: usize) {
        let (model, offer) = (self.model, self.offer(request, host));
        remove_one(&mut self.assignment.hosts[request], host);
        remove_one(&mut self.guests[host], request);
        self.steps[host] -= offer.step;
        self.cost -= self.price(offer);
        self.placed -= 1;
        self.owed += u64::from(self.count(request) < model.problem.requests[request].required);
        let size = &model.sizes[model.kind_of(request)];
        self.free[host].iter_mut().zip(size).for_each(|(free, size)| *free += size);
        model.ties[request].iter().for_each(|&(tally, side)| self.tallies[tally].remove(host, side));
        self.changes.push(Change::Evicted { request, host });
    }

    pub fn evict_all(&mut self, request: usize) {
        while let Some(&host) = self.assignment.hosts[request].last() {
            self.evict(request, host);
        }
    }

    /// Keeps the changes so far.
    pub fn commit(&mut self) {
        self.changes.clear();
    }

    /// Takes back the changes since the last commit.
    pub fn roll_back(&mut self) {
        for change in std::mem::take(&mut self.changes).into_iter().rev() {
            match change {
                Change::Placed { request, host } => self.evict(request, host),
                Change::Evicted { request, host } => self.place(request, host),
            }
        }
        self.commit();
    }

    fn offer(&self, request: usize, host: usize) -> &'a Offer {
        self.model
            .offer(self.model.kind_of(request), host)
            .expect("instances go only where they have an offer")
    }
}

fn remove_one(items: &mut Vec<usize>, item: usize) {
    let at = items.iter().rposition(|&other| other == item).expect("only a guest is evicted");
    items.swap_remove(at);
}
