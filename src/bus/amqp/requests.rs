//! Consumes the shared queue, and acknowledges in as few frames as is safe.

use std::{
    collections::BTreeMap,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use lapin::{
    BasicProperties, Channel, Connection, Consumer,
    options::{BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions},
    types::{FieldTable, ShortString},
};

use super::failure;
use crate::{
    bus::Error,
    worker::{Delivery, DeliveryTag, Event},
};

pub struct Requests {
    pub channel: Channel,
    queue: ShortString,
    /// Whether the worker wants requests. Polling brings the state into line.
    pub wanted: bool,
    state: State,
    pub in_hand: InHand,
}

enum State {
    Idle,
    Starting(BoxFuture<'static, lapin::Result<Consumer>>),
    Consuming(Consumer),
    /// Cancelled by us. It yields what was on its way, and then ends.
    Stopping(Consumer),
}

impl Requests {
    pub async fn open(connection: &Connection, queue: &str, prefetch: u16) -> lapin::Result<Self> {
        let channel = connection.create_channel().await?;
        channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
        Ok(Self {
            channel,
            queue: queue.into(),
            wanted: false,
            state: State::Idle,
            in_hand: InHand::default(),
        })
    }

    pub fn is_consuming(&self) -> bool {
        self.wanted && matches!(self.state, State::Consuming(_))
    }

    pub fn poll_request(&mut self, context: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        let failed = |error| failure::of(&format!("consume queue `{}`", self.queue), &error);
        loop {
            self.state = match &mut self.state {
                State::Idle if self.wanted => {
                    let (channel, queue) = (self.channel.clone(), self.queue.clone());
                    let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
                    State::Starting(
                        async move { channel.basic_consume(queue, "".into(), options, arguments).await }
                            .boxed(),
                    )
                }
                State::Idle => return Poll::Pending,
                State::Starting(start) => {
                    State::Consuming(ready!(start.poll_unpin(context)).map_err(failed)?)
                }
                State::Consuming(consumer) if !self.wanted => {
                    send(self.channel.basic_cancel(consumer.tag(), BasicCancelOptions::default()))
                        .map_err(failed)?;
                    State::Stopping(consumer.clone())
                }
                State::Consuming(consumer) | State::Stopping(consumer) => {
                    match ready!(consumer.poll_next_unpin(context)).transpose().map_err(failed)? {
                        Some(delivery) => {
                            let lapin::message::Delivery { delivery_tag: tag, data, redelivered, .. } =
                                delivery;
                            self.in_hand.insert(tag, delivery.properties);
                            let request = Delivery { tag, body: data.into(), redelivered };
                            return Poll::Ready(Ok(Event::Request(request)));
                        }
                        None if matches!(self.state, State::Stopping(_)) => State::Idle,
                        None => return Poll::Ready(Err(cancelled(&self.queue))),
                    }
                }
            };
        }
    }

    pub fn acknowledge(&mut self, tags: Vec<DeliveryTag>) -> Result<(), Error> {
        self.in_hand
            .settle(tags)
            .try_for_each(|(tag, multiple)| send(self.channel.basic_ack(tag, BasicAckOptions { multiple })))
            .map_err(|error| failure::of("acknowledge a request", &error))
    }
}

/// Sends a method without waiting. lapin queues the frame on the first poll, and a later failure
/// reaches the channel's consumer.
pub fn send(method: impl Future<Output = lapin::Result<()>>) -> lapin::Result<()> {
    method.now_or_never().unwrap_or(Ok(()))
}

pub fn cancelled(queue: &ShortString) -> Error {
    Error::Unavailable(format!("the broker cancelled our consumer of `{queue}`, which may have been deleted"))
}

/// The deliveries that are not acknowledged yet.
#[derive(Default)]
pub struct InHand {
    properties: BTreeMap<DeliveryTag, BasicProperties>,
    /// Tags count up from 1, and every one up to this has reached the worker.
    seen_through: DeliveryTag,
}

impl InHand {
    pub fn properties(&self, tag: DeliveryTag) -> Option<&BasicProperties> {
        self.properties.get(&tag)
    }

    fn insert(&mut self, tag: DeliveryTag, properties: BasicProperties) {
        if tag == self.seen_through + 1 {
            self.seen_through = tag;
        }
        self.properties.insert(tag, properties);
    }

    /// The acknowledgements to send for these tags, each with its `multiple` flag. That flag covers
    /// every older delivery, so it is set only below the oldest that is unfinished or never came.
    fn settle(&mut self, mut tags: Vec<DeliveryTag>) -> impl Iterator<Item = (DeliveryTag, bool)> + use<> {
        tags.retain(|tag| self.properties.remove(tag).is_some());
        tags.sort_unstable();
        let oldest_unfinished = self.properties.keys().next().copied().unwrap_or(DeliveryTag::MAX);
        let covered = tags.partition_point(|&tag| tag < oldest_unfinished && tag <= self.seen_through);
        let frames = tags.into_iter().enumerate().skip(covered.saturating_sub(1));
        frames.map(move |(index, tag)| (tag, index < covered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_acknowledgement_covers_many_only_when_all_older_ones_are_finished() {
        let cases = [
            // name, delivered, finished, expected
            ("all finished", vec![1, 2, 3], vec![3, 1, 2], vec![(3, true)]),
            ("the oldest is not", vec![1, 2, 3], vec![2, 3], vec![(2, false), (3, false)]),
            ("one in the middle is not", vec![1, 2, 3, 4], vec![1, 2, 4], vec![(2, true), (4, false)]),
            ("one never reached the worker", vec![1, 3], vec![1, 3], vec![(1, true), (3, false)]),
            ("repeated and unknown tags", vec![1, 2], vec![1, 1, 9], vec![(1, true)]),
            ("none finished", vec![1], vec![], vec![]),
        ];
        for (name, delivered, finished, expected) in cases {
            let mut in_hand = InHand::default();
            for tag in delivered {
                in_hand.insert(tag, BasicProperties::default());
            }
            assert_eq!(in_hand.settle(finished).collect::<Vec<_>>(), expected, "{name}");
        }
    }
}
