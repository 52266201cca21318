//! The leader's watch over the leases: the clock, and what hosts do that the calendar did not plan.

use std::collections::{BTreeMap, BTreeSet};

use super::sitting::Sitting;
use crate::ledger::calendar::{Lease, Stage};
use crate::ledger::leases::{Deed, Errand, Tenancy, host_id};
use crate::ledger::{Draft, HappeningKind, HostId, Ledger, Position, Verdict, View};
use crate::model::lease::{Failure, Kind, LeaseId, Seconds, Start, Terms};
use crate::model::{Name, Resource};
use crate::wire::lease::Moment;
use crate::worker::Worker;

/// How long a host may count what it should have let go, before something is done about it.
const PATIENCE: Seconds = 10;
const AT_RISK: &str = "one of its hosts is out of service, and no other has room yet";

/// What the leader remembers from one look to the next.
#[derive(Debug, Default)]
pub struct Watch {
    looked_at: Option<Seconds>,
    /// The ledger on which the queue was last tried.
    queue_tried_at: Position,
    swept_at: Seconds,
    /// The guests that should have been gone at the last sweep.
    lingering: BTreeSet<(HostId, Name)>,
    /// Since when each host has had less room than is booked on it.
    short_since: BTreeMap<HostId, Seconds>,
}

/// What is amiss with one lease.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Trouble {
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

impl Watch {
    pub fn has_shrunk(&self, host: HostId, now: Seconds) -> bool {
        self.short_since.get(&host).is_some_and(|since| now - since >= PATIENCE)
    }

    /// What a lost revision would have done is still to do.
    pub fn revision_landed(&mut self, verdict: Verdict) {
        if verdict == Verdict::Lost {
            (self.looked_at, self.queue_tried_at) = (None, 0);
        }
    }
}

impl Worker {
    /// Looks once a second, and revises the leases if anything is due.
    pub(in crate::worker) fn tend_leases(&mut self) {
        let now = self.time_of_day();
        let is_able =
            !self.draining && !self.leasing.is_revising && !self.ledger().leases().calendar().is_empty();
        if !is_able || self.leasing.watch.looked_at.replace(now) == Some(now) {
            return;
        }
        let (has_shrunk, leftovers, troubles) =
            (self.note_short_hosts(now), self.sweep(now), self.troubles(now));
        let (ledger, watch) = (self.planner.ledger(), &mut self.leasing.watch);
        let calendar = ledger.leases().calendar();
        let may_serve_queue = calendar.queue_length() > 0 && !ledger.is_no_looser_than(watch.queue_tried_at);
        let is_due = calendar.next_event().is_some_and(|at| at <= now);
        if !(is_due || may_serve_queue || has_shrunk || !troubles.is_empty() || !leftovers.is_empty()) {
            return;
        }
        watch.queue_tried_at = ledger.position();
        let ((), revision) = self.sit(|sitting| {
            sitting.revision.errands = leftovers;
            troubles.into_iter().for_each(|(number, trouble)| sitting.deal_with(number, trouble));
            sitting.act(|moment| moment.advance());
        });
        if !revision.is_idle() {
            self.append_revision(revision, None);
        }
    }

    /// Returns whether any host has been short for too long.
    fn note_short_hosts(&mut self, now: Seconds) -> bool {
        let (planner, watch) = (&self.planner, &mut self.leasing.watch);
        let is_short = |&id: &HostId| {
            let Some(booked) = planner.ledger().host(id).reserved() else { return false };
            let resources: Vec<Resource> = booked.resources().collect();
            let lacks = |(resource, room): (&Resource, Option<i64>)| {
                room.is_some_and(|it| it < booked.amount(resource))
            };
            !planner.ledger().host(id).closed
                && resources.iter().zip(planner.leasable(id, &resources)).any(lacks)
        };
        let short = planner.ledger().reserved_hosts().filter(is_short);
        watch.short_since =
            short.map(|id| (id, watch.short_since.get(&id).copied().unwrap_or(now))).collect();
        watch.short_since.keys().any(|&id| watch.has_shrunk(id, now))
    }

