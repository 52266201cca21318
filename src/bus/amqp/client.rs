//! The side of nodes, the API tier and operators, on pooled connections.

use std::{future, sync::Arc, time::Duration};

use bytes::Bytes;
use deadpool::managed::{Object, Pool, PoolError};
use futures_util::{FutureExt, StreamExt};
use lapin::{
    BasicProperties, Channel, Connection,
    options::{BasicAckOptions, ExchangeDeleteOptions, QueueDeleteOptions},
    types::ShortString,
};

use super::{
    connector::Connector,
    failure, host_key, in_time, json_properties,
    publisher::{Message, Need, Publisher, confirming_channel},
    requests,
    review::Review,
    senders::{Account, REPORT_KEY, REQUEST_KEY, was_sent_to},
    shared_publisher::SharedPublisher,
    sole_consumer, stamped_properties,
    topology::Topology,
};
use crate::bus::{Casts, Client, Error, Inbox, Names};
use crate::model::{COMPUTE, Role};
use crate::wire;
use crate::worker::Input;

/// What a client does about a zone that does not exist.
pub enum IfAbsent {
    Declare,
    Fail,
}

/// A peer of the workers. After a failure to send, make a new one.
pub struct AmqpClient {
    pool: Pool<Connector>,
    topology: Arc<Topology>,
    channel: Channel,
    /// The publisher uses the channel above.
    publisher: SharedPublisher,
    account: Account,
    /// It is a node in a zone whose accounts have roles, and so may publish only to the nodes' exchange.
    is_confined: bool,
}

impl AmqpClient {
    pub(super) async fn open(
        pool: Pool<Connector>,
        topology: Arc<Topology>,
        if_absent: IfAbsent,
    ) -> Result<Self, Error> {
        let connection = borrow(&pool).await?;
        let account = Account::of(&connection);
        let opened = in_time(async {
            match if_absent {
                IfAbsent::Declare => _ = topology.declare_zone(&connection).await?,
                IfAbsent::Fail => topology.find_zone(&connection).await?,
            }
            let is_confined =
                matches!(account.role, Role::Node(_)) && topology.has_roles(&connection).await?;
            let channel = confirming_channel(&connection).await;
            Ok((channel.map_err(|error| failure::of("open a channel", &error))?, is_confined))
        });
        match opened.await {
            Ok((channel, is_confined)) => {
                let publisher = SharedPublisher::start(Publisher::on(channel.clone(), "publish".into()));
                Ok(Self { pool, topology, channel, publisher, account, is_confined })
            }
            Err(error) => {
                // It may be frozen, which the pool cannot tell.
                drop(Object::take(connection));
                Err(error)
            }
        }
    }

    /// Opens a review of the rejected queues. `timeout` bounds each wait for the broker.
    pub fn review(self, timeout: Duration) -> Review {
        Review::new(self.channel, self.topology.names.clone(), self.account, timeout)
    }

    async fn listen(&self, key: &str) -> Result<Inbox, Error> {
        let connection = borrow(&self.pool).await?;
        let queue = in_time(self.topology.declare_listener_queue(&connection, key)).await?;
        consume(&connection, &queue, &self.topology.names.control_exchange, key).await
    }

    /// An operator's call goes where parents' questions do, since no backlog of requests builds up there.
    async fn queue_for_call(&self, body: &[u8], connection: &Connection) -> Result<&str, Error> {
        let may_overtake = wire::summarize(body).is_urgent()
            && (self.account.role == Role::Trusted || !in_time(self.topology.has_roles(connection)).await?);
        let Names { requests, questions, .. } = &self.topology.names;
        Ok(if may_overtake { questions } else { requests })
    }

    async fn send_request(&self, body: Bytes, queue: &str, properties: BasicProperties) -> Result<(), Error> {
        let Names { control_exchange, nodes, .. } = &self.topology.names;
        let (exchange, key) = if self.is_confined { (nodes, REQUEST_KEY) } else { (control_exchange, queue) };
        let (exchange, properties) = (exchange.as_str().into(), self.account.sign(properties));
        let message = Message { exchange, key: key.into(), properties, body, need: Need::Tracked };
        let cause = match self.publisher.publish(message).await? {
            Input::Confirmed { returned: false, .. } => return Ok(()),
            Input::Confirmed { .. } => "it or its binding is missing, until a worker declares it again",
            _ => "it may be full, or its node down",
        };
        Err(Error::NotTaken(format!("queue `{queue}` did not take a message: {cause}")))
    }
}

impl Client for AmqpClient {
    async fn report(&self, body: Bytes) -> Result<(), Error> {
        let Names { fanout, nodes, .. } = &self.topology.names;
        let (exchange, key) = if self.is_confined { (nodes, REPORT_KEY) } else { (fanout, "") };
        let (exchange, properties) = (exchange.as_str().into(), self.account.sign(stamped_properties()));
        let message = Message { exchange, key: key.into(), properties, body, need: Need::OwnQueue };
        // A stream is never full, so a nack is that of some other listener to the fanout.
        self.publisher.publish(message).await.map(drop)
    }

