//! Reads a zone's ledger, or adds to it, whether or not any worker runs.

use std::future;

use tokio::sync::mpsc;

use super::{Monitor, driver::Driver, random_id};
use crate::{
    bus::{Bus, Error},
    ledger::Ledger,
    policy::{Policy, Registry, Settings},
    worker::Worker,
};

/// Runs a clerk until it has read the zone's ledger, and the journal has all of `imported`.
///
/// Like a worker, it declares the zone, and waits for a broker that is away without end.
pub async fn run_clerk(bus: &impl Bus, imported: Option<Ledger>) -> Result<Worker, Error> {
    // A clerk plans nothing, so it need not know the zone's own filters.
    let policy = Policy::new(&Settings::default(), &Registry::default()).expect("the defaults are valid");
    let clerk = Worker::clerk(random_id(), bus.topic(), policy, imported);
    let (window, reloads) = (Monitor::new().1, mpsc::unbounded_channel().1);
    Driver::new(clerk, window, reloads, future::pending()).until_ready().run(bus).await
}
