//! The worker as a state machine: inputs and `now` in, commands and the next deadline out.
//!
//! This file only routes. A delivery becomes a [`Job`] in [`intake`], and waits in [`jobs`]. The main
//! job, from its plan to its reply, is in [`schedule`]. The other parts own their state, and are lent a
//! [`context::Context`].

mod admin;
mod batch;
mod commit;
mod contention;
mod context;
mod evictor;
mod fencing;
mod hold_waits;
mod intake;
mod io;
mod job;
mod jobs;
mod journal;
mod launch;
mod leader;
mod leases;
mod leftovers;
mod moves;
mod node_calls;
mod nova;
mod observe;
mod outbox;
mod permissions;
mod probe;
mod quarantine;
mod queries;
mod release;
mod reply;
mod resends;
mod schedule;
mod tree;
mod waiting;

use std::time::Duration;

pub use batch::{Solve, Solved};
pub use context::PageSize;
pub use fencing::{FenceRun, FenceSettings};
pub use io::{
    Archive, Command, Delivery, DeliveryTag, Destination, Entry, FIRST_OWN_TAG, Input, Origin, Publication,
    PublicationId, RejectedQueue,
};
pub use journal::{ARCHIVE_MAX_MB, TICK};
pub use leases::LeaseSettings;
pub use observe::{History, HistoryKind, Latencies, Stats};
pub use tree::{ChildAnswers, Ticket};

use crate::api::{Call, Findings, Inquiry, PingReply, ShowReply, Survey, ZoneStatus};
use crate::ledger::{About, Admission, Ledger, Op, Record, Rules, Verdict, WorkerId};
use crate::model::{ApiError, Name, RefusalCause};
use crate::nova::{Ask, AskId};
use crate::plan::ClusterView;
use crate::policy::Policy;
use crate::wire::{Message, Method};
use crate::zones;
use batch::Batcher;
use contention::Contention;
use context::{Mode, Shared};
use evictor::Evictor;
use fencing::Fencer;
use job::{Job, JobId, Next, Proposal, State};
use jobs::Jobs;
use journal::{JournalClient, Phase, Reading, Waiter, Waiters};
use leader::Leader;
use leases::Leases;
use leftovers::LeftoverSweep;
use moves::MoveWatch;
use nova::Nova;
use outbox::{Owner, Sent};
use quarantine::Quarantine;
use queries::inquiries;
use schedule::Scheduler;
use tree::Tree;
use waiting::Starter;

/// One scheduler worker. Times are measured from any fixed moment, on a clock that never goes back.
pub struct Worker {
    shared: Shared,
    session: Session,
    tree: Tree,
    leases: Leases,
    batcher: Batcher,
    /// Present if the worker stands in for nova-scheduler.
    nova: Option<Nova>,
    /// Why the worker cannot go on.
    fault: Option<String>,
}

/// The work of one connection to the broker. It is dropped on disconnect, since the broker delivers
/// the requests again.
#[derive(Default)]
struct Session {
    jobs: Jobs,
    quarantine: Quarantine,
    contention: Contention,
    leader: Leader,
    move_watch: MoveWatch,
    evictor: Evictor,
    starter: Starter,
    fencer: Fencer,
    leftover_sweep: LeftoverSweep,
}

// Setting up.
impl Worker {
    /// `id` must be random: it tells this worker's records from all others, and seeds its choices.
    /// `topic` is the zone's `scheduler_topic`.
    pub fn new(id: WorkerId, topic: &str, rules: Rules, policy: Policy) -> Self {
        Self::with(Shared::new(id, topic, Mode::Serve, policy, JournalClient::new(id, rules)))
    }

    /// Makes a worker that takes no requests, for an export or an import. It is ready once it has read
    /// the zone's ledger, and has carried that and `imported` over into a new epoch.
    pub fn for_transfer(id: WorkerId, topic: &str, policy: Policy, imported: Option<Ledger>) -> Self {
        Self::with(Shared::new(id, topic, Mode::Transfer, policy, JournalClient::for_transfer(id, imported)))
    }

