//! One node's connection to the bus, made again after every failure.

use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::agent::{Event, Letter};
use crate::bus::{Bus, Casts, Client, Error, Receipt};
use crate::model::Name;
use crate::service::OutageLog;

/// Each node that connects borrows a connection, so this also bounds those of the process.
const CONNECTING_AT_ONCE: usize = 4;

/// A fleet that lost its broker must not come back in step.
const RETRY_MS: std::ops::Range<u64> = 500..1500;

/// What the nodes of one process share.
pub struct Switchboard<'a, B> {
    bus: &'a B,
    turns: Semaphore,
    outages: Mutex<OutageLog>,
    started: Instant,
}

impl<'a, B: Bus> Switchboard<'a, B> {
    pub fn new(bus: &'a B) -> Self {
        let mut outages = OutageLog::default();
        // The first connection is no recovery.
        outages.is_ready_news();
        Self {
            bus,
            turns: Semaphore::new(CONNECTING_AT_ONCE),
            outages: outages.into(),
            started: Instant::now(),
        }
    }

    fn outages(&self) -> MutexGuard<'_, OutageLog> {
        self.outages.lock().expect("logging does not panic")
    }

    async fn pause_after(&self, error: &Error) {
        if self.outages().is_news(error, self.started.elapsed()) {
            warn!("{error}; trying again");
        }
        sleep(Duration::from_millis(fastrand::u64(RETRY_MS))).await;
    }

    /// Casts after one that no queue took wait with it, to keep their order. Reports go out all the
    /// same, or a full queue would make the host seem dead.
    async fn post(&self, client: Arc<B::Client>, letters: Vec<Letter>) -> Result<Event, Error> {
        let (mut casts_taken, mut refusal) = (0, None);
        for letter in letters {
            match letter {
                Letter::Report(body) => client.report(body).await?,
                Letter::Cast(_) if refusal.is_some() => {}
                Letter::Cast(body) => match client.cast(body).await {
                    Ok(()) => casts_taken += 1,
                    Err(error @ Error::NotTaken(_)) => refusal = Some(error),
                    Err(error) => return Err(error),
                },
            }
        }
        let Some(refusal) = refusal else { return Ok(Event::Posted) };
        self.pause_after(&refusal).await;
        Ok(Event::PostedInPart { casts_taken })
    }

    /// Tries for as long as it takes.
    async fn connect(&self, host: Name, mut failure: Option<Error>) -> (B::Client, Casts) {
        loop {
            if let Some(error) = failure {
                self.pause_after(&error).await;
            }
            let _turn = self.turns.acquire().await;
            // A node's account may declare nothing but its own queue.
            let attempt = async {
                let client = self.bus.visitor().await?;
                client.host_casts(&host).await.map(|casts| (client, casts))
            };
            match attempt.await {
                Ok(connection) => {
                    if self.outages().is_ready_news() {
                        info!("connected");
                    }
                    return connection;
                }
                Err(error) => failure = Some(error),
            }
        }
    }
}

pub struct Link<'a, B: Bus> {
    switchboard: &'a Switchboard<'a, B>,
    host: Name,
    stage: Stage<'a, B::Client>,
}

enum Stage<'a, C> {
    Connecting(BoxFuture<'a, (C, Casts)>),
    Connected {
        client: Arc<C>,
        casts: Casts,
        /// Of the casts that have been passed on, and not yet acknowledged.
        receipts: Vec<Receipt>,
        post: Option<BoxFuture<'a, Result<Event, Error>>>,
    },
}

impl<'a, B: Bus> Link<'a, B> {
    pub fn new(switchboard: &'a Switchboard<'a, B>, host: Name) -> Self {
        Self { switchboard, stage: Stage::Connecting(switchboard.connect(host.clone(), None).boxed()), host }
    }

    /// Waits for the next event of the bus, and loses nothing if it is cancelled. Unless it
    /// `is_open`, it neither connects nor takes casts.
    pub async fn next(&mut self, is_open: bool) -> Event {
        let error = match &mut self.stage {
            Stage::Connecting(_) if !is_open => return pending().await,
            Stage::Connecting(connecting) => {
                let (client, casts) = connecting.await;
                self.stage =
                    Stage::Connected { client: client.into(), casts, receipts: Vec::new(), post: None };
                return Event::Connected;
            }
            Stage::Connected { casts, receipts, post, .. } => tokio::select! {
                biased;
                Some(sent) = OptionFuture::from(post.as_mut()) => match sent {
                    Ok(event) => {
                        *post = None;
                        return event;
                    }
                    Err(error) => error,
                },
                cast = casts.next(), if is_open => match cast {
                    Some((body, receipt)) => {
                        receipts.push(receipt);
                        return Event::Cast(body);
                    }
                    None => Error::Unavailable("lost the connection to the broker, or the host's queue".into()),
                },
                else => return pending().await,
            },
        };
        self.stage = Stage::Connecting(self.switchboard.connect(self.host.clone(), Some(error)).boxed());
        Event::Disconnected
    }

    /// Acknowledges every cast so far.
    pub async fn acknowledge(&mut self) {
        if let Stage::Connected { receipts, .. } = &mut self.stage {
            for receipt in receipts.drain(..) {
                receipt.await;
            }
        }
    }

    /// Starts on a post, which [`Self::next`] carries further.
    pub fn send(&mut self, letters: Vec<Letter>) {
        let Stage::Connected { client, post, .. } = &mut self.stage else { return };
        if !letters.is_empty() {
            *post = Some(self.switchboard.post(client.clone(), letters).boxed());
        }
    }
}
