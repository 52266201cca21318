//! Divides a build's instances between the zone's own hosts and its children.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashSet;

use super::offer_batcher::OfferBatcher;
use super::{Sender, TreeJob};
use crate::ledger::{Delegation, Handover, Ledger, Op, Outcome, Settlement, Stage};
use crate::model::{ApiError, ErrorClass, Name, Request, RequestKey};
use crate::plan::{Plan, Purpose};
use crate::policy::HostPartition;
use crate::wire::OfferMode;
use crate::worker::context::Context;
use crate::worker::job::{Job, JobId, Next, Proposal};
use crate::zones::{Children, Home, OfferSet, Sealer, Seat, Source, Target};

/// The instances of a job that await a decision.
pub struct Build<'a> {
    pub job: JobId,
    pub key: RequestKey,
    pub sender: &'a Sender,
    /// Its `min_count` is how many more the whole request needs.
    pub request: &'a Request,
    /// The zone's own hosts that this worker tries first, while it races with others.
    pub hosts_first: Option<HostPartition>,
    /// Spot instances are evicted if that lets this many of its instances fit.
    pub evicts_for: usize,
}

#[expect(clippy::large_enum_variant, reason = "it is never stored")]
pub enum Choice {
    Decide(Plan, Delegation),
    /// There is no decision yet.
    Pause(Next),
}

pub struct Divider<'a, 'cx> {
    pub build: &'a Build<'a>,
    pub job: &'a mut TreeJob,
    pub children: &'a Children,
    pub offers: &'a mut OfferBatcher,
    pub cx: &'a mut Context<'cx>,
}

