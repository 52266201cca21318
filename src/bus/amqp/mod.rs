//! The bus on RabbitMQ, through lapin.

mod children;
mod client;
mod connector;
mod dead_letters;
mod declarer;
mod examiner;
mod failure;
mod far;
mod greeting;
mod journal;
mod nova_queues;
mod publisher;
mod questions;
mod race;
mod redeclarer;
mod rejected;
mod requests;
mod review;
mod rpc;
mod sanitize;
mod senders;
mod session;
mod shared_publisher;
mod shovel;
mod snapshots;
mod socket;
mod sole_consumer;
#[cfg(test)]
mod tests;
mod topology;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use deadpool::managed::Pool;
use lapin::{BasicProperties, types::ShortString};
use tokio::sync::{OnceCell, watch};

use super::{Bus, DEFAULT_TOPIC, Error, Links, Names, NovaQueues, RabbitSettings, Settings};
use client::{AmqpClient, IfAbsent};
use connector::Connector;
pub use declarer::Depth;
pub use examiner::{Difference, Examiner, HostQueue, Likeness};
pub use review::{Rejected, Review};
pub use rpc::{RpcClient, RpcError};
use session::AmqpSession;
use topology::Topology;

/// How long a broker may take over a round of declarations. A new stream needs an election.
const DECLARE_TIMEOUT: Duration = Duration::from_secs(15);

/// AMQP's `delivery_mode` for a message that is written to disk.
const PERSISTENT: u8 = 2;

/// AMQP's `delivery_mode` for a message that is kept only in memory.
const TRANSIENT: u8 = 1;

/// One zone on a RabbitMQ broker or cluster. Use it inside a multi-threaded tokio runtime, on whose
/// threads the heartbeats run.
pub struct AmqpBus {
    /// Clients share these connections. A session opens its own, which end with it.
    pool: Pool<Connector>,
    topic: String,
    /// Each session and client keeps the one that it started with.
    topology: watch::Sender<Arc<Topology>>,
    prefetch: u16,
    /// Once it is known, the zone that stands in for nova-scheduler, if that is to be used in place of `topic`.
    nova_zone: OnceCell<Option<&'static str>>,
    /// The command was given Nova's configuration, so it means no other zone.
    is_for_nova: bool,
}

impl AmqpBus {
    /// Reads the TLS files, without connecting. The settings must have passed their checks.
    pub fn new(settings: &Settings, rabbit: &RabbitSettings) -> Result<Self, Error> {
        let connector = Connector::new(&settings.transport_url, rabbit)?;
        Ok(Self {
            pool: Pool::builder(connector).build().expect("a pool without timeouts needs no runtime"),
            topic: settings.scheduler_topic.clone(),
            topology: watch::Sender::new(Arc::new(Topology::new(settings, rabbit))),
            prefetch: rabbit.prefetch(),
            nova_zone: OnceCell::new_with(Some(None)),
            is_for_nova: false,
        })
    }

    /// Has the zone's workers take Nova's calls and casts too.
    pub fn serving_nova(self, queues: &NovaQueues) -> Self {
        self.topology.send_replace(Arc::new(self.topology().serving_nova(queues)));
        self
    }

    /// Under Nova the default topic is Nova's own queue. A command that names no other then means the zone that
    /// serves it, and must declare nothing of its own beside Nova's.
    pub fn or_nova_zone(self, is_for_nova: bool) -> Self {
        let may_be = is_for_nova || self.topic == DEFAULT_TOPIC;
        if may_be { Self { nova_zone: OnceCell::new(), is_for_nova, ..self } } else { self }
    }

    /// It is known once the broker has been reached.
    pub fn is_nova_zone(&self) -> bool {
        self.is_for_nova || matches!(self.nova_zone.get(), Some(Some(_)))
    }

    async fn find_topology(&self) -> Result<Arc<Topology>, Error> {
        let find = async || {
            let connection = client::borrow(&self.pool).await?;
            if !self.is_for_nova && self.topology().may_exist(&connection).await {
                return Ok(None);
            }
            let zone = Topology::find_nova_zone(&connection).await;
            if let Some(zone) = zone {
                self.topology.send_replace(Arc::new(self.topology().renamed(zone)));
            }
            Ok::<_, Error>(zone)
        };
        self.nova_zone.get_or_try_init(find).await?;
        Ok(self.topology())
    }

    /// Adds the links of a zone that has children.
    pub fn with_links(self, links: &Links) -> Result<Self, Error> {
        self.relinker(links)?();
        Ok(self)
    }

    /// Checks other links, and returns what puts them in force from the next session on.
    pub fn relinker(&self, links: &Links) -> Result<impl FnOnce() + Send + use<>, Error> {
        let (linked, in_force) = (self.topology().with_links(links)?, self.topology.clone());
        Ok(move || drop(in_force.send_replace(Arc::new(linked))))
    }

    /// Makes one attempt to connect, whether or not the zone exists.
    pub async fn examiner(&self) -> Result<Examiner, Error> {
        Ok(Examiner { topology: self.find_topology().await?, connection: client::borrow(&self.pool).await? })
    }

    /// The version of the first member that gives one.
    pub async fn broker_version(&self) -> Option<String> {
        self.pool.manager().broker_version().await
    }

    fn topology(&self) -> Arc<Topology> {
        self.topology.borrow().clone()
    }
}

impl Bus for AmqpBus {
    type Session = AmqpSession;
    type Client = AmqpClient;

    fn topic(&self) -> &str {
        self.nova_zone.get().copied().flatten().unwrap_or(&self.topic)
    }

    async fn session(&self) -> Result<AmqpSession, Error> {
        let topology = self.find_topology().await?;
        let connections = self.pool.manager().connect_pair("zonecast worker").await?;
        in_time(AmqpSession::open(connections, topology, self.prefetch)).await
    }

    async fn client(&self) -> Result<AmqpClient, Error> {
        AmqpClient::open(self.pool.clone(), self.find_topology().await?, IfAbsent::Declare).await
    }

    async fn visitor(&self) -> Result<AmqpClient, Error> {
        AmqpClient::open(self.pool.clone(), self.find_topology().await?, IfAbsent::Fail).await
    }
}

async fn in_time<T>(declarations: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(DECLARE_TIMEOUT, declarations).await.unwrap_or_else(|_| {
        Err(Error::Unavailable(format!("the broker left a declaration unanswered for {DECLARE_TIMEOUT:?}")))
    })
}

/// The properties that every generation of OpenStack's RPC expects.
fn json_properties() -> BasicProperties {
    BasicProperties::default()
        .with_content_type("application/json".into())
        .with_content_encoding("utf-8".into())
        .with_delivery_mode(PERSISTENT)
        .with_priority(0)
}

/// The properties of what enters the journal. Workers and `zonecast doctor` read the time, to compare clocks.
fn stamped_properties() -> BasicProperties {
    json_properties().with_timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
}

fn transient_properties() -> BasicProperties {
    json_properties().with_delivery_mode(TRANSIENT)
}

/// The key and queue of a host, unless that is longer than AMQP allows, or would pass for the
/// answer of a child zone.
fn host_key(topic: &str, host: &str) -> Option<ShortString> {
    ShortString::try_new([topic, host].join(".")).ok().filter(|_| !Names::is_answer_topic(topic))
}
