//! A worker's session on RabbitMQ: turns commands into frames, and frames into a worker's inputs.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryFutureExt, future::BoxFuture, stream::BoxStream};
use lapin::{
    Connection, options::BasicPublishOptions, protocol::constants::REPLY_SUCCESS, types::ShortString,
};
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use super::{
    children::Children,
    connector::Connections,
    dead_letters::{self, Sorter},
    failure, host_key,
    journal::{Reading, Starting},
    json_properties,
    publisher::{Message, Need, Publisher, confirming_channel},
    redeclarer, rejected,
    requests::Requests,
    senders::Account,
    snapshots, stamped_properties,
    topology::Topology,
    transient_properties,
};
use crate::{
    bus::{Error, Names, RejectedDepth, Session, is_routable},
    model::COMPUTE,
    worker::{Command, Destination, Input, Publication, PublicationId},
};

/// Starts the name of a pseudo-queue for "direct reply-to", which no OpenStack client uses.
const DIRECT_REPLY_PREFIX: &str = "amq.rabbitmq.reply-to";

/// Stands for the parts before the last, whose confirms mean nothing yet. A worker counts from 1.
const NO_PUBLICATION: PublicationId = 0;

/// A busy quorum queue drops the acknowledgements that come just before their channel closes (RabbitMQ's issue
/// 10327), and nothing shows when it has taken them. So a worker that has drained waits this long.
const SETTLE_PAUSE: Duration = Duration::from_millis(400);

/// Two connections to one member of the cluster, and their channels.
pub struct AmqpSession {
    topology: Arc<Topology>,
    connections: Connections,
    alarms: BoxStream<'static, lapin::Event>,
    /// Its one task ends when this is dropped.
    redeclarer: JoinSet<()>,
    account: Account,
    /// The sorter runs from the time that the worker takes requests.
    sorter: Option<Sorter>,
    requests: Requests,
    prefetch: u16,
    /// `None` if the zone has no children.
    children: Option<Children>,
    reading: Option<Reading>,
    /// While a reading starts, later commands wait. The broker reads an offset past the end as "from
    /// now on", so a record that overtook the start would never be read back.
    starting: Option<Starting>,
    waiting: VecDeque<Command>,
    /// Records have their own channel, so that a slow host's queue never holds back a claim.
    records: Publisher,
    /// It carries segments and snapshots too, so that the broker has them before what rests on them.
    casts: Publisher,
    /// The search of the snapshots or the archive, while one is under way.
    snapshot_search: Option<BoxFuture<'static, Result<Input, Error>>>,
    /// What was settled at submission, without the broker.
    settled: VecDeque<Result<Input, Error>>,
}

impl AmqpSession {
    pub(super) async fn open(
        connections: Connections,
        topology: Arc<Topology>,
        prefetch: u16,
    ) -> Result<Self, Error> {
        let Connections { consuming, publishing } = &connections;
        let has_roles = topology.has_roles(consuming).await?;
        redeclarer::declare(consuming, &topology, has_roles).await?;
        dead_letters::unbind_bounded_queue(consuming, &topology.names).await?;
        let (names, queues) = (&topology.names, topology.shared_queues(consuming).await?);
        let (requests, records, casts) = tokio::try_join!(
            Requests::open(consuming, &queues, prefetch, has_roles),
            Publisher::open(publishing, format!("append to `{}`", names.journal)),
            Publisher::open(
                publishing,
                "publish a cast, result, reply, rejection, segment or snapshot".to_owned()
            ),
        )
        .map_err(|error| failure::of("open a channel", &error))?;
        let children = if topology.children.is_empty() {
            None
        } else {
            Some(Children::open(&connections, &topology).await?)
        };
        let mut redeclarer = JoinSet::new();
        redeclarer.spawn(redeclarer::run(consuming.clone(), topology.clone(), has_roles));
        Ok(Self {
            redeclarer,
            account: Account::of(publishing),
            topology,
            alarms: publishing.events_listener().boxed(),
            connections,
            sorter: None,
            requests,
            prefetch,
            children,
            reading: None,
            starting: None,
            waiting: VecDeque::new(),
            records,
            casts,
            snapshot_search: None,
            settled: VecDeque::new(),
        })
    }

