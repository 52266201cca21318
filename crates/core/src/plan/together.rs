//! Plans the live migration or the evacuation of instances that must share a host: all get room on one, or none does.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::Context;
use super::kept_spec::Replan;
use super::no_pick::NoPick;
use super::shortlist::Shortlist;
use super::tally::Tally;
use super::{Candidate, ClusterView, Pick, Plan, Planner, Purpose};
use crate::ledger::fit::Condition;
use crate::ledger::leases::GroupRule;
use crate::ledger::{GroupView, Guest, HostId, Ledger, Peers, Precondition};
use crate::model::{
    Access, ApiError, COMPUTE, ErrorClass, Group, GroupKey, GroupPolicy, InstanceSpec, Journey, Name, Request,
};
use crate::policy::Rule;

/// How many hosts are tried at first. Each further round tries this many times as many.
const SHORTLIST: usize = 16;

/// An instance that is to move, alone or with others.
pub(super) struct Mover {
    /// It has no affinity rule, since that would hold the instance to its own host.
    pub request: Request,
    spec: Arc<InstanceSpec>,
    affinity: Option<Affinity>,
}

/// Stands in for the rule of an affinity group.
struct Affinity {
    group: Group,
    /// The hosts of the members that do not go along.
    staying: Peers,
}

impl Mover {
    pub(super) fn is_in_affinity_group(&self) -> bool {
        self.affinity.is_some()
    }

    /// Counts the host in `tally` if it will not do.
    fn pick(&self, view: ClusterView, candidate: Candidate, tally: &mut Tally) -> Option<Pick> {
        let id = &self.request.instances[0];
        let context = Context::new(view, &self.request, id, &[], None);
        if let Some(Affinity { staying, .. }) = &self.affinity
            && let Err(refusal) = GroupRule::Together.room(&GroupView::of(staying), candidate.host)
        {
            tally.add(context.pipeline.rules.len(), 1, refusal);
            return None;
        }
        context.filter([candidate.host].into_iter(), tally).pop()?;
        let mut pick = context.pick(id, candidate, None);
        if let Some(Affinity { group, .. }) = &self.affinity {
            pick.conditions.push(Condition::Given(Precondition::PeersAre(view.view.peers(group))));
        }
        Some(pick)
    }
}

impl ClusterView<'_> {
    /// The instances on its host that must stay with an instance, through an affinity group or `same_host`.
    /// Only those that `access` covers count.
    pub fn companions(self, instance: &Name, access: &Access) -> Vec<Name> {
        let Some(home) = self.ledger().view().home(instance, &[]) else { return Vec::new() };
        let host = self.ledger().host(home);
        let unknown = InstanceSpec::default();
        let mut found = BTreeSet::from([instance]);
        let mut next = Vec::from_iter(host.guest(instance));
        while let Some(guest) = next.pop() {
            let one = (&guest.id, guest.spec.as_deref().unwrap_or(&unknown));
            for other in host
                .guests()
                .iter()
                .filter(|other| !host.is_deleting(other) && access.covers(other.project()))
            {
                let spec = other.spec.as_deref().unwrap_or(&unknown);
                if self.must_share_host(one, (&other.id, spec)) && found.insert(&other.id) {
                    next.push(other);
                }
            }
        }
        found.into_iter().filter(|id| *id != instance).cloned().collect()
    }

    /// Whether an affinity group or `same_host` binds two instances, each given with its spec.
    pub(super) fn must_share_host(self, one: (&Name, &InstanceSpec), other: (&Name, &InstanceSpec)) -> bool {
        let is_named = one.1.hint("same_host").contains(other.0) || other.1.hint("same_host").contains(one.0);
        let is_member = |group: GroupKey| other.1.group_key().is_some_and(|own| own.overlaps(&group));
        (is_named && self.policy.pipeline(COMPUTE).has("SameHostFilter"))
            || (one.1.group == other.1.group && self.affinity_group(one.1).is_some_and(is_member))
    }

    pub(super) fn affinity_group(self, spec: &InstanceSpec) -> Option<GroupKey> {
        let policy = |key: &GroupKey| self.ledger().group_policy(key).or(self.policy.default_group_policy);
        spec.group_key().filter(|key| policy(key) == Some(GroupPolicy::Affinity))
    }

    /// Lists in the request of a move the instances that go along, if its caller allows any to.
    pub(super) fn with_companions<'r>(self, request: &'r Request) -> Cow<'r, Request> {
        let mut request = Cow::Borrowed(request);
        if let Some(journey) = request.journey.as_deref().filter(|it| it.is_together && !it.ignores_spec) {
            let journey = Journey {
                companions: self.companions(&request.instances[0], &request.access),
                ..journey.clone()
            };
            request.to_mut().journey = Some(Box::new(journey));
        }
        request
    }

    /// Where a plan that is held takes an instance.
    pub fn drafted_destination(self, instance: &str) -> Option<HostId> {
        self.view.homes(instance).find(|&host| self.ledger().host(host).guest(instance).is_none())
    }

    /// Returns the instance that was asked for, and then its companions.
    pub(super) fn movers(self, first: Replan, journey: &Journey) -> Result<Vec<Mover>, ApiError> {
        let companion = |id: &Name| {
            let mut guests = self.view.homes(id).map(|home| self.ledger().host(home).guest(id));
            let (Some(Some(guest)), None) = (guests.next(), guests.next()) else {
                return Err(stays(id, "is moving already"));
            };
            if guest.lease_id().is_some_and(|lease_id| !self.ledger().may_move_in_lease(lease_id, id)) {
                return Err(stays(id, "its lease has suspended it"));
            }
            if guest.is_building() || self.ledger().is_moving(id) {
                return Err(stays(id, "is being built or resized"));
            }
            let others =
                journey.companions.iter().filter(|other| *other != id).chain(&first.request.instances);
            let journey =
                Journey { is_live: true, companions: others.cloned().collect(), ..Journey::default() };
            let blank = Request {
                topic: first.request.topic.clone(),
                instances: vec![id.clone()],
                access: first.request.access.clone(),
                journey: Some(Box::new(journey.clone())),
                ..Request::default()
            };
            let replan = self.replan(&blank, &journey, guest.spec.as_deref())?;
            self.mover(Replan { spec: guest.spec.clone().unwrap_or(replan.spec), ..replan }, &journey)
        };
        let mut movers = journey.companions.iter().map(companion).collect::<Result<Vec<_>, _>>()?;
        movers.insert(0, self.mover(first, journey)?);
        Ok(movers)
    }

    pub(super) fn mover(
        self,
        Replan { mut request, spec }: Replan,
        journey: &Journey,
    ) -> Result<Mover, ApiError> {
        let Some(group) = request.group.clone().filter(|group| group.policy == Some(GroupPolicy::Affinity))
        else {
            return Ok(Mover { request, spec, affinity: None });
        };
        if self.view.is_group_moving(&group) {
            return Err(stays("a member of its affinity group", "is moving already"));
        }
        let (mut staying, key) = (self.view.peers(&group), group.key());
        for home in staying.hosts().collect::<Vec<_>>() {
            let host = self.ledger().host(home);
            let is_member = |guest: &&Guest| guest.is_in(&key) || group.members.contains(&guest.id);
            let leaves = |guest: &&Guest| {
                let mut travellers = journey.companions.iter().chain(&request.instances);
                host.is_deleting(guest) || travellers.any(|id| *id == guest.id)
            };
            let members = || host.guests().iter().filter(is_member);
            staying.add(home, -(members().filter(leaves).count() as i64));
            if host.is_disabled() {
                // The leases that are booked there are booked anew, wherever the group then is.
                staying.add(home, members().filter(|guest| !leaves(guest)).count() as i64 - staying.on(home));
            } else if journey.is_live
                && staying.on(home) > 0
                && members().count() > 0
                && members().all(|guest| leaves(&guest))
            {
                let reason =
                    "its affinity group has a booking on its host; drain the host, which moves that too";
                return Err(ApiError::new(ErrorClass::MigrationError, reason));
            }
        }
        request.group = Some(Group { policy: None, ..group.clone() });
        Ok(Mover { request, spec, affinity: Some(Affinity { group, staying }) })
    }
}

