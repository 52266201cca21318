//! Serves Nova's queues. A call is planned and claimed as any build is. Where its hosts come from is new, and so is
//! the step after the verdict, which allocates in Placement and replies.
//!
//! This file routes. `selecting.rs` has the stages of a call, and `mirror.rs` keeps the ledger in step with Nova.

mod allocating;
mod asks;
mod catalog;
mod choosing;
mod commands;
mod lane;
mod mirror;
mod refusing;
mod rounds;
mod selecting;
mod shadow;
mod updates;

use std::collections::BTreeMap;
use std::time::Duration;

pub use lane::LaneId;

use super::contention::Contention;
use super::context::Context;
use super::job::{Job, JobId, Next};
use super::jobs::Jobs;
use super::reply;
use crate::api::PingReply;
use crate::ledger::Verdict;
use crate::nova::{self, Answer, Ask, AskId, Call, Outage, Settings};
use crate::plan::Planner;
use crate::wire::Method;
use crate::wire::nova::NovaMessage;
use asks::{Asker, Asks};
use mirror::Mirror;
use selecting::{Selecting, Step};

/// Placement's whole answer takes memory for each node, so the calls that hold one may have about this many in all.
const MAX_NODES_IN_ANSWERS: usize = 4000;

pub struct Nova {
    settings: Settings,
    asks: Asks,
    mirror: Mirror,
    calls: BTreeMap<JobId, Selecting>,
    /// The calls that wait, each with when to look again. An answer or a reading wakes one sooner.
    asleep: BTreeMap<JobId, Duration>,
}

impl Nova {
    pub fn new(settings: Settings) -> Self {
        let (asks, mirror, calls, asleep) = Default::default();
        Self { settings, asks, mirror, calls, asleep }
    }

    /// The cells and the aggregates are read again too.
    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
        self.mirror.catalog.invalidate();
    }

    /// Takes a job's next step, unless it is a query that the rest of the worker answers as ever.
    pub fn step(&mut self, job: &mut Job, contention: &mut Contention, cx: &mut Context) -> Option<Next> {
        let message = match &job.message.method {
            Method::Nova(message) => message.clone(),
            Method::Explain { request, why_not } => {
                return Some(commands::explain(
                    request,
                    why_not.as_deref(),
                    job,
                    &self.mirror,
                    &self.settings,
                    cx,
                ));
            }
            other => return commands::refuse_change(other, job, cx),
        };
        match message {
            NovaMessage::Select(call) => return Some(self.select(&call, job, contention, cx)),
            NovaMessage::Ping(_) if self.settings.is_shadow => {}
            NovaMessage::Ping(arg) => {
                return Some(reply::with(Ok(PingReply { arg, service: nova::TOPIC.into() }), job, cx));
            }
            NovaMessage::AggregatesChanged => self.mirror.catalog.invalidate(),
            NovaMessage::HostChanged { host, all } => {
                self.mirror.note_change(&host, all.as_deref(), cx.ledger)
            }
            NovaMessage::Deleted { instance } => self.mirror.note_delete(instance, cx.now),
        }
        Some(Next::Reply(Vec::new()))
    }

    fn select(&mut self, call: &Call, job: &mut Job, contention: &mut Contention, cx: &mut Context) -> Next {
        self.asleep.remove(&job.id);
        let mut selecting = self.calls.remove(&job.id).unwrap_or_default();
        let holding_answers = self.calls.values().filter(|other| other.holds_whole_answer()).count();
        let step = Step {
            call,
            job,
            selecting: &mut selecting,
            settings: &self.settings,
            asks: &mut self.asks,
            mirror: &mut self.mirror,
            contention,
            calls_in_hand: self.calls.len() + 1,
            may_ask_for_all: holding_answers < (MAX_NODES_IN_ANSWERS / cx.ledger.host_count().max(1)).max(2),
            cx,
        };
        let next = step.take();
        if matches!(next, Next::Wait) {
            self.asleep.insert(job.id, selecting.wake_at());
        }
        if !matches!(next, Next::Reply(_)) {
            self.calls.insert(job.id, selecting);
        }
        next
    }

    pub fn on_verdict(&mut self, job: JobId, verdict: Verdict, cx: &Context) -> Next {
        if let Some(selecting) = self.calls.get_mut(&job) {
            selecting.on_verdict(verdict, cx.ledger.position());
        }
        Next::Again
    }

    pub fn on_answer(
        &mut self,
        id: AskId,
        answer: Result<Answer, Outage>,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        match self.asks.take_asker(id) {
            None => {}
            Some(Asker::Call(job)) => {
                if let Some(selecting) = self.calls.get_mut(&job) {
                    selecting.on_answer(answer);
                }
                self.asleep.remove(&job).into_iter().for_each(|_| jobs.wake(job));
            }
            Some(asker) => {
                self.mirror.on_answer(asker, answer, &mut self.asks, cx);
                self.wake_readers(jobs);
            }
        }
    }

    /// Takes the verdict on what a reading has journalled. `None` stands for the catalog.
    pub fn on_mirrored(&mut self, lane: Option<LaneId>, verdict: Verdict, jobs: &mut Jobs, cx: &mut Context) {
        self.mirror.on_folded(lane, verdict, &mut self.asks, cx);
        self.wake_readers(jobs);
    }

    fn wake_readers(&mut self, jobs: &mut Jobs) {
        self.wake_where(jobs, |selecting, _| selecting.awaits_reading());
    }

    pub fn wake_due(&mut self, jobs: &mut Jobs, now: Duration) {
        self.wake_where(jobs, |_, due| due <= now);
    }

    fn wake_where(&mut self, jobs: &mut Jobs, is_woken: impl Fn(&Selecting, Duration) -> bool) {
        self.asleep.retain(|&job, &mut due| {
            let is_woken = self.calls.get(&job).is_some_and(|selecting| is_woken(selecting, due));
            if is_woken {
                jobs.wake(job);
            }
            !is_woken
        });
    }

    /// Begins the readings that are wanted. The leader also does those that no call waits for.
    pub fn read(&mut self, is_leader: bool, cx: &mut Context) {
        if is_leader {
            self.mirror.keep_up(&self.settings, &mut self.asks, cx);
        }
        self.mirror.begin_readings(&mut self.asks, cx);
    }

    /// The mirror needs none, since the journal's ticks come each second.
    pub fn deadline(&self) -> Option<Duration> {
        self.asleep.values().min().copied()
    }

    pub fn take_asks(&mut self) -> Vec<(AskId, Ask)> {
        self.asks.take()
    }

    /// The broker will deliver the calls again, and casts may be lost meanwhile.
    pub fn disconnect(&mut self, planner: &mut Planner) {
        for plan in std::mem::take(&mut self.calls).into_values().filter_map(Selecting::into_guess) {
            planner.release(&plan);
        }
        self.asleep.clear();
        self.asks.disconnect();
        self.mirror.disconnect();
    }
}
