//! Small problems written out, and the tests of both solvers through their common trait.

mod batches;
mod conflicts;
mod extremes;
mod properties;
pub mod random;

use std::time::Duration;

use super::*;

pub const SOLVERS: [(&str, &dyn Solver); 2] = [("fast", &Fast), ("exact", &Exact)];

/// A clock that stands still, so that no test depends on the speed of the machine.
pub fn ample() -> impl Budget {
    Timed(|| Duration::from_secs(100_000))
}

/// One request for each size, which every host offers to take for nothing.
pub fn batch<const N: usize>(rooms: &[[i64; N]], sizes: &[[i64; N]]) -> Problem {
    let mut problem = Problem {
        dimensions: ["ram", "vcpus", "disk"][..N].iter().map(|&name| name.into()).collect(),
        rooms: rooms.iter().map(|room| room.to_vec()).collect(),
        ..Problem::default()
    };
    for size in sizes {
        let kind = problem.kinds.iter().position(|kind| kind.size == size).unwrap_or(problem.kinds.len());
        if kind == problem.kinds.len() {
            let offers = (0..rooms.len()).map(|host| Offer { host, cap: u32::MAX, cost: 0.0, step: 0.0 });
            problem.kinds.push(Kind { size: size.to_vec(), offers: offers.collect() });
        }
        problem.requests.push(Request::all_or_none(kind, 1));
    }
    problem
}

pub fn anti_affinity(name: &str, requests: &[usize]) -> Constraint {
    let limit = Limit::AtMost { each: 1, taken: Vec::new() };
    Constraint { name: name.into(), requests: requests.to_vec(), domains: Domains::Hosts, limit }
}

pub fn from_nothing(solver: &dyn Solver, problem: &Problem) -> Solution {
    solver.solve(problem, &Assignment::empty(problem), &ample()).unwrap()
}
