//! Adds the leases of an export to a zone that has its own, and finds where the two cannot both be kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{CarriedLeases, GroupRule, LeaseRecord, Leases, Members, count_on, host_id, type_name};
use crate::ledger::calendar::{HORIZON, Lease, PendingWork, Supply};
use crate::ledger::fleet::Fleet;
use crate::ledger::{Carryover, Epoch, HostId, Ledger};
use crate::model::lease::{MAX_AMOUNT, Seconds};
use crate::model::{GroupPolicy, Name, Resource};

/// Promises that one host cannot keep together.
#[derive(Debug, Clone, PartialEq)]
pub struct Conflict {
    host: Name,
    /// `None` if it is a server group's rule that they break.
    short_of: Option<Resource>,
    /// Each with its name, if it has one.
    leases: BTreeSet<(Name, Option<Name>)>,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.short_of {
            Some(resource) => {
                write!(f, "host {:?} has too little {resource} for its instances and", self.host)?
            }
            None => write!(f, "on host {:?}, a server group's rule is broken by", self.host)?,
        }
        let described = self.leases.iter().map(|(id, name)| match name {
            Some(name) => format!("{name:?} ({id})"),
            None => id.to_string(),
        });
        let noun = if self.leases.len() == 1 { "lease" } else { "leases" };
        write!(f, " the {noun} {}", described.collect::<Vec<_>>().join(", "))
    }
}

impl Ledger {
    /// What the next epoch must get from an export, after this ledger's own carryovers.
    ///
    /// If this zone has a calendar, that stands, and the export's leases join it one by one. Of a lease that
    /// both have, the account that was revised last is kept.
    pub fn carryovers_of_import(&self, imported: &Ledger) -> Vec<Carryover> {
        if self.leases.revised_at == 0 {
            return imported.carryovers().collect();
        }
        let is_newer = imported.leases.revised_at > self.leases.revised_at;
        let is_wanted = |record: &LeaseRecord| is_newer || self.leases.get(&record.spec.id).is_none();
        let others = imported.carryovers().filter(|it| !matches!(it, Carryover::Leases { .. }));
        others.chain(imported.leases.carryovers_to_merge(&imported.fleet, is_wanted)).collect()
    }

    /// The conflicts from `now` on that importing a ledger would bring, and that neither has by itself.
    pub fn lease_conflicts(&self, imported: &Ledger, now: Seconds) -> Vec<Conflict> {
        let mut merged = Self::begin(&Epoch { number: 0, rules: imported.rules.clone() });
        for carryover in self.carryovers().chain(self.carryovers_of_import(imported)) {
            merged.inherit(&carryover);
        }
        let known = [self.conflicts(now), imported.conflicts(now)].concat();
        let is_known = |it: &Conflict| {
            let is_alike = |old: &&Conflict| (&old.host, &old.short_of) == (&it.host, &it.short_of);
            known.iter().filter(is_alike).any(|old| old.leases.is_superset(&it.leases))
        };
        merged.conflicts(now).into_iter().filter(|it| !is_known(it)).collect()
    }

