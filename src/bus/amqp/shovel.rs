//! Moves messages from one queue to another, which may be on another broker. It loses none, and
//! after a failure may repeat those that were on their way.

use std::{convert::Infallible, future::poll_fn, task::Poll};

use futures_util::StreamExt;
use lapin::{
    Connection,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};

use super::{
    failure, json_properties,
    publisher::{Message, Need, Publisher},
    requests::{cancelled, send},
    senders::{Account, was_sent_to},
};
use crate::{bus::Error, worker::Input};

/// How many messages may await their confirm. It keeps a long link busy.
const IN_FLIGHT: u16 = 256;

pub struct Shovel<'a> {
    pub from: &'a Connection,
    pub queue: &'a str,
    /// The exchange and the key by which messages rightly enter that queue. Any other message is dropped.
    pub entry_exchange: &'a str,
    pub entry_key: &'a str,
    pub to: &'a Connection,
    pub exchange: &'a str,
    pub key: &'a str,
}

impl Shovel<'_> {
    /// Runs until something fails.
    pub async fn run(&self) -> Result<Infallible, Error> {
        let action = format!("move messages from `{}` to `{}`", self.queue, self.key);
        let account = Account::of(self.to);
        let address = |delivery: Delivery| {
            was_sent_to(&delivery, self.entry_exchange, self.entry_key).then(|| Message {
                exchange: self.exchange.into(),
                key: self.key.into(),
                properties: account.sign(json_properties()),
                body: delivery.data.into(),
                need: Need::OwnQueue,
            })
        };
        forward(self.from, self.queue, self.to, action, address).await
    }
}

/// Publishes what `address` makes of each message of a queue, and drops those of which it makes
/// nothing. When something fails its channels close, and what it held goes back to the queue.
pub async fn forward(
    from: &Connection,
    queue: &str,
    to: &Connection,
    action: String,
    address: impl Fn(Delivery) -> Option<Message>,
) -> Result<Infallible, Error> {
    let failed = |error| failure::of(&action, &error);
    let mut publisher = Publisher::open(to, action.clone()).await.map_err(failed)?;
    let channel = from.create_channel().await.map_err(failed)?;
    channel.basic_qos(IN_FLIGHT, BasicQosOptions::default()).await.map_err(failed)?;
    let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
    let mut consumer =
        channel.basic_consume(queue.into(), "".into(), options, arguments).await.map_err(failed)?;
    let acknowledge = |tag| send(channel.basic_ack(tag, BasicAckOptions::default())).map_err(failed);

    // After a nack it takes no more, but hears out the rest, so that only what was refused goes back.
    let mut was_nacked = false;
    poll_fn(|context| {
        while !was_nacked && let Poll::Ready(delivery) = consumer.poll_next_unpin(context) {
            let delivery = delivery.ok_or_else(|| cancelled(&consumer.queue()))?.map_err(failed)?;
            let tag = delivery.delivery_tag;
            match address(delivery) {
                Some(message) => publisher.publish(tag, message),
                None => acknowledge(tag)?,
            }
        }
        while let Poll::Ready(outcome) = publisher.poll_confirmed(context)? {
            match outcome {
                Input::Confirmed { id: tag, .. } => acknowledge(tag)?,
                _ => was_nacked = true,
            }
        }
        if was_nacked && publisher.is_idle() {
            let cause = "a queue refused one; it may be full, or its node down";
            return Poll::Ready(Err(Error::Unavailable(format!("cannot {action}: {cause}"))));
        }
        Poll::Pending
    })
    .await
}
