//! A zone's exchanges, queues and bindings. What exists is adopted, and the rest is declared.

use std::sync::Arc;

use lapin::{Connection, ExchangeKind, types::AMQPValue};

use super::{
    connector::Connector,
    declarer::{
        Argument, DELIVERY_LIMIT, Declarer, Depth, Kind, Mode, Object, QUEUE_TYPE, SINGLE_CONSUMER, text,
    },
    failure,
    far::FarBroker,
    nova_queues::Binding,
    senders::{REPORT_KEY, REQUEST_KEY},
};
use crate::{
    bus::{
        Error, Link, Links, NOVA_ZONE, Names, NovaQueues, RabbitSettings, SHADOW_ZONE, Settings, TransportUrl,
    },
    model::Name,
    wire::limits::MAX_WAITING_QUESTIONS,
    worker::ARCHIVE_MAX_MB,
};

/// The bounds on the rejected queue, which drops its oldest message past either.
const MAX_REJECTED_MESSAGES: i64 = 10_000;
const MAX_REJECTED_BYTES: i64 = 256 << 20;

/// The bound in bytes on a queue of questions, which also drops its oldest.
const MAX_QUESTION_BYTES: i64 = 64 << 20;

#[derive(Clone)]
pub struct Topology {
    pub names: Names,
    /// What the children call this zone.
    pub address: Name,
    pub children: Vec<Arc<Child>>,
    /// Nova's queues, if the zone serves them.
    nova: Vec<Binding>,
    rabbit: RabbitSettings,
    journal_max_mb: u32,
    snapshots_max_mb: u32,
}

pub struct Child {
    pub name: Name,
    pub names: Names,
    /// Its broker, unless that is the parent's own.
    pub far: Option<Arc<FarBroker>>,
}

impl Topology {
    pub fn new(settings: &Settings, rabbit: &RabbitSettings) -> Self {
        let Settings { journal_max_mb, snapshots_max_mb, .. } = *settings;
        let (address, children) = Default::default();
        Self {
            names: settings.names(),
            address,
            children,
            nova: Vec::new(),
            rabbit: rabbit.clone(),
            journal_max_mb,
            snapshots_max_mb,
        }
    }

    pub fn serving_nova(&self, queues: &NovaQueues) -> Self {
        Self { nova: queues.of_scheduler(), ..self.clone() }
    }

    pub fn is_novas_queue(&self, queue: &str) -> bool {
        self.nova.iter().any(|binding| binding.queue.name == queue)
    }

    /// The zone whose topic and control exchange both have this name.
    pub fn renamed(&self, zone: &str) -> Self {
        Self { names: Names::new(zone, zone), ..self.clone() }
    }

    pub async fn may_exist(&self, connection: &Connection) -> bool {
        let journal = Object::stream(&self.names.journal, self.journal_max_mb);
        Declarer::on(connection).finds(&journal).await != Ok(false)
    }

