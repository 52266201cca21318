//! Tells the scheduler where the filters and the server groups let each lease go, and when its quota does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use crate::lease::{HostRules, OverQuota};
use crate::ledger::calendar::{Calendar, Lease};
use crate::ledger::leases::{GroupRule, LeaseRecord, Members, count_on, host_id, peak_within};
use crate::ledger::{Peers, Quota, Usage};
use crate::model::lease::{HostNumber, Kind, LeaseId, Seconds};
use crate::model::{GroupKey, Name, Request, Resources};
use crate::plan::{Admitted, ClusterView, LeaseRules};

/// An eviction takes this much longer than its notice, at best.
const DELETE_S: Seconds = 3;

/// The leases as a transaction has left them so far, and what it has worked out about each.
pub struct Rules<'a> {
    pub view: ClusterView<'a>,
    /// The first time for which spot instances can still be made to leave.
    pub soonest_after_eviction: Seconds,
    /// Those that it has changed, by their numbers.
    pub revised: BTreeMap<LeaseId, LeaseRecord>,
    by_lease: RefCell<HashMap<LeaseId, Rc<Verdicts>>>,
    /// A long queue has few kinds of request.
    by_class: RefCell<HashMap<String, Rc<Admitted>>>,
    by_project: RefCell<HashMap<Name, Rc<ProjectUsage>>>,
}

struct ProjectUsage {
    plain: Usage,
    /// What each of its leases uses while it runs.
    leases: Vec<(LeaseId, Usage)>,
}

struct Verdicts {
    admitted: Rc<Admitted>,
    spec: LeaseRules,
    /// The members of its server group that are no leases'.
    plain: Peers,
    /// The other leases of its server group.
    fellows: Vec<LeaseId>,
}

impl<'a> Rules<'a> {
    pub fn new(view: ClusterView<'a>, now: Seconds) -> Self {
        let soonest_after_eviction =
            now + Seconds::from(view.ledger().rules().preemption_notice_time) + DELETE_S;
        let (revised, by_lease, by_class, by_project) = Default::default();
        Self { view, soonest_after_eviction, revised, by_lease, by_class, by_project }
    }

    pub fn lease_record(&self, number: LeaseId) -> Option<&LeaseRecord> {
        let leases = self.view.ledger().leases();
        self.revised.get(&number).or_else(|| leases.get(leases.id_of(number)?))
    }

    pub fn enter(&mut self, record: LeaseRecord) {
        self.by_lease.get_mut().clear();
        self.by_project.get_mut().clear();
        self.revised.insert(record.status.number, record);
    }

    pub fn admit(&self, request: &Request) -> Rc<Admitted> {
        let (instances, reservation_id, labels, numbers) = Default::default();
        let class = Request { instances, reservation_id, labels, numbers, ..request.clone() };
        let key = serde_json::to_string(&class).expect("a request is plain JSON");
        let admit = || Rc::new(self.view.admit(request, self.plain_members(request)));
        self.by_class.borrow_mut().entry(key).or_insert_with(admit).clone()
    }

    /// The rule of its server group that a lease is planned under.
    pub fn group_rule(&self, number: LeaseId) -> Option<GroupRule> {
        self.verdicts(self.lease_record(number)?).admitted.group_rule
    }

    fn plain_members(&self, request: &Request) -> Peers {
        request.group.as_ref().map(|group| self.view.ledger().peers_of_leases(group)).unwrap_or_default()
    }

    fn verdicts(&self, record: &LeaseRecord) -> Rc<Verdicts> {
        let number = record.status.number;
        let work_out = || {
            let fellows = record.group().into_iter().flat_map(|group| self.members(group));
            let fellows = fellows.filter(|&other| other != number).collect();
            let spec = self.view.lease_rules(record);
            let (admitted, plain) = (self.admit(&spec.request), self.plain_members(&spec.request));
            Rc::new(Verdicts { admitted, spec, plain, fellows })
        };
        self.by_lease.borrow_mut().entry(number).or_insert_with(work_out).clone()
    }

    fn members(&self, group: GroupKey) -> impl Iterator<Item = LeaseId> {
        self.records().filter(move |record| record.is_in(&group)).map(|record| record.status.number)
    }

    /// The leases that have not ended, and those that the transaction has changed.
    fn records(&self) -> impl Iterator<Item = &LeaseRecord> {
        let known = self.view.ledger().leases().live().map(|(_, record)| record);
        known.filter(|it| !self.revised.contains_key(&it.status.number)).chain(self.revised.values())
    }

    /// A lease's project and its limits, if it has any.
    pub fn quota(&self, number: LeaseId) -> Option<(&Name, Quota)> {
        let request = &self.lease_record(number)?.spec.request;
        request.project_id.as_ref().zip(self.view.quota_of(request))
    }

