//! The options of the transport, under the names that Nova and oslo.messaging give them.

use std::{num::NonZeroU16, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{Names, TransportUrl};

/// The `scheduler_topic` of a zone that names none.
pub const DEFAULT_TOPIC: &str = "scheduler";

/// The broker, and the zone's objects on it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// `amqp://`, `amqps://` or `rabbit://`, then one or more `user:password@host:port` between commas, then
    /// `/vhost`. The account defaults to `guest`. In a password, write `/` as `%2F`, `,` as `%2C`, `?` as
    /// `%3F` and `%` as `%25`.
    pub transport_url: TransportUrl,
    /// The topic exchange that carries requests, casts to hosts and results. Up to 200 letters, digits, `-`,
    /// `_`, `.` and `:`.
    pub control_exchange: String,
    /// The queue that workers share. The zone's other queues and exchanges are named after it. Up to 200
    /// letters, digits, `-`, `_`, `.` and `:`.
    pub scheduler_topic: String,
    /// The [size](configuring.md#the-size-of-the-journal) past which the broker trims the journal. It applies
    /// when the stream is first declared. At least 1.
    pub journal_max_mb: u32,
    /// The same limit for the stream of snapshots. At least 1.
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

/// How RabbitMQ is used, on the children's brokers too. The first four options apply only to queues and
/// exchanges that do not exist yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RabbitSettings {
    /// The control exchange and the shared queue outlive a restart of the broker. oslo.messaging's default is
    /// false, so set it to true in its clients.
    pub amqp_durable_queues: bool,
    /// The control exchange and the shared queue go away with their last user.
    pub amqp_auto_delete: bool,
    /// The queues of the zone and of its agents are quorum queues, which [a cluster](deploying.md#a-cluster)
    /// needs. Unset means true, unless the two options above make queues transient or auto-delete. Classic
    /// queues are faster on a lone broker.
    pub rabbit_quorum_queue: Option<bool>,
    /// The fanout exchange is durable, as oslo.messaging declares it under this option.
    pub rabbit_transient_quorum_queue: bool,
    /// How many requests a worker may have in hand. 0 means the default. It bounds a parent's questions too:
    /// a zone that holds this many for a slow child of its own answers no others, and may be marked offline
    /// meanwhile.
    pub rabbit_qos_prefetch_count: u16,
    /// Seconds of silence after which a connection counts as dead, at the latest. 0 leaves it to the broker.
    /// An agent waits no longer than half of `service_down_time`, or 5 if that is more.
    pub heartbeat_timeout_threshold: u16,
    /// Uses TLS even if the URL does not start with `amqps://`.
    pub ssl: bool,
    /// A PEM file of authorities to trust besides the system's.
    pub ssl_ca_file: Option<PathBuf>,
    /// A PEM file with the client's certificate.
    pub ssl_cert_file: Option<PathBuf>,
    /// A PEM file with that certificate's key, unencrypted.
    pub ssl_key_file: Option<PathBuf>,
    /// `EXTERNAL` logs in by the [client's certificate](security.md#tls); `PLAIN` and `AMQPLAIN` by the URL's
    /// password.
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
    /// As in oslo.messaging, the query of another broker's URL overrides how TLS is spoken to it.
    pub(crate) fn with_query(&self, query: &str) -> Self {
        let mut own = self.clone();
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let path = (!value.is_empty()).then(|| PathBuf::from(&*value));
            match &*key {
                "ssl" => own.ssl = crate::model::flag(&value).unwrap_or(own.ssl),
                "ssl_ca_file" => own.ssl_ca_file = path,
                "ssl_cert_file" => own.ssl_cert_file = path,
                "ssl_key_file" => own.ssl_key_file = path,
                _ => {}
            }
        }
        own
    }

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
