//! Snapshots and segments on their streams: cut into parts on the way in, and put together on the way out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use lapin::{
    BasicProperties, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicPublishOptions},
    protocol::constants::REPLY_SUCCESS,
    types::{AMQPValue, FieldTable},
};

use super::{
    PERSISTENT, declarer::text, failure, journal, publisher::confirming_channel, requests::cancelled,
};
use crate::{
    bus::{Error, Names},
    ledger::Rank,
    worker::Archive,
};

/// Half of the smallest limit that a broker puts on a message by default.
const PART_BYTES: usize = 8 << 20;

/// How many parts may be on their way. Those of snapshots are large, and most segments are tiny.
const SNAPSHOT_PREFETCH: u16 = 4;
const SEGMENT_PREFETCH: u16 = 512;

/// How long a stream may take over one message that it is known to hold.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(20);

/// The headers of a part. A reader's probe is a snapshot of no parts.
const ID: &str = "x-zonecast-snapshot";
const PART: &str = "x-zonecast-part";
const PARTS: &str = "x-zonecast-parts";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Label {
    id: i64,
    part: i64,
    parts: i64,
}

impl Label {
    fn properties(self) -> BasicProperties {
        let mut headers = FieldTable::default();
        for (name, value) in [(ID, self.id), (PART, self.part), (PARTS, self.parts)] {
            headers.insert(name.into(), AMQPValue::LongLongInt(value));
        }
        BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers)
    }

    /// `None` for a message that did not come through the stream's own exchange.
    fn of(delivery: &Delivery, stream: &str) -> Option<Self> {
        let headers =
            delivery.properties.headers().as_ref().filter(|_| delivery.exchange.as_str() == stream)?;
        let get = |name| headers.inner().get(name)?.as_long_long_int();
        Some(Self { id: get(ID)?, part: get(PART)?, parts: get(PARTS)? })
    }
}

/// The messages that carry a snapshot, in order.
pub fn parts(snapshot: &Bytes) -> impl Iterator<Item = (BasicProperties, Bytes)> {
    let (id, parts) = (fastrand::i64(..), snapshot.len().div_ceil(PART_BYTES) as i64);
    let part = move |(part, chunk)| (Label { id, part, parts }.properties(), snapshot.slice_ref(chunk));
    (0..).zip(snapshot.chunks(PART_BYTES)).map(part)
}

/// Puts snapshots together from their parts, which may be interleaved or incomplete.
#[derive(Default)]
struct Assembly {
    /// By id: how many parts have come, and their bytes.
    partial: BTreeMap<i64, (i64, Vec<u8>)>,
}

impl Assembly {
    /// Returns the whole, if this is its last part.
    fn add(&mut self, label: Label, body: &[u8]) -> Option<Bytes> {
        let (count, mut bytes) = self.partial.remove(&label.id).unwrap_or_default();
        if label.part != count || label.parts == 0 {
            return None;
        }
        bytes.extend_from_slice(body);
        if count + 1 == label.parts {
            return Some(bytes.into());
        }
        self.partial.insert(label.id, (count + 1, bytes));
        None
    }
}

/// A stream cannot be read backwards, and does not say where it ends. So this marks the end with a
/// probe, and reads ever longer stretches before it.
pub async fn newest(connection: Arc<Connection>, stream: String) -> Result<Option<Bytes>, Error> {
    let reader = Reader { connection: &connection, stream: &stream, prefetch: SNAPSHOT_PREFETCH };
    let end = reader.probe().await?;
    let mut reach = 2;
    loop {
        let start = end.saturating_sub(reach);
        let mut found = None;
        reader.read(start, end, |snapshot| found = Some(snapshot)).await?;
        if found.is_some() || start == 0 {
            return Ok(found);
        }
        reach = reach.saturating_mul(4);
    }
}

/// Reads both streams whole, since a slow worker's message may follow others that reach further.
pub async fn archive(connection: Arc<Connection>, names: Names, after: Rank) -> Result<Archive, Error> {
    let mut archive = Archive::after(after);
    let reader = Reader { connection: &connection, stream: &names.snapshots, prefetch: SNAPSHOT_PREFETCH };
    reader.read(0, reader.probe().await?, |snapshot| archive.offer_snapshot(snapshot)).await?;
    let reader = Reader { stream: &names.archive, prefetch: SEGMENT_PREFETCH, ..reader };
    reader.read(0, reader.probe().await?, |segment| archive.offer_segment(segment)).await?;
    Ok(archive)
}

