//! Finds the request that keeps crashing workers, without blaming those delivered beside it.
//!
//! A redelivered message is counted in the journal before it is read, so the count survives a
//! crash. The first time it then goes on with the rest. After that it is tried alone, and only
//! trials count towards its rejection. Reading the count back also shows the worker any outcome
//! that the request had before.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::scribe::Waiter;
use super::{Delivery, DeliveryTag, RejectedQueue, Worker};
use crate::ledger::{DeliveryNote, Op};
use crate::model::RequestKey;

/// A message that was alone in a worker this many times, and came back each time, is rejected.
const MAX_TRIALS: u8 = 3;

#[derive(Debug, Default)]
pub struct Probation {
    /// Messages whose remark is on its way through the journal.
    noted: BTreeMap<DeliveryTag, Delivery>,
    awaiting_trial: VecDeque<Delivery>,
    /// From the remark that opens a trial until its message is dealt with.
    on_trial: Option<DeliveryTag>,
    /// Messages that must wait until the trials are over.
    deferred: VecDeque<Delivery>,
}

impl Probation {
    pub fn is_empty(&self) -> bool {
        self.noted.is_empty() && !self.is_sitting() && self.deferred.is_empty()
    }

    fn is_sitting(&self) -> bool {
        self.on_trial.is_some() || !self.awaiting_trial.is_empty()
    }
}

impl Worker {
    pub(super) fn screen(&mut self, delivery: Delivery, now: Duration) {
        if delivery.redelivered {
            self.remark(&delivery, DeliveryNote::Redelivered, Waiter::Redelivery(delivery.tag));
            self.probation.noted.insert(delivery.tag, delivery);
        } else {
            self.admit_in_turn(delivery, now);
        }
    }

    /// Goes on with a message, now that the ledger has counted it.
    pub(super) fn judge_suspect(&mut self, tag: DeliveryTag, now: Duration) {
        let Some(delivery) = self.probation.noted.remove(&tag) else { return };
        let redelivery_count = self.ledger.redelivery_count(RequestKey::of(&delivery.body));
        if self.probation.on_trial != Some(tag) {
            match redelivery_count.redeliveries {
                ..=1 => self.admit_in_turn(delivery, now),
                _ => self.probation.awaiting_trial.push_back(delivery),
            }
        } else if redelivery_count.trials <= MAX_TRIALS {
            self.take_request(delivery, now);
        } else {
            // Nothing can be concluded for a zone that waits: any of those workers may have cast it.
            let cause =
                format!("it was alone in a worker {MAX_TRIALS} times, and that worker never finished it");
            tracing::error!("rejected a request that may crash workers: {cause}");
            self.send_to_rejected(delivery, cause, RejectedQueue::Kept);
        }
    }

    /// Opens the next trial once the worker is idle, or lets the others in after the last.
    pub(super) fn hold_trials(&mut self, now: Duration) {
        let is_idle = self.is_idle();
        let probation = &mut self.probation;
        if is_idle && probation.on_trial.is_none_or(|tag| !probation.noted.contains_key(&tag)) {
            probation.on_trial = probation.awaiting_trial.front().map(|delivery| delivery.tag);
            if let Some(delivery) = probation.awaiting_trial.pop_front() {
                self.remark(&delivery, DeliveryNote::Tried, Waiter::Redelivery(delivery.tag));
                self.probation.noted.insert(delivery.tag, delivery);
            }
        }
        while !self.probation.is_sitting()
            && let Some(delivery) = self.probation.deferred.pop_front()
        {
            self.take_request(delivery, now);
        }
    }

    /// Clears the count of a message that has been dealt with, for the sake of later copies.
    pub(super) fn acquit(&mut self, delivery: &Delivery) {
        if delivery.redelivered {
            self.remark(delivery, DeliveryNote::Finished, Waiter::Nobody);
        }
    }

    fn admit_in_turn(&mut self, delivery: Delivery, now: Duration) {
        match self.probation.is_sitting() || !self.probation.deferred.is_empty() {
            true => self.probation.deferred.push_back(delivery),
            false => self.take_request(delivery, now),
        }
    }

    fn remark(&mut self, delivery: &Delivery, remark: DeliveryNote, waiter: Waiter) {
        self.scribe.append(&Op::Redelivery(RequestKey::of(&delivery.body), remark), waiter);
    }
}
