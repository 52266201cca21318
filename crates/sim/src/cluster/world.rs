//! The virtual clock, and the schedule of what is to happen.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;

use super::clients::Clients;
use super::config::{Config, QUOTA_PERIOD, has_solver};
use super::coverage::{Coverage, Fault};
use super::faults::JournalFaults;
use super::network::{Channel, Link};
use super::nodes::{Node, Task};
use super::trace::{Fact, Millis, Trace};
use super::tree::Site;
use super::workers::Slot;
use crate::broker::{Broker, LinkMessage};
use zonecast_core::worker::Solved;

/// Faults and new work stop at this time.
pub const STORM_MS: Millis = 14_000;

/// How long the zone then has to finish its work.
const PATIENCE_MS: Millis = 120_000;

/// How long it must stay at rest, so that ticks compare the workers' last ledgers.
const REST_MS: Millis = 2500;

/// No run takes nearly so many steps, unless it is going round in circles.
const MAX_STEPS: usize = 500_000;

pub enum Action {
    /// A process starts in an empty slot.
    Start {
        slot: usize,
    },
    /// A process looks at its connection, its inputs and its clock.
    Turn {
        slot: usize,
    },
    /// A solve ends, for the process that has this id.
    Solved {
        slot: usize,
        worker: u64,
        solved: Box<Solved>,
    },
    /// A command reaches the broker.
    Carry {
        link: usize,
        channel: Channel,
    },
    /// The broker notices that a session has ended.
    Expire {
        link: usize,
    },
    Node {
        node: usize,
        task: Task,
    },
    /// A report reaches the broker.
    Report(Bytes),
    /// A request reaches the broker.
    Send(Bytes),
    /// A message from another zone reaches the broker.
    Receive(LinkMessage),
    Inject(Fault),
}

/// Tells when a run is over.
pub struct Watchdog {
    busy_at: Millis,
    steps: usize,
}

impl Watchdog {
    pub fn new() -> Self {
        Self { busy_at: STORM_MS, steps: 0 }
    }

    /// Call it after each step. Once the run is over, it says whether it came to rest.
    pub fn verdict(&mut self, now: Millis, is_at_rest: impl FnOnce() -> bool) -> Option<bool> {
        self.steps += 1;
        if now >= STORM_MS && !is_at_rest() {
            self.busy_at = now;
        }
        let has_rested = now >= self.busy_at + REST_MS;
        (has_rested || now >= STORM_MS + PATIENCE_MS || self.steps == MAX_STEPS).then_some(has_rested)
    }
}

pub struct World {
    pub rng: Rng,
    pub now: Millis,
    /// Actions are ordered by time, and then by when they were planned.
    schedule: BTreeMap<(Millis, u64), Action>,
    planned: u64,
    /// One message in this many is slow.
    slow_message_odds: u32,
    /// The settings of every worker, unless each draws its own.
    pub common_config: Option<Config>,
    pub has_quotas: bool,
    pub has_leases: bool,
    pub has_solver: bool,
    /// Its place in a tree, unless it stands alone.
    pub site: Option<Site>,
    pub broker: Broker,
    pub slots: Vec<Slot>,
    /// One for each session that there has been.
    pub links: Vec<Link>,
    pub nodes: Vec<Node>,
    pub clients: Clients,
    pub journal_faults: JournalFaults,
    /// The events that the trace has as due.
    pub events_due: BTreeSet<u128>,
    pub trace: Trace,
    pub coverage: Coverage,
}

