//! Runs agents: stores their state, calls their drivers, and keeps them on the bus.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, error_span, info, warn};

use super::drivers::{Action, Driver, Error, Guest, Power, Survey};
use super::link::{Connector, Link};
use super::machine::{DiskUse, boot};
use super::{BadHardwareOption, DiskShare, Machine, NovaSettings, Offer, Settings, Store};
use crate::bus::Bus;
use crate::model::Name;
use zonecast_core::agent::{self, Agent, AutostartConfig, Effects, Input, State};

/// How long a node that stops waits for its actions and its goodbye. The next start repeats the rest.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// The most inputs that share one write of the state.
const MAX_BATCH: usize = 256;

/// A host's name, machine and settings.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub host: Name,
    pub machine: Machine,
    pub node: Settings,
    pub nova: NovaSettings,
    pub offer: Offer,
    pub is_driverless: bool,
    /// See [`agent::Config::ignores_limits`].
    pub ignores_limits: bool,
}

/// One host, ready to run.
pub struct Node {
    config: agent::Config,
    driver: Arc<dyn Driver>,
    store: Store,
    state: State,
    disk: Option<DiskShare>,
    offer: Offer,
}

impl Node {
    pub fn new(config: Config, driver: Arc<dyn Driver>, store: Store) -> anyhow::Result<Self> {
        let offer = config.offer;
        let config = agent::Config {
            host: config.host,
            capacity: config.machine.capacity,
            cpu: config.machine.cpu,
            traits: config.node.traits,
            resources: config.node.resources,
            report_interval: Duration::from_secs(config.nova.report_interval.into()),
            max_concurrent_builds: config.nova.max_concurrent_builds,
            boot_id: boot::id(),
            autostart: AutostartConfig {
                after_boot: config.node.autostart,
                max_crash_restarts: config.node.max_crash_restarts,
                interval: Duration::from_secs(config.node.autostart_interval.into()),
            },
            is_driverless: config.is_driverless,
            ignores_limits: config.ignores_limits,
        };
        Ok(Self { config, driver, state: store.load(State::read)?, store, disk: None, offer })
    }

    /// Offers this share, in place of the machine's whole disk.
    pub fn with_disk(self, disk: DiskShare) -> Self {
        Self { disk: Some(disk), ..self }
    }
}

/// Runs nodes until `stop` completes, and calls `ready` once all have reported. It outlasts any
/// outage of the bus, and fails only if a state cannot be stored, or with a [`BadHardwareOption`].
pub async fn run(
    bus: &impl Bus,
    nodes: Vec<Node>,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (connector, count) = (Connector::new(bus), nodes.len());
    let (stopping, ready_count) = (watch::Sender::new(false), watch::Sender::new(0));
    let nodes = try_join_all(nodes.into_iter().map(|node| {
        let span = error_span!("node", host = &*node.config.host);
        let link = Link::new(&connector, node.config.host.clone());
        serve(node, link, stopping.subscribe(), &ready_count).instrument(span)
    }));
    let announce = async {
        _ = ready_count.subscribe().wait_for(|&ready_count| ready_count == count).await;
        ready();
    };
    let shut_down = stop.map(|()| _ = stopping.send_replace(true));
    tokio::select! {
        outcome = nodes => outcome.map(drop),
        never = async { tokio::join!(announce, shut_down); std::future::pending().await } => never,
    }
}

