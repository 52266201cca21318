//! The leader publishes the ledger's events as events, and journals how far the broker has
//! confirmed them. A successor starts from there, so an event may repeat but is not lost.

use std::collections::BTreeSet;

use super::outbox::Owner;
use super::scribe::Waiter;
use super::{Destination, Worker};
use crate::ledger::{Lead, Tick};
use crate::wire::SchedulerEvent;

/// Events share a channel with casts, which must not wait behind a backlog of them.
const MAX_UNCONFIRMED: usize = 256;

/// Progress is journalled once a tick, or after this many events, so that it takes few records.
const MAX_UNNOTED: u64 = 1024;

/// This session's progress, in the numbers of the ledger's events.
#[derive(Debug, Default)]
pub struct Announcer {
    next: u64,
    unconfirmed: BTreeSet<u64>,
    /// What it last journalled, and when.
    noted: Option<(u64, Tick)>,
    /// How many dropped events it has warned of.
    dropped: u64,
}

impl Announcer {
    pub fn confirmed(&mut self, number: u64) {
        self.unconfirmed.remove(&number);
    }
}

impl Worker {
    pub(super) fn announce(&mut self) {
        let (ledger, announcer) = (&self.ledger, &mut self.announcer);
        let unpublished = ledger.unpublished();
        let room = if self.draining { 0 } else { MAX_UNCONFIRMED - announcer.unconfirmed.len() };
        for (number, event) in unpublished.since(announcer.next).take(room) {
            self.outbox.publish(Destination::Events, SchedulerEvent::cast(event), Some(Owner::Event(number)));
            announcer.unconfirmed.insert(number);
            announcer.next = number + 1;
        }

        let safe = announcer.unconfirmed.first().copied().unwrap_or(announcer.next);
        let is_due = |(noted, at)| at != ledger.tick() || safe.saturating_sub(noted) >= MAX_UNNOTED;
        if safe > unpublished.start() && (self.draining || announcer.noted.is_none_or(is_due)) {
            announcer.noted = Some((safe, ledger.tick()));
            if std::mem::replace(&mut announcer.dropped, unpublished.dropped()) < unpublished.dropped() {
                let dropped = unpublished.dropped();
                tracing::error!(dropped, "too many events were waiting, and the oldest were never published");
            }
            self.append_as_leader(Lead::Published(safe), Waiter::Nobody);
        }
    }
}