    /// Stops again the guests that have outlived their leases: a host may lose its queue, or come back
    /// after it was declared down.
    fn sweep(&mut self, now: Seconds) -> Vec<Errand> {
        let (ledger, watch) = (self.planner.ledger(), &mut self.leasing.watch);
        if now - watch.swept_at < PATIENCE {
            return Vec::new();
        }
        let (leases, before) = (ledger.leases(), std::mem::take(&mut watch.lingering));
        let underway: BTreeSet<_> = leases.errands().values().map(|errand| &errand.instance).collect();
        let mut errands = Vec::new();
        for host in ledger.known_ids().filter(|&id| !ledger.host(id).silent) {
            for guest in ledger.host(host).guests() {
                let Some(lease_id) = guest.details.as_ref().and_then(|details| details.lease_id.clone())
                else {
                    continue;
                };
                // A stranger of a lease that the ledger never knew may be all that is left of a lost journal.
                let is_over = leases.get(&lease_id).map_or(guest.claim.is_some(), |tenancy| {
                    let has_instances = leases.plan_of(tenancy).is_some_and(|plan| plan.hosts().is_some());
                    !has_instances || !tenancy.standing.instances.contains(&guest.id)
                });
                let (key, instance) = ((host, guest.id.clone()), guest.id.clone());
                if is_over && !underway.contains(&instance) {
                    errands.extend(before.contains(&key).then_some(Errand {
                        lease_id,
                        instance,
                        host,
                        deed: Deed::Stop,
                    }));
                    watch.lingering.insert(key);
                }
            }
        }
        watch.swept_at = now;
        errands
    }

    fn troubles(&self, now: Seconds) -> Vec<(LeaseId, Trouble)> {
        let (ledger, runner) = (self.ledger(), &self.leasing.runner);
        let leases = ledger.leases();
        let undelivered = leases
            .errands()
            .values()
            .filter(|it| it.deed == Deed::Start && runner.unreachable.contains_key(&it.host));
        let undelivered: BTreeMap<_, _> = undelivered.map(|errand| (&errand.instance, errand.host)).collect();
        let trouble = |plan: &Lease| {
            // A bequest was cut short.
            let Some(tenancy) = leases.id_of(plan.id).and_then(|id| leases.get(id)) else {
                return Some(Trouble::Lost(Failure::VmFailed));
            };
            let is_running = plan.current_run().is_some_and(|run| run.stage == Stage::Running);
            let unreached = || tenancy.standing.instances.iter().find_map(|id| undelivered.get(id).copied());
            let notice_from = now + Seconds::from(self.leasing.settings.notice_time);
            let ending =
                plan.planned_stop().filter(|&stop| is_running && (now + 1..=notice_from).contains(&stop));
            let is_new = |stop: &Seconds| tenancy.standing.warned_of != Some(*stop);
            (runner.unopened.contains(&tenancy.contract.id).then_some(Trouble::Unopened))
                .or_else(|| {
                    tenancy.unbuilt_on.or_else(unreached).filter(|_| is_running).map(Trouble::Unbuilt)
                })
                .or_else(|| trouble_with_guests(ledger, tenancy, plan))
                .or_else(|| ending.filter(is_new).map(Trouble::Ending))
                .or_else(|| trouble_with_hosts(ledger, tenancy, plan))
        };
        let live = leases.calendar().leases().filter(|plan| plan.ended.is_none());
        live.filter_map(|plan| Some((plan.id, trouble(plan)?))).collect()
    }
}

/// A lease that has lost only some of its instances goes on with the rest.
fn trouble_with_guests(ledger: &Ledger, tenancy: &Tenancy, plan: &Lease) -> Option<Trouble> {
    let hosts = plan.hosts().filter(|_| plan.current_run().is_none_or(|run| run.stage != Stage::Closing))?;
    let view = View { ledger, draft: &Draft::default() };
    let seats = || tenancy.standing.instances.iter().zip(hosts.iter().copied().map(host_id));
    let exists = |id: &Name| view.homes(id).next().is_some();
    if seats().any(|(id, host)| exists(id) && ledger.host(host).guest(id).is_none()) {
        // Its migration has failed, and it has no room where it lies.
        Some(Trouble::Lost(Failure::VmFailed))
    } else if seats().any(|(id, _)| exists(id)) {
        None
    } else if seats().any(|(_, host)| ledger.host(host).closed) {
        Some(Trouble::Lost(Failure::HostLost))
    } else {
        Some(Trouble::Deserted)
    }
}

