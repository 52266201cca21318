//! Runs one worker on a bus: its thread, its reconnects and its shutdown.

mod driver;
mod fences;
mod health;
mod memory;
mod outage;
mod transfer;

use std::sync::Arc;
use std::{io, thread};

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::bus::{self, Bus};
use crate::ledger::{About, Rules};
use crate::openstack::Cloud;
use crate::policy::Policy;
use crate::worker::{FenceSettings, LeaseSettings, Stats, Worker};
use crate::{nova, zones};
use driver::Driver;
pub use health::{Health, Monitor};
pub(crate) use memory::forgo_huge_pages;
pub use outage::OutageLog;
pub use transfer::run_transfer;

/// Why a worker stopped without being asked to.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The broker turned it away before it was ever ready.
    #[error(transparent)]
    Bus(#[from] bus::Error),
    #[error("cannot start the worker's thread: {0}")]
    Thread(io::Error),
    #[error("the worker panicked; its requests go back to the queue")]
    Panicked,
}

/// New settings for a running worker.
pub struct Reload {
    pub rules: Rules,
    pub policy: Policy,
    pub zones: zones::Config,
    pub leases: LeaseSettings,
    pub fencing: FenceSettings,
    /// Tells the bus of changed links to children. It is called between sessions, as the worker
    /// learns of the change, so that neither ever knows a child that the other does not.
    pub relink: Option<Box<dyn FnOnce() + Send>>,
}

/// A running worker.
pub struct Service {
    monitor: Monitor,
    reloads: mpsc::UnboundedSender<Reload>,
    outcome: oneshot::Receiver<Result<Stats, bus::Error>>,
}

impl Service {
    /// Starts a worker, which drains and stops once `shutdown` completes. The bus must have a link
    /// to each child in `zones`.
    ///
    /// It gets a thread of its own, so that planning never holds up the heartbeats and timers of
    /// the tokio runtime in which this is called.
    pub fn spawn<B: Bus>(
        bus: Arc<B>,
        rules: Rules,
        policy: Policy,
        zones: zones::Config,
        leases: LeaseSettings,
        fencing: FenceSettings,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Self, Error> {
        let set_up = move |worker: &mut Worker| {
            worker.set_zones(zones);
            worker.set_leases(leases);
            worker.set_fencing(fencing);
        };
        Self::start(bus, rules, policy, set_up, None, shutdown)
    }

    /// Starts a worker that stands in for nova-scheduler. The bus must serve Nova's queues.
    pub fn spawn_for_nova<B: Bus>(
        bus: Arc<B>,
        rules: Rules,
        policy: Policy,
        settings: nova::Settings,
        cloud: Arc<Cloud>,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Self, Error> {
        Self::start(bus, rules, policy, |worker| worker.set_nova(settings), Some(cloud), shutdown)
    }

    fn start<B: Bus>(
        bus: Arc<B>,
        rules: Rules,
        policy: Policy,
        set_up: impl FnOnce(&mut Worker) + Send + 'static,
        cloud: Option<Arc<Cloud>>,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Self, Error> {
        let (monitor, window) = Monitor::new();
        let (finish, outcome) = oneshot::channel();
        let (reloads, reloaded) = mpsc::unbounded_channel();
        let runtime = Handle::current();
        let run = move || {
            let mut worker = Worker::new(random_id(), bus.topic(), rules, policy);
            set_up(&mut worker);
            let machine = sysinfo::System::host_name().unwrap_or_default().into();
            worker.register(About { machine, version: env!("CARGO_PKG_VERSION").into() });
            let outcome = runtime.block_on(async {
                Driver::new(worker, window, reloaded, shutdown).with_cloud(cloud).run(&*bus).await
            });
            // The caller may have stopped listening.
            let _ = finish.send(outcome.map(|worker| worker.stats()));
        };
        thread::Builder::new().name("worker".to_owned()).spawn(run).map_err(Error::Thread)?;
        Ok(Self { monitor, reloads, outcome })
    }

    /// Has the worker use these from its next decision on.
    pub fn reload(&self, reload: Reload) {
        // A worker that has stopped has no use for them.
        let _ = self.reloads.send(reload);
    }

    /// A view of the worker.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Waits until the worker has stopped, and returns its final counters.
    pub async fn join(self) -> Result<Stats, Error> {
        Ok(self.outcome.await.map_err(|_| Error::Panicked)??)
    }
}

/// Drawn from the keys that the operating system gives the standard hasher. `fastrand` seeds itself
/// from the clock, which two containers that start together may share.
fn random_id() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}
