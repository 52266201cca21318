//! Takes each job as far as the journal: plans it, and acts on the verdict.

use std::borrow::Cow;
use std::time::Duration;

use foldhash::HashSet;

use super::Worker;
use super::handing::{Choice, Errand, refusal};
use super::job::{Job, JobId, Opening, Sender};
use super::permissions::{Denial, check_method};
use super::postponing::depends_on_hosts;
use super::scribe::Waiter;
use crate::ledger::{
    Decision, Delegation, Ending, ImageUse, Ledger, Op, Outcome, Settlement, Slot, Stage, Verdict,
};
use crate::model::{ApiError, ErrorClass, Request, Role, Tried, is_default};
use crate::plan::{Plan, Purpose};
use crate::wire::{self, Forwarder, Method};

/// Casts wait in memory for their confirms. Once those of the jobs under way come to this much, a
/// job that would add more than a small share waits its turn.
const MAX_CASTING_BYTES: usize = 32 << 20;
pub(super) const SMALL_CASTING_BYTES: usize = 256 << 10;

/// Whether a job could take its step.
#[derive(PartialEq, Eq)]
pub enum Step {
    Taken,
    /// Not until some of this worker's claims have landed. Newer jobs wait behind it.
    Blocked,
    /// It belongs in the rejected queue.
    TurnedAway(ApiError),
    Forbidden(Denial),
}

impl Worker {
    pub(super) fn run_jobs(&mut self, now: Duration) {
        while self.scribe.has_room()
            && let Some(id) = self.runnable.pop_first()
        {
            let mut job = self.jobs.remove(&id).expect("a runnable job is in hand");
            match self.step(id, &mut job, now) {
                Step::Forbidden(denial) => self.forbid(job.delivery, job.message.caller.as_ref(), &denial),
                Step::Taken => self.keep_or_finish(id, job),
                Step::Blocked => {
                    self.jobs.insert(id, job);
                    self.runnable.insert(id);
                    break;
                }
                Step::TurnedAway(failure) if job.sender == Sender::Caller => {
                    self.reject(job.delivery, job.message.turned_away(failure));
                }
                Step::TurnedAway(failure) => {
                    // Its caller is in another zone.
                    self.reply::<()>(id, &mut job, Err(&failure));
                    if job.unconfirmed == 0 {
                        self.give_up(id, &mut job, failure.reason.as_str());
                    }
                    self.keep_or_finish(id, job);
                }
            }
        }
        if self.jobs.is_empty() {
            self.contention.idle();
        }
    }

