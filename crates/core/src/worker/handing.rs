//! Divides a request's instances between the zone's own hosts and its children.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashSet;

use super::Worker;
use super::deciding::Step;
use super::job::{JobId, Sender, Tour};
use super::market::is_filled;
use crate::ledger::{Delegation, Handover, Outcome, Spent, Stage};
use crate::model::{ApiError, ErrorClass, Name, Request, RequestKey};
use crate::plan::{Plan, Purpose};
use crate::policy::Share;
use crate::wire::OfferMode;
use crate::zones::{Home, OfferSet, Sealer, Source, Target};

/// What a build is to do next.
#[expect(clippy::large_enum_variant, reason = "it is never stored, and a box would cost every build")]
pub enum Choice {
    Decide(Plan, Delegation),
    /// Too little is left for the rest, so what is held must be let go.
    Withdraw,
    /// Nothing goes to the journal now.
    Pause(Step),
}

/// The instances of a job that await a decision.
pub struct Errand<'a> {
    pub id: JobId,
    pub key: RequestKey,
    pub sender: &'a Sender,
    /// Its `min_count` is how many more the whole request needs.
    pub request: &'a Request,
    pub share: Option<Share>,
}

impl Worker {
    pub(super) fn choose(&mut self, errand: &Errand, tour: &mut Tour) -> Choice {
        if let Some(veto) = &tour.veto {
            return refusal(veto.clone());
        }
        let is_new = self.under_way(errand.key).is_none();
        let Some(blob) = errand.request.blob.as_ref().filter(|_| is_new) else {
            return self.choose_freely(errand, tour);
        };
        match Sealer::open(blob, errand.request, &self.zones, self.planner.ledger()) {
            Ok((target, spent)) => {
                let offered = (!std::mem::replace(&mut tour.has_tried_offer, true)).then_some(target);
                let choice = offered.and_then(|target| self.take_offer(errand, tour, target));
                spending(choice.unwrap_or_else(|| self.choose_freely(errand, tour)), spent)
            }
            Err(bad) if errand.sender.ordered_share().is_some() => {
                refusal(ApiError::new(ErrorClass::InvalidBlob, bad.to_string()))
            }
            Err(bad) => {
                let failure =
                    ApiError::new(ErrorClass::InvalidBlob, format!("args.request_spec.blob: {bad}"));
                Choice::Pause(Step::TurnedAway(failure))
            }
        }
    }

    /// Goes where a blob says, unless the offer has gone stale.
    fn take_offer(&mut self, errand: &Errand, tour: &mut Tour, target: Target) -> Option<Choice> {
        let (request, ledger) = (errand.request, self.planner.ledger());
        let group = request.group.as_ref().and_then(|group| ledger.group_whereabouts(&group.id));
        let bound_to = ledger
            .whereabouts(&request.instances[0])
            .or(group)
            .map(|child_location| Some(&child_location.zone));
        let source = match &target {
            Target::Host { .. } => None,
            Target::Child { name, .. } => Some(name),
        };
        if bound_to.or(self.planner.has_group_of(request).then_some(None)).is_some_and(|zone| zone != source)
        {
            return None;
        }
        let (plan, child) = match target {
            Target::Host { name, node } => {
                let plan = self.planner.plan_on(errand.request, &name, &node);
                (Some(plan).filter(|plan| plan.shortfall.is_none())?, None)
            }
            Target::Child { name, blob } => {
                tour.child_blob = blob;
                (self.plan_here(errand), Some(Some(name).filter(|name| self.children.is_live(name))?))
            }
        };
        Some(self.divide(errand, plan, &[child]))
    }