    fn with(shared: Shared) -> Self {
        let (session, tree, leases, batcher) = Default::default();
        Self { shared, session, tree, leases, batcher, nova: None, fault: None }
    }

    /// Decides by `policy` from now on. Rules that differ from the worker's last become the zone's.
    pub fn reload(&mut self, rules: Rules, policy: Policy) {
        self.set_policy(policy);
        self.shared.journal.set_rules(rules);
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.shared.planner.set_policy(&self.shared.ledger, policy);
    }

    /// Gives the worker its place in a tree of zones. Without this, its zone stands alone.
    pub fn set_zones(&mut self, config: zones::Config) {
        self.tree.configure(&config);
        self.shared.config.zones = config;
    }

    /// The settings must have passed [`LeaseSettings::scheduler`]. Plans that were made stand.
    pub fn set_leases(&mut self, settings: LeaseSettings) {
        self.leases.configure(settings);
    }

    pub fn set_fencing(&mut self, settings: FenceSettings) {
        self.shared.config.fencing = settings;
    }

    /// Has the worker stand in for nova-scheduler. Its policy's settings must have `serves_nova`.
    pub fn set_nova(&mut self, settings: crate::nova::Settings) {
        self.shared.config.is_shadow = settings.is_shadow;
        match &mut self.nova {
            Some(nova) => nova.configure(settings),
            None => self.nova = Some(Nova::new(settings)),
        }
    }

    /// Gives the time of day at `now`. Only leases use it.
    pub fn set_wall_clock(&mut self, since_1970: Duration, now: Duration) {
        self.leases.clock.set_wall(since_1970, now);
    }

    /// Says how many requests the session may have in hand.
    pub fn set_prefetch(&mut self, prefetch: usize) {
        self.shared.config.prefetch = prefetch;
    }

    pub fn set_page_size(&mut self, page_size: PageSize) {
        self.shared.config.page_size = page_size;
    }

    /// Has the worker list itself among the zone's members, for as long as it serves.
    pub fn register(&mut self, about: About) {
        self.shared.config.about = Some(about);
    }
}

// Inputs in, commands out.
impl Worker {
    /// Takes an input. Hand over all that are ready before calling [`Self::advance`], so that one record
    /// can carry their decisions.
    pub fn handle(&mut self, input: Input, now: Duration) {
        self.shared.now = now;
        match input {
            Input::Drain => self.shared.drain(),
            Input::Disconnected => self.disconnect(),
            Input::Connected if self.fault.is_none() => self.shared.journal.connect(&mut self.shared.outbox),
            Input::Connected => {}
            // This is the rest of a session that the worker has given up.
            _ if self.shared.journal.phase() == Phase::Offline => {}
            Input::Request(delivery) => {
                let Session { quarantine, jobs, .. } = &mut self.session;
                quarantine.admit(delivery, jobs, &mut self.shared.context());
            }
            Input::Journal(entry) => self.read_entry(&entry),
            Input::Snapshot(snapshot) => match self.shared.load(snapshot.as_deref()) {
                Ok(()) => {
                    self.shared.journal.resume_after_snapshot(&self.shared.ledger, &mut self.shared.outbox)
                }
                Err(fault) => self.halt(fault),
            },
            Input::Archive(_) if !self.shared.journal.awaits_archive() => {}
            Input::Archive(archive) => {
                if let Err(fault) = self.replay(&archive) {
                    self.halt(fault);
                }
            }
            Input::Confirmed { id, returned } => match self.shared.outbox.settle(id) {
                // The earlier copy may have arrived, so this one's return proves nothing.
                Some(sent) if returned && sent.is_resend => self.on_nack(sent),
                Some(sent) => self.on_confirm(sent.owner, returned),
                None => {}
            },
            Input::Nacked { id } => {
                if let Some(sent) = self.shared.outbox.settle(id) {
                    self.on_nack(sent);
                }
            }
            Input::Reply(body) => self.tree.take_reply(&body, &mut self.session.jobs, now),
            Input::Solved(solved) => self.batcher.take_answer(*solved),
            Input::Fenced { host, result } => {
                self.session.fencer.on_result(&host, result, &mut self.shared.context())
            }
            Input::Answer { id, answer } => {
                if let Some(nova) = &mut self.nova {
                    nova.on_answer(id, *answer, &mut self.session.jobs, &mut self.shared.context());
                }
            }
        }
    }

