//! The reply to `show_host_resources`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::Caller;
use crate::ledger::{HostView, Ledger};
use crate::model::{ApiError, COMPUTE, ErrorClass, Resource, Resources};

const TOTALS: [(&str, Resource); 3] =
    [("vcpus", Resource::Vcpu), ("memory_mb", Resource::Ram), ("local_gb", Resource::Disk)];

/// A compute host's totals and use, claims included, and each project's share. Its nodes are summed.
pub fn host_resources(ledger: &Ledger, name: &str, caller: Option<&Caller>) -> Result<Value, ApiError> {
    let view = ledger.view();
    let named = ledger.hosts_named(name).iter().map(|&id| view.host(id));
    let nodes: Vec<HostView<'_>> = named.filter(|node| *node.host.topic == *COMPUTE).collect();
    if nodes.is_empty() {
        return Err(ApiError::new(
            ErrorClass::ComputeHostNotFound,
            format!("no compute host {name} has reported"),
        ));
    }

    let mut figures = Map::new();
    for (key, resource) in TOTALS {
        let total: i64 = nodes.iter().filter_map(|node| node.gauge(&resource)).map(|gauge| gauge.total).sum();
        let used: i64 = nodes.iter().map(|node| node.used(&resource)).sum();
        figures.extend([(key.into(), total.into()), (format!("{key}_used"), used.into())]);
    }

    let mut shares: BTreeMap<&str, Resources> = BTreeMap::new();
    for spec in nodes.iter().flat_map(|node| node.host.guests()).filter_map(|guest| guest.spec.as_ref()) {
        if let Some(project) = &spec.project {
            shares.entry(project).or_default().add(&spec.size, 1);
        }
    }
    let share = |size: Resources| match caller.is_some_and(Caller::is_generation_a) {
        true => json!({"vcpus": size.vcpus, "memory_mb": size.memory_mb, "local_gb": size.disk_gb}),
        // The ledger keeps only the sum of an instance's disks.
        false => {
            json!({"vcpus": size.vcpus, "memory_mb": size.memory_mb, "root_gb": size.disk_gb, "ephemeral_gb": 0})
        }
    };
    let usage: Map<_, _> = shares.into_iter().map(|(project, size)| (project.into(), share(size))).collect();
    Ok(json!({"resource": figures, "usage": usage}))
}

/// A host's report as `select` shows it: its amounts, with claims counted as used, and its other keys.
pub fn capabilities(host: &crate::policy::Host) -> serde_json::Map<String, Value> {
    let other = host.profile().other.iter().map(|(key, value)| (key.to_string(), value.clone()));
    let reported = TOTALS.into_iter().filter(|(_, resource)| host.readings().gauge(resource).is_some());
    let amounts = reported.flat_map(|(key, resource)| {
        [(key.to_owned(), host.total(&resource).into()), (format!("{key}_used"), host.used(&resource).into())]
    });
    other.chain(amounts).collect()
}
