//! One run of the scheduler on the ledger's calendar, and the revision that would make it real.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Builder;

use super::rules::Rules;
use super::{LeaseSettings, Leases, capacities};
use crate::lease::{Moment, Scheduler};
use crate::ledger::calendar::{Calendar, Lease, Mark, PendingWork};
use crate::ledger::leases::{Grace, LeaseEvent, LeaseRecord, LeaseStatus, Revision, host_id};
use crate::ledger::{EventKind, HostId, Ledger};
use crate::model::lease::{LeaseId, Seconds};
use crate::model::{Name, RequestKey};
use crate::plan::ClusterView;

/// How many leases can still be asked about after they have ended.
const ENDED_KEPT: usize = 1000;

pub struct Transaction<'a> {
    pub now: Seconds,
    pub settings: &'a LeaseSettings,
    pub rules: Rules<'a>,
    pub calendar: &'a mut Calendar,
    pub revision: Revision,
    scheduler: &'a Scheduler,
    /// The instances that this transaction has started.
    pub started: BTreeSet<Name>,
    /// The grace that each lease gets if it ends now, because a jump may have brought its end forward.
    pub overtaken: BTreeMap<LeaseId, Grace>,
}

/// The id that this text always leads to.
pub fn derived_id(text: &str) -> Name {
    Builder::from_random_bytes(RequestKey::of(text.as_bytes()).as_u128().to_be_bytes())
        .into_uuid()
        .to_string()
        .into()
}

impl<'a> Transaction<'a> {
    /// The calendar has the capacity of each host but the `stale` ones. Without that list, it has none.
    pub fn new(
        view: ClusterView<'a>,
        leases: &'a Leases,
        calendar: &'a mut Calendar,
        stale: Option<&[HostId]>,
        now: Seconds,
    ) -> Self {
        let now = now.max(calendar.now());
        capacities::measure(calendar, stale, view, &leases.monitor, now);
        let (after, planned_at) = (view.ledger().leases().revised_at(), view.ledger().position());
        let revision = Revision { after, planned_at, ..Revision::default() };
        let (settings, scheduler) = (&leases.settings, &leases.scheduler);
        Self {
            now,
            settings,
            rules: Rules::new(view, now),
            calendar,
            revision,
            scheduler,
            started: BTreeSet::new(),
            overtaken: BTreeMap::new(),
        }
    }

