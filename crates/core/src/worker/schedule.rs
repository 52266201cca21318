//! The main job, from top to bottom: plan, claim, verdict, commit, reply.
//!
//! A build, a move or a routed call is planned on the ledger and this worker's claims in flight. Its
//! decision goes to the journal, where every worker judges it alike. If it holds, the job casts, and then
//! replies. If a rival took the room first, the job is planned again.

use std::borrow::Cow;

use foldhash::HashSet;

use super::batch::Batcher;
use super::contention::Contention;
use super::context::Context;
use super::job::{Job, Next, Proposal, State};
use super::jobs::Jobs;
use super::journal::Waiter;
use super::tree::{self, Choice, Tree};
use super::waiting::{self, Review, Reviewed, Starter};
use super::{commit, launch};
use crate::ledger::{
    Decision, Delegation, ImageUse, Ledger, MoveState, MoveStep, Op, Outcome, Stage, Verdict, Waited,
};
use crate::model::{ApiError, ErrorClass, Failure, FailureClass, InstanceSpec, Request, is_default};
use crate::plan::{Plan, Purpose};
use crate::wire::Method;

/// Casts wait in memory for their confirms. Once those in flight come to this much, a job with more than
/// [`SMALL_CAST_BYTES`] waits its turn.
const MAX_CAST_BYTES: usize = 32 << 20;
pub const SMALL_CAST_BYTES: usize = 256 << 10;

/// The parts of the worker that have a say in a placement.
pub struct Scheduler<'a> {
    pub jobs: &'a Jobs,
    pub contention: &'a mut Contention,
    pub tree: &'a mut Tree,
    pub batcher: &'a mut Batcher,
    pub starter: &'a mut Starter,
}

