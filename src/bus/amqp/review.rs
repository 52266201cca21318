//! An operator's look at the rejected queue.
//!
//! AMQP cannot peek. So each message is taken and left unacknowledged, and those that the review
//! does not settle go back to their places when its channel closes, however that comes about.

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use lapin::{
    Channel, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicPublishOptions, QueueDeclareOptions},
    protocol::constants::REPLY_SUCCESS,
    types::{AMQPValue, FieldTable},
};

use super::{failure, json_properties, rejected::CAUSE_HEADER, requests::cancelled};
use crate::bus::{Error, Names};
use crate::wire::Post;

/// How often a review that waits for its turn looks again.
const TURN_INTERVAL: Duration = Duration::from_millis(100);

pub struct Review {
    channel: Channel,
    /// Dropping it would cancel it, and a quorum queue may then take its messages back.
    consumer: Option<Consumer>,
    names: Names,
    /// For each step, since a long queue takes many.
    patience: Duration,
}

/// A message of the rejected queue, which no other review sees while this one holds it.
pub struct Rejected(Delivery);

impl Review {
    /// `channel` must be in confirm mode.
    pub(super) fn new(channel: Channel, names: Names, patience: Duration) -> Self {
        Self { channel, consumer: None, names, patience }
    }

    /// What the queue holds now, oldest first.
    pub async fn take_all(&mut self) -> Result<Vec<Rejected>, Error> {
        let queue = self.names.rejected.as_str();
        let waiting = self.step(&format!("have queue `{queue}` to itself"), self.count_once_alone()).await?;
        // The most that a prefetch can be, which is far above the queue's own bound.
        let count = u16::try_from(waiting).unwrap_or(u16::MAX);
        if count == 0 {
            return Ok(Vec::new());
        }
        // A quorum queue keeps the order of one consumer's messages, but not of those got one by one.
        let consume = async {
            self.channel.basic_qos(count, <_>::default()).await?;
            self.channel.basic_consume(queue.into(), "".into(), <_>::default(), <_>::default()).await
        };
        let action = format!("read queue `{queue}`");
        let (mut consumer, mut taken) = (self.step(&action, consume).await?, Vec::new());
        for _ in 0..count {
            let delivery = self.step(&action, consumer.try_next()).await?;
            taken.push(Rejected(delivery.ok_or_else(|| cancelled(&consumer.queue()))?));
        }
        self.consumer = Some(consumer);
        Ok(taken)
    }

    /// While another review lasts, the messages that it holds cannot be seen.
    async fn count_once_alone(&self) -> lapin::Result<u32> {
        loop {
            let (name, probe) =
                (self.names.rejected.as_str().into(), QueueDeclareOptions::default().passive());
            let queue = self.channel.queue_declare(name, probe, <_>::default()).await?;
            if queue.consumer_count() == 0 {
                return Ok(queue.message_count());
            }
            tokio::time::sleep(TURN_INTERVAL).await;
        }
    }

    /// Sends the body as a new request. The rejected one goes only once the shared queue has it.
    pub async fn retry(&self, message: &Rejected) -> Result<(), Error> {
        let Names { control_exchange, requests, .. } = &self.names;
        let (exchange, key) = (control_exchange.as_str().into(), requests.as_str().into());
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let body = Post::resent(message.body());
        let sent = self.channel.basic_publish(exchange, key, options, &body, json_properties());
        let confirmation =
            self.step(&format!("publish to `{requests}`"), async { sent.await?.await }).await?;
        if !confirmation.is_ack() || confirmation.take_message().is_some() {
            return Err(Error::Unavailable(format!("queue `{requests}` did not take a message")));
        }
        self.discard(message).await
    }

    pub async fn discard(&self, message: &Rejected) -> Result<(), Error> {
        self.step("remove a rejected message", message.0.ack(BasicAckOptions::default())).await.map(drop)
    }

    /// Returns once the broker has heard of all that was settled.
    pub async fn finish(self) -> Result<(), Error> {
        self.step("close a channel", self.channel.close(REPLY_SUCCESS, "done".into())).await
    }

    async fn step<T>(&self, action: &str, step: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        let silent = |_| Error::Unavailable(format!("cannot {action} within {:?}", self.patience));
        let outcome = tokio::time::timeout(self.patience, step).await.map_err(silent)?;
        outcome.map_err(|error| failure::of(action, &error))
    }
}

impl Rejected {
    pub fn body(&self) -> &[u8] {
        &self.0.data
    }

    /// A worker's words, or else the broker's reason for a dead letter, such as `expired`.
    pub fn cause(&self) -> Option<String> {
        let cause = self.header(CAUSE_HEADER).or_else(|| self.last_death()?.inner().get("reason"))?;
        Some(String::from_utf8_lossy(cause.as_long_string()?.as_bytes()).into_owned())
    }

    /// The time since it was rejected, or since it was sent if its sender said when.
    pub fn age(&self) -> Option<Duration> {
        let died = || self.last_death()?.inner().get("time")?.as_timestamp();
        let since_1970 = Duration::from_secs(self.0.properties.timestamp().or_else(died)?);
        Some(SystemTime::UNIX_EPOCH.elapsed().ok()?.saturating_sub(since_1970))
    }

    fn last_death(&self) -> Option<&FieldTable> {
        self.header("x-death")?.as_array()?.as_slice().first()?.as_field_table()
    }

    fn header(&self, name: &str) -> Option<&AMQPValue> {
        self.0.properties.headers().as_ref()?.inner().get(name)
    }
}