    /// Lets a job go on, now that the ledger has caught up with what it appended.
    pub(super) fn resume(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.synced = true;
            self.runnable.insert(id);
        }
    }

    pub(super) fn take_verdict(&mut self, id: JobId, verdict: Verdict, now: Duration) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        if let Some(plan) = job.held.take() {
            self.planner.release(&plan);
            self.contention.settled(verdict == Verdict::Lost, now);
            self.stats.claims_lost += u64::from(verdict == Verdict::Lost);
        }
        let ledger = &self.ledger;
        let outcome = ledger.outcome(job.message.key);
        let stands = outcome.is_some_and(|outcome| stands(ledger, outcome, &job, !self.children.is_empty()));
        let has_more =
            outcome.is_some_and(|outcome| outcome.is_open() || settlement(outcome, &job).is_some());
        if std::mem::take(&mut job.tour.is_noting_answer) {
            let is_waiting = outcome.is_some_and(Outcome::is_waiting);
            self.go_on_from_answer(id, &mut job, verdict, (is_waiting, has_more));
            return self.keep_or_finish(id, job);
        }
        let is_ending = matches!(job.message.method, Method::End(_));
        match verdict {
            Verdict::Held | Verdict::Repeat if is_ending && (stands || verdict == Verdict::Held) => {
                self.tell_ending(id, &mut job);
            }
            Verdict::Held if has_more => _ = self.runnable.insert(id),
            Verdict::Held => self.cast(id, &mut job, true),
            // It was told to end a hold that it knows nothing of, so it has nothing of that share.
            Verdict::Lost if outcome.is_none() && job.tour.is_settling => self.conclude(id, &mut job),
            Verdict::Repeat if stands => self.cast(id, &mut job, false),
            _ => {
                tracing::debug!(
                    request_id = &*job.message.request_id,
                    "the journal has moved on; planning again"
                );
                job.synced = true;
                self.runnable.insert(id);
            }
        }
        self.keep_or_finish(id, job);
    }

    /// Of the jobs that bring a request's answers, the one that brings the last goes on with it.
    fn go_on_from_answer(
        &mut self,
        id: JobId,
        job: &mut Job,
        verdict: Verdict,
        (is_waiting, has_more): (bool, bool),
    ) {
        match verdict {
            Verdict::Held if has_more => _ = self.runnable.insert(id),
            Verdict::Held if !is_waiting => self.conclude(id, job),
            // Its last holder may have taken the next step, and died before all was sent.
            Verdict::Repeat if job.delivery.may_be_begun() => _ = self.runnable.insert(id),
            Verdict::Held | Verdict::Repeat => self.send_answer(id, job, Vec::new()),
            Verdict::Lost | Verdict::Diverged => {
                self.give_up(
                    id,
                    job,
                    "it is a child zone's answer that is malformed, or is to no order of this zone",
                );
            }
        }
    }

    /// Ends a job whose outcome has no cast left to send.
    fn conclude(&mut self, id: JobId, job: &mut Job) {
        let messages = self.conclusion(job, &Forwarder::new(&job.body), true);
        self.send_answer(id, job, messages);
    }

    fn step(&mut self, id: JobId, job: &mut Job, now: Duration) -> Step {
        if !job.is_permitted {
            if matches!(job.delivery.role, Role::Node(_)) && !job.synced {
                self.scribe.mark(Waiter::Job(id));
                return Step::Taken;
            }
            if let Err(denial) = check_method(&job.delivery.role, &job.message.method, self.ledger()) {
                return Step::Forbidden(denial);
            }
            job.is_permitted = true;
        }
        match job.tour.opening.take() {
            Some(Opening::Note(op)) => {
                job.tour.is_noting_answer = matches!(op, Op::Answered(_));
                job.tour.is_settling = !job.tour.is_noting_answer;
                self.scribe.append(&op, Waiter::Decider(id));
            }
            Some(Opening::RelayedReply(messages)) => self.send_answer(id, job, messages),
            None => return self.carry_out(id, job, now),
        }
        Step::Taken
    }

    fn carry_out(&mut self, id: JobId, job: &mut Job, now: Duration) -> Step {
        // An order is refused through the journal, like any other.
        if let Some(veto) = job.tour.veto.as_ref().filter(|_| job.sender.ordered_share().is_none()) {
            return Step::TurnedAway(ApiError::new(veto.class, &veto.reason));
        }
        if let Some(step) = self.reroute(id, job, now) {
            return step;
        }
        match &job.message.method {
            Method::Get(lookup) => {
                let lookup = lookup.clone();
                self.get(id, job, &lookup, now);
            }
            Method::GetAll(listing) => {
                let listing = listing.clone();
                self.list(id, job, &listing, now);
            }
            Method::Fleet(call) => {
                let call = call.clone();
                self.govern(id, job, &call);
            }
            Method::Lease { call, access } => {
                let (call, access) = (call.clone(), access.clone());
                return self.serve_lease(id, job, &call, &access);
            }
            Method::Show { id: wanted } => {
                let wanted = wanted.clone();
                self.show(id, job, &wanted);
            }
            Method::Select(_) | Method::ZoneOffers { .. } => return self.offer(id, job),
            &Method::Survey(extent) => self.survey(id, job, extent, now),
            Method::ZoneSummary => self.tell_summary(id, job, now),
            Method::RunInstance(request) if request.lease_id.is_some() => return self.take_unbuilt(id, job),
            Method::RunInstance(_) => return self.place(id, job, now),
            // These speak of what is there, which must include all that was placed or reported before.
            Method::Move(_) | Method::Route { .. } | Method::ShowHostResources { .. } if !job.synced => {
                self.scribe.mark(Waiter::Job(id))
            }
            Method::Move(_) => return self.place(id, job, now),
            Method::Route { request, is_known, .. } => {
                return match self.check_route(&request.topic, *is_known) {
                    Ok(()) => self.place(id, job, now),
                    Err(failure) => Step::TurnedAway(failure),
                };
            }
            Method::ShowHostResources { host } => {
                let shown = wire::host_resources(&self.ledger, host, job.message.caller.as_ref());
                self.reply(id, job, shown.as_ref());
            }
            Method::Status if !job.synced => self.scribe.mark(Waiter::Job(id)),
            Method::Status => {
                let standing = self.standing();
                self.reply(id, job, Ok(&standing));
            }
            Method::Node(call) => {
                let call = call.clone();
                self.serve_node(id, job, &call);
            }
            Method::Ping { arg } => {
                let pong = serde_json::json!({"service": &*self.topic, "arg": arg});
                self.reply(id, job, Ok(&pong));
            }
            Method::End(cause) => {
                let request = job.message.key;
                let follows =
                    self.ledger.outcome(request).filter(|_| job.afresh).map(|outcome| outcome.position);
                let ending = Ending { request, follows, cause: cause.clone() };
                self.scribe.append(&Op::End(Box::new(ending)), Waiter::Decider(id));
            }
            // An answer must reflect the reports that were sent before the question.
            Method::SelectHosts(_) | Method::Explain { .. } if !job.synced => {
                self.scribe.mark(Waiter::Job(id))
            }
            Method::Explain { request, why_not } => {
                match self.planner.explain(&self.ledger, request, Purpose::Advice, why_not.as_deref()) {
                    (plan, _) if plan.shortfall.is_some() && self.planner.is_holding() => {
                        return Step::Blocked;
                    }
                    (_, explanation) => self.reply(id, job, Ok(&explanation)),
                }
            }
            Method::SelectHosts(request) => {
                let plan = self.planner.plan(&self.ledger, request, Purpose::Advice, None);
                let ledger = &self.ledger;
                let hosts: Vec<_> =
                    plan.picks.iter().map(|pick| ledger.host(pick.host).name.clone()).collect();
                match plan.shortfall {
                    Some(_) if self.planner.is_holding() => return Step::Blocked,
                    Some(short) if ledger.awaits_reports() && depends_on_hosts(short.class) => {
                        self.postpone(id, job)
                    }
                    Some(shortfall) if hosts.is_empty() => {
                        tracing::info!(
                            request_id = &*job.message.request_id,
                            "refused: {}",
                            shortfall.reason
                        );
                        self.reply::<()>(id, job, Err(&ApiError::new(shortfall.class, &shortfall.reason)));
                    }
                    _ => {
                        self.planner.view(&self.ledger).log_ignored(&job.message.request_id, request, false);
                        self.reply(id, job, Ok(&hosts));
                    }
                }
            }
        }
        Step::Taken
    }

    /// Whether calls may be passed on to the hosts of a topic.
    fn check_route(&self, topic: &str, is_known: bool) -> Result<(), ApiError> {
        if self.is_ours(topic) {
            return Err(ApiError::invalid("args.topic: is the scheduler's own"));
        }
        if !is_known && !self.ledger.hosts().iter().any(|host| *host.topic == *topic) {
            let cause = format!("method: is unknown, and no host of the topic `{topic}` has reported");
            return Err(ApiError::new(ErrorClass::NoSuchMethod, &cause));
        }
        Ok(())
    }

    /// Of the jobs that wait for the journal or for confirms.
    fn casting_bytes(&self) -> usize {
        let under_way = self.jobs.iter().filter(|(id, _)| !self.runnable.contains(id));
        under_way.map(|(_, job)| job.casting_bytes()).sum()
    }

    fn place(&mut self, id: JobId, job: &mut Job, now: Duration) -> Step {
        let (request, _) = job.message.method.placing().expect("the caller matched it");
        let (key, ledger) = (job.message.key, &self.ledger);
        let outcome = ledger.outcome(key);
        if let Some(answer) = job.answer.take()
            && outcome.is_none_or(|outcome| outcome.position == answer.position && !outcome.is_open())
        {
            // Its casts came back, but a copy of them may have got through, so they stand.
            self.send_answer(id, job, answer.messages);
        } else if job.casting_bytes() > SMALL_CASTING_BYTES && self.casting_bytes() > MAX_CASTING_BYTES {
            return Step::Blocked;
        } else if outcome.is_some_and(|outcome| stands(ledger, outcome, job, !self.children.is_empty())) {
            self.scribe.append(&Op::Repeat { request: key }, Waiter::Decider(id));
        } else if !request.retry.hosts.is_empty() && !job.failure_noted {
            self.note_failure(id, job);
        } else if !job.tour.parents.is_empty() && !ledger.is_deleted(request) {
            self.rebound(id, job);
        } else if let Some((outcome, how)) =
            outcome.and_then(|outcome| Some((outcome, settlement(outcome, job)?)))
        {
            self.scribe.append(
                &Op::Settle { request: key, follows: Some(outcome.position), how },
                Waiter::Decider(id),
            );
        } else if self.joins_batch(job) {
            self.solving.enlist(id, job);
        } else if !self.contention.allows_claim() {
            return Step::Blocked;
        } else {
            return self.decide(id, job, now);
        }
        Step::Taken
    }

    /// Tells the journal of the failed build behind a reschedule. The job then runs again.
    pub(super) fn note_failure(&mut self, id: JobId, job: &mut Job) {
        let (request, purpose) = job.message.method.placing().expect("the caller matched it");
        let (attempt, of_move) = (request.retry.attempts, purpose == Purpose::Move);
        for (instance, host) in request.instances.iter().zip(request.retry.hosts.last().into_iter().cycle()) {
            let image = ImageUse { project: request.project_id.clone(), id: request.image.id.clone() };
            let (instance, host, position) = (instance.clone(), host.clone(), request.failed_position);
            self.scribe
                .append(&Op::Failed { instance, host, attempt, image, of_move, position }, Waiter::Nobody);
        }
        self.scribe.mark(Waiter::Job(id));
        job.failure_noted = true;
    }

    fn decide(&mut self, id: JobId, job: &mut Job, now: Duration) -> Step {
        let (request, purpose) = job.message.method.placing().expect("the caller matched it");
        let (key, ledger) = (job.message.key, &self.ledger);
        let outcome = ledger.outcome(key);
        let follows = outcome.map(|outcome| outcome.position);
        let is_deleted = outcome.is_none_or(Outcome::has_ended) && ledger.is_deleted(request);
        let renewed_at = outcome.is_some_and(Outcome::has_ended).then(|| ledger.position());
        job.tour.owes_casts |= outcome.is_some_and(|outcome| outcome.has_casts_behind());
        let request = match outcome.filter(|outcome| outcome.is_open()) {
            Some(outcome) => Cow::Owned(remainder(ledger, request, outcome)),
            None => Cow::Borrowed(request),
        };
        let share = self.contention.share(ledger, self.id, now);
        let mut choice = match purpose {
            _ if is_deleted => {
                refusal(ApiError::new(ErrorClass::InstanceNotFound, "the instance was deleted"))
            }
            Purpose::Build => {
                self.choose(&Errand { id, key, sender: &job.sender, request: &request, share }, &mut job.tour)
            }
            _ => Choice::Decide(
                self.planner.plan(&self.ledger, &request, purpose, share),
                Delegation::default(),
            ),
        };
        let (plan, mut decision) = loop {
            let (plan, delegation) = match choice {
                Choice::Decide(plan, delegation) => (plan, delegation),
                Choice::Pause(step) => return step,
                Choice::Withdraw => {
                    job.tour.stalls.clear();
                    let withdraw = Op::Settle { request: key, follows, how: Settlement::Withdraw };
                    self.scribe.append(&withdraw, Waiter::Decider(id));
                    return Step::Taken;
                }
            };
            let mut decision = self.planner.view(&self.ledger).decision(key, &request, &plan);
            (decision.follows, decision.delegation) = (
                follows,
                (!is_default(&delegation)).then(|| Box::new(Delegation { renewed_at, ..delegation })),
            );
            if self.ledger.keeps_zones_apart(&decision) {
                break (plan, decision);
            }
            // No race is to blame, so planning again would only find the same.
            let reason = "its instances or its server group are in different zones already";
            choice = refusal(ApiError::new(ErrorClass::InstanceExists, reason));
        };
        if let Some(refused) = &mut decision.refused {
            // At first a refusal costs no wait, and the journal voids it if room has appeared.
            // That could go on for ever in a busy zone, so the next must be firm.
            if job.synced && self.planner.is_holding() {
                return Step::Blocked;
            }
            refused.firm = job.synced;
        }
        label(&mut decision, &job.message, &request);
        let is_short = plan.shortfall.as_ref().is_some_and(|short| short.class == ErrorClass::NoValidHost);
        if plan.shortfall.as_ref().is_some_and(|short| self.wait_for_reports(id, job, short.class)) {
            return Step::Taken;
        }
        if is_short && purpose == Purpose::Build && self.wait_for_held_room(id, job, now) {
            return Step::Taken;
        }
        job.tour.stalls.clear();
        self.submit(id, job, decision, plan);
        Step::Taken
    }

    /// Appends a decision, and holds its plan until the verdict.
    pub(super) fn submit(&mut self, id: JobId, job: &mut Job, decision: Decision, plan: Plan) {
        self.scribe.append(&Op::Decide(Box::new(decision)), Waiter::Decider(id));
        if !plan.picks.is_empty() {
            self.planner.hold(&plan);
            self.contention.claimed();
            self.stats.claims += 1;
            job.held = Some(plan);
        }
    }
}

