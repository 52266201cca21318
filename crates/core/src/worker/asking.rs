//! Questions to children: sent in parallel, each with a deadline, and never written down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::job::{Job, JobId, Sender};
use super::market::Stall;
use super::{Destination, Worker};
use crate::ledger::ZoneId;
use crate::model::Name;
use crate::wire::{self, Question, ZoneMessage};
use crate::zones::Silence;

/// How often each child is asked for its summary.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const POLL: &[u8] = br#"{"method":"zone_summary"}"#;

/// A child's result, unread, or why there is none.
pub type Heard = Result<Box<RawValue>, Silence>;

#[derive(Default)]
pub struct Asking {
    last_number: u64,
    pending: BTreeMap<u64, Pending>,
    deadlines: BTreeSet<(Duration, u64)>,
    poll_due: Duration,
    /// What was last logged of each child, so that a lasting fault is logged once.
    complaints: HashMap<Name, Silence>,
    /// The replies so far to [`Worker::ask_for_tree`].
    pub tree: HashMap<Name, Heard>,
}

struct Pending {
    child: Name,
    asked_at: Duration,
    deadline: Duration,
    inquirer: Inquirer,
}

/// Who waits for a reply.
pub enum Inquirer {
    Poll,
    /// Whoever watches this worker.
    Tree,
    /// A job, for this place among its replies.
    Job(JobId, usize),
    /// The lots that a question asks offers for, in its order.
    Stalls(Vec<Stall>),
}

/// How a question came to be asked, which bounds how much further it may go.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Via {
    path: Vec<ZoneId>,
    patience: Duration,
}

impl Asking {
    /// Forgets the questions of a session that has ended. Their numbers are not used again.
    pub fn abandon(&mut self) {
        self.pending.clear();
        self.deadlines.clear();
    }
}

/// Reads a child's result as what was asked for.
pub fn read<T: DeserializeOwned>(heard: &Heard) -> Result<T, Silence> {
    wire::read_result(heard.as_ref().map_err(Silence::clone)?).map_err(Silence::Malformed)
}

impl Worker {
    /// Sends a message to these children as a question. The job runs again when all have replied or
    /// missed their deadline, with `job.tour.replies` in the same order. An offline child is not asked.
    pub(super) fn ask_children(
        &mut self,
        id: JobId,
        job: &mut Job,
        children: Vec<Name>,
        message: &[u8],
        now: Duration,
    ) {
        let via = self.via(&job.sender);
        for (place, child) in children.iter().enumerate() {
            if self.children.is_live(child) {
                self.ask(child, &via, message, Inquirer::Job(id, place), now);
                job.tour.awaited += 1;
            }
        }
        job.tour.replies = Some(children.into_iter().map(|child| (child, Err(Silence::Offline))).collect());
        if job.tour.awaited == 0 {
            self.runnable.insert(id);
        }
    }

    pub(super) fn via(&self, sender: &Sender) -> Via {
        let mut path = sender.path();
        path.push(self.planner.ledger().zone_id());
        let patience = match sender {
            // It must be able to reply in time, though a child of its own does not.
            Sender::Asker(question) => Duration::from_millis(question.timeout_ms.into()) * 3 / 4,
            Sender::Caller | Sender::Parent(_) => Duration::MAX,
        };
        Via { path, patience: patience.min(self.zones.offer_timeout) }
    }

    pub(super) fn ask(&mut self, child: &Name, via: &Via, message: &[u8], inquirer: Inquirer, now: Duration) {
        self.asking.last_number += 1;
        let (number, deadline) = (self.asking.last_number, now + via.patience);
        let patience_ms = via.patience.as_millis().try_into().unwrap_or(u32::MAX);
        let body =
            ZoneMessage::Question(Question { number, path: via.path.clone(), timeout_ms: patience_ms })
                .around(message);
        self.outbox.publish(
            Destination::Question { child: child.clone(), lifetime: via.patience },
            body,
            None,
        );
        self.asking
            .pending
            .insert(number, Pending { child: child.clone(), asked_at: now, deadline, inquirer });
        self.asking.deadlines.insert((deadline, number));
    }

    pub(super) fn take_reply(&mut self, body: &[u8], now: Duration) {
        let reply = match wire::Reply::read(body) {
            Ok(reply) => reply,
            Err(problem) => return tracing::warn!("ignored a malformed reply from a child zone: {problem}"),
        };
        let Some(pending) = self.asking.pending.remove(&reply.question) else { return };
        self.asking.deadlines.remove(&(pending.deadline, reply.question));
        if self.children.note_reply(&pending.child, now) {
            tracing::info!(zone = &*pending.child, "a child zone is back");
        }
        self.hear(pending, reply.outcome.map_err(|(class, reason)| Silence::Failed { class, reason }));
    }

    /// Gives up on the questions that are past their deadline, and polls the children if it is time.
    pub(super) fn mind_children(&mut self, now: Duration) {
        while let Some(&(deadline, number)) = self.asking.deadlines.first()
            && deadline <= now
        {
            self.asking.deadlines.pop_first();
            let pending = self.asking.pending.remove(&number).expect("a deadline is of a pending question");
            // A question that was passed on had less than the child's due time.
            let had_its_time = deadline - pending.asked_at >= self.zones.offer_timeout;
            if had_its_time && self.children.note_miss(&pending.child, pending.asked_at, now) {
                tracing::warn!(zone = &*pending.child, "a child zone does not answer, and is marked offline");
            }
            self.hear(pending, Err(Silence::Late));
        }
        if !self.children.is_empty() && self.asking.poll_due <= now {
            self.asking.poll_due = now + POLL_INTERVAL;
            let via = self.via(&Sender::Caller);
            for child in self.children.names().cloned().collect::<Vec<_>>() {
                self.ask(&child, &via, POLL, Inquirer::Poll, now);
            }
        }
    }

    pub(super) fn children_deadline(&self) -> Option<Duration> {
        let poll = (!self.children.is_empty()).then_some(self.asking.poll_due);
        self.asking.deadlines.first().map(|&(deadline, _)| deadline).into_iter().chain(poll).min()
    }

    /// Logs a fault that an operator must mend.
    pub(super) fn complain(&mut self, child: &Name, silence: &Silence) {
        let is_fault = matches!(silence, Silence::Failed { .. } | Silence::Malformed(_));
        if is_fault && self.asking.complaints.insert(child.clone(), silence.clone()).as_ref() != Some(silence)
        {
            tracing::error!(zone = &**child, cause = silence.to_string(), "a child zone can make no offers");
        }
    }

    fn hear(&mut self, Pending { child, inquirer, .. }: Pending, heard: Heard) {
        match inquirer {
            Inquirer::Poll => match read(&heard) {
                Ok(summary) => self.children.note_summary(&child, summary),
                Err(silence) => self.complain(&child, &silence),
            },
            Inquirer::Tree => drop(self.asking.tree.insert(child, heard)),
            Inquirer::Stalls(stalls) => self.take_bids(&child, &stalls, &heard),
            Inquirer::Job(id, place) => {
                let Some(tour) = self.jobs.get_mut(&id).map(|job| &mut job.tour) else { return };
                if let Some(replies) = &mut tour.replies {
                    replies[place].1 = heard;
                }
                tour.awaited -= 1;
                if tour.awaited == 0 {
                    self.runnable.insert(id);
                }
            }
        }
    }
}
