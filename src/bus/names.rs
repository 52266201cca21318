//! The names of a zone's objects on the broker, which all follow from its topic.

use crate::worker::RejectedQueue;

/// AMQP's limit on a name or a routing key.
pub const MAX_KEY_BYTES: usize = 255;

/// Names derived from a topic add a suffix.
pub const MAX_TOPIC_BYTES: usize = 200;

/// Follows a zone's topic in the keys of its answers.
const ANSWER_MARK: &str = "_answers";

/// `*` and `#` would turn a binding into a wildcard, which takes other services' messages.
pub fn is_routable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

/// The names of a zone's queues, exchanges and keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Names {
    /// The topic exchange that carries requests, casts and results.
    pub control_exchange: String,
    /// The shared queue, and its key on the control exchange.
    pub requests: String,
    /// The queue of parents' questions and operators' calls, and its key on the control exchange.
    pub questions: String,
    /// The queue of children's answers.
    pub answers: String,
    /// The exchange that carries reports.
    pub fanout: String,
    /// The exchange to which nodes publish where accounts have roles. It exists only there.
    pub nodes: String,
    /// The journal stream, and the exchange through which workers append to it.
    pub journal: String,
    /// The snapshot stream, and its exchange.
    pub snapshots: String,
    /// The stream to which workers copy the journal, and its exchange.
    pub archive: String,
    /// The bounded queue of rejected messages, and the exchange for dead letters.
    pub rejected: String,
    /// The queue of rejected messages that must not be dropped.
    pub kept: String,
    /// The queue in which dead letters wait for a worker to sort them into those two.
    pub unsorted: String,
    /// The key of `schedule_result` on the control exchange.
    pub results: String,
    /// The key of `scheduler_event` on the control exchange.
    pub events: String,
}

impl Names {
    pub fn new(control_exchange: &str, topic: &str) -> Self {
        Self {
            control_exchange: control_exchange.to_owned(),
            requests: topic.to_owned(),
            questions: format!("{topic}.questions"),
            answers: format!("{topic}.answers"),
            fanout: format!("{topic}_fanout"),
            nodes: format!("{topic}.nodes"),
            journal: format!("{topic}.journal"),
            snapshots: format!("{topic}.snapshots"),
            archive: format!("{topic}.archive"),
            rejected: format!("{topic}.rejected"),
            kept: format!("{topic}.rejected.kept"),
            unsorted: format!("{topic}.rejected.unsorted"),
            results: format!("{topic}_results"),
            events: format!("{topic}_events"),
        }
    }

    /// The queues and streams that belong to the zone, apart from those of its far links.
    pub fn queues(&self) -> [&str; 9] {
        [
            &self.requests,
            &self.questions,
            &self.answers,
            &self.journal,
            &self.snapshots,
            &self.archive,
            &self.rejected,
            &self.kept,
            &self.unsorted,
        ]
    }

    pub fn streams(&self) -> [&String; 3] {
        [&self.journal, &self.snapshots, &self.archive]
    }

    pub fn rejected_queue(&self, queue: RejectedQueue) -> &str {
        match queue {
            RejectedQueue::Bounded => &self.rejected,
            RejectedQueue::Kept => &self.kept,
        }
    }

    /// Whether it is one of [`Self::queues`], or could belong to a far link.
    pub fn is_own_queue(&self, queue: &str) -> bool {
        let suffix = queue.strip_prefix(&self.requests).unwrap_or_default();
        self.queues().contains(&queue) || suffix.starts_with(".outbox.") || suffix.starts_with(".answers.")
    }

    /// The queue in which orders wait for a child on another broker.
    pub fn outbox(&self, child: &str) -> String {
        format!("{}.outbox.{child}", self.requests)
    }

    /// The key on the control exchange of this zone's answers to a parent.
    pub fn answer_key(&self, address: &str) -> String {
        format!("{}{ANSWER_MARK}.{address}", self.requests)
    }

    /// Whether keys that start with this topic and a dot carry some zone's answers.
    pub fn is_answer_topic(topic: &str) -> bool {
        topic.ends_with(ANSWER_MARK)
    }

    /// The queue in which those answers wait for a parent on another broker.
    pub fn answers_for(&self, address: &str) -> String {
        format!("{}.{address}", self.answers)
    }

    /// A worker's private queue for its children's replies.
    pub fn replies(&self, id: u64) -> String {
        format!("{}.replies.{id:016x}", self.requests)
    }
}