impl<'cx> Divider<'_, 'cx> {
    pub fn choose(mut self) -> Choice {
        if let Some(veto) = &self.job.veto {
            return refusal(veto.clone());
        }
        let request = self.build.request;
        let (Some(blob), None) = (&request.blob, self.under_way()) else { return self.choose_freely() };
        let (target, spent) = match Sealer::open(blob, request, &self.cx.config.zones, self.cx.ledger) {
            Ok(opened) => opened,
            Err(bad) if self.build.sender.share().is_some() => {
                return refusal(ApiError::new(ErrorClass::InvalidBlob, bad.to_string()));
            }
            Err(bad) => {
                let error = ApiError::new(ErrorClass::InvalidBlob, format!("args.request_spec.blob: {bad}"));
                return Choice::Pause(Next::Reject(error));
            }
        };
        let has_tried = std::mem::replace(&mut self.job.attempts.has_tried_blob, true);
        let offered = if has_tried { None } else { self.take_offer(target) };
        let mut choice = offered.unwrap_or_else(|| self.choose_freely());
        // A blob is spent by the decision that finds its instance a place, wherever that is.
        if let Choice::Decide(plan, delegation) = &mut choice {
            delegation.spends = plan.shortfall.is_none().then_some(spent);
        }
        choice
    }

    /// Goes where a blob says, unless the offer has gone stale.
    fn take_offer(&mut self, target: Target) -> Option<Choice> {
        let (request, ledger) = (self.build.request, self.cx.ledger);
        let group_location = request.group.as_ref().and_then(|group| ledger.group_whereabouts(group));
        let bound_to = match ledger.whereabouts(&request.instances[0]).or(group_location) {
            Some(location) => Some(Some(&location.zone)),
            None => self.cx.view().keeps_group_of(request).then_some(None),
        };
        let source = if let Target::Child { name, .. } = &target { Some(name) } else { None };
        if bound_to.is_some_and(|bound_to| bound_to != source) {
            return None;
        }
        match target {
            Target::Host { name, node } => {
                let plan = self.cx.planner.plan_on(ledger, request, &name, &node);
                plan.shortfall.is_none().then(|| self.assign(plan, &[None]))
            }
            Target::Child { name, blob } => {
                self.job.child_blob = blob;
                let plan = self.plan_here();
                self.children.is_live(&name).then(|| self.assign(plan, &[Some(name)]))
            }
        }
    }

    fn choose_freely(&mut self) -> Choice {
        let (request, ledger) = (self.build.request, self.cx.ledger);
        self.job.child_blob = None;
        if request.min_count > request.instances.len() {
            let refused = self.under_way().and_then(|outcome| outcome.refused.as_ref());
            let mut error = refused.map_or_else(
                || ApiError::new(ErrorClass::NoValidHost, "some of its instances were refused"),
                |refused| refused.to_error(),
            );
            if error.class != ErrorClass::InstanceExists {
                error.class = ErrorClass::NoValidHost;
            }
            return refusal(error);
        }
        if request.instances.iter().any(|instance| ledger.whereabouts(instance).is_some())
            && let Some(choice) = self.follow_earlier_handovers()
        {
            return choice;
        }
        let is_bound_here = self.children.is_empty() || self.cx.view().keeps_group_of(request);
        let has_group_below = request.group.as_ref().is_some_and(|it| ledger.group_whereabouts(it).is_some());
        if (is_bound_here && !has_group_below)
            || request.retry.attempts >= self.cx.planner.policy().max_attempts
        {
            let Build { evicts_for, hosts_first, .. } = *self.build;
            let plan = self.cx.planner.plan_or_evict(ledger, request, evicts_for, hosts_first);
            return Choice::Decide(plan, Delegation { holds: self.must_hold(), ..Delegation::default() });
        }
        loop {
            if self.job.offers.is_empty() {
                let mode = if self.job.attempts.asks_all { OfferMode::Synced } else { OfferMode::Cached };
                let asker = (self.build.job, self.build.sender);
                self.job.offers.push(self.offers.request(asker, request, mode, self.children, self.cx));
            }
            let shared = self.job.offers[0].clone();
            if !shared.is_answered() {
                return Choice::Pause(Next::Wait);
            }
            if let Some(choice) = self.choose_among(&mut shared.offers_mut()) {
                return choice;
            }
            self.job.forget_offers();
        }
    }

    /// An instance that a child may have goes to that child and no other, whether or not that is up.
    fn follow_earlier_handovers(&mut self) -> Option<Choice> {
        let mut plan = self.plan_here();
        plan.keep_first(0);
        let (mut shares, mut deferred) = (BTreeMap::<Name, Vec<Name>>::new(), Vec::new());
        for instance in unpicked(self.build.request, &plan) {
            match self.cx.ledger.whereabouts(&instance) {
                Some(location) => shares.entry(location.zone.clone()).or_default().push(instance),
                None => deferred.push(instance),
            }
        }
        let is_closed = |zone: &&Name| self.children.get(zone).is_none() || self.why_shunned(zone).is_some();
        if let Some(zone) = shares.keys().find(is_closed) {
            let reason = format!("an instance may be in zone {zone} already, which cannot take this request");
            return Some(refusal(ApiError::new(ErrorClass::InstanceExists, reason)));
        }
        (!shares.is_empty()).then(|| self.hand_over(plan, shares, deferred))
    }

    /// Returns `None` if the offers are too few, and the children must be asked again.
    fn choose_among(&mut self, offers: &mut OfferSet) -> Option<Choice> {
        let (request, ledger) = (self.build.request, self.cx.ledger);
        let mut plan = self.plan_here();
        if plan.shortfall.as_ref().is_some_and(is_clash) {
            return Some(Choice::Decide(plan, Delegation::default()));
        }
        let costs = self.cx.planner.costs(ledger, request, &plan);
        let home = home_of(request, offers, self.cx);
        let present = plan.picks.len() - costs.len();
        let wanted = request.instances.len() - present;
        let mut sources = offers.choose(&costs, wanted, &home, |zone| self.why_shunned(zone).is_some());
        let mut shortfall = None;
        let mut evicting = None;
        if sources.len() < wanted {
            if self.should_ask_again(offers) {
                return None;
            }
            let own = own_shortfall(&plan, self.children, ledger);
            let mut error = offers.shortfall(own, &home, |zone| self.why_shunned(zone));
            if present + sources.len() < self.build.evicts_for {
                evicting = self.choose_evicting(&mut plan, present, offers, &home);
            }
            if let Some(seats) = &evicting {
                sources = seats.iter().map(|(source, _)| source.clone()).collect();
            }
            let (found, all) = (present + sources.len(), request.instances.len());
            if found > 0 {
                error.reason = format!("only {found} of {all} instances fit in the tree; {}", error.reason);
            }
            if found < request.min_count {
                if let Some(holding) = self.under_way().filter(|outcome| outcome.stage() == Stage::Holding) {
                    return Some(self.withdraw(holding));
                }
                sources.clear();
            }
            shortfall = (sources.len() < wanted).then_some(error);
        }
        let seats = evicting.unwrap_or_else(|| sources.iter().map(|source| (source.clone(), None)).collect());
        let mut evictors = HashSet::default();
        for (source, eviction) in &seats {
            match (source, eviction) {
                (Some(child), None) => drop(offers.take(child)),
                (Some(child), Some(_)) => drop(evictors.insert(child)),
                (None, _) => {}
            }
        }
        let mut choice = self.assign(plan, &sources);
        if let Choice::Decide(plan, delegation) = &mut choice {
            for handover in delegation.handovers.iter_mut().filter(|it| evictors.contains(&it.zone)) {
                (handover.evicts, handover.min_count) = (true, handover.instances.len());
            }
            let location = request.group.as_ref().and_then(|group| ledger.group_whereabouts(group));
            let has_left = location.is_some_and(|location| home != Home::In(Some(location.zone.clone())));
            delegation.group_gone_at = has_left.then_some(offers.asked_at);
            // What a child hands back may find room yet, so the rest is refused only once none owes an answer.
            if delegation.handovers.is_empty() && plan.shortfall.is_none() {
                plan.shortfall = shortfall;
                delegation.deferred.clear();
            }
        }
        Some(choice)
    }

    /// Seats just enough instances for the request's minimum, if evictions allow that. `plan` then has the zone's
    /// own part.
    fn choose_evicting(
        &mut self,
        plan: &mut Plan,
        present: usize,
        offers: &OfferSet,
        home: &Home,
    ) -> Option<Vec<Seat>> {
        let (request, ledger) = (self.build.request, self.cx.ledger);
        let missing = self.build.evicts_for - present;
        let own = self.cx.planner.eviction_offers(ledger, request, Purpose::Build, plan);
        let is_shunned = |zone: &str| self.why_shunned(zone).is_some();
        let seats = offers.choose_evicting((plan.picks.len() - present, &own), missing, home, is_shunned);
        if seats.len() < missing {
            return None;
        }
        let here = present + seats.iter().filter(|(source, _)| source.is_none()).count();
        if here > plan.picks.len() {
            let any = Request { min_count: 0, ..request.clone() };
            let evicting = self.cx.planner.plan_or_evict(ledger, &any, here, None);
            if evicting.picks.len() < here {
                return None;
            }
            *plan = evicting;
        }
        Some(seats)
    }

    /// A refusal must rest on fresh offers from all children, of which no other request has taken any.
    fn should_ask_again(&mut self, offers: &OfferSet) -> bool {
        let attempts = &mut self.job.attempts;
        attempts.late_rounds += u32::from(offers.is_partial());
        // A child that is late every time is soon offline, or else is not worth waiting for.
        let is_whole =
            !offers.is_partial() || attempts.late_rounds > self.cx.config.zones.failures_to_offline + 1;
        let asks_again = offers.mode == OfferMode::Cached || offers.is_touched() || !is_whole;
        attempts.asks_all |= asks_again;
        asks_again
    }

    /// Lets go of the room that is held, since too little is left for the rest.
    fn withdraw(&mut self, holding: &Outcome) -> Choice {
        self.job.forget_offers();
        Choice::Pause(withdrawal(self.build.key, holding))
    }

    /// Plans as many as fit on the zone's own hosts, however few.
    fn plan_here(&mut self) -> Plan {
        let request = match self.build.request.min_count {
            ..=1 => Cow::Borrowed(self.build.request),
            _ => Cow::Owned(Request { min_count: 0, ..self.build.request.clone() }),
        };
        self.cx.planner.plan(self.cx.ledger, &request, Purpose::Build, self.build.hosts_first)
    }

    /// Gives each source an instance, and defers the others.
    fn assign(&self, mut plan: Plan, sources: &[Source]) -> Choice {
        plan.keep_first(sources.iter().filter(|source| source.is_none()).count());
        let mut rest = unpicked(self.build.request, &plan).into_iter();
        let mut shares = BTreeMap::<Name, Vec<Name>>::new();
        for (child, instance) in sources.iter().flatten().zip(rest.by_ref()) {
            shares.entry(child.clone()).or_default().push(instance);
        }
        self.hand_over(plan, shares, rest.collect())
    }

    fn hand_over(&self, mut plan: Plan, shares: BTreeMap<Name, Vec<Name>>, deferred: Vec<Name>) -> Choice {
        if let Some(clash) = plan.shortfall.take().filter(is_clash) {
            return refusal(clash);
        }
        // One child can keep a minimum by itself, and any one placement keeps a minimum of one.
        let needed = self.build.request.min_count.saturating_sub(plan.picks.len());
        let is_sole = plan.picks.iter().all(|pick| pick.present)
            && shares.len() == 1
            && shares.values().all(|share| share.len() >= needed);
        let is_safe = shares.is_empty() || is_sole || needed == 0 || (needed == 1 && plan.picks.is_empty());
        let min_count = if is_sole { needed.max(1) } else { 1 };
        let handovers: Vec<_> = shares
            .into_iter()
            .map(|(zone, instances)| Handover { zone, instances, min_count, evicts: false })
            .collect();
        let holds = !is_safe || self.must_hold();
        if holds && self.cx.ledger.is_held_below(&handovers, self.build.key) {
            return refusal(ApiError::on_hold());
        }
        Choice::Decide(plan, Delegation { handovers, deferred, holds, ..Delegation::default() })
    }

    fn must_hold(&self) -> bool {
        match self.under_way().map_or(Stage::Plain, Outcome::stage) {
            Stage::Plain => self.build.sender.share().is_some_and(|share| share.is_hold),
            Stage::Holding => true,
            Stage::Committed | Stage::Cancelled => false,
        }
    }

    fn why_shunned(&self, zone: &str) -> Option<&'cx Name> {
        self.under_way()?.delegated.as_ref()?.shuns(zone)
    }

    /// An outcome that has ended is that of an earlier request with the same body.
    fn under_way(&self) -> Option<&'cx Outcome> {
        self.cx.ledger.outcome(self.build.key).filter(|outcome| !outcome.has_ended())
    }
}