    fn choose_freely(&mut self, errand: &Errand, tour: &mut Tour) -> Choice {
        let (request, ledger) = (errand.request, self.planner.ledger());
        tour.child_blob = None;
        if request.min_count > request.instances.len() {
            let refused = self.under_way(errand.key).and_then(|outcome| outcome.refused.as_ref());
            let reason = refused.map_or("some of its instances were refused", |refused| &refused.reason);
            let exists = refused.is_some_and(|refused| refused.error == ErrorClass::InstanceExists);
            return refusal(ApiError::new(
                if exists { ErrorClass::InstanceExists } else { ErrorClass::NoValidHost },
                reason,
            ));
        }
        if request.instances.iter().any(|instance| ledger.whereabouts(instance).is_some())
            && let Some(choice) = self.send_after(errand)
        {
            return choice;
        }
        let is_bound_here = self.children.is_empty() || self.planner.has_group_of(request);
        let group =
            request.group.as_ref().and_then(|group| self.planner.ledger().group_whereabouts(&group.id));
        if (is_bound_here && group.is_none()) || request.retry.attempts >= self.planner.policy().max_attempts
        {
            let plan = self.planner.plan(request, Purpose::Build, errand.share);
            return Choice::Decide(
                plan,
                Delegation { holds: self.must_hold(errand), ..Delegation::default() },
            );
        }
        loop {
            if tour.stalls.is_empty() {
                let terms = if tour.was_short { OfferMode::Synced } else { OfferMode::Cached };
                tour.stalls.push(self.wish(errand.id, errand.sender, request, terms));
            }
            if !is_filled(&tour.stalls[0]) {
                return Choice::Pause(Step::Taken);
            }
            let stall = tour.stalls[0].clone();
            if let Some(choice) = self.choose_among(errand, tour, &mut stall.borrow_mut().offer_set) {
                return choice;
            }
            tour.stalls.clear();
        }
    }

    /// An instance that a child may have goes to that child and no other, whether or not it is up.
    fn send_after(&mut self, errand: &Errand) -> Option<Choice> {
        let mut plan = self.plan_here(errand);
        plan.keep_first(0);
        let (mut known, mut deferred) = (BTreeMap::<Name, Vec<Name>>::new(), Vec::new());
        for instance in unpicked(errand.request, &plan) {
            match self.planner.ledger().whereabouts(&instance) {
                Some(child_location) => known.entry(child_location.zone.clone()).or_default().push(instance),
                None => deferred.push(instance),
            }
        }
        let is_closed =
            |zone: &&Name| self.children.get(zone).is_none() || self.shuns(errand.key, zone).is_some();
        if let Some(zone) = known.keys().find(is_closed) {
            let reason = format!("an instance may be in zone {zone} already, which cannot take this request");
            return Some(refusal(ApiError::new(ErrorClass::InstanceExists, reason)));
        }
        (!known.is_empty()).then(|| self.hand_over(errand, plan, known, deferred))
    }

    /// `None` if the offers are too few, and the children must be asked again.
    fn choose_among(&mut self, errand: &Errand, tour: &mut Tour, offer_set: &mut OfferSet) -> Option<Choice> {
        let request = errand.request;
        let plan = self.plan_here(errand);
        let (costs, home) = (self.planner.costs(request, &plan), self.home_of(request, offer_set));
        let present = plan.picks.len() - costs.len();
        let wanted = request.instances.len() - present;
        let mut sources =
            offer_set.choose(&costs, wanted, &home, |zone| self.shuns(errand.key, zone).is_some());
        let mut shortfall = None;
        if sources.len() < wanted {
            // A child that is late every time is soon offline, or else is not worth waiting for.
            tour.late_rounds += u32::from(offer_set.is_partial());
            let is_whole = !offer_set.is_partial() || tour.late_rounds > self.zones.failures_to_offline + 1;
            if offer_set.terms == OfferMode::Cached || offer_set.is_touched() || !is_whole {
                tour.was_short = true;
                return None;
            }
            let mut short =
                offer_set.shortfall(self.own_shortfall(&plan), &home, |zone| self.shuns(errand.key, zone));
            let (found, all) = (present + sources.len(), request.instances.len());
            if found > 0 {
                short.reason = format!("only {found} of {all} instances fit in the tree; {}", short.reason);
            }
            if found < request.min_count {
                if self.under_way(errand.key).is_some_and(|outcome| outcome.stage() == Stage::Holding) {
                    return Some(Choice::Withdraw);
                }
                sources.clear();
            }
            shortfall = Some(short);
        }
        sources.iter().flatten().for_each(|child| drop(offer_set.take(child)));
        let mut choice = self.divide(errand, plan, &sources);
        if let Choice::Decide(plan, delegation) = &mut choice {
            let child_location =
                request.group.as_ref().and_then(|group| self.planner.ledger().group_whereabouts(&group.id));
            let has_left = child_location
                .is_some_and(|child_location| home != Home::In(Some(child_location.zone.clone())));
            delegation.group_gone_at = has_left.then_some(offer_set.asked_at);
            // What a child hands back may find room yet, so the rest is refused only once none owes an answer.
            if delegation.handovers.is_empty() && plan.shortfall.is_none() {
                (plan.shortfall, delegation.deferred) = (shortfall, Vec::new());
            }
        }
        Some(choice)
    }

