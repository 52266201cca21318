//! The rows that a conductor returns, and the node that they make together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::object::DATA;
use crate::model::{Mirrored, Name, NodeReport};
use crate::nova::Node;
use crate::wire::ReportReader;
use crate::wire::field_error::FieldError;

/// The fields of a ComputeNode that a report has under the same names.
const FIGURES: [&str; 16] = [
    "vcpus",
    "vcpus_used",
    "cpu_allocation_ratio",
    "memory_mb",
    "memory_mb_used",
    "ram_allocation_ratio",
    "local_gb",
    "local_gb_used",
    "disk_allocation_ratio",
    "disk_available_least",
    "hypervisor_type",
    "hypervisor_version",
    "cpu_info",
    "host_ip",
    "stats",
    "metrics",
];

/// It has no `Debug`, since its URL holds a password.
#[derive(Clone, Deserialize)]
pub struct CellMapping {
    pub id: i64,
    pub uuid: Name,
    pub name: Option<Name>,
    pub transport_url: String,
    #[serde(default)]
    pub disabled: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServiceRow {
    pub id: i64,
    pub host: Name,
    pub version: u32,
    pub report_count: i64,
    pub disabled: bool,
    pub forced_down: bool,
    pub last_seen_up: Option<String>,
    pub created_at: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct ComputeNode {
    pub id: i64,
    pub uuid: Name,
    pub host: Option<Name>,
    pub hypervisor_hostname: Option<Name>,
    #[serde(flatten)]
    fields: BTreeMap<String, Value>,
}

impl CellMapping {
    /// Nova buries there the servers that got no host.
    pub fn is_cell0(&self) -> bool {
        self.uuid.bytes().all(|byte| matches!(byte, b'0' | b'-'))
    }
}

impl ServiceRow {
    pub fn is_silent(&self, now: Timestamp, service_down_time: u32) -> bool {
        let heard_at = self.last_seen_up.as_ref().or(self.created_at.as_ref());
        let heard_at = heard_at.and_then(|text| text.parse::<Timestamp>().ok());
        heard_at.is_none_or(|at| now.duration_since(at).abs().as_secs_f64() > service_down_time.into())
    }
}

/// Makes nodes of one cell's rows.
pub struct NodeReader {
    cell: Name,
    service_down_time: u32,
    reports: ReportReader,
}

impl NodeReader {
    pub fn new(cell: Name, service_down_time: u32) -> Self {
        Self { cell, service_down_time, reports: ReportReader::default() }
    }

    /// `now` is when the service was read. A node whose cells or devices make no sense still takes other guests.
    pub fn read(
        &mut self,
        row: &ComputeNode,
        service: &ServiceRow,
        now: Timestamp,
        instances: Arc<BTreeSet<Name>>,
    ) -> Option<Node> {
        let host = &service.host;
        let report = self.report(row, host, true).or_else(|problem| {
            tracing::warn!(%host, "cannot read all of a compute node: {problem}");
            self.report(row, host, false)
        });
        let NodeReport { mut profile, readings, .. } = report.ok()?;
        (profile.disabled, profile.forced_down) = (service.disabled, service.forced_down);
        let service_version = (!service.forced_down).then_some(service.version);
        profile.mirrored =
            Some(Arc::new(Mirrored { uuid: row.uuid.clone(), cell: self.cell.clone(), service_version }));
        Some(Node {
            host: host.clone(),
            name: row.hypervisor_hostname.clone().unwrap_or_else(|| host.clone()),
            profile,
            readings,
            is_silent: service.is_silent(now, self.service_down_time),
            instances,
        })
    }

    fn report(
        &mut self,
        row: &ComputeNode,
        host: &str,
        with_topology: bool,
    ) -> Result<NodeReport, FieldError> {
        let field = |name: &str| row.fields.get(name).cloned().unwrap_or_default();
        let mut report: BTreeMap<&str, Value> = FIGURES.iter().map(|&name| (name, field(name))).collect();
        let stats = field("stats");
        let counts = [
            ("running_vms", "num_instances"),
            ("num_io_ops", "io_workload"),
            ("failed_builds", "failed_builds"),
        ];
        report.extend(counts.map(|(name, stat)| (name, stats[stat].clone())));
        report.insert("supported_hv_specs", items(&field("supported_hv_specs")).collect());
        if with_topology {
            // Nova counts only what is free, and the ledger has no claim on the rest.
            let with_total = |mut pool: Value| {
                if let Some(pool) = pool.as_object_mut() {
                    pool.insert("total".into(), pool.get("count").cloned().unwrap_or_default());
                }
                pool
            };
            let pools = items(&field("pci_device_pools")[DATA]["objects"]).map(with_total).collect();
            report.extend([("numa_topology", field("numa_topology")), ("pci_device_pools", pools)]);
        }
        self.reports.read_node(host, &serde_json::json!(report).to_string())
    }
}

/// The fields of each object in a list.
fn items(list: &Value) -> impl Iterator<Item = Value> {
    list.as_array().into_iter().flatten().map(|object| object[DATA].clone())
}
