//! Questions to children: sent in parallel, each with a deadline, and never written down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Sender;
use super::offer_batcher::SharedRequest;
use crate::ledger::ZoneId;
use crate::model::Name;
use crate::wire::{self, Question, ZoneMessage};
use crate::worker::Destination;
use crate::worker::context::Context;
use crate::worker::job::JobId;
use crate::zones::Silence;

/// A child's result, unread, or why there is none.
pub type Answer = Result<Box<RawValue>, Silence>;

/// Reads a child's result as what was asked for.
pub fn read<T: DeserializeOwned>(answer: &Answer) -> Result<T, Silence> {
    wire::read_result(answer.as_ref().map_err(Silence::clone)?).map_err(Silence::Malformed)
}

#[derive(Default)]
pub struct Questions {
    last_number: u64,
    pending: BTreeMap<u64, Pending>,
    deadlines: BTreeSet<(Duration, u64)>,
}

pub struct Pending {
    pub child: Name,
    pub asked_at: Duration,
    pub deadline: Duration,
    pub asker: Asker,
}

/// Who waits for an answer.
pub enum Asker {
    Poll,
    /// The dashboard waits, for this place among its answers.
    Own(super::Ticket, usize),
    /// A job waits, for this place among its answers.
    Job(JobId, usize),
    /// These requests for offers wait, in the question's order.
    Offers(Vec<SharedRequest>),
}

/// The zones that a question has come through, and how long it may take from here.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    path: Vec<ZoneId>,
    timeout: Duration,
}

impl Scope {
    pub fn of(sender: &Sender, cx: &Context) -> Self {
        let mut path = sender.path();
        path.push(cx.ledger.zone_id());
        let timeout = match sender {
            // This zone must be able to reply in time, though a child of its own does not.
            Sender::Asker(question) => Duration::from_millis(question.timeout_ms.into()) * 3 / 4,
            Sender::Caller | Sender::Parent(_) => Duration::MAX,
        };
        Self { path, timeout: timeout.min(cx.config.zones.offer_timeout) }
    }
}

impl Questions {
    pub fn ask(&mut self, child: &Name, message: &[u8], scope: &Scope, asker: Asker, cx: &mut Context) {
        self.last_number += 1;
        let (number, deadline) = (self.last_number, cx.now + scope.timeout);
        let timeout_ms = scope.timeout.as_millis().try_into().unwrap_or(u32::MAX);
        let body =
            ZoneMessage::Question(Question { number, path: scope.path.clone(), timeout_ms }).around(message);
        cx.outbox.publish(
            Destination::Question { child: child.clone(), lifetime: scope.timeout },
            body,
            None,
        );
        self.pending.insert(number, Pending { child: child.clone(), asked_at: cx.now, deadline, asker });
        self.deadlines.insert((deadline, number));
    }

    /// Returns the question that a reply answers, unless that has been given up.
    pub fn take_reply(&mut self, body: &[u8]) -> Option<(Pending, Answer)> {
        let reply = wire::Reply::read(body)
            .inspect_err(|problem| tracing::warn!("ignored a malformed reply from a child zone: {problem}"))
            .ok()?;
        let question = self.pending.remove(&reply.question)?;
        self.deadlines.remove(&(question.deadline, reply.question));
        Some((question, reply.outcome.map_err(|(class, reason)| Silence::Failed { class, reason })))
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn pop_overdue(&mut self, now: Duration) -> Option<Pending> {
        if self.deadline()? > now {
            return None;
        }
        let (_, number) = self.deadlines.pop_first()?;
        self.pending.remove(&number)
    }

    /// Forgets the questions of a session that has ended. Their numbers are not used again.
    pub fn disconnect(&mut self) {
        self.pending.clear();
        self.deadlines.clear();
    }
}
