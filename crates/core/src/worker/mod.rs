//! The worker as a state machine: events and `now` in, commands and the next deadline out.
//!
//! A request becomes a [`Job`]. The worker plans it ([`deciding`]), appends the decision to the
//! journal, and learns its verdict by folding the journal like every other worker ([`following`]).
//! Only then does it cast, publish the result and acknowledge, each step after the broker has
//! confirmed the one before ([`answering`]).
//!
//! With a solver, builds that wait together are planned together ([`solving`]).
//!
//! Around that stand [`joining`] a journal, [`keeping`] it, and [`probation`] for requests that come back.
//! One worker is [`leading`], and so [`announcing`] events and driving the clock of [`leasing`]. Each keeps a [`history`] of what all decided.
//!
//! In a tree, a worker finds out what its children could take ([`asking`], [`market`]), divides a
//! request among them ([`handing`]), and answers its own parent ([`offering`], [`concluding`],
//! [`relaying`]).

mod announcing;
mod answering;
mod asking;
mod concluding;
mod contention;
mod cursor;
mod deciding;
mod finding;
mod following;
mod governing;
mod handing;
mod history;
mod hosting;
mod io;
mod job;
mod joining;
mod keeping;
mod latency;
mod leading;
mod leasing;
mod listing;
mod market;
mod nacks;
mod offering;
mod outbox;
mod permissions;
mod postponing;
mod probation;
mod probe;
mod relaying;
mod scribe;
mod showing;
mod solving;
mod standing;
mod surveying;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use history::{History, HistoryKind, RefusalCause};
pub use io::{
    Command, Delivery, DeliveryTag, Destination, Entry, Input, Origin, Publication, PublicationId,
    RejectedQueue,
};
pub use latency::Latencies;
pub use leasing::LeaseSettings;
pub use solving::Solved;

use crate::ledger::{About, Ledger, Rules, Tick, WorkerId};
use crate::model::{ApiError, Name};
use crate::plan::Planner;
use crate::policy::Policy;
use crate::wire::{self, ReportReader, ZoneMessage};
use crate::zones::{self, Children, Sealer};
use announcing::Announcer;
use asking::Asking;
use contention::Contention;
use cursor::Cursor;
use job::{Job, JobId, Sender};
use joining::Footing;
use keeping::{Backlog, Estate};
use leading::Candidacy;
use leasing::Leasing;
use market::Market;
use nacks::Resends;
use offering::OwnSummary;
use outbox::{Outbox, Owner};
use probation::Probation;
use scribe::{Scribe, Waiter};
use solving::Solving;

/// How long a worker that has seen no tick waits before it appends one.
pub const TICK: Duration = Duration::from_secs(1);

/// Counters and gauges for health checks and logs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stats {
    /// Instances placed by this worker.
    pub placed: u64,
    /// Requests refused by this worker.
    pub refused: u64,
    /// Unreadable requests that it sent to the rejected queue.
    pub rejected: u64,
    /// Claims that it appended to the journal.
    pub claims: u64,
    /// Those of its claims that lost a race.
    pub claims_lost: u64,
    /// Those that it planned jointly with others.
    pub claims_solved: u64,
    /// Unreadable reports in the journal.
    pub bad_reports: u64,
    /// Ticks at which its ledger differed from that of another worker.
    pub disagreements: u64,
    /// Hosts in its ledger.
    pub hosts: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Offline,
    /// Reading the journal, up to the record that it appended on connecting.
    CatchingUp,
    Serving,
}

