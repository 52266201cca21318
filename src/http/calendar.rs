//! Leases, as the calendar and a host's panel show them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::api::{Findings, InZone, LeaseView};
use crate::model::Name;
use crate::wire::lease::Moment;

pub fn calendar(findings: &Findings, now: Moment) -> Value {
    let leases = findings.leases.iter().map(|InZone { zone_path, item }| entry(item, zone_path));
    json!({"now": now, "total": findings.total, "leases": Value::from_iter(leases), "unanswered": findings.unanswered})
}

pub fn entry(lease: &LeaseView, zone_path: &[Name]) -> Value {
    let periods = lease.periods.iter().map(|run| json!({"start": run.start, "end": run.end}));
    let seats = lease.instances.iter().flat_map(|seat| &seat.host);
    json!({
        "id": lease.id, "name": lease.name, "project_id": lease.project_id, "zone_path": zone_path,
        "kind": lease.kind, "state": lease.state, "at_risk": lease.at_risk,
        "count": lease.instances.len(), "flavor": lease.flavor,
        "hosts": BTreeSet::from_iter(seats.chain(lease.periods.iter().flat_map(|run| &run.hosts))),
        "duration": lease.duration, "expected_start": lease.expected_start, "periods": Value::from_iter(periods),
    })
}
