//! Plans an instance that has lost its room and is to be built again, as it was first asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::kept_spec::Replan;
use super::together::Mover;
use super::{ClusterView, Plan, Planner, Purpose};
use crate::ledger::{Ledger, Obstacle, WaitingRequest};
use crate::model::{ApiError, ErrorClass, InstanceSpec, Journey, Name, Request, Tie};

impl Planner {
    pub(super) fn plan_rebuild(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        evicts: bool,
    ) -> Result<Plan, ApiError> {
        let view = self.view(ledger);
        let id = &request.instances[0];
        let was_evacuated = request.evacuation.as_ref().is_some_and(|it| ledger.is_superseded(id, &it.from));
        if was_evacuated && !ledger.may_outlive_its_host(id) && !view.is_placed(id) {
            return Err(ApiError::new(ErrorClass::InstanceNotFound, "the instance was deleted"));
        }
        let kept = request.kept.clone();
        let spec = kept.unwrap_or_else(|| Arc::new(InstanceSpec::of(&view.with_defaults(request))));
        if spec.lease_id.as_ref().is_some_and(|lease_id| !ledger.runs_in_lease(lease_id, id)) {
            return Err(ApiError::new(
                ErrorClass::InstanceInvalidState,
                Obstacle::LeaseNotRunning.to_string(),
            ));
        }
        let cleared_by = ledger.tick().saturating_add(ledger.longest_eviction());
        let evicts =
            evicts && spec.lease_id.as_ref().is_none_or(|it| ledger.leases().still_runs_at(it, cleared_by));
        let fellows = view.fellow_evacuees(request, &spec);
        let journey = Journey { companions: fellows.keys().cloned().collect(), ..Journey::default() };
        let replan = view.replan(request, &journey, Some(&spec))?;
        let movers = view.evacuees_together(&replan, &fellows, &journey)?;
        let plan = self.beside_bookings(ledger, spec.lease_id.as_ref(), id, |planner| {
            if movers.is_empty() && evicts {
                return planner.plan_evicting(ledger, &replan.request, Purpose::Build, 1);
            }
            if movers.is_empty() {
                return planner.plan_within(ledger, &replan.request, Purpose::Build, None);
            }
            // The others come next in the queue, and the rules then bring them to this host.
            let mut plan = match evicts {
                true => planner.plan_together_evicting(ledger, &movers),
                false => planner.plan_together(ledger, &movers, None),
            };
            plan.picks.truncate(1);
            plan
        });
        Ok(Plan { spec, ..plan })
    }
}

impl<'a> ClusterView<'a> {
    /// The evacuees that wait, and must share a host with this one. None count once its group has a host.
    fn fellow_evacuees(self, request: &Request, spec: &InstanceSpec) -> BTreeMap<Name, &'a WaitingRequest> {
        let (id, mut found) = (&request.instances[0], BTreeMap::new());
        let group = self.affinity_group(spec).and(spec.server_group());
        if request.evacuation.is_none()
            || self.is_placed(id)
            || group.is_some_and(|group| !self.view.peers(&group).is_empty())
        {
            return found;
        }
        let (mut next, mut followed) = (vec![(id, spec)], HashSet::default());
        while let Some(one) = next.pop() {
            let is_new = |bond: &Tie| match bond {
                // Every member leads to the same others.
                Tie::Group(_) => self.affinity_group(one.1).is_some() && followed.insert(bond.clone()),
                _ => true,
            };
            let bonds = one.1.bonds(one.0).into_iter().filter(is_new);
            for other in bonds.flat_map(|bond| self.ledger().wait_queue().evacuees_with(&bond)) {
                let other_id = &other.instances[0];
                if other_id != id
                    && self.ledger().is_waiting(other)
                    && !self.is_placed(other_id)
                    && self.must_share_host(one, (other_id, &other.spec))
                    && found.insert(other_id.clone(), other).is_none()
                {
                    next.push((other_id, &other.spec));
                }
            }
        }
        found
    }

    /// Returns the instance and then its fellows, or nothing if it has none.
    fn evacuees_together(
        self,
        first: &Replan,
        fellows: &BTreeMap<Name, &WaitingRequest>,
        journey: &Journey,
    ) -> Result<Vec<Mover>, ApiError> {
        if fellows.is_empty() {
            return Ok(Vec::new());
        }
        let all = [&journey.companions[..], &first.request.instances].concat();
        let journey = Journey { companions: all, ..Journey::default() };
        let fellow = |waiting: &&WaitingRequest| {
            let blank = Request {
                topic: first.request.topic.clone(),
                instances: waiting.instances.clone(),
                evacuation: waiting.evacuation.clone().map(Box::new),
                ..Request::default()
            };
            self.mover(self.replan(&blank, &journey, Some(&waiting.spec))?, &journey)
        };
        [self.mover(first.clone(), &journey)].into_iter().chain(fellows.values().map(fellow)).collect()
    }
}
