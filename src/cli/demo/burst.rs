//! Plays the API tier: sends the burst to the root zone, and gathers what comes of it.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout};

use super::audit::Evidence;
use super::node::{Build, Message};
use super::scenario::Request;
use super::screen::Screen;
use crate::bus::Client;
use crate::cli::ExitReason;

const REQUESTS_IN_FLIGHT: usize = 100;

/// After this long without a message, what is missing is taken to be lost.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);

/// How long to listen for casts that should not come, once all that should have.
const LINGER_TIME: Duration = Duration::from_millis(250);

pub enum Arrival {
    Build(Build),
    Result(Bytes),
    /// The queue of results has gone.
    End,
}

pub type Arrivals = BoxStream<'static, Arrival>;

pub async fn listen(client: &impl Client, mut builds: UnboundedReceiver<Build>) -> anyhow::Result<Arrivals> {
    let results = client.results_inbox().await?.map(Arrival::Result).chain(stream::iter([Arrival::End]));
    let builds = stream::poll_fn(move |context| builds.poll_recv(context)).map(Arrival::Build);
    Ok(stream::select(results, builds).boxed())
}

/// Sends every request, and returns once nothing more is to be expected.
pub async fn send(
    client: &impl Client,
    arrivals: Arrivals,
    run: &mut Evidence,
    screen: &mut Screen<impl Write>,
) -> Result<(), ExitReason> {
    let messages: Vec<_> = run.requests.iter().map(Request::message).collect();
    let sending = stream::iter(messages)
        .map(|message| client.cast(message))
        .buffered(REQUESTS_IN_FLIGHT)
        .map_err(|error| ExitReason::from(anyhow!(error).context("cannot send a request")))
        .try_collect::<()>();
    tokio::try_join!(sending, gather(arrivals, run, screen)).map(drop)
}

async fn gather(
    mut arrivals: Arrivals,
    run: &mut Evidence,
    screen: &mut Screen<impl Write>,
) -> Result<(), ExitReason> {
    let started = Instant::now();
    let mut time_limit = SILENCE_LIMIT;
    while let Ok(arrival) = timeout(time_limit, arrivals.next()).await {
        match arrival.unwrap_or(Arrival::End) {
            Arrival::Build(Build { node, instance, guest }) => {
                _ = run.nodes[node].guests.insert(instance, guest)
            }
            Arrival::Result(body) => {
                let answered = run.answers.len();
                let Message { args } = serde_json::from_slice(&body).context("cannot read a result")?;
                run.record(args);
                if run.answers.len() > answered {
                    screen.progress(run, started.elapsed()).map_err(ExitReason::Output)?;
                }
            }
            Arrival::End => return Err(anyhow!("lost the connection to the broker, or a queue on it").into()),
        }
        time_limit = if run.is_complete() { LINGER_TIME } else { SILENCE_LIMIT };
    }
    Ok(())
}