    fn conflicts(&self, now: Seconds) -> Vec<Conflict> {
        let (mut calendar, resources) = (self.leases.calendar.clone(), self.leases.leased_resources());
        for id in self.leases.reserved_hosts() {
            let host = self.view().host(id);
            let room = |it| host.limit(it).map_or(MAX_AMOUNT, |limit| limit - host.used_without_end(it));
            let capacity = resources.iter().map(|it| (type_name(it), vec![room(it)])).collect();
            calendar.set_capacity(super::host_number(id), &capacity);
        }
        let mut found: BTreeMap<(HostId, Option<Resource>), BTreeSet<_>> = BTreeMap::new();
        for (id, record) in self.leases.live() {
            let plain = record.group().map(|group| self.plain_peers(&group)).unwrap_or_default();
            let members = self.group_rule(record).map(|rule| {
                let fellows = self.leases.live().filter(|(other, it)| {
                    *other != id && record.group().is_some_and(|group| it.is_in(&group))
                });
                Members {
                    rule,
                    plain: &plain,
                    leases: fellows.filter_map(|(_, it)| self.leases.plan_of(it)).collect(),
                }
            });
            for run in
                self.leases.plan_of(record).iter().flat_map(|plan| &plan.runs).filter(|run| run.end > now)
            {
                let window = run.begin.max(now)..run.end.min(HORIZON);
                for &host in BTreeSet::from_iter(run.seating.hosts.iter()) {
                    let is_short = |it: &&Resource| {
                        record.spec.request.size.amount(it) > 0
                            && calendar.table().free(host, &type_name(it), &window) < 0
                    };
                    let count = count_on(&run.seating.hosts, host);
                    let breaks_rule = members.as_ref().is_some_and(|it| it.room(host, &window, 0) < count);
                    let causes = resources.iter().filter(is_short).cloned().map(Some);
                    for short_of in causes.chain(breaks_rule.then_some(None)) {
                        found
                            .entry((host_id(host), short_of))
                            .or_default()
                            .insert((id.clone(), record.status.name.clone()));
                    }
                }
            }
        }
        let conflict =
            |((host, short_of), leases)| Conflict { host: self.host(host).name.clone(), short_of, leases };
        found.into_iter().map(conflict).collect()
    }

    fn group_rule(&self, record: &LeaseRecord) -> Option<GroupRule> {
        match record.spec.request.group.as_ref()?.policy? {
            GroupPolicy::Affinity => Some(GroupRule::Together),
            GroupPolicy::AntiAffinity { max_server_per_host } => Some(GroupRule::Apart(max_server_per_host)),
            GroupPolicy::SoftAffinity | GroupPolicy::SoftAntiAffinity => None,
        }
    }
}

impl Leases {
    fn carryovers_to_merge(&self, fleet: &Fleet, is_wanted: impl Fn(&LeaseRecord) -> bool) -> Vec<Carryover> {
        let with_plan = |carried: CarriedLeases| {
            let CarriedLeases::Lease { lease_record, carried_guests, host_commands } = carried else {
                return None;
            };
            let plan = Box::new(self.plan_of(&lease_record).filter(|_| is_wanted(&lease_record))?.clone());
            let planned_at = self.calendar.now();
            self.carryover(
                CarriedLeases::Merged { plan, planned_at, lease_record, carried_guests, host_commands },
                fleet,
            )
        };
        let mut leases = self.carried_leases(fleet);
        // They join the queue in the order that they had.
        leases.sort_by_key(|carried| match carried {
            CarriedLeases::Lease { lease_record, .. } => self.plan_of(lease_record).map(|plan| plan.order),
            _ => None,
        });
        leases.into_iter().filter_map(with_plan).collect()
    }

    /// Enters a plan from another calendar under a new number, in place of any that its lease has here.
    /// Returns false if the plan is damaged.
    pub(in crate::ledger) fn merge_plan(
        &mut self,
        mut plan: Lease,
        planned_at: Seconds,
        record: &mut LeaseRecord,
        fleet: &mut Fleet,
    ) -> bool {
        // Its image's transfer stays behind, so its hosts fetch the image as they build.
        (plan.id, plan.order, plan.supply) =
            (self.calendar.version() + 1, self.calendar.version(), Supply::Complete);
        record.status.number = plan.id;
        let old = self.get(&record.spec.id).map(|old| old.status.number);
        let hosts: BTreeSet<_> = old
            .and_then(|old| self.calendar.lease(old))
            .into_iter()
            .chain([&plan])
            .flat_map(Lease::named_hosts)
            .collect();
        // The time since the export then counts as a jump, so what is overdue gets its grace period.
        let now =
            if plan.ended.is_some() { self.calendar.now() } else { planned_at.min(self.calendar.now()) };
        if !self.calendar.replace_lease(old, plan, now) {
            return false;
        }
        self.calendar.set_pending_work(PendingWork::Replan);
        self.remove(&record.spec.id);
        self.host_commands.retain(|_, command| command.lease_id != record.spec.id);
        self.copy_peaks(hosts.into_iter().map(host_id), fleet);
        true
    }
}
