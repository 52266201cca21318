//! The link to a child on another broker or virtual host. It runs beside the worker's session, and
//! none of its failures reaches that session.

use std::{
    convert::Infallible,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use lapin::options::QueueDeleteOptions;
use tokio::{
    sync::{Mutex, Notify, mpsc},
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::{
    connector::{Connections, Connector},
    failure, in_time, questions, redeclarer,
    shovel::Shovel,
    topology::{Child, Topology},
};
use crate::bus::Error;

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Another broker, and the connections that all the children on it share.
pub struct FarBroker {
    connector: Connector,
    pooled: Mutex<Option<Arc<Connections>>>,
}

impl FarBroker {
    pub fn new(connector: Connector) -> Self {
        Self { connector, pooled: Mutex::default() }
    }

    pub async fn delete_queue(&self, queue: &str) -> Result<(), Error> {
        let far = self.connections().await?;
        let deleted = async {
            let channel = far.consuming.create_channel().await?;
            channel.queue_delete(queue.into(), QueueDeleteOptions::default()).await
        };
        let failed = |error| failure::of(&format!("delete queue `{queue}`"), &error);
        self.in_time(&far, async { deleted.await.map(drop).map_err(failed) }).await
    }

    async fn connections(&self) -> Result<Arc<Connections>, Error> {
        let mut pooled = self.pooled.lock().await;
        pooled.take_if(|far| !far.consuming.status().connected() || !far.publishing.status().connected());
        if let Some(far) = &*pooled {
            return Ok(far.clone());
        }
        let far = self.connector.connect_pair("zonecast parent").await?;
        Ok(pooled.insert(far.into()).clone())
    }

    /// Connections that leave the work unanswered are frozen, and leave the pool.
    async fn in_time(
        &self,
        far: &Arc<Connections>,
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let answered = in_time(async { Ok(work.await) }).await;
        if answered.is_err() {
            self.pooled.lock().await.take_if(|pooled| Arc::ptr_eq(pooled, far));
        }
        answered?
    }
}

pub struct Question {
    pub body: Bytes,
    pub deadline: Instant,
}

pub struct FarLink {
    pub parent: Arc<Topology>,
    pub child: Arc<Child>,
    pub broker: Arc<FarBroker>,
    /// The session's own connections.
    pub near: Connections,
    pub replies: mpsc::Sender<Bytes>,
    pub failures: Failures,
}

/// What the parts of a link share about its failures.
#[derive(Default)]
pub struct Failures {
    is_logged: AtomicBool,
    occurred: Notify,
}

impl FarLink {
    /// Connects again and again, until it is dropped.
    pub async fn run(self, mut questions: mpsc::Receiver<Question>) {
        loop {
            let Err(error) = self.serve(&mut questions).await;
            self.pause_after(error).await;
        }
    }

    /// Each part starts again by itself, so that a child that refuses orders can still answer.
    async fn serve(&self, questions: &mut mpsc::Receiver<Question>) -> Result<Infallible, Error> {
        let far = self.broker.connections().await?;
        // Before the first order, or its answer could find no queue.
        self.declare(&far).await?;
        let (ours, theirs) = (&self.parent.names, &self.child.names);
        let outbox = ours.outbox(&self.child.name);
        let orders = Shovel {
            from: &self.near.consuming,
            queue: &outbox,
            entry_exchange: "",
            entry_key: &outbox,
            to: &far.publishing,
            exchange: &theirs.control_exchange,
            key: &theirs.requests,
        };
        let answers = Shovel {
            from: &far.consuming,
            queue: &theirs.answers_for(&self.parent.address),
            entry_exchange: &theirs.control_exchange,
            entry_key: &theirs.answer_key(&self.parent.address),
            to: &self.near.publishing,
            exchange: "",
            key: &ours.answers,
        };
        let asking = async {
            loop {
                let Err(error) = self.ask(&far, questions).await;
                self.pause_after(error).await;
            }
        };
        tokio::select! {
            failure = self.watch(&far) => failure,
            never = self.keep_running(orders) => match never {},
            never = self.keep_running(answers) => match never {},
            never = asking => never,
        }
    }

    async fn declare(&self, far: &Arc<Connections>) -> Result<(), Error> {
        self.broker.in_time(far, self.parent.declare_far_child(&far.consuming, &self.child)).await
    }

    /// Declares again what was deleted on the far side, and fails once that side is gone or frozen.
    async fn watch(&self, far: &Arc<Connections>) -> Result<Infallible, Error> {
        loop {
            let was_quiet = timeout(redeclarer::INTERVAL, self.failures.occurred.notified()).await.is_err();
            self.declare(far).await?;
            if !far.publishing.status().connected() {
                return Err(Error::Unavailable("the connection for publishing was lost".to_owned()));
            }
            if was_quiet && self.failures.is_logged.swap(false, Ordering::Relaxed) {
                info!(child = &*self.child.name, "the link to a child zone works again");
            }
        }
    }

    async fn keep_running(&self, shovel: Shovel<'_>) -> Infallible {
        loop {
            let Err(error) = shovel.run().await;
            self.pause_after(error).await;
        }
    }

    async fn ask(
        &self,
        far: &Connections,
        waiting: &mut mpsc::Receiver<Question>,
    ) -> Result<Infallible, Error> {
        let (questions, mut replies) = questions::open(far, &self.parent).await?;
        loop {
            tokio::select! {
                Some(Question { body, deadline }) = waiting.recv() => {
                    if let Some(lifetime) = deadline.checked_duration_since(Instant::now()) {
                        questions.ask(&self.child.names, &body, lifetime).await?;
                    }
                }
                reply = poll_fn(|context| replies.poll_reply(context)) => {
                    // A worker too busy to take it has given up on the question by then.
                    let _ = self.replies.try_send(reply?);
                }
            }
        }
    }

    async fn pause_after(&self, error: Error) {
        if !self.failures.is_logged.swap(true, Ordering::Relaxed) {
            warn!(child = &*self.child.name, "the link to a child zone is down: {error}; trying again");
        }
        self.failures.occurred.notify_one();
        sleep(RETRY_INTERVAL).await;
    }
}
