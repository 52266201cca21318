//! Hands an integer program to microlp, through good_lp.

use std::time::Duration;

use good_lp::solvers::{SolutionStatus, WithTimeLimit};
use good_lp::{Expression, ProblemVariables, ResolutionError, Solution, SolverModel, variable};

use super::program::{LinearSum, Program};

/// A function, so that tests can put one that fails in its place.
pub type BackEnd = fn(&Program, Duration) -> Result<Outcome, String>;

pub enum Outcome {
    Solved { values: Vec<f64>, is_optimal: bool },
    Infeasible,
    OutOfTime,
}

pub fn microlp(program: &Program, time: Duration) -> Result<Outcome, String> {
    let mut all = ProblemVariables::new();
    let variables: Vec<_> = (program.variables.iter())
        .map(|one| if one.is_integer { variable().integer() } else { variable() }.min(0).max(one.most))
        .map(|definition| all.add(definition))
        .collect();
    let total =
        |terms: &LinearSum| terms.iter().map(|&(at, factor)| factor * variables[at]).sum::<Expression>();
    let mut model = all.minimise(total(&program.objective)).using(good_lp::microlp);
    for row in &program.rows {
        let total = total(&row.terms);
        model.add_constraint(if row.is_equation { total.eq(row.limit) } else { total.leq(row.limit) });
    }
    match model.with_time_limit(time.as_secs_f64()).solve() {
        Ok(solution) => Ok(Outcome::Solved {
            values: variables.iter().map(|&variable| solution.value(variable)).collect(),
            is_optimal: matches!(solution.status(), SolutionStatus::Optimal),
        }),
        Err(ResolutionError::Infeasible) => Ok(Outcome::Infeasible),
        // good_lp has no other way to say so.
        Err(ResolutionError::Other(why)) if why.starts_with("Time limit") => Ok(Outcome::OutOfTime),
        Err(error) => Err(error.to_string()),
    }
}
