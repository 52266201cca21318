//! The fast solver.

use super::{Assignment, Budget, Failure, Problem, Solution, Solver};

#[derive(Debug, Clone, Copy, Default)]
pub struct Fast;

impl Solver for Fast {
    fn solve(&self, problem: &Problem, start: &Assignment, budget: &dyn Budget) -> Result<Solution, Failure> {
        problem.well_formed()?;
        let mut best = (problem.cost(start).map_err(Failure::BadStart)?, start.clone());
        let mut loose = problem.clone();
        loose.requests.iter_mut().for_each(|request| (request.min_count, request.required) = (0, 0));
        let mut rng = fastrand::Rng::with_seed(0);
        let mut order: Vec<_> = (0..problem.requests.len()).collect();
        for _ in 0..50 {
            if best.1.placed() == problem.asked() || budget.left(1000).is_zero() {
                break;
            }
            rng.shuffle(&mut order);
            let mut tried = Assignment::empty(problem);
            for &index in &order {
                let request = problem.requests[index];
                for offer in &problem.kinds[request.kind].offers {
                    tried.hosts[index].push(offer.host);
                    while loose.cost(&tried).is_ok() {
                        tried.hosts[index].push(offer.host);
                    }
                    tried.hosts[index].pop();
                }
                if !request.accepts(tried.hosts[index].len() as u32) {
                    tried.hosts[index].clear();
                }
            }
            match problem.cost(&tried) {
                Ok(cost) if tried.placed() > best.1.placed() => best = (cost, tried),
                _ => {}
            }
        }
        Ok(Solution {
            assignment: best.1,
            cost: best.0,
            bound: problem.asked(),
            cost_proved: false,
            warning: None,
        })
    }
}
