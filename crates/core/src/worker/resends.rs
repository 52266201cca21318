//! The messages that a queue has refused, and that are to be sent again.
//!
//! A nack says that some queue refused the message, and not that no queue took it. So a cast is sent
//! again to the same host, and never to another.

use std::collections::BTreeMap;
use std::time::Duration;

use super::outbox::Sent;
use super::{DeliveryTag, Destination, RejectedQueue};

/// Each pause is as long as the delivery has waited so far, within these bounds.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// How long a delivery may wait for a full queue, or for held room. The broker's `consumer_timeout` of 30
/// minutes would end the session.
pub const MAX_WAIT: Duration = Duration::from_secs(600);

/// The limit while waiting deliveries take up over half of the prefetch, and so crowd out the others.
const MAX_WAIT_WHEN_CROWDED: Duration = Duration::from_secs(10);

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Resends {
    by_due_time: BTreeMap<Duration, Vec<Sent>>,
    /// The time of the first nack, for each delivery that is still in hand.
    waiting_since: BTreeMap<DeliveryTag, Duration>,
    /// When the next warning about each recipient may be logged.
    quiet_until: BTreeMap<String, Duration>,
}

impl Resends {
    pub fn deadline(&self) -> Option<Duration> {
        self.by_due_time.keys().next().copied()
    }

    pub fn forget(&mut self, tag: DeliveryTag) {
        self.waiting_since.remove(&tag);
    }

    pub fn add(&mut self, tag: DeliveryTag, message: Sent, now: Duration) {
        let since = *self.waiting_since.entry(tag).or_insert(now);
        let pause = (now - since).clamp(MIN_PAUSE, MAX_PAUSE);
        self.by_due_time.entry(now + pause).or_default().push(message);
    }

    pub fn take_due(&mut self, now: Duration) -> Option<Vec<Sent>> {
        self.by_due_time.first_entry().filter(|first| *first.key() <= now).map(|first| first.remove())
    }

    pub fn has(&self, tag: DeliveryTag) -> bool {
        self.waiting_since.contains_key(&tag)
    }

    pub fn is_overdue(&self, tag: DeliveryTag, prefetch: usize, now: Duration) -> bool {
        let is_crowded = self.waiting_since.len() > prefetch / 2;
        let max_wait = if is_crowded { MAX_WAIT_WHEN_CROWDED } else { MAX_WAIT };
        self.waiting_since.get(&tag).is_some_and(|&since| now >= since + max_wait)
    }

    pub fn warn(&mut self, to: &Destination, now: Duration) {
        self.quiet_until.retain(|_, until| now < *until);
        self.quiet_until.entry(recipient(to)).or_insert_with_key(|recipient| {
            tracing::warn!("a queue refused a message for {recipient}; it may be full, or its node down");
            now + WARNING_INTERVAL
        });
    }
}

/// Whether a nacked message for this destination must be sent again.
pub fn must_arrive(to: &Destination) -> bool {
    matches!(
        to,
        Destination::Host { .. }
            | Destination::Child { .. }
            | Destination::Parent { .. }
            | Destination::Rejected { queue: RejectedQueue::Kept, .. }
    )
}

pub fn recipient(to: &Destination) -> String {
    match to {
        Destination::Host { topic, host } => format!("`{topic}.{host}`"),
        Destination::Child { name } | Destination::Question { child: name, .. } => {
            format!("child zone `{name}`")
        }
        Destination::Parent { address } => format!("parent zone `{address}`"),
        Destination::Journal => "the journal".into(),
        Destination::Snapshots => "the snapshots".into(),
        Destination::Archive => "the archive".into(),
        Destination::AllNodes => "all nodes".into(),
        Destination::Results => "a listener to results".into(),
        Destination::Events => "a listener to events".into(),
        Destination::Reply { .. } | Destination::Asker { .. } => "a caller".into(),
        Destination::Rejected { .. } => "the rejected queue".into(),
    }
}
