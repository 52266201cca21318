//! Plans several requests together. See docs/solver.md.
//!
//! A batch is planned greedily, stated in numbers ([`problem`]), and improved by a solver, perhaps on
//! another thread ([`Task`]). The solver only suggests hosts: each instance then goes through the
//! ordinary rules and fit check ([`replay`]), so a flaw in the model can cost room, but break no rule.

mod kinds;
mod offline;
mod problem;
mod replay;
mod rooms;
mod size;
mod ties;

use std::sync::Arc;

pub use offline::{JointPlan, Summary};

use super::{Plan, Planner, Purpose};
use crate::ledger::{Choice, HostId, Ledger};
use crate::model::Request;
use crate::policy::SolverKind;
use crate::solve::{Assignment, Budget, Exact, Failure, Fast, Problem, Solution, Solver};

/// What may be given up to place more instances.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Aim {
    /// Any request.
    Most,
    /// Nothing that would have been placed in its turn.
    Fair,
}

/// A host that is suggested for one instance.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Seat {
    host: HostId,
    /// As it was before the batch.
    weight: f64,
    choice: Option<Choice>,
}

/// A batch in numbers, and what the numbers stand for.
pub struct Model {
    problem: Arc<Problem>,
    start: Assignment,
    /// The problem's hosts, sorted.
    hosts: Vec<HostId>,
    /// One for each request of the batch.
    parts: Vec<Part>,
    /// It allows every plan that the rules do, so the solver's bound holds for the batch.
    is_complete: bool,
    /// The budget could not pay for all requests, so some keep what greedy gave them.
    is_narrowed: bool,
}

enum Part {
    /// The problem's request of this number.
    Solved(usize),
    /// The solver must plan around it.
    Fixed(Vec<Seat>),
}

/// The slow part of a joint plan, which needs no planner.
pub struct Task {
    problem: Arc<Problem>,
    start: Assignment,
    solver: &'static dyn Solver,
}

pub fn solver(kind: SolverKind) -> &'static dyn Solver {
    match kind {
        SolverKind::Fast => &Fast,
        SolverKind::Exact => &Exact,
    }
}

impl Task {
    pub fn run(&self, budget: &dyn Budget) -> Result<Solution, Failure> {
        match self.solver.solve(&self.problem, &self.start, budget) {
            // The model is stricter than the rules somewhere. The replay still holds the answer to greedy's.
            Err(Failure::BadStart(_)) => {
                let mut problem = Problem::clone(&self.problem);
                problem.requests.iter_mut().for_each(|request| request.required = 0);
                self.solver.solve(&problem, &Assignment::empty(&problem), budget)
            }
            answer => answer,
        }
    }
}

impl Model {
    pub fn task(&self, solver: &'static dyn Solver) -> Task {
        Task { problem: self.problem.clone(), start: self.start.clone(), solver }
    }

    /// Whether the solver has any request to place.
    pub fn is_open(&self) -> bool {
        !self.problem.requests.is_empty()
    }

    /// The hosts that a solution suggests for each request.
    pub fn seats(&self, solution: &Solution) -> Vec<Vec<Seat>> {
        let seats = |part: &Part| match *part {
            Part::Fixed(ref seats) => seats.clone(),
            Part::Solved(at) => {
                let offers = &self.problem.kinds[self.problem.requests[at].kind].offers;
                let seat = |host: &usize| {
                    let offer = offers[offers.binary_search_by_key(host, |offer| offer.host).ok()?];
                    let (weight, candidates) = (0.0 - offer.cost, offers.len() as u32);
                    Some(Seat {
                        host: self.hosts[*host],
                        weight,
                        choice: Some(Choice::of_solver(candidates)),
                    })
                };
                solution.assignment.hosts[at].iter().filter_map(seat).collect()
            }
        };
        self.parts.iter().map(seats).collect()
    }
}

impl Planner {
    /// A lone request is not, unless greedy paints itself into a corner, as in too small a rack.
    pub fn is_worth_solving(&mut self, ledger: &Ledger, requests: &[&Request]) -> bool {
        let [request] = requests else { return true };
        request.instances.len() > 1 && self.plan(ledger, request, Purpose::Build, None).shortfall.is_some()
    }

    /// States waiting builds so that no answer can drop one that would have been placed in its turn. That is
    /// charged to the budget, and fails if it runs out.
    pub fn model_fairly(
        &mut self,
        ledger: &Ledger,
        requests: &[&Request],
        budget: &dyn Budget,
    ) -> Option<Model> {
        let greedy = self.plan_in_turn(ledger, requests);
        self.model(ledger, requests, &greedy, Aim::Fair, budget)
    }

    /// The builds that can be claimed whole on their seats now, each with its place in the batch, in
    /// the order in which to claim them. The others are to be planned afterwards, as usual. There are
    /// none if that would serve any request worse than taking them all in turn.
    pub fn seat_fairly(
        &mut self,
        ledger: &Ledger,
        requests: &[&Request],
        seats: &[Vec<Seat>],
    ) -> Vec<(usize, Plan)> {
        let greedy = self.plan_in_turn(ledger, requests);
        let replay = self.replay(ledger, requests, seats, Aim::Fair);
        let is_fair = replay.plans().all(|(at, plan)| plan.picks.len() >= greedy[*at].picks.len());
        if is_fair { replay.seated } else { Vec::new() }
    }

    /// The greedy plans, each of which counts those before it.
    fn plan_in_turn(&mut self, ledger: &Ledger, requests: &[&Request]) -> Vec<Plan> {
        let mut plans = Vec::new();
        for request in requests {
            let plan = self.plan(ledger, request, Purpose::Build, None);
            self.hold(ledger, &plan);
            plans.push(plan);
        }
        plans.iter().for_each(|plan| self.release(plan));
        plans
    }
}
