//! Adopts the exchanges and queues that exist, and declares the rest.

use std::{
    fmt,
    time::{Duration, Instant},
};

use lapin::{
    Channel, Connection, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use serde::Serialize;

use super::failure::{self, NOT_FOUND, PRECONDITION_FAILED};
use crate::bus::Error;

/// The broker trims a stream by whole segments, so it keeps all but this fraction of its bound.
const SEGMENTS_PER_STREAM: i64 = 16;

/// The broker's default. It refuses segments of a few gigabytes.
const MAX_SEGMENT_BYTES: i64 = 500_000_000;

/// An auto-delete exchange can vanish between declaring and binding, and then we start over.
const BIND_ATTEMPTS: usize = 3;

/// A quorum queue that takes this long to count itself is said to have no messages and no consumers.
const COUNT_TIMEOUT: Duration = Duration::from_millis(250);
const COUNT_ATTEMPTS: usize = 5;

pub const QUEUE_TYPE: &str = "x-queue-type";
pub const SINGLE_CONSUMER: &str = "x-single-active-consumer";
pub const DELIVERY_LIMIT: &str = "x-delivery-limit";

/// What a queue holds. Messages that a consumer has in hand are not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Depth {
    pub messages: u32,
    pub consumers: u32,
}

impl Depth {
    pub(super) async fn of(connection: &Connection, queue: &str) -> lapin::Result<Self> {
        let channel = connection.create_channel().await?;
        let mut attempt = 1;
        loop {
            let (asked, probe) = (Instant::now(), QueueDeclareOptions::default().passive());
            let found = channel.queue_declare(queue.into(), probe, FieldTable::default()).await?;
            let depth = Self { messages: found.message_count(), consumers: found.consumer_count() };
            if depth != Self::default() || asked.elapsed() < COUNT_TIMEOUT || attempt == COUNT_ATTEMPTS {
                return Ok(depth);
            }
            attempt += 1;
        }
    }
}

/// Whether the broker has the queue, but cannot run it. Its code is the same as for no such queue.
pub fn is_down(error: &lapin::Error) -> bool {
    let phrases = ["- home node", "is stopped by supervisor", "has crashed", "- failed to perform operation"];
    let words = failure::words(error).unwrap_or_default();
    failure::is(error, &NOT_FOUND) && phrases.iter().any(|phrase| words.contains(phrase))
}

pub fn is_absent(error: &lapin::Error) -> bool {
    failure::is(error, &NOT_FOUND) && !is_down(error)
}

/// Explains a failure to find or declare an object. `action` completes "cannot ...".
pub fn explain(action: &str, error: &lapin::Error) -> Error {
    let failure = failure::of(action, error);
    if is_down(error) {
        return Error::Unavailable(format!("{failure}; if that lasts, `zonecast doctor` names the cure"));
    }
    failure
}

/// How to declare an exchange or a queue that does not exist yet.
#[derive(Debug, Clone)]
pub struct Object {
    pub name: String,
    pub kind: Kind,
    pub durable: bool,
    pub auto_delete: bool,
}

#[derive(Debug, Clone)]
pub enum Kind {
    Exchange(ExchangeKind),
    Queue { exclusive: bool, arguments: FieldTable },
}

pub type Argument = (&'static str, AMQPValue);

pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

impl Object {
    /// A fanout ignores keys, so that neither a `CC` header nor a dead letter's key can steer it.
    pub fn own_exchange(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind: Kind::Exchange(ExchangeKind::Fanout),
            durable: true,
            auto_delete: false,
        }
    }

    /// A queue that goes away with its consumer.
    pub fn private_queue(name: String) -> Self {
        let kind = Kind::Queue { exclusive: true, arguments: FieldTable::default() };
        Self { name, kind, durable: false, auto_delete: true }
    }

    pub fn stream(name: &str, max_mb: u32) -> Self {
        let max_bytes = i64::from(max_mb) << 20;
        let arguments = [
            (QUEUE_TYPE, text("stream")),
            ("x-max-length-bytes", AMQPValue::LongLongInt(max_bytes)),
            (
                "x-stream-max-segment-size-bytes",
                AMQPValue::LongLongInt((max_bytes / SEGMENTS_PER_STREAM).min(MAX_SEGMENT_BYTES)),
            ),
        ];
        Self::durable_queue(name, arguments)
    }

    pub fn durable_queue(name: &str, given: impl IntoIterator<Item = Argument>) -> Self {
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
pub struct Declarer<'a> {
    connection: &'a Connection,
    channel: Option<Channel>,
    /// What it did not find, such as "queue `scheduler`".
    pub created: Vec<String>,
}

impl<'a> Declarer<'a> {
    pub fn on(connection: &'a Connection) -> Self {
        Self { connection, channel: None, created: Vec::new() }
    }

    pub async fn bind(&mut self, exchange: &Object, queue: &Object, key: &str) -> Result<(), Error> {
        let (from, to) = (exchange.name.as_str(), queue.name.as_str());
        let mut attempt = 1;
        loop {
            self.ensure(queue).await?;
            self.ensure(exchange).await?;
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

    pub async fn ensure(&mut self, object: &Object) -> Result<(), Error> {
        self.adopt_or_declare(object).await.map_err(|error| explain(&format!("declare {object}"), &error))
    }

    pub async fn finds(&mut self, object: &Object) -> Result<bool, Error> {
        match self.declare(object, Mode::Probe).await {
            Ok(()) => Ok(true),
            Err(error) if is_absent(&error) => Ok(false),
            Err(error) => Err(explain(&format!("find {object}"), &error)),
        }
    }

    async fn adopt_or_declare(&mut self, object: &Object) -> lapin::Result<()> {
        match self.declare(object, Mode::Probe).await {
            Err(error) if is_absent(&error) => self.created.push(object.to_string()),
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

    pub async fn declare(&mut self, object: &Object, mode: Mode) -> lapin::Result<()> {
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
pub enum Mode {
    Probe,
    Create,
}
