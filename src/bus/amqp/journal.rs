//! Reads the journal stream.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, StreamExt, TryFutureExt, future::BoxFuture};
use lapin::{
    Channel, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::{AMQPValue, FieldTable},
};

use super::{
    failure,
    requests::{cancelled, send},
    topology::text,
};
use crate::{
    bus::{Error, Names},
    worker::{Entry, Event, Origin},
};

/// Names both the consumer's argument and the header of each delivery. The broker overwrites a
/// publisher's header of that name.
const OFFSET: &str = "x-stream-offset";

/// How many entries may be on their way.
const PREFETCH: u16 = 1024;

/// An acknowledgement only makes room for more entries. Even an idle journal brings this many well
/// within the broker's `consumer_timeout`.
const ENTRIES_PER_ACK: u64 = 64;

/// One reading, on a channel of its own, so that no entry of an earlier reading can follow.
pub struct Reading {
    channel: Channel,
    consumer: Consumer,
}

/// A reading that the broker has yet to agree to.
pub type Starting = BoxFuture<'static, Result<Reading, Error>>;

impl Reading {
    pub fn start(connection: Arc<Connection>, names: &Names, from: Option<u64>) -> Starting {
        let (stream, action) = (names.journal.clone(), action(names));
        let start = async move {
            let (channel, consumer) =
                consume(&connection, &stream, from.map_or_else(|| text("first"), at), PREFETCH).await?;
            Ok(Self { channel, consumer })
        };
        start.map_err(move |error| failure::of(&action, &error)).boxed()
    }

    pub fn poll_entry(&mut self, names: &Names, context: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        let failed = |error| failure::of(&action(names), &error);
        let Self { channel, consumer } = self;
        let delivery = ready!(consumer.poll_next_unpin(context));
        let delivery = delivery.ok_or_else(|| cancelled(&consumer.queue()))?.map_err(failed)?;
        if delivery.delivery_tag.is_multiple_of(ENTRIES_PER_ACK) {
            send(channel.basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true }))
                .map_err(failed)?;
        }
        let offset = offset(&delivery, &names.journal)?;
        let origin = origin(delivery.exchange.as_str(), names);
        Poll::Ready(Ok(Event::Journal(Entry { offset, origin, body: delivery.data.into() })))
    }
}

fn action(names: &Names) -> String {
    format!("read stream `{}`", names.journal)
}

/// Starts to read a stream, on a channel of its own.
pub async fn consume(
    connection: &Connection,
    stream: &str,
    from: AMQPValue,
    prefetch: u16,
) -> lapin::Result<(Channel, Consumer)> {
    let mut arguments = FieldTable::default();
    arguments.insert(OFFSET.into(), from);
    let channel = connection.create_channel().await?;
    channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
    let consumer =
        channel.basic_consume(stream.into(), "".into(), BasicConsumeOptions::default(), arguments).await?;
    Ok((channel, consumer))
}

/// An offset, as a place to read from.
pub fn at(offset: u64) -> AMQPValue {
    AMQPValue::LongLongInt(offset.try_into().unwrap_or(i64::MAX))
}

pub fn offset(delivery: &Delivery, stream: &str) -> Result<u64, Error> {
    let header =
        || delivery.properties.headers().as_ref()?.inner().get(OFFSET)?.as_long_long_int()?.try_into().ok();
    header().ok_or_else(|| {
        Error::Misconfigured(format!("`{stream}` is not a stream; delete it, and a worker declares one"))
    })
}

/// The broker stores the exchange to which a message was published, whatever its headers say.
fn origin(exchange: &str, names: &Names) -> Origin {
    if exchange == names.journal {
        Origin::Worker
    } else if exchange == names.fanout {
        Origin::Fanout
    } else {
        Origin::Stranger
    }
}