impl Scheduler<'_> {
    /// Step 1: finds out whether the job needs a plan at all.
    pub fn step(self, job: &mut Job, cx: &mut Context) -> Next {
        if let Err(error) = check_route(&job.message.method, cx) {
            return Next::Reject(error);
        }
        if let Err(error) = check_evacuation(job) {
            return Next::Reject(error);
        }
        if let Some(next) = commit::resume(job, cx) {
            return next;
        }
        let outcome = cx.ledger.outcome(job.message.key);
        if let State::Retracting(reply) = std::mem::replace(&mut job.state, State::Ready)
            && outcome.is_none_or(|outcome| outcome.position == reply.position && !outcome.is_open())
        {
            // The casts came back, but a copy of them may have got through, so they stand.
            return Next::Reply(reply.messages);
        }
        if job.build.is_attempt && !waiting::follow_request(job, cx.ledger) {
            return Next::Reply(Vec::new());
        }
        if job.cast_bytes() > SMALL_CAST_BYTES && self.jobs.cast_bytes_in_flight() > MAX_CAST_BYTES {
            return Next::Blocked;
        }
        if outcome.is_some_and(|outcome| self.is_answered_by(outcome, job, cx.ledger)) {
            return Next::Propose(Op::Repeat { request: job.message.key }, Proposal::Outcome(None));
        }
        if let Some(next) = waiting::cancel(job, cx.ledger) {
            return next;
        }
        let (request, _) = job.placing();
        let needs_review = request.queueing.is_some() || request.priority > 0 || request.is_rebuild();
        if !request.retry.hosts.is_empty() && !job.build.has_noted_failure {
            return note_failure(job, cx);
        }
        if let Some(op) = end_move_of_failed_build(job, cx.ledger) {
            return Next::Append(op);
        }
        let is_local = self.tree.is_local(job, cx.ledger);
        if !is_local && let Some(next) = tree::step_before_plan(job, cx) {
            return next;
        }
        if is_local && !needs_review && self.batcher.enlist(job, cx) {
            return Next::Wait;
        }
        if !self.contention.allows_claim() {
            return Next::Blocked;
        }
        self.plan(job, is_local, cx)
    }

    /// Step 2: plans the instances that have no host yet, and claims their room.
    fn plan(self, job: &mut Job, is_local: bool, cx: &mut Context) -> Next {
        let (key, ledger) = (job.message.key, cx.ledger);
        let (request, purpose) = job.message.method.placing().expect("the job places instances");
        let outcome = ledger.outcome(key);
        let is_unbegun = outcome.is_none_or(Outcome::has_ended);
        let is_deleted = is_unbegun && ledger.is_deleted(request);
        let is_overtaken =
            is_unbegun && purpose == Purpose::Build && ledger.is_overtaken_by_evacuation(request);
        job.build.owes_casts |= outcome.is_some_and(Outcome::has_casts_behind);
        let request = match outcome {
            Some(outcome) if outcome.is_open() => Cow::Owned(remainder(request, outcome, ledger)),
            _ => Cow::Borrowed(request),
        };
        let hosts_first = self.contention.share(ledger, cx.config.id, cx.now);
        let evicts_for = worth_evicting_for(job, &request, outcome);

        let (mut plan, mut delegation) = if is_deleted {
            (refusal(ErrorClass::InstanceNotFound, "the instance was deleted"), Delegation::default())
        } else if is_overtaken {
            let reason =
                "the instance was lost with the host that sent it back, and has been dealt with since";
            (refusal(ErrorClass::InstanceExists, reason), Delegation::default())
        } else if purpose != Purpose::Build {
            (cx.planner.plan(ledger, &request, purpose, hosts_first), Delegation::default())
        } else if is_local {
            (cx.planner.plan_or_evict(ledger, &request, evicts_for, hosts_first), Delegation::default())
        } else {
            let build = tree::Build {
                job: job.id,
                key,
                sender: &job.sender,
                request: &request,
                hosts_first,
                evicts_for,
            };
            match self.tree.divide(&build, &mut job.tree, cx) {
                Choice::Decide(plan, delegation) => (plan, delegation),
                Choice::Pause(next) => return next,
            }
        };
        let is_on_hold =
            plan.shortfall.as_ref().is_some_and(|error| error.class == ErrorClass::InstanceNotReady);
        if is_on_hold && purpose == Purpose::Build {
            return tree::wait_for_hold(job, cx);
        }
        if let Some(outcome) = outcome.filter(|it| ledger.has_uncast_rest(it))
            && outcome.placed() + plan.picks.len() < job.placing().0.min_count
        {
            return Next::Append(Op::Unclaim { request: key, follows: outcome.position });
        }
        if let Some(next) = wait_before_evicting(&plan, &delegation, job, cx) {
            if matches!(next, Next::Sync) {
                job.tree.forget_offers();
            }
            return next;
        }
        let mut wait = None;
        if purpose == Purpose::Build {
            let review = Review { job, request: &request, plan: &plan, delegation: &delegation };
            match review.decide(self.starter, self.tree, cx) {
                Reviewed::AsPlanned => {}
                Reviewed::Refused(error, step) => {
                    (plan, delegation, wait) = (Plan::refused(error), Delegation::default(), step)
                }
                Reviewed::Unchanged => return Next::Reply(Vec::new()),
            }
        }
        let mut decision = decide(job, &request, &plan, delegation, cx);
        if let Some(step) = wait {
            // Room that has appeared meanwhile is the leader's to find.
            decision.refused.iter_mut().for_each(|refused| refused.firm = true);
            decision.wait = Some(Box::new(step));
            job.tree.forget_offers();
            return claim(decision, plan, self.contention, cx);
        }
        if !ledger.keeps_zones_apart(&decision) {
            // No race is to blame, so planning again would only find the same.
            let reason = "its instances or its server group are in different zones already";
            plan = refusal(ErrorClass::InstanceExists, reason);
            decision = decide(job, &request, &plan, Delegation::default(), cx);
        }

        decision.hands_back = decision.refused.is_some() && job.sender.share().is_some();
        if let Some(refused) = &mut decision.refused {
            // At first a refusal costs no wait, and the journal voids it if room has appeared. That could
            // go on for ever in a busy zone, so the next refusal is firm, and waits for this worker's claims.
            // Nor may one rest on a hold in flight.
            if (job.is_synced || self.tree.may_be_claiming_hold(self.jobs)) && cx.planner.is_holding() {
                return Next::Blocked;
            }
            refused.firm = job.is_synced;
            if job.sender.share().is_some() {
                decision.failure = None;
            }
            let lacks_room = refused.error == ErrorClass::NoValidHost && purpose == Purpose::Build;
            if lacks_room && self.jobs.may_await_hold(job, cx) && tree::is_room_only_held(job, &request, cx) {
                return Next::AwaitHold;
            }
            if let Some(next) = wait_for_reports(refused.error, job, cx.ledger) {
                return next;
            }
        }
        job.tree.forget_offers();
        claim(decision, plan, self.contention, cx)
    }

    /// Step 3: acts on the journal's verdict. [`commit::cast_when_clear`] is step 4, and prepares the reply.
    pub fn on_verdict(self, job: &mut Job, verdict: Verdict, cx: &mut Context) -> Next {
        match (verdict, cx.ledger.outcome(job.message.key)) {
            (Verdict::Held, Some(outcome)) if has_more_steps(outcome, job) => Next::Again,
            (Verdict::Held, Some(outcome)) => commit::cast_when_clear(outcome, true, job, cx),
            (Verdict::Repeat, Some(outcome)) if self.is_answered_by(outcome, job, cx.ledger) => {
                commit::cast_when_clear(outcome, false, job, cx)
            }
            // The parent has ended a hold that this zone knows nothing of, so it has nothing of that share.
            (Verdict::Lost, None) if job.tree.ends_hold() => Next::Reply(commit::conclude(true, job, cx)),
            _ => job.start_over(),
        }
    }

    /// Whether the outcome under a job's key is the job's own, complete answer.
    fn is_answered_by(&self, outcome: &Outcome, job: &Job, ledger: &Ledger) -> bool {
        // Planning a refused build anew would only find the same, and many copies would each need a turn.
        // This ledger knows nothing of a child's room, and room may have appeared since the refusal.
        let is_still_refused = matches!(job.message.method, Method::RunInstance(_))
            && job.is_synced
            && outcome.slots.is_empty()
            && outcome.returned.is_empty()
            && outcome.delegated.is_none()
            && outcome.waited.is_none()
            && !self.tree.has_children()
            && outcome.refused.as_ref().is_some_and(|refused| ledger.has_no_new_room_since(refused.as_of));
        let is_still_waiting = outcome.waited == Some(Waited::Joined)
            && job.placing().0.instances.iter().any(|id| ledger.wait_queue().of_instance(id).is_some());
        let is_own = !job.is_new || !outcome.has_ended() || is_still_refused || is_still_waiting;
        is_own && !has_more_steps(outcome, job) && outcome.relayed_to().is_none()
    }
}

