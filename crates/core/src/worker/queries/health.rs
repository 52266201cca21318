//! Finds a zone's problems, and adds up what it holds.

use std::collections::BTreeMap;

use super::status::clocks;
use crate::api::{Allocated, Problem, ProblemKind, QUIET_SECONDS, Totals, skew};
use crate::ledger::{EvictionState, Guest, Host, Ledger, Tick};
use crate::model::lease::State;
use crate::model::{COMPUTE, LabelsRef, Name, Resource, plain_id};
use crate::plan::ClusterView;
use crate::plan::roster::HostState;
use crate::worker::observe::Metrics;

/// Only the digest of each second's leader is compared, so a lasting difference may show seldom.
const DISAGREEMENT_SECONDS: Tick = 600;

/// A problem names this many of those that have it.
const MAX_NAMED: usize = 3;

/// A parent needs no host of its own.
pub fn problems(ledger: &Ledger, metrics: &Metrics, is_parent: bool) -> Vec<Problem> {
    let mut found = Found::default();
    if !is_parent && compute_hosts(ledger).all(|host| HostState::of(host) != HostState::Up) {
        found.add(ProblemKind::NoHostUp, 1, "no host is up".into(), "start `zonecast node` on one");
    }
    of_hosts(ledger, &mut found);
    of_instances(ledger, &mut found);
    if metrics.disagreed_at().is_some_and(|at| ledger.tick().saturating_sub(at) <= DISAGREEMENT_SECONDS) {
        let cure = "their logs name the odd one out, which needs a restart";
        found.add(ProblemKind::LedgersDiffer, 1, "the workers' ledgers differ".into(), cure);
    }
    of_clocks(ledger, &mut found);
    found.0
}

#[derive(Default)]
struct Found(Vec<Problem>);

impl Found {
    fn add(&mut self, kind: ProblemKind, count: usize, what: String, cure: &str) {
        self.0.push(Problem { kind, zone_path: Vec::new(), count, what, cure: cure.into() });
    }

    /// Adds one problem for all of `subjects`, if there are any.
    fn list(
        &mut self,
        kind: ProblemKind,
        title: &str,
        mut subjects: impl Iterator<Item = String>,
        cure: &str,
    ) {
        let named: Vec<String> = subjects.by_ref().take(MAX_NAMED).collect();
        let more = if named.len() == MAX_NAMED { subjects.count() } else { 0 };
        let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
        if !named.is_empty() {
            self.add(kind, named.len() + more, format!("{title}: {}{rest}", named.join(", ")), cure);
        }
    }
}

fn compute_hosts(ledger: &Ledger) -> impl Iterator<Item = &Host> {
    ledger.hosts().iter().filter(|host| *host.topic == *COMPUTE)
}

fn of_hosts(ledger: &Ledger, found: &mut Found) {
    const REVIVE: &str = "start the node's agent, or fence the host and run `zonecast host down`";
    let in_state = |state| compute_hosts(ledger).filter(move |host| HostState::of(host) == state);
    let silent = in_state(HostState::Silent).map(|host| host.name.to_string());
    found.list(ProblemKind::HostsSilent, "silent", silent, REVIVE);

    let has_guests = |host: &&Host| ledger.instance_count_on(host) > 0 && !ledger.awaits_report(host);
    let down = in_state(HostState::Down).filter(has_guests).map(|host| host.name.to_string());
    found.list(ProblemKind::HostsDown, "down, with guests", down, REVIVE);

    let with_cause = |host: &Host| Some(format!("{} ({})", host.name, host.profile.driver_error.as_ref()?));
    let cure = "see that the hypervisor runs, and read the agent's log";
    let failing = in_state(HostState::Failing).filter_map(with_cause);
    found.list(ProblemKind::DriversFailing, "the driver fails its surveys", failing, cure);
}

