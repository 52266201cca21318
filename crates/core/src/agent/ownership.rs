//! Keeps a host that was declared down from running guests that have been placed elsewhere since.
//!
//! After any time out of touch, the agent asks a worker about each of its guests, and neither lists
//! nor touches one before the answer. That comes through the host's queue, and so after every cast
//! that had waited there. The guests that those bring are asked about in turn. A guest may also be
//! placed elsewhere between the answer and the report that lists it again, so one more question
//! follows that report, and each later one until the zone has had one. The answer also says which casts are
//! void, because they are older than the `host down`.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use tracing::warn;

use crate::model::Name;
use crate::wire::Place;
use crate::wire::node::{MAX_CHECKED, NodeCall};

/// A question waits for a worker in a durable queue, so it is repeated seldom, and ever more so.
const FIRST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);

/// After this many intervals without a report, as when the process was frozen, the agent is out of touch.
const INTERVALS_MISSED: u32 = 3;

#[derive(Default)]
pub struct Ownership {
    /// When the agent last reported or was answered, unless it has had no answer since it connected.
    in_touch_at: Option<Duration>,
    /// Nothing is done to these guests, and nothing is reported while there are any.
    unverified: BTreeSet<Name>,
    /// These guests are checked once more after the next report.
    unlisted: BTreeSet<Name>,
    /// These guests are to be asked about, but hold nothing up.
    to_recheck: BTreeSet<Name>,
    question: Option<Question>,
    /// By the last answer, the claims behind all earlier casts have ended.
    void_before: Place,
}

pub struct Question {
    number: u64,
    pub instances: Vec<Name>,
    /// The journal must have come this far, or it is not the one that the agent knew.
    pub newest: Place,
    timeout: Duration,
    repeat_at: Duration,
}

impl Ownership {
    pub fn unverified(guests: BTreeSet<Name>) -> Self {
        Self { unverified: guests, ..Self::default() }
    }

    pub fn is_out_of_touch(&self, now: Duration, report_interval: Duration) -> bool {
        self.in_touch_at.is_some_and(|at| now > at + report_interval * INTERVALS_MISSED)
    }

    pub fn is_verified(&self, instance: &str) -> bool {
        !self.unverified.contains(instance)
    }

    /// Whether a worker has been asked about a guest, or is about to be.
    pub fn is_in_question(&self, instance: &str) -> bool {
        self.unverified.contains(instance) || self.to_recheck.contains(instance)
    }

    pub fn is_void(&self, place: Place) -> bool {
        place < self.void_before
    }

    pub fn allows_reports(&self) -> bool {
        self.unverified.is_empty()
    }

    pub fn on_admit(&mut self, instance: &Name) {
        if self.in_touch_at.is_none() {
            self.unverified.insert(instance.clone());
        }
    }

    pub fn on_report(&mut self, now: Duration) {
        self.in_touch_at = self.in_touch_at.and(Some(now));
        self.to_recheck.append(&mut self.unlisted);
    }

    pub fn recheck(&mut self, instance: Name) {
        self.to_recheck.insert(instance);
    }

    pub fn recheck_after_report(&mut self, instance: Name) {
        self.unlisted.insert(instance);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.question.as_ref().map(|question| question.repeat_at)
    }

    pub fn is_question_due(&self, now: Duration) -> bool {
        match &self.question {
            Some(question) => question.repeat_at <= now,
            None => self.in_touch_at.is_none() || !self.unverified.is_empty() || !self.to_recheck.is_empty(),
        }
    }

    /// Repeats the open question, or else asks a new one with this number and newest place.
    pub fn ask(
        &mut self,
        host: &Name,
        number_and_place: impl FnOnce() -> (u64, Place),
        now: Duration,
    ) -> Bytes {
        let question = match self.question.take() {
            Some(question) => {
                warn!("no worker has answered, so the node waits; is one running?");
                let timeout = MAX_TIMEOUT.min(question.timeout * 2);
                Question { timeout, repeat_at: now + timeout, ..question }
            }
            None => {
                let (number, newest) = number_and_place();
                let instances = self.unverified.union(&self.to_recheck).take(MAX_CHECKED).cloned().collect();
                Question { number, instances, newest, timeout: FIRST_TIMEOUT, repeat_at: now + FIRST_TIMEOUT }
            }
        };
        let Question { number, instances, .. } = self.question.insert(question);
        let call =
            NodeCall::CheckInstances { host: host.clone(), question: *number, instances: instances.clone() };
        call.to_text().into()
    }

    /// Closes the open question, if the answer has its number.
    pub fn on_answer(&mut self, number: u64, void_before: Place, now: Duration) -> Option<Question> {
        let question = self.question.take_if(|question| question.number == number)?;
        self.in_touch_at = Some(now);
        self.void_before = void_before;
        Some(question)
    }

    /// Notes that a worker has answered for a guest, and returns whether it was unverified.
    pub fn verify(&mut self, instance: &str) -> bool {
        self.to_recheck.remove(instance);
        self.unverified.remove(instance)
    }
}
