//! What `nova.conf` says of the services that the scheduler uses. `src/settings/nova_scheduler.rs` reads it.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::bus::{NovaQueues, TransportUrl};
use crate::nova;

/// It has no `Debug`, since it holds passwords.
#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub worker: nova::Settings,
    pub queues: NovaQueues,
    pub placement: Endpoint,
    pub neutron: Endpoint,
    pub notifications: Notifications,
    pub service_down_time: u32,
    pub report_interval: Duration,
    pub rpc_timeout: Duration,
    pub discovery_interval: Option<Duration>,
}

/// One of keystoneauth's sections.
#[derive(Clone, Default, PartialEq)]
pub struct Endpoint {
    pub section: &'static str,
    pub login: Login,
    /// It stands in for the catalog.
    pub url: Option<String>,
    pub service_type: String,
    pub service_name: Option<String>,
    pub region: Option<String>,
    /// The first that the catalog has is used.
    pub interfaces: Vec<String>,
    pub tls: Tls,
    pub timeout: Duration,
}

#[derive(Clone, Default, PartialEq)]
pub enum Login {
    #[default]
    Unset,
    /// The service takes any token, or this one.
    Token(String),
    Keystone {
        auth_url: String,
        /// The `auth` of a request for a token.
        auth: Value,
    },
}

#[derive(Clone, Default, PartialEq)]
pub struct Tls {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub is_insecure: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Notifications {
    /// For each driver that sends messages, whether they have an envelope.
    pub envelopes: Vec<bool>,
    pub is_logged: bool,
    pub url: Option<TransportUrl>,
    /// What follows the `?` of that URL.
    pub query: String,
    /// Each topic, and whether its notifications are versioned.
    pub topics: Vec<(String, bool)>,
}
