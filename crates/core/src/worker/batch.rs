//! Has the plain builds that are waiting solved together, away from the worker's thread.
//!
//! Nothing is held during a solve. Its answer is checked against the ledger as it then stands, and
//! what it leaves out, or loses in the journal, is planned like any other request.

use std::collections::BTreeSet;
use std::time::Duration;

use super::contention::Contention;
use super::context::Context;
use super::job::{Job, JobId};
use super::jobs::Jobs;
use super::schedule::{self, SMALL_CAST_BYTES};
use super::tree::Tree;
use crate::ledger::{Delegation, Ledger};
use crate::model::Request;
use crate::plan::{Model, Task, solver};
use crate::solve::{Budget, Solution, Steps};
use crate::wire::Method;

/// A batch is claimed in one record, so the size of its casts is bounded.
const MAX_BATCH_BYTES: usize = 1 << 20;

/// How long past its budget an answer is awaited.
const MAX_OVERRUN: Duration = Duration::from_secs(1);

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
pub struct Batcher {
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

impl Batcher {
    pub fn deadline(&self) -> Option<Duration> {
        self.batch.as_ref().map(|batch| batch.overdue_at)
    }

    pub fn take_solve(&mut self) -> Option<Solve> {
        self.untaken.take()
    }

    pub fn take_answer(&mut self, Solved { number, solution }: Solved) {
        if number == self.last_number
            && let Some(batch) = &mut self.batch
        {
            batch.answer = Some(solution);
        }
    }

    /// Forgets the jobs. The answer that is still to come will be ignored.
    pub fn disconnect(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::default() };
    }

    /// Takes a job for this zone's own hosts into the next batch, and returns whether it did.
    pub fn enlist(&mut self, job: &mut Job, cx: &Context) -> bool {
        let has_solver = cx.planner.policy().solving.solver.is_some();
        let joins = has_solver && !job.build.was_batched && first_attempt(job, cx.ledger).is_some();
        if joins {
            job.build.was_batched = true;
            self.waiting.insert(job.id);
        }
        joins
    }

    /// Starts on the next batch. Returns whether that has made its jobs runnable instead.
    pub fn begin(&mut self, jobs: &mut Jobs, tree: &Tree, cx: &mut Context) -> bool {
        let Some(&oldest) = self.waiting.first() else { return false };
        // An older job that is blocked has the first call on the room.
        let is_behind = jobs.oldest_runnable().is_some_and(|blocked| blocked < oldest);
        if self.batch.is_some() || is_behind || !cx.journal.has_room() {
            return false;
        }
        let settings = cx.planner.policy().solving;
        let (mut ids, mut bytes) = (Vec::new(), 0);
        while ids.len() < settings.max_batch_requests
            && bytes < MAX_BATCH_BYTES
            && let Some(id) = self.waiting.pop_first()
        {
            bytes += jobs.get(id).map_or(0, Job::cast_bytes);
            ids.push(id);
        }
        let requests: Option<Vec<_>> = ids.iter().map(|&id| solvable(id, jobs, tree, cx.ledger)).collect();
        // The core reads no clock, so stating the problem is charged by its size, and the solver gets the rest.
        let steps = Steps::lasting(settings.worker_budget);
        if !cx.is_draining
            && let Some((kind, requests)) = settings.solver.zip(requests)
            && cx.planner.is_worth_solving(cx.ledger, &requests)
            && let Some(model) = cx.planner.model_fairly(cx.ledger, &requests, &steps)
            && model.is_open()
        {
            self.last_number += 1;
            let (budget, overdue_at) = (steps.left(0), cx.now + settings.worker_budget + MAX_OVERRUN);
            self.untaken = Some(Solve { number: self.last_number, task: model.task(solver(kind)), budget });
            self.batch = Some(Batch { jobs: ids, model, overdue_at, answer: None });
            return false;
        }
        ids.into_iter().for_each(|id| jobs.wake(id));
        true
    }

    /// Acts on the batch's answer, or stops waiting for it.
    pub fn finish(&mut self, jobs: &mut Jobs, contention: &mut Contention, tree: &Tree, cx: &mut Context) {
        let is_unwanted = cx.is_draining || cx.ledger.is_recovering();
        let is_over = |batch: &mut Batch| batch.answer.is_some() || batch.overdue_at <= cx.now || is_unwanted;
        let Some(batch) = self.batch.take_if(is_over) else { return };
        self.untaken = None;
        batch.jobs.iter().for_each(|&id| jobs.wake(id));
        let count = batch.jobs.len();
        match &batch.answer {
            _ if is_unwanted => {}
            None => tracing::warn!("the solver is late, so {count} requests are planned in turn"),
            Some(Err(failure)) => tracing::warn!("{failure}, so {count} requests are planned in turn"),
            Some(Ok(solution)) => batch.claim(solution, jobs, contention, tree, cx),
        }
    }
}

impl Batch {
    fn claim(
        &self,
        solution: &Solution,
        jobs: &mut Jobs,
        contention: &mut Contention,
        tree: &Tree,
        cx: &mut Context,
    ) {
        solution.warning.iter().for_each(|warning| tracing::warn!("{warning}"));
        let (mut ids, mut requests, mut seats) = (Vec::new(), Vec::new(), Vec::new());
        for (&id, own_seats) in self.jobs.iter().zip(self.model.seats(solution)) {
            // Another worker may have decided a copy of the request meanwhile.
            if let Some(request) = solvable(id, jobs, tree, cx.ledger) {
                ids.push(id);
                requests.push(request);
                seats.push(own_seats);
            }
        }
        let plans = cx.planner.seat_fairly(cx.ledger, &requests, &seats);
        let (instances, bound) = (solution.placed(), solution.bound);
        tracing::debug!(
            requests = self.jobs.len(),
            claimed = plans.len(),
            instances,
            bound,
            "solved a batch"
        );
        for (at, plan) in plans {
            let job = jobs.take(ids[at]).expect("a job of the batch is in hand");
            let decision = schedule::decide(&job, job.placing().0, &plan, Delegation::default(), cx);
            let next = schedule::claim(decision, plan, contention, cx);
            cx.metrics.stats.claims_solved += 1;
            jobs.proceed(job, next, cx);
        }
    }
}

fn solvable<'a>(id: JobId, jobs: &'a Jobs, tree: &Tree, ledger: &Ledger) -> Option<&'a Request> {
    first_attempt(jobs.get(id).filter(|job| tree.is_local(job, ledger))?, ledger)
}

/// The request of a small build that has not been tried yet.
fn first_attempt<'a>(job: &'a Job, ledger: &Ledger) -> Option<&'a Request> {
    let Method::RunInstance(request) = &job.message.method else { return None };
    let is_first = request.retry.hosts.is_empty()
        && ledger.outcome(job.message.key).is_none()
        && !ledger.is_deleted(request);
    (is_first && job.cast_bytes() <= SMALL_CAST_BYTES).then_some(request)
}
