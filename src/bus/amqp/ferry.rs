//! Moves messages from a queue on one broker to a queue on another. It loses none, and after a
//! failure may repeat those that were on their way.

use std::{convert::Infallible, future::poll_fn, task::Poll};

use futures_util::StreamExt;
use lapin::{
    Connection,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};

use super::{
    failure, json_properties,
    publisher::{Message, Need, Publisher},
    requests::{cancelled, send},
    senders::{Account, was_sent_to},
};
use crate::{bus::Error, worker::Event};

/// How many messages may await their confirm. It keeps a long link busy.
const IN_FLIGHT: u16 = 256;

pub struct Ferry<'a> {
    pub from: &'a Connection,
    pub queue: &'a str,
    /// The key under which messages rightly enter that queue. Any other is dropped.
    pub entry_key: &'a str,
    pub to: &'a Connection,
    pub exchange: &'a str,
    pub key: &'a str,
}

impl Ferry<'_> {
    /// Runs until something fails. Its channels then close, and what it held goes back to the queue.
    pub async fn run(&self) -> Result<Infallible, Error> {
        let action = format!("move messages from `{}` to `{}`", self.queue, self.key);
        let failed = |error| failure::of(&action, &error);
        let mut publisher = Publisher::open(self.to, action.clone()).await.map_err(failed)?;
        let channel = self.from.create_channel().await.map_err(failed)?;
        channel.basic_qos(IN_FLIGHT, BasicQosOptions::default()).await.map_err(failed)?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let mut consumer =
            channel.basic_consume(self.queue.into(), "".into(), options, arguments).await.map_err(failed)?;

        let account = Account::of(self.to);
        poll_fn(|context| {
            while let Poll::Ready(delivery) = consumer.poll_next_unpin(context) {
                let delivery = delivery.ok_or_else(|| cancelled(&consumer.queue()))?.map_err(failed)?;
                if !was_sent_to(&delivery, self.entry_key) {
                    send(channel.basic_ack(delivery.delivery_tag, BasicAckOptions::default()))
                        .map_err(failed)?;
                    continue;
                }
                let message = Message {
                    exchange: self.exchange.into(),
                    key: self.key.into(),
                    properties: account.sign(json_properties()),
                    body: delivery.data.into(),
                    need: Need::OwnQueue,
                };
                publisher.publish(delivery.delivery_tag, message);
            }
            while let Poll::Ready(Event::Confirmed { id: tag, .. }) = publisher.poll_confirmed(context)? {
                send(channel.basic_ack(tag, BasicAckOptions::default())).map_err(failed)?;
            }
            Poll::Pending
        })
        .await
    }
}