/// Adds what the history needs of a decision.
pub(super) fn label(decision: &mut Decision, message: &wire::Message, request: &Request) {
    decision.request_id = Some((*message.request_id).into());
    if let Method::Route { cast_as, .. } = &message.method {
        decision.call = cast_as.map(Into::into);
    }
    if decision.refused.is_some() {
        let handed = decision.delegation.iter().flat_map(|delegation| &delegation.handovers);
        let placed = decision.placements.iter().map(|placed| &placed.instance);
        let housed: HashSet<_> = placed.chain(handed.flat_map(|handover| &handover.instances)).collect();
        decision.unplaced = request.instances.iter().filter(|id| !housed.contains(id)).cloned().collect();
    }
}

/// How this zone is to end a hold, if it is time and the hold is not its parent's to end.
fn settlement(outcome: &Outcome, job: &Job) -> Option<Settlement> {
    if outcome.stage() != Stage::Holding || outcome.is_waiting() || outcome.is_open() {
        return None;
    }
    let (request, _) = job.message.method.placing()?;
    match job.sender.ordered_share() {
        _ if outcome.placed() == 0 => Some(Settlement::Withdraw),
        // The parent counts for itself, and a share that it settles is smaller than the one it ordered.
        Some(ordered_share) if ordered_share.is_hold => None,
        _ if outcome.placed() < request.min_count => Some(Settlement::Withdraw),
        _ => Some(Settlement::Commit),
    }
}

