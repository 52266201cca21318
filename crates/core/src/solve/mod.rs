//! Packs a batch jointly: most instances first, then least cost. See docs/solver.md.
//!
//! This layer knows only numbers. It imports nothing from the rest of the crate and reads no clock.

mod bounds;
mod budget;
mod check;
mod conflict;
mod exact;
mod fast;
mod model;
mod packing;
mod patterns;
mod problem;
mod search;
mod tally;
#[cfg(test)]
mod tests;

pub use budget::{Budget, Part, Steps, Timed};
pub use conflict::{Conflict, conflict};
pub use exact::Exact;
pub use fast::Fast;
pub use problem::{Assignment, Constraint, Domains, Kind, Limit, Offer, Problem, Request};

pub trait Solver: Send + Sync {
    /// Improves on `start`, which must be valid. The answer is valid, and never worse.
    fn solve(&self, problem: &Problem, start: &Assignment, budget: &dyn Budget) -> Result<Solution, Failure>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Solution {
    pub assignment: Assignment,
    pub cost: f64,
    /// No valid assignment places more instances than this.
    pub bound: u64,
    /// Whether the count is proved, and no assignment of that count costs less.
    pub cost_proved: bool,
    /// Why the exact solver gave the fast solver's answer, if it did.
    pub warning: Option<String>,
}

impl Solution {
    pub fn placed(&self) -> u64 {
        self.assignment.placed()
    }

    /// Whether no valid assignment places more.
    pub fn count_proved(&self) -> bool {
        self.placed() == self.bound
    }
}

/// Why there is no solution. The caller keeps its start.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the problem is malformed in {0}")]
    Malformed(&'static str),
    #[error("the plan to start from breaks {0}")]
    BadStart(String),
    #[error("the solver's answer breaks {0}")]
    BadAnswer(String),
}
