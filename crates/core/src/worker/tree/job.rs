//! A job's business with other zones.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::offer_batcher::SharedRequest;
use super::questions::Answer;
use crate::ledger::ZoneId;
use crate::model::{ApiError, Blob, Name};
use crate::wire::{Hop, Message, Method, OrderedShare, Question, ZoneMessage};
use crate::worker::Destination;
use crate::worker::job::Messages;
use crate::zones::Silence;

/// Whom a job is done for.
#[derive(Debug, PartialEq)]
pub enum Sender {
    /// Whoever sent the message itself to this zone.
    Caller,
    /// A parent's worker, which waits for the reply.
    Asker(Question),
    /// The parent, which sent it by this trail.
    Parent(Vec<Hop>),
}

impl Sender {
    pub fn trail(&self) -> &[Hop] {
        match self {
            Self::Parent(trail) => trail,
            Self::Caller | Self::Asker(_) => &[],
        }
    }

    /// The zones above, from the root down.
    pub fn path(&self) -> Vec<ZoneId> {
        match self {
            Self::Asker(question) => question.path.clone(),
            _ => self.trail().iter().map(|hop| hop.zone).collect(),
        }
    }

    /// The share of a build that the parent has ordered, if the job is for one.
    pub fn share(&self) -> Option<&OrderedShare> {
        self.trail().last()?.share.as_ref()
    }

    /// The children through which a message was relayed here. A parent passes the result of a relayed
    /// message on as it is, while it adds the path to the answer to an order by itself.
    pub fn relay_path(&self) -> Vec<Name> {
        let trail = if self.share().is_none() { self.trail() } else { &[] };
        trail.iter().map(|hop| hop.child.clone()).collect()
    }

    /// Sends what is meant for a message's caller back the way that the message came.
    pub fn route_back(&self, mut messages: Messages, request: &[u8]) -> Messages {
        if *self == Self::Caller {
            return messages;
        }
        let is_for_caller =
            |(to, _): &mut (_, Bytes)| matches!(to, Destination::Results | Destination::Reply { .. });
        let (mut results, mut replies) = (Vec::new(), Vec::new());
        for (to, body) in messages.extract_if(.., is_for_caller) {
            let list = if to == Destination::Results { &mut results } else { &mut replies };
            list.extend(serde_json::from_slice::<Box<RawValue>>(&body));
        }
        if let Some(hop) = self.trail().last()
            && !(results.is_empty() && replies.is_empty())
        {
            let relayed = ZoneMessage::RelayedReply { trail: self.trail().to_vec(), results, replies };
            messages.push((Destination::Parent { address: hop.address.clone() }, relayed.around(request)));
        }
        messages
    }
}

#[derive(Default)]
pub struct TreeJob {
    /// Why the message should never have come to this zone.
    pub(super) veto: Option<ApiError>,
    /// The message is the parent's order to end a hold.
    pub(super) ends_hold: bool,
    /// For a child's answer that it holds room, the hop of the order that it answers.
    pub(super) held_by: Option<Hop>,
    /// The same, for an answer that it has nothing of the hold.
    pub(super) lost_by: Option<Hop>,
    /// For a reschedule, the addresses of the zones above, from the root down.
    pub(super) parents: Vec<Name>,
    /// The children's offers for each of the job's requests.
    pub(super) offers: Vec<SharedRequest>,
    pub(super) attempts: OfferAttempts,
    /// The blob inside the request's blob, for the child that it is handed to.
    pub(super) child_blob: Option<Blob>,
    /// Each child's answer to the job's question, once that has been asked.
    answers: Option<Vec<(Name, Answer)>>,
    awaited_answers: usize,
}

/// What a build has tried so far, in its search for room in the tree.
#[derive(Default)]
pub struct OfferAttempts {
    pub has_tried_blob: bool,
    /// The likeliest children had too little, so from now on all are asked.
    pub asks_all: bool,
    /// How often it has come up short while a child was late.
    pub late_rounds: u32,
}

impl TreeJob {
    pub fn of(message: &Message) -> Self {
        match &message.method {
            Method::RunInstance(request) => Self { parents: request.parents.clone(), ..Self::default() },
            _ => Self::default(),
        }
    }

    pub fn veto(&self) -> Option<&ApiError> {
        self.veto.as_ref()
    }

    pub fn ends_hold(&self) -> bool {
        self.ends_hold
    }

    pub fn has_parents(&self) -> bool {
        !self.parents.is_empty()
    }

    /// Keeps a reschedule in this zone from now on. Returns whether it was bound for a parent.
    pub fn forget_parents(&mut self) -> bool {
        !std::mem::take(&mut self.parents).is_empty()
    }

    pub fn forget_offers(&mut self) {
        self.offers.clear();
    }

    /// Whether a child has said that some of its hosts have yet to report.
    pub fn awaits_reports(&self) -> bool {
        self.offers.iter().any(|request| request.offers().awaits_reports())
    }

    pub(super) fn has_all_offers(&self) -> bool {
        self.offers.iter().all(SharedRequest::is_answered)
    }

    pub(super) fn answers(&self) -> Option<&[(Name, Answer)]> {
        self.answers.as_deref()
    }

    /// Each child counts as offline until it has answered.
    pub(super) fn await_answers(&mut self, children: impl Iterator<Item = Name>, asked: usize) {
        self.answers = Some(children.map(|child| (child, Err(Silence::Offline))).collect());
        self.awaited_answers = asked;
    }

    /// Returns whether that was the last.
    pub(super) fn note_answer(&mut self, place: usize, answer: Answer) -> bool {
        if let Some(answers) = &mut self.answers {
            answers[place].1 = answer;
        }
        self.awaited_answers -= 1;
        self.awaited_answers == 0
    }
}
