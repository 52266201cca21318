//! Consumes the shared queues, and acknowledges in as few frames as is safe.

use std::{
    collections::{BTreeMap, BTreeSet},
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use lapin::{
    BasicProperties, Channel, Connection, Consumer,
    options::{BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions},
    types::{FieldTable, ShortString},
};

use super::{failure, senders, topology::Topology};
use crate::{
    bus::Error,
    worker::{Delivery, DeliveryTag, Input},
};

pub struct Requests {
    pub channel: Channel,
    /// On one channel, so that their tags are distinct. Each has its own limit on messages in hand. The newest are first.
    subscriptions: Vec<Subscription>,
    /// Whether the worker wants requests. Polling brings the state into line.
    pub wanted: bool,
    pub in_hand: InHand,
    pub has_acknowledged: bool,
    has_roles: bool,
}

struct Subscription {
    queue: ShortString,
    state: State,
    /// A newer one of the same queue takes its place.
    is_replaced: bool,
}

enum State {
    Idle,
    Starting(BoxFuture<'static, lapin::Result<Consumer>>),
    Consuming(Consumer),
    /// Cancelled by us. It yields what was on its way, and then ends.
    Stopping(Consumer),
}

impl Requests {
    pub async fn open(
        connection: &Connection,
        queues: &[&str],
        prefetch: u16,
        has_roles: bool,
    ) -> lapin::Result<Self> {
        let channel = connection.create_channel().await?;
        channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
        let subscriptions = queues.iter().map(|&queue| Subscription::to(queue.into())).collect();
        Ok(Self {
            channel,
            subscriptions,
            wanted: false,
            in_hand: InHand::default(),
            has_acknowledged: false,
            has_roles,
        })
    }

    pub fn is_consuming(&self) -> bool {
        let is_served =
            |queue: &ShortString| self.subscriptions.iter().any(|it| it.queue == *queue && it.is_consuming());
        self.wanted && self.subscriptions.iter().map(|it| &it.queue).all(is_served)
    }

    /// The broker counts the prefetch for each consumer, and leaves a cancelled one's deliveries with its channel.
    pub fn renew_prefetch(&mut self) {
        // One that is still starting has all of its prefetch yet.
        let old = self.subscriptions.iter_mut().filter(|it| !it.is_replaced && it.is_consuming());
        let mut new = Vec::new();
        for subscription in old {
            subscription.is_replaced = true;
            new.push(Subscription::to(subscription.queue.clone()));
        }
        self.subscriptions.splice(..0, new);
    }

    pub fn poll_request(
        &mut self,
        topology: &Topology,
        context: &mut Context<'_>,
    ) -> Poll<Result<Input, Error>> {
        self.subscriptions.retain(|it| !(it.is_replaced && matches!(it.state, State::Idle)));
        for at in 0..self.subscriptions.len() {
            let (newer, rest) = self.subscriptions.split_at_mut(at);
            let subscription = &mut rest[0];
            // A queue may be deleted with its last consumer, so the old one stays until the new one has started.
            let has_heir = newer.iter().any(|it| it.queue == subscription.queue && it.is_consuming());
            let is_spent = subscription.is_replaced && (has_heir || !subscription.is_consuming());
            let wanted = self.wanted && !is_spent;
            if let Poll::Ready(delivery) = subscription.poll_delivery(&self.channel, wanted, context)? {
                let role = senders::role(&delivery, subscription.queue.as_str(), topology, self.has_roles);
                let lapin::message::Delivery { delivery_tag: tag, data, redelivered, .. } = delivery;
                self.in_hand.insert(tag, delivery.properties);
                return Poll::Ready(Ok(Input::Request(Delivery {
                    tag,
                    body: data.into(),
                    redelivered,
                    role,
                })));
            }
        }
        Poll::Pending
    }

    pub fn acknowledge(&mut self, tags: Vec<DeliveryTag>) -> Result<(), Error> {
        self.has_acknowledged |= !tags.is_empty();
        self.in_hand
            .settle(tags)
            .try_for_each(|(tag, multiple)| send(self.channel.basic_ack(tag, BasicAckOptions { multiple })))
            .map_err(|error| failure::of("acknowledge a request", &error))
    }
}

impl Subscription {
    fn to(queue: ShortString) -> Self {
        Self { queue, state: State::Idle, is_replaced: false }
    }

    fn is_consuming(&self) -> bool {
        matches!(self.state, State::Consuming(_))
    }

    fn poll_delivery(
        &mut self,
        channel: &Channel,
        wanted: bool,
        context: &mut Context<'_>,
    ) -> Poll<Result<lapin::message::Delivery, Error>> {
        let failed = |error| failure::of(&format!("consume queue `{}`", self.queue), &error);
        loop {
            self.state = match &mut self.state {
                State::Idle if wanted => {
                    let (channel, queue) = (channel.clone(), self.queue.clone());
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
                State::Consuming(consumer) if !wanted => {
                    send(channel.basic_cancel(consumer.tag(), BasicCancelOptions::default()))
                        .map_err(failed)?;
                    State::Stopping(consumer.clone())
                }
                State::Consuming(consumer) | State::Stopping(consumer) => {
                    match ready!(consumer.poll_next_unpin(context)).transpose().map_err(failed)? {
                        Some(delivery) => return Poll::Ready(Ok(delivery)),
                        None if matches!(self.state, State::Stopping(_)) => State::Idle,
                        None => return Poll::Ready(Err(cancelled(&self.queue))),
                    }
                }
            };
        }
    }
}

/// Consumes a queue on a channel of its own, with no acknowledgements.
pub async fn listen(connection: &Connection, queue: &str) -> lapin::Result<Consumer> {
    let options = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
    let channel = connection.create_channel().await?;
    channel.basic_consume(queue.into(), "".into(), options, FieldTable::default()).await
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
    /// Tags count up from 1, but one queue's deliveries may overtake another's.
    newest: DeliveryTag,
    /// The older tags that have not reached the worker.
    overtaken: BTreeSet<DeliveryTag>,
}

impl InHand {
    pub fn properties(&self, tag: DeliveryTag) -> Option<&BasicProperties> {
        self.properties.get(&tag)
    }

    fn insert(&mut self, tag: DeliveryTag, properties: BasicProperties) {
        self.overtaken.extend(self.newest + 1..tag);
        self.overtaken.remove(&tag);
        self.newest = self.newest.max(tag);
        self.properties.insert(tag, properties);
    }

    /// The acknowledgements to send for these tags, each with its `multiple` flag. That flag covers
    /// every older delivery, so it is set only below the oldest that is unfinished or never came.
    fn settle(&mut self, mut tags: Vec<DeliveryTag>) -> impl Iterator<Item = (DeliveryTag, bool)> + use<> {
        tags.retain(|tag| self.properties.remove(tag).is_some());
        tags.sort_unstable();
        let oldest_unfinished = self.properties.keys().next().into_iter().chain(self.overtaken.first()).min();
        let covered = tags.partition_point(|&tag| oldest_unfinished.is_none_or(|&oldest| tag < oldest));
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
            ("one was overtaken", vec![2, 3, 1], vec![1, 2, 3], vec![(3, true)]),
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
