//! States a model as an integer program, and reads the answer back.
//!
//! It counts the instances of each class on each host. A variable for each instance would make the
//! back end try every order of instances that are alike.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Unsolved;
use super::program::{LinearSum, Program, sum};
use crate::solve::model::{Class, Model, grain};
use crate::solve::{Assignment, Constraint, Limit};

/// In a room of more grains than this, the back end's tolerances could hide a whole grain.
const MOST_GRAINS: i64 = 1 << 32;

pub struct Formulation<'a> {
    pub model: &'a Model<'a>,
    pub program: Program,
    /// The first variables of the program, in its order.
    pub seats: Vec<Seat>,
    /// By host, its seats.
    pub seats_on: BTreeMap<usize, Vec<usize>>,
    /// By class, its optional requests with equal counts, and the variable for how many are served.
    peers: Vec<Vec<(Vec<usize>, usize)>>,
    placed: RangeInclusive<u64>,
}

/// Stands for how many instances of a class go on a host.
pub struct Seat {
    pub class: usize,
    pub kind: usize,
    pub host: usize,
}

impl<'a> Formulation<'a> {
    /// Allows the valid assignments of `least` to `most` instances.
    pub fn new(model: &'a Model<'a>, least: u64, most: u64, most_variables: usize) -> Result<Self, Unsolved> {
        if model.classes.iter().map(|class| model.offers[class.kind].len()).sum::<usize>() > most_variables {
            return Err(Unsolved::TooLarge);
        }
        let (mut program, mut seats, mut seats_on) = (Program::default(), Vec::new(), BTreeMap::new());
        let mut seats_of = vec![Vec::new(); model.classes.len()];
        for (class, &Class { kind, most, .. }) in model.classes.iter().enumerate() {
            for offer in &model.offers[kind] {
                let seat = program.integer(most.min(offer.cap.into()) as f64);
                seats.push(Seat { class, kind, host: offer.host });
                seats_on.entry(offer.host).or_insert_with(Vec::new).push(seat);
                seats_of[class].push(seat);
            }
        }
        program.at_least(sum(0..seats.len()), least as f64);
        program.at_most(sum(0..seats.len()), most as f64);
        let mut this = Self { model, program, seats, seats_on, peers: Vec::new(), placed: least..=most };
        model.classes.iter().zip(&seats_of).for_each(|(class, seats)| this.limit_counts(class, seats));
        this.limit_hosts()?;
        for (index, constraint) in model.problem.constraints.iter().enumerate() {
            this.limit_domains(index, constraint, &seats_of);
        }
        if this.program.variables.len() > most_variables { Err(Unsolved::TooLarge) } else { Ok(this) }
    }

    pub fn seek_most(&mut self) {
        self.program.objective = (0..self.seats.len()).map(|seat| (seat, -1.0)).collect();
    }

    /// The assignment that the values stand for, and its cost, once it has passed the plain check.
    pub fn read(&self, values: &[f64]) -> Result<(Assignment, f64), Unsolved> {
        let (model, requests) = (self.model, &self.model.problem.requests);
        let whole = |variable: usize| {
            let value = values.get(variable).map_or(0.0, |value| value.round());
            value.min(self.program.variables[variable].most) as usize
        };
        let mut hosts = vec![Vec::new(); model.classes.len()];
        for (variable, seat) in self.seats.iter().enumerate() {
            hosts[seat.class].extend(std::iter::repeat_n(seat.host, whole(variable)));
        }
        let mut assignment = Assignment::empty(model.problem);
        for ((class, peers), hosts) in model.classes.iter().zip(&self.peers).zip(hosts) {
            let required = class.requests.iter().filter(|&&request| requests[request].required > 0);
            let chosen = peers.iter().flat_map(|(peers, served)| peers.iter().take(whole(*served)));
            let served: Vec<usize> = required.chain(chosen).copied().collect();
            let mut hosts = hosts.into_iter();
            for &request in &served {
                assignment.hosts[request].extend(hosts.by_ref().take(requests[request].least() as usize));
            }
            for &request in &served {
                let more = model.most[request] - requests[request].least();
                assignment.hosts[request].extend(hosts.by_ref().take(more as usize));
            }
        }
        let cost = model.problem.cost(&assignment).map_err(Unsolved::BadAnswer)?;
        if !self.placed.contains(&assignment.placed()) {
            return Err(Unsolved::BadAnswer("the count that was asked for".into()));
        }
        Ok((assignment, cost))
    }

