//! How a command reaches a zone, without ever waiting for it for good.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::{BrokerArgs, Failure};
use crate::bus::{AmqpBus, Bus, Client};
use crate::settings::Settings;
use crate::wire;

/// For every command that asks something of a zone, and prints the answer.
#[derive(clap::Args)]
pub struct AskArgs {
    /// Print JSON, one object a line
    #[arg(long)]
    pub json: bool,
    /// How long to wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,
    #[command(flatten)]
    pub broker: BrokerArgs,
}

/// Reads the value of `--timeout`.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (1..=3600).contains(seconds));
    seconds.map(Duration::from_secs).ok_or("must be a whole number from 1 to 3600")
}

/// Loads the settings, and does some work on the zone that they name.
pub fn visit<T>(
    broker: &BrokerArgs,
    work: impl AsyncFnOnce(&AmqpBus) -> Result<T, Failure>,
) -> Result<T, Failure> {
    visit_with(&broker.load()?, work)
}

/// The same for a command that has loaded the settings itself.
pub fn visit_with<T>(
    settings: &Settings,
    work: impl AsyncFnOnce(&AmqpBus) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let bus =
        AmqpBus::new(&settings.bus, &settings.rabbit).map_err(|error| Failure::BadInput(error.into()))?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = runtime.block_on(work(&bus));
    // Dropping it would wait for any name lookup that hangs.
    runtime.shutdown_background();
    outcome
}

/// Waits for something that only the broker has to do.
pub async fn within<T>(
    patience: Duration,
    step: impl Future<Output = Result<T, crate::bus::Error>>,
) -> anyhow::Result<T> {
    let late = || format!("the broker did not finish within {} s; see --timeout", patience.as_secs());
    Ok(tokio::time::timeout(patience, step).await.ok().with_context(late)??)
}

/// Calls a worker. `write` makes the call, given the name of the queue for its reply.
pub async fn call<T: DeserializeOwned>(
    bus: &impl Bus,
    patience: Duration,
    write: impl FnOnce(&str) -> Bytes,
) -> anyhow::Result<T> {
    let (deadline, topic, seconds) = (Instant::now() + patience, bus.topic(), patience.as_secs());
    let reply_queue = format!("reply_{:032x}", fastrand::u128(..));
    let sent = async { bus.visitor().await?.call(write(&reply_queue), &reply_queue, patience).await };
    let mut replies = within(patience, sent).await?;
    let reply = timeout_at(deadline, replies.next()).await.ok().with_context(|| {
        format!("no worker of zone `{topic}` answered within {seconds} s; start one, or raise --timeout if they are busy")
    })?;
    wire::read_reply(&reply.context("the connection to the broker was lost")?)
}