pub fn home_of(request: &Request, offers: &OfferSet, cx: &Context) -> Home {
    match &request.group {
        Some(group) => offers.home_of(group, cx.ledger, cx.view().keeps_group_of(request)),
        None => Home::Unbound,
    }
}

/// A zone that has only children has no reason of its own to give.
pub fn own_shortfall<'a>(plan: &'a Plan, children: &Children, ledger: &Ledger) -> Option<&'a ApiError> {
    if children.is_empty() || ledger.host_count() > 0 { plan.shortfall.as_ref() } else { None }
}

/// Says how this zone is to end a hold, if it is time and the hold is not its parent's to end.
pub fn settlement(outcome: &Outcome, job: &Job) -> Option<Settlement> {
    if outcome.stage() != Stage::Holding || outcome.is_waiting() || outcome.is_open() {
        return None;
    }
    let (request, _) = job.message.method.placing()?;
    match job.sender.share() {
        _ if outcome.placed() == 0 => Some(Settlement::Withdraw),
        // The parent counts for itself, and a share that it settles is smaller than the one it ordered.
        Some(share) if share.is_hold => None,
        _ if outcome.placed() < request.min_count => Some(Settlement::Withdraw),
        _ => Some(Settlement::Commit),
    }
}

/// Whether a build that lacks room for `request` might have it, if other requests let go of what they hold.
pub fn is_room_only_held(job: &Job, request: &Request, cx: &mut Context) -> bool {
    let below =
        |count: fn(&OfferSet) -> usize| job.tree.offers.iter().map(|it| count(&it.offers())).sum::<usize>();
    let held = cx.view().held_room(request) + below(OfferSet::held_room);
    // A share does not wait, since its root will.
    if held == 0 || job.sender.share().is_some() {
        return false;
    }
    // A holder never waits, or two could wait for each other.
    if cx.ledger.outcome(job.message.key).is_some_and(|outcome| outcome.stage() == Stage::Holding) {
        return false;
    }
    let missing = request.min_count.saturating_sub(held + below(OfferSet::room));
    if missing == 0 {
        return true;
    }
    let any = Request { min_count: 0, ..request.clone() };
    cx.planner.plan(cx.ledger, &any, Purpose::Advice, None).picks.len() >= missing
}

