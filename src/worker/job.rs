//! One request in a worker's hands, from its delivery to its acknowledgement.

use bytes::Bytes;

use super::{Delivery, Destination};
use crate::ledger::Position;
use crate::model::{Name, RequestKey};
use crate::plan::Plan;
use crate::wire::Message;

/// Counts a worker's requests in order of arrival.
pub type JobId = u64;

pub struct Job {
    /// Its body holds the request's secrets, which go nowhere else but into the casts.
    pub delivery: Delivery,
    pub message: Message,
    /// Nothing says that it was seen before, so an ended outcome under its key is another request's.
    pub afresh: bool,
    /// The ledger is known to hold all that the journal did when the request arrived.
    pub synced: bool,
    /// The journal has been told of the failed build behind this reschedule.
    pub failure_noted: bool,
    /// The plan that the planner holds while its decision is in flight.
    pub held: Option<Plan>,
    /// Its publications that the broker has yet to confirm.
    pub unconfirmed: usize,
    /// Waits here while its casts are out.
    pub answer: Option<Answer>,
    /// Its last messages have been sent.
    pub is_answered: bool,
}

/// What to say once the casts are safe.
pub struct Answer {
    /// The outcome that it tells of.
    pub position: Position,
    /// The casts were certainly the first, so one that comes back has reached nobody.
    pub is_first: bool,
    /// The instances whose casts came back.
    pub returned: Vec<Name>,
    pub messages: Vec<(Destination, Bytes)>,
}

impl Job {
    pub fn new(delivery: Delivery, message: Message) -> Self {
        let afresh = !delivery.redelivered && !message.has_unique_id;
        #[cfg(test)]
        let afresh = afresh || crate::ledger::sabotage::Sabotage::Redelivery.is_on();
        Self {
            // Probation has taken it through the journal already.
            synced: delivery.redelivered,
            delivery,
            message,
            afresh,
            failure_noted: false,
            held: None,
            unconfirmed: 0,
            answer: None,
            is_answered: false,
        }
    }

    /// About how much its casts hold, since each repeats the request.
    pub fn casting_bytes(&self) -> usize {
        let instances = self.message.method.placing().map_or(0, |(request, _)| request.instances.len());
        instances * self.delivery.body.len()
    }
}

/// A `_unique_id` for a message that a request causes. A repeat has the same one, so that receivers
/// that drop duplicates drop it.
pub fn message_id(request: RequestKey, position: Position, what: &str) -> u128 {
    let bytes = [&request.as_u128().to_le_bytes()[..], &position.to_le_bytes(), what.as_bytes()].concat();
    RequestKey::of(&bytes).as_u128()
}