fn of_instances(ledger: &Ledger, found: &mut Found) {
    let title = |host: &Host, guest: &Guest| {
        let name = LabelsRef::of(guest.labels.as_ref()).name.unwrap_or(plain_id(&guest.id));
        format!("{name} on {}", host.name)
    };
    let crashed = compute_hosts(ledger).filter(|host| host.crashed > 0).flat_map(|host| {
        let guests = host.guests().iter().filter(|guest| guest.has_crashed() && !host.is_deleting(guest));
        guests.map(move |guest| title(host, guest))
    });
    let cure = "read its console log, and run `zonecast instance start`";
    found.list(ProblemKind::GuestsCrashed, "crashed", crashed, cure);

    let builds = ledger.overdue_claims().filter(|(_, guest, _)| !guest.is_arriving());
    found.list(
        ProblemKind::ClaimsOverdue,
        "claimed, and listed by no report within settle_time",
        builds.map(|(host, guest, _)| title(host, guest)),
        "see that the host's agent runs, and read its log",
    );

    found.list(
        ProblemKind::MovesStuck,
        "a move did not end within settle_time",
        ledger.stuck_moves().map(|(host, guest)| {
            let name = LabelsRef::of(guest.labels.as_ref()).name.unwrap_or(plain_id(&guest.id));
            format!("{name} to {}", host.name)
        }),
        "see that the agents of both hosts run, or end it with `zonecast instance cancel-move`",
    );

    let at_risk = ledger.leases().live().filter(|(_, record)| record.is_at_risk());
    found.list(
        ProblemKind::LeasesAtRisk,
        "a lease has nowhere to run",
        at_risk.map(|(id, record)| record.status.name.as_ref().unwrap_or(id).to_string()),
        "bring its host back, or add room; `zonecast lease show` gives the reason",
    );
}

/// A host's clock matters only if too few others outvote it.
fn of_clocks(ledger: &Ledger, found: &mut Found) {
    let clocks = clocks(ledger);
    let or_else = if clocks.in_step == 0 { "; or if it is right, start another worker" } else { "" };
    for (id, about, heard_seconds_ago) in ledger.members() {
        let id = format!("{id:016x}");
        if let Some(&ahead_s) = clocks.workers_ahead.get(&id).filter(|_| heard_seconds_ago <= QUIET_SECONDS) {
            let (machine, skew) = (&about.machine, skew(ahead_s));
            let what = format!(
                "the clock of worker {id} on {machine} is out of step, {skew}, so leases do not go by it"
            );
            found.add(ProblemKind::ClocksWrong, 1, what, &format!("run NTP there{or_else}"));
        }
    }
    if clocks.hosts_ahead.len() >= clocks.in_step {
        let hosts = clocks.hosts_ahead.iter().map(|(name, &ahead_s)| format!("{name} ({})", skew(ahead_s)));
        let title = "the clocks of hosts dispute the leases' time";
        found.list(ProblemKind::ClocksWrong, title, hosts, "run NTP on every machine");
    }
}

pub fn totals(view: ClusterView) -> Totals {
    let ledger = view.ledger();
    let mut hosts = BTreeMap::from(HostState::ALL.map(|state| (state, 0)));
    compute_hosts(ledger).for_each(|host| *hosts.entry(HostState::of(host)).or_default() += 1);
    let allocated = |(name, resource): (&str, Resource)| {
        let mut sum = Allocated { name: name.into(), allocated: 0, capacity: 0 };
        for host in view.hosts_in_service(COMPUTE) {
            if let Some(limit) = host.readings().gauge(&resource).and(host.limit(&resource)) {
                sum.allocated = sum.allocated.saturating_add(host.used(&resource));
                sum.capacity = sum.capacity.saturating_add(limit);
            }
        }
        sum
    };
    let resources = [("memory_mb", Resource::Ram), ("vcpus", Resource::Vcpu), ("disk_gb", Resource::Disk)];
    Totals {
        hosts,
        instances: compute_hosts(ledger).map(|host| ledger.instance_count_on(host)).sum(),
        resources: resources.map(allocated).into(),
        leases: lease_counts(ledger),
        waiting: ledger.wait_queue().instance_count(),
        evicting: ledger.evictions().iter().filter(|(_, it)| it.state != EvictionState::Held).count(),
        evacuating: ledger.wait_queue().iter().filter(|it| it.evacuation.is_some()).count(),
        overdue_claims: ledger.overdue_claims().count(),
    }
}

/// Under a few fixed names.
fn lease_counts(ledger: &Ledger) -> BTreeMap<Name, usize> {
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
    counts.into_iter().map(|(name, count)| (name.into(), count)).collect()
}