    fn carry_out_waiting(&mut self) {
        let mut finished = Vec::new();
        while self.starting.is_none()
            && let Some(command) = self.waiting.pop_front()
        {
            match command {
                Command::Publish(publication) => self.publish(publication),
                Command::Acknowledge(tag) => finished.push(tag),
                Command::ReadJournal { from } => {
                    self.reading = None;
                    self.starting =
                        Some(Reading::start(self.connections.consuming.clone(), &self.topology.names, from));
                }
                Command::ReadSnapshot => {
                    let stream = self.topology.names.snapshots.clone();
                    let search = snapshots::newest(self.connections.consuming.clone(), stream);
                    self.snapshot_search = Some(search.map_ok(Input::Snapshot).boxed());
                }
                Command::ReadArchive { after } => {
                    let names = self.topology.names.clone();
                    let search = snapshots::archive(self.connections.consuming.clone(), names, after);
                    self.snapshot_search = Some(search.map_ok(Input::Archive).boxed());
                }
                Command::Reconnect(reason) => self.settled.push_back(Err(Error::Unavailable(reason))),
                Command::Consume => {
                    self.requests.wanted = true;
                    self.sorter.get_or_insert_with(|| Sorter::start(&self.connections, &self.topology.names));
                }
                Command::StopConsuming => self.requests.wanted = false,
                Command::RenewPrefetch => self.requests.renew_prefetch(),
            }
        }
        if let Err(error) = self.requests.acknowledge(finished) {
            self.settled.push_back(Err(error));
        }
    }

    fn publish(&mut self, Publication { id, to, body }: Publication) {
        let names = &self.topology.names;
        let control = names.control_exchange.as_str();
        let no_key = Some(ShortString::default());
        let (exchange, key, need) = match &to {
            Destination::Journal => {
                if let Some(reading) = &mut self.reading {
                    reading.expect(&body);
                }
                (names.journal.as_str(), no_key, Need::OwnQueue)
            }
            Destination::Snapshots | Destination::Archive => {
                let stream = if to == Destination::Archive { &names.archive } else { &names.snapshots };
                let mut parts = snapshots::parts(&body).peekable();
                while let Some((properties, body)) = parts.next() {
                    let id = if parts.peek().is_none() { id } else { NO_PUBLICATION };
                    let (exchange, key) = (stream.as_str().into(), ShortString::default());
                    self.casts.publish(id, Message { exchange, key, properties, body, need: Need::OwnQueue });
                }
                return;
            }
            Destination::Rejected { queue, .. } => {
                ("", Some(names.rejected_queue(*queue).into()), Need::OwnQueue)
            }
            Destination::Host { topic, host } => (control, host_key(topic, host), Need::Tracked),
            Destination::AllNodes => {
                tokio::spawn(tell_all_nodes(self.connections.consuming.clone(), body.clone()));
                ("", None, Need::BestEffort)
            }
            Destination::Child { name } => {
                match self.children.as_ref().and_then(|all| all.address_of(name)) {
                    Some((exchange, key)) => (exchange, Some(key), Need::OwnQueue),
                    None => return self.settled.push_back(Err(Error::no_child(name))),
                }
            }
            Destination::Parent { address } => (control, answer_key(address, names), Need::Tracked),
            Destination::Question { child, lifetime } => {
                let asked = self.children.as_ref().map_or(Ok(()), |all| all.ask(child, body, *lifetime));
                return self.settled.push_back(asked.map(|()| Input::Confirmed { id, returned: false }));
            }
            Destination::Asker { delivery } => {
                let queue = self.requests.in_hand.properties(*delivery).and_then(|it| it.reply_to().as_ref());
                ("", queue.and_then(|queue| reply_key(queue.as_str(), names)), Need::BestEffort)
            }
            Destination::Results => (control, Some(names.results.as_str().into()), Need::BestEffort),
            Destination::Events => (control, Some(names.events.as_str().into()), Need::BestEffort),
            Destination::Reply { queue } => ("", reply_key(queue, names), Need::BestEffort),
        };
        let Some(key) = key else {
            // It ends as it would if the queue did not exist.
            self.settled.push_back(Ok(Input::Confirmed { id, returned: need == Need::Tracked }));
            return;
        };
        let properties = match &to {
            Destination::Rejected { delivery, cause, is_forbidden, .. } => {
                let original = self.requests.in_hand.properties(*delivery).cloned().unwrap_or_default();
                let frame_bytes = self.connections.publishing.configuration().frame_max() as usize;
                let properties = rejected::properties(&original, cause, frame_bytes);
                if *is_forbidden { rejected::marked_forbidden(properties) } else { properties }
            }
            Destination::Asker { .. } => transient_properties(),
            Destination::Journal => stamped_properties(),
            Destination::Child { .. } => self.account.sign(json_properties()),
            _ => json_properties(),
        };
        let publisher = if to == Destination::Journal { &mut self.records } else { &mut self.casts };
        publisher.publish(id, Message { exchange: exchange.into(), key, properties, body, need });
    }

    fn poll_snapshot_search(&mut self, context: &mut Context<'_>) -> Poll<Result<Input, Error>> {
        let Some(snapshot_search) = &mut self.snapshot_search else { return Poll::Pending };
        let found = ready!(snapshot_search.poll_unpin(context));
        self.snapshot_search = None;
        Poll::Ready(found)
    }

