//! The stages of a call from its claim to its reply: claim, allocate, record, reply; or withdraw and release.
//!
//! Nova is told only what the journal has recorded. So a copy of a call finds one of two things: an answer to
//! repeat, or allocations that nobody knows of, which it may give back.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::choosing::{BRIEFLY, Choice, Offers, mirrored};
use super::refusing::Doubts;
use super::selecting::{OUTAGE_PATIENCE, Selecting, Stage, Step};
use crate::ledger::{ClaimRef, Delegation, HostId, MirrorOp, Op, Outcome, Position, Verdict};
use crate::model::{ApiError, ErrorClass, Name, Resource};
use crate::nova::{Allocated, Allocation, Ask, Consumer, Held, Phase, Sealed, Share};
use crate::wire::nova::{Selection, selections};
use crate::worker::job::Next;
use crate::worker::{reply, schedule};

/// Each time, somebody else has had the room. The limit only ends a disagreement that would last.
const MAX_SETBACKS: u32 = 20;

/// What each server is to hold, and what Nova is then to be told.
pub struct Allotment {
    /// The root of each server's node, and its allocations there.
    servers: Vec<(Name, BTreeMap<Name, Share>)>,
    selections: Name,
    position: Position,
}

impl Allotment {
    pub fn roots(&self) -> impl Iterator<Item = Name> {
        self.servers.iter().map(|(root, _)| root.clone())
    }
}

