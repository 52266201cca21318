//! Tells the scheduler where the filters and the server groups let each lease go.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use crate::lease::HostRules;
use crate::ledger::calendar::{Calendar, Lease};
use crate::ledger::leases::{Tenancy, host_id};
use crate::model::lease::{HostNumber, LeaseId, Seconds};
use crate::model::{Name, Request};
use crate::plan::{Admitted, Planner};

/// The leases as a sitting has left them so far, and what it has worked out about each.
pub struct Rules<'a> {
    pub planner: &'a Planner,
    /// Those that it has changed, by their numbers.
    pub revised: BTreeMap<LeaseId, Tenancy>,
    by_lease: RefCell<HashMap<LeaseId, Rc<Verdicts>>>,
    /// A long queue has few kinds of request.
    by_class: RefCell<HashMap<String, Rc<Admitted>>>,
}

struct Verdicts {
    admitted: Rc<Admitted>,
    /// The other leases of its server group.
    fellows: Vec<LeaseId>,
}

impl<'a> Rules<'a> {
    pub fn new(planner: &'a Planner) -> Self {
        Self { planner, revised: BTreeMap::new(), by_lease: RefCell::default(), by_class: RefCell::default() }
    }

    pub fn tenancy(&self, number: LeaseId) -> Option<&Tenancy> {
        let leases = self.planner.ledger().leases();
        self.revised.get(&number).or_else(|| leases.get(leases.id_of(number)?))
    }

    pub fn enter(&mut self, tenancy: Tenancy) {
        self.by_lease.get_mut().clear();
        self.revised.insert(tenancy.standing.number, tenancy);
    }

    pub fn admit(&self, request: &Request) -> Rc<Admitted> {
        let class = Request { instances: Vec::new(), booking: None, reservation_id: None, ..request.clone() };
        let key = serde_json::to_string(&class).expect("a request is plain JSON");
        let admit = || {
            let peers = request.group.as_ref().map(|group| self.planner.ledger().peers_of_leases(group));
            Rc::new(self.planner.admit(request, &peers.unwrap_or_default()))
        };
        self.by_class.borrow_mut().entry(key).or_insert_with(admit).clone()
    }

    fn verdicts(&self, tenancy: &Tenancy) -> Rc<Verdicts> {
        let number = tenancy.standing.number;
        let work_out = || {
            let fellows = tenancy.group().into_iter().flat_map(|group| self.members(group));
            let fellows = fellows.filter(|&other| other != number).collect();
            Rc::new(Verdicts { admitted: self.admit(&tenancy.contract.request), fellows })
        };
        self.by_lease.borrow_mut().entry(number).or_insert_with(work_out).clone()
    }

    fn members(&self, group: &Name) -> impl Iterator<Item = LeaseId> {
        let known = self.planner.ledger().leases().live().map(|(_, tenancy)| tenancy);
        let all =
            known.filter(|it| !self.revised.contains_key(&it.standing.number)).chain(self.revised.values());
        all.filter(move |tenancy| tenancy.group() == Some(group)).map(|tenancy| tenancy.standing.number)
    }
}

impl HostRules for Rules<'_> {
    fn most_vms(&self, calendar: &Calendar, lease: &Lease, host: HostNumber, window: &Range<Seconds>) -> u32 {
        let Some(tenancy) = self.tenancy(lease.id).filter(|it| !it.standing.shunned.contains(&host_id(host)))
        else {
            return 0;
        };
        let Verdicts { admitted, fellows } = &*self.verdicts(tenancy);
        let here = |hosts: &[HostNumber]| hosts.iter().filter(|&&it| it == host).count() as u32;
        let fellows = || fellows.iter().filter_map(|&number| calendar.lease(number));
        let mut most = admitted.most.get(host as usize).copied().unwrap_or(0);
        if admitted.is_apart {
            for fellow in fellows() {
                let runs =
                    fellow.runs.iter().filter(|run| run.overlaps(window)).map(|run| &run.seating.hosts);
                // Instances that exist may be suspended, and must then be able to resume where they lie.
                let is_there = |_: &_| fellow.planned_stop().is_none_or(|stop| stop > window.start);
                most = most.saturating_sub(
                    runs.chain(fellow.hosts().filter(is_there)).map(|it| here(it)).max().unwrap_or(0),
                );
            }
        }
        let is_elsewhere = |fellow: &Lease| {
            let mut seatings = fellow.runs.iter().map(|run| &run.seating.hosts).chain(fellow.hosts());
            seatings.any(|hosts| here(hosts) == 0)
        };
        if admitted.is_together && fellows().any(is_elsewhere) {
            most = 0;
        }
        // Its instances may go on where they are, though the host takes no new ones.
        most.max(lease.hosts().map_or(0, |hosts| here(hosts)))
    }

    fn needs_one_host(&self, lease: &Lease) -> bool {
        self.tenancy(lease.id).is_some_and(|tenancy| self.verdicts(tenancy).admitted.is_together)
    }
}