    /// Logs the broker's alarms, and notices a failure while nothing is being published.
    fn poll_alarms(&mut self, context: &mut Context<'_>) -> Poll<Result<Input, Error>> {
        while let Poll::Ready(Some(event)) = self.alarms.poll_next_unpin(context) {
            match event {
                lapin::Event::Error(error) => return Poll::Ready(Err(failure::of("publish", &error))),
                lapin::Event::ConnectionBlocked(reason) => {
                    warn!(
                        reason,
                        "the broker has blocked publishers; nothing is placed until its alarm clears"
                    );
                }
                lapin::Event::ConnectionUnblocked => info!("the broker's alarm has cleared"),
                _ => {}
            }
        }
        Poll::Pending
    }
}

impl Session for AmqpSession {
    fn submit(&mut self, commands: Vec<Command>) {
        self.waiting.extend(commands);
        self.carry_out_waiting();
    }

    /// The journal, which alone has no bound, comes after the others and so cannot starve them.
    fn poll_input(&mut self, context: &mut Context<'_>) -> Poll<Result<Input, Error>> {
        while let Some(starting) = &mut self.starting {
            self.reading = Some(ready!(starting.poll_unpin(context))?);
            self.starting = None;
            self.carry_out_waiting();
        }
        if let Some(settled) = self.settled.pop_front() {
            return Poll::Ready(settled);
        }
        let mut polled = self.casts.poll_confirmed(context);
        if polled.is_pending() {
            polled = self.records.poll_confirmed(context);
        }
        if polled.is_pending() {
            polled = self.poll_snapshot_search(context);
        }
        if polled.is_pending() {
            polled = self.requests.poll_request(&self.topology, context);
        }
        if let (Poll::Pending, Some(children)) = (&polled, &mut self.children) {
            polled = children.poll_reply(context).map_ok(Input::Reply);
        }
        if let (Poll::Pending, Some(reading)) = (&polled, &mut self.reading) {
            polled = reading.poll_entry(&self.topology.names, context);
        }
        if polled.is_pending() { self.poll_alarms(context) } else { polled }
    }

    fn is_consuming(&self) -> bool {
        self.requests.is_consuming()
    }

    fn prefetch(&self) -> usize {
        self.prefetch.into()
    }

    fn rejected_depth(&self) -> Option<RejectedDepth> {
        self.sorter.as_ref()?.depth()
    }

    async fn close(self) {
        drop((self.redeclarer, self.sorter, self.children));
        let Connections { consuming, publishing } = self.connections;
        let consuming = async {
            if !self.requests.wanted && self.requests.has_acknowledged {
                tokio::time::sleep(SETTLE_PAUSE).await;
            }
            // Closing only the connection could overtake the last acknowledgements.
            self.requests.channel.close(REPLY_SUCCESS, "done".into()).await?;
            consuming.close(REPLY_SUCCESS, "done".into()).await
        };
        let (consuming, publishing) = tokio::join!(consuming, publishing.close(REPLY_SUCCESS, "done".into()));
        if let Err(error) = consuming.and(publishing) {
            debug!(%error, "the session did not close cleanly");
        }
    }
}

/// Uses a channel of its own, which the broker closes if there is no such exchange or no permission.
async fn tell_all_nodes(connection: Arc<Connection>, body: Bytes) {
    let sent = async {
        let channel = confirming_channel(&connection).await?;
        let (exchange, options) = (format!("{COMPUTE}_fanout").into(), BasicPublishOptions::default());
        channel.basic_publish(exchange, "".into(), options, &body, json_properties()).await?.await
    };
    if let Err(error) = sent.await {
        debug!(%error, "could not ask the nodes to report");
    }
}

/// An address comes from a message. One that no parent can have could cost the session its channel.
fn answer_key(address: &str, names: &Names) -> Option<ShortString> {
    ShortString::try_new(names.answer_key(address)).ok().filter(|_| is_routable(address))
}

/// The key of a caller's queue, unless sending there would do harm. RabbitMQ 3.10 answers a
/// malformed pseudo-queue by dropping the connection, so that request would come back for ever.
fn reply_key(queue: &str, names: &Names) -> Option<ShortString> {
    let is_harmful = names.is_own_queue(queue) || queue.starts_with(DIRECT_REPLY_PREFIX);
    ShortString::try_new(queue).ok().filter(|_| !is_harmful)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_cannot_name_a_reply_queue_that_harms_the_zone() {
        let names = Names::new("nova", "scheduler");
        let cases = [
            ("reply_0f", true),
            ("amq.gen-0f", true),
            (&"q".repeat(255), true),
            (&"q".repeat(256), false),
            ("scheduler", false),
            ("scheduler.journal", false),
            ("scheduler.answers", false),
            ("scheduler.rejected.kept", false),
            ("scheduler.answers.nova.top", false),
            ("scheduler.outbox.east", false),
            ("scheduler.replies.0f", true),
            ("amq.rabbitmq.reply-to.zzz.qq", false),
        ];
        for (queue, is_sent) in cases {
            assert_eq!(reply_key(queue, &names).is_some(), is_sent, "{queue}");
        }
    }
}