impl<'c> Step<'_, 'c> {
    fn outcome(&self) -> Option<&'c Outcome> {
        self.cx.ledger.outcome(self.job.message.key)
    }

    /// Looks for what a copy of the call has done, or the call itself.
    pub fn arrive(&mut self) -> Next {
        let is_own_verdict = self.selecting.verdict.take() == Some(Verdict::Held);
        if !std::mem::replace(&mut self.selecting.has_begun, true) && self.outcome().is_none() {
            self.notify(Phase::Start);
        }
        if let Some(refused) = self.outcome().and_then(|outcome| outcome.refused.as_ref()) {
            // Its write may have landed after the refusal of the copy that took over from it.
            if self.is_refused_boot() && !self.selecting.may_hold.is_empty() {
                return self.read_held(Some(refused.to_error()));
            }
            if is_own_verdict {
                self.cx.metrics.note_refusal(refused);
                tracing::info!(request_id = &*self.job.message.request_id, "refused: {}", refused.reason);
            }
            return reply::with(Err::<(), _>(refused.to_error()), self.job, self.cx);
        }
        let is_redelivered = self.job.delivery.redelivered;
        if is_redelivered
            && !self.call.is_move()
            && !std::mem::replace(&mut self.selecting.has_asked_fate, true)
        {
            return self.ask_fate(0);
        }
        if self.selecting.is_abandoned {
            let reason = "Nova has stopped waiting for a host.";
            return self.take_over(Some(ApiError::new(ErrorClass::NovaException, reason)));
        }
        let Some(outcome) = self.outcome() else { return self.prepare() };
        if outcome.is_allocated {
            return self.repeat(outcome);
        }
        // The broker has not taken this copy from a worker that failed, so the other is likely to be served.
        let is_anothers = !is_redelivered && self.selecting.own_outcome != Some(outcome.position);
        if is_anothers && self.cx.now < self.job.arrived_at + OUTAGE_PATIENCE {
            self.pause(BRIEFLY);
            return self.then(Stage::Arrived);
        }
        self.take_over(None)
    }

    fn ask_fate(&mut self, at: usize) -> Next {
        self.ask(Ask::IsAbandoned(self.call.request.instances[at].clone()));
        self.then(Stage::Resuming(at))
    }

    /// A tenant may have deleted some servers of a batch, and still wait for the others.
    pub fn resume(&mut self, at: usize, is_abandoned: bool) -> Next {
        if is_abandoned && at + 1 < self.call.request.instances.len() {
            return self.ask_fate(at + 1);
        }
        self.selecting.is_abandoned = is_abandoned;
        self.arrive()
    }

    fn take_over(&mut self, then: Option<ApiError>) -> Next {
        if let Some(outcome) = self.outcome() {
            let uuid_of =
                |host| mirrored(self.cx.ledger.host(host)).map(|node| node.uuid.clone()).unwrap_or_default();
            self.selecting.may_hold.extend(outcome.slots.iter().map(|slot| uuid_of(slot.host)));
            self.selecting.own_outcome = Some(outcome.position);
        }
        self.withdraw(then)
    }

    /// Once its claims have ended, Nova has acted on the answer, and waits for no other.
    fn repeat(&mut self, outcome: &Outcome) -> Next {
        match outcome.selections.as_ref().and_then(|json| RawValue::from_string(json.to_string()).ok()) {
            Some(selections) => reply::with(Ok(selections), self.job, self.cx),
            None => Next::Reply(Vec::new()),
        }
    }

    pub fn claim(&mut self, choice: Choice, offers: Box<Offers>) -> Next {
        if self.settings.is_shadow {
            return self.begin_comparison(choice, &offers);
        }
        if self.is_overtaken() {
            return self.arrive();
        }
        let ledger = self.cx.ledger;
        let nodes = choice.plan.picks.iter().filter_map(|pick| mirrored(ledger.host(pick.host)));
        let roots: Vec<&Name> = nodes.map(|node| &node.uuid).collect();
        let Some(allocations) = offers.candidates.allot(roots.iter().copied()) else {
            let reason = "a resource provider that hosts share has too little for all the servers";
            return self.withdraw(Some(ApiError::new(ErrorClass::NoValidHost, reason)));
        };
        let allotment = Allotment {
            selections: self.selections(&choice, Some((&offers, &allocations))).to_string().into(),
            servers: roots
                .into_iter()
                .zip(allocations)
                .map(|(root, it)| (root.clone(), it.allocations.clone()))
                .collect(),
            position: 0,
        };
        let decision =
            schedule::decide(self.job, &choice.request, &choice.plan, Delegation::default(), self.cx);
        let next = schedule::claim(decision, choice.plan, self.contention, self.cx);
        self.after(next, Stage::Claiming(Box::new(allotment), offers))
    }

    /// `allotted` has Placement's offers, and the one that each server takes.
    pub fn selections(&self, choice: &Choice, allotted: Option<(&Offers, &[&Allocation])>) -> Value {
        let (view, catalog, request) = (self.cx.view(), self.catalog(), &choice.request);
        let has_limits = request.needs.as_ref().is_some_and(|needs| !needs.nodes.is_empty())
            && view.policy().pipeline(&request.topic).lists("NUMATopologyFilter")
            && !request.is_forced();
        let default_zone = &view.policy().settings().general.default_availability_zone;
        let selection = |id: HostId, at: Option<usize>| {
            let (host, ruled) = (self.cx.ledger.host(id), view.host(id));
            let mirrored = mirrored(host)?;
            let allocation = allotted.and_then(|(offers, taken)| match at {
                Some(at) => Some(taken[at]),
                None => offers.candidates.of(&mirrored.uuid).next(),
            });
            Some(Selection {
                host: &host.name,
                node: host.node_name(),
                mirrored,
                availability_zone: catalog.zone_of(&host.name).map_or(default_zone, |zone| zone),
                allocation,
                numa_ratios: has_limits
                    .then(|| [Resource::Vcpu, Resource::Ram].map(|it| ruled.allocation_ratio(&it))),
            })
        };
        let mut servers = Vec::new();
        for (at, (pick, alternates)) in choice.plan.picks.iter().zip(&choice.alternates).enumerate() {
            let alternates = alternates.iter().filter_map(|&host| selection(host, None));
            servers.push(selection(pick.host, Some(at)).into_iter().chain(alternates).collect());
        }
        selections(&servers, self.call)
    }

    pub fn on_claimed(&mut self, mut allotment: Box<Allotment>, offers: Box<Offers>) -> Next {
        match (self.selecting.verdict.take(), self.selecting.claimed_at) {
            (Some(Verdict::Held), position) => {
                (allotment.position, self.selecting.own_outcome) = (position, Some(position));
                self.allocate(allotment, Vec::new())
            }
            (Some(Verdict::Lost), _) => self.plan_among(offers, Doubts::default()),
            _ => self.arrive(),
        }
    }

    /// `held` is empty until Placement has said that some server holds something.
    pub fn allocate(&mut self, allotment: Box<Allotment>, held: Vec<Held>) -> Next {
        if !self.has_standing_claims(allotment.position) {
            return self.arrive();
        }
        let mut consumers = BTreeMap::new();
        let mut held = held.into_iter();
        for (server, (_, wanted)) in self.call.request.instances.iter().zip(&allotment.servers) {
            let held = held.next().unwrap_or_default();
            // A server that is evacuated keeps its source until that host comes back.
            let mut allocations = wanted.clone();
            allocations.extend(self.kept(&held));
            if allocations != held.allocations {
                consumers.insert(server.clone(), self.consumer(allocations, &held));
            }
        }
        if consumers.is_empty() {
            return self.on_allocated(allotment, Allocated::Done);
        }
        self.ask(Ask::Allocate(consumers));
        self.then(Stage::Allocating(allotment))
    }

    fn has_standing_claims(&self, position: Position) -> bool {
        self.outcome().is_some_and(|outcome| outcome.position == position && !outcome.has_ended())
    }

    fn kept(&self, held: &Held) -> BTreeMap<Name, Share> {
        if self.call.is_move() { held.kept.clone() } else { BTreeMap::new() }
    }

    fn consumer(&self, allocations: BTreeMap<Name, Share>, held: &Held) -> Consumer {
        let (project_id, user_id) =
            (self.call.request.project_id.clone().unwrap_or_default(), self.call.user_id.clone());
        Consumer { allocations, consumer_generation: held.consumer_generation, project_id, user_id }
    }

    fn ask_held(&mut self) {
        let roots = self.selecting.may_hold.union(&self.selecting.released);
        let without = roots.filter(|root| !root.is_empty()).cloned().collect();
        self.ask(Ask::Held { servers: self.call.request.instances.clone(), without });
    }

    pub fn on_allocated(&mut self, allotment: Box<Allotment>, result: Allocated) -> Next {
        if result == Allocated::Done {
            self.selecting.may_hold.extend(allotment.roots());
            let Allotment { position, selections, .. } = *allotment;
            let op = MirrorOp::Allocated { request: self.job.message.key, position, selections };
            return self.after(Next::Append(Op::Mirror(Box::new(op))), Stage::Recording(position));
        }
        self.selecting.setbacks += 1;
        if self.selecting.setbacks > MAX_SETBACKS {
            let reason = "Placement kept refusing the allocations that it had offered";
            return self.withdraw(Some(ApiError::new(ErrorClass::NoValidHost, reason)));
        }
        if result == Allocated::NoRoom {
            self.selecting.guesses = Selecting::MAX_GUESSES;
            return self.withdraw(None);
        }
        self.ask_held();
        self.then(Stage::Merging(allotment))
    }

    pub fn on_recorded(&mut self, position: Position) -> Next {
        let Some(outcome) =
            self.outcome().filter(|outcome| outcome.position == position && outcome.is_allocated)
        else {
            return self.arrive();
        };
        self.cx.metrics.stats.placed += outcome.slots.len() as u64;
        self.notify(Phase::End);
        self.repeat(outcome)
    }

    pub fn reply(&mut self, selections: &Value) -> Next {
        self.notify(Phase::End);
        reply::with(Ok(selections), self.job, self.cx)
    }

    fn notify(&mut self, phase: Phase) {
        if self.settings.sends_notifications && !self.settings.is_shadow {
            self.asks.send(Ask::Notify { phase, call: Sealed(self.job.body.clone()) }, None);
        }
    }

    /// Gives up the call's claims and allocations. It is `then` refused, or else starts again.
    pub fn withdraw(&mut self, then: Option<ApiError>) -> Next {
        let own =
            self.outcome().filter(|it| self.selecting.own_outcome == Some(it.position) && !it.has_ended());
        let Some(outcome) = own else { return self.on_withdrawn(then) };
        let claims = outcome
            .slots
            .iter()
            .map(|slot| ClaimRef { instance: slot.instance.clone(), position: Some(slot.position) });
        self.after(Next::Append(self.withdrawal(claims.collect())), Stage::Withdrawing(then))
    }

    pub fn withdrawal(&self, claims: Vec<ClaimRef>) -> Op {
        let (request, is_abandoned) = (self.job.message.key, self.selecting.is_abandoned);
        Op::Mirror(Box::new(MirrorOp::Withdraw { request, claims, is_abandoned }))
    }

    /// Whether another copy has got further, so that this one may not claim, refuse or give back.
    pub fn is_overtaken(&self) -> bool {
        let is_anothers = |it: &Outcome| {
            self.selecting.own_outcome != Some(it.position)
                || (it.is_allocated && !self.selecting.is_abandoned)
        };
        self.outcome().is_some_and(is_anothers)
    }

    /// A boot that starts again keeps its allocations, for the next to replace. Placement starts an emptied server's
    /// generation afresh, so a slow release of another copy's would then pass for current, and undo the answer.
    /// A move cannot, since a later copy could not tell them from its source's.
    pub fn on_withdrawn(&mut self, then: Option<ApiError>) -> Next {
        if then.is_none() && !self.call.is_move() && !self.is_overtaken() {
            return self.prepare();
        }
        self.read_held(then)
    }

    /// Its servers are to hold nothing, whichever copy has refused it.
    fn is_refused_boot(&self) -> bool {
        !self.call.is_move() && self.outcome().is_some_and(|outcome| outcome.refused.is_some())
    }

    pub fn read_held(&mut self, then: Option<ApiError>) -> Next {
        if self.is_overtaken() && !self.is_refused_boot() {
            return self.arrive();
        }
        if self.selecting.may_hold.is_empty() {
            return self.on_released(then, Allocated::Done);
        }
        self.ask_held();
        self.then(Stage::ReadingHeld(then))
    }

    pub fn release(&mut self, then: Option<ApiError>, held: Vec<Held>) -> Next {
        if self.is_overtaken() && !self.is_refused_boot() {
            return self.arrive();
        }
        let servers = self.call.request.instances.iter().zip(&held);
        let holders = servers.filter(|(_, held)| self.kept(held) != held.allocations);
        let consumers: BTreeMap<_, _> =
            holders.map(|(id, held)| (id.clone(), self.consumer(self.kept(held), held))).collect();
        if consumers.is_empty() {
            return self.on_released(then, Allocated::Done);
        }
        self.ask(Ask::Allocate(consumers));
        self.then(Stage::Releasing(then))
    }

    pub fn on_released(&mut self, then: Option<ApiError>, result: Allocated) -> Next {
        if result == Allocated::Conflict {
            self.pause(BRIEFLY);
            return self.read_held(then);
        }
        if result == Allocated::NoRoom {
            let request_id = &*self.job.message.request_id;
            tracing::error!(
                request_id,
                "Placement would not take back an allocation; see `nova-manage placement audit`"
            );
        }
        self.selecting.released.append(&mut self.selecting.may_hold);
        match then {
            Some(error) => self.refuse(error),
            None => self.prepare(),
        }
    }
}
