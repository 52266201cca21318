//! nova-scheduler's row in the list of services, and its discovery of new hosts.

use std::sync::Arc;

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::conductor::Conductor;
use super::{Cloud, Failure};
use crate::nova::TOPIC;
use crate::wire::nova::{CellMapping, ComputeNode, ConductorCall, List, ServiceRow};

const BINARY: &str = "nova-scheduler";

/// That of Nova 34, for a cloud in which no conductor has a row.
const SERVICE_VERSION: u32 = 74;

impl Cloud {
    /// Runs for ever. A shadow has no duties.
    pub async fn do_duties(self: Arc<Self>) {
        if !self.settings.worker.is_shadow {
            tokio::join!(self.keep_reporting(), self.keep_discovering());
        }
    }

    async fn keep_reporting(&self) {
        let mut row = None;
        loop {
            // After a failure the row is looked up again, since an operator may have deleted it.
            row = self.report(row).await.inspect_err(|failure| self.log(failure)).ok();
            sleep(self.settings.report_interval).await;
        }
    }

    async fn report(&self, row: Option<ServiceRow>) -> Result<ServiceRow, Failure> {
        let top = self.cells.top();
        let mut row = match row {
            Some(row) => row,
            None => self.find_row().await?,
        };
        row.report_count += 1;
        let fields = json!({"id": row.id, "report_count": row.report_count, "version": row.version});
        top.call::<IgnoredAny>(&ConductorCall::action(
            "Service",
            "save",
            fields,
            &["report_count", "version"],
        ))
        .await?;
        Ok(row)
    }

    /// Nova refuses a service whose version is below all others, so the row takes that of the conductors.
    async fn find_row(&self) -> Result<ServiceRow, Failure> {
        let (top, host) = (self.cells.top(), &self.settings.queues.host);
        let conductors = top.services("nova-conductor").await?;
        let version = conductors.iter().map(|row| row.version).max().unwrap_or(SERVICE_VERSION);
        let row = match top.service(host, BINARY).await? {
            Some(row) => row,
            None => {
                let fields = json!({"host": host, "binary": BINARY, "topic": TOPIC, "report_count": 0, "version": version});
                let create = ConductorCall::action(
                    "Service",
                    "create",
                    fields,
                    &["host", "binary", "topic", "report_count", "version"],
                );
                top.call::<(ServiceRow, IgnoredAny)>(&create).await?.0
            }
        };
        Ok(ServiceRow { version, ..row })
    }

    async fn keep_discovering(&self) {
        let Some(interval) = self.settings.discovery_interval else { return };
        loop {
            if let Err(failure) = self.discover().await {
                self.log(&failure);
            }
            sleep(interval).await;
        }
    }

    /// As in Nova, this falls to the live scheduler whose name sorts first.
    async fn discover(&self) -> Result<(), Failure> {
        let (schedulers, now) = (self.cells.top().services(BINARY).await?, Timestamp::now());
        let live = schedulers
            .iter()
            .filter(|row| !row.forced_down && !row.is_silent(now, self.settings.service_down_time));
        if live.map(|row| &*row.host).min().is_some_and(|first| *first < *self.settings.queues.host) {
            return Ok(());
        }
        self.cells.read().await?;
        let in_cell = async |cell: CellMapping| {
            let mapped = async { self.map_hosts(&cell, &self.cells.get(&cell.uuid)?).await };
            mapped.await.unwrap_or_else(|failure| self.log(&failure));
        };
        futures_util::future::join_all(self.cells.mappings().into_iter().map(in_cell)).await;
        Ok(())
    }

    async fn map_hosts(&self, cell: &CellMapping, conductor: &Conductor) -> Result<(), Failure> {
        let top = self.cells.top();
        let List::<ComputeNode>(nodes) =
            conductor.query("ComputeNodeList", "get_all_by_not_mapped", json!([1])).await?;
        for (node, host) in nodes.iter().filter_map(|node| Some((node, node.host.as_deref()?))) {
            let find = ConductorCall::query("HostMapping", "get_by_host", json!([host]), json!({}));
            if top.call_unless::<IgnoredAny>(&find, "HostMappingNotFound").await?.is_none() {
                let cell_mapping: Value =
                    ConductorCall::object("CellMapping", json!({"id": cell.id, "uuid": cell.uuid}));
                let fields = json!({"host": host, "cell_mapping": cell_mapping});
                top.call::<IgnoredAny>(&ConductorCall::action(
                    "HostMapping",
                    "create",
                    fields,
                    &["host", "cell_mapping"],
                ))
                .await?;
                tracing::info!(?host, cell = &*cell.uuid, "discovered a host");
            }
            let fields = json!({"id": node.id, "uuid": node.uuid, "mapped": 1});
            conductor
                .call::<IgnoredAny>(&ConductorCall::action("ComputeNode", "save", fields, &["mapped"]))
                .await?;
        }
        Ok(())
    }
}
