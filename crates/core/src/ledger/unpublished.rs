//! The events that no leader has yet journalled as published. They are part of the ledger, so
//! they outlive every worker.

use std::collections::VecDeque;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{Carryover, Event, Position, ZoneId};
use crate::model::RequestKey;

/// Past this many, the oldest is dropped.
const MAX_UNPUBLISHED: usize = 100_000;

/// A carryover of this many stays far below a message's limit, however long the names are.
const PER_CARRYOVER: usize = 256;

/// Events are numbered from 0 in each epoch.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Unpublished {
    /// The number of the oldest.
    start: u64,
    /// Boxed, so that a burst does not double a large buffer.
    waiting: VecDeque<Box<Event>>,
    dropped: u64,
}

impl Unpublished {
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The number that the next will have.
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.waiting.len() as u64)
    }

    /// How many were dropped in this epoch for want of room.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Those from this number on, each with its number.
    pub fn since(&self, number: u64) -> impl Iterator<Item = (u64, &Event)> {
        let first = number.clamp(self.start, self.end());
        (first..self.end()).zip(self.waiting.range((first - self.start) as usize..).map(Box::as_ref))
    }

    /// Gives a new event its id and position, and queues it.
    pub(super) fn add(&mut self, event: Event, zone: ZoneId, position: Position) {
        // Positions alone would repeat in another zone, and in a journal that was lost and begun anew.
        let place = [zone, position, self.end()].map(u64::to_le_bytes);
        let subject = event.instance.as_ref().unwrap_or(&event.host);
        let seed = [place.as_flattened(), event.kind.name().as_bytes(), subject.as_bytes()].concat();
        self.push(Event { id: RequestKey::of(&seed), position, ..event });
    }

    fn push(&mut self, event: Event) {
        if self.waiting.len() >= MAX_UNPUBLISHED {
            self.forget_below(self.start.saturating_add(1));
            self.dropped = self.dropped.saturating_add(1);
        }
        self.waiting.push_back(Box::new(event));
    }

    pub(super) fn forget_below(&mut self, number: u64) {
        let start = number.clamp(self.start, self.end());
        self.waiting.drain(..(start - self.start) as usize);
        self.start = start;
        if self.waiting.is_empty() {
            // A burst must not cost memory for good.
            self.waiting = VecDeque::new();
        }
    }

    pub(super) fn carryovers(&self) -> impl Iterator<Item = Carryover> + '_ {
        let some =
            |at| self.waiting.range(at..).take(PER_CARRYOVER).map(|event| Event::clone(event)).collect();
        (0..self.waiting.len()).step_by(PER_CARRYOVER).map(move |at| Carryover::Events(some(at)))
    }

    /// Every survivor carries over much the same events, and one copy is enough.
    pub(super) fn inherit(&mut self, events: &[Event]) {
        let mut new: HashSet<_> = events.iter().map(|event| event.id).collect();
        self.waiting.iter().for_each(|known| _ = new.remove(&known.id));
        for event in events.iter().filter(|event| new.contains(&event.id)) {
            self.push(event.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::EventKind;

    #[test]
    fn past_the_bound_the_oldest_are_dropped_and_counted() {
        let event = Event::new(EventKind::HostUp, &Default::default(), "reported");
        let mut unpublished = Unpublished::default();
        (0..MAX_UNPUBLISHED + 3).for_each(|_| unpublished.push(event.clone()));
        assert_eq!((unpublished.dropped(), unpublished.since(0).count()), (3, MAX_UNPUBLISHED));
        assert_eq!(unpublished.since(0).next().map(|(number, _)| number), Some(3));

        unpublished.forget_below(u64::MAX);
        assert_eq!((unpublished.start(), unpublished.waiting.capacity()), (MAX_UNPUBLISHED as u64 + 3, 0));
    }
}
