//! Publishes on one channel with many messages in flight, and reports their confirms in order.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use foldhash::HashSet;
use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection,
    message::BasicReturnMessage,
    options::{BasicPublishOptions, ConfirmSelectOptions},
    types::ShortString,
};

use super::failure;
use crate::{
    bus::Error,
    worker::{Input, PublicationId},
};

/// A message and its address.
pub struct Message {
    pub exchange: ShortString,
    pub key: ShortString,
    pub properties: BasicProperties,
    pub body: Bytes,
    pub need: Need,
}

impl Message {
    /// A message for a queue that we declare, through the default exchange.
    pub fn to_queue(queue: &str, properties: BasicProperties, body: Bytes) -> Self {
        Self { exchange: ShortString::default(), key: queue.into(), properties, body, need: Need::OwnQueue }
    }
}

/// How much it matters that a queue takes a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// It goes to a queue that we declare. If that is gone, the session ends, and the next declares it.
    OwnQueue,
    /// The sender must hear if no queue took it.
    Tracked,
    /// Nobody has to listen.
    BestEffort,
}

pub struct Publisher {
    channel: Arc<Channel>,
    /// What this channel carries, to complete "cannot ...".
    action: String,
    in_flight: VecDeque<InFlight>,
    returns: Returns,
}

struct InFlight {
    id: PublicationId,
    serial: u64,
    confirm: BoxFuture<'static, lapin::Result<Confirmation>>,
}

impl Publisher {
    pub async fn open(connection: &Connection, action: String) -> lapin::Result<Self> {
        Ok(Self::on(confirming_channel(connection).await?, action))
    }

    /// `channel` must be in confirm mode.
    pub fn on(channel: Channel, action: String) -> Self {
        // The random start keeps message ids of different sessions apart.
        let returns = Returns::starting_at(fastrand::u64(..u64::MAX / 2));
        Self { channel: Arc::new(channel), action, in_flight: VecDeque::new(), returns }
    }

    pub fn publish(&mut self, id: PublicationId, message: Message) {
        let Message { exchange, key, mut properties, body, need } = message;
        let serial = self.returns.next_serial();
        if need == Need::Tracked {
            properties = properties.with_message_id(serial.to_string().into());
        }
        let mandatory = matches!(need, Need::OwnQueue | Need::Tracked);
        let options = BasicPublishOptions { mandatory, immediate: false };
        let channel = self.channel.clone();
        let mut confirm =
            async move { channel.basic_publish(exchange, key, options, &body, properties).await?.await }
                .boxed();
        // The first poll queues the frames, which fixes their order. Only the oldest message in
        // flight is polled again, so a batch costs few wake-ups.
        if let Poll::Ready(outcome) = confirm.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            confirm = future::ready(outcome).boxed();
        }
        self.in_flight.push_back(InFlight { id, serial, confirm });
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Yields [`Input::Confirmed`] or [`Input::Nacked`] for the oldest message. While none is in flight,
    /// no waker is kept.
    pub fn poll_confirmed(&mut self, context: &mut Context<'_>) -> Poll<Result<Input, Error>> {
        let Some(oldest) = self.in_flight.front_mut() else { return Poll::Pending };
        let outcome = ready!(oldest.confirm.poll_unpin(context));
        let InFlight { id, serial, .. } = *oldest;
        self.in_flight.pop_front();

        let confirmation = outcome.map_err(|error| failure::of(&self.action, &error))?;
        let is_nack = confirmation.is_nack();
        if let Some(returned) = confirmation.take_message() {
            self.note_return(&returned)?;
        }
        let returned = self.returns.settle(serial);
        Poll::Ready(Ok(if is_nack { Input::Nacked { id } } else { Input::Confirmed { id, returned } }))
    }

    fn note_return(&mut self, returned: &BasicReturnMessage) -> Result<(), Error> {
        // A rejected message keeps its sender's id, and goes through the default exchange. Of the rest,
        // only tracked ones have an id.
        let (exchange, key) = (returned.delivery.exchange.as_str(), returned.delivery.routing_key.as_str());
        let serial =
            returned.delivery.properties.message_id().as_ref().and_then(|id| id.as_str().parse().ok());
        if !exchange.is_empty() && serial.is_some_and(|serial| self.returns.note(serial)) {
            return Ok(());
        }
        Err(Error::Unavailable(format!("no queue took a message for exchange `{exchange}` with key `{key}`")))
    }
}

pub async fn confirming_channel(connection: &Connection) -> lapin::Result<Channel> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    Ok(channel)
}

/// Matches returns to messages. The broker sends a return ahead of its confirm, and lapin hands it
/// over with whichever confirm comes next, which is often that of an older message.
struct Returns {
    next: u64,
    oldest_unsettled: u64,
    returned: HashSet<u64>,
}

impl Returns {
    fn starting_at(serial: u64) -> Self {
        Self { next: serial, oldest_unsettled: serial, returned: HashSet::default() }
    }

    fn next_serial(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }

    /// False if the message is not in flight, as when its confirm has been reported already.
    fn note(&mut self, serial: u64) -> bool {
        (self.oldest_unsettled..self.next).contains(&serial) && self.returned.insert(serial)
    }

    /// Whether the oldest message came back.
    fn settle(&mut self, serial: u64) -> bool {
        self.oldest_unsettled = serial + 1;
        self.returned.remove(&serial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_counts_against_its_own_message_and_not_the_confirm_that_carried_it() {
        let mut returns = Returns::starting_at(7);
        let serials = [(); 3].map(|()| returns.next_serial());
        assert!(returns.note(serials[1]));
        assert_eq!(serials.map(|serial| returns.settle(serial)), [false, true, false]);
    }

    #[test]
    fn a_return_that_comes_after_its_confirm_is_not_swallowed() {
        let mut returns = Returns::starting_at(7);
        let serial = returns.next_serial();
        returns.settle(serial);
        assert!(!returns.note(serial));
    }
}