impl World {
    pub fn new(seed: u64) -> Self {
        // Neighbouring seeds would otherwise begin alike.
        let mut rng = Rng::with_seed(xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()));
        let has_quotas = seed.is_multiple_of(QUOTA_PERIOD);
        Self {
            has_quotas,
            has_leases: false,
            has_solver: has_solver(seed),
            site: None,
            now: 0,
            schedule: BTreeMap::new(),
            planned: 0,
            slow_message_odds: [4, 20, 200][rng.usize(..3)],
            common_config: rng.bool().then(|| Config::draw(&mut rng, has_quotas)),
            broker: Broker::new([1, 4, 64][rng.usize(..3)]),
            slots: (0..rng.usize(1..=4)).map(|_| Slot::default()).collect(),
            links: Vec::new(),
            nodes: (0..rng.usize(2..=5)).map(|index| Node::draw(index, &mut rng)).collect(),
            clients: Clients::default(),
            journal_faults: JournalFaults::default(),
            events_due: BTreeSet::new(),
            trace: Trace::default(),
            coverage: Coverage::default(),
            rng,
        }
    }

    pub fn run(&mut self) {
        self.start();
        self.plan_requests();
        if self.has_leases {
            self.plan_leases();
        }
        self.plan_faults();
        let mut watchdog = Watchdog::new();
        loop {
            self.step();
            match watchdog.verdict(self.now, || self.is_at_rest()) {
                Some(true) => return,
                Some(false) => return self.note_unfinished(),
                None => {}
            }
        }
    }

    pub fn start(&mut self) {
        for slot in 0..self.slots.len() {
            self.within(500, Action::Start { slot });
        }
        self.start_nodes();
    }

    pub fn next_at(&self) -> Option<Millis> {
        self.schedule.first_key_value().map(|(&(at, _), _)| at)
    }

    pub fn step(&mut self) {
        let ((at, _), action) = self.schedule.pop_first().expect("a node always has a report to come");
        self.now = at;
        self.act(action);
        self.wake_workers();
    }

    pub fn note_unfinished(&mut self) {
        let unready = self.slots.iter().filter(|slot| !slot.is_ready()).count();
        let unfinished = self.broker.unfinished();
        self.note(Fact::Alarm(format!(
            "no rest: {unfinished} requests unfinished, {unready} workers not ready"
        )));
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Start { slot } if self.has_fault(Fault::Outage) => {
                self.within(500, Action::Start { slot })
            }
            Action::Start { slot } => self.start_worker(slot),
            Action::Turn { slot } => self.take_turn(slot),
            Action::Solved { slot, worker, solved } => self.end_solve(slot, worker, solved),
            Action::Carry { link, channel } => self.carry(link, channel),
            Action::Expire { link } => self.broker.disconnect(self.links[link].session),
            Action::Node { node, task } => self.run_task(node, task),
            Action::Report(body) => {
                self.note(Fact::Reported(body.clone()));
                self.broker.report(body);
            }
            Action::Send(body) => {
                self.note(Fact::Sent(body.clone()));
                self.broker.cast(body);
            }
            Action::Receive(message) => self.receive(message),
            Action::Inject(fault) => self.inject(fault),
        }
    }

    pub fn is_at_rest(&self) -> bool {
        let is_expecting = self.site.as_ref().is_some_and(|site| site.messages_due > 0);
        !is_expecting
            && !self.has_live_leases()
            && self.broker.unfinished() == 0
            && self.slots.iter().all(|slot| slot.is_ready() && !slot.has_events())
    }

    pub fn after(&mut self, delay: Millis, action: Action) {
        self.planned += 1;
        self.schedule.insert((self.now + delay, self.planned), action);
    }

    pub fn within(&mut self, longest: Millis, action: Action) {
        let delay = self.rng.u64(..=longest);
        self.after(delay, action);
    }

    /// After as long as a message takes.
    pub fn soon(&mut self, action: Action) {
        let delay = self.latency();
        self.after(delay, action);
    }

    pub fn latency(&mut self) -> Millis {
        let longest = if self.one_in(self.slow_message_odds) { 120 } else { 3 };
        self.rng.u64(..=longest)
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn note(&mut self, fact: Fact) {
        self.trace.0.push((self.now, fact));
    }

    pub fn note_fault(&mut self, fault: Fault, victim: impl Into<String>) {
        self.coverage.count_fault(fault);
        self.note(Fact::Fault(fault, victim.into()));
    }
}
