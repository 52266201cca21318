//! One request in a worker's hands, from its delivery to its acknowledgement.

use std::time::Duration;

use bytes::Bytes;

use super::answering::Messages;
use super::asking::Heard;
use super::market::Stall;
use super::probe::Probe;
use super::{Delivery, Destination, RejectedQueue};
use crate::ledger::{Op, Position, ZoneId};
use crate::model::{ApiError, Blob, Name, RequestKey};
use crate::plan::Plan;
use crate::wire::{Hop, Message, Method, OrderedShare, Question, ZoneMessage};

/// Counts a worker's requests in order of arrival.
pub type JobId = u64;

pub struct Job {
    pub delivery: Delivery,
    pub arrived_at: Duration,
    /// The message, without another zone's note. It holds the request's secrets, which go nowhere else
    /// but into casts and posts.
    pub body: Bytes,
    pub message: Message,
    pub sender: Sender,
    pub tour: Tour,
    /// Nothing says that it was seen before, so an ended outcome under its key is another request's.
    pub afresh: bool,
    /// The ledger is known to hold all that the journal did when the request arrived.
    pub synced: bool,
    /// Its sender may send it. This is checked once, since the job's own steps change the evidence.
    pub is_permitted: bool,
    /// The journal has been told of the failed build behind this reschedule.
    pub failure_noted: bool,
    /// It has had its one chance to be solved with others.
    pub was_enlisted: bool,
    /// The plan that the planner holds while its decision is in flight.
    pub held: Option<Plan>,
    pub probe: Option<Box<Probe>>,
    /// Its publications that the broker has yet to confirm.
    pub unconfirmed: usize,
    /// Waits here while its casts are out.
    pub answer: Option<Answer>,
    /// Its last messages have been sent.
    pub is_answered: bool,
}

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

/// A job's business with other zones.
#[derive(Default)]
pub struct Tour {
    /// What its post calls for, before anything else.
    pub opening: Option<Opening>,
    /// Why it should never have come to this zone.
    pub veto: Option<ApiError>,
    /// The operation that it has on its way is a child's answer.
    pub is_noting_answer: bool,
    /// It is the parent's order to end a hold.
    pub is_settling: bool,
    /// For a reschedule, the addresses of the zones above, from the root down.
    pub parents: Vec<Name>,
    /// Each child that it asked, and what it heard.
    pub replies: Option<Vec<(Name, Heard)>>,
    /// How many of those have yet to reply.
    pub awaited: usize,
    /// The offers for each of its wishes.
    pub stalls: Vec<Stall>,
    /// The likeliest children had too little, so from now on all are asked.
    pub was_short: bool,
    /// How often it has come up short while a child was late.
    pub late_rounds: u32,
    /// When its refusal was first put off.
    pub postponed_at: Option<Duration>,
    pub has_tried_offer: bool,
    /// The blob inside its blob, for the child that it is handed to.
    pub child_blob: Option<Blob>,
    /// The casts of a commit may not have been sent, so they go with those of the next decision.
    pub owes_casts: bool,
}

pub enum Opening {
    Note(Op),
    RelayedReply(Messages),
}

impl Delivery {
    /// Whether a worker may have had it, and stopped half way.
    pub(super) fn may_be_begun(&self) -> bool {
        self.redelivered || ZoneMessage::is_resent(&self.body)
    }
}

impl Sender {
    pub fn trail(&self) -> &[Hop] {
        match self {
            Self::Parent(trail) => trail,
            Self::Caller | Self::Asker(_) => &[],
        }
    }

    /// The zones above, from the top.
    pub fn path(&self) -> Vec<ZoneId> {
        match self {
            Self::Asker(question) => question.path.clone(),
            _ => self.trail().iter().map(|hop| hop.zone).collect(),
        }
    }

    /// The share that the parent has ordered, if the job is for one.
    pub fn ordered_share(&self) -> Option<&OrderedShare> {
        self.trail().last()?.share.as_ref()
    }
}

/// What to say once the casts are safe.
pub struct Answer {
    /// The outcome that it tells of.
    pub position: Position,
    /// The casts were certainly the first, so one that comes back has reached nobody.
    pub is_first: bool,
    /// The instances whose casts came back.
    pub returned: Vec<Name>,
    pub messages: Messages,
}

impl Job {
    pub fn new(delivery: Delivery, body: Bytes, message: Message, arrived_at: Duration) -> Self {
        let parents = match &message.method {
            Method::RunInstance(request) => request.parents.clone(),
            _ => Vec::new(),
        };
        let afresh = !delivery.may_be_begun() && !message.has_unique_id;
        let afresh = afresh || crate::ledger::sabotage::Sabotage::Redelivery.is_on();
        Self {
            // Probation has taken it through the journal already.
            synced: delivery.redelivered,
            delivery,
            arrived_at,
            body,
            sender: Sender::Caller,
            tour: Tour { parents, ..Tour::default() },
            message,
            afresh,
            is_permitted: false,
            failure_noted: false,
            was_enlisted: false,
            held: None,
            probe: None,
            unconfirmed: 0,
            answer: None,
            is_answered: false,
        }
    }

    /// Makes it the job of whoever is at the end of a trail, and of the share that is named there.
    pub fn come_by(&mut self, trail: Vec<Hop>) -> Result<(), &'static str> {
        let Some(hop) = trail.last() else { return Ok(()) };
        if let Some(ordered_share) = &hop.share {
            let Method::RunInstance(request) = &mut self.message.method else {
                return Err("it is an order from another zone, and holds no run_instance");
            };
            ordered_share.narrow(request)?;
            self.message.key = ordered_share.key(&hop.child);
        }
        self.sender = Sender::Parent(trail);
        Ok(())
    }

    /// The place in the whole request of the job's instance at this place.
    pub fn launch_index(&self, at: usize) -> usize {
        self.sender.ordered_share().map_or(at, |ordered_share| ordered_share.indices[at])
    }

    /// The message that puts its delivery in the rejected queue.
    pub fn rejection(&self, cause: String) -> (Destination, Bytes) {
        tracing::error!(request_id = &*self.message.request_id, "rejected a message: {cause}");
        let to = Destination::Rejected {
            delivery: self.delivery.tag,
            cause,
            queue: RejectedQueue::Kept,
            is_forbidden: false,
        };
        (to, self.delivery.body.clone())
    }

    /// About how much its casts hold, since each repeats the request.
    pub fn casting_bytes(&self) -> usize {
        let instances = self.message.method.placing().map_or(0, |(request, _)| request.instances.len());
        instances * self.body.len()
    }
}

/// A `_unique_id` for a message that a request causes. A repeat has the same one, so that receivers
/// that drop duplicates drop it.
pub fn message_id(request: RequestKey, position: Position, what: &str) -> u128 {
    let bytes = [&request.as_u128().to_le_bytes()[..], &position.to_le_bytes(), what.as_bytes()].concat();
    RequestKey::of(&bytes).as_u128()
}