    /// For a host with spot instances, what other leases hold of it, and the size of this one's instances.
    fn held_beside(
        &self,
        calendar: &Calendar,
        lease: &Lease,
        host: HostNumber,
        window: &Range<Seconds>,
    ) -> Option<(Resources, &Resources)> {
        if !self.view.ledger().spot_hosts().contains(&host_id(host)) {
            return None;
        }
        let size = &self.lease_record(lease.id)?.spec.request.size;
        Some((peak_within(calendar, host_id(host), &size.resources().collect::<Vec<_>>(), window), size))
    }

    fn usage(&self, project: &Name) -> Rc<ProjectUsage> {
        let work_out = || {
            let usages = self.records().filter_map(|it| Some((it.status.number, it.spec.usage()?)));
            let own = usages.filter(|(_, (owner, _))| *owner == project);
            let leases = own.map(|(number, (_, usage))| (number, usage)).collect();
            Rc::new(ProjectUsage { plain: self.view.plain_usage(project), leases })
        };
        self.by_project.borrow_mut().entry(project.clone()).or_insert_with(work_out).clone()
    }
}

impl HostRules for Rules<'_> {
    fn most_vms(&self, calendar: &Calendar, lease: &Lease, host: HostNumber, window: &Range<Seconds>) -> u32 {
        let Some(record) =
            self.lease_record(lease.id).filter(|it| !it.status.shunned.contains(&host_id(host)))
        else {
            return 0;
        };
        let Verdicts { admitted, spec, plain, fellows } = &*self.verdicts(record);
        // Its instances may go on where they are, though the host takes no new ones.
        let settled = lease.hosts().map_or(0, |hosts| count_on(hosts, host));
        let admitted_here =
            if record.status.is_pinned { 0 } else { admitted.most_on(self.view, host_id(host)) };
        let most = admitted_here.max(settled);
        let needs_check = settled > 0 || (most > 0 && spec.has_ties());
        if needs_check && self.view.objection(spec, host_id(host), settled > 0).is_some() {
            return 0;
        }
        let Some(rule) = admitted.group_rule.filter(|_| most > 0) else { return most };
        let leases = fellows.iter().filter_map(|&number| calendar.lease(number)).collect();
        let members = Members { rule, plain, leases };
        match rule {
            // If it had two hosts in turn, a plain member could join it on the one that it leaves.
            GroupRule::Together if !lease.is_only_on(host) => 0,
            GroupRule::Together => most.min(members.room(host, window, settled)),
            GroupRule::Apart(_) => most.min(members.room_beside_suspended(host, window, settled)),
        }
    }

    fn room_beside_spot(
        &self,
        calendar: &Calendar,
        lease: &Lease,
        host: HostNumber,
        window: &Range<Seconds>,
    ) -> u32 {
        self.held_beside(calendar, lease, host, window)
            .map_or(u32::MAX, |(held, size)| self.view.room_beside_spot(host_id(host), &held, size))
    }

    fn may_evict(&self, lease: &Lease, start: Seconds) -> bool {
        lease.terms.kind() != Kind::BestEffort && start >= self.soonest_after_eviction
    }

    fn eviction_rank(
        &self,
        calendar: &Calendar,
        lease: &Lease,
        host: HostNumber,
        window: &Range<Seconds>,
        vms: u32,
    ) -> (u32, i32) {
        let price = self.held_beside(calendar, lease, host, window).and_then(|(mut held, size)| {
            held.add(size, vms.into());
            self.view.price_for_leases(host_id(host), &held)
        });
        price.map_or((u32::MAX, 0), |price| (price.victims, price.highest_priority.unwrap_or(i32::MIN)))
    }

    fn cheapest_evictions(
        &self,
        calendar: &Calendar,
        lease: &Lease,
        hosts: &[(HostNumber, Range<u32>)],
        window: &Range<Seconds>,
        count: usize,
    ) -> BTreeMap<HostNumber, u32> {
        let Some(size) = self.lease_record(lease.id).map(|it| &it.spec.request.size) else {
            return BTreeMap::new();
        };
        let filled = hosts.iter().map(|(host, vms)| {
            let mut held =
                self.held_beside(calendar, lease, *host, window).map(|it| it.0).unwrap_or_default();
            held.add(size, vms.start.into());
            (host_id(*host), held, vms.end - vms.start)
        });
        let shares = self.view.evictions_for_lease(filled, size, count);
        shares.into_iter().map(|(at, share)| (hosts[at].0, share as u32)).collect()
    }

    fn soonest_after_eviction(&self) -> Seconds {
        self.soonest_after_eviction
    }

    fn over_quota(&self, calendar: &Calendar, lease: &Lease) -> OverQuota {
        let Some((record, (project, quota))) = self.lease_record(lease.id).zip(self.quota(lease.id)) else {
            return OverQuota::default();
        };
        let ProjectUsage { plain, leases } = &*self.usage(project);
        let others = leases.iter().filter(|(number, _)| *number != lease.id);
        let others = others.filter_map(|&(number, usage)| Some((calendar.lease(number)?, usage)));
        OverQuota(self.view.ledger().leases().times_over_quota(&record.spec, quota, *plain, others))
    }

    fn needs_one_host(&self, lease: &Lease) -> bool {
        self.group_rule(lease.id) == Some(GroupRule::Together)
    }
}