    /// Does the work that the inputs and the passing of time call for, and returns what to do on the bus.
    pub fn advance(&mut self, now: Duration) -> Vec<Command> {
        self.shared.now = now;
        if self.shared.journal.writer.is_overdue(now) {
            self.reconnect("the journal does not deliver what the broker confirmed".into());
        }
        if self.shared.is_serving() {
            self.run_timers();
            if !self.shared.ledger.is_recovering() {
                self.work();
            }
        }
        self.shared.flush()
    }

    /// Says when to call [`Self::advance`] even if nothing has happened.
    pub fn deadline(&self) -> Option<Duration> {
        let Shared { journal, ledger, config, now, .. } = &self.shared;
        if !self.shared.is_serving() {
            return journal.deadline();
        }
        let is_leader = ledger.leader() == Some(config.id);
        let deadlines = [
            journal.deadline(),
            self.session.jobs.deadline(),
            self.tree.deadline(),
            self.batcher.deadline(),
            self.nova.as_ref().and_then(Nova::deadline),
            if is_leader { self.leases.deadline(ledger, *now) } else { None },
            if is_leader { self.session.starter.deadline(*now) } else { None },
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Takes the solve that [`Self::advance`] has asked for, if any. There is one at a time.
    pub fn take_solve(&mut self) -> Option<Solve> {
        self.batcher.take_solve()
    }

    /// Takes what [`Self::advance`] has asked of OpenStack's services. Answer each with [`Input::Answer`].
    pub fn take_asks(&mut self) -> Vec<(AskId, Ask)> {
        self.nova.as_mut().map(Nova::take_asks).unwrap_or_default()
    }

    /// Takes the runs of the fence program that [`Self::advance`] has asked for. Answer each with [`Input::Fenced`],
    /// or kill it when the session ends.
    pub fn take_fences(&mut self) -> Vec<FenceRun> {
        self.session.fencer.take_due()
    }

    fn run_timers(&mut self) {
        self.shared.run_timers();
        let (Session { jobs, contention, .. }, cx) = (&mut self.session, &mut self.shared.context());
        jobs.send_due(cx);
        self.tree.run_timers(jobs, cx);
        self.batcher.finish(jobs, contention, &self.tree, cx);
        jobs.wake_postponed(cx.now);
        if let Some(nova) = &mut self.nova {
            nova.wake_due(jobs, cx.now);
        }
    }

    fn work(&mut self) {
        let is_server = self.shared.config.mode == Mode::Serve;
        if is_server && self.nova.is_none() {
            self.leases.clock.keep_time(&mut self.shared.context());
        }
        self.run_jobs();
        // A trial may end as the jobs run, and what it kept waiting can then run at once.
        self.session.quarantine.advance(&mut self.session.jobs, &mut self.shared.context());
        self.run_jobs();
        while self.batcher.begin(&mut self.session.jobs, &self.tree, &mut self.shared.context()) {
            self.run_jobs();
        }
        let is_leader = is_server && self.session.leader.hold_election(&mut self.shared.context());
        while is_leader
            && self.session.starter.add_attempt(&mut self.session.jobs, &mut self.shared.context())
        {
            self.run_jobs();
        }
        self.tree.request_offers(&mut self.shared.context());
        if let Some(nova) = &mut self.nova {
            nova.read(is_leader, &mut self.shared.context());
        }
        if is_leader {
            self.leases.monitor(&mut self.shared);
            let cx = &mut self.shared.context();
            self.leases.cast_commands(cx);
            self.session.move_watch.run(cx);
            self.session.evictor.run(cx);
            self.session.fencer.run(cx);
            self.session.leftover_sweep.run(cx);
            self.session.leader.publish_events(cx);
            self.session.leader.resign_if_draining(cx);
        }
    }

    fn on_confirm(&mut self, owner: Owner, returned: bool) {
        let (jobs, cx) = (&mut self.session.jobs, &mut self.shared.context());
        match owner {
            Owner::Cast { job, instance, host } => {
                jobs.on_cast_confirmed(job, returned.then_some((instance, host)), cx)
            }
            Owner::Reply(job) => jobs.on_reply_confirmed(job, returned, cx),
            Owner::Rejection(tag) => jobs.acknowledge(tag, cx),
            Owner::Record(number) => cx.journal.on_confirm(number, cx.now),
            Owner::Archive(position) => self.shared.journal.on_archived(position),
            Owner::Event(number) => self.session.leader.on_event_confirmed(number),
            Owner::LeaseCommand(position) => self.leases.on_command_confirmed(position, returned, cx.ledger),
        }
    }

    /// A nack concerns one message, and ends no session, unless later messages counted on that one.
    fn on_nack(&mut self, sent: Sent) {
        if matches!(sent.owner, Owner::Archive(_)) {
            return self
                .reconnect(format!("the broker refused a message for {}", resends::recipient(&sent.to)));
        }
        if let Some(owner) = self.session.jobs.on_nack(sent, &mut self.shared.context()) {
            // The leader casts a lease's command again at the next tick. A listener's full queue is its
            // own affair, and whether the journal has a record shows when that is read back.
            let returned = matches!(owner, Owner::LeaseCommand(_));
            self.on_confirm(owner, returned);
        }
    }

    fn disconnect(&mut self) {
        for plan in std::mem::take(&mut self.session).jobs.into_claims() {
            self.shared.planner.release(&plan);
        }
        self.tree.disconnect();
        self.leases.disconnect();
        self.batcher.disconnect();
        if let Some(nova) = &mut self.nova {
            nova.disconnect(&mut self.shared.planner);
        }
        self.shared.journal.disconnect();
        self.shared.outbox.disconnect();
    }

    fn reconnect(&mut self, reason: String) {
        self.disconnect();
        self.shared.outbox.push(Command::Reconnect(reason));
    }

    fn halt(&mut self, fault: String) {
        self.disconnect();
        self.fault = Some(fault);
    }
}

// Routing a job.
impl Worker {
    fn run_jobs(&mut self) {
        while self.shared.journal.writer.has_room()
            && let Some(mut job) = self.session.jobs.pop_runnable()
        {
            let next = self.step(&mut job);
            let is_blocked = matches!(next, Next::Blocked);
            self.session.jobs.proceed(job, next, &mut self.shared.context());
            if is_blocked {
                break;
            }
        }
        if self.session.jobs.is_empty() {
            self.session.contention.end_burst();
        }
    }

    fn step(&mut self, job: &mut Job) -> Next {
        // This is the read barrier: the ledger must hold all that the journal did when the job arrived.
        if !job.is_synced && job.reads_ledger(self.tree.may_forward(job, &self.shared.config.zones)) {
            return Next::Sync;
        }
        let cx = &mut self.shared.context();
        if let State::Received { first_step } = &mut job.state {
            if let Err(denial) = permissions::check_method(&job.delivery.role, &job.message.method, cx.ledger)
            {
                return Next::Forbid(denial);
            }
            let first_step = first_step.take();
            job.state = State::Ready;
            return first_step.map_or_else(|| self.step(job), |next| *next);
        }
        if let Some(next) =
            self.nova.as_mut().and_then(|nova| nova.step(job, &mut self.session.contention, cx))
        {
            return next;
        }
        if let Some(next) = self.tree.intercept(job, cx) {
            return next;
        }
        match &job.message.method {
            Method::RunInstance(request) if request.lease_id.is_some() && request.evacuation.is_none() => {
                leases::take_failed_build(job, cx)
            }
            Method::RunInstance(_) | Method::Move(_) | Method::Route { .. } => {
                let Session { jobs, contention, starter, .. } = &mut self.session;
                Scheduler { jobs, contention, starter, tree: &mut self.tree, batcher: &mut self.batcher }
                    .step(job, cx)
            }
            Method::End(cause) => release::propose(job, cause, cx),
            Method::Lease { call, access } => {
                let (call, access) = (call.clone(), access.clone());
                self.leases.serve(job, &call, &access, &mut self.shared)
            }
            Method::Node(call) => node_calls::answer(call, &mut job.state, cx),
            Method::Nova(_) => Next::GiveUp("this worker does not stand in for nova-scheduler"),
            Method::Fleet(call) => admin::serve(&call.clone(), job, cx),
            Method::Get(lookup) => self.tree.get(&lookup.clone(), job, cx),
            Method::GetAll(listing) => self.tree.list(&listing.clone(), job, cx),
            &Method::Survey(extent) => self.tree.answer_survey(extent, job, cx),
            Method::ZoneSummary => reply::with(Ok(self.tree.summary(cx)), job, cx),
            Method::Select(_) | Method::ZoneOffers { .. } => self.tree.offer(job, cx),
            Method::SelectHosts(request) => queries::select_hosts(request, job, cx),
            Method::Explain { request, why_not } => queries::explain(request, why_not.as_deref(), job, cx),
            Method::Show { id } => self.tree.show(&id.clone(), job, cx),
            Method::ShowHostResources { host } => reply::with(
                crate::wire::host_resources(cx.ledger, host, job.message.caller.as_ref()),
                job,
                cx,
            ),
            Method::Status => self.tree.status(job, cx),
            Method::Inquire(inquiry) => {
                let inquiry = inquiry.clone();
                self.tree.inquire(&inquiry, |cx| inquiries::answer(&inquiry, &self.leases, cx), job, cx)
            }
            Method::Ping { arg } => {
                reply::with(Ok(PingReply { arg: arg.clone(), service: cx.config.topic.clone() }), job, cx)
            }
        }
    }

    fn on_verdict(&mut self, id: JobId, verdict: Verdict) {
        let Some((mut job, proposal)) = self.session.jobs.take_proposer(id) else { return };
        let (Session { jobs, contention, starter, .. }, cx) = (&mut self.session, &mut self.shared.context());
        let next = match proposal {
            Proposal::Outcome(claim) => {
                if let Some(plan) = claim {
                    schedule::on_claim_judged(&plan, verdict, contention, cx);
                }
                match &mut self.nova {
                    Some(nova) => nova.on_verdict(id, verdict, cx),
                    None => Scheduler {
                        jobs,
                        contention,
                        starter,
                        tree: &mut self.tree,
                        batcher: &mut self.batcher,
                    }
                    .on_verdict(&mut job, verdict, cx),
                }
            }
            Proposal::Release => release::on_verdict(&mut job, verdict, cx),
            Proposal::Relay => tree::on_relay_recorded(&mut job, verdict, cx),
            Proposal::ChildAnswer => tree::on_answer_recorded(&job, verdict, cx),
        };
        jobs.proceed(job, next, cx);
    }
}

// Routing the journal.
impl Worker {
    /// Folds as much of the archive as carries on from the ledger. The error says why the worker must stop.
    fn replay(&mut self, archive: &Archive) -> Result<(), String> {
        let was_searching = self.shared.journal.is_searching();
        self.shared.load(archive.snapshot.as_deref())?;
        let mut entries = journal::open_segments(&archive.segments)?;
        while let Some(entry) = self.shared.journal.next_archived(&mut entries, &self.shared.ledger) {
            self.read_entry(&entry);
            if self.shared.journal.phase() == Phase::Offline {
                return Ok(());
            }
        }
        let Shared { journal, ledger, outbox, .. } = &mut self.shared;
        if !journal.resume_after_archive(was_searching, ledger, outbox) {
            self.reconnect("the archive has grown since this worker read it".into());
        }
        Ok(())
    }

    fn read_entry(&mut self, entry: &Entry) {
        match self.shared.journal.read(entry, &self.shared.ledger, self.shared.now) {
            Reading::Nothing => {}
            Reading::LateReport { only_host } => self.shared.keep_report(&entry.body, only_host),
            Reading::Report { only_host } => {
                if self.shared.fold_report(&entry.body, only_host) && self.shared.is_serving() {
                    self.leases.clock.hear_host(entry, &self.shared.ledger, self.shared.now);
                }
            }
            Reading::Record(record) => self.fold_record(&record),
            Reading::Break => self.on_break("entries that this worker had read are gone"),
            Reading::Fault(fault) => self.halt(fault),
        }
    }

    fn fold_record(&mut self, record: &Record) {
        let waiters = self.shared.journal.writer.on_landed(record, self.shared.now).unwrap_or_else(|| {
            // This record must be folded all the same, since the cursor has passed it.
            self.reconnect("a record of this worker's never reached the journal".into());
            Waiters::default()
        });
        if let Some(epoch) = record.begins.as_ref().filter(|epoch| epoch.number > self.shared.ledger.epoch())
        {
            if self.shared.is_serving() {
                // The work in hand was planned on the old ledger.
                self.reconnect("another worker began a new epoch".into());
            }
            self.shared.begin_epoch(epoch, record.worker);
        }
        match self.shared.journal.admit(record, &mut self.shared.ledger) {
            Admission::Current => self.fold_ops(record, &waiters.by_op),
            Admission::Outdated => {}
            Admission::Unforeseen => {
                return self.on_break("a record builds on entries that it does not have");
            }
        }
        if self.shared.journal.phase() != Phase::Offline {
            waiters.after.into_iter().for_each(|waiter| self.wake(waiter, Verdict::Held));
        }
    }

    fn fold_ops(&mut self, record: &Record, waiters: &[Waiter]) {
        let mut tick_waiter = None;
        for (at, op) in record.ops.iter().enumerate() {
            let waiter = waiters.get(at).copied().unwrap_or(Waiter::Nobody);
            let verdict = self.shared.fold_op(op, record.worker);
            let is_server = self.shared.is_serving() && self.shared.config.mode == Mode::Serve;
            match op {
                Op::Tick { .. } if verdict != Verdict::Lost => tick_waiter = Some(waiter),
                Op::Decide(_) if record.worker != self.shared.config.id => {
                    self.session.contention.on_rival_claim(self.shared.now);
                }
                Op::Clock(op) if verdict == Verdict::Held && is_server => {
                    self.leases.clock.hear_worker(record.worker, op, &mut self.shared.context());
                }
                _ => {}
            }
            // It is woken at once, since a later operation of this record may change the outcome.
            self.wake(waiter, verdict);
        }
        if let Some(waiter) = tick_waiter {
            self.shared.after_tick(waiter == Waiter::Tick);
        }
    }

    fn wake(&mut self, waiter: Waiter, verdict: Verdict) {
        let Session { jobs, quarantine, .. } = &mut self.session;
        match waiter {
            Waiter::Nobody => {}
            Waiter::Job(id) => jobs.wake_synced(id),
            Waiter::Verdict(id) => self.on_verdict(id, verdict),
            Waiter::Redelivery(tag) => quarantine.on_counted(tag, jobs, &mut self.shared.context()),
            Waiter::Revision(job) => self.leases.on_revision(job, verdict, jobs),
            Waiter::Mirror(lane) => {
                if let Some(nova) = &mut self.nova {
                    nova.on_mirrored(lane, verdict, jobs, &mut self.shared.context());
                }
            }
            Waiter::Tick => self.shared.journal.start_tick_timer(self.shared.now),
            Waiter::Rules(version) => self.shared.journal.on_rules_landed(version),
            Waiter::Carryover => self.shared.journal.on_carryover_landed(),
            Waiter::CaughtUp => self.shared.on_caught_up(),
        }
    }

    fn on_break(&mut self, evidence: &str) {
        self.shared.journal.note_break();
        self.reconnect(format!("the journal has a break: {evidence}"));
    }
}

// What the health checks, the metrics and the dashboard read.
impl Worker {
    /// Whether the worker has caught up with the journal, has asked for requests, and can decide them.
    pub fn is_ready(&self) -> bool {
        self.shared.is_ready()
    }

    /// Whether a drain has finished: no request is in hand, but for those that wait for a full queue.
    pub fn is_drained(&self) -> bool {
        let Session { jobs, quarantine, .. } = &self.session;
        let Shared { is_draining, outbox, journal, .. } = &self.shared;
        *is_draining && jobs.is_idle(outbox) && quarantine.is_empty() && !journal.holds_acknowledgements()
    }

    /// Says why the worker must be stopped, if it must.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub fn id(&self) -> WorkerId {
        self.shared.config.id
    }

    pub fn zone_name(&self) -> &Name {
        &self.shared.config.zones.name
    }

    pub fn ledger(&self) -> &Ledger {
        &self.shared.ledger
    }

    /// The ledger as the planner sees it, with this worker's claims in flight.
    pub fn view(&self) -> ClusterView<'_> {
        self.shared.planner.view(&self.shared.ledger)
    }