/// One scheduler worker. Times are measured from any fixed moment, on a clock that never goes back.
pub struct Worker {
    id: WorkerId,
    topic: Name,
    about: Option<About>,
    /// When its ledger last differed from another's.
    disagreed_at: Option<Tick>,
    phase: Phase,
    draining: bool,
    /// Why it cannot go on.
    fault: Option<String>,
    /// It only exports or imports the ledger, and takes no requests.
    is_clerk: bool,
    /// A ledger that it has yet to bring into the zone.
    imported: Option<Ledger>,
    /// Its own rules, and how many times they have changed.
    rules: Rules,
    rules_edition: u64,
    /// It has yet to see that edition in the journal.
    unannounced: bool,
    zones: zones::Config,
    children: Children,
    asking: Asking,
    market: Market,
    sealer: Sealer,
    own_summary: OwnSummary,
    planner: Planner,
    reports: ReportReader,
    footing: Footing,
    cursor: Cursor,
    backlog: Backlog,
    estate: Estate,
    probation: Probation,
    /// When to append a tick; `None` while its own is on the way.
    tick_due: Option<Duration>,
    jobs: BTreeMap<JobId, Box<Job>>,
    last_job: JobId,
    /// The jobs that can take a step. Oldest first, so a loser goes ahead of newer requests.
    runnable: BTreeSet<JobId>,
    /// When a caller must next hear that its call is alive.
    heartbeats: BTreeSet<(Duration, JobId)>,
    /// When each job whose refusal was put off is to be planned again.
    postponed: BTreeSet<(Duration, JobId)>,
    contention: Contention,
    solving: Solving,
    candidacy: Candidacy,
    announcer: Announcer,
    leasing: Leasing,
    history: History,
    scribe: Scribe,
    outbox: Outbox,
    resends: Resends,
    /// How many requests its session may have in hand.
    prefetch: usize,
    page_size: PageSize,
    stats: Stats,
    refusals: [u64; RefusalCause::ALL.len()],
    latencies: Latencies,
    /// The time that it was last told.
    clock: Duration,
}

impl Worker {
    /// `id` must be random: it tells this worker's records from all others, and seeds its choices.
    /// `topic` is the zone's `scheduler_topic`.
    pub fn new(id: WorkerId, topic: &str, rules: Rules, policy: Policy) -> Self {
        Self {
            id,
            topic: topic.into(),
            about: None,
            disagreed_at: None,
            phase: Phase::Offline,
            draining: false,
            fault: None,
            is_clerk: false,
            imported: None,
            rules,
            rules_edition: 0,
            unannounced: true,
            zones: zones::Config::default(),
            children: Children::default(),
            asking: Asking::default(),
            market: Market::default(),
            sealer: Sealer::new(id),
            own_summary: None,
            planner: Planner::new(Ledger::default(), policy, id),
            reports: ReportReader::default(),
            footing: Footing::New,
            cursor: Cursor::default(),
            backlog: Backlog::default(),
            estate: Estate::default(),
            probation: Probation::default(),
            tick_due: None,
            jobs: BTreeMap::new(),
            last_job: 0,
            runnable: BTreeSet::new(),
            heartbeats: BTreeSet::new(),
            postponed: BTreeSet::new(),
            contention: Contention::default(),
            solving: Solving::default(),
            candidacy: Candidacy::default(),
            announcer: Announcer::default(),
            leasing: Leasing::default(),
            history: History::default(),
            scribe: Scribe::new(id),
            outbox: Outbox::default(),
            resends: Resends::default(),
            prefetch: usize::MAX,
            page_size: PageSize { bytes: 1 << 20, lease_instances: 2000 },
            stats: Stats::default(),
            refusals: Default::default(),
            latencies: Latencies::default(),
            clock: Duration::ZERO,
        }
    }

    /// One that takes no requests. It is ready once it has read the zone's ledger and, if given
    /// another to import, has bequeathed both to a new epoch.
    pub fn clerk(id: WorkerId, topic: &str, policy: Policy, imported: Option<Ledger>) -> Self {
        Self {
            is_clerk: true,
            unannounced: false,
            imported,
            ..Self::new(id, topic, Rules::default(), policy)
        }
    }

