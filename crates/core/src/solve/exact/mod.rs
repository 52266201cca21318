//! The exact solver: the fast one, then an integer program for what that has not proved.

mod back_end;
mod costs;
mod formulation;
mod program;
#[cfg(test)]
mod tests;

use std::time::Duration;

use super::model::Model;
use super::{Assignment, Budget, Failure, Fast, Problem, Solution, Solver, fast};
use back_end::{BackEnd, Outcome};
use formulation::Formulation;

/// The back end looks at its clock only now and then, and its answer has yet to be checked.
const COUNT_SHARE: f64 = 0.8;
/// A proof of least cost comes quickly or not at all, so it gets little of a long budget.
const COST_SHARE: f64 = 0.0025;
const COST_TIME_AT_LEAST: Duration = Duration::from_millis(50);
/// How many variables the back end can be given for each second, and still stop in time.
const VARIABLES_PER_SECOND: f64 = 5_000.0;
const MOST_VARIABLES: usize = 20_000;

/// Proves the count and then the cost, as far as a timed budget allows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Exact;

/// Why the integer program has not settled the matter.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unsolved {
    #[error("the integer program needs a budget of time")]
    Untimed,
    #[error("the batch is too large for an integer program within the budget")]
    TooLarge,
    #[error("the sizes or costs are too large for an integer program to be accurate")]
    Inaccurate,
    #[error("the integer program ran out of time")]
    OutOfTime,
    #[error("the integer program failed: {0}")]
    Failed(String),
    #[error("the integer program's answer breaks {0}")]
    BadAnswer(String),
}

/// What is known of the assignments that place some number of instances or more.
pub enum Finding {
    Nothing,
    Found { assignment: Assignment, is_most: bool },
}

impl Solver for Exact {
    fn solve(&self, problem: &Problem, start: &Assignment, budget: &dyn Budget) -> Result<Solution, Failure> {
        solve_with(back_end::microlp, problem, start, budget)
    }
}

/// Seeks the most instances, from `least` to `bound`.
pub fn most_placed(model: &Model, least: u64, bound: u64, budget: &dyn Budget) -> Result<Finding, Unsolved> {
    Prover { back_end: back_end::microlp, model, budget }.most_placed(least, bound)
}

fn solve_with(
    back_end: BackEnd,
    problem: &Problem,
    start: &Assignment,
    budget: &dyn Budget,
) -> Result<Solution, Failure> {
    let mut solution = Fast.solve(problem, start, budget)?;
    if !solution.cost_proved {
        let improve = |solution: &mut Solution| {
            // Indexing a large problem again is not worth it with no time left.
            most_variables(budget)?;
            let prover = Prover { back_end, model: &Model::new(problem), budget };
            prover.settle_count(solution)?;
            prover.settle_cost(solution)
        };
        solution.warning = improve(&mut solution).err().map(|unsolved| unsolved.to_string());
    }
    Ok(solution)
}

fn most_variables(budget: &dyn Budget) -> Result<usize, Unsolved> {
    match budget.left(0) {
        _ if !budget.is_timed() => Err(Unsolved::Untimed),
        Duration::ZERO => Err(Unsolved::TooLarge),
        left => Ok(variables_within(left)),
    }
}

fn variables_within(time: Duration) -> usize {
    ((time.as_secs_f64() * VARIABLES_PER_SECOND) as usize).min(MOST_VARIABLES)
}

struct Prover<'a> {
    back_end: BackEnd,
    model: &'a Model<'a>,
    budget: &'a dyn Budget,
}

impl Prover<'_> {
    fn settle_count(&self, solution: &mut Solution) -> Result<(), Unsolved> {
        if solution.count_proved() {
            return Ok(());
        }
        let (assignment, is_most) = match self.most_placed(solution.placed() + 1, solution.bound)? {
            Finding::Nothing => (solution.assignment.clone(), true),
            Finding::Found { assignment, is_most } => (assignment, is_most),
        };
        let bound = if is_most { assignment.placed() } else { solution.bound };
        *solution = fast::cheapen(self.model, &assignment, bound, self.budget)
            .map_err(|failure| Unsolved::Failed(failure.to_string()))?;
        Ok(())
    }

    fn most_placed(&self, least: u64, bound: u64) -> Result<Finding, Unsolved> {
        let mut formulation = Formulation::new(self.model, least, bound, most_variables(self.budget)?)?;
        formulation.seek_most();
        match self.run(&formulation, self.budget.left(0).mul_f64(COUNT_SHARE))? {
            Outcome::Infeasible => Ok(Finding::Nothing),
            Outcome::OutOfTime => Err(Unsolved::OutOfTime),
            Outcome::Solved { values, is_optimal } => {
                Ok(Finding::Found { assignment: formulation.read(&values)?.0, is_most: is_optimal })
            }
        }
    }

    /// To run out of the little time that this gets is ordinary, and no failure.
    fn settle_cost(&self, solution: &mut Solution) -> Result<(), Unsolved> {
        if solution.cost_proved || !solution.count_proved() {
            return Ok(());
        }
        let placed = solution.placed();
        let mut formulation = Formulation::new(self.model, placed, placed, most_variables(self.budget)?)?;
        let left = self.budget.left(0);
        let time = left.mul_f64(COST_SHARE).max(COST_TIME_AT_LEAST).min(left.mul_f64(COUNT_SHARE));
        match costs::seek_cheapest(&mut formulation, solution.cost, variables_within(time)) {
            Err(Unsolved::TooLarge) => return Ok(()),
            stated => stated?,
        }
        match self.run(&formulation, time)? {
            Outcome::Infeasible => return Err(Unsolved::Failed("it missed a known answer".into())),
            Outcome::OutOfTime => {}
            Outcome::Solved { values, is_optimal } => {
                let (assignment, cost) = formulation.read(&values)?;
                if cost < solution.cost {
                    (solution.assignment, solution.cost) = (assignment, cost);
                }
                solution.cost_proved = is_optimal;
            }
        }
        Ok(())
    }

    fn run(&self, formulation: &Formulation, time: Duration) -> Result<Outcome, Unsolved> {
        // The back end shares nothing with us but the program, which it only reads.
        let run = || (self.back_end)(&formulation.program, time);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        outcome.unwrap_or_else(|_| Err("it panicked".into())).map_err(Unsolved::Failed)
    }
}