struct Reader<'a> {
    connection: &'a Connection,
    stream: &'a str,
    prefetch: u16,
}

impl Reader<'_> {
    /// Appends a message, and returns its offset.
    async fn probe(&self) -> Result<u64, Error> {
        let label = Label { id: fastrand::i64(..), part: 0, parts: 0 };
        let sent = async {
            let (channel, consumer) =
                journal::consume(self.connection, self.stream, text("next"), self.prefetch).await?;
            let (options, probes) =
                (BasicPublishOptions::default(), confirming_channel(self.connection).await?);
            probes
                .basic_publish(self.stream.into(), "".into(), options, &[], label.properties())
                .await?
                .await?;
            Ok((channel, consumer))
        };
        let (channel, mut consumer) = sent.await.map_err(|error| self.failed(&error))?;
        loop {
            let (offset, delivery) = self.next(&mut consumer).await?;
            if Label::of(&delivery, self.stream) == Some(label) {
                channel.close(REPLY_SUCCESS, "done".into()).await.map_err(|error| self.failed(&error))?;
                return Ok(offset);
            }
        }
    }

    async fn read(&self, start: u64, end: u64, mut take: impl FnMut(Bytes)) -> Result<(), Error> {
        let opened = journal::consume(self.connection, self.stream, journal::at(start), self.prefetch).await;
        let (channel, mut consumer) = opened.map_err(|error| self.failed(&error))?;
        let mut assembly = Assembly::default();
        loop {
            let (offset, delivery) = self.next(&mut consumer).await?;
            if let Some(label) = Label::of(&delivery, self.stream)
                && let Some(whole) = assembly.add(label, &delivery.data)
            {
                take(whole);
            }
            if offset >= end {
                channel.close(REPLY_SUCCESS, "done".into()).await.map_err(|error| self.failed(&error))?;
                return Ok(());
            }
        }
    }

    async fn next(&self, consumer: &mut Consumer) -> Result<(u64, Delivery), Error> {
        let silent = |_| Error::Unavailable(format!("stream `{}` does not deliver", self.stream));
        let delivery = tokio::time::timeout(MESSAGE_TIMEOUT, consumer.next()).await.map_err(silent)?;
        let delivery =
            delivery.ok_or_else(|| cancelled(&consumer.queue()))?.map_err(|error| self.failed(&error))?;
        if delivery.delivery_tag.is_multiple_of((self.prefetch / 4).into()) {
            delivery.ack(BasicAckOptions { multiple: true }).await.map_err(|error| self.failed(&error))?;
        }
        Ok((journal::offset(&delivery, self.stream)?, delivery))
    }

    fn failed(&self, error: &lapin::Error) -> Error {
        failure::of(&format!("read stream `{}`", self.stream), error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_snapshot_to_arrive_whole_is_the_newest() {
        type Parts<'a> = &'a [(i64, i64, i64, &'a str)];
        let cases: [(&str, Parts, Option<&str>); 5] = [
            // name, parts as (id, part, parts, body), expected
            ("one after another", &[(1, 0, 1, "a"), (2, 0, 2, "b"), (2, 1, 2, "c")], Some("bc")),
            ("interleaved", &[(1, 0, 2, "a"), (2, 0, 2, "b"), (2, 1, 2, "c"), (1, 1, 2, "d")], Some("ad")),
            ("its writer died", &[(1, 0, 1, "a"), (2, 0, 2, "b")], Some("a")),
            ("its start was trimmed", &[(1, 1, 3, "b"), (1, 2, 3, "c")], None),
            ("a probe", &[(1, 0, 1, "a"), (2, 0, 0, "")], Some("a")),
        ];
        for (name, parts, expected) in cases {
            let mut assembly = Assembly::default();
            let mut newest = None;
            for &(id, part, parts, body) in parts {
                newest = assembly.add(Label { id, part, parts }, body.as_bytes()).or(newest);
            }
            assert_eq!(newest.as_deref(), expected.map(str::as_bytes), "{name}");
        }
    }
}
