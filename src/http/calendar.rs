//! The zone's leases, for the calendar and the metrics.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::api::LeaseView;
use crate::ledger::Ledger;
use crate::model::lease::State;
use crate::wire::lease::Moment;
use crate::worker::Worker;

const MAX_SHOWN: usize = 200;

/// The leases that start first.
pub fn calendar(worker: &Worker, now: Moment) -> Value {
    let leases = worker.first_leases(MAX_SHOWN);
    let total = worker.ledger().leases().live().count();
    json!({"now": now, "total": total, "leases": Value::from_iter(leases.iter().map(entry))})
}

/// How many have not ended, under a few fixed names.
pub fn counts(ledger: &Ledger) -> BTreeMap<&'static str, usize> {
    let leases = ledger.leases();
    let mut counts = BTreeMap::from(["queued", "booked", "active", "suspended"].map(|name| (name, 0)));
    for plan in leases.live().filter_map(|(_, lease_record)| leases.plan_of(lease_record)) {
        let name = match plan.state() {
            State::Queued => "queued",
            State::Scheduled | State::Preparing | State::Ready => "booked",
            State::Active | State::Suspending | State::Resuming => "active",
            State::SuspendedQueued | State::SuspendedScheduled | State::Migrating => "suspended",
            State::Done | State::Rejected | State::RejectedByUser | State::Cancelled | State::Failed => {
                continue;
            }
        };
        *counts.entry(name).or_default() += 1;
    }
    counts
}

fn entry(lease: &LeaseView) -> Value {
    let periods = lease.periods.iter().map(|run| json!({"start": run.start, "end": run.end}));
    json!({
        "id": lease.id, "name": lease.name, "project_id": lease.project_id,
        "kind": lease.kind, "state": lease.state, "count": lease.instances.len(), "flavor": lease.flavor,
        "hosts": BTreeSet::from_iter(lease.instances.iter().flat_map(|seat| &seat.host)),
        "duration": lease.duration, "expected_start": lease.expected_start, "periods": Value::from_iter(periods),
    })
}
