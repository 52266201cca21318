//! The loop that carries events from a session to the worker, and its commands back.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::{Instant, Sleep, sleep_until, timeout};
use tracing::{error, info, warn};

use super::health::{Health, Window};
use super::memory::Trimmer;
use super::outage::OutageLog;
use super::{Reload, fences};
use crate::bus::{Bus, Error, Session};
use crate::openstack::Cloud;
use crate::solve::Timed;
use crate::worker::{Input, Solved, Worker};

/// The least time from the start of one attempt to connect to the start of the next.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Requests still in hand by then are left to the broker, which delivers them again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A broker that is frozen or blocked never answers a goodbye.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Keeps a long replay of the journal from holding up commands and shutdown.
const MAX_EVENTS_PER_TURN: usize = 4096;

pub struct Driver {
    worker: Worker,
    window: Window,
    reloads: mpsc::UnboundedReceiver<Reload>,
    /// A reload that ended a session. It takes effect before the next one.
    relinking: Option<Reload>,
    shutdown: Fuse<BoxFuture<'static, ()>>,
    /// The zero of the worker's clock.
    started: Instant,
    timer: Pin<Box<Sleep>>,
    drain_deadline: Option<Duration>,
    /// From then on the settings are known to be good, and no failure is fatal.
    was_ever_ready: bool,
    /// At most one runs, even if the worker has ceased to wait for it.
    solve: Option<JoinHandle<Solved>>,
    /// It answers the asks of a worker that stands in for nova-scheduler.
    cloud: Option<Arc<Cloud>>,
    /// Those asks, and the runs of the fence program.
    asks: JoinSet<Option<Input>>,
    outages: OutageLog,
    stops_when_ready: bool,
    trimmer: Trimmer,
}

impl Driver {
    pub fn new(
        worker: Worker,
        window: Window,
        reloads: mpsc::UnboundedReceiver<Reload>,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let started = Instant::now();
        Self {
            worker,
            window,
            reloads,
            relinking: None,
            shutdown: shutdown.boxed().fuse(),
            started,
            timer: Box::pin(sleep_until(started)),
            drain_deadline: None,
            was_ever_ready: false,
            solve: None,
            cloud: None,
            asks: JoinSet::new(),
            outages: OutageLog::default(),
            stops_when_ready: false,
            trimmer: Trimmer::default(),
        }
    }

    pub fn with_cloud(self, cloud: Option<Arc<Cloud>>) -> Self {
        Self { cloud, ..self }
    }

    /// For a transfer, whose work is done once it is ready.
    pub fn until_ready(self) -> Self {
        Self { stops_when_ready: true, ..self }
    }

    /// Connects again and again, until shutdown or a fault in the settings.
    pub async fn run(mut self, bus: &impl Bus) -> Result<Worker, Error> {
        let mut next_attempt = self.started;
        while self.drain_deadline.is_none() {
            // The new settings may be the cure for what keeps a session from starting.
            while let Some(reload) = self.relinking.take().or_else(|| self.reloads.try_recv().ok()) {
                self.reload(reload);
            }
            let connect = async {
                let mut attempt = pin!(async {
                    sleep_until(next_attempt).await;
                    next_attempt = Instant::now() + RETRY_INTERVAL;
                    bus.session().await
                });
                loop {
                    tokio::select! {
                        session = &mut attempt => return session,
                        Some(inspect) = self.window.inspections.recv() => inspect(&mut self.worker),
                    }
                }
            };
            let outcome = tokio::select! {
                biased;
                () = &mut self.shutdown => break,
                session = connect => match session {
                    Ok(session) => self.serve(session).await,
                    Err(error) => Err(error),
                },
            };
            if let Err(error) = outcome {
                self.note_failure(error)?;
            }
        }
        Ok(self.worker)
    }

    /// Runs a session until it fails, its links change, or the worker has drained.
    async fn serve(&mut self, mut session: impl Session) -> Result<(), Error> {
        self.worker.set_prefetch(session.prefetch());
        self.worker.handle(Input::Connected, self.started.elapsed());
        let outcome = poll_fn(|context| self.poll_session(&mut session, context)).await;
        self.worker.handle(Input::Disconnected, self.started.elapsed());
        // The calls are another worker's now, so an allocation that has yet to leave must not.
        self.asks.abort_all();
        self.show(Health::Disconnected);
        self.window.rejected_depth.send_replace(None);
        // Past the timeout the session is dropped, which does as well, only less politely.
        let _ = timeout(CLOSE_TIMEOUT, session.close()).await;
        outcome
    }

