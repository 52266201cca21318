//! The leader's passes through the queue.
//!
//! A pass tries one request at a time, and goes on as soon as that has been planned. A request that lacks room keeps
//! the hosts that could serve it from all behind it, so that a large one is not starved by small ones. Nothing is
//! kept from an evacuee, which was running before any of them.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::ledger::sabotage::Sabotage;
use crate::ledger::{HostId, Op, Outcome, Position, Turn, WaitingRequest};
use crate::model::{ApiError, COMPUTE, RefusalCause, RequestKey, Role};
use crate::wire::launch::LaunchArguments;
use crate::wire::{self, Message, Method};
use crate::worker::context::Context;
use crate::worker::job::{Job, JobId};
use crate::worker::jobs::Jobs;
use crate::worker::journal::Waiter;
use crate::worker::{Delivery, FIRST_OWN_TAG, launch};

const PAUSE_BETWEEN_PASSES: Duration = Duration::from_millis(400);

/// Each failed attempt lengthens that pause, so that passes take a small share of the leader's time.
const PAUSE_PER_LACK: Duration = Duration::from_millis(1);

/// A request whose result has not been sent by then is taken up again, since the worker that had it may be gone.
const RESUME_AFTER: Duration = Duration::from_secs(10);

/// Attempts wait in memory for their confirms, as deliveries do.
const MAX_IN_HAND: usize = 256;

/// Those that wait for their victims take far longer, and have a limit of their own.
const MAX_EVICTING: usize = 4096;

/// Other messages go on after this many attempts.
const MAX_AT_ONCE: usize = 64;

/// Finding a request's hosts reads every host. Past this many kinds of request, all behind them wait.
const MAX_KEEPERS: usize = 32;

#[derive(Default)]
pub struct Starter {
    pass: Option<Pass>,
    next_pass_at: Duration,
    /// Where the ledger stood when the last pass began.
    passed_at: Position,
    in_hand: HashMap<RequestKey, JobId>,
    /// When this session last set each request going that no longer waits.
    started_at: HashMap<RequestKey, Duration>,
    attempts_in_a_row: usize,
    has_warned: bool,
}

#[derive(Default)]
struct Pass {
    last_turn: Option<Turn>,
    /// The attempt that has yet to be planned, and whether hosts are kept from it.
    trying: Option<(JobId, bool)>,
    /// The classes of request that have failed, each with its least count.
    lacking: HashSet<(RequestKey, usize)>,
    kept_hosts: BTreeSet<HostId>,
    /// How many kinds of request keep hosts, and how many kinds of evacuee.
    keepers: usize,
    evacuees: usize,
    /// No request that is further back may start.
    is_closed: bool,
}

impl Starter {
    /// Adds the job of the next attempt, if one is due. Returns whether it has.
    pub fn add_attempt(&mut self, jobs: &mut Jobs, cx: &mut Context) -> bool {
        self.attempts_in_a_row += 1;
        let has_added = !cx.is_draining && self.attempts_in_a_row <= MAX_AT_ONCE && self.go_on(jobs, cx);
        if !has_added {
            let must_yield = std::mem::take(&mut self.attempts_in_a_row) > MAX_AT_ONCE;
            self.next_pass_at = if must_yield { cx.now } else { self.next_pass_at };
        }
        has_added
    }

