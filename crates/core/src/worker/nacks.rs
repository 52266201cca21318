//! What a worker does about a nack, which concerns one message and ends no session.
//!
//! A nack says that some queue refused the message, and not that no queue took it. So a cast is sent
//! again to the same host, and never to another.

use std::collections::BTreeMap;
use std::time::Duration;

use super::job::JobId;
use super::outbox::{Owner, Sent};
use super::{DeliveryTag, Destination, RejectedQueue, Worker};
use crate::ledger::{Intent, Slot};
use crate::model::Name;
use crate::wire::Method;
use crate::wire::node::NodeCall;

/// Each pause is as long as the delivery has waited so far, within these bounds.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// How long a delivery may wait for a full queue. The broker's `consumer_timeout` of 30 minutes would
/// end the session.
const PATIENCE: Duration = Duration::from_secs(600);

/// The same while waiting deliveries take up over half of the prefetch, and so crowd out the others.
const PATIENCE_WHEN_CROWDED: Duration = Duration::from_secs(10);

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// The nacked messages of one session that are to be sent again.
#[derive(Default)]
pub struct Resends {
    by_due_time: BTreeMap<Duration, Vec<Sent>>,
    /// The time of the first nack, for each delivery that is still in hand.
    waiting_since: BTreeMap<DeliveryTag, Duration>,
    /// When each recipient that was warned of may next be.
    quiet_until: BTreeMap<String, Duration>,
}

impl Resends {
    pub fn deadline(&self) -> Option<Duration> {
        self.by_due_time.keys().next().copied()
    }

    pub fn forget(&mut self, tag: DeliveryTag) {
        self.waiting_since.remove(&tag);
    }

    fn add(&mut self, tag: DeliveryTag, message: Sent, now: Duration) {
        let since = *self.waiting_since.entry(tag).or_insert(now);
        let pause = (now - since).clamp(MIN_PAUSE, MAX_PAUSE);
        self.by_due_time.entry(now + pause).or_default().push(message);
    }

    fn take_due(&mut self, now: Duration) -> Option<Vec<Sent>> {
        self.by_due_time.first_entry().filter(|first| *first.key() <= now).map(|first| first.remove())
    }

    fn has(&self, tag: DeliveryTag) -> bool {
        self.waiting_since.contains_key(&tag)
    }

    fn is_overdue(&self, tag: DeliveryTag, prefetch: usize, now: Duration) -> bool {
        let is_crowded = self.waiting_since.len() > prefetch / 2;
        let patience = if is_crowded { PATIENCE_WHEN_CROWDED } else { PATIENCE };
        self.waiting_since.get(&tag).is_some_and(|&since| now >= since + patience)
    }

    fn warn(&mut self, to: &Destination, now: Duration) {
        self.quiet_until.retain(|_, until| now < *until);
        self.quiet_until.entry(recipient(to)).or_insert_with_key(|recipient| {
            tracing::warn!("a queue refused a message for {recipient}; it may be full, or its node down");
            now + WARNING_INTERVAL
        });
    }
}

impl Worker {
    /// Tells it how many requests its session may have in hand.
    pub fn set_prefetch(&mut self, prefetch: usize) {
        self.prefetch = prefetch;
    }

    pub(super) fn on_nack(&mut self, message: Sent, now: Duration) {
        self.resends.warn(&message.to, now);
        let must_arrive = matches!(
            message.to,
            Destination::Host { .. }
                | Destination::Child { .. }
                | Destination::Parent { .. }
                | Destination::Rejected { queue: RejectedQueue::Kept, .. }
        );
        match message.owner {
            // The leader casts it again at the next tick.
            Owner::Errand(position) => self.errand_confirmed(position, true),
            Owner::Cast { job, .. } | Owner::Answer(job) if must_arrive => self.hold_job(job, message, now),
            Owner::Rejection(tag) if must_arrive => self.resends.add(tag, message, now),
            // A listener's full queue is its own affair, and the other listeners have the message.
            // Whether the journal has a record shows when it is read back.
            owner => self.confirmed(owner, false, now),
        }
    }

