//! Reads the journal stream.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryFutureExt, future::BoxFuture};
use lapin::{
    Channel, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::{AMQPValue, FieldTable},
};

use super::{
    declarer::text,
    failure,
    requests::{cancelled, send},
    senders,
};
use crate::{
    bus::{Error, Names},
    worker::{Entry, Input},
};

/// Names both the consumer's argument and the header of each delivery. The broker overwrites a
/// publisher's header of that name.
const OFFSET: &str = "x-stream-offset";

/// How many entries may be on their way.
const PREFETCH: u16 = 1024;

/// An acknowledgement only makes room for more entries. Even an idle journal brings this many well
/// within the broker's `consumer_timeout`.
const ENTRIES_PER_ACK: u64 = 64;

/// One reading, on channels of its own, so that no entry of an earlier reading can follow.
pub struct Reading {
    entries: Entries,
    tail: Option<TailReader>,
    connection: Arc<Connection>,
    last_offset: Option<u64>,
    /// It yields the entry after a gap in the offsets, once the gap is known to be empty.
    gap_check: Option<BoxFuture<'static, Result<Entry, Error>>>,
}

/// Watches the end of the journal until it is known to lie past the start of a reading. From an
/// offset that a new or shortened stream has not reached, the broker delivers nothing until it has.
struct TailReader {
    entries: Entries,
    from: u64,
    /// The worker's first record since. Only its offset tells, for a replica may lag.
    record: Option<Bytes>,
}

/// A reading that the broker has yet to agree to.
pub type Starting = BoxFuture<'static, Result<Reading, Error>>;

impl Reading {
    pub fn start(connection: Arc<Connection>, names: &Names, from: Option<u64>) -> Starting {
        let (stream, action) = (names.journal.clone(), action(names));
        let start = async move {
            let open = async |from| {
                let opened = consume(&connection, &stream, from, PREFETCH).await;
                opened.map(|(channel, consumer)| Entries { channel, consumer })
            };
            let entries = open(from.map_or_else(|| text("first"), at)).await?;
            let tail = match from {
                Some(from) => Some(TailReader { entries: open(text("next")).await?, from, record: None }),
                None => None,
            };
            Ok(Self { entries, tail, connection, last_offset: None, gap_check: None })
        };
        start.map_err(move |error| failure::of(&action, &error)).boxed()
    }

    /// Takes note of a record that the worker appends.
    pub fn expect(&mut self, record: &Bytes) {
        if let Some(tail) = &mut self.tail {
            tail.record.get_or_insert_with(|| record.clone());
        }
    }

    pub fn poll_entry(&mut self, names: &Names, context: &mut Context<'_>) -> Poll<Result<Input, Error>> {
        loop {
            if let Some(check) = &mut self.gap_check {
                let checked = ready!(check.poll_unpin(context));
                self.gap_check = None;
                return Poll::Ready(checked.map(Input::Journal));
            }
            let entry = ready!(self.poll_unchecked(names, context))?;
            match self.last_offset.replace(entry.offset) {
                Some(last) if entry.offset > last + 1 => {
                    let check = check_is_kept(self.connection.clone(), names.clone(), last);
                    self.gap_check = Some(check.map_ok(|()| entry).boxed());
                }
                _ => return Poll::Ready(Ok(Input::Journal(entry))),
            }
        }
    }

    /// A reading from past the end begins with the worker's first record.
    fn poll_unchecked(&mut self, names: &Names, context: &mut Context<'_>) -> Poll<Result<Entry, Error>> {
        while let Some(tail) = &mut self.tail
            && let Poll::Ready(entry) = tail.entries.poll_next(names, context)?
        {
            if entry.offset >= tail.from {
                self.tail = None;
            } else if tail.record.as_ref() == Some(&entry.body) {
                std::mem::swap(&mut self.entries, &mut tail.entries);
                self.tail = None;
                return Poll::Ready(Ok(entry));
            }
        }
        self.entries.poll_next(names, context)
    }
}

/// The broker takes a slow reader past trimmed entries without a word, and it also uses some offsets
/// for itself. It trims from the start, so a gap is empty if the entry before it is still there.
async fn check_is_kept(connection: Arc<Connection>, names: Names, offset: u64) -> Result<(), Error> {
    let opened = consume(&connection, &names.journal, at(offset), 1).await;
    let (channel, consumer) = opened.map_err(|error| failure::of(&action(&names), &error))?;
    let mut entries = Entries { channel, consumer };
    if poll_fn(|context| entries.poll_next(&names, context)).await?.offset <= offset {
        return Ok(());
    }
    Err(Error::Unavailable(format!("the broker trimmed `{}` before this worker had read it", names.journal)))
}

struct Entries {
    channel: Channel,
    consumer: Consumer,
}

impl Entries {
    fn poll_next(&mut self, names: &Names, context: &mut Context<'_>) -> Poll<Result<Entry, Error>> {
        let failed = |error| failure::of(&action(names), &error);
        let Self { channel, consumer } = self;
        let delivery = ready!(consumer.poll_next_unpin(context));
        let delivery = delivery.ok_or_else(|| cancelled(&consumer.queue()))?.map_err(failed)?;
        if delivery.delivery_tag.is_multiple_of(ENTRIES_PER_ACK) {
            send(channel.basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true }))
                .map_err(failed)?;
        }
        let offset = offset(&delivery, &names.journal)?;
        let origin = senders::origin(&delivery, names);
        Poll::Ready(Ok(Entry {
            offset,
            origin,
            stamp_s: *delivery.properties.timestamp(),
            body: delivery.data.into(),
        }))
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
