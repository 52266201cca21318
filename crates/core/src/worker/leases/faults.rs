//! What can go wrong with a lease outside the calendar, and what is done about it.

use std::collections::BTreeSet;

use super::transaction::Transaction;
use crate::ledger::calendar::{Hosts, Lease, Stage};
use crate::ledger::leases::{HostAction, LeaseRecord, host_id, host_number};
use crate::ledger::{EventKind, HostId, Ledger};
use crate::model::Name;
use crate::model::lease::{Failure, Kind, LeaseId, Seconds, Start, Terms};
use crate::plan::ClusterView;
use crate::wire::lease::Moment;

const UNSUITED: &str = "one of its hosts no longer suits it, and no other has room";

/// What is amiss with one lease.
#[derive(Debug, Clone, PartialEq)]
pub enum Fault {
    Unbuilt(HostId),
    Unopened,
    /// It cannot go on.
    Lost(Failure),
    /// All its instances have been deleted.
    Deserted,
    /// A run that has not begun is planned on a host that is out of service.
    Stranded,
    /// Such a run is planned on a host that no longer meets the lease's spec.
    Unsuited,
    NoLongerStranded,
    /// Its migration has failed, and its instances lie on these hosts.
    Unmoved(Hosts),
    Ending(Seconds),
}

/// A lease that has lost only some of its instances goes on with the rest.
pub fn fault_of_guests(ledger: &Ledger, record: &LeaseRecord, plan: &Lease) -> Option<Fault> {
    let hosts = plan.hosts().filter(|_| plan.current_run().is_none_or(|run| run.stage != Stage::Closing))?;
    let view = ledger.view();
    let seats = || record.status.instances.iter().zip(hosts.iter().copied().map(host_id));
    let exists = |id: &Name| view.homes(id).next().is_some();
    if record.status.instances.iter().any(|id| ledger.is_moving(id)) {
        None
    } else if seats().any(|(id, host)| exists(id) && ledger.host(host).guest(id).is_none()) {
        let lies_on = |(id, seat): (&Name, HostId)| match exists(id) {
            true => ledger.home_in_lease(id, &record.spec.id).map(host_number),
            false => Some(host_number(seat)),
        };
        Some(
            seats()
                .map(lies_on)
                .collect::<Option<_>>()
                .map_or(Fault::Lost(Failure::VmFailed), Fault::Unmoved),
        )
    } else if seats().any(|(id, _)| exists(id)) {
        None
    } else if seats().any(|(_, host)| ledger.host(host).closed) {
        Some(Fault::Lost(Failure::HostLost))
    } else {
        Some(Fault::Deserted)
    }
}

/// The filters cost more than the rest, so unless `is_thorough` they are asked only about a lease that is at risk.
pub fn fault_of_hosts(
    view: ClusterView,
    record: &LeaseRecord,
    plan: &Lease,
    is_thorough: bool,
) -> Option<Fault> {
    let ledger = view.ledger();
    let planned =
        plan.runs.iter().filter(|run| run.stage == Stage::Planned).flat_map(|run| run.seating.hosts.iter());
    let is_present = |host| plan.hosts().is_some_and(|present| present.contains(host));
    if planned.clone().any(|host| !is_present(host) && is_out_of_service(ledger, host_id(*host))) {
        return Some(Fault::Stranded);
    }
    if (is_thorough || record.is_at_risk()) && planned.clone().next().is_some() {
        let (rules, hosts) = (view.lease_rules(record), BTreeSet::from_iter(planned));
        if hosts.into_iter().any(|host| view.objection(&rules, host_id(*host), is_present(host)).is_some()) {
            return Some(Fault::Unsuited);
        }
    }
    record.is_at_risk().then_some(Fault::NoLongerStranded)
}

fn is_out_of_service(ledger: &Ledger, id: HostId) -> bool {
    let host = ledger.host(id);
    host.is_unfit_for_leases() && !ledger.awaits_report(host)
}

