//! One run of the scheduler on the ledger's calendar, and the revision that would make it real.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Builder;

use super::rules::Rules;
use super::{LeaseSettings, Leasing};
use crate::lease::{Action, Moment, Scheduler, Step};
use crate::ledger::calendar::{Calendar, Cargo, Mark};
use crate::ledger::fit::STANDARD;
use crate::ledger::leases::{
    Deed, Errand, News, Revision, Standing, Tenancy, host_id, host_number, type_name,
};
use crate::ledger::{Draft, HappeningKind, HostId, Ledger, View};
use crate::model::lease::{Amounts, Fate, HostNumber, LeaseId, MAX_AMOUNT, Seconds};
use crate::model::{COMPUTE, Name, RequestKey, Resource};
use crate::plan::Planner;
use crate::wire::lease;
use crate::worker::Worker;

/// How many leases can still be asked about after they have ended.
const ENDED_KEPT: usize = 1000;

pub struct Sitting<'a> {
    pub now: Seconds,
    pub settings: &'a LeaseSettings,
    pub rules: Rules<'a>,
    pub calendar: &'a mut Calendar,
    pub revision: Revision,
    scheduler: &'a Scheduler,
    /// The instances that it has started.
    started: BTreeSet<Name>,
}

impl Worker {
    /// Lets `work` change the leases, and leaves the ledger as it was.
    pub(super) fn sit<T>(&mut self, work: impl FnOnce(&mut Sitting) -> T) -> (T, Revision) {
        let now = self.time_of_day();
        let mut calendar = std::mem::take(self.planner.ledger_mut().calendar_mut());
        let mark = calendar.mark();
        let mut sitting = Sitting::new(&self.planner, &self.leasing, &mut calendar, now);
        let found = work(&mut sitting);
        let revision = sitting.close(&mark);
        calendar.roll_back(mark);
        *self.planner.ledger_mut().calendar_mut() = calendar;
        (found, revision)
    }
}

/// The id that this text always leads to.
pub fn derived_id(text: &str) -> Name {
    Builder::from_random_bytes(RequestKey::of(text.as_bytes()).as_u128().to_be_bytes())
        .into_uuid()
        .to_string()
        .into()
}

impl<'a> Sitting<'a> {
    pub fn new(planner: &'a Planner, leasing: &'a Leasing, calendar: &'a mut Calendar, now: Seconds) -> Self {
        for id in (0..planner.ledger().hosts().len()).map(HostId::from_index) {
            calendar.set_capacity(host_number(id), &capacity(planner, id, leasing.watch.has_shrunk(id, now)));
        }
        let revision = Revision { after: planner.ledger().leases().revised_at(), ..Revision::default() };
        let (settings, scheduler) = (&leasing.settings, &leasing.scheduler);
        Self {
            now,
            settings,
            rules: Rules::new(planner),
            calendar,
            revision,
            scheduler,
            started: BTreeSet::new(),
        }
    }

    pub fn ledger(&self) -> &'a Ledger {
        self.rules.planner.ledger()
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

    /// A number that the calendar has no lease under, and that none has had in this sitting.
    pub fn next_number(&self) -> LeaseId {
        self.calendar.version() + 1
    }

    pub fn amend(&mut self, number: LeaseId, change: impl FnOnce(&mut Standing)) {
        if let Some(mut tenancy) = self.rules.tenancy(number).cloned() {
            change(&mut tenancy.standing);
            self.rules.revised.insert(number, tenancy);
        }
    }

    pub fn tell(&mut self, number: LeaseId, kind: HappeningKind, reason: impl Into<String>) {
        let lease_id = self.rules.tenancy(number).map(|tenancy| tenancy.contract.id.clone());
        self.revision.news.extend(lease_id.map(|lease_id| News { lease_id, kind, reason: reason.into() }));
    }

