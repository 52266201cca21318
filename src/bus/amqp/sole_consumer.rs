//! Consumes a host's queue alone. Two agents of one name would each get half of the casts.
//!
//! A quorum queue ignores the flag `exclusive`, so a host's has a single active consumer. The broker
//! does not say which that is, and an agent that waits must not report. So each sends a probe to its
//! own queue, and goes on only once something is delivered to it. Neither a count of the consumers
//! nor an exclusive queue would do as a lock, since both outlast the member that their agent was on.

use std::{pin::Pin, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt};
use lapin::{
    Connection,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions},
    types::{FieldTable, ShortString},
};

use super::{
    declarer::{Declarer, Object},
    failure,
    requests::cancelled,
    transient_properties,
};
use crate::bus::Error;

/// How many casts a node may hold that it has not stored yet.
const PREFETCH: u16 = 256;

/// Shaped like a cast, since the active consumer may be another program.
const PROBE: &[u8] = br#"{"method": "zonecast_probe", "args": {}}"#;
const PROBE_LIFETIME: Duration = Duration::from_secs(5);

/// Fails if another agent has the host.
pub async fn consume(
    connection: &Connection,
    queue: &Object,
    host: &str,
) -> Result<impl Stream<Item = lapin::Result<Delivery>> + use<>, Error> {
    let taken = || Error::Unavailable(format!("another agent is running as host `{host}`, or has just died"));
    let failed = |error: lapin::Error| match failure::words(&error) {
        Some(words) if words.contains("in exclusive use") => taken(),
        _ => failure::of(&format!("consume {queue}"), &error),
    };
    // A node's account may use no other name. The exchange goes away with the queue.
    let exchange = Object { auto_delete: true, ..Object::own_exchange(&queue.name) };
    Declarer::on(connection).bind(&exchange, queue, "").await?;

    let name = ShortString::from(queue.name.as_str());
    let subscribe = async {
        let channel = connection.create_channel().await?;
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        let options = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
        let consumer = channel.basic_consume(name.clone(), "".into(), options, FieldTable::default()).await?;
        let properties =
            transient_properties().with_expiration(PROBE_LIFETIME.as_millis().to_string().into());
        channel
            .basic_publish(name.clone(), "".into(), BasicPublishOptions::default(), PROBE, properties)
            .await?;
        Ok(consumer)
    };
    let mut deliveries = subscribe.await.map_err(failed)?.peekable();
    match tokio::time::timeout(PROBE_LIFETIME, Pin::new(&mut deliveries).peek()).await {
        Ok(Some(Ok(_))) => {}
        Ok(Some(Err(error))) => return Err(failed(error.clone())),
        Ok(None) => return Err(cancelled(&name)),
        Err(_) => return Err(taken()),
    }
    Ok(deliveries.try_filter_map(move |delivery| {
        let is_probe = delivery.exchange == name;
        async move {
            if !is_probe {
                return Ok(Some(delivery));
            }
            delivery.ack(BasicAckOptions::default()).await.map(|_| None)
        }
    }))
}
