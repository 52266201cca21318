//! The virtual clock, the schedule of what is to happen, and the end of a run.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::cloud::Cloud;
use super::conductor::Conductor;
use super::coverage::{Fault, Feature, Outcome};
use super::faults::Spells;
use super::layout::Layout;
use super::messages::REPLY_QUEUE;
use super::services::Services;
use super::trace::{Fact, Millis, Trace};
use super::workers::Process;
use crate::broker::{Broker, Mailbox};
use crate::cluster::{Coverage, stream};

/// Faults and new work begin within this time.
pub const STORM_MS: Millis = 10_000;

/// The leader reads a small cloud every 10 s.
const SWEEP_MS: Millis = 14_000;

/// This outlasts an outage, and then a claim whose server never appears.
const LONGEST_RUN_MS: Millis = 600_000;

type Action = Box<dyn FnOnce(&mut World)>;

pub struct World {
    seed: u64,
    /// It decides how long things take, and whatever else has no stream of its own.
    pub rng: Rng,
    pub now: Millis,
    /// Actions are ordered by time, and then by when they were planned.
    schedule: BTreeMap<(Millis, u64), Action>,
    planned: u64,
    slow_message_odds: u32,
    pub layout: Layout,
    pub cloud: Arc<Cloud>,
    pub services: Services,
    pub broker: Broker,
    pub processes: Vec<Option<Process>>,
    pub conductor: Conductor,
    pub spells: Spells,
    /// When the cloud last changed, or a fault last had an effect.
    pub disturbed_at: Millis,
    pub trace: Trace,
    pub coverage: Coverage,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = stream(seed, "nova layout");
        let layout = Layout::draw(&mut rng);
        let mut broker = Broker::new(64);
        broker.declare(Mailbox::Reply { queue: REPLY_QUEUE.into() });
        Self {
            seed,
            rng: stream(seed, "nova timing"),
            now: 0,
            schedule: BTreeMap::new(),
            planned: 0,
            slow_message_odds: [4, 20, 200][rng.usize(..3)],
            cloud: Arc::new(layout.draw_cloud(&mut rng)),
            services: Services::default(),
            broker,
            processes: (0..layout.workers).map(|_| None).collect(),
            conductor: Conductor::default(),
            spells: Spells::default(),
            disturbed_at: STORM_MS,
            trace: Trace::default(),
            coverage: Coverage::default(),
            layout,
        }
    }

    pub fn run(&mut self) {
        self.layout.features.iter().for_each(|feature| self.coverage.count_label(feature.label(), 1));
        self.note(Fact::Log(format!("{:?}", self.layout.features)));
        if self.layout.has(Feature::Shadow) {
            self.note(Fact::Shadowing);
        }
        self.note_state();
        for slot in 0..self.processes.len() {
            self.within(500, move |world| world.start_worker(slot));
        }
        self.plan_work(&mut stream(self.seed, "nova tenants"));
        self.plan_faults(self.seed);
        while self.now < self.disturbed_at + SWEEP_MS || !self.is_idle() {
            if self.now > LONGEST_RUN_MS {
                self.note(Fact::Alarm("the run does not come to rest".into()));
                break;
            }
            let ((at, _), action) = self.schedule.pop_first().expect("a worker always has a tick to come");
            self.now = at;
            action(self);
            self.wake_workers();
        }
        self.note_accounts();
    }

    fn is_idle(&self) -> bool {
        self.broker.unfinished() == 0
            && self.processes.iter().all(|it| it.as_ref().is_some_and(Process::is_idle))
    }

    pub fn after(&mut self, delay: Millis, action: impl FnOnce(&mut Self) + 'static) {
        self.planned += 1;
        self.schedule.insert((self.now + delay, self.planned), Box::new(action));
    }

    pub fn within(&mut self, longest: Millis, action: impl FnOnce(&mut Self) + 'static) {
        let delay = self.rng.u64(..=longest);
        self.after(delay, action);
    }

    /// After as long as a message takes.
    pub fn soon(&mut self, action: impl FnOnce(&mut Self) + 'static) {
        let longest = if self.one_in(self.slow_message_odds) { 120 } else { 5 };
        self.within(longest, action);
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Cloud) -> T) -> T {
        let result = change(Arc::make_mut(&mut self.cloud));
        self.note_state();
        result
    }

    pub fn note_state(&mut self) {
        self.disturb(0);
        self.note(Fact::State(self.cloud.clone()));
    }

    /// Keeps the run going for this long, and a sweep more.
    pub fn disturb(&mut self, time: Millis) {
        self.disturbed_at = self.disturbed_at.max(self.now + time);
    }

    pub fn note(&mut self, fact: Fact) {
        self.trace.0.push((self.now, fact));
    }

    pub fn note_fault(&mut self, fault: Fault, victim: impl ToString) {
        self.disturb(0);
        self.coverage.count_label(fault.label(), 1);
        self.note(Fact::Fault(fault, victim.to_string()));
    }

    pub fn count(&mut self, outcome: Outcome) {
        self.coverage.count_label(outcome.label(), 1);
    }
}
