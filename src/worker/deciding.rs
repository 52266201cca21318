//! Takes each job as far as the journal: plans it, and acts on the verdict.

use std::borrow::Cow;
use std::time::Duration;

use super::Worker;
use super::job::{Job, JobId};
use super::scribe::Waiter;
use crate::ledger::{Ending, ImageUse, Ledger, Op, Outcome, Slot, Verdict};
use crate::model::{Request, Tried};
use crate::plan::Purpose;
use crate::wire::{self, Failure, Method};

/// Casts wait in memory for their confirms. Once those of the jobs under way come to this much, a
/// job that would add more than a small share waits its turn.
const MAX_CASTING_BYTES: usize = 32 << 20;
const SMALL_CASTING_BYTES: usize = 256 << 10;

/// Whether a job could take its step.
#[derive(PartialEq, Eq)]
enum Step {
    Taken,
    /// Not until some of this worker's claims have landed. Newer jobs wait behind it.
    Blocked,
    /// It belongs in the rejected queue.
    TurnedAway(Failure),
}

impl Worker {
    pub(super) fn run_jobs(&mut self, now: Duration) {
        while self.scribe.has_room()
            && let Some(&id) = self.runnable.first()
        {
            let mut job = self.jobs.remove(&id).expect("a runnable job is in hand");
            let step = self.step(id, &mut job, now);
            let is_blocked = step == Step::Blocked;
            match step {
                Step::TurnedAway(failure) => self.reject(job.delivery, job.message.turned_away(failure)),
                Step::Taken | Step::Blocked => self.keep_or_finish(id, job),
            }
            if is_blocked {
                break;
            }
            self.runnable.remove(&id);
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
            self.planner.let_go(&plan);
            self.contention.settled(verdict == Verdict::Lost, now);
            self.stats.claims_lost += u64::from(verdict == Verdict::Lost);
        }
        let ledger = self.planner.ledger();
        let stands = ledger.outcome(job.message.key).is_some_and(|outcome| stands(ledger, outcome, &job));
        let is_ending = matches!(job.message.method, Method::End(_));
        match verdict {
            Verdict::Held | Verdict::Repeat if is_ending && (stands || verdict == Verdict::Held) => {
                self.tell_ending(id, &mut job);
            }
            Verdict::Held => self.cast(id, &mut job, true),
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

    fn step(&mut self, id: JobId, job: &mut Job, now: Duration) -> Step {
        match &job.message.method {
            Method::RunInstance(_) => return self.place(id, job, now),
            // These speak of what is there, which must include all that was placed or reported before.
            Method::Move(_) | Method::Route { .. } | Method::ShowHostResources { .. } if !job.synced => {
                self.scribe.mark(Waiter::Job(id))
            }
            Method::Move(_) => return self.place(id, job, now),
            Method::Route { request, is_known } => {
                return match self.check_route(&request.topic, *is_known) {
                    Ok(()) => self.place(id, job, now),
                    Err(failure) => Step::TurnedAway(failure),
                };
            }
            Method::ShowHostResources { host } => {
                let shown = wire::host_resources(self.planner.ledger(), host, job.message.caller.as_ref());
                self.reply(id, job, shown.as_ref());
            }
            Method::Ping { arg } => {
                let pong = serde_json::json!({"service": &*self.topic, "arg": arg});
                self.reply(id, job, Ok(&pong));
            }
            Method::End(cause) => {
                let request = job.message.key;
                let follows = self
                    .planner
                    .ledger()
                    .outcome(request)
                    .filter(|_| job.afresh)
                    .map(|outcome| outcome.position);
                let ending = Ending { request, follows, cause: cause.clone() };
                self.scribe.append(&Op::End(Box::new(ending)), Waiter::Decider(id));
            }
            // An answer must reflect the reports that were sent before the question.
            Method::SelectHosts(_) | Method::Explain { .. } if !job.synced => {
                self.scribe.mark(Waiter::Job(id))
            }
            Method::Explain { request, why_not } => {
                match self.planner.explain(request, Purpose::Advice, why_not.as_deref()) {
                    (plan, _) if plan.shortfall.is_some() && self.planner.is_holding() => {
                        return Step::Blocked;
                    }
                    (_, explanation) => self.reply(id, job, Ok(&explanation)),
                }
            }
            Method::SelectHosts(request) => {
                let plan = self.planner.plan(request, Purpose::Advice, None);
                let ledger = self.planner.ledger();
                let hosts: Vec<_> =
                    plan.picks.iter().map(|pick| ledger.host(pick.host).name.clone()).collect();
                match plan.shortfall {
                    Some(_) if self.planner.is_holding() => return Step::Blocked,
                    Some(shortfall) if hosts.is_empty() => {
                        tracing::info!(
                            request_id = &*job.message.request_id,
                            "refused: {}",
                            shortfall.reason
                        );
                        self.reply::<()>(id, job, Err(&Failure::nova(shortfall.error, &shortfall.reason)));
                    }
                    _ => self.reply(id, job, Ok(&hosts)),
                }
            }
        }
        Step::Taken
    }

    /// Whether calls may be passed on to the hosts of a topic.
    fn check_route(&self, topic: &str, is_known: bool) -> Result<(), Failure> {
        if self.is_ours(topic) {
            return Err(Failure::nova("InvalidRequest", "args.topic: is the scheduler's own"));
        }
        if !is_known && !self.planner.ledger().hosts().iter().any(|host| *host.topic == *topic) {
            let cause = format!("method: is unknown, and no host of the topic `{topic}` has reported");
            return Err(Failure::dispatcher("NoSuchMethod", &cause));
        }
        Ok(())
    }

    /// Of the jobs that wait for the journal or for confirms.
    fn casting_bytes(&self) -> usize {
        let under_way = self.jobs.iter().filter(|(id, _)| !self.runnable.contains(id));
        under_way.map(|(_, job)| job.casting_bytes()).sum()
    }

    fn place(&mut self, id: JobId, job: &mut Job, now: Duration) -> Step {
        let (request, purpose) = job.message.method.placing().expect("the caller matched it");
        let (key, ledger) = (job.message.key, self.planner.ledger());
        let outcome = ledger.outcome(key);
        if let Some(answer) = job.answer.take()
            && outcome.is_none_or(|outcome| outcome.position == answer.position && !outcome.is_open())
        {
            // Its casts came back, but a copy of them may have got through, so they stand.
            self.send_answer(id, job, answer.messages);
        } else if job.casting_bytes() > SMALL_CASTING_BYTES && self.casting_bytes() > MAX_CASTING_BYTES {
            return Step::Blocked;
        } else if outcome.is_some_and(|outcome| stands(ledger, outcome, job)) {
            self.scribe.append(&Op::Repeat { request: key }, Waiter::Decider(id));
        } else if let Some(host) = request.retry.hosts.last().filter(|_| !job.failure_noted) {
            for instance in request.instances.iter().cloned() {
                let (attempt, of_move) = (request.retry.attempts, purpose == Purpose::Move);
                let image = ImageUse { project: request.project_id.clone(), id: request.image.id.clone() };
                let failed = Op::Failed { instance, host: host.clone(), attempt, image, of_move };
                self.scribe.append(&failed, Waiter::Nobody);
            }
            self.scribe.mark(Waiter::Job(id));
            job.failure_noted = true;
        } else if !self.contention.allows_claim() {
            return Step::Blocked;
        } else {
            let follows = outcome.map(|outcome| outcome.position);
            let request = match outcome.filter(|outcome| outcome.is_open()) {
                Some(outcome) => Cow::Owned(remainder(ledger, request, outcome)),
                None => Cow::Borrowed(request),
            };
            let share = self.contention.share(ledger, self.id, now);
            let plan = self.planner.plan(&request, purpose, share);
            let mut decision = self.planner.decision(key, &request, &plan);
            decision.follows = follows;
            if let Some(refused) = &mut decision.refused {
                // At first a refusal costs no wait, and the journal voids it if room has appeared.
                // That could go on for ever in a busy zone, so the next must be firm.
                if job.synced && self.planner.is_holding() {
                    return Step::Blocked;
                }
                refused.firm = job.synced;
            }
            self.scribe.append(&Op::Decide(Box::new(decision)), Waiter::Decider(id));
            if !plan.picks.is_empty() {
                self.planner.hold(&plan);
                self.contention.claimed();
                self.stats.claims += 1;
                job.held = Some(plan);
            }
        }
        Step::Taken
    }
}

/// Whether the outcome under a job's key is the job's own, complete answer.
fn stands(ledger: &Ledger, outcome: &Outcome, job: &Job) -> bool {
    // Planning it anew would only find the same, and many copies would each need a turn.
    // Only a build is refused for lack of room alone.
    let is_still_refused = matches!(job.message.method, Method::RunInstance(_))
        && job.synced
        && outcome.slots.is_empty()
        && outcome.returned.is_empty()
        // Room may have appeared while a firm refusal was on its way.
        && outcome.refused.as_ref().is_some_and(|refused| ledger.is_no_looser_than(refused.as_of));
    !outcome.is_open() && (!job.afresh || !outcome.has_ended() || is_still_refused)
}

/// The part of a request whose casts came back, as another attempt.
fn remainder(ledger: &Ledger, request: &Request, outcome: &Outcome) -> Request {
    let mut rest = request.clone();
    rest.instances = outcome.reopened().map(|slot| slot.instance.clone()).collect();
    // All or none covers placing, and the others are already being built.
    rest.min_count = 0;
    rest.retry.attempts = outcome.reopened().map(|slot| slot.attempt).max().unwrap_or_default();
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