fn stays(companion: &str, why: &str) -> ApiError {
    ApiError::new(ErrorClass::MigrationError, format!("{companion} must move with it, and {why}"))
}

impl Planner {
    /// Plans for `movers`, of which the first is the instance that was asked for. It takes the best of that
    /// one's hosts that has room for them all.
    pub(super) fn plan_together(&mut self, ledger: &Ledger, movers: &[Mover], only: Option<&[Rule]>) -> Plan {
        let (first, mut companions) = (&movers[0], Vec::new());
        let mut plan = self.plan_by(ledger, &first.request, Purpose::Move, |planner, _, _| {
            companions = planner.pick_together(ledger, movers, only)?;
            Ok(companions.remove(0))
        });
        for (pick, mover) in companions.into_iter().zip(&movers[1..]) {
            plan.picks.push(Pick { companion: Some(mover.spec.clone()), ..pick });
        }
        if let Some(shortfall) = plan.shortfall.as_mut().filter(|_| movers.len() > 1) {
            shortfall.reason = format!("{} instances must share a host; {}", movers.len(), shortfall.reason);
        }
        plan.group = first.affinity.as_ref().map(|affinity| affinity.group.clone()).or(plan.group);
        plan
    }

    fn pick_together(
        &mut self,
        ledger: &Ledger,
        movers: &[Mover],
        only: Option<&[Rule]>,
    ) -> Result<Vec<Pick>, NoPick> {
        let first = &movers[0].request;
        let (mut tried, mut tally, mut most) = (BTreeSet::new(), Tally::default(), SHORTLIST);
        loop {
            let (candidates, refusals) = {
                let (view, index) = self.view_with_index(ledger, &first.topic).ok_or(NoPick::NoHosts)?;
                let context = Context::new(view, first, &first.instances[0], &[], only);
                let shortlist = Shortlist::new(&context, index);
                let candidates = shortlist.best(most);
                let is_last_round = candidates.len() < most;
                (candidates, is_last_round.then(|| shortlist.refusals()))
            };
            for candidate in candidates.into_iter().filter(|candidate| tried.insert(candidate.host)) {
                if let Some(picks) = self.pick_all_on(ledger, movers, candidate, &mut tally) {
                    return Ok(picks);
                }
            }
            if let Some(mut refusals) = refusals {
                refusals.add_all(tally);
                return Err(NoPick::Filtered(refusals));
            }
            most *= SHORTLIST;
        }
    }

    /// Counts the host in `tally` if it will not do for them all.
    fn pick_all_on(
        &mut self,
        ledger: &Ledger,
        movers: &[Mover],
        candidate: Candidate,
        tally: &mut Tally,
    ) -> Option<Vec<Pick>> {
        let mut picks = Vec::new();
        for mover in movers {
            let Some(pick) = mover.pick(self.view(ledger), candidate, tally) else { break };
            self.draft_pick(ledger, &pick, &mover.spec);
            picks.push(pick);
        }
        picks.iter().for_each(|pick| self.undraft_pick(pick));
        (picks.len() == movers.len()).then_some(picks)
    }
}
