//! Finds the request that keeps crashing workers, without blaming those delivered beside it.
//!
//! A redelivered message is counted in the journal before it is read, so the count survives a crash.
//! The first time, it then goes on with the rest. After that it is tried alone, and only such trials
//! count towards its rejection. Reading the count back also shows the worker any outcome that the
//! request had before.

use std::collections::{BTreeMap, VecDeque};

use super::context::Context;
use super::jobs::Jobs;
use super::journal::Waiter;
use super::{Delivery, DeliveryTag, RejectedQueue, intake};
use crate::ledger::{DeliveryNote, Op};
use crate::model::RequestKey;

/// A message that was alone in a worker this many times, and came back each time, is rejected.
const MAX_TRIALS: u8 = 3;

#[derive(Debug, Default)]
pub struct Quarantine {
    /// The messages whose count is on its way through the journal.
    counting: BTreeMap<DeliveryTag, Delivery>,
    awaiting_trial: VecDeque<Delivery>,
    /// The message that is alone in the worker, or is about to be.
    on_trial: Option<DeliveryTag>,
    /// The messages that must wait until the trials are over.
    deferred: VecDeque<Delivery>,
}

impl Quarantine {
    pub fn is_empty(&self) -> bool {
        self.counting.is_empty() && !self.has_trials() && self.deferred.is_empty()
    }

    pub fn admit(&mut self, delivery: Delivery, jobs: &mut Jobs, cx: &mut Context) {
        if delivery.redelivered {
            self.count(delivery, DeliveryNote::Redelivered, cx);
        } else {
            self.accept_in_turn(delivery, jobs, cx);
        }
    }

    pub fn on_counted(&mut self, tag: DeliveryTag, jobs: &mut Jobs, cx: &mut Context) {
        let Some(delivery) = self.counting.remove(&tag) else { return };
        let count = cx.ledger.redelivery_count(RequestKey::of(&delivery.body));
        if self.on_trial != Some(tag) {
            match count.redeliveries {
                ..=1 => self.accept_in_turn(delivery, jobs, cx),
                _ => self.awaiting_trial.push_back(delivery),
            }
        } else if count.trials <= MAX_TRIALS {
            intake::accept(delivery, jobs, cx);
        } else {
            // A zone that waits for it is told nothing, since any of those workers may have cast it.
            let cause =
                format!("it was alone in a worker {MAX_TRIALS} times, and that worker never finished it");
            tracing::error!("rejected a request that may crash workers: {cause}");
            intake::send_to_rejected(delivery, cause, RejectedQueue::Kept, cx);
        }
    }

    /// Opens the next trial once the worker is idle, or lets the others in after the last.
    pub fn advance(&mut self, jobs: &mut Jobs, cx: &mut Context) {
        let is_opening = self.on_trial.is_some_and(|tag| self.counting.contains_key(&tag));
        if self.has_trials() && !is_opening && jobs.allows_trial(cx) {
            self.on_trial = self.awaiting_trial.front().map(|delivery| delivery.tag);
            if let Some(delivery) = self.awaiting_trial.pop_front() {
                self.count(delivery, DeliveryNote::Tried, cx);
            }
        }
        while !self.has_trials()
            && let Some(delivery) = self.deferred.pop_front()
        {
            intake::accept(delivery, jobs, cx);
        }
    }

    fn has_trials(&self) -> bool {
        self.on_trial.is_some() || !self.awaiting_trial.is_empty()
    }

    fn accept_in_turn(&mut self, delivery: Delivery, jobs: &mut Jobs, cx: &mut Context) {
        if self.has_trials() || !self.deferred.is_empty() {
            self.deferred.push_back(delivery);
        } else {
            intake::accept(delivery, jobs, cx);
        }
    }

    fn count(&mut self, delivery: Delivery, note: DeliveryNote, cx: &mut Context) {
        cx.journal
            .append(&Op::Redelivery(RequestKey::of(&delivery.body), note), Waiter::Redelivery(delivery.tag));
        self.counting.insert(delivery.tag, delivery);
    }
}

/// Clears the count of a message that has been dealt with, for the sake of later copies.
pub fn clear_count(delivery: &Delivery, cx: &mut Context) {
    if delivery.redelivered {
        cx.journal
            .append(&Op::Redelivery(RequestKey::of(&delivery.body), DeliveryNote::Finished), Waiter::Nobody);
    }
}
