//! How long a solve may go on. The caller owns the clock.

use std::cell::Cell;
use std::time::Duration;

pub trait Budget {
    /// What is left, now that `steps` more have been taken. A step is one look at one host.
    fn left(&self, steps: u64) -> Duration;

    /// Whether it runs down by itself. Only such a budget can stop the integer program, which
    /// counts no steps, so only such a budget lets it start.
    fn is_timed(&self) -> bool;
}

/// The time left, as told by a function such as `|| deadline.saturating_duration_since(now())`.
pub struct Timed<F>(pub F);

impl<F: Fn() -> Duration> Budget for Timed<F> {
    fn left(&self, _steps: u64) -> Duration {
        (self.0)()
    }

    fn is_timed(&self) -> bool {
        true
    }
}

/// A number of steps, which gives the same answer on every run. Ten million stand for a second.
pub struct Steps(Cell<u64>);

impl Steps {
    const NANOS_EACH: u64 = 100;

    pub fn new(steps: u64) -> Self {
        Self(Cell::new(steps))
    }

    /// The steps that stand for this much time.
    pub fn lasting(time: Duration) -> Self {
        Self::new(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX) / Self::NANOS_EACH)
    }
}

impl Budget for Steps {
    fn left(&self, steps: u64) -> Duration {
        self.0.set(self.0.get().saturating_sub(steps));
        Duration::from_nanos(self.0.get().saturating_mul(Self::NANOS_EACH))
    }

    fn is_timed(&self) -> bool {
        false
    }
}

/// A budget that runs out once a share of another has gone.
pub struct Part<'a> {
    whole: &'a dyn Budget,
    reserve: Duration,
}

impl<'a> Part<'a> {
    pub fn new(whole: &'a dyn Budget, share: f64) -> Self {
        let left = whole.left(0);
        let reserve = Duration::try_from_secs_f64(left.as_secs_f64() * (1.0 - share)).unwrap_or(left);
        Self { whole, reserve }
    }

    /// All but the last `reserve` of a budget.
    pub fn keeping(whole: &'a dyn Budget, reserve: Duration) -> Self {
        Self { whole, reserve }
    }
}

impl Budget for Part<'_> {
    fn left(&self, steps: u64) -> Duration {
        self.whole.left(steps).saturating_sub(self.reserve)
    }

    fn is_timed(&self) -> bool {
        self.whole.is_timed()
    }
}

/// Spends a part of a budget, and asks it only now and then, since that may read a clock.
pub(super) struct Meter<'a> {
    budget: Part<'a>,
    unreported: u64,
    spent: bool,
}

impl<'a> Meter<'a> {
    const STEPS_PER_REPORT: u64 = 2000;

    /// A meter that runs out once `share` of what is left now has gone.
    pub fn new(budget: &'a dyn Budget, share: f64) -> Self {
        let budget = Part::new(budget, share);
        Self { spent: budget.left(0).is_zero(), budget, unreported: 0 }
    }

    pub fn charge(&mut self, steps: usize) {
        self.unreported += steps as u64;
        if self.unreported >= Self::STEPS_PER_REPORT {
            self.spent = self.budget.left(std::mem::take(&mut self.unreported)).is_zero();
        }
    }

    pub fn is_spent(&self) -> bool {
        self.spent
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.budget.left(self.unreported);
    }
}
