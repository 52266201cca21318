//! The integer program by itself, and what happens when it lets us down.

use super::program::Program;
use super::*;
use crate::solve::tests::random::{case, seeds};
use crate::solve::tests::{ample, anti_affinity, batch};
use crate::solve::{Constraint, Limit, Steps, Timed};

/// The fast solver leaves little to find in small problems, which would hide a wrong program.
#[test]
fn the_program_alone_finds_the_most_and_the_cheapest() {
    for seed in seeds(200) {
        let case = case(seed);
        let model = Model::new(&case.problem);
        let prover = Prover { back_end: back_end::microlp, model: &model, budget: &ample() };
        let Ok(Finding::Found { assignment, is_most: true }) = prover.most_placed(0, case.problem.asked())
        else {
            panic!("seed {seed}: no optimum");
        };
        let (cost, bound) = (case.problem.cost(&assignment).unwrap(), assignment.placed());
        assert_eq!(bound, case.most_placed, "seed {seed}");
        let mut solution = Solution { assignment, cost, bound, cost_proved: false, warning: None };
        assert_eq!(prover.settle_cost(&mut solution), Ok(()), "seed {seed}");
        assert!(solution.cost_proved && (solution.cost - case.least_cost).abs() < 1e-6, "seed {seed}");
    }
}

/// Five instances in a ring, each apart from the next, on two hosts. Only four fit, which the fast
/// solver's bounds cannot see: each host can take two, but they look at one pair at a time.
fn ring() -> Problem {
    let mut problem = batch(&[[9], [9]], &[[1]; 5]);
    for at in 0..5 {
        let limit = Limit::Apart { others: vec![(at + 1) % 5] };
        problem.constraints.push(Constraint { limit, ..anti_affinity("ring", &[at]) });
    }
    problem
}

#[test]
fn the_program_proves_what_the_fast_solver_cannot() {
    let (problem, start) = (ring(), Assignment::empty(&ring()));
    let (fast, exact) = (Fast.solve(&problem, &start, &ample()), Exact.solve(&problem, &start, &ample()));
    assert_eq!(fast.map(|fast| (fast.placed(), fast.bound)), Ok((4, 5)));
    assert_eq!(exact.map(|exact| (exact.placed(), exact.bound, exact.warning)), Ok((4, 4, None)));
}

#[test]
fn a_back_end_that_fails_leaves_the_fast_answer_and_a_warning() {
    fn all(program: &Program, value: f64) -> Result<Outcome, String> {
        Ok(Outcome::Solved { values: vec![value; program.variables.len()], is_optimal: true })
    }
    let cases: [(&str, BackEnd); 6] = [
        ("failed: singular", |_, _| Err("singular".into())),
        ("failed: it panicked", |_, _| panic!("on purpose")),
        ("ran out of time", |_, _| Ok(Outcome::OutOfTime)),
        ("answer breaks ring", |program, _| all(program, 1.0)),
        ("answer breaks the count", |program, _| all(program, 0.0)),
        ("answer breaks", |program, _| all(program, f64::NAN)),
    ];
    let (problem, start) = (ring(), Assignment::empty(&ring()));
    let fast = Fast.solve(&problem, &start, &ample()).unwrap();
    for (expected, back_end) in cases {
        let mut solution = solve_with(back_end, &problem, &start, &ample()).unwrap();
        let warning = solution.warning.take().unwrap_or_default();
        assert!(warning.contains(expected), "{expected}: {warning}");
        assert_eq!(solution, fast, "{expected}");
    }
}

#[test]
fn the_program_does_not_start_on_a_budget_that_cannot_hold_it() {
    let cases: [(&dyn Budget, _); 3] = [
        (&Steps::new(1_000_000), Unsolved::Untimed),
        (&Timed(|| Duration::ZERO), Unsolved::TooLarge),
        (&Timed(|| Duration::from_micros(100)), Unsolved::TooLarge),
    ];
    for (budget, unsolved) in cases {
        let solution = solve_with(|_, _| unreachable!(), &ring(), &Assignment::empty(&ring()), budget);
        assert_eq!(solution.unwrap().warning, Some(unsolved.to_string()));
    }
}

#[test]
fn an_endless_budget_is_accepted() {
    let solution = Exact.solve(&ring(), &Assignment::empty(&ring()), &Timed(|| Duration::MAX)).unwrap();
    assert_eq!((solution.cost_proved, solution.warning), (true, None));
}
