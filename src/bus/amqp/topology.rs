//! A zone's exchanges, queues and bindings. What exists is adopted, and the rest is declared.

use std::fmt;

use lapin::{
    Channel, Connection, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use super::failure::{self, NOT_FOUND, PRECONDITION_FAILED};
use crate::bus::{Error, Names, RabbitSettings, Settings};

/// Past either bound the rejected queue drops its oldest. Refusing the newest would stall workers.
const MAX_REJECTED_MESSAGES: i64 = 10_000;
const MAX_REJECTED_BYTES: i64 = 256 << 20;

/// The broker trims a stream by whole segments, so it keeps all but this fraction of its bound.
const SEGMENTS_PER_STREAM: i64 = 16;

/// The broker's default. It refuses segments of a few gigabytes.
const MAX_SEGMENT_BYTES: i64 = 500_000_000;

/// An auto-delete exchange can vanish between declaring and binding, and then we start over.
const BIND_ATTEMPTS: usize = 3;

/// How to declare an exchange or a queue that does not exist yet.
#[derive(Debug, Clone)]
struct Object {
    name: String,
    kind: Kind,
    durable: bool,
    auto_delete: bool,
}

#[derive(Debug, Clone)]
enum Kind {
    Exchange(ExchangeKind),
    Queue { exclusive: bool, arguments: FieldTable },
}

pub struct Topology {
    pub names: Names,
    rabbit: RabbitSettings,
    journal_max_mb: u32,
    snapshots_max_mb: u32,
}

impl Topology {
    pub fn new(settings: &Settings, rabbit: &RabbitSettings) -> Self {
        let Settings { journal_max_mb, snapshots_max_mb, .. } = *settings;
        Self { names: settings.names(), rabbit: rabbit.clone(), journal_max_mb, snapshots_max_mb }
    }

    /// Makes sure of all that a worker needs, and names what was not there. A restart of the broker
    /// drops the fanout and its binding.
    pub async fn declare_zone(&self, connection: &Connection) -> Result<Vec<String>, Error> {
        let Names { requests, fanout, journal, snapshots, rejected, .. } = &self.names;
        let fanout = Object {
            durable: self.rabbit.rabbit_transient_quorum_queue,
            auto_delete: true,
            ..Object::own_exchange(fanout)
        };
        // The shared queue comes last: whoever sees it knows that reports and dead letters are kept.
        let bindings = [
            (Object::own_exchange(journal), Object::stream(journal, self.journal_max_mb), ""),
            (fanout, Object::stream(journal, self.journal_max_mb), ""),
            (Object::own_exchange(snapshots), Object::stream(snapshots, self.snapshots_max_mb), ""),
            (Object::own_exchange(rejected), self.rejected_queue(), ""),
            (self.control_exchange(), self.shared_queue(), requests),
        ];
        let mut declarer = Declarer::on(connection);
        for (exchange, queue, key) in &bindings {
            declarer.bind(exchange, queue, key).await?;
        }
        Ok(declarer.created)
    }

    /// Makes sure of a compute node's queue, as the node itself would.
    pub async fn declare_host_queue(&self, connection: &Connection, name: &str) -> Result<(), Error> {
        let queue = self.topic_queue(name, []);
        Declarer::on(connection).bind(&self.control_exchange(), &queue, name).await
    }

    /// Declares a queue for the results that goes away with its consumer, and returns its name.
    pub async fn declare_results_queue(&self, connection: &Connection) -> Result<String, Error> {
        let key = &self.names.results;
        let queue = Object::private_queue(format!("{key}_{:016x}", fastrand::u64(..)));
        Declarer::on(connection).bind(&self.control_exchange(), &queue, key).await?;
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
        match Declarer::on(connection).declare(&self.shared_queue(), Mode::Probe).await {
            Err(error) if failure::is(&error, &NOT_FOUND) => Err(Error::Misconfigured(format!(
                "the broker has no zone `{topic}`; start a worker, or check scheduler_topic and the virtual host"
            ))),
            probed => probed.map_err(|error| failure::of(&format!("find queue `{topic}`"), &error)),
        }
    }

    fn control_exchange(&self) -> Object {
        Object {
            kind: Kind::Exchange(ExchangeKind::Topic),
            ..self.topic_queue(&self.names.control_exchange, [])
        }
    }

    /// The broker drops a request that expires, and RabbitMQ 4 one that a quorum queue has
    /// redelivered 20 times. Both go to the rejected queue instead.
    fn shared_queue(&self) -> Object {
        let mut arguments = vec![("x-dead-letter-exchange", text(&self.names.rejected))];
        if self.rabbit.rabbit_quorum_queue {
            // The first demands the second.
            arguments.push(("x-dead-letter-strategy", text("at-least-once")));
            arguments.push(("x-overflow", text("reject-publish")));
        }
        self.topic_queue(&self.names.requests, arguments)
    }

    fn rejected_queue(&self) -> Object {
        let bounds = [
            ("x-max-length", AMQPValue::LongLongInt(MAX_REJECTED_MESSAGES)),
            ("x-max-length-bytes", AMQPValue::LongLongInt(MAX_REJECTED_BYTES)),
        ];
        // To list the queue is to deliver it, and RabbitMQ 4 would drop a message at the 20th look.
        let looks = ("x-delivery-limit", AMQPValue::LongInt(i32::MAX));
        let arguments = bounds.into_iter().chain(self.rabbit.rabbit_quorum_queue.then_some(looks));
        Object { durable: true, auto_delete: false, ..self.topic_queue(&self.names.rejected, arguments) }
    }

    /// A queue with the flags that oslo.messaging would give it under the same options.
    fn topic_queue(&self, name: &str, arguments: impl IntoIterator<Item = Argument>) -> Object {
        let quorum = self.rabbit.rabbit_quorum_queue.then(|| ("x-queue-type", text("quorum")));
        Object {
            durable: self.rabbit.amqp_durable_queues || self.rabbit.rabbit_quorum_queue,
            auto_delete: self.rabbit.amqp_auto_delete,
            ..Object::durable_queue(name, arguments.into_iter().chain(quorum))
        }
    }
}

type Argument = (&'static str, AMQPValue);

pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

impl Object {
    /// A fanout ignores keys, so that neither a `CC` header nor a dead letter's key can steer it.
    fn own_exchange(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind: Kind::Exchange(ExchangeKind::Fanout),
            durable: true,
            auto_delete: false,
        }
    }

    /// One that goes away with its consumer.
    fn private_queue(name: String) -> Self {
        let kind = Kind::Queue { exclusive: true, arguments: FieldTable::default() };
        Self { name, kind, durable: false, auto_delete: true }
    }

    fn stream(name: &str, max_mb: u32) -> Self {
        let max_bytes = i64::from(max_mb) << 20;
        let arguments = [
            ("x-queue-type", text("stream")),
            ("x-max-length-bytes", AMQPValue::LongLongInt(max_bytes)),
            (
                "x-stream-max-segment-size-bytes",
                AMQPValue::LongLongInt((max_bytes / SEGMENTS_PER_STREAM).min(MAX_SEGMENT_BYTES)),
            ),
        ];
        Self::durable_queue(name, arguments)
    }

    fn durable_queue(name: &str, given: impl IntoIterator<Item = Argument>) -> Self {
        let mut arguments = FieldTable::default();
        for (key, value) in given {
            arguments.insert(key.into(), value);
        }
        let kind = Kind::Queue { exclusive: false, arguments };
        Self { name: name.to_owned(), kind, durable: true, auto_delete: false }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Exchange(_) => write!(f, "exchange `{}`", self.name),
            Kind::Queue { .. } => write!(f, "queue `{}`", self.name),
        }
    }
}