    /// Takes in an event. Hand over all that are ready before calling [`Self::advance`], so that
    /// one record can carry them.
    pub fn handle(&mut self, event: Input, now: Duration) {
        self.clock = now;
        match event {
            Input::Drain => {
                if !std::mem::replace(&mut self.draining, true) && self.phase == Phase::Serving {
                    self.outbox.push(Command::StopConsuming);
                    self.tell_members();
                }
            }
            Input::Disconnected => self.disconnect(),
            Input::Connected if self.fault.is_none() => self.connect(),
            // The rest of a session that it has given up.
            _ if self.phase == Phase::Offline => {}
            Input::Connected => {}
            Input::Reply(body) => self.take_reply(&body, now),
            Input::Solved(solved) => self.solving.take_answer(*solved),
            Input::Request(delivery) => self.screen(delivery, now),
            Input::Journal(entry) => self.follow(&entry, now),
            Input::Snapshot(snapshot) => self.take_snapshot_found(snapshot.as_deref()),
            Input::Confirmed { id, returned } => match self.outbox.settle(id) {
                // The earlier copy may have arrived, so this one's return proves nothing.
                Some(sent) if returned && sent.is_resend => self.on_nack(sent, now),
                Some(sent) => self.confirmed(sent.owner, returned, now),
                None => {}
            },
            Input::Nacked { id } => {
                if let Some(sent) = self.outbox.settle(id) {
                    self.on_nack(sent, now);
                }
            }
        }
    }

    /// Does the work that events and the passing of time call for, and returns what to do on the bus.
    pub fn advance(&mut self, now: Duration) -> Vec<Command> {
        self.clock = now;
        if self.scribe.overdue_at().is_some_and(|overdue_at| overdue_at <= now) {
            self.start_over("the journal does not deliver what the broker confirmed".into());
        }
        if self.phase == Phase::Serving {
            self.planner.follow_admin_changes();
            if self.tick_due.take_if(|due| *due <= now).is_some() {
                self.scribe.append(&self.planner.ledger().next_tick(), Waiter::Tick);
            }
            self.estate.send(&mut self.scribe);
            self.send_heartbeats(now);
            self.resend_due(now);
            self.mind_children(now);
            self.end_solve(now);
            self.wake_postponed(now);
            if !self.planner.ledger().is_recovering() {
                self.mind_clock();
                self.run_jobs(now);
                // A trial may end as the jobs run, and what it kept waiting can then run at once.
                self.hold_trials(now);
                self.run_jobs(now);
                while self.begin_solve(now) {
                    self.run_jobs(now);
                }
                self.send_wishes(now);
                self.lead();
            }
        }
        self.scribe.flush(&mut self.outbox, self.planner.ledger(), self.phase == Phase::Serving, now);
        self.outbox.take()
    }

    /// Decides by `policy` from now on. Rules that differ from its last become the zone's, as at start.
    pub fn reload(&mut self, rules: Rules, policy: Policy) {
        self.planner.set_policy(policy);
        if rules != self.rules {
            (self.rules, self.unannounced) = (rules, true);
            self.rules_edition += 1;
            if self.phase == Phase::Serving {
                self.announce_rules();
            }
        }
    }

    /// Gives it its place in a tree of zones, at the start or later. Without this it stands alone.
    pub fn set_zones(&mut self, config: zones::Config) {
        self.children.configure(&config);
        self.zones = config;
    }

    /// When to call [`Self::advance`] even if nothing has happened.
    pub fn deadline(&self) -> Option<Duration> {
        let heartbeat = self.heartbeats.first().map(|&(due, _)| due);
        let when_serving = [
            self.tick_due,
            heartbeat,
            self.resends.deadline(),
            self.postponed.first().map(|&(due, _)| due),
            self.children_deadline(),
            self.leasing_deadline(),
            self.solving.deadline(),
        ]
        .into_iter()
        .filter(|_| self.phase == Phase::Serving);
        when_serving.chain([self.scribe.deadline()]).flatten().min()
    }

    /// Whether it has caught up with the journal, has asked for requests, and can decide them.
    pub fn is_ready(&self) -> bool {
        let is_able =
            if self.is_clerk { self.estate.is_settled() } else { !self.planner.ledger().is_recovering() };
        self.phase == Phase::Serving && !self.draining && is_able
    }

    /// Whether a drain has finished: no request is in hand, but for those that wait for a full queue.
    pub fn is_drained(&self) -> bool {
        self.draining && self.is_idle() && self.probation.is_empty()
    }

