//! What the queue adds to the job of a build or a delete.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Starter;
use crate::api::RunInstance;
use crate::ledger::{
    Decision, Delegation, Intent, Ledger, Op, Outcome, Refused, Stage, WaitStep, WaitingRequest,
};
use crate::model::{ApiError, ErrorClass, InstanceSpec, Name, Queueing, RefusalCause, Request, RequestKey};
use crate::plan::Plan;
use crate::worker::context::Context;
use crate::worker::job::{Job, Next, Proposal, derived_key};
use crate::worker::launch;
use crate::worker::tree::{Sender, Tree};

const BEHIND: &str = "the room that it could use is kept for the requests ahead of it";

/// A build's plan, before it becomes a decision.
pub struct Review<'a> {
    pub job: &'a Job,
    /// The part of the job's request that was planned.
    pub request: &'a Request,
    pub plan: &'a Plan,
    pub delegation: &'a Delegation,
}

pub enum Reviewed {
    AsPlanned,
    /// The job is refused instead, and with a step it then waits.
    Refused(ApiError, Option<WaitStep>),
    /// An attempt has found nothing new, so it ends with no decision.
    Unchanged,
}

/// Keeps an attempt in step with its request, which may have ended or changed. Returns whether it is still wanted.
pub fn follow_request(job: &mut Job, ledger: &Ledger) -> bool {
    let Some(waiting) = ledger.wait_queue().get(job.message.key) else { return false };
    job.is_new = ledger.is_waiting(waiting);
    waiting.instances == job.placing().0.instances
}

/// Proposes the delete of an instance that holds no room and may yet be built, if that is the job.
pub fn cancel(job: &Job, ledger: &Ledger) -> Option<Next> {
    let (request, _) = job.placing();
    let instance = request.instances.first().filter(|_| request.deletes)?;
    ledger.unplaced_spec(instance).filter(|spec| request.access.covers(spec.project.as_ref()))?;
    let decision = Decision {
        request: job.message.key,
        follows: ledger.outcome(job.message.key).map(|outcome| outcome.position),
        intent: Intent::NoClaim,
        topic: request.topic.clone(),
        attempt: 1,
        wait: Some(Box::new(WaitStep::Cancel(instance.clone()))),
        request_id: Some((*job.message.request_id).into()),
        ..Decision::default()
    };
    Some(Next::Propose(Op::Decide(Box::new(decision)), Proposal::Outcome(None)))
}

