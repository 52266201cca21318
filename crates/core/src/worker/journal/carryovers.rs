//! What a worker knew before the present epoch, until the journal has it.

use std::collections::VecDeque;

use super::{JournalWriter, Waiter};
use crate::ledger::{Carryover, Ledger, Op, Tick};

/// After this many ticks of an epoch, what a worker knew before it is more likely stale than missing.
const LAST_TICK: Tick = 60;

#[derive(Debug, Default)]
pub struct Carryovers {
    queue: VecDeque<Carryover>,
    /// How many of the first in the queue are on their way.
    in_flight: usize,
}

impl Carryovers {
    pub fn are_taken_by(ledger: &Ledger) -> bool {
        ledger.tick() <= LAST_TICK
    }

    pub fn add(&mut self, carryovers: impl IntoIterator<Item = Carryover>) {
        self.queue.extend(carryovers);
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn send(&mut self, writer: &mut JournalWriter) {
        while writer.has_room()
            && let Some(carryover) = self.queue.get(self.in_flight)
        {
            writer.append(&Op::Carryover(Box::new(carryover.clone())), Waiter::Carryover);
            self.in_flight += 1;
        }
    }

    pub fn on_landed(&mut self) {
        self.queue.pop_front();
        self.in_flight -= 1;
        if self.queue.is_empty() {
            self.queue.shrink_to_fit();
        }
    }

    pub fn drop_if_stale(&mut self, ledger: &Ledger) {
        if !Self::are_taken_by(ledger) && self.in_flight == 0 {
            self.queue = VecDeque::new();
        }
    }

    /// Those that were on their way are sent again in the next session.
    pub fn disconnect(&mut self) {
        self.in_flight = 0;
    }
}