/// Makes the operation that a plan calls for, with what the history needs to know of it.
pub fn decide(
    job: &Job,
    request: &Request,
    plan: &Plan,
    delegation: Delegation,
    cx: &mut Context,
) -> Decision {
    let message = &job.message;
    let outcome = cx.ledger.outcome(message.key);
    let mut decision = cx.view().decision(message.key, request, plan);
    decision.follows = outcome.map(|outcome| outcome.position);
    decision.request_id = Some((*message.request_id).into());
    if let Method::Route { cast_as, .. } = &message.method {
        decision.call = cast_as.map(Into::into);
    }
    let is_first_build = matches!(message.method, Method::RunInstance(_)) && !decision.is_rebuild;
    if is_first_build && decision.placements.iter().any(|placement| !placement.present) {
        decision.launch = launch::keep_arguments(&job.body, cx);
    }
    if decision.refused.is_some() {
        let placed = decision.placements.iter().map(|placed| &placed.instance);
        let handed = delegation.handovers.iter().flat_map(|handover| &handover.instances);
        let housed: HashSet<_> = placed.chain(handed).collect();
        if decision.failure.is_some() && decision.placements.is_empty() {
            // The ledger keeps what a failed instance asked for, and a bare refusal does not say.
            let spec = InstanceSpec::of(&cx.view().with_defaults(request));
            (decision.spec, decision.spec_id) = (spec.into(), None);
        }
        decision.unplaced = request.instances.iter().filter(|id| !housed.contains(id)).cloned().collect();
    }
    if !is_default(&delegation) {
        decision.heeds_holds |= delegation.holds;
        let renewed_at = outcome.is_some_and(Outcome::has_ended).then(|| cx.ledger.position());
        decision.delegation = Some(Box::new(Delegation { renewed_at, ..delegation }));
    }
    decision
}

