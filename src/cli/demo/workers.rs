//! The demo's workers: the same service that `zonecast worker` runs, several times over.

use std::sync::Arc;

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use tokio::sync::watch;

use crate::bus::Bus;
use crate::ledger::Rules;
use crate::policy::Policy;
use crate::service::{Monitor, Service};
use crate::zones::Config;

#[derive(Default)]
pub struct WorkerPool {
    workers: Vec<Service>,
    /// The workers drain when this is dropped.
    running: watch::Sender<()>,
}

impl WorkerPool {
    /// Starts `count` workers, and waits until all of them take requests. Returns a view of one.
    pub async fn start(
        &mut self,
        count: u8,
        bus: &Arc<impl Bus>,
        rules: &Rules,
        policy: &Policy,
        zone: &Config,
    ) -> anyhow::Result<Monitor> {
        for _ in 0..count {
            let mut running = self.running.subscribe();
            let stopped = async move { _ = running.changed().await };
            self.workers.push(Service::spawn(
                bus.clone(),
                rules.clone(),
                policy.clone(),
                zone.clone(),
                Default::default(),
                Default::default(),
                stopped,
            )?);
        }
        for worker in &self.workers {
            ensure!(worker.monitor().ready().await, "a worker stopped before it was ready");
        }
        self.workers.last().map(Service::monitor).context("a zone needs a worker")
    }

    /// Waits until every worker has stopped, even if one of them failed.
    pub async fn stop(self) -> anyhow::Result<()> {
        drop(self.running);
        let outcomes = join_all(self.workers.into_iter().map(Service::join)).await;
        Ok(outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?)
    }
}