    /// Why it must be stopped, if it must.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub fn id(&self) -> WorkerId {
        self.id
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.planner.set_policy(policy);
    }

    pub fn set_page_size(&mut self, page_size: PageSize) {
        self.page_size = page_size;
    }

    pub fn snapshot(&self) -> Vec<u8> {
        self.ledger().snapshot(self.cursor.anchor())
    }

    pub fn messages_in_hand(&self) -> impl Iterator<Item = &wire::Message> {
        self.jobs.values().map(|job| &job.message)
    }

    pub fn ledger(&self) -> &Ledger {
        self.planner.ledger()
    }

    /// What all workers have lately decided, and the events.
    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    /// [`Stats::refused`], for every cause.
    pub fn own_refusals(&self) -> impl Iterator<Item = (RefusalCause, u64)> {
        RefusalCause::ALL.into_iter().zip(self.refusals)
    }

    pub fn stats(&self) -> Stats {
        Stats { hosts: self.planner.ledger().host_count(), ..self.stats.clone() }
    }

    /// Gives up this session.
    fn start_over(&mut self, reason: String) {
        self.disconnect();
        self.outbox.push(Command::Reconnect(reason));
    }

    fn halt(&mut self, fault: String) {
        self.disconnect();
        self.fault = Some(fault);
    }

    /// Forgets all work in hand, which the broker will deliver again. The ledger stays.
    fn disconnect(&mut self) {
        self.phase = Phase::Offline;
        for plan in std::mem::take(&mut self.jobs).into_values().filter_map(|job| job.held) {
            self.planner.release(&plan);
        }
        self.runnable.clear();
        self.heartbeats.clear();
        self.postponed.clear();
        self.contention = Contention::default();
        self.probation = Probation::default();
        self.resends = Resends::default();
        self.market = Market::default();
        self.candidacy = Candidacy::default();
        self.announcer = Announcer::default();
        self.solving.abandon();
        self.leasing.abandon();
        self.asking.abandon();
        self.estate.abandon();
        self.scribe.abandon();
        self.outbox.abandon();
    }

    fn take_request(&mut self, delivery: Delivery, now: Duration) {
        let (post, body) = match ZoneMessage::open(&delivery.body) {
            Ok(parts) => parts,
            Err(cause) => {
                return self.turn_away_post(delivery, None, &ApiError::invalid(&cause));
            }
        };
        if let Err(denial) = permissions::check_post(&delivery.role, post.as_ref()) {
            return self.forbid(delivery, None, &denial);
        }
        let message = match self.read(&body) {
            Ok(message) => message,
            Err(unreadable) if post.is_none() => return self.reject(delivery, *unreadable),
            Err(unreadable) => return self.turn_away_post(delivery, post, &unreadable.failure),
        };
        self.last_job += 1;
        let (id, mut job) = (self.last_job, Box::new(Job::new(delivery, body, message, now)));
        if let Some(Err(cause)) = post.map(|post| self.receive(post, &mut job)) {
            self.give_up(id, &mut job, cause);
        } else {
            let caller = job.message.caller.as_ref().filter(|_| job.sender == Sender::Caller);
            self.heartbeats
                .extend(caller.and_then(wire::Caller::heartbeat_every).map(|every| (now + every, id)));
            self.runnable.insert(id);
        }
        self.jobs.insert(id, job);
    }

    fn read(&self, body: &[u8]) -> Result<wire::Message, Box<wire::Unreadable>> {
        let mut message = wire::read_request(body)?;
        match message.measure(body, self.planner.policy()) {
            Ok(()) => Ok(message),
            Err(failure) => Err(Box::new(message.turned_away(failure))),
        }
    }

    fn confirmed(&mut self, owner: Owner, returned: bool, now: Duration) {
        match owner {
            Owner::Cast { job, instance } => self.cast_confirmed(job, returned.then_some(instance)),
            Owner::Answer(job) => self.answer_confirmed(job, returned),
            Owner::Rejection(tag) => self.acknowledge(tag),
            Owner::Record(number) => self.scribe.confirmed(number, now),
            Owner::Event(number) => self.announcer.confirmed(number),
            Owner::Errand(position) => self.errand_confirmed(position, returned),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct PageSize {
    pub bytes: usize,
    pub lease_instances: usize,
}
