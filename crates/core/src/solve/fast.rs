//! The fast solver: greedy, then local search and patterns, until a bound is met or gains dry up.

use super::budget::{Meter, Part};
use super::model::Model;
use super::packing::Packing;
use super::patterns::Patterns;
use super::search::{COST_TOLERANCE, Preference, Search};
use super::{Assignment, Budget, Failure, Problem, Solution, Solver, bounds};

/// Rounds of local search without a gain after which it gives up, at the least.
const MIN_IDLE_ROUNDS: usize = 100;
/// How often it packs afresh from patterns.
const DIVES: usize = 48;
/// The first dives are quick, which is enough for most batches.
const QUICK_DIVES: usize = 4;
/// The rest of the budget is for the cost, and for checking the answer.
const COUNT_SHARE: f64 = 0.85;

/// Gives the same answer on every run, unless a timed budget cuts it short.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fast;

impl Solver for Fast {
    fn solve(&self, problem: &Problem, start: &Assignment, budget: &dyn Budget) -> Result<Solution, Failure> {
        problem.well_formed()?;
        problem.cost(start).map_err(Failure::BadStart)?;
        let model = Model::new(problem);
        let (fullest, bound) = most_placed(&model, start, 0, &Part::new(budget, COUNT_SHARE));
        cheapen(&model, &fullest, bound, budget)
    }
}

/// Lowers the cost of an assignment, and never its count.
pub fn cheapen(
    model: &Model,
    start: &Assignment,
    bound: u64,
    budget: &dyn Budget,
) -> Result<Solution, Failure> {
    let problem = model.problem;
    let start_cost = problem.cost(start).map_err(Failure::BadAnswer)?;
    let mut search = Search::new(Packing::empty(model), start);
    let floor = bounds::least_cost(model, start.placed());
    search.lower_cost(floor, max_idle_rounds(problem), &mut Meter::new(budget, 0.8));

    let mut assignment = search.best;
    let mut cost = problem.cost(&assignment).map_err(Failure::BadAnswer)?;
    if assignment.placed() == start.placed() && cost >= start_cost {
        (assignment, cost) = (start.clone(), start_cost);
    }
    let is_at_floor = start.placed() == bound && cost.is_finite() && cost <= floor + COST_TOLERANCE;
    Ok(Solution { assignment, cost, bound, cost_proved: is_at_floor, warning: None })
}

fn max_idle_rounds(problem: &Problem) -> usize {
    MIN_IDLE_ROUNDS + 2 * problem.asked().min(10_000) as usize
}

/// Places as many as it can, and gives the bound. It gives up once the bound is below `needed`.
///
/// Each stage leaves budget for those after it.
pub fn most_placed(model: &Model, start: &Assignment, needed: u64, budget: &dyn Budget) -> (Assignment, u64) {
    let mut search = Search::new(Packing::empty(model), start);
    let goal = |search: &Search| needed.max(search.best_placed + 1);
    let max_idle_rounds = max_idle_rounds(model.problem);
    let mut bound = bounds::most_placed(model);
    if goal(&search) <= bound {
        let meter = &mut Meter::new(budget, 0.25);
        search.fill(Preference::Cheapest, meter);
        search.raise_count(bound, MIN_IDLE_ROUNDS, meter);
    }
    let mut patterns = if goal(&search) <= bound { Patterns::new(model) } else { None };
    if let Some(patterns) = &mut patterns {
        let goal = goal(&search);
        let tighter = patterns.bound(&mut search.packing, goal, &mut Meter::new(budget, 0.5));
        bound = bounds::attainable(model, bound.min(tighter));
    }
    let reserve = budget.left(0) / 20;
    for attempt in 0..DIVES {
        if goal(&search) > bound || budget.left(0) <= reserve {
            break;
        }
        match &mut patterns {
            // Patterns know nothing of racks or whole requests, so the best so far gets its turns too.
            Some(patterns) if attempt % 4 != 3 => {
                let is_quick = attempt < QUICK_DIVES;
                patterns.dive(&mut search.packing, is_quick, &mut search.rng, &mut Meter::new(budget, 0.4));
            }
            _ => search.packing.load(&search.best),
        }
        let meter = &mut Meter::new(budget, 0.5);
        search.fill(Preference::Tightest, meter);
        search.raise_count(bound, max_idle_rounds, meter);
    }
    (search.best, bound)
}
