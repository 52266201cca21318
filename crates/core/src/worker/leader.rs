//! Takes, keeps and gives up the zone's lead, and publishes the ledger's events while it leads.
//!
//! The leader journals how far the broker has confirmed the events. A successor starts from there, so an
//! event may repeat but is not lost.

use std::collections::BTreeSet;

use super::Destination;
use super::context::Context;
use super::journal::Waiter;
use super::outbox::Owner;
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Lead, Op, Term, Tick};
use crate::wire::SchedulerEvent;

/// An idle leader appends an empty record once it has been quiet for more than this, well before it could
/// be replaced.
const QUIET_TICKS: Tick = 1;

/// Events share a channel with casts, which must not wait behind a backlog of them.
const MAX_UNCONFIRMED_EVENTS: usize = 256;

/// Progress is journalled once a tick, or after this many events, so that it takes few records.
const MAX_UNRECORDED_EVENTS: u64 = 1024;

/// What this session has sent, so that it says nothing twice.
#[derive(Debug, Default)]
pub struct Leader {
    /// The term that the worker last stood for, and when. It loses to a leader that spoke just before.
    candidacy: Option<(Term, Tick)>,
    has_resigned: bool,
    spoke_at: Option<Tick>,
    next_event: u64,
    unconfirmed_events: BTreeSet<u64>,
    /// The progress that it last journalled, and when.
    recorded: Option<(u64, Tick)>,
    /// How many dropped events it has logged.
    dropped_events: u64,
}

impl Leader {
    /// Stands for the lead if that is vacant, and returns whether this worker leads.
    pub fn hold_election(&mut self, cx: &mut Context) -> bool {
        let (id, tick) = (cx.config.id, cx.ledger.tick());
        let Some(leader) = cx.ledger.leader() else {
            let term = cx.ledger.term().saturating_add(1);
            if !cx.is_draining && self.candidacy != Some((term, tick)) {
                self.candidacy = Some((term, tick));
                cx.journal.append(&Op::Lead { term, step: Lead::Take(id) }, Waiter::Nobody);
            }
            return false;
        };
        if leader != id || self.has_resigned {
            return false;
        }
        if !cx.ledger.has_heard(id, QUIET_TICKS) && self.spoke_at != Some(tick) {
            self.spoke_at = Some(tick);
            cx.journal.sync(Waiter::Nobody);
        }
        true
    }

    /// A successor then need not wait out the leader's silence.
    pub fn resign_if_draining(&mut self, cx: &mut Context) {
        if cx.is_draining {
            self.has_resigned = true;
            cx.append_as_leader(Lead::Resign);
        }
    }

    pub fn publish_events(&mut self, cx: &mut Context) {
        let (unpublished, tick) = (cx.ledger.unpublished(), cx.ledger.tick());
        let room = if cx.is_draining { 0 } else { MAX_UNCONFIRMED_EVENTS - self.unconfirmed_events.len() };
        for (number, event) in unpublished.since(self.next_event).take(room) {
            self.next_event = number + 1;
            if Sabotage::Events.is_on() {
                continue;
            }
            cx.outbox.publish(Destination::Events, SchedulerEvent::cast(event), Some(Owner::Event(number)));
            self.unconfirmed_events.insert(number);
        }

        let confirmed = self.unconfirmed_events.first().copied().unwrap_or(self.next_event);
        let is_due =
            |(recorded, at)| at != tick || confirmed.saturating_sub(recorded) >= MAX_UNRECORDED_EVENTS;
        if confirmed > unpublished.start() && (cx.is_draining || self.recorded.is_none_or(is_due)) {
            self.recorded = Some((confirmed, tick));
            let dropped = unpublished.dropped();
            if dropped > self.dropped_events {
                tracing::error!(dropped, "too many events were waiting, and the oldest were never published");
            }
            self.dropped_events = dropped;
            cx.append_as_leader(Lead::Published(confirmed));
        }
    }

    pub fn on_event_confirmed(&mut self, number: u64) {
        self.unconfirmed_events.remove(&number);
    }
}