/// Whether the outcome under a job's key is the job's own, complete answer.
fn stands(ledger: &Ledger, outcome: &Outcome, job: &Job, has_children: bool) -> bool {
    // Planning it anew would only find the same, and many copies would each need a turn.
    // Only a build is refused for lack of room alone, and this ledger knows nothing of a child's room.
    let is_still_refused = matches!(job.message.method, Method::RunInstance(_))
        && job.synced
        && outcome.slots.is_empty()
        && outcome.returned.is_empty()
        && outcome.delegated.is_none()
        && !has_children
        // Room may have appeared while a firm refusal was on its way.
        && outcome.refused.as_ref().is_some_and(|refused| ledger.is_no_looser_than(refused.as_of));
    !outcome.is_open()
        && settlement(outcome, job).is_none()
        && (!job.afresh || !outcome.has_ended() || is_still_refused)
}

/// The part of a request that came back from hosts or from children, or was left for later.
fn remainder(ledger: &Ledger, request: &Request, outcome: &Outcome) -> Request {
    let delegated = outcome.delegated.as_deref();
    let mut rest = request.clone();
    rest.instances = outcome.reopened().map(|slot| slot.instance.clone()).collect();
    rest.instances.extend(delegated.into_iter().flat_map(|delegated| delegated.pending.iter().cloned()));
    // All or none covers placing, and not what befalls the casts.
    let is_building = outcome.stage() == Stage::Committed || !outcome.returned.is_empty();
    rest.min_count = if is_building { 0 } else { request.min_count.saturating_sub(outcome.placed()) };
    let attempts =
        outcome.reopened().map(|slot| slot.attempt).chain(delegated.map(|delegated| delegated.attempts));
    rest.retry.attempts = attempts.fold(request.retry.attempts, u32::max);
    rest.retry.hosts.extend(detours(ledger, outcome.returned.iter()));
    rest
}

/// The hosts of slots whose casts came back, each once.
pub(super) fn detours<'a>(ledger: &Ledger, slots: impl Iterator<Item = &'a Slot>) -> Vec<Tried> {
    let mut hosts: Vec<_> = slots.map(|slot| slot.host).collect();
    hosts.sort_unstable();
    hosts.dedup();
    hosts.into_iter().map(|host| ledger.host(host).as_tried()).collect()
}
