//! Reads a zone's ledger, or adds to it, whether or not any worker runs.

use std::future;

use tokio::sync::mpsc;

use super::driver::Driver;
use super::{Monitor, random_id};
use crate::bus::{Bus, Error};
use crate::ledger::Ledger;
use crate::policy::{Policy, Registry, Settings};
use crate::worker::Worker;

/// Runs a worker that takes no requests, until it has read the zone's ledger, and the journal has all of `imported`.
///
/// Like any worker, it declares the zone, and waits for a broker that is away without end.
pub async fn run_transfer(bus: &impl Bus, imported: Option<Ledger>) -> Result<Worker, Error> {
    // It plans nothing, so it need not know the zone's own filters.
    let policy = Policy::new(&Settings::default(), &Registry::default()).expect("the defaults are valid");
    let worker = Worker::for_transfer(random_id(), bus.topic(), policy, imported);
    let (window, reloads) = (Monitor::new().1, mpsc::unbounded_channel().1);
    Driver::new(worker, window, reloads, future::pending()).until_ready().run(bus).await
}
