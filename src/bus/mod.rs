//! The transport: what a worker and its peers need of a broker, whether real or in memory.

mod amqp;
mod links;
mod memory;
mod names;
mod nova;
mod settings;
mod url;

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::worker::{Command, Input};
pub use amqp::{
    AmqpBus, Depth, Difference, Examiner, HostQueue, Likeness, Rejected, Review, RpcClient, RpcError,
};
pub use links::{Link, Links};
pub use memory::MemoryBus;
pub use names::{MAX_KEY_BYTES, MAX_TOPIC_BYTES, Names, is_routable};
pub use nova::{NOVA_ZONE, NovaQueues, SHADOW_ZONE};
pub use settings::{DEFAULT_TOPIC, RabbitSettings, Settings};
pub use url::TransportUrl;

/// Why a bus could not be reached, or a session on it ended. No message holds a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Trying again may help: the broker is down or restarting, or something on it was deleted.
    #[error("{0}")]
    Unavailable(String),
    /// Someone must change a setting or the broker first. The message names the cure.
    #[error("{0}")]
    Misconfigured(String),
    /// A client's message found no queue, or a full one. The client can send it again later.
    #[error("{0}")]
    NotTaken(String),
}

impl Error {
    fn no_child(name: &str) -> Self {
        Self::Unavailable(format!("there is no link to a child zone `{}`", name.escape_debug()))
    }
}

/// How many messages wait in each [`crate::worker::RejectedQueue`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct RejectedDepth {
    pub bounded: u32,
    pub kept: u32,
}

/// The way to one zone on a broker.
pub trait Bus: Send + Sync + 'static {
    type Session: Session;
    type Client: Client;

    /// The zone's `scheduler_topic`.
    fn topic(&self) -> &str;

    /// Makes one attempt, bounded in time, to connect a worker and declare all that it needs.
    fn session(&self) -> impl Future<Output = Result<Self::Session, Error>>;

    /// Makes one attempt to connect a peer. It declares the zone too, so that nothing is lost
    /// when it is sent before the first worker starts.
    fn client(&self) -> impl Future<Output = Result<Self::Client, Error>> + Send;

    /// Makes one attempt to connect a peer that only asks questions. It declares nothing, and fails if no worker
    /// or peer ever has.
    fn visitor(&self) -> impl Future<Output = Result<Self::Client, Error>> + Send;
}

/// A worker's time on the bus, from one connect to the first failure. When it is closed or
/// dropped, its unacknowledged requests go back to the shared queue.
pub trait Session {
    /// Starts on the commands, in order, without waiting. Polling carries them further, and
    /// reports their failures.
    fn submit(&mut self, commands: Vec<Command>);

    /// Yields the next input from the broker. An error ends the session, which must not be polled
    /// again.
    fn poll_input(&mut self, context: &mut Context<'_>) -> Poll<Result<Input, Error>>;

    /// Whether [`Command::Consume`] has taken effect, and has not been stopped since.
    fn is_consuming(&self) -> bool;

    /// How many requests it may have in hand.
    fn prefetch(&self) -> usize;

    /// The depth within the last few seconds, or `None` if the broker has not given it.
    fn rejected_depth(&self) -> Option<RejectedDepth>;

    /// Sends the acknowledgements that were submitted, and says goodbye.
    fn close(self) -> impl Future<Output = ()>;
}

/// The bodies of the messages that reach a queue, acknowledged on receipt. It ends when the queue
/// is deleted or the connection is lost.
pub type Inbox = BoxStream<'static, Bytes>;

/// The casts on a host's queue. It ends as an [`Inbox`] does.
pub type Casts = BoxStream<'static, (Bytes, Receipt)>;

/// Awaiting it acknowledges a cast, which otherwise comes again to the queue's next consumer.
pub type Receipt = BoxFuture<'static, ()>;

/// The bus as compute nodes, the API tier and operators use it. Sending ends when the broker has
/// confirmed that a queue has the message, and many sends may be in flight at once.
pub trait Client: Send + Sync + 'static {
    /// Publishes a capability report on the fanout.
    fn report(&self, body: Bytes) -> impl Future<Output = Result<(), Error>> + Send;

    /// Casts a request to the shared queue.
    fn cast(&self, body: Bytes) -> impl Future<Output = Result<(), Error>> + Send;

    /// Sends a call that names `reply_queue`, and consumes that queue, which is private. The broker
    /// drops a call that no worker has taken within `lifetime`.
    fn call(
        &self,
        body: Bytes,
        reply_queue: &str,
        lifetime: Duration,
    ) -> impl Future<Output = Result<Inbox, Error>> + Send;

    /// Declares the queue `compute.<host>`, which outlives the client, and is its only consumer.
    fn host_casts(&self, host: &str) -> impl Future<Output = Result<Casts, Error>> + Send;

    /// Binds a private queue to the results key, and consumes it.
    fn results_inbox(&self) -> impl Future<Output = Result<Inbox, Error>> + Send;

    /// Binds a private queue to the events key. [`crate::wire::SchedulerEvent::read`] reads what arrives.
    fn events_inbox(&self) -> impl Future<Output = Result<Inbox, Error>> + Send;

    /// Deletes all that the topic owns, its links to its children, and the queues of these hosts.
    /// The control exchange is shared, so it goes only if it has the topic's own name. Stop the
    /// workers first, the parent's too, or they will declare it all again.
    fn delete_zone(&self, hosts: &[String]) -> impl Future<Output = Result<(), Error>> + Send;
}
