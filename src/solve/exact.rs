//! The exact solver.

use super::{Assignment, Budget, Failure, Fast, Problem, Solution, Solver};

#[derive(Debug, Clone, Copy, Default)]
pub struct Exact;

impl Solver for Exact {
    fn solve(&self, problem: &Problem, start: &Assignment, budget: &dyn Budget) -> Result<Solution, Failure> {
        let mut solution = Fast.solve(problem, start, budget)?;
        if !solution.count_proved() {
            solution.warning = Some("the integer program is not available".into());
        }
        Ok(solution)
    }
}
