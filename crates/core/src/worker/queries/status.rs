//! Answers `status`: how the zone stands, as one worker sees it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::api::{Clocks, Member, Overdue, ZoneStatus};
use crate::ledger::Ledger;
use crate::ledger::leases::ClockOwner;
use crate::model::{COMPUTE, plain_id};
use crate::plan::roster::HostState;
use crate::worker::observe::Metrics;

/// The most hosts or claims that a list names.
const MAX_NAMED: usize = 1000;

pub fn status(ledger: &Ledger, metrics: &Metrics, is_parent: bool) -> ZoneStatus {
    let workers = ledger.members().map(|(id, about, heard_seconds_ago)| Member {
        id: format!("{id:016x}"),
        about: about.clone(),
        heard_seconds_ago,
    });

    let mut hosts: Vec<_> = ledger.hosts().iter().filter(|host| *host.topic == *COMPUTE).collect();
    let mut hosts_by_state = BTreeMap::new();
    for host in &hosts {
        *hosts_by_state.entry(HostState::of(host)).or_default() += 1;
    }
    hosts.sort_by_cached_key(|host| {
        (HostState::of(host) != HostState::Silent, host.guests().iter().all(|guest| guest.is_listed()))
    });

    let mut overdue: Vec<_> = ledger.overdue_claims().collect();
    overdue.sort_by_key(|&(.., age)| Reverse(age));
    let some_overdue = overdue.iter().take(MAX_NAMED).map(|&(host, guest, age_seconds)| Overdue {
        instance: plain_id(&guest.id).into(),
        host: host.name.clone(),
        age_seconds,
        is_move: guest.is_arriving(),
    });

    ZoneStatus {
        problems: super::health::problems(ledger, metrics, is_parent),
        tree: None,
        workers: workers.collect(),
        disagreed_seconds_ago: metrics.disagreed_at().map(|at| ledger.tick().saturating_sub(at)),
        hosts_by_state,
        some_hosts: hosts
            .iter()
            .take(MAX_NAMED)
            .map(|host| (host.name.clone(), HostState::of(host)))
            .collect(),
        instances: hosts.iter().map(|host| ledger.instance_count_on(host)).sum(),
        waiting: ledger.wait_queue().instance_count(),
        overdue_claims: overdue.len(),
        overdue_moves: overdue.iter().filter(|(_, guest, _)| guest.is_arriving()).count(),
        some_overdue: some_overdue.collect(),
        clocks: clocks(ledger),
    }
}

pub(super) fn clocks(ledger: &Ledger) -> Clocks {
    let census = &ledger.leases().clock().census;
    let time = ledger.zone_time();
    let mut clocks = Clocks { time, in_step: census.in_step, ..Clocks::default() };
    for (owner, ahead_s) in &census.out_of_step {
        match owner {
            ClockOwner::Worker(id) => clocks.workers_ahead.insert(format!("{id:016x}"), *ahead_s),
            ClockOwner::Host(name) => clocks.hosts_ahead.insert(name.clone(), *ahead_s),
        };
    }
    clocks
}