impl Transaction<'_> {
    /// Makes the transitions that are due, ahead of a call. Nothing starts on a host that is out of service, or
    /// does not suit it.
    pub fn catch_up(&mut self) {
        let fault = |plan: &Lease| {
            let record = self.rules.lease_record(plan.id).filter(|_| plan.is_due_to_begin(self.now))?;
            let fault = fault_of_hosts(self.rules.view, record, plan, true)?;
            matches!(fault, Fault::Stranded | Fault::Unsuited).then_some((plan.id, fault))
        };
        let faults: Vec<_> = self.calendar.leases().filter_map(fault).collect();
        faults.into_iter().for_each(|(number, fault)| self.deal_with(number, fault));
        self.act(|moment| moment.catch_up());
    }

    pub fn deal_with(&mut self, number: LeaseId, fault: Fault) {
        match fault {
            Fault::Unbuilt(host) => self.start_elsewhere(number, host),
            Fault::Unopened => self.fail(number, "no key of the leading worker opens its launch arguments"),
            Fault::Lost(failure) => _ = self.act(|moment| moment.fail(number, failure)),
            Fault::Deserted => _ = self.act(|moment| moment.end_early(number)),
            Fault::Stranded | Fault::Unsuited => self.relocate(number, fault == Fault::Unsuited),
            Fault::Unmoved(hosts) => self.leave_where_it_lies(number, hosts),
            Fault::NoLongerStranded => {
                self.amend(number, |status| (status.reason, status.is_at_risk) = (None, false))
            }
            Fault::Ending(stop) => {
                self.amend(number, |status| status.warned_of = Some(stop));
                self.tell(number, EventKind::LeaseEnding, format!("it ends at {}", Moment(stop)));
            }
        }
    }

    /// A lease with nowhere to go keeps its place until it is due, unless its host is known to be dead.
    fn relocate(&mut self, number: LeaseId, is_unsuited: bool) {
        if self.act(|moment| moment.relocate(number)) {
            return;
        }
        let next = self
            .calendar
            .lease(number)
            .and_then(|plan| plan.runs.iter().find(|run| run.stage == Stage::Planned));
        let is_dead = |&host: &_| self.ledger().host(host_id(host)).closed;
        let is_hopeless =
            next.is_some_and(|run| run.begin <= self.now || run.seating.hosts.iter().any(is_dead));
        if is_hopeless && is_unsuited {
            self.fail(number, UNSUITED);
        } else if is_hopeless {
            _ = self.act(|moment| moment.fail(number, Failure::HostLost));
        } else if self.rules.lease_record(number).is_some_and(|record| !record.is_at_risk()) {
            self.explain(
                number,
                EventKind::LeaseAtRisk,
                if is_unsuited { UNSUITED } else { LeaseRecord::AT_RISK },
            );
        }
    }

    /// The instances keep their memory, and wait for room where they are.
    fn leave_where_it_lies(&mut self, number: LeaseId, hosts: Hosts) {
        let Some(record) = self.rules.lease_record(number).cloned() else { return };
        if self.calendar.lease(number).and_then(Lease::current_run).is_some() {
            self.send(&record, &hosts, HostAction::Suspend);
        }
        self.amend(number, |status| status.is_pinned = true);
        self.explain(
            number,
            EventKind::LeaseRequeued,
            "its migration has failed, so it is to resume where it lies",
        );
        self.act(|moment| moment.park_on(number, hosts));
    }

    /// Fails a lease for a reason that the scheduler has no words for.
    fn fail(&mut self, number: LeaseId, reason: &str) {
        if self.act(|moment| moment.fail(number, Failure::VmFailed)).is_ok() {
            self.revision.news.pop();
            self.explain(number, EventKind::LeaseFailed, reason);
        }
    }

    /// Its instances start together or not at all, so all start again, under a new number. A lease
    /// with fixed times keeps its end.
    fn start_elsewhere(&mut self, number: LeaseId, host: HostId) {
        let (Some(record), Some(plan)) =
            (self.rules.lease_record(number).cloned(), self.calendar.lease(number))
        else {
            return;
        };
        let mut terms = Terms::clone(&plan.terms);
        if matches!(terms.kind(), Kind::Reservation | Kind::Immediate) {
            (terms.start, terms.duration_s) = (Start::Now, plan.planned_stop().unwrap_or(0) - self.soonest());
        } else {
            terms.start = Start::Whenever;
        }
        self.fail(number, "a host failed to build one of its instances, and it could not start elsewhere");

        let (mut status, again) = (record.status, self.next_number());
        status.number = again;
        status.shunned.push(host);
        if status.shunned.len() >= self.rules.view.policy().max_attempts as usize {
            return;
        }
        let told = self.revision.news.len();
        self.rules.enter(LeaseRecord::new(record.spec, status));
        if self.act(|moment| moment.submit(again, terms)).is_err() {
            self.rules.revised.remove(&again);
            return;
        }
        self.revision.news.drain(told.saturating_sub(1)..told);
        self.calendar.forget(number);
        self.explain(
            again,
            EventKind::LeaseMoved,
            "a host failed to build one of its instances, so all start again",
        );
    }
}
