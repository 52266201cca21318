//! Answers a worker's asks from Keystone, Placement, Neutron and Nova's conductors, and does the duties of
//! nova-scheduler's service that no worker has a part in.

mod cells;
mod conductor;
mod duties;
mod keystone;
mod neutron;
mod notifier;
mod placement;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::Instant;

pub use settings::{Endpoint, Login, Notifications, Settings, Tls};

use crate::bus::{self, RabbitSettings, TransportUrl};
use crate::nova::{Answer, Ask, Catalog, Outage, Service};
use crate::service::OutageLog;
use cells::Cells;
use neutron::Neutron;
use notifier::Notifier;
use placement::Placement;

/// An outage, with the particulars that only an operator may see. They hold no secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}: {detail}", outage.service)]
pub struct Failure {
    pub outage: Outage,
    pub detail: String,
}

impl Failure {
    fn of(service: Service, detail: impl ToString) -> Self {
        Self { outage: Outage { service, is_unanswered: false }, detail: detail.to_string() }
    }

    fn unanswered(service: Service, detail: impl ToString) -> Self {
        Self { outage: Outage { service, is_unanswered: true }, detail: detail.to_string() }
    }
}

/// What `doctor` has found of one service.
pub struct Probe {
    pub subject: &'static str,
    pub outcome: Result<String, Failure>,
}

pub struct Cloud {
    settings: Settings,
    cells: Cells,
    placement: Placement,
    neutron: Neutron,
    notifier: Option<Notifier>,
    started: Instant,
    outages: Mutex<OutageLog>,
}

impl Cloud {
    /// Reads the TLS files, without connecting.
    pub fn new(settings: Settings, url: &TransportUrl, rabbit: &RabbitSettings) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            cells: Cells::new(url, rabbit, &settings)?,
            placement: Placement::new(&settings.placement)?,
            neutron: Neutron::new(&settings.neutron)?,
            notifier: Notifier::new(&settings, url, rabbit)?,
            settings,
            started: Instant::now(),
            outages: Mutex::default(),
        }))
    }

    /// Returns `None` for an ask that has no answer.
    pub async fn answer(&self, ask: Ask) -> Option<Result<Answer, Outage>> {
        let (cells, placement) = (&self.cells, &self.placement);
        let answer = match ask {
            Ask::Catalog => self.catalog().await.map(Answer::Catalog),
            Ask::Networks { networks, with_segments } => {
                self.neutron.needs(&networks, with_segments.then_some(placement)).await.map(Answer::Networks)
            }
            Ask::Servers { cell, ids } => {
                async { cells.get(&cell)?.servers(&ids).await }.await.map(Answer::Servers)
            }
            Ask::Nodes { cell, only } => {
                let nodes =
                    async { cells.get(&cell)?.nodes(&cell, only, self.settings.service_down_time).await };
                nodes.await.map(Answer::Nodes)
            }
            Ask::Candidates { query, only } => {
                placement.candidates(&query, only).await.map(Answer::Candidates)
            }
            Ask::Held { servers, without } => placement.held(&servers, &without).await.map(Answer::Held),
            Ask::Allocate(consumers) => placement.allocate(&consumers).await.map(Answer::Allocate),
            Ask::IsAbandoned(server) => cells.top().is_abandoned(&server).await.map(Answer::IsAbandoned),
            Ask::Notify { phase, call } => {
                self.notifier
                    .as_ref()?
                    .send(phase, &call)
                    .await
                    .inspect_err(|failure| self.log(failure))
                    .ok()?;
                return None;
            }
        };
        Some(answer.inspect_err(|failure| self.log(failure)).map_err(|failure| failure.outage))
    }

    async fn catalog(&self) -> Result<Catalog, Failure> {
        let (cells, aggregates) = tokio::try_join!(self.cells.read(), self.cells.top().aggregates())?;
        let worker = &self.settings.worker;
        let standard_traits =
            match worker.query_placement_for_image_type_support || worker.image_metadata_prefilter {
                true => self.placement.standard_traits().await?,
                false => Arc::default(),
            };
        Ok(Catalog { cells, aggregates, standard_traits })
    }

    fn log(&self, failure: &Failure) {
        let mut outages = self.outages.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if outages.is_news(&bus::Error::Unavailable(failure.to_string()), self.started.elapsed()) {
            tracing::warn!("{failure}");
        }
    }

    /// Tries Keystone, Placement, the conductor and each cell, and changes nothing.
    pub async fn probe(&self) -> Vec<Probe> {
        let login = self.placement.log_in().await.map(|url| format!("logged in, and Placement is at {url}"));
        let mut probes = Vec::new();
        if login.is_ok() {
            let providers = self.placement.count_providers().await;
            probes.push(Probe {
                subject: "placement",
                outcome: providers.map(|count| format!("it has {count} providers")),
            });
        }
        probes.insert(0, Probe { subject: "keystone", outcome: login });
        if self.settings.neutron.login != Login::Unset {
            let outcome = self.neutron.log_in().await.map(|()| "logged in, and its address is known".into());
            probes.push(Probe { subject: "neutron", outcome });
        }
        let cells = self.cells.read().await;
        let outcome =
            cells.as_ref().map(|cells| format!("it answers; the cells besides cell0 number {}", cells.len()));
        probes.push(Probe { subject: "conductor", outcome: outcome.map_err(Failure::clone) });
        let probe_cell = async |cell: &crate::nova::Cell| {
            let outcome = async { self.cells.get(&cell.uuid)?.describe().await };
            Probe { subject: "cells", outcome: outcome.await }
        };
        probes.extend(futures_util::future::join_all(cells.iter().flatten().map(probe_cell)).await);
        probes
    }
}