    /// Between passes, and in one that has made way for other messages. A confirm or a verdict wakes any other.
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        Some(self.next_pass_at).filter(|&at| at > now || (at == now && self.pass.is_some()))
    }

    fn go_on(&mut self, jobs: &mut Jobs, cx: &mut Context) -> bool {
        let ledger = cx.ledger;
        if self.pass.is_none() {
            if ledger.wait_queue().is_empty()
                || cx.now < self.next_pass_at
                || ledger.position() == self.passed_at
            {
                return false;
            }
            self.passed_at = ledger.position();
            self.started_at
                .retain(|&key, _| ledger.wait_queue().get(key).is_some_and(|it| !ledger.is_waiting(it)));
        }
        self.next_pass_at = Duration::ZERO;
        let pass = self.pass.get_or_insert_default();
        if pass.trying.is_some_and(|(id, _)| jobs.get(id).is_some()) {
            return false;
        }
        self.in_hand.retain(|_, id| jobs.get(*id).is_some());
        let is_evicting = |id: &&JobId| jobs.get(**id).is_some_and(|job| job.build.victim_wait.is_some());
        let evicting = self.in_hand.values().filter(is_evicting).count();
        if self.in_hand.len() - evicting.min(MAX_EVICTING) >= MAX_IN_HAND {
            return false;
        }
        while let Some(pass) = &mut self.pass
            && let Some(request) = ledger.wait_queue().after(pass.last_turn)
        {
            // Only a fresh attempt shows which hosts must be kept for it.
            if self.in_hand.contains_key(&request.key()) && ledger.is_waiting(request) {
                return false;
            }
            (pass.last_turn, pass.trying) = (Some(request.turn()), None);
            if self.is_due(request, cx) && self.try_request(request, jobs, cx) {
                return true;
            }
        }
        let lacks = self.pass.take().map_or(0, |pass| pass.lacking.len() as u32);
        self.next_pass_at = cx.now + PAUSE_BETWEEN_PASSES + PAUSE_PER_LACK * lacks;
        false
    }

    fn is_due(&self, request: &WaitingRequest, cx: &Context) -> bool {
        let key = request.key();
        if self.in_hand.contains_key(&key) {
            return false;
        }
        if cx.ledger.is_waiting(request) {
            let is_open = |pass: &Pass| {
                let is_hopeful = !pass.lacking.contains(&(request.class, request.min_count));
                is_hopeful && (request.evacuation.is_some() || !pass.is_closed)
            };
            return self.pass.as_ref().is_some_and(is_open);
        }
        // The orders that this session has sent are safe, and their answers carry the request on.
        let awaits_child = cx.ledger.outcome(key).is_some_and(Outcome::is_waiting);
        self.started_at.get(&key).is_none_or(|&at| !awaits_child && cx.now >= at + RESUME_AFTER)
    }

    fn try_request(&mut self, request: &WaitingRequest, jobs: &mut Jobs, cx: &mut Context) -> bool {
        let (key, is_waiting) = (request.key(), cx.ledger.is_waiting(request));
        let Some(mut job) = attempt(request, jobs, cx) else {
            if !std::mem::replace(&mut self.has_warned, true) {
                tracing::error!(
                    "a waiting request cannot start: it is unreadable, or no build_plan_encryption_key opens it"
                );
            }
            if !is_waiting && cx.ledger.outcome(key).is_some_and(Outcome::has_ended) {
                self.started_at.insert(key, cx.now);
                cx.journal.append(&Op::WaitEnded(key), Waiter::Nobody);
            }
            return false;
        };
        if let (true, Some(pass), Method::RunInstance(build)) =
            (is_waiting, &mut self.pass, &mut job.message.method)
        {
            let mut is_held_back = false;
            if !pass.kept_hosts.is_empty() && request.evacuation.is_none() {
                let kept = cx.view().prospects_among(build, pass.kept_hosts.iter().copied());
                is_held_back = !kept.is_empty();
                build.ignore_hosts.extend(kept.iter().map(|&host| cx.ledger.host(host).name.clone()));
            }
            pass.trying = Some((job.id, is_held_back));
        } else {
            self.started_at.insert(key, cx.now);
        }
        self.in_hand.insert(key, job.id);
        jobs.add(job);
        true
    }

    /// An attempt has found room.
    pub(super) fn note_start(&mut self, job: &Job, now: Duration) {
        if job.build.is_attempt {
            self.started_at.insert(job.message.key, now);
        }
        if let Some(pass) = &mut self.pass {
            pass.trying.take_if(|(id, _)| *id == job.id);
        }
    }

    /// An attempt has found too little. Returns whether hosts were kept from it.
    pub(super) fn note_lack(
        &mut self,
        job: &Job,
        request: &WaitingRequest,
        lack: &ApiError,
        cx: &Context,
    ) -> bool {
        self.started_at.remove(&job.message.key);
        let Some(pass) = &mut self.pass else { return false };
        let is_held_back = pass.trying.take_if(|(id, _)| *id == job.id).is_some_and(|(_, it)| it);
        if !pass.lacking.insert((request.class, request.min_count)) || pass.is_closed {
            return is_held_back;
        }
        // Room that comes free is no use to a request that lacks quota, or that a rule bars from every host.
        if matches!(lack.cause, RefusalCause::Quota | RefusalCause::Group | RefusalCause::NoLiveHost) {
            return is_held_back;
        }
        if Sabotage::WaitTurn.is_on() {
            return is_held_back;
        }
        // An evacuee waits without end, so it must not stop those that could use other hosts.
        if request.evacuation.is_some() {
            pass.evacuees += 1;
            if pass.evacuees <= MAX_KEEPERS {
                pass.kept_hosts.extend(cx.view().prospects(job.placing().0));
            }
            return is_held_back;
        }
        pass.kept_hosts.extend(cx.view().prospects(job.placing().0));
        pass.keepers += 1;
        pass.is_closed |= if cx.config.zones.children.is_empty() {
            let mut hosts = cx.ledger.known_ids().filter(|&id| *cx.ledger.host(id).topic == *COMPUTE);
            pass.keepers >= MAX_KEEPERS || hosts.all(|id| pass.kept_hosts.contains(&id))
        } else {
            // A child's hosts cannot be kept one by one, and every request needs these.
            matches!(lack.cause, RefusalCause::Ram | RefusalCause::Vcpus | RefusalCause::Disk)
        };
        is_held_back
    }
}

fn attempt(request: &WaitingRequest, jobs: &mut Jobs, cx: &Context) -> Option<Box<Job>> {
    let (body, message) = match &request.launch {
        Some(launch) => {
            let body = wire::waiting::attempt(request, &launch::open(launch, cx)?);
            (body.clone(), wire::read_request(&body).ok()?)
        }
        None => rebuild(request, &launch::recall(request.instances.first()?, &request.spec, cx))?,
    };
    let id = jobs.next_id();
    let delivery =
        Delivery { tag: FIRST_OWN_TAG + id, body: body.clone(), redelivered: false, role: Role::Trusted };
    let mut job = Box::new(Job::new(id, delivery, body, message, cx.now));
    (job.build.is_attempt, job.build.was_batched) = (true, true);
    Some(job)
}

/// The message of an attempt to build an instance again, as it is sent and as it is planned.
pub fn rebuild(request: &WaitingRequest, arguments: &LaunchArguments) -> Option<(Bytes, Message)> {
    let body = wire::waiting::rebuild(request, arguments);
    let mut message = wire::read_request(&body).ok()?;
    if let Method::RunInstance(build) = &mut message.method {
        (build.kept, build.labels) = (Some(request.spec.clone()), request.labels.clone());
    }
    Some((body, message))
}