    /// As many as fit on the zone's own hosts, however few.
    fn plan_here(&mut self, errand: &Errand) -> Plan {
        let request = match errand.request.min_count {
            ..=1 => Cow::Borrowed(errand.request),
            _ => Cow::Owned(Request { min_count: 0, ..errand.request.clone() }),
        };
        self.planner.plan(&request, Purpose::Build, errand.share)
    }

    /// Gives each source an instance, and defers the others.
    fn divide(&self, errand: &Errand, mut plan: Plan, sources: &[Source]) -> Choice {
        plan.keep_first(sources.iter().filter(|source| source.is_none()).count());
        let mut rest = unpicked(errand.request, &plan).into_iter();
        let mut shares = BTreeMap::<Name, Vec<Name>>::new();
        for (child, instance) in sources.iter().flatten().zip(rest.by_ref()) {
            shares.entry(child.clone()).or_default().push(instance);
        }
        self.hand_over(errand, plan, shares, rest.collect())
    }

    fn hand_over(
        &self,
        errand: &Errand,
        mut plan: Plan,
        shares: BTreeMap<Name, Vec<Name>>,
        deferred: Vec<Name>,
    ) -> Choice {
        if let Some(exists) = plan.shortfall.take().filter(|short| short.class == ErrorClass::InstanceExists)
        {
            return refusal(exists);
        }
        // One child can keep a minimum by itself, and any one placement keeps a minimum of one.
        let needed = errand.request.min_count.saturating_sub(plan.picks.len());
        let is_sole = plan.picks.iter().all(|pick| pick.present)
            && shares.len() == 1
            && shares.values().all(|share| share.len() >= needed);
        let is_safe = shares.is_empty() || is_sole || needed == 0 || (needed == 1 && plan.picks.is_empty());
        let min_count = if is_sole { needed.max(1) } else { 1 };
        let handovers =
            shares.into_iter().map(|(zone, instances)| Handover { zone, instances, min_count }).collect();
        Choice::Decide(
            plan,
            Delegation {
                handovers,
                deferred,
                holds: !is_safe || self.must_hold(errand),
                ..Delegation::default()
            },
        )
    }

    fn must_hold(&self, errand: &Errand) -> bool {
        match self.under_way(errand.key).map_or(Stage::Plain, Outcome::stage) {
            Stage::Plain => errand.sender.ordered_share().is_some_and(|ordered_share| ordered_share.is_hold),
            Stage::Holding => true,
            Stage::Committed | Stage::Cancelled => false,
        }
    }

    pub(super) fn home_of(&self, request: &Request, offer_set: &OfferSet) -> Home {
        let home = |group: &crate::model::Group| {
            offer_set.home_of(&group.id, self.planner.ledger(), self.planner.has_group_of(request))
        };
        request.group.as_ref().map_or(Home::Unbound, home)
    }

    /// A zone that has only children has no reason of its own to give.
    pub(super) fn own_shortfall<'a>(&self, plan: &'a Plan) -> Option<&'a ApiError> {
        plan.shortfall.as_ref().filter(|_| self.children.is_empty() || self.planner.ledger().host_count() > 0)
    }

    fn shuns(&self, key: RequestKey, zone: &str) -> Option<&Name> {
        self.under_way(key)?.delegated.as_ref()?.shuns(zone)
    }

    /// An outcome that has ended is that of an earlier request with the same body.
    fn under_way(&self, key: RequestKey) -> Option<&Outcome> {
        self.planner.ledger().outcome(key).filter(|outcome| !outcome.has_ended())
    }
}

pub fn refusal(shortfall: ApiError) -> Choice {
    Choice::Decide(Plan::refused(shortfall), Delegation::default())
}

/// A blob is spent by the decision that finds its instance a place, wherever that is.
fn spending(mut choice: Choice, blob: Spent) -> Choice {
    if let Choice::Decide(plan, delegation) = &mut choice {
        delegation.spends = plan.shortfall.is_none().then_some(blob);
    }
    choice
}

fn unpicked(request: &Request, plan: &Plan) -> Vec<Name> {
    let picked: HashSet<&Name> = plan.picks.iter().map(|pick| &pick.instance).collect();
    request.instances.iter().filter(|instance| !picked.contains(instance)).cloned().collect()
}
