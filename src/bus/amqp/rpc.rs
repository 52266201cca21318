//! Calls Nova's conductors and sends its notifications, on one broker. It connects again when next it is used.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex as PlainMutex};
use std::time::Duration;

use bytes::Bytes;
use deadpool::managed::Manager;
use futures_util::StreamExt;
use lapin::options::BasicPublishOptions;
use lapin::{BasicProperties, Channel, Connection};
use tokio::sync::{Mutex, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::connector::Connector;
use super::declarer::{Declarer, Depth, Object, is_absent};
use super::{failure, in_time, json_properties, requests, transient_properties};
use crate::bus::{Error, NovaQueues, RabbitSettings, TransportUrl};
use crate::wire::nova::{ConductorCall, ConductorReply};

const CONDUCTOR: &str = "conductor";

/// A call that has waited this long looks whether anyone is there to answer it.
const LOOK_AFTER: Duration = Duration::from_secs(2);

type Callers = Arc<PlainMutex<HashMap<String, oneshot::Sender<ConductorReply>>>>;

#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    #[error(transparent)]
    Broker(#[from] Error),
    #[error("nothing consumes the queue `{CONDUCTOR}`")]
    NoConductor,
    #[error("no conductor answered within {} s", .0.as_secs())]
    Unanswered(Duration),
}

pub struct RpcClient {
    connector: Connector,
    queues: NovaQueues,
    link: Mutex<Option<Arc<Link>>>,
}

struct Link {
    connection: Connection,
    channel: Channel,
    reply_queue: String,
    callers: Callers,
    /// The topics whose queues have been declared.
    topics: PlainMutex<BTreeSet<String>>,
    /// Its one task hands out the replies, and ends when this is dropped.
    _receiver: JoinSet<()>,
}

/// Forgets a call, however it ends.
struct Waiting<'a>(&'a Callers, &'a str);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        locked(self.0).remove(self.1);
    }
}

fn locked<T>(mutex: &PlainMutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

impl RpcClient {
    pub fn new(url: &TransportUrl, rabbit: &RabbitSettings, queues: &NovaQueues) -> Result<Self, Error> {
        Ok(Self { connector: Connector::new(url, rabbit)?, queues: queues.clone(), link: Mutex::default() })
    }

    pub async fn call(&self, call: &ConductorCall, timeout: Duration) -> Result<ConductorReply, RpcError> {
        let deadline = Instant::now() + timeout;
        let answered = timeout_at(deadline, async {
            let link = self.link().await?;
            let (call_id, (sender, mut reply)) = (format!("{:032x}", fastrand::u128(..)), oneshot::channel());
            locked(&link.callers).insert(call_id.clone(), sender);
            let _waiting = Waiting(&link.callers, &call_id);
            let properties = transient_properties().with_expiration(timeout.as_millis().to_string().into());
            self.publish(&link, CONDUCTOR, call.write(&call_id, &link.reply_queue), properties).await?;
            loop {
                match tokio::time::timeout(LOOK_AFTER, &mut reply).await {
                    Ok(Ok(reply)) => return Ok(reply),
                    Ok(Err(_)) => return Err(Error::Unavailable("the connection was lost".into()).into()),
                    Err(_) => link.find_conductor().await?,
                }
            }
        });
        answered.await.unwrap_or(Err(RpcError::Unanswered(timeout)))
    }

    /// Sends a message to a topic's queue, which it declares as oslo.messaging does.
    pub async fn notify(&self, topic: &str, body: Bytes) -> Result<(), Error> {
        let link = self.link().await?;
        if !locked(&link.topics).contains(topic) {
            let binding = self.queues.of_topic(topic);
            in_time(Declarer::on(&link.connection).bind(&binding.exchange, &binding.queue, topic)).await?;
            locked(&link.topics).insert(topic.into());
        }
        in_time(self.publish(&link, topic, body, json_properties())).await
    }

    async fn publish(
        &self,
        link: &Link,
        key: &str,
        body: Bytes,
        properties: BasicProperties,
    ) -> Result<(), Error> {
        let (exchange, options) = (self.queues.control_exchange.as_str(), BasicPublishOptions::default());
        let sent = link.channel.basic_publish(exchange.into(), key.into(), options, &body, properties).await;
        sent.map(drop).map_err(|error| failure::of(&format!("publish to `{key}`"), &error))
    }

    async fn link(&self) -> Result<Arc<Link>, Error> {
        let mut link = self.link.lock().await;
        if let Some(link) = link.as_ref().filter(|link| link.channel.status().connected()) {
            return Ok(link.clone());
        }
        *link = None;
        let opened = in_time(Link::open(self.connector.create().await?)).await?;
        Ok(link.insert(Arc::new(opened)).clone())
    }
}

impl Link {
    async fn open(connection: Connection) -> Result<Self, Error> {
        let queue = Object::private_queue(format!("reply_{:032x}", fastrand::u128(..)));
        Declarer::on(&connection).ensure(&queue).await?;
        let opened = async {
            Ok((connection.create_channel().await?, requests::listen(&connection, &queue.name).await?))
        };
        let (channel, mut replies) =
            opened.await.map_err(|error| failure::of("listen for replies", &error))?;
        let (callers, mut receiver) = (Callers::default(), JoinSet::new());
        let (waiting, publishing) = (callers.clone(), channel.clone());
        receiver.spawn(async move {
            while let Some(Ok(delivery)) = replies.next().await {
                if let Some(reply) = ConductorReply::read(&delivery.data).filter(|reply| reply.ending)
                    && let Some(caller) = locked(&waiting).remove(&reply.call_id)
                {
                    // A caller that has given up has no use for it.
                    let _ = caller.send(reply);
                }
            }
            // No reply can come any more, so the next call must find the link broken.
            locked(&waiting).clear();
            let _ = publishing.close(lapin::protocol::constants::REPLY_SUCCESS, "no replies".into()).await;
        });
        Ok(Self {
            connection,
            channel,
            reply_queue: queue.name,
            callers,
            topics: PlainMutex::default(),
            _receiver: receiver,
        })
    }

    async fn find_conductor(&self) -> Result<(), RpcError> {
        match Depth::of(&self.connection, CONDUCTOR).await {
            Ok(Depth { consumers: 0, .. }) => Err(RpcError::NoConductor),
            Err(error) if is_absent(&error) => Err(RpcError::NoConductor),
            Err(error) => Err(failure::of("look for a conductor", &error).into()),
            Ok(_) if self.channel.status().connected() => Ok(()),
            Ok(_) => {
                Err(Error::Unavailable("the broker refused a call; check control_exchange".into()).into())
            }
        }
    }
}