impl Review<'_> {
    pub fn decide(&self, starter: &mut Starter, tree: &Tree, cx: &mut Context) -> Reviewed {
        let ledger = cx.ledger;
        if let Some(waiting) = ledger.wait_queue().get(self.job.message.key) {
            return self.after_attempt(waiting, starter, cx);
        }
        if !ledger.wait_queue().is_empty()
            && let Some(id) = self.request.instances.iter().find(|id| ledger.waiting_for(id).is_some())
        {
            let reason = format!("an instance with the id {id} is waiting already");
            return Reviewed::Refused(ApiError::new(ErrorClass::InstanceExists, reason), None);
        }
        if self.request.priority > 0 && !self.may_raise_priority(cx) {
            let reason = "only an admin, or a project in priority_projects, may have a priority above 0";
            return Reviewed::Refused(ApiError::new(ErrorClass::Forbidden, reason), None);
        }
        match self.request.queueing.filter(|_| self.job.sender == Sender::Caller && self.is_unbegun(ledger)) {
            Some(terms) => self.join(terms, tree, cx).unwrap_or_else(|error| Reviewed::Refused(error, None)),
            None => Reviewed::AsPlanned,
        }
    }

    /// A parent's share was checked by the zone that was asked, and a reschedule at its first attempt.
    fn may_raise_priority(&self, cx: &Context) -> bool {
        let request = self.job.placing().0;
        let allowed = &cx.planner.policy().settings().general.priority_projects;
        let is_allowed = |project: &Name| allowed.iter().any(|it| **it == **project);
        let is_reschedule = request.retry.hosts.last().is_some_and(|tried| {
            matches!(&request.instances[..], [id] if cx.ledger.was_claimed_on(id, &tried.host, false))
        });
        self.job.message.is_admin
            || self.job.sender != Sender::Caller
            || is_reschedule
            || request.is_rebuild()
            || request.project_id.as_ref().is_some_and(is_allowed)
    }

    /// Whether none of its instances has had a host, so that the whole request can still wait.
    fn is_unbegun(&self, ledger: &Ledger) -> bool {
        let is_first =
            self.job.placing().0.retry.attempts == 0 && self.plan.picks.iter().all(|pick| !pick.present);
        let Some(outcome) = ledger.outcome(self.job.message.key).filter(|it| !it.has_ended()) else {
            return is_first;
        };
        // A claim whose victims did not leave was never cast.
        is_first
            && outcome.placed() == 0
            && outcome.stage() != Stage::Holding
            && outcome.returned.iter().all(|slot| slot.was_withdrawn)
            && (self.request.retry.attempts == 0 || !outcome.returned.is_empty())
    }

    /// The refusal of the whole request, if room or quota that comes free could overturn it.
    fn lack(&self) -> Option<&ApiError> {
        use ErrorClass::{InstanceLimitExceeded, NoValidHost, WillNotSchedule};
        let Delegation { handovers, deferred, holds, .. } = self.delegation;
        let places_nothing =
            self.plan.picks.is_empty() && handovers.is_empty() && deferred.is_empty() && !holds;
        let error = self.plan.shortfall.as_ref().filter(|_| places_nothing)?;
        let may_pass = matches!(error.class, NoValidHost | WillNotSchedule | InstanceLimitExceeded);
        (may_pass && error.cause != RefusalCause::Attempts).then_some(error)
    }

    fn after_attempt(&self, waiting: &WaitingRequest, starter: &mut Starter, cx: &Context) -> Reviewed {
        let Some(lack) = self.lack().filter(|_| self.is_unbegun(cx.ledger)) else {
            starter.note_start(self.job, cx.now);
            return Reviewed::AsPlanned;
        };
        let is_held_back = starter.note_lack(self.job, waiting, lack, cx);
        let lack = if is_held_back { ApiError::new(ErrorClass::NoValidHost, BEHIND) } else { lack.clone() };
        let is_all_said = cx.ledger.wait_queue().untried_in(waiting.class).next().is_none();
        if cx.ledger.is_waiting(waiting) && *waiting.lacks.reason == lack.reason && is_all_said {
            return Reviewed::Unchanged;
        }
        Reviewed::Refused(lack, Some(WaitStep::Stay))
    }

    fn join(&self, terms: Queueing, tree: &Tree, cx: &mut Context) -> Result<Reviewed, ApiError> {
        let (ledger, job) = (cx.ledger, self.job);
        let (request, _) = job.placing();
        // It is refused even while there is room, so that a script does not fail only once the cloud is full.
        let launch = launch::keep(&job.body, "a request that may wait", cx)?;
        let lack = match self.lack() {
            Some(lack) if tree.might_ever_fit(request, cx.view()) => lack.clone(),
            Some(lack) => return Err(with_note(lack, "it would not fit even in an empty zone")),
            None if self.is_behind(ledger) => ApiError::new(ErrorClass::NoValidHost, BEHIND),
            None => return Ok(Reviewed::AsPlanned),
        };
        let like = serde_json::to_vec(&RunInstance::like(request)).expect("it is plain JSON");
        let new = WaitingRequest {
            unique_id: format!("{:032x}", derived_key(job.message.key, ledger.position(), "/wait").as_u128())
                .into(),
            request_id: (*job.message.request_id).into(),
            instances: request.instances.clone(),
            min_count: request.min_count,
            class: RequestKey::of(&like),
            spec: Arc::new(InstanceSpec::of(request)),
            labels: request.labels.clone(),
            numbers: request.numbers.clone(),
            launch: Some(launch),
            evacuation: None,
            priority: request.priority,
            queue_seconds: terms.seconds,
            lacks: Refused::firm(lack.clone(), ledger.position()),
            is_untried: false,
            rank: 0,
            joined_at: 0,
            expires_at: 0,
        };
        if new
            .instances
            .iter()
            .any(|id| ledger.view().homes(id).next().is_some() || ledger.whereabouts(id).is_some())
        {
            return Ok(Reviewed::AsPlanned);
        }
        ledger.wait_queue().check(&new).map_err(|why| with_note(&lack, &format!("it cannot wait: {why}")))?;
        Ok(Reviewed::Refused(lack, Some(WaitStep::Join(Box::new(new)))))
    }

    /// Whether a new request that has found room must leave it to the leader, which knows whose turn it is.
    fn is_behind(&self, ledger: &Ledger) -> bool {
        let has_found_room = !self.plan.picks.is_empty() || !self.delegation.handovers.is_empty();
        let precedence = (self.request.is_preemptible, Reverse(self.request.priority));
        let mut ahead = ledger.wait_queue().iter().take_while(|other| other.turn().0 <= precedence);
        has_found_room
            && ledger.outcome(self.job.message.key).is_none_or(Outcome::has_ended)
            && ahead.any(|other| ledger.is_waiting(other))
    }
}

fn with_note(error: &ApiError, note: &str) -> ApiError {
    ApiError { reason: format!("{}; {note}", error.reason), ..error.clone() }
}
