//! What can go wrong with a lease outside the calendar, and what is done about it.

use super::transaction::Transaction;
use crate::ledger::calendar::{Lease, Stage};
use crate::ledger::leases::{LeaseRecord, host_id};
use crate::ledger::{EventKind, HostId, Ledger};
use crate::model::Name;
use crate::model::lease::{Failure, Kind, LeaseId, Seconds, Start, Terms};
use crate::wire::lease::Moment;

const AT_RISK: &str = "one of its hosts is out of service, and no other has room yet";

/// What is amiss with one lease.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Unbuilt(HostId),
    Unopened,
    /// It cannot go on.
    Lost(Failure),
    /// All its instances have been deleted.
    Deserted,
    /// A run that has not begun is planned on a host that is out of service.
    Stranded,
    NoLongerStranded,
    Ending(Seconds),
}

/// A lease that has lost only some of its instances goes on with the rest.
pub fn fault_of_guests(ledger: &Ledger, record: &LeaseRecord, plan: &Lease) -> Option<Fault> {
    let hosts = plan.hosts().filter(|_| plan.current_run().is_none_or(|run| run.stage != Stage::Closing))?;
    let view = ledger.view();
    let seats = || record.status.instances.iter().zip(hosts.iter().copied().map(host_id));
    let exists = |id: &Name| view.homes(id).next().is_some();
    if seats().any(|(id, host)| exists(id) && ledger.host(host).guest(id).is_none()) {
        // Its migration has failed, and it has no room where it lies.
        Some(Fault::Lost(Failure::VmFailed))
    } else if seats().any(|(id, _)| exists(id)) {
        None
    } else if seats().any(|(_, host)| ledger.host(host).closed) {
        Some(Fault::Lost(Failure::HostLost))
    } else {
        Some(Fault::Deserted)
    }
}

pub fn fault_of_hosts(ledger: &Ledger, record: &LeaseRecord, plan: &Lease) -> Option<Fault> {
    let planned =
        plan.runs.iter().filter(|run| run.stage == Stage::Planned).flat_map(|run| run.seating.hosts.iter());
    let mut new_hosts = planned.filter(|host| plan.hosts().is_none_or(|present| !present.contains(host)));
    if new_hosts.any(|&host| is_out_of_service(ledger, host_id(host))) {
        return Some(Fault::Stranded);
    }
    is_at_risk(record).then_some(Fault::NoLongerStranded)
}

/// Format 1 stored only the reason.
fn is_at_risk(record: &LeaseRecord) -> bool {
    record.status.is_at_risk || record.status.reason.as_deref() == Some(AT_RISK)
}

fn is_out_of_service(ledger: &Ledger, id: HostId) -> bool {
    let host = ledger.host(id);
    host.is_unfit_for_leases() && !ledger.awaits_report(host)
}

impl Transaction<'_> {
    /// Makes the transitions that are due, ahead of a call. Nothing starts on a host that is out of service.
    pub fn catch_up(&mut self) {
        let (ledger, now) = (self.ledger(), self.now);
        let is_stranded = |plan: &Lease| {
            let record = self
                .rules
                .lease_record(plan.id)
                .filter(|_| plan.runs.first().is_some_and(|run| run.begin <= now));
            record.and_then(|record| fault_of_hosts(ledger, record, plan)) == Some(Fault::Stranded)
        };
        let stranded: Vec<_> =
            self.calendar.leases().filter(|plan| is_stranded(plan)).map(|plan| plan.id).collect();
        stranded.into_iter().for_each(|number| self.relocate(number));
        self.act(|moment| moment.catch_up());
    }

    pub fn deal_with(&mut self, number: LeaseId, fault: Fault) {
        match fault {
            Fault::Unbuilt(host) => self.start_elsewhere(number, host),
            Fault::Unopened => self.fail(number, "no key of the leading worker opens its launch arguments"),
            Fault::Lost(failure) => _ = self.act(|moment| moment.fail(number, failure)),
            Fault::Deserted => _ = self.act(|moment| moment.end_early(number)),
            Fault::Stranded => self.relocate(number),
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
    fn relocate(&mut self, number: LeaseId) {
        if self.act(|moment| moment.relocate(number)) {
            return;
        }
        let next = self
            .calendar
            .lease(number)
            .and_then(|plan| plan.runs.iter().find(|run| run.stage == Stage::Planned));
        let is_dead = |&host: &_| self.ledger().host(host_id(host)).closed;
        if next.is_some_and(|run| run.begin <= self.now || run.seating.hosts.iter().any(is_dead)) {
            _ = self.act(|moment| moment.fail(number, Failure::HostLost));
        } else if self.rules.lease_record(number).is_some_and(|record| !is_at_risk(record)) {
            self.explain(number, EventKind::LeaseAtRisk, AT_RISK);
        }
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
        self.rules.enter(LeaseRecord { status, unbuilt_on: None, ..record });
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