async fn serve(
    Node { config, driver, mut store, state, disk, offer }: Node,
    mut link: Link<'_, impl Bus>,
    mut stopping: watch::Receiver<bool>,
    ready_count: &watch::Sender<usize>,
) -> anyhow::Result<()> {
    let clock = Clock::start();
    let mut agent = Agent::new(config, state, clock.now());
    let mut calls: FuturesUnordered<BoxFuture<'_, Input>> = FuturesUnordered::new();
    calls.push(driver.run_cleanup().then(|()| std::future::pending()).boxed());
    let mut aborting = FuturesUnordered::new();
    let mut cancellers: BTreeMap<Name, oneshot::Sender<()>> = BTreeMap::new();
    let (mut stop_deadline, mut was_ready, mut has_offered) = (None, false, false);
    loop {
        let Effects { survey, actions, aborts, cancels, messages } = agent.poll(clock.now());
        store.save(agent.state()).await?;
        link.acknowledge().await;
        link.send(messages);
        let driver = &*driver;
        if survey {
            let disk = disk.as_ref();
            let usage = DiskUse { used_gb: agent.used_disk_gb(), is_reporting: agent.is_ready() };
            let to_run: BTreeSet<Name> = agent.guests_to_run().cloned().collect();
            calls.push(Box::pin(async move {
                let mut survey = driver.survey().await;
                // Asking takes a process, and matters only if a guest is down that should not be.
                if let Ok(survey) = &mut survey
                    && survey
                        .guests
                        .iter()
                        .any(|it| it.state != Power::Active && to_run.contains(&it.guest.uuid))
                {
                    survey.is_shutting_down = boot::is_shutting_down().await;
                }
                if let (Some(disk), Ok(survey)) = (disk, &mut survey) {
                    disk.add_to(survey, usage).await;
                }
                Input::Surveyed { survey, load: Machine::load() }
            }));
        }
        cancels.iter().filter_map(|instance| cancellers.remove(instance)).for_each(|it| _ = it.send(()));
        cancellers.retain(|_, canceller| !canceller.is_closed());
        for (guest, action) in actions {
            let (canceller, cancelled) = oneshot::channel();
            cancellers.insert(guest.uuid.clone(), canceller);
            calls.push(Box::pin(async move {
                let outcome = perform(driver, &guest, &action, cancelled).await;
                Input::Performed { instance: guest.uuid, outcome }
            }));
        }
        aborting.extend(aborts.into_iter().map(|guest| async move {
            if let Err(error) = driver.perform(&guest, &Action::AbortMigration).await {
                info!(instance = &*guest.uuid, "a migration goes on: {error}");
            }
        }));
        if agent.is_ready() && !std::mem::replace(&mut was_ready, true) {
            ready_count.send_modify(|ready_count| *ready_count += 1);
        }
        if agent.is_done() {
            return Ok(());
        }

        let deadline = stop_deadline.or(agent.deadline().map(|deadline| clock.instant(deadline)));
        let mut input = tokio::select! {
            biased;
            () = async { _ = stopping.wait_for(|&stopping| stopping).await }, if stop_deadline.is_none() => {
                stop_deadline = Some(Instant::now() + STOP_GRACE);
                Some(Input::Stop)
            }
            Some(input) = calls.next() => Some(input),
            Some(()) = aborting.next() => continue,
            input = link.next(agent.can_connect()) => Some(input),
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => None,
        };
        if input.is_none() && stop_deadline.is_some() {
            info!("stopping with work under way, which the next start takes up again");
            return Ok(());
        }
        for taken in 1.. {
            let Some(mut next) = input.take() else { break };
            if let Input::Surveyed { survey, .. } = &mut next {
                apply_offer(&offer, survey, &mut has_offered)?;
            }
            agent.handle(next, clock.now());
            if taken < MAX_BATCH {
                input = calls
                    .next()
                    .now_or_never()
                    .flatten()
                    .or_else(|| link.next(agent.can_connect()).now_or_never());
            }
        }
    }
}

/// Dropping a driver's call ends its processes, but perhaps not what they have set going. So the undo follows.
async fn perform(
    driver: &dyn Driver,
    guest: &Guest,
    action: &Action,
    cancelled: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let Some(undo) = action.undo() else { return driver.perform(guest, action).await };
    tokio::select! {
        biased;
        Ok(()) = cancelled => {}
        outcome = driver.perform(guest, action) => return outcome,
    }
    driver.perform(guest, &undo).await?;
    Err(Error::Cancelled)
}

/// Options that do not suit the first survey end the agent. If the hardware changes later, its surveys fail.
fn apply_offer(
    offer: &Offer,
    outcome: &mut Result<Survey, Error>,
    has_offered: &mut bool,
) -> Result<(), BadHardwareOption> {
    let Ok(survey) = outcome else { return Ok(()) };
    let is_first = !std::mem::replace(has_offered, true);
    if is_first && survey.cells.is_empty() && offer.needs_cells() {
        warn!(
            "the driver gives no cells, so cpu_shared_set, cpu_dedicated_set and reserved_huge_pages select nothing"
        );
    }
    match offer.apply(survey) {
        Err(bad) if is_first => return Err(bad),
        Err(bad) => *outcome = Err(Error::Failed(bad.to_string())),
        Ok(()) => {}
    }
    Ok(())
}

/// The time since the Unix epoch, read once and then carried on by a clock that cannot go back.
struct Clock {
    started: Instant,
    at_start: Duration,
}

impl Clock {
    fn start() -> Self {
        Self { started: Instant::now(), at_start: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    fn now(&self) -> Duration {
        self.at_start + self.started.elapsed()
    }

    fn instant(&self, time: Duration) -> Instant {
        self.started + time.saturating_sub(self.at_start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::drivers::{Hook, hook};

    #[tokio::test]
    async fn a_start_that_is_cancelled_is_cut_short_and_undone() {
        let folder = tempfile::tempdir().unwrap();
        let script = r#"case $(cat) in *'"start"'*) : >"$0/begun"; sleep 600 ;; *'"power_off"'*) : >"$0/undone" ;; esac"#;
        let command = ["sh", "-c", script, folder.path().to_str().unwrap()].map(String::from).into();
        let hook = Hook::new(&hook::Settings { command, ..Default::default() }, "h1".into()).unwrap();
        let ((canceller, cancelled), guest) = (oneshot::channel(), Guest::default());
        let cancel = async {
            while !folder.path().join("begun").exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            canceller.send(()).unwrap();
        };

        let (outcome, ()) = tokio::join!(perform(&hook, &guest, &Action::Start, cancelled), cancel);

        assert_eq!((outcome, folder.path().join("undone").exists()), (Err(Error::Cancelled), true));
    }
}