/// Proposes a decision. Later plans count its room as taken until the verdict.
pub fn claim(decision: Decision, plan: Plan, contention: &mut Contention, cx: &mut Context) -> Next {
    let op = Op::Decide(Box::new(decision));
    if plan.picks.is_empty() {
        return Next::Propose(op, Proposal::Outcome(None));
    }
    cx.planner.hold(cx.ledger, &plan);
    contention.on_claim();
    cx.metrics.stats.claims += 1;
    Next::Propose(op, Proposal::Outcome(Some(Box::new(plan))))
}

/// Undoes [`claim`], now that the ledger has the claim or has turned it down.
pub fn on_claim_judged(plan: &Plan, verdict: Verdict, contention: &mut Contention, cx: &mut Context) {
    cx.planner.release(plan);
    contention.on_verdict(verdict == Verdict::Lost, cx.now);
    cx.metrics.stats.claims_lost += u64::from(verdict == Verdict::Lost);
}

/// Whether some instances still need a plan, or a hold across zones needs ending.
pub fn has_more_steps(outcome: &Outcome, job: &Job) -> bool {
    outcome.is_open() || tree::settlement(outcome, job).is_some()
}

/// Tells the journal of the failed build behind a reschedule.
pub fn note_failure(job: &mut Job, cx: &mut Context) -> Next {
    if let Method::RunInstance(request) = &mut job.message.method {
        cx.view().restore_spec(request);
    }
    let (request, purpose) = job.placing();
    if let Some(host) = request.retry.hosts.last() {
        for instance in &request.instances {
            let failed = Op::Failed {
                instance: instance.clone(),
                host: host.clone(),
                attempt: request.retry.attempts,
                image: ImageUse { project: request.project_id.clone(), id: request.image.id.clone() },
                of_move: purpose == Purpose::Move,
                position: request.failed_position,
                failure: request.failure.clone().unwrap_or_else(Failure::unexplained),
            };
            cx.journal.append(&failed, Waiter::Nobody);
        }
    }
    job.build.has_noted_failure = true;
    Next::Sync
}

/// A build that failed has sent no guest, so its move's destination must not pass for the instance's home.
fn end_move_of_failed_build(job: &Job, ledger: &Ledger) -> Option<Op> {
    let Method::RunInstance(request) = &job.message.method else { return None };
    let tried = request.retry.hosts.last()?;
    request.instances.iter().find_map(|instance| {
        let it = ledger.moves().get(instance).filter(|it| it.is_from(&tried.host))?;
        let is_overtaken = |position| ledger.was_built_after(instance, position);
        if !matches!(it.state, MoveState::Departed | MoveState::SourceDown)
            || request.failed_position.is_some_and(is_overtaken)
        {
            return None;
        }
        let failure = Failure::new(FailureClass::InvalidState, "its build failed before it could move");
        Some(Op::Move { instance: instance.clone(), position: it.position, step: MoveStep::Stay { failure } })
    })
}

/// How many of the instances of `rest` must get a host for the job's request to have its minimum. It is 0 if
/// nothing may be evicted for them.
fn worth_evicting_for(job: &Job, rest: &Request, outcome: Option<&Outcome>) -> usize {
    // Only the zone that was asked knows whether the whole tree is short of room.
    if job.sender.share().is_some_and(|share| !share.evicts) {
        return 0;
    }
    let placed = outcome.filter(|outcome| outcome.is_open()).map_or(0, Outcome::placed);
    let missing = job.placing().0.min_count.saturating_sub(placed);
    if missing <= rest.instances.len() { missing } else { 0 }
}