    /// The zone that serves Nova, or its shadow. One that has workers comes first.
    pub async fn find_nova_zone(connection: &Connection) -> Option<&'static str> {
        let mut found = None;
        for zone in [NOVA_ZONE, SHADOW_ZONE] {
            match Depth::of(connection, zone).await {
                Ok(Depth { consumers: 0, .. }) => found = found.or(Some(zone)),
                Ok(_) => return Some(zone),
                Err(_) => {}
            }
        }
        found
    }

    /// The same zone with these children. Those with one URL share their connections.
    pub fn with_links(&self, links: &Links) -> Result<Self, Error> {
        let mut brokers: Vec<(&TransportUrl, Arc<FarBroker>)> = Vec::new();
        let mut children = Vec::new();
        for Link { name, names, far } in &links.children {
            let mut broker_at = |url| {
                if let Some((_, broker)) = brokers.iter().find(|(known, _)| *known == url) {
                    return Ok(broker.clone());
                }
                let connector = Connector::new(url, &self.rabbit)
                    .map_err(|error| Error::Misconfigured(format!("child zone `{name}`: {error}")))?;
                let broker = Arc::new(FarBroker::new(connector));
                brokers.push((url, broker.clone()));
                Ok::<_, Error>(broker)
            };
            let far = far.as_ref().map(&mut broker_at).transpose()?;
            children.push(Arc::new(Child { name: name.clone(), names: names.clone(), far }));
        }
        Ok(Self { address: links.address.clone(), children, ..self.clone() })
    }

    /// Makes sure of all that a worker needs, and names what was not there. A restart of the broker
    /// drops the fanout and its binding.
    pub async fn declare_zone(&self, connection: &Connection) -> Result<Vec<String>, Error> {
        let mut declarer = Declarer::on(connection);
        for (exchange, queue) in &self.own_bindings() {
            declarer.bind(exchange, queue, "").await?;
        }
        for queue in &self.rejected_queues() {
            declarer.ensure(queue).await?;
        }
        // After those, so that reports and dead letters are kept from the first request on.
        self.declare_entrances(&mut declarer, &self.names).await?;
        for Binding { exchange, queue, key } in &self.nova {
            declarer.bind(exchange, queue, key).await?;
        }

        let answers = self.answers_queue();
        if self.children.iter().any(|child| child.far.is_some()) {
            declarer.ensure(&answers).await?;
        }
        for child in &self.children {
            match child.far {
                Some(_) => declarer.ensure(&self.lasting_queue(&self.names.outbox(&child.name), [])).await?,
                None => self.declare_child(&mut declarer, child, &answers).await?,
            }
        }
        Ok(declarer.created)
    }

    /// Whether the zone's accounts have roles. The nodes' exchange is imported with them, and no
    /// worker declares it.
    pub async fn has_roles(&self, connection: &Connection) -> Result<bool, Error> {
        Declarer::on(connection).finds(&self.nodes_exchange()).await
    }

    /// Lets in what nodes send where accounts have roles.
    pub async fn bind_nodes(&self, connection: &Connection) -> Result<(), Error> {
        let (mut declarer, exchange) = (Declarer::on(connection), self.nodes_exchange());
        let journal = Object::stream(&self.names.journal, self.journal_max_mb);
        declarer.bind(&exchange, &journal, REPORT_KEY).await?;
        declarer.bind(&exchange, &self.shared_queue(&self.names), REQUEST_KEY).await
    }

    fn nodes_exchange(&self) -> Object {
        Object { kind: Kind::Exchange(ExchangeKind::Direct), ..Object::own_exchange(&self.names.nodes) }
    }

    /// The exchanges and queues of a zone without children.
    pub fn objects(&self) -> Vec<Object> {
        let mut objects = vec![
            self.control_exchange(&self.names),
            self.shared_queue(&self.names),
            self.questions_queue(&self.names),
        ];
        objects.extend(self.own_bindings().into_iter().flat_map(<[Object; 2]>::from));
        objects.extend(self.rejected_queues());
        objects.sort_by_cached_key(Object::to_string);
        objects.dedup_by_key(|object| object.to_string());
        objects
    }

    /// The queues that the zone may have, on its own broker, for these children.
    pub fn link_queues(&self, links: &Links) -> Vec<Object> {
        let outbox = |child: &Link| self.lasting_queue(&self.names.outbox(&child.name), []);
        links.children.iter().map(outbox).chain([self.answers_queue()]).collect()
    }

    /// A classic queue needs no argument to have one consumer, since it obeys the flag `exclusive`.
    pub fn host_queue(&self, name: &str) -> Object {
        let single = (SINGLE_CONSUMER, AMQPValue::Boolean(true));
        self.topic_queue(name, self.rabbit.uses_quorum_queues().then_some(single))
    }

    /// Each of the zone's own exchanges, and the queue that it feeds.
    fn own_bindings(&self) -> [(Object, Object); 5] {
        let Names { fanout, journal, snapshots, archive, rejected, .. } = &self.names;
        let fanout = Object {
            durable: self.rabbit.rabbit_transient_quorum_queue,
            auto_delete: true,
            ..Object::own_exchange(fanout)
        };
        [
            (Object::own_exchange(journal), Object::stream(journal, self.journal_max_mb)),
            (fanout, Object::stream(journal, self.journal_max_mb)),
            (Object::own_exchange(snapshots), Object::stream(snapshots, self.snapshots_max_mb)),
            (Object::own_exchange(archive), Object::stream(archive, ARCHIVE_MAX_MB)),
            (Object::own_exchange(rejected), self.lasting_queue(&self.names.unsorted, [])),
        ]
    }

    /// Makes sure of all that a link needs on the child's own broker.
    pub async fn declare_far_child(&self, connection: &Connection, child: &Child) -> Result<(), Error> {
        let answers = self.lasting_queue(&child.names.answers_for(&self.address), []);
        self.declare_child(&mut Declarer::on(connection), child, &answers).await
    }

    /// The queues that the zone's workers share. Answers may still come from children that have
    /// been removed.
    pub async fn shared_queues(&self, connection: &Connection) -> Result<Vec<&str>, Error> {
        let Names { requests, questions, answers, .. } = &self.names;
        let has_answers =
            !self.children.is_empty() || Declarer::on(connection).finds(&self.answers_queue()).await?;
        Ok(has_answers
            .then_some(answers)
            .into_iter()
            .chain([questions, requests])
            .chain(self.nova.iter().map(|binding| &binding.queue.name))
            .map(String::as_str)
            .collect())
    }

    /// The streams are left to the child, which knows how large they should be.
    async fn declare_child(
        &self,
        declarer: &mut Declarer<'_>,
        child: &Child,
        answers: &Object,
    ) -> Result<(), Error> {
        let key = child.names.answer_key(&self.address);
        declarer.bind(&self.control_exchange(&child.names), answers, &key).await?;
        self.declare_entrances(declarer, &child.names).await
    }

    /// The queues by which a zone is reached. A parent declares them just as the zone itself would.
    async fn declare_entrances(&self, declarer: &mut Declarer<'_>, zone: &Names) -> Result<(), Error> {
        let exchange = self.control_exchange(zone);
        declarer.bind(&exchange, &self.questions_queue(zone), &zone.questions).await?;
        declarer.bind(&exchange, &self.shared_queue(zone), &zone.requests).await
    }

    /// Makes sure of a compute node's queue, as the node itself would.
    pub async fn declare_host_queue(&self, connection: &Connection, name: &str) -> Result<(), Error> {
        let queue = self.host_queue(name);
        Declarer::on(connection).bind(&self.control_exchange(&self.names), &queue, name).await
    }

    /// Declares a queue for results or events that goes away with its consumer, and returns its name.
    pub async fn declare_listener_queue(&self, connection: &Connection, key: &str) -> Result<String, Error> {
        let queue = Object::private_queue(format!("{key}_{:016x}", fastrand::u64(..)));
        Declarer::on(connection).bind(&self.control_exchange(&self.names), &queue, key).await?;
        Ok(queue.name)
    }

    /// Declares a caller's queue, which the default exchange reaches.
    pub async fn declare_reply_queue(&self, connection: &Connection, name: &str) -> Result<(), Error> {
        let queue = Object::private_queue(name.to_owned());
        let declared = Declarer::on(connection).declare(&queue, Mode::Create).await;
        declared.map_err(|error| failure::of(&format!("declare queue `{name}`"), &error))
    }

    /// Checks that the zone has been declared, and changes nothing.
    pub async fn find_zone(&self, connection: &Connection) -> Result<(), Error> {
        let topic = &self.names.requests;
        if Declarer::on(connection).finds(&self.shared_queue(&self.names)).await? {
            return Ok(());
        }
        Err(Error::Misconfigured(format!(
            "the broker has no zone `{topic}`; start a worker, or check scheduler_topic and the virtual host"
        )))
    }

    fn control_exchange(&self, zone: &Names) -> Object {
        Object { kind: Kind::Exchange(ExchangeKind::Topic), ..self.topic_queue(&zone.control_exchange, []) }
    }

    /// A request that expires goes to the rejected queue, where the broker would drop it.
    fn dead_lettering(&self, zone: &Names) -> Vec<Argument> {
        let mut arguments = vec![("x-dead-letter-exchange", text(&zone.rejected))];
        if self.rabbit.uses_quorum_queues() {
            // The broker accepts this strategy only with the overflow setting beside it.
            arguments.push(("x-dead-letter-strategy", text("at-least-once")));
            arguments.push(("x-overflow", text("reject-publish")));
        }
        arguments
    }

    fn shared_queue(&self, zone: &Names) -> Object {
        self.topic_queue(&zone.requests, self.dead_lettering(zone))
    }

    fn questions_queue(&self, zone: &Names) -> Object {
        let bounds = bounds(MAX_WAITING_QUESTIONS as i64, MAX_QUESTION_BYTES);
        self.topic_queue(&zone.questions, bounds)
    }

    fn answers_queue(&self) -> Object {
        self.lasting_queue(&self.names.answers, self.dead_lettering(&self.names))
    }

    fn rejected_queues(&self) -> [Object; 2] {
        let bounds = bounds(MAX_REJECTED_MESSAGES, MAX_REJECTED_BYTES);
        [self.lasting_queue(&self.names.rejected, bounds), self.lasting_queue(&self.names.kept, [])]
    }

    /// A queue that outlives its users and the broker's restarts, whatever the settings say.
    fn lasting_queue(&self, name: &str, arguments: impl IntoIterator<Item = Argument>) -> Object {
        Object { durable: true, auto_delete: false, ..self.topic_queue(name, arguments) }
    }

    /// A queue with the flags that oslo.messaging would give it under the same options.
    fn topic_queue(&self, name: &str, arguments: impl IntoIterator<Item = Argument>) -> Object {
        Object {
            durable: self.rabbit.amqp_durable_queues || self.rabbit.uses_quorum_queues(),
            auto_delete: self.rabbit.amqp_auto_delete,
            ..Object::durable_queue(name, arguments.into_iter().chain(self.queue_type()))
        }
    }

    /// The type is always named, since a virtual host may have a default of its own.
    fn queue_type(&self) -> Vec<Argument> {
        if !self.rabbit.uses_quorum_queues() {
            return vec![(QUEUE_TYPE, text("classic"))];
        }
        // RabbitMQ 4 would drop a message at its 20th delivery, and 3.10 has no value for "never".
        vec![(QUEUE_TYPE, text("quorum")), (DELIVERY_LIMIT, AMQPValue::LongInt(i32::MAX))]
    }
}

/// Past either of these a queue drops its oldest message.
fn bounds(messages: i64, bytes: i64) -> [Argument; 2] {
    [
        ("x-max-length", AMQPValue::LongLongInt(messages)),
        ("x-max-length-bytes", AMQPValue::LongLongInt(bytes)),
    ]
}
