//! Plans a resize or a live migration: a second claim for an instance, away from its host.

use super::context::Context;
use super::destinations::{Destinations, Route};
use super::lease_moves::within_lease;
use super::tally::Tally;
use super::{ClusterView, Pick, Plan, Planner, Purpose};
use crate::ledger::{HostId, Intent, Ledger, Resize};
use crate::model::{Access, ApiError, ErrorClass, Journey, Labels, LabelsRef, Request};

impl Planner {
    pub(super) fn plan_move(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        journey: &Journey,
    ) -> Result<Plan, ApiError> {
        let id = &request.instances[0];
        // Where the ledger knows no owner, the caller's record of the instance may name one.
        let known_owner = ledger.project_of(id);
        let owner = known_owner.or(request.project_id.as_ref());
        let is_allowed = request.access.covers(known_owner) || request.access.covers(owner);
        if (owner.is_some() || self.view(ledger).view.homes(id).next().is_some()) && !is_allowed {
            return Err(ApiError::instance_not_found());
        }
        let refuse = |reason| Err(ApiError::new(ErrorClass::MigrationError, reason));
        if ledger.is_deleting(id) {
            return refuse("the instance is being deleted");
        }
        for mover in [id].into_iter().chain(&journey.companions) {
            if let Some(why) = ledger.eviction_bars_move(mover) {
                return Err(ApiError::new(ErrorClass::MigrationError, format!("instance {mover} {why}")));
            }
        }
        let leased = within_lease(request, journey, ledger)?;
        let request = leased.as_ref().unwrap_or(request);
        let journey = request.journey.as_deref().unwrap_or(journey);
        if ledger.is_moving(id) {
            return refuse("the instance is moving already");
        }
        // Without the draft, in which another move of this instance may be about to lose.
        let home = ledger.view().home(id, &request.retry.hosts);
        let source = home.or_else(|| self.view(ledger).nodes(request, journey.source.as_ref()?).next());
        let known = home.and_then(|home| ledger.host(home).guest(id)?.spec.clone());
        if source.is_none() && (journey.is_live || !journey.has_size) {
            return Err(ApiError::instance_not_found());
        }
        if home.is_none() && !self.view(ledger).may_run_unseen(request, source) {
            return Err(ApiError::instance_not_found());
        }
        if journey.ignores_spec && request.access != Access::All {
            return Err(ApiError::invalid("args.ignore_spec: is for admins only"));
        }
        let replan = self.view(ledger).replan(request, journey, known.as_deref())?;
        let (request, spec) = (&replan.request.clone(), replan.spec.clone());

        let (had_gb, wanted_gb) =
            (known.as_ref().map_or(0, |known| known.size.disk_gb), request.size.disk_gb);
        if wanted_gb < had_gb {
            let reason =
                format!("a disk cannot shrink: the instance has {had_gb} GB, and the new size {wanted_gb}");
            return Err(ApiError::new(ErrorClass::CannotResizeDisk, reason));
        }
        let running_on = source.filter(|_| journey.is_live);
        if source.is_some_and(|source| !self.view(ledger).is_up(source)) {
            return Err(ApiError::new(ErrorClass::ComputeServiceUnavailable, "the instance's host is down"));
        }
        if journey.is_live && request.retry.attempts > 0 {
            // The cast came back. It is for the source, so another destination would not help.
            return Err(ApiError::new(
                ErrorClass::ComputeServiceUnavailable,
                "the instance's host has no queue",
            ));
        }
        let in_place = home.and_then(|home| self.view(ledger).pick_in_place(request, home));
        let homes = self.view(ledger).view.homes(id).chain(source).map(|host| ledger.host(host).name.clone());
        let destinations = Destinations {
            route: Route {
                origins: homes.chain(journey.source.clone()).collect(),
                destination: journey.destination.clone(),
                refusal_at_home: in_place.clone().and_then(Result::err),
            },
            runs_on: running_on.map(|source| ledger.host(source).profile.platform.clone()),
            old_size: known
                .filter(|known| !journey.is_live && !Resize::is_one_way(known, &spec))
                .map(|known| known.size.clone()),
        };
        let movers = self.view(ledger).movers(replan, journey)?;
        self.view(ledger).check_destination(&movers[0].request, &destinations)?;
        let only = destinations.into_rules();
        let plan = match in_place {
            Some(Ok(pick)) => self.plan_by(ledger, request, Purpose::Move, |_, _, _| Ok(pick.clone())),
            _ if movers.len() > 1 || movers[0].is_in_affinity_group() => {
                self.plan_together(ledger, &movers, Some(&only))
            }
            _ => self.plan_within(ledger, request, Purpose::Move, Some(&only)),
        };
        let source = source.map(|host| Pick { present: home.is_some(), ..Pick::present(id, host) });
        Ok(Plan { intent: Intent::Move, source, spec, ..plan })
    }
}

impl ClusterView<'_> {
    /// Whether an instance that holds no room could still exist, on `source` or else on any host.
    /// One that does not would never arrive, and its destination's room would be held for good.
    fn may_run_unseen(self, request: &Request, source: Option<HostId>) -> bool {
        let id = &request.instances[0];
        let is_suspect = |host: &HostId| {
            source.is_none_or(|source| source == *host) && self.ledger().host(*host).topic == request.topic
        };
        let hosts = || self.ledger().known_ids().filter(is_suspect).map(|host| self.ledger().host(host));
        // A closed host has yet to show whether it lists its guests. One that is named is refused as down.
        let may_hide =
            |host: &crate::ledger::Host| !host.lists_instances && (!host.closed || source.is_some());
        hosts().any(may_hide) && !hosts().any(|host| host.was_told_to_delete(id))
    }

    /// An instance keeps its names as it moves, except that a resize changes its flavor.
    pub(super) fn labels_after_move(self, request: &Request, plan: &Plan) -> Option<Labels> {
        let guest =
            plan.source.as_ref().and_then(|source| self.ledger().host(source.host).guest(&source.instance));
        let known = LabelsRef::of(guest.and_then(|guest| guest.labels.as_ref()));
        let is_resize = request.journey.as_ref().is_some_and(|journey| journey.has_size && !journey.is_live);
        LabelsRef { flavor: known.flavor.filter(|_| !is_resize), ..known }
            .or(LabelsRef::of(request.labels.as_ref()))
            .pack()
    }

    /// A destination that the caller names must pass every rule, and is told which it failed.
    fn check_destination(self, request: &Request, destinations: &Destinations) -> Result<(), ApiError> {
        let Some(name) = &destinations.route.destination else { return Ok(()) };
        let mut nodes: Vec<HostId> = self.nodes(request, name).filter(|&node| self.is_up(node)).collect();
        let mut objection = (ErrorClass::ComputeServiceUnavailable, "down or unknown");
        nodes.retain(|&node| {
            destinations.objection(&self.host(node)).inspect(|found| objection = *found).is_none()
        });
        if nodes.is_empty() {
            return Err(ApiError::new(objection.0, format!("the destination is {}", objection.1)));
        }
        let mut tally = Tally::default();
        let context = Context::new(self, request, &request.instances[0], &[], None);
        if context.filter(nodes.into_iter(), &mut tally).is_empty() {
            let reason = format!("the destination will not do; {tally}");
            return Err(ApiError::new(ErrorClass::MigrationError, reason).with_cause(tally.cause()));
        }
        Ok(())
    }

    fn nodes(self, request: &Request, name: &str) -> impl Iterator<Item = HostId> {
        let named = self.ledger().hosts_named(name).iter().copied();
        named.filter(move |&id| self.ledger().host(id).topic == request.topic)
    }
}
