//! Names what makes a batch impossible.

use super::{Assignment, Budget, Fast, Problem, Solver};

/// Limits that together keep a batch from being placed whole, even with all others lifted. If it
/// names none, the candidates and their caps are too few by themselves.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Conflict {
    /// The names of the dimensions, then of the constraints.
    pub names: Vec<String>,
    /// Whether that is proved. If not, the search only failed to find a way.
    pub proved: bool,
}

/// Gives `None` if the whole batch can be placed.
pub fn conflict(problem: &Problem, budget: &dyn Budget) -> Option<Conflict> {
    let mut problem = problem.clone();
    problem.requests.iter_mut().for_each(|request| request.required = 0);
    let solution = Fast.solve(&problem, &Assignment::empty(&problem), budget).ok()?;
    let constraints = problem.constraints.iter().map(|constraint| &constraint.name);
    let names = problem.dimensions.iter().chain(constraints).cloned().collect();
    (solution.placed() < problem.asked()).then_some(Conflict { names, proved: false })
}