fn trouble_with_hosts(ledger: &Ledger, tenancy: &Tenancy, plan: &Lease) -> Option<Trouble> {
    let planned =
        plan.runs.iter().filter(|run| run.stage == Stage::Planned).flat_map(|run| run.seating.hosts.iter());
    let mut new_hosts = planned.filter(|host| plan.hosts().is_none_or(|present| !present.contains(host)));
    if new_hosts.any(|&host| is_out_of_service(ledger, host_id(host))) {
        return Some(Trouble::Stranded);
    }
    (tenancy.standing.reason.as_deref() == Some(AT_RISK)).then_some(Trouble::NoLongerStranded)
}

fn is_out_of_service(ledger: &Ledger, id: HostId) -> bool {
    let host = ledger.host(id);
    // A new epoch closes every host, and each has its usual time to report again.
    let is_awaited = ledger.epoch() > 0 && ledger.tick() <= ledger.rules().service_down_time;
    let is_unfit = host.silent || host.is_disabled() || host.profile.forced_down;
    is_unfit && !(host.closed && is_awaited)
}

impl Sitting<'_> {
    /// Makes the transitions that are due, ahead of a call. Nothing starts on a host that is out of service.
    pub fn catch_up(&mut self) {
        let (ledger, now) = (self.ledger(), self.now);
        let is_stranded = |plan: &Lease| {
            let tenancy =
                self.rules.tenancy(plan.id).filter(|_| plan.runs.first().is_some_and(|run| run.begin <= now));
            tenancy.and_then(|tenancy| trouble_with_hosts(ledger, tenancy, plan)) == Some(Trouble::Stranded)
        };
        let stranded: Vec<_> =
            self.calendar.leases().filter(|plan| is_stranded(plan)).map(|plan| plan.id).collect();
        stranded.into_iter().for_each(|number| self.relocate(number));
        self.act(|moment| moment.catch_up());
    }

    fn deal_with(&mut self, number: LeaseId, trouble: Trouble) {
        match trouble {
            Trouble::Unbuilt(host) => self.start_elsewhere(number, host),
            Trouble::Unopened => self.fail(number, "no key of the leading worker opens its launch arguments"),
            Trouble::Lost(failure) => _ = self.act(|moment| moment.fail(number, failure)),
            Trouble::Deserted => _ = self.act(|moment| moment.end_early(number)),
            Trouble::Stranded => self.relocate(number),
            Trouble::NoLongerStranded => self.amend(number, |standing| standing.reason = None),
            Trouble::Ending(stop) => {
                self.amend(number, |standing| standing.warned_of = Some(stop));
                self.tell(number, HappeningKind::LeaseEnding, format!("it ends at {}", Moment(stop)));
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
        } else if self.rules.tenancy(number).is_some_and(|it| it.standing.reason.as_deref() != Some(AT_RISK))
        {
            self.explain(number, HappeningKind::LeaseAtRisk, AT_RISK);
        }
    }

    /// Fails a lease for a reason that the scheduler has no words for.
    fn fail(&mut self, number: LeaseId, reason: &str) {
        if self.act(|moment| moment.fail(number, Failure::VmFailed)).is_ok() {
            self.revision.news.pop();
            self.explain(number, HappeningKind::LeaseFailed, reason);
        }
    }

    /// Its instances start together or not at all, so all start again, under a new number. A lease
    /// with fixed times keeps its end.
    fn start_elsewhere(&mut self, number: LeaseId, host: HostId) {
        let (Some(tenancy), Some(plan)) = (self.rules.tenancy(number).cloned(), self.calendar.lease(number))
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

        let (mut standing, again) = (tenancy.standing, self.next_number());
        standing.number = again;
        standing.shunned.push(host);
        if standing.shunned.len() >= self.rules.planner.policy().max_attempts as usize {
            return;
        }
        let told = self.revision.news.len();
        self.rules.enter(Tenancy { standing, unbuilt_on: None, ..tenancy });
        if self.act(|moment| moment.submit(again, terms)).is_err() {
            self.rules.revised.remove(&again);
            return;
        }
        self.revision.news.drain(told.saturating_sub(1)..told);
        self.calendar.forget(number);
        self.explain(
            again,
            HappeningKind::LeaseMoved,
            "a host failed to build one of its instances, so all start again",
        );
    }
}
