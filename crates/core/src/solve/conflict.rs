//! Names what makes a batch impossible: lifts limits for as long as it stays so.

use std::collections::BTreeSet;

use super::budget::Part;
use super::exact::{self, Finding};
use super::model::{Model, scarce_dimensions};
use super::{Assignment, Budget, Problem, Request, fast};

/// The share of what is left of the budget that one trial may use.
const TRIAL_SHARE: f64 = 0.4;

/// Limits that together keep a batch from being placed whole, even with all others lifted. If it
/// names none, the candidates and their caps are too few by themselves.
///
/// No name is needless, unless the budget ran out before that could be shown.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Conflict {
    /// The names of the dimensions, then of the constraints. Limits of one name count as one.
    pub names: Vec<String>,
    /// Whether that is proved. If not, the search only failed to find a way.
    pub proved: bool,
}

#[derive(PartialEq)]
enum Verdict {
    Possible,
    Impossible,
    Unknown,
}

/// Gives `None` if the whole batch can be placed, or if the problem is malformed.
pub fn conflict(problem: &Problem, budget: &dyn Budget) -> Option<Conflict> {
    problem.well_formed().ok()?;
    let dimensions = scarce_dimensions(problem).map(|(dimension, _)| &problem.dimensions[dimension]);
    let constraints = problem.constraints.iter().map(|constraint| &constraint.name);
    let mut seen = BTreeSet::new();
    let names: Vec<_> = dimensions.chain(constraints).filter(|&name| seen.insert(name)).cloned().collect();
    let verdict = trial(problem, &names, budget);
    if verdict == Verdict::Possible {
        return None;
    }
    let mut conflict = Conflict { names: names.clone(), proved: verdict == Verdict::Impossible };
    conflict.drop_needless(&names, problem, budget);
    Some(conflict)
}

impl Conflict {
    /// Lifts the candidates all at once and then by halves, since most of many limits play no part.
    fn drop_needless(&mut self, candidates: &[String], problem: &Problem, budget: &dyn Budget) {
        if candidates.is_empty() || budget.left(0).is_zero() {
            return;
        }
        let names: Vec<_> = self.names.iter().filter(|name| !candidates.contains(name)).cloned().collect();
        if trial(problem, &names, budget) == Verdict::Impossible {
            *self = Self { names, proved: true };
        } else if candidates.len() > 1 {
            let (earlier, later) = candidates.split_at(candidates.len() / 2);
            self.drop_needless(later, problem, budget);
            self.drop_needless(earlier, problem, budget);
        }
    }
}

/// Whether the whole batch can be placed under the named limits alone.
fn trial(problem: &Problem, names: &[String], budget: &dyn Budget) -> Verdict {
    let (problem, asked) = (whole_under(problem, names), problem.asked());
    let (model, budget) = (Model::new(&problem), &Part::new(budget, TRIAL_SHARE));
    let (best, bound) = fast::most_placed(&model, &Assignment::empty(&problem), asked, budget);
    if bound < asked {
        return Verdict::Impossible;
    }
    if best.placed() == asked {
        return Verdict::Possible;
    }
    match exact::most_placed(&model, asked, asked, budget) {
        Ok(Finding::Found { .. }) => Verdict::Possible,
        Ok(Finding::Nothing) => Verdict::Impossible,
        Err(_) => Verdict::Unknown,
    }
}

/// The problem with only the named limits, in which every request is all or none.
fn whole_under(problem: &Problem, names: &[String]) -> Problem {
    let mut problem = problem.clone();
    problem.constraints.retain(|constraint| names.contains(&constraint.name));
    for (dimension, _) in problem.dimensions.iter().enumerate().filter(|(_, name)| !names.contains(name)) {
        problem.kinds.iter_mut().for_each(|kind| kind.size[dimension] = 0);
    }
    for request in &mut problem.requests {
        *request = Request::all_or_none(request.kind, request.count);
    }
    problem
}