    pub fn ledger(&self) -> &'a Ledger {
        self.rules.view.ledger()
    }

    /// The earliest time for which anything can be planned.
    pub fn soonest(&self) -> Seconds {
        self.now + self.settings.non_schedulable_interval
    }

    /// Has the scheduler do something, and notes what that asks of hosts and tells owners.
    pub fn act<T>(&mut self, work: impl FnOnce(&mut Moment) -> T) -> T {
        let mut moment = self.scheduler.at(self.now, self.calendar, &self.rules);
        let found = work(&mut moment);
        moment.finish().into_iter().for_each(|step| _ = self.follow(step));
        found
    }

    /// The scheduler does not watch capacities, so it is asked to plan again if that would bring a
    /// booking forward. Asking every time would fill the journal with plans that are unchanged.
    pub fn use_new_room(&mut self) {
        let before: Vec<_> = self.calendar.booked().map(|entry| entry.lease.clone()).collect();
        let mark = self.calendar.mark();
        self.calendar.set_pending_work(PendingWork::Replan);
        self.scheduler.at(self.now, self.calendar, &self.rules).catch_up();
        let begin = |plan: &Lease| plan.runs.first().map(|run| run.begin);
        let gains = before.iter().any(|old| self.calendar.lease(old.id).and_then(begin) < begin(old));
        self.calendar.roll_back(mark);
        if gains {
            self.calendar.set_pending_work(PendingWork::Replan);
        }
    }

    /// A number that the calendar has no lease under, and that none has had in this transaction.
    pub fn next_number(&self) -> LeaseId {
        self.calendar.version() + 1
    }

    pub fn amend(&mut self, number: LeaseId, change: impl FnOnce(&mut LeaseStatus)) {
        if let Some(mut record) = self.rules.lease_record(number).cloned() {
            change(&mut record.status);
            self.rules.revised.insert(number, record);
        }
    }

    pub fn tell(&mut self, number: LeaseId, kind: EventKind, reason: impl Into<String>) {
        let lease_id = self.rules.lease_record(number).map(|record| record.spec.id.clone());
        self.revision.news.extend(lease_id.map(|lease_id| LeaseEvent {
            lease_id,
            kind,
            reason: reason.into(),
        }));
    }

    /// Tells the owner, and keeps the reason for whoever asks later.
    pub fn explain(&mut self, number: LeaseId, kind: EventKind, reason: &str) {
        let is_at_risk = kind == EventKind::LeaseAtRisk;
        self.amend(number, |status| (status.reason, status.is_at_risk) = (Some(reason.into()), is_at_risk));
        self.tell(number, kind, reason);
    }

    pub fn close(mut self, mark: &Mark) -> Revision {
        let ledger = self.ledger();
        if self.rules.revised.values().any(LeaseRecord::has_ended) {
            self.forget_oldest();
        }
        let changes = self.calendar.changes_since(mark);
        changes.leases().filter_map(|(_, plan)| plan).for_each(|plan| self.tell_hosts_of_end(plan));
        let planned = || changes.leases().filter_map(|(_, plan)| plan).filter(|plan| !plan.runs.is_empty());
        let mut groups = BTreeMap::new();
        for plan in planned() {
            let Some(group) = self.rules.lease_record(plan.id).and_then(LeaseRecord::group) else { continue };
            // Leases that were booked under different policies have no one rule for the fold to check.
            let rule = self.rules.group_rule(plan.id);
            groups.entry(group.clone()).or_insert(rule).take_if(|first| Some(*first) != rule);
        }
        let quotas: BTreeMap<_, _> = planned().filter_map(|plan| self.rules.quota(plan.id)).collect();
        let quotas = quotas.into_iter().map(|(project, quota)| (project.clone(), quota)).collect();
        let hosts: BTreeSet<_> = planned().flat_map(|plan| plan.named_hosts()).map(host_id).collect();
        // Of two accounts of one lease, that under the later number stands.
        let statuses: BTreeMap<_, _> =
            self.rules.revised.values().map(|it| (it.spec.id.clone(), it.status.clone())).collect();
        let claimed: Vec<_> = self.revision.host_commands.iter().filter_map(|it| it.claimed_host()).collect();
        // A revision that could never hold would be planned again for ever.
        let heeds_host_down =
            !claimed.is_empty() && !claimed.iter().any(|&id| ledger.host(id).is_declared_down());
        Revision {
            heeds_host_down,
            peers: groups.keys().map(|group| (group.clone(), ledger.plain_peers(group))).collect(),
            group_rules: groups.into_iter().filter_map(|(group, rule)| Some((group, rule?))).collect(),
            shared_disks: hosts.into_iter().filter(|&id| self.rules.view.host(id).shares_disk()).collect(),
            quotas,
            statuses: statuses.into_iter().collect(),
            changes: Some(changes).filter(|changes| !changes.is_empty()),
            ..self.revision
        }
    }

    fn forget_oldest(&mut self) {
        let signed = self.revision.signed.as_ref().map(|(spec, _)| spec.id.clone());
        let others = self.ledger().leases().all().iter().filter(|(id, _)| signed.as_ref() != Some(id));
        let others = others.filter(|(_, it)| it.status.grace.is_none());
        let mut ended: Vec<_> =
            others.filter_map(|(id, it)| Some((it.status.ended_at?, it.status.number, id))).collect();
        ended.sort_unstable();
        for &(_, number, id) in ended.iter().rev().skip(ENDED_KEPT) {
            self.calendar.forget(number);
            self.revision.forgotten.push(id.clone());
        }
    }
}
