//! The options of the transport, under the names that Nova and oslo.messaging give them.

use std::{num::NonZeroU16, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{Names, TransportUrl};

/// The `scheduler_topic` of a zone that names none.
pub const DEFAULT_TOPIC: &str = "scheduler";

/// The transport's part of `[DEFAULT]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Where the broker is, and whom to log in as.
    pub transport_url: TransportUrl,
    /// The topic exchange that carries requests, casts and results.
    pub control_exchange: String,
    /// The shared queue, from which the zone's other objects take their names.
    pub scheduler_topic: String,
    /// The size past which the broker trims the journal, if zonecast declares it.
    pub journal_max_mb: u32,
    /// The same for the stream of snapshots.
    pub snapshots_max_mb: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            transport_url: TransportUrl::default(),
            control_exchange: "nova".to_owned(),
            scheduler_topic: DEFAULT_TOPIC.to_owned(),
            journal_max_mb: 1024,
            snapshots_max_mb: 1024,
        }
    }
}

impl Settings {
    /// The names of the zone's objects.
    pub(crate) fn names(&self) -> Names {
        Names::new(&self.control_exchange, &self.scheduler_topic)
    }
}

/// `[oslo_messaging_rabbit]`. The flags apply only to objects that do not exist yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RabbitSettings {
    /// Makes the control exchange and the shared queue outlive a restart of the broker.
    pub amqp_durable_queues: bool,
    /// Makes the control exchange and the shared queue go away with their last user.
    pub amqp_auto_delete: bool,
    /// Makes the queues of the zone and of its hosts quorum queues, which are always durable.
    pub rabbit_quorum_queue: Option<bool>,
    /// Makes the fanout exchange durable, as oslo.messaging does under this option.
    pub rabbit_transient_quorum_queue: bool,
    /// How many requests a worker may have in hand. Nova's 0, for no limit, picks the default.
    pub rabbit_qos_prefetch_count: u16,
    /// Seconds of silence after which a connection counts as dead. 0 leaves it to the broker.
    pub heartbeat_timeout_threshold: u16,
    /// Uses TLS even if the URL does not start with `amqps://`.
    pub ssl: bool,
    /// A PEM file of authorities to trust besides the system's.
    pub ssl_ca_file: Option<PathBuf>,
    /// A PEM file with the client's certificate.
    pub ssl_cert_file: Option<PathBuf>,
    /// A PEM file with that certificate's key, unencrypted.
    pub ssl_key_file: Option<PathBuf>,
    /// `EXTERNAL` logs in by the client's certificate; `PLAIN` and `AMQPLAIN` by the URL's password.
    pub rabbit_login_method: String,
}

/// Enough to fill the pipeline, and few enough that other workers get their share of a burst.
const DEFAULT_PREFETCH: u16 = 256;

/// With less, a busy broker would pass for a dead one.
const MIN_NODE_HEARTBEAT_SECONDS: u16 = 5;

impl Default for RabbitSettings {
    fn default() -> Self {
        Self {
            amqp_durable_queues: true,
            amqp_auto_delete: false,
            rabbit_quorum_queue: None,
            rabbit_transient_quorum_queue: false,
            rabbit_qos_prefetch_count: DEFAULT_PREFETCH,
            heartbeat_timeout_threshold: 60,
            ssl: false,
            ssl_ca_file: None,
            ssl_cert_file: None,
            ssl_key_file: None,
            rabbit_login_method: "PLAIN".to_owned(),
        }
    }
}

impl RabbitSettings {
    /// Has a node leave a frozen member of the cluster in time to report through another.
    pub(crate) fn fail_over_within(&mut self, service_down_seconds: u32) {
        let most =
            u16::try_from(service_down_seconds / 2).unwrap_or(u16::MAX).max(MIN_NODE_HEARTBEAT_SECONDS);
        if !(1..=most).contains(&self.heartbeat_timeout_threshold) {
            self.heartbeat_timeout_threshold = most;
        }
    }

    /// AMQP does not tell a cluster from a lone broker, and one address may stand for many members.
    /// So queues are replicated unless the settings ask for what a quorum queue cannot be.
    pub(crate) fn uses_quorum_queues(&self) -> bool {
        self.rabbit_quorum_queue.unwrap_or(self.amqp_durable_queues && !self.amqp_auto_delete)
    }

    /// The limit on requests in hand. Without one, a worker would take a whole backlog into memory.
    pub(crate) fn prefetch(&self) -> u16 {
        NonZeroU16::new(self.rabbit_qos_prefetch_count).map_or(DEFAULT_PREFETCH, NonZeroU16::get)
    }
}