    pub fn has_claims_in_flight(&self) -> bool {
        self.shared.planner.is_holding()
    }

    pub fn messages_in_hand(&self) -> impl Iterator<Item = &Message> {
        self.session.jobs.iter().map(|job| &job.message)
    }

    /// A snapshot of the ledger, from which a worker can go on reading the journal.
    pub fn snapshot(&self) -> Vec<u8> {
        self.shared.journal.snapshot(&self.shared.ledger)
    }

    pub fn status(&self) -> ZoneStatus {
        queries::status(&self.shared.ledger, &self.shared.metrics, self.tree.has_children())
    }

    /// What all workers have lately decided, and the events.
    pub fn history(&self) -> &History {
        &self.shared.history
    }

    pub fn stats(&self) -> Stats {
        Stats { hosts: self.shared.ledger.host_count(), ..self.shared.metrics.stats.clone() }
    }

    /// [`Stats::refused`], for each cause.
    pub fn own_refusals(&self) -> impl Iterator<Item = (RefusalCause, u64)> {
        self.shared.metrics.refusals()
    }

    /// The latencies of the builds, moves and routed calls that this worker has answered.
    pub fn latencies(&self) -> Latencies {
        self.shared.metrics.latencies
    }

    /// How long this worker's own records take to come back to it through the journal.
    pub fn journal_lag(&self) -> Duration {
        self.shared.journal.writer.lag(self.shared.now)
    }

