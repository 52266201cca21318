//! One node's connection to the bus, made again after every failure.

use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::bus::{Bus, Casts, Client, Error, Receipt};
use crate::model::Name;
use crate::service::OutageLog;
use zonecast_core::agent::{Input, Message};

/// Each node that connects borrows a connection, so this also bounds those of the process.
const CONNECTING_AT_ONCE: usize = 4;

/// A fleet that lost its broker must not come back in step.
const RETRY_MS: std::ops::Range<u64> = 500..1500;

/// Connects the nodes of one process, a few at a time, and logs their outages once.
pub struct Connector<'a, B> {
    bus: &'a B,
    permits: Semaphore,
    outages: Mutex<OutageLog>,
    started: Instant,
}

impl<'a, B: Bus> Connector<'a, B> {
    pub fn new(bus: &'a B) -> Self {
        let mut outages = OutageLog::default();
        // The first connection is no recovery.
        outages.is_ready_news();
        Self {
            bus,
            permits: Semaphore::new(CONNECTING_AT_ONCE),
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
    async fn send(&self, client: Arc<B::Client>, messages: Vec<Message>) -> Result<Input, Error> {
        let (mut casts_taken, mut refusal) = (0, None);
        for message in messages {
            match message {
                Message::Report(body) => client.report(body).await?,
                Message::Cast(_) if refusal.is_some() => {}
                Message::Cast(body) => match client.cast(body).await {
                    Ok(()) => casts_taken += 1,
                    Err(error @ Error::NotTaken(_)) => refusal = Some(error),
                    Err(error) => return Err(error),
                },
            }
        }
        if let Some(refusal) = refusal {
            self.pause_after(&refusal).await;
        }
        Ok(Input::Sent { casts_taken })
    }

    /// Tries again until it has a connection.
    async fn connect(&self, host: Name, mut failure: Option<Error>) -> (B::Client, Casts) {
        loop {
            if let Some(error) = failure {
                self.pause_after(&error).await;
            }
            let _permit = self.permits.acquire().await;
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
    connector: &'a Connector<'a, B>,
    host: Name,
    stage: Stage<'a, B::Client>,
}

enum Stage<'a, C> {
    Connecting(BoxFuture<'a, (C, Casts)>),
    Connected {
        client: Arc<C>,
        casts: Casts,
        /// The receipts of the casts that have been passed on, and not yet acknowledged.
        receipts: Vec<Receipt>,
        sending: Option<BoxFuture<'a, Result<Input, Error>>>,
    },
}

impl<'a, B: Bus> Link<'a, B> {
    pub fn new(connector: &'a Connector<'a, B>, host: Name) -> Self {
        Self { connector, stage: Stage::Connecting(connector.connect(host.clone(), None).boxed()), host }
    }

    /// Waits for the next input of the bus, and loses nothing if it is cancelled. Unless it
    /// `is_open`, it neither connects nor takes casts.
    pub async fn next(&mut self, is_open: bool) -> Input {
        let error = match &mut self.stage {
            Stage::Connecting(_) if !is_open => return pending().await,
            Stage::Connecting(connecting) => {
                let (client, casts) = connecting.await;
                self.stage =
                    Stage::Connected { client: client.into(), casts, receipts: Vec::new(), sending: None };
                return Input::Connected;
            }
            Stage::Connected { casts, receipts, sending, .. } => tokio::select! {
                biased;
                Some(sent) = OptionFuture::from(sending.as_mut()) => match sent {
                    Ok(input) => {
                        *sending = None;
                        return input;
                    }
                    Err(error) => error,
                },
                cast = casts.next(), if is_open => match cast {
                    Some((body, receipt)) => {
                        receipts.push(receipt);
                        return Input::Cast(body);
                    }
                    None => Error::Unavailable("lost the connection to the broker, or the host's queue".into()),
                },
                else => return pending().await,
            },
        };
        self.stage = Stage::Connecting(self.connector.connect(self.host.clone(), Some(error)).boxed());
        Input::Disconnected
    }

    /// Acknowledges every cast so far.
    pub async fn acknowledge(&mut self) {
        if let Stage::Connected { receipts, .. } = &mut self.stage {
            for receipt in receipts.drain(..) {
                receipt.await;
            }
        }
    }

    /// Starts to send the messages. [`Self::next`] carries that further.
    pub fn send(&mut self, messages: Vec<Message>) {
        let Stage::Connected { client, sending, .. } = &mut self.stage else { return };
        if !messages.is_empty() {
            *sending = Some(self.connector.send(client.clone(), messages).boxed());
        }
    }
}