    async fn cast(&self, body: Bytes) -> Result<(), Error> {
        self.send_request(body, &self.topology.names.requests, json_properties()).await
    }

    async fn call(&self, body: Bytes, reply_queue: &str, lifetime: Duration) -> Result<Inbox, Error> {
        let connection = borrow(&self.pool).await?;
        in_time(self.topology.declare_reply_queue(&connection, reply_queue)).await?;
        let replies = consume(&connection, reply_queue, "", reply_queue).await?;
        let properties = json_properties().with_expiration(lifetime.as_millis().to_string().into());
        let queue = self.queue_for_call(&body, &connection).await?;
        self.send_request(body, queue, properties).await?;
        Ok(replies)
    }

    async fn host_casts(&self, host: &str) -> Result<Casts, Error> {
        let queue = host_queue(host)?;
        let connection = borrow(&self.pool).await?;
        in_time(self.topology.declare_host_queue(&connection, queue.as_str())).await?;
        let queue = self.topology.host_queue(queue.as_str());
        let deliveries = in_time(sole_consumer::consume(&connection, &queue, host)).await?;
        let exchange = self.topology.names.control_exchange.clone();
        let casts =
            deliveries.filter_map(|delivery| future::ready(delivery.ok())).filter_map(move |delivery| {
                let (is_genuine, acker) = (was_sent_to(&delivery, &exchange, &queue.name), delivery.acker);
                // If the channel has failed, the stream of casts ends.
                let receipt = async move { _ = acker.ack(BasicAckOptions::default()).await };
                async move {
                    if !is_genuine {
                        receipt.await;
                        return None;
                    }
                    Some((delivery.data.into(), receipt.boxed()))
                }
            });
        Ok(casts.boxed())
    }

    async fn results_inbox(&self) -> Result<Inbox, Error> {
        self.listen(&self.topology.names.results).await
    }

    async fn events_inbox(&self) -> Result<Inbox, Error> {
        self.listen(&self.topology.names.events).await
    }

    async fn delete_zone(&self, hosts: &[String]) -> Result<(), Error> {
        let names = &self.topology.names;
        let mut queues = hosts.iter().map(|host| host_queue(host)).collect::<Result<Vec<_>, _>>()?;
        queues.extend(names.queues().map(ShortString::from));
        let far_children =
            || self.topology.children.iter().filter_map(|child| Some((child, child.far.as_ref()?)));
        queues.extend(far_children().map(|(child, _)| names.outbox(&child.name).into()));
        let mut exchanges =
            vec![&names.fanout, &names.journal, &names.snapshots, &names.archive, &names.rejected];
        exchanges.extend((names.control_exchange == names.requests).then_some(&names.control_exchange));

        let connection = borrow(&self.pool).await?;
        let deletions = async {
            let channel = connection.create_channel().await?;
            for queue in queues {
                channel.queue_delete(queue, QueueDeleteOptions::default()).await?;
            }
            for exchange in exchanges {
                channel.exchange_delete(exchange.as_str().into(), ExchangeDeleteOptions::default()).await?;
            }
            Ok::<_, lapin::Error>(())
        };
        deletions.await.map_err(|error| failure::of(&format!("delete zone `{}`", names.requests), &error))?;
        for (child, broker) in far_children() {
            broker.delete_queue(&child.names.answers_for(&self.topology.address)).await?;
        }
        Ok(())
    }
}

/// A connection is borrowed only to open channels, which go on working after it is given back.
pub(super) async fn borrow(pool: &Pool<Connector>) -> Result<Object<Connector>, Error> {
    pool.get().await.map_err(|error| match error {
        PoolError::Backend(error) => error,
        other => Error::Unavailable(other.to_string()),
    })
}

fn host_queue(host: &str) -> Result<ShortString, Error> {
    host_key(COMPUTE, host)
        .ok_or_else(|| Error::Misconfigured("a host's name is too long for its queue; shorten it".to_owned()))
}

/// It yields only the messages that were published to `exchange` with `key`.
async fn consume(connection: &Connection, queue: &str, exchange: &str, key: &str) -> Result<Inbox, Error> {
    let consumer = requests::listen(connection, queue).await;
    let consumer = consumer.map_err(|error| failure::of(&format!("consume queue `{queue}`"), &error))?;
    let (exchange, key) = (exchange.to_owned(), key.to_owned());
    let genuine = consumer.filter_map(move |delivery| {
        future::ready(delivery.ok().filter(|it| was_sent_to(it, &exchange, &key)))
    });
    Ok(genuine.map(|delivery| delivery.data.into()).boxed())
}