    /// Tells the owner, and keeps the reason for whoever asks later.
    pub fn explain(&mut self, number: LeaseId, kind: HappeningKind, reason: &str) {
        self.amend(number, |standing| standing.reason = Some(reason.into()));
        self.tell(number, kind, reason);
    }

    /// `None` if the lease has no owner to tell.
    fn follow(&mut self, Step { at, lease: number, action }: Step) -> Option<()> {
        use HappeningKind::*;
        let until = |time| format!("it runs until {}", lease::Moment(time));
        if matches!(action, Action::Start { .. }) {
            self.name_instances(number)?;
        }
        let tenancy = self.rules.tenancy(number)?.clone();
        match action {
            Action::FetchImage { hosts, shared: false, .. } => {
                let lease_id = &tenancy.contract.id;
                let fetch = |host| Errand {
                    lease_id: lease_id.clone(),
                    instance: Name::default(),
                    host,
                    deed: Deed::Fetch,
                };
                self.revision.errands.extend(BTreeSet::from_iter(hosts).into_iter().map(host_id).map(fetch));
            }
            Action::Start { hosts, until: stop } => {
                self.send(&tenancy, &hosts, Deed::Start);
                self.tell(number, LeaseStarted, until(stop));
            }
            Action::Suspend { hosts, .. } => {
                self.send(&tenancy, &hosts, Deed::Suspend);
                self.tell(number, LeaseSuspended, "another lease needs its room");
            }
            Action::Resume { hosts, .. } => self.send(&tenancy, &hosts, Deed::Resume),
            Action::Resumed { until: stop, .. } => self.tell(number, LeaseResumed, until(stop)),
            Action::Migrate { cargo: Cargo::Memory, moves, .. } => {
                for it in moves {
                    let (lease_id, instance) = (
                        tenancy.contract.id.clone(),
                        tenancy.standing.instances.get(it.vm as usize)?.clone(),
                    );
                    let (host, deed) = (host_id(it.from), Deed::MigrateTo(host_id(it.to)));
                    self.revision.errands.push(Errand { lease_id, instance, host, deed });
                }
            }
            Action::Stop { hosts, .. } => self.stop(&tenancy, &hosts),
            Action::Kill { hosts } => {
                self.stop(&tenancy, &hosts);
                if self.calendar.lease(number)?.ended.is_none() {
                    self.explain(
                        number,
                        LeaseRequeued,
                        "its instances were destroyed, and it is to start again",
                    );
                }
            }
            Action::Moved { start, .. } => {
                self.explain(
                    number,
                    LeaseMoved,
                    &format!("it has other hosts, from {}", lease::Moment(start)),
                );
            }
            Action::End(fate) => {
                self.amend(number, |standing| (standing.ended_at, standing.reason) = (Some(at), None));
                match fate {
                    Fate::Failed(failure) => self.explain(number, LeaseFailed, &failure.to_string()),
                    Fate::Cancelled => self.tell(number, LeaseEnded, "it was cancelled"),
                    _ => self.tell(number, LeaseEnded, "it is done"),
                }
            }
            // A disk travels with its guest.
            Action::FetchImage { .. } | Action::Migrate { .. } | Action::Suspended => {}
        }
        Some(())
    }

    /// The first start uses the caller's ids, unless they have been taken since.
    fn name_instances(&mut self, number: LeaseId) -> Option<()> {
        let Tenancy { contract, standing, .. } = self.rules.tenancy(number)?.clone();
        let view = View { ledger: self.ledger(), draft: &Draft::default() };
        let mut instances = standing.instances;
        for (index, id) in instances.iter_mut().enumerate() {
            let mut is_used = standing.starts > 0;
            while std::mem::take(&mut is_used)
                || view.homes(id).next().is_some()
                || !self.started.insert(id.clone())
            {
                *id = derived_id(&format!("{} {index} {id}", contract.id));
            }
        }
        self.amend(number, |it| {
            (it.instances, it.starts, it.reason) = (instances, it.starts.saturating_add(1), None)
        });
        Some(())
    }

