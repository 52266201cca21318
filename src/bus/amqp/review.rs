//! An operator's look at the rejected queues.
//!
//! AMQP cannot peek. So each message is taken and left unacknowledged, and those that the review
//! does not settle go back to their places when its channel closes, however that comes about.

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use lapin::{
    Channel, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicGetOptions, BasicPublishOptions, QueueDeclareOptions},
    protocol::constants::REPLY_SUCCESS,
};

use super::{
    dead_letters, failure, json_properties,
    rejected::{CAUSE_HEADER, DEADLINE_HEADER, Death, FORBIDDEN_HEADER, header, text_of},
    requests::cancelled,
    senders::Account,
};
use crate::bus::{Error, Names};
use crate::wire::ZoneMessage;

/// How often a review that waits for its turn looks again.
const TURN_INTERVAL: Duration = Duration::from_millis(100);

pub struct Review {
    channel: Channel,
    /// Dropping one would cancel it, and a quorum queue may then take its messages back.
    consumers: Vec<Consumer>,
    names: Names,
    account: Account,
    /// The time limit of each step, since a long queue takes many.
    timeout: Duration,
}

/// A message of the rejected queue, which no other review sees while this one holds it.
pub struct Rejected(Delivery);

impl Review {
    /// `channel` must be in confirm mode.
    pub(super) fn new(channel: Channel, names: Names, account: Account, timeout: Duration) -> Self {
        Self { channel, consumers: Vec::new(), names, account, timeout }
    }

    /// What the queues hold now: the kept messages, the others, and the dead letters that no worker has
    /// sorted yet. Each group has its oldest first.
    pub async fn take_all(&mut self) -> Result<Vec<Rejected>, Error> {
        let Names { kept, rejected, .. } = self.names.clone();
        let mut taken = self.take(&kept).await?;
        taken.extend(self.take(&rejected).await?);
        taken.extend(self.take_unsorted().await?);
        Ok(taken)
    }

    /// Workers may consume this queue too, so a consumer could wait for a message that one of them got.
    async fn take_unsorted(&self) -> Result<Vec<Rejected>, Error> {
        let (queue, mut taken) = (self.names.unsorted.as_str(), Vec::new());
        let action = format!("read queue `{queue}`");
        for _ in 0..u16::MAX {
            let next = self.channel.basic_get(queue.into(), BasicGetOptions::default());
            let Some(message) = self.step(&action, next).await? else { break };
            let message = Rejected(message.delivery);
            if dead_letters::queue_for(message.body(), message.has_expired()).is_some() {
                taken.push(message);
            }
        }
        Ok(taken)
    }

    async fn take(&mut self, queue: &str) -> Result<Vec<Rejected>, Error> {
        let waiting =
            self.step(&format!("have queue `{queue}` to itself"), self.count_once_alone(queue)).await?;
        // That is the most that a prefetch can be. The rest are left for the next review.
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
        self.consumers.push(consumer);
        Ok(taken)
    }

    /// While another review lasts, the messages that it holds cannot be seen.
    async fn count_once_alone(&self, name: &str) -> lapin::Result<u32> {
        loop {
            let probe = QueueDeclareOptions::default().passive();
            let queue = self.channel.queue_declare(name.into(), probe, <_>::default()).await?;
            if queue.consumer_count() == 0 {
                return Ok(queue.message_count());
            }
            tokio::time::sleep(TURN_INTERVAL).await;
        }
    }

    /// Sends the body as a new request of this account. The rejected one goes only once the shared queue has it.
    pub async fn retry(&self, message: &Rejected) -> Result<(), Error> {
        let Names { control_exchange, requests, .. } = &self.names;
        let (exchange, key) = (control_exchange.as_str().into(), requests.as_str().into());
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let body = ZoneMessage::resent(message.body());
        let sent =
            self.channel.basic_publish(exchange, key, options, &body, self.account.sign(json_properties()));
        let confirmation =
            self.step(&format!("publish to `{requests}`"), async { sent.await?.await }).await?;
        if !confirmation.is_ack() || confirmation.take_message().is_some() {
            return Err(Error::NotTaken(format!("queue `{requests}` did not take a message")));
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
        let silent = |_| Error::Unavailable(format!("cannot {action} within {:?}", self.timeout));
        let outcome = tokio::time::timeout(self.timeout, step).await.map_err(silent)?;
        outcome.map_err(|error| failure::of(action, &error))
    }
}

impl Rejected {
    pub fn body(&self) -> &[u8] {
        &self.0.data
    }

    /// A worker's words, or else the broker's reason for a dead letter, such as `expired`.
    pub fn cause(&self) -> Option<String> {
        let properties = &self.0.properties;
        header(properties, CAUSE_HEADER).and_then(text_of).or_else(|| Some(Death::of(properties)?.reason))
    }

    /// The time since it was rejected, or since it was sent if its sender said when.
    pub fn age(&self) -> Option<Duration> {
        let died = || Death::of(&self.0.properties)?.unix_seconds;
        let since_1970 = Duration::from_secs(self.0.properties.timestamp().or_else(died)?);
        Some(SystemTime::UNIX_EPOCH.elapsed().ok()?.saturating_sub(since_1970))
    }

    /// Whether it was to be served within a certain time or not at all.
    pub fn had_deadline(&self) -> bool {
        self.has_expired() || header(&self.0.properties, DEADLINE_HEADER).is_some()
    }

    pub fn is_forbidden(&self) -> bool {
        header(&self.0.properties, FORBIDDEN_HEADER).is_some()
    }

    fn has_expired(&self) -> bool {
        Death::of(&self.0.properties).is_some_and(|death| death.is_expiry())
    }
}
