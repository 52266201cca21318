//! Random problems with every feature, small enough to try all their assignments.

use std::ops::Range;

use fastrand::Rng;

use crate::solve::*;

/// `SOLVE_SEEDS` asks for a longer campaign.
pub fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("SOLVE_SEEDS").map_or(usual, |seeds| seeds.parse().expect("SOLVE_SEEDS is a number"))
}

pub struct Case {
    pub problem: Problem,
    pub start: Assignment,
    pub most_placed: u64,
    /// Among the assignments that place most.
    pub least_cost: f64,
}

pub fn case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let mut problem = problem(rng);
    let mut valid = all_valid(&problem);
    let start = rng.choice(&valid).unwrap().0.clone();
    if rng.bool() {
        for (request, hosts) in problem.requests.iter_mut().zip(&start.hosts) {
            request.required = rng.u32(..=hosts.len() as u32);
        }
        valid.retain(|(assignment, _)| problem.cost(assignment).is_ok());
    }
    let most_placed = valid.iter().map(|valid| valid.0.placed()).max().unwrap();
    let costs = valid.iter().filter(|valid| valid.0.placed() == most_placed).map(|valid| valid.1);
    Case { most_placed, least_cost: costs.fold(f64::INFINITY, f64::min), problem, start }
}

impl Case {
    /// Panics unless the solution is valid, no worse than the start, and true in all that it claims.
    pub fn assert_sound(&self, solution: &Solution, label: &str) {
        assert_eq!(self.problem.cost(&solution.assignment), Ok(solution.cost), "{label}");
        let before = (self.start.placed(), -self.problem.cost(&self.start).unwrap());
        assert!((solution.placed(), -solution.cost) >= before, "{label}: worse than the start");
        assert!(solution.bound >= self.most_placed, "{label}: the bound is below the optimum");
        if solution.cost_proved {
            assert!(solution.count_proved(), "{label}: a cost is proved for an unproved count");
            assert!(solution.cost < self.least_cost + 1e-6, "{label}: a cheaper assignment exists");
        }
    }
}

pub fn problem(rng: &mut Rng) -> Problem {
    let (hosts, dimensions) = (rng.usize(1..=4), rng.usize(..=3));
    let room = |rng: &mut Rng| if rng.u8(..10) == 0 { i64::MAX } else { rng.i64(-1..12) };
    let rooms = (0..hosts).map(|_| (0..dimensions).map(|_| room(rng)).collect()).collect();
    let kinds: Vec<_> = (0..rng.usize(1..=3)).map(|_| kind(hosts, dimensions, rng)).collect();
    let (mut requests, mut left) = (Vec::new(), rng.u32(2..=if hosts < 4 { 6 } else { 5 }));
    while left > 0 {
        let count = if rng.bool() { 1 } else { rng.u32(1..=left.min(4)) };
        let min_count = if rng.bool() { count } else { rng.u32(..=count) };
        requests.push(Request { kind: rng.usize(..kinds.len()), count, min_count, required: 0 });
        left -= count;
    }
    let constraints = (0..rng.usize(..=3)).map(|at| constraint(at, hosts, requests.len(), rng)).collect();
    let dimensions = (0..dimensions).map(|at| format!("dimension {at}")).collect();
    Problem { dimensions, rooms, kinds, requests, constraints }
}

fn kind(hosts: usize, dimensions: usize, rng: &mut Rng) -> Kind {
    let steps = [0..=0, 0..=6, -6..=6][rng.usize(..3)].clone();
    let mut offers = Vec::new();
    for host in 0..hosts {
        let cap = if rng.u8(..4) == 0 { rng.u32(..3) } else { u32::MAX };
        let (cost, step) = (f64::from(rng.i8(-9..=9)) / 7.0, f64::from(rng.i8(steps.clone())) / 5.0);
        offers.extend((rng.u8(..8) > 0).then_some(Offer { host, cap, cost, step }));
    }
    rng.shuffle(&mut offers);
    Kind { size: (0..dimensions).map(|_| rng.i64(0..6)).collect(), offers }
}

fn constraint(number: usize, hosts: usize, requests: usize, rng: &mut Rng) -> Constraint {
    let some = |of: usize, rng: &mut Rng| (0..of).filter(|_| rng.u8(..5) < 2).collect::<Vec<_>>();
    let domains =
        if rng.bool() { Domains::Hosts } else { Domains::Sets((0..hosts).map(|_| some(3, rng)).collect()) };
    let (requests, others) = (0..requests).partition(|_| rng.u8(..5) < 3);
    let limit = match rng.u8(..3) {
        0 => {
            let taken = (0..rng.u8(..3)).map(|_| (rng.usize(..4), rng.u32(..2))).collect();
            Limit::AtMost { each: rng.u32(1..=2), taken }
        }
        1 => {
            Limit::Within { most: rng.u32(..=2), in_use: (0..rng.u8(..2)).map(|_| rng.usize(..4)).collect() }
        }
        _ => Limit::Apart { others },
    };
    Constraint { name: format!("constraint {number}"), requests, domains, limit }
}

/// Every valid assignment, with its cost. Nothing may be required yet.
pub fn all_valid(problem: &Problem) -> Vec<(Assignment, f64)> {
    let mut valid = vec![(Assignment::empty(problem), 0.0)];
    for (index, request) in problem.requests.iter().enumerate() {
        // What is valid stays so without its last request, so only the valid need be extended.
        let mut growing: Vec<_> = valid.iter().map(|valid| valid.0.clone()).collect();
        for _ in 0..request.count {
            let extend = |assignment: &Assignment| {
                let (assignment, first) = (assignment.clone(), assignment.hosts[index].last().copied());
                (first.unwrap_or(0)..problem.rooms.len()).map(move |host| {
                    let mut longer = assignment.clone();
                    longer.hosts[index].push(host);
                    longer
                })
            };
            growing = growing.iter().flat_map(extend).collect();
            valid.extend(growing.iter().filter_map(|one| Some((one.clone(), problem.cost(one).ok()?))));
        }
    }
    valid
}
