//! Plays the nodes and the API tier: sends the burst, and gathers what comes of it.
//!
//! There is a client for each zone, and the first is the root's.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::{self, Instant, MissedTickBehavior};

use super::audit::Evidence;
use super::node::{Message, Node};
use super::scenario::Request;
use super::screen::Screen;
use crate::bus::{Client, Inbox};
use crate::cli::Failure;

const REQUESTS_IN_FLIGHT: usize = 100;

/// Far more often than real nodes, so that stale reports land in the midst of the burst.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// After this long without a message, what is missing is taken to be lost.
const PATIENCE: Duration = Duration::from_secs(15);

/// How long to listen for casts that should not come, once all that should have.
const AFTERMATH: Duration = Duration::from_millis(250);

pub enum Arrival {
    Cast {
        node: usize,
        body: Bytes,
    },
    Result(Bytes),
    /// One of the queues has gone.
    End,
}

pub type Arrivals = SelectAll<BoxStream<'static, Arrival>>;

/// Brings the nodes up: each declares its queue, and then reports.
pub async fn listen(clients: &[impl Client], nodes: &mut [Node]) -> anyhow::Result<Arrivals> {
    fn tagged(inbox: Inbox, tag: impl Fn(Bytes) -> Arrival + Send + 'static) -> BoxStream<'static, Arrival> {
        inbox.map(tag).chain(stream::iter([Arrival::End])).boxed()
    }
    let mut arrivals = SelectAll::new();
    arrivals.push(tagged(clients[0].results_inbox().await?, Arrival::Result));
    for (index, node) in nodes.iter().enumerate() {
        arrivals.push(tagged(clients[node.site].host_inbox(&node.host).await?, move |body| Arrival::Cast {
            node: index,
            body,
        }));
    }
    report(clients, nodes).await?;
    Ok(arrivals)
}

/// Sends every request, and returns once nothing more is to be expected.
pub async fn send(
    clients: &[impl Client],
    arrivals: Arrivals,
    run: &mut Evidence,
    screen: &mut Screen<impl Write>,
) -> Result<(), Failure> {
    let messages: Vec<_> = run.requests.iter().map(Request::message).collect();
    let sending = stream::iter(messages)
        .map(|message| clients[0].cast(message))
        .buffered(REQUESTS_IN_FLIGHT)
        .map_err(|error| Failure::from(anyhow!(error).context("cannot send a request")))
        .try_collect::<()>();
    tokio::try_join!(sending, gather(clients, arrivals, run, screen)).map(drop)
}

async fn gather(
    clients: &[impl Client],
    mut arrivals: Arrivals,
    run: &mut Evidence,
    screen: &mut Screen<impl Write>,
) -> Result<(), Failure> {
    let started = Instant::now();
    let mut give_up = started + PATIENCE;
    let mut reports = time::interval_at(started + REPORT_INTERVAL, REPORT_INTERVAL);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // What has arrived goes first, or a slow broker would leave time for nothing but reports.
        let arrival = tokio::select! {
            biased;
            arrival = arrivals.next() => arrival.unwrap_or(Arrival::End),
            () = time::sleep_until(give_up) => return Ok(()),
            _ = reports.tick() => {
                report(clients, &mut run.nodes).await?;
                continue;
            }
        };
        match arrival {
            Arrival::Cast { node, body } => {
                run.nodes[node].boot(&body).context("a node cannot read its cast")?
            }
            Arrival::Result(body) => {
                let answered = run.answers.len();
                let Message { args } = serde_json::from_slice(&body).context("cannot read a result")?;
                run.record(args);
                if run.answers.len() > answered {
                    screen.progress(run, started.elapsed()).map_err(Failure::Output)?;
                }
            }
            Arrival::End => return Err(anyhow!("lost the connection to the broker, or a queue on it").into()),
        }
        give_up = Instant::now() + if run.is_complete() { AFTERMATH } else { PATIENCE };
    }
}

async fn report(clients: &[impl Client], nodes: &mut [Node]) -> anyhow::Result<()> {
    let reports = nodes.iter_mut().filter_map(|node| Some(clients[node.site].report(node.report()?)));
    try_join_all(reports).await.map(drop).context("a node cannot report")
}
