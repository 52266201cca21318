//! The names of a zone's objects on the broker, which all follow from its topic.

/// The names of a zone's queues, exchanges and keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Names {
    /// The topic exchange that carries requests, casts and results.
    pub control_exchange: String,
    /// The shared queue, and its key on the control exchange.
    pub requests: String,
    /// The exchange that carries reports.
    pub fanout: String,
    /// The journal stream, and the exchange through which workers append to it.
    pub journal: String,
    /// The snapshot stream, and its exchange.
    pub snapshots: String,
    /// The queue of unreadable messages, and its exchange.
    pub rejected: String,
    /// The key of `schedule_result` on the control exchange.
    pub results: String,
}

impl Names {
    pub fn new(control_exchange: &str, topic: &str) -> Self {
        Self {
            control_exchange: control_exchange.to_owned(),
            requests: topic.to_owned(),
            fanout: format!("{topic}_fanout"),
            journal: format!("{topic}.journal"),
            snapshots: format!("{topic}.snapshots"),
            rejected: format!("{topic}.rejected"),
            results: format!("{topic}_results"),
        }
    }

    /// The queues and streams that belong to the zone.
    pub fn queues(&self) -> [&str; 4] {
        [&self.requests, &self.journal, &self.snapshots, &self.rejected]
    }
}
