//! Tells the calendar what leases may use of each host. It keeps that between transactions, so only the hosts
//! that have changed are measured again.

use super::monitor::Monitor;
use crate::ledger::calendar::Calendar;
use crate::ledger::fit::STANDARD;
use crate::ledger::leases::{host_number, type_name};
use crate::ledger::{HostId, Ledger};
use crate::model::lease::{Amounts, MAX_AMOUNT, Seconds};
use crate::model::{COMPUTE, Resource};
use crate::plan::{ClusterView, Planner};

/// In a zone of up to this many hosts, a debug build checks that no change was missed.
const MAX_HOSTS_CHECKED: usize = 100;

#[derive(Default)]
pub struct Capacities {
    /// The hosts whose capacity could change while they did not, as of the last transaction.
    unsteady: Vec<HostId>,
}

impl Capacities {
    /// The hosts that must be measured for the ledger's own calendar, or `None` for all.
    pub fn take_stale(
        &mut self,
        monitor: &Monitor,
        planner: &mut Planner,
        ledger: &Ledger,
    ) -> Option<Vec<HostId>> {
        let graces = ledger.leases().all().values().filter_map(|record| record.status.grace.as_ref());
        let spared = graces.flat_map(|grace| &grace.guests).flat_map(|(id, _)| ledger.view().homes(id));
        let unsteady = std::mem::replace(&mut self.unsteady, monitor.short_hosts().chain(spared).collect());
        let mut stale = planner.take_changed_hosts(ledger)?;
        // A calendar that has just come over from another epoch, or from a file, has none.
        if !ledger.leases().calendar().table().has_capacities() {
            return None;
        }
        stale.extend(unsteady.iter().chain(&self.unsteady).filter(|id| id.index() < ledger.hosts().len()));
        stale.sort_unstable();
        stale.dedup();
        Some(stale)
    }
}

/// Measures the `stale` hosts, or all.
pub fn measure(
    calendar: &mut Calendar,
    stale: Option<&[HostId]>,
    view: ClusterView,
    monitor: &Monitor,
    now: Seconds,
) {
    let mut all = (0..view.ledger().hosts().len()).map(HostId::from_index);
    let capacity = |id| capacity(view, id, monitor.has_shrunk(id, now));
    let set = |id| calendar.set_capacity(host_number(id), &capacity(id));
    match stale {
        Some(stale) => stale.iter().copied().for_each(set),
        None => all.clone().for_each(set),
    }
    debug_assert!(
        all.len() > MAX_HOSTS_CHECKED
            || all.all(|id| calendar.table().has_capacity(host_number(id), &capacity(id))),
        "the capacity of a host has changed unnoticed"
    );
}

/// What the calendar may plan on a host.
///
/// A report may count a guest for a moment after it has gone, and no reservation must be moved or
/// failed for that. So a host has room for what is booked on it, unless it `has_shrunk` for a while,
/// or its limits and claims alone rule that out.
fn capacity(view: ClusterView, id: HostId, has_shrunk: bool) -> Amounts {
    let host = view.ledger().host(id);
    let mut booked = host.reserved().filter(|_| !has_shrunk).cloned().unwrap_or_default();
    if host.reserved().is_some() && !host.closed {
        let resources: Vec<Resource> = booked.resources().collect();
        for (resource, most) in resources.iter().zip(view.leasable_at_best(id, &resources)) {
            booked.set(resource, booked.amount(resource).min(most.unwrap_or(MAX_AMOUNT)));
        }
    }
    let custom = host.readings.custom.keys().chain(booked.custom.keys()).cloned().map(Resource::Custom);
    let resources: Vec<Resource> = STANDARD.into_iter().chain(custom).collect();
    let leasable =
        if *host.topic == *COMPUTE { view.leasable(id, &resources) } else { vec![Some(0); resources.len()] };
    let amount = |(resource, leasable): (&Resource, Option<i64>)| {
        (type_name(resource), vec![leasable.unwrap_or(MAX_AMOUNT).max(booked.amount(resource))])
    };
    resources.iter().zip(leasable).map(amount).collect()
}