/// Works on throwaway channels, since the broker closes one with every refusal.
struct Declarer<'a> {
    connection: &'a Connection,
    channel: Option<Channel>,
    /// What it did not find, such as "queue `scheduler`".
    created: Vec<String>,
}

impl<'a> Declarer<'a> {
    fn on(connection: &'a Connection) -> Self {
        Self { connection, channel: None, created: Vec::new() }
    }

    async fn bind(&mut self, exchange: &Object, queue: &Object, key: &str) -> Result<(), Error> {
        let (from, to) = (exchange.name.as_str(), queue.name.as_str());
        let mut attempt = 1;
        loop {
            for object in [queue, exchange] {
                let declared = self.adopt_or_declare(object).await;
                declared.map_err(|error| failure::of(&format!("declare {object}"), &error))?;
            }
            let bound = async {
                let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
                self.channel().await?.queue_bind(to.into(), from.into(), key.into(), options, arguments).await
            };
            match bound.await {
                Ok(()) => return Ok(()),
                Err(error) if failure::is(&error, &NOT_FOUND) && attempt < BIND_ATTEMPTS => attempt += 1,
                Err(error) => return Err(failure::of(&format!("bind `{to}` to exchange `{from}`"), &error)),
            }
        }
    }

    async fn adopt_or_declare(&mut self, object: &Object) -> lapin::Result<()> {
        match self.declare(object, Mode::Probe).await {
            Err(error) if failure::is(&error, &NOT_FOUND) => self.created.push(object.to_string()),
            probed => return probed,
        }
        match self.declare(object, Mode::Create).await {
            // Someone may have declared it, with other flags, since the probe.
            Err(clash) if failure::is(&clash, &PRECONDITION_FAILED) => {
                self.declare(object, Mode::Probe).await.map_err(|_| clash)
            }
            declared => declared,
        }
    }

    async fn declare(&mut self, object: &Object, mode: Mode) -> lapin::Result<()> {
        let Object { name, kind, durable, auto_delete } = object.clone();
        let passive = mode == Mode::Probe;
        let channel = self.channel().await?;
        match kind {
            Kind::Exchange(kind) => {
                let options = ExchangeDeclareOptions { passive, durable, auto_delete, ..Default::default() };
                channel.exchange_declare(name.into(), kind, options, FieldTable::default()).await
            }
            Kind::Queue { exclusive, arguments } => {
                let options = QueueDeclareOptions { passive, durable, exclusive, auto_delete, nowait: false };
                channel.queue_declare(name.into(), options, arguments).await.map(drop)
            }
        }
    }

    async fn channel(&mut self) -> lapin::Result<&Channel> {
        let channel = match self.channel.take() {
            Some(channel) if channel.status().connected() => channel,
            _ => self.connection.create_channel().await?,
        };
        Ok(self.channel.insert(channel))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Probe,
    Create,
}
