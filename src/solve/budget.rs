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
