//! Consumes a host's queue alone. Two agents of one name would each get half of the casts.
//!
//! A quorum queue ignores the flag `exclusive`, so an agent counts the consumers. A single active
//! consumer would not do: it leaves the second agent reporting, and its count includes those that
//! were lost with a member of the cluster.

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use lapin::{
    Channel, Connection,
    message::Delivery,
    options::{BasicConsumeOptions, BasicQosOptions},
    types::{FieldTable, ShortString},
};

use super::{declarer::Depth, failure};
use crate::bus::Error;

/// How many casts a node may hold that it has not stored yet.
const PREFETCH: u16 = 256;

/// A rival may come back with a member that was cut off, or be a program that does not count.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(10);

/// Fails if the queue has another consumer. The deliveries end if it gains one.
pub async fn consume(
    connection: &Connection,
    queue: ShortString,
    host: &str,
) -> Result<impl Stream<Item = lapin::Result<Delivery>> + use<>, Error> {
    let taken = || Error::Unavailable(format!("another agent is running as host `{host}`, or has just died"));
    let failed = |error: lapin::Error| match failure::words(&error) {
        Some(words) if words.contains("in exclusive use") => taken(),
        _ => failure::of(&format!("consume queue `{queue}`"), &error),
    };
    let channel = connection.create_channel().await.map_err(failed)?;
    channel.basic_qos(PREFETCH, BasicQosOptions::default()).await.map_err(failed)?;

    // Even a short visit would take casts from the other agent, and give them back out of order.
    if count_consumers(&channel, &queue).await.map_err(failed)? > 0 {
        return Err(taken());
    }
    let options = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
    let deliveries = channel
        .basic_consume(queue.clone(), "".into(), options, FieldTable::default())
        .await
        .map_err(failed)?;
    // Of two that start at once, at least the later one sees the other.
    if count_consumers(&channel, &queue).await.map_err(failed)? > 1 {
        return Err(taken());
    }
    Ok(deliveries.take_until(async move {
        tokio::time::sleep(RECOUNT_INTERVAL).await;
        while let Ok(0 | 1) = count_consumers(&channel, &queue).await {
            tokio::time::sleep(RECOUNT_INTERVAL).await;
        }
    }))
}

async fn count_consumers(channel: &Channel, queue: &ShortString) -> lapin::Result<u32> {
    Ok(Depth::of(channel, queue.as_str()).await?.consumers)
}