    fn poll_session(
        &mut self,
        session: &mut impl Session,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let now = self.started.elapsed();
        self.worker.set_wall_clock(UNIX_EPOCH.elapsed().unwrap_or_default(), now);
        if self.shutdown.poll_unpin(context).is_ready() {
            info!("draining");
            self.drain_deadline = Some(now + DRAIN_TIMEOUT);
            self.worker.handle(Input::Drain, now);
        }

        let mut events = 0;
        while events < MAX_EVENTS_PER_TURN
            && let Poll::Ready(event) = session.poll_input(context)
        {
            self.worker.handle(event?, now);
            events += 1;
        }
        if let Some(Poll::Ready(solved)) = self.solve.as_mut().map(|solve| solve.poll_unpin(context)) {
            self.solve = None;
            match solved {
                Ok(solved) => self.worker.handle(Input::Solved(Box::new(solved)), now),
                // The worker goes on without the answer once that is overdue.
                Err(error) => error!("the solver failed: {error}"),
            }
        }
        while let Poll::Ready(Some(answered)) = self.asks.poll_join_next(context) {
            match answered {
                Ok(answer) => answer.into_iter().for_each(|answer| self.worker.handle(answer, now)),
                Err(error) if error.is_cancelled() => {}
                Err(error) => return Poll::Ready(Err(Error::Unavailable(format!("an ask failed: {error}")))),
            }
        }
        while let Poll::Ready(Some(reload)) = self.reloads.poll_recv(context) {
            if reload.relink.is_none() {
                self.reload(reload);
            } else if self.drain_deadline.is_none() {
                info!("connecting again, since the links to child zones have changed");
                self.relinking = Some(reload);
                return Poll::Ready(Ok(()));
            }
        }
        // One a turn, so that those who watch cannot crowd out the work.
        if let Poll::Ready(Some(inspect)) = self.window.inspections.poll_recv(context) {
            inspect(&mut self.worker);
            context.waker().wake_by_ref();
        }
        if let Some(fault) = self.worker.fault() {
            return Poll::Ready(Err(Error::Misconfigured(fault.into())));
        }
        let commands = self.worker.advance(self.started.elapsed());
        // The session and the solve must be polled after new work, or nothing would wake us for its answers.
        let has_more =
            self.start_solve() | self.start_asks() || events == MAX_EVENTS_PER_TURN || !commands.is_empty();
        session.submit(commands);
        if self.stops_when_ready && self.worker.is_ready() {
            self.drain_deadline = Some(now);
            return Poll::Ready(Ok(()));
        }
        let depth = session.rejected_depth();
        self.window.rejected_depth.send_if_modified(|shown| std::mem::replace(shown, depth) != depth);
        let is_ready = self.worker.is_ready() && session.is_consuming();
        self.show(if is_ready { Health::Ready } else { Health::CatchingUp });

        if let Some(deadline) = self.drain_deadline {
            if self.worker.is_drained() {
                return Poll::Ready(Ok(()));
            }
            if now >= deadline {
                warn!("the drain took over {DRAIN_TIMEOUT:?}; unfinished requests go back to the queue");
                return Poll::Ready(Ok(()));
            }
        }
        if has_more || self.poll_deadline(context).is_ready() {
            context.waker().wake_by_ref();
        } else {
            self.trimmer.trim_if_due(now);
        }
        Poll::Pending
    }

    /// Returns whether the worker had any.
    fn start_asks(&mut self) -> bool {
        let before = self.asks.len();
        for fence in self.worker.take_fences() {
            self.asks.spawn(fences::run(fence).map(Some));
        }
        let Some(cloud) = &self.cloud else { return self.asks.len() > before };
        for (id, ask) in self.worker.take_asks() {
            let cloud = cloud.clone();
            self.asks
                .spawn(async move { Some(Input::Answer { id, answer: Box::new(cloud.answer(ask).await?) }) });
        }
        self.asks.len() > before
    }

    /// Returns whether the worker had a solve to start.
    fn start_solve(&mut self) -> bool {
        let Some(solve) = self.solve.is_none().then(|| self.worker.take_solve()).flatten() else {
            return false;
        };
        let deadline = std::time::Instant::now() + solve.budget;
        let left = move || deadline.saturating_duration_since(std::time::Instant::now());
        self.solve = Some(spawn_blocking(move || solve.run(&Timed(left))));
        true
    }

    fn reload(&mut self, Reload { rules, policy, zones, leases, fencing, relink }: Reload) {
        if let Some(relink) = relink {
            relink();
        }
        self.worker.reload(rules, policy);
        self.worker.set_zones(zones);
        self.worker.set_leases(leases);
        self.worker.set_fencing(fencing);
    }

    fn poll_deadline(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.worker.deadline().into_iter().chain(self.drain_deadline).min() else {
            return Poll::Pending;
        };
        let deadline = self.started + deadline;
        // The timer would round a deadline that is already due up to its next millisecond.
        if deadline <= Instant::now() {
            return Poll::Ready(());
        }
        if self.timer.deadline() != deadline {
            self.timer.as_mut().reset(deadline);
        }
        self.timer.poll_unpin(context)
    }

    fn show(&mut self, health: Health) {
        let health = if self.drain_deadline.is_some() { Health::Draining } else { health };
        if health == Health::Ready {
            self.was_ever_ready = true;
            if self.outages.is_ready_news() {
                info!("ready");
            }
        }
        self.window.health.send_if_modified(|shown| std::mem::replace(shown, health) != health);
    }

    fn note_failure(&mut self, error: Error) -> Result<(), Error> {
        match &error {
            _ if self.worker.fault().is_some() => return Err(error),
            _ if self.drain_deadline.is_some() => warn!("{error}; unfinished requests go back to the queue"),
            Error::Misconfigured(_) if !self.was_ever_ready => return Err(error),
            _ if !self.outages.is_news(&error, self.started.elapsed()) => {}
            Error::Misconfigured(_) => error!("{error}; trying again"),
            Error::Unavailable(_) | Error::NotTaken(_) => warn!("{error}; trying again"),
        }
        Ok(())
    }
}
