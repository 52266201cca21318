//! Has the plain builds that are waiting solved together, away from the worker's thread.
//!
//! Nothing is held during a solve. Its answer is checked against the ledger as it then stands, and
//! what it leaves out, or loses in the journal, is planned like any other request.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Worker;
use super::deciding::{SMALL_CASTING_BYTES, label};
use super::job::{Job, JobId, Sender};
use crate::model::Request;
use crate::plan::{Model, Task, solver};
use crate::solve::{Budget, Solution};
use crate::wire::Method;

/// A batch is claimed in one record, so what its casts would hold is bounded.
const MAX_BATCH_BYTES: usize = 1 << 20;

/// How long past its budget an answer is awaited.
const PATIENCE: Duration = Duration::from_secs(1);

/// Work for another thread, whose result is an [`super::Input::Solved`].
pub struct Solve {
    number: u64,
    task: Task,
    pub budget: Duration,
}

/// The answer to a [`Solve`].
#[derive(Debug, Clone)]
pub struct Solved {
    number: u64,
    solution: Result<Solution, String>,
}

impl Solve {
    pub fn run(self, budget: &dyn Budget) -> Solved {
        Solved { number: self.number, solution: self.task.run(budget).map_err(|failure| failure.to_string()) }
    }
}

#[derive(Default)]
pub struct Solving {
    /// The builds for the next batch.
    waiting: BTreeSet<JobId>,
    batch: Option<Batch>,
    /// The batch's solve, until the driver takes it.
    untaken: Option<Solve>,
    last_number: u64,
}

struct Batch {
    jobs: Vec<JobId>,
    model: Model,
    overdue_at: Duration,
    answer: Option<Result<Solution, String>>,
}

impl Solving {
    pub fn deadline(&self) -> Option<Duration> {
        self.batch.as_ref().map(|batch| batch.overdue_at)
    }

    pub fn enlist(&mut self, id: JobId, job: &mut Job) {
        job.was_enlisted = true;
        self.waiting.insert(id);
    }

    pub fn take_answer(&mut self, Solved { number, solution }: Solved) {
        if let Some(batch) = self.batch.as_mut().filter(|_| number == self.last_number) {
            batch.answer = Some(solution);
        }
    }

    /// Forgets its jobs. The answer that is still to come will be ignored.
    pub fn abandon(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::default() };
    }
}

impl Worker {
    /// The solve that [`Self::advance`] has asked for, if any. There is one at a time.
    pub fn take_solve(&mut self) -> Option<Solve> {
        self.solving.untaken.take()
    }

    /// Whether a job that is about to be planned should wait for others. It does so only once.
    pub(super) fn joins_batch(&self, job: &Job) -> bool {
        self.planner.policy().solving.solver.is_some() && !job.was_enlisted && self.plain_build(job).is_some()
    }

    /// A caller's request for a first attempt, which can only go to this zone's own hosts.
    fn plain_build<'a>(&self, job: &'a Job) -> Option<&'a Request> {
        let (Method::RunInstance(request), ledger) = (&job.message.method, &self.ledger) else {
            return None;
        };
        let is_first = request.retry.hosts.is_empty()
            && ledger.outcome(job.message.key).is_none()
            && !ledger.is_deleted(request);
        let is_local = job.sender == Sender::Caller
            && self.children.is_empty()
            && request.blob.is_none()
            && request.instances.iter().all(|instance| ledger.whereabouts(instance).is_none())
            && request.group.as_ref().is_none_or(|group| ledger.group_whereabouts(&group.id).is_none());
        (is_first && is_local && job.casting_bytes() <= SMALL_CASTING_BYTES).then_some(request)
    }

    /// Starts on the next batch. Returns whether that has made any job runnable instead.
    pub(super) fn begin_solve(&mut self, now: Duration) -> bool {
        let Some(oldest) = self.solving.waiting.first() else { return false };
        // An older job that is blocked has the first call on the room.
        let is_behind = self.runnable.first().is_some_and(|blocked| blocked < oldest);
        if self.solving.batch.is_some() || is_behind || !self.scribe.has_room() {
            return false;
        }
        let settings = self.planner.policy().solving;
        let (solver, budget) =
            (settings.solver.filter(|_| !self.draining).map(solver), settings.worker_budget);
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while jobs.len() < settings.max_batch_requests
            && bytes < MAX_BATCH_BYTES
            && let Some(id) = self.solving.waiting.pop_first()
        {
            bytes += self.jobs[&id].casting_bytes();
            jobs.push(id);
        }
        let requests: Vec<_> =
            jobs.iter().map(|id| &self.jobs[id]).filter_map(|job| self.plain_build(job)).collect();
        if let Some(solver) = solver.filter(|_| requests.len() == jobs.len())
            && self.planner.is_worth_solving(&self.ledger, &requests)
            && let model = self.planner.model_fairly(&self.ledger, &requests)
            && model.is_open()
        {
            self.solving.last_number += 1;
            let (number, task) = (self.solving.last_number, model.task(solver));
            self.solving.untaken = Some(Solve { number, task, budget });
            self.solving.batch =
                Some(Batch { jobs, model, overdue_at: now + budget + PATIENCE, answer: None });
            return false;
        }
        self.runnable.extend(jobs);
        true
    }

    /// Acts on the batch's answer, or stops waiting for it.
    pub(super) fn end_solve(&mut self, now: Duration) {
        let is_unwanted = self.draining || self.ledger.is_recovering();
        let is_over = |batch: &mut Batch| batch.answer.is_some() || batch.overdue_at <= now || is_unwanted;
        let Some(Batch { jobs, model, answer, .. }) = self.solving.batch.take_if(is_over) else { return };
        self.solving.untaken = None;
        self.runnable.extend(&jobs);
        let count = jobs.len();
        match answer {
            _ if is_unwanted => {}
            None => tracing::warn!("the solver is late, so {count} requests are planned in turn"),
            Some(Err(failure)) => tracing::warn!("{failure}, so {count} requests are planned in turn"),
            Some(Ok(solution)) => {
                solution.warning.iter().for_each(|warning| tracing::warn!("{warning}"));
                self.claim_solved(&jobs, &model, &solution);
            }
        }
    }

    fn claim_solved(&mut self, jobs: &[JobId], model: &Model, solution: &Solution) {
        let (mut ids, mut requests, mut seats) = (Vec::new(), Vec::new(), Vec::new());
        for (id, own) in jobs.iter().zip(model.seats(solution)) {
            // Another worker may have decided a copy of it meanwhile.
            if let Some(request) = self.plain_build(&self.jobs[id]) {
                ids.push(*id);
                requests.push(request);
                seats.push(own);
            }
        }
        let plans = self.planner.seat_fairly(&self.ledger, &requests, &seats);
        let (instances, bound) = (solution.placed(), solution.bound);
        tracing::debug!(requests = jobs.len(), claimed = plans.len(), instances, bound, "solved a batch");
        for (at, plan) in plans {
            let id = ids[at];
            let mut job = self.jobs.remove(&id).expect("a job of the batch is in hand");
            let (request, _) = job.message.method.placing().expect("it is a build");
            let mut decision = self.planner.view(&self.ledger).decision(job.message.key, request, &plan);
            label(&mut decision, &job.message, request);
            self.runnable.remove(&id);
            self.submit(id, &mut job, decision, plan);
            self.stats.claims_solved += 1;
            self.jobs.insert(id, job);
        }
    }
}