/// An eviction cannot be taken back, so it needs all the certainty of a firm refusal.
fn wait_before_evicting(plan: &Plan, delegation: &Delegation, job: &Job, cx: &Context) -> Option<Next> {
    if !plan.evicts() && !delegation.handovers.iter().any(|handover| handover.evicts) {
        return None;
    }
    if !job.is_synced {
        return Some(Next::Sync);
    }
    if cx.ledger.awaits_reports() || job.tree.awaits_reports() {
        return Some(Next::Postpone);
    }
    cx.planner.is_holding().then_some(Next::Blocked)
}

/// Puts off a refusal while hosts have yet to report after a break in the journal. Each zone stops
/// waiting for its hosts after `service_down_time`.
pub fn wait_for_reports(refusal: ErrorClass, job: &mut Job, ledger: &Ledger) -> Option<Next> {
    if !refusal.depends_on_hosts() || !(ledger.awaits_reports() || job.tree.awaits_reports()) {
        return None;
    }
    job.tree.forget_offers();
    // The reports may be in the journal already.
    Some(if job.is_synced { Next::Postpone } else { Next::Sync })
}

/// Checks that a routed call may be passed on to the hosts of its topic.
fn check_route(method: &Method, cx: &Context) -> Result<(), ApiError> {
    let Method::Route { request: Request { topic, .. }, is_known, .. } = method else { return Ok(()) };
    if cx.config.owns(topic) {
        return Err(ApiError::invalid("args.topic: is the scheduler's own"));
    }
    if !is_known && !cx.ledger.hosts().iter().any(|host| host.topic == *topic) {
        let reason = format!("method: is unknown, and no host of the topic `{topic}` has reported");
        return Err(ApiError::new(ErrorClass::NoSuchMethod, reason));
    }
    Ok(())
}

/// An evacuation takes over a disk and heeds no quota, so only the leader begins one.
fn check_evacuation(job: &Job) -> Result<(), ApiError> {
    let (request, purpose) = job.placing();
    let is_own = purpose == Purpose::Build && (job.build.is_attempt || !request.retry.hosts.is_empty());
    if request.evacuation.is_some() && !is_own {
        let problem =
            "args.filter_properties.zonecast_evacuation: is only for a build that a host sends back";
        return Err(ApiError::invalid(problem));
    }
    Ok(())
}

fn refusal(class: ErrorClass, reason: &str) -> Plan {
    Plan::refused(ApiError::new(class, reason))
}

/// The part of a request that came back from hosts or from children, or was left for later.
fn remainder(request: &Request, outcome: &Outcome, ledger: &Ledger) -> Request {
    let delegated = outcome.delegated.as_deref();
    let mut rest = Request { batch: request.spread_batch(), ..request.clone() };
    rest.instances = outcome.reopened().map(|slot| slot.instance.clone()).collect();
    rest.instances.extend(delegated.into_iter().flat_map(|delegated| delegated.pending.iter().cloned()));
    // "All or none" covers the placing, and not what befalls the casts.
    let has_cast = outcome.returned.iter().any(|slot| !slot.was_withdrawn || outcome.delegated.is_some());
    let is_building = outcome.stage() == Stage::Committed || has_cast;
    rest.min_count = if is_building { 0 } else { request.min_count.saturating_sub(outcome.placed()) };
    let attempts = outcome.returned.iter().map(|slot| slot.attempt).chain(delegated.map(|it| it.attempts));
    rest.retry.attempts = attempts.fold(request.retry.attempts, u32::max);
    rest.retry.hosts.extend(commit::tried_hosts(outcome.returned.iter(), ledger));
    rest.failure = commit::last_failure(request, outcome);
    rest
}