    /// A class has no fewer instances than the requests that it serves need, and no more than they take.
    fn limit_counts(&mut self, class: &Class, seats: &[usize]) {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let mut required_most = 0.0;
        for &index in &class.requests {
            let (request, most) = (self.model.problem.requests[index], self.model.most[index]);
            if request.required > 0 {
                required_most += f64::from(most);
            } else if most > 0 {
                alike.entry((request.least(), most)).or_default().push(index);
            }
        }
        let (mut floor, mut ceiling) = (sum(seats.iter().copied()), sum(seats.iter().copied()));
        let mut peers = Vec::new();
        for ((least, most), requests) in alike {
            let served = self.program.integer(requests.len() as f64);
            floor.push((served, -f64::from(least)));
            ceiling.push((served, -f64::from(most)));
            peers.push((requests, served));
        }
        self.program.at_least(floor, class.required as f64);
        self.program.at_most(ceiling, required_most);
        self.peers.push(peers);
    }

    fn limit_hosts(&mut self) -> Result<(), Unsolved> {
        let model = self.model;
        for (&host, seats) in &self.seats_on {
            for (dimension, room) in model.rooms[host].iter().enumerate() {
                let size = |seat: usize| model.sizes[self.seats[seat].kind][dimension];
                // Rounding the room down to whole grains tightens the relaxation for free.
                let grain = grain(seats.iter().map(|&seat| size(seat)));
                if room / grain > MOST_GRAINS {
                    return Err(Unsolved::Inaccurate);
                }
                let load = seats.iter().map(|&seat| (seat, (size(seat) / grain) as f64));
                self.program.at_most(load.filter(|term| term.1 > 0.0).collect(), (room / grain) as f64);
            }
            // Classes are sorted by kind, and so are the seats.
            for of_kind in seats.chunk_by(|&a, &b| self.seats[a].kind == self.seats[b].kind) {
                let cap = model.offer(self.seats[of_kind[0]].kind, host).map_or(0, |offer| offer.cap);
                self.program.at_most(sum(of_kind.iter().copied()), cap.into());
            }
        }
        Ok(())
    }

    fn limit_domains(&mut self, index: usize, constraint: &Constraint, seats_of: &[Vec<usize>]) {
        let (model, program) = (self.model, &mut self.program);
        let mut domains: BTreeMap<usize, [Vec<usize>; 2]> = BTreeMap::new();
        for (class, seats) in model.classes.iter().zip(seats_of) {
            for &(_, side) in model.ties[class.requests[0]].iter().filter(|tie| tie.0 == index) {
                for &seat in seats {
                    for &domain in constraint.domains.of(&self.seats[seat].host) {
                        domains.entry(domain).or_default()[side].push(seat);
                    }
                }
            }
        }
        let tally = &model.tallies[index];
        match constraint.limit {
            Limit::AtMost { each, .. } => {
                for (domain, [seats, _]) in domains {
                    program.at_most(sum(seats), each.saturating_sub(tally.count(domain)).into());
                }
            }
            Limit::Within { most, .. } => {
                let closed = domains.iter().filter(|(domain, _)| tally.count(**domain) == 0);
                let opened: LinearSum = sum(closed.map(|(_, [seats, _])| switch(program, seats)));
                program.at_most(opened, tally.may_open(most) as f64);
            }
            Limit::Apart { .. } => {
                for sides in domains.values().filter(|sides| sides.iter().all(|seats| !seats.is_empty())) {
                    let present = sum(sides.iter().map(|seats| switch(program, seats)));
                    program.at_most(present, 1.0);
                }
            }
        }
    }
}

/// A variable that has to be one if any of the seats is taken.
fn switch(program: &mut Program, seats: &[usize]) -> usize {
    let switch = program.integer(1.0);
    for &seat in seats {
        program.at_most(vec![(seat, 1.0), (switch, -program.variables[seat].most)], 0.0);
    }
    switch
}
