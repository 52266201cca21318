//! The baseline: all that a scheduler must do on the broker, with no planning and no journal.
//!
//! For each request it publishes a cast and a result like the worker's, persistent and at once,
//! and acknowledges when both are confirmed. Confirms are pipelined, and acknowledgements batched.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicPublishOptions};
use lapin::{Channel, Connection, PublisherConfirm};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use crate::harness::{json_properties, unique_id};
use crate::workload::host_name;

/// The worker's default.
const PREFETCH: u16 = 256;
/// Well below the prefetch, so that several batches are always in flight.
const BATCH: usize = 32;
const HOSTS: usize = 1000;

#[derive(Deserialize)]
struct Args<'a> {
    #[serde(borrow)]
    request_spec: &'a RawValue,
    admin_password: &'a RawValue,
}

#[derive(Deserialize)]
struct Spec<'a> {
    #[serde(borrow)]
    instance_uuids: [&'a str; 1],
    instance_type: &'a RawValue,
    instance_properties: &'a RawValue,
}

#[derive(Deserialize)]
struct Properties<'a> {
    reservation_id: &'a str,
    project_id: &'a str,
}

/// The cast and the result for a request.
fn answer(body: &[u8], host: &str) -> anyhow::Result<[String; 2]> {
    let message: BTreeMap<&str, &RawValue> = serde_json::from_slice(body)?;
    let field = |key| message.get(key).with_context(|| format!("no {key}"));
    let Args { request_spec, admin_password } = serde_json::from_str(field("args")?.get())?;
    let Spec { instance_uuids: [uuid], instance_type, instance_properties } =
        serde_json::from_str(request_spec.get())?;
    let Properties { reservation_id, project_id } = serde_json::from_str(instance_properties.get())?;
    let request_id = field("_context_request_id")?;
    let context = message.iter().filter(|(key, _)| key.starts_with("_context_"));
    let context: String = context.flat_map(|(key, value)| ["\"", key, "\":", value.get(), ","]).collect();
    let other_properties = &instance_properties.get()[1..];
    let [cast_id, result_id] = [unique_id(), unique_id()];

    let cast = format!(
        "{{{context}\"method\":\"run_instance\",\"version\":\"2.19\",\"_unique_id\":\"{cast_id}\",\"args\":{{\
         \"admin_password\":{admin_password},\"injected_files\":null,\"requested_networks\":null,\
         \"is_first_time\":true,\"node\":\"{host}.example.org\",\"request_spec\":{request_spec},\
         \"instance\":{{\"uuid\":\"{uuid}\",\"instance_type\":{instance_type},{other_properties},\
         \"filter_properties\":{{\"scheduler_hints\":{{}},\"project_id\":\"{project_id}\",\"os_type\":\"linux\",\
         \"config_options\":{{}},\"instance_type\":{instance_type},\"request_spec\":{request_spec},\
         \"limits\":{{\"memory_mb\":65536,\"vcpu\":1000,\"disk_gb\":10000}},\
         \"retry\":{{\"num_attempts\":1,\"hosts\":[[\"{host}\",\"{host}.example.org\"]]}}}}}}}}"
    );
    let result = format!(
        "{{{context}\"method\":\"schedule_result\",\"_unique_id\":\"{result_id}\",\"args\":{{\
         \"request_id\":{request_id},\"reservation_id\":\"{reservation_id}\",\"unplaced\":[],\"error\":null,\
         \"reason\":null,\"placements\":[{{\"instance\":\"{uuid}\",\"host\":\"{host}\"}}]}}}}"
    );
    Ok([cast, result])
}

/// The confirms of a batch, and its last delivery tag.
type Batch = (Vec<PublisherConfirm>, u64);

#[tokio::main]
pub async fn run(url: &str, exchange: &str, topic: &str) -> anyhow::Result<()> {
    let connection = Connection::connect(url, <_>::default()).await?;
    let (inward, outward) = (connection.create_channel().await?, connection.create_channel().await?);
    outward.confirm_select(<_>::default()).await?;
    inward.basic_qos(PREFETCH, <_>::default()).await?;
    let consumer = inward.basic_consume(topic.into(), "".into(), <_>::default(), <_>::default()).await?;
    let (in_flight, to_acknowledge) = mpsc::unbounded_channel();
    println!("ready");

    let relay = async {
        let mut batches = consumer.ready_chunks(BATCH);
        while let Some(batch) = batches.next().await {
            let (mut outgoing, mut last_tag) = (Vec::new(), 0);
            for delivery in batch {
                let delivery = delivery?;
                let host = host_name(fastrand::usize(..HOSTS));
                let [cast, result] = answer(&delivery.data, &host)?;
                outgoing.push((format!("compute.{host}"), cast, true));
                outgoing.push((format!("{topic}_results"), result, false));
                last_tag = delivery.delivery_tag;
            }
            let publishes = outgoing.iter().map(|(key, body, mandatory)| {
                let flags = BasicPublishOptions { mandatory: *mandatory, immediate: false };
                outward.basic_publish(
                    exchange.into(),
                    key.as_str().into(),
                    flags,
                    body.as_bytes(),
                    json_properties(),
                )
            });
            in_flight.send((try_join_all(publishes).await?, last_tag))?;
        }
        anyhow::bail!("the broker cancelled the relay's consumer")
    };
    tokio::select! {
        ended = relay => ended,
        ended = acknowledge(&inward, to_acknowledge) => ended,
    }
}

async fn acknowledge(channel: &Channel, mut batches: mpsc::UnboundedReceiver<Batch>) -> anyhow::Result<()> {
    while let Some((confirms, last_tag)) = batches.recv().await {
        for confirm in confirms {
            let confirmation = confirm.await?;
            ensure!(
                confirmation.is_ack() && confirmation.take_message().is_none(),
                "a publish was turned down"
            );
        }
        channel.basic_ack(last_tag, BasicAckOptions { multiple: true }).await?;
    }
    Ok(())
}