/// Waits until another request's hold on one of the job's instances has ended.
pub fn wait_for_hold(job: &mut Job, cx: &mut Context) -> Next {
    job.tree.forget_offers();
    // A job that may end its own hold lets go first, or two could wait for each other. A parent's hold can
    // only meet one that is ended further down, and that one gives way.
    let is_parents = job.sender.share().is_some_and(|share| share.is_hold);
    match cx.ledger.outcome(job.message.key) {
        Some(holding) if holding.stage() == Stage::Holding && !is_parents => {
            withdrawal(job.message.key, holding)
        }
        _ => Next::AwaitHold,
    }
}

fn withdrawal(request: RequestKey, holding: &Outcome) -> Next {
    let settle = Op::Settle { request, follows: Some(holding.position), how: Settlement::Withdraw };
    Next::Propose(settle, Proposal::Outcome(None))
}

/// Whether the instances' ids are in the way, and not a lack of room.
fn is_clash(error: &ApiError) -> bool {
    matches!(error.class, ErrorClass::InstanceExists | ErrorClass::InstanceNotReady)
}

fn refusal(error: ApiError) -> Choice {
    Choice::Decide(Plan::refused(error), Delegation::default())
}

fn unpicked(request: &Request, plan: &Plan) -> Vec<Name> {
    let picked: HashSet<&Name> = plan.picks.iter().map(|pick| &pick.instance).collect();
    request.instances.iter().filter(|instance| !picked.contains(instance)).cloned().collect()
}