    /// Each child zone, and whether it answers.
    pub fn children(&self) -> impl Iterator<Item = (&Name, bool)> {
        self.tree.children()
    }

    /// Puts a call to the children. [`Self::take_answers`] has what they say.
    pub fn ask_children(&mut self, call: &impl Call) -> Ticket {
        self.tree.ask_children(call, self.shared.is_serving(), &mut self.shared.context())
    }

    /// It is `None` while a child may yet answer, unless the asker `is_out_of_time`.
    pub fn take_answers(&mut self, ticket: Ticket, is_out_of_time: bool) -> Option<ChildAnswers> {
        self.tree.take_answers(ticket, is_out_of_time)
    }

    /// This zone and those below it, from the children's answers to `zone_tree`.
    pub fn survey(&mut self, answers: ChildAnswers) -> Survey {
        answers.into_survey(&self.tree, &self.shared.context())
    }

    /// The answer to `show`, from the children's.
    pub fn show(&mut self, id: &Name, answers: ChildAnswers) -> Result<ShowReply, ApiError> {
        answers.into_show(id, &self.shared.context())
    }

    /// The answer to an inquiry, from the children's.
    pub fn inquire(&mut self, inquiry: &Inquiry, answers: ChildAnswers) -> Findings {
        answers.into_findings(inquiries::answer(inquiry, &self.leases, &self.shared.context()))
    }
}