    pub(super) fn resend_due(&mut self, now: Duration) {
        while let Some(messages) = self.resends.take_due(now) {
            for message in messages {
                match &message.owner {
                    Owner::Cast { job, instance } if !self.is_cast_needed(*job, instance) => {
                        self.cast_confirmed(*job, None);
                    }
                    _ => self.outbox.resend(message),
                }
            }
        }
    }

    /// Whether it has nothing in hand but what waits for a full queue, which may take minutes.
    pub(super) fn is_idle(&self) -> bool {
        self.jobs.values().all(|job| self.resends.has(job.delivery.tag)) && !self.outbox.is_rejecting()
    }

    fn hold_job(&mut self, id: JobId, message: Sent, now: Duration) {
        let Some(job) = self.jobs.get(&id) else { return };
        if matches!(job.message.method, Method::Node(NodeCall::CheckInstances { .. })) {
            // The node asks again.
            return self.answer_confirmed(id, false);
        }
        let delivery = job.delivery.clone();
        let is_rejection = matches!(message.to, Destination::Rejected { .. });
        if !is_rejection && self.resends.is_overdue(delivery.tag, self.prefetch, now) {
            return self.reject_job(id, &message);
        }
        if !self.resends.has(delivery.tag) {
            // It has got this far without a crash, so a restart while it waits must count as no trial.
            self.acquit(&delivery);
        }
        self.resends.add(delivery.tag, message, now);
    }

    /// Its claims stand, so that `rejected retry` repeats the same casts and orders.
    fn reject_job(&mut self, id: JobId, message: &Sent) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let cause = format!("a queue kept refusing its message for {}", recipient(&message.to));
        if matches!(message.owner, Owner::Answer(_)) {
            self.stats.rejected += 1;
            let (to, body) = job.rejection(cause);
            return self.outbox.publish(to, body, Some(Owner::Answer(id)));
        }
        let mut answer = job.answer.take().expect("a job with casts out has its answer ready");
        if !matches!(answer.messages[..], [(Destination::Rejected { .. }, _)]) {
            self.stats.rejected += 1;
            answer.messages = vec![job.rejection(cause)];
        }
        job.answer = Some(answer);
        // If another of its casts came back, the job is planned again, and this one must go with the new ones.
        job.tour.owes_casts = true;
        self.cast_confirmed(id, None);
    }

    /// False once the claim has ended, or the host has shown that it got the cast after all.
    fn is_cast_needed(&self, id: JobId, instance: &Name) -> bool {
        let ledger = &self.ledger;
        let Some(outcome) = self.jobs.get(&id).and_then(|job| ledger.outcome(job.message.key)) else {
            return true;
        };
        let is_built = |slot: &Slot| {
            outcome.intent == Intent::Build
                && ledger.host(slot.host).guest(instance).is_some_and(|guest| guest.confirmed)
        };
        let mut slots = outcome.slots.iter().filter(|slot| slot.instance == *instance);
        slots.any(|slot| ledger.warrants(outcome, slot) && !is_built(slot))
    }
}

fn recipient(to: &Destination) -> String {
    match to {
        Destination::Host { topic, host } => format!("`{topic}.{host}`"),
        Destination::Child { name } | Destination::Question { child: name, .. } => {
            format!("child zone `{name}`")
        }
        Destination::Parent { address } => format!("parent zone `{address}`"),
        Destination::Journal => "the journal".into(),
        Destination::Snapshots => "the snapshots".into(),
        Destination::AllNodes => "all nodes".into(),
        Destination::Results => "a listener to results".into(),
        Destination::Events => "a listener to events".into(),
        Destination::Reply { .. } | Destination::Asker { .. } => "a caller".into(),
        Destination::Rejected { .. } => "the rejected queue".into(),
    }
}