    fn send(&mut self, tenancy: &Tenancy, hosts: &[HostNumber], deed: Deed) {
        for (instance, &host) in tenancy.standing.instances.iter().zip(hosts) {
            let (lease_id, instance) = (tenancy.contract.id.clone(), instance.clone());
            self.revision.errands.push(Errand { lease_id, instance, host: host_id(host), deed });
        }
    }

    /// A guest whose migration has not ended, or has failed, is not only where the calendar has it.
    fn stop(&mut self, tenancy: &Tenancy, hosts: &[HostNumber]) {
        let view = View { ledger: self.ledger(), draft: &Draft::default() };
        for (instance, &planned) in tenancy.standing.instances.iter().zip(hosts) {
            for host in BTreeSet::from_iter(view.homes(instance).chain([host_id(planned)])) {
                let (lease_id, instance) = (tenancy.contract.id.clone(), instance.clone());
                self.revision.errands.push(Errand { lease_id, instance, host, deed: Deed::Stop });
            }
        }
    }

    fn close(mut self, mark: &Mark) -> Revision {
        let ledger = self.ledger();
        if self.rules.revised.values().any(Tenancy::has_ended) {
            self.forget_oldest();
        }
        let changes = self.calendar.changes_since(mark);
        let planned = || changes.leases().filter_map(|(_, plan)| plan).filter(|plan| !plan.runs.is_empty());
        let groups: BTreeSet<_> = planned().filter_map(|plan| self.rules.tenancy(plan.id)?.group()).collect();
        let hosts: BTreeSet<_> = planned().flat_map(|plan| plan.named_hosts()).map(host_id).collect();
        // Of two accounts of one lease, that under the later number stands.
        let standings: BTreeMap<_, _> =
            self.rules.revised.values().map(|it| (it.contract.id.clone(), it.standing.clone())).collect();
        Revision {
            peers: groups.into_iter().map(|group| (group.clone(), ledger.plain_peers(group))).collect(),
            shared_disks: hosts.into_iter().filter(|&id| self.rules.planner.host(id).shares_disk()).collect(),
            standings: standings.into_iter().collect(),
            changes: Some(changes).filter(|changes| !changes.is_empty()),
            ..self.revision
        }
    }

    fn forget_oldest(&mut self) {
        let signed = self.revision.signed.as_ref().map(|(contract, _)| contract.id.clone());
        let others = self.ledger().leases().all().iter().filter(|(id, _)| signed.as_ref() != Some(id));
        let mut ended: Vec<_> =
            others.filter_map(|(id, it)| Some((it.standing.ended_at?, it.standing.number, id))).collect();
        ended.sort_unstable();
        for &(_, number, id) in ended.iter().rev().skip(ENDED_KEPT) {
            self.calendar.forget(number);
            self.revision.forgotten.push(id.clone());
        }
    }
}

/// What the calendar may plan on a host.
///
/// A report may count a guest for a moment after it has gone, and no reservation must be moved or
/// failed for that. So a host has room for what is booked on it, unless it `has_shrunk` for a while.
fn capacity(planner: &Planner, id: HostId, has_shrunk: bool) -> Amounts {
    let host = planner.ledger().host(id);
    let booked = host.reserved().filter(|_| !has_shrunk).cloned().unwrap_or_default();
    let custom = host.readings.custom.keys().chain(booked.custom.keys()).cloned().map(Resource::Custom);
    let resources: Vec<Resource> = STANDARD.into_iter().chain(custom).collect();
    let leasable = if *host.topic == *COMPUTE {
        planner.leasable(id, &resources)
    } else {
        vec![Some(0); resources.len()]
    };
    let amount = |(resource, leasable): (&Resource, Option<i64>)| {
        (type_name(resource), vec![leasable.unwrap_or(MAX_AMOUNT).max(booked.amount(resource))])
    };
    resources.iter().zip(leasable).map(amount).collect()
}
