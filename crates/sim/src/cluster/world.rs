//! The virtual clock, and the schedule of what is to happen.

use std::collections::BTreeMap;

use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::clients::Clients;
use super::config::Config;
use super::coverage::{Coverage, Fault};
use super::disks::SharedDisks;
use super::faults::Spells;
use super::features::{self, Feature};
use super::layout::Layout;
use super::network::Link;
use super::nodes::Node;
use super::trace::{Entry, Fact, Millis, Trace};
use super::workers::Slot;
use super::zones::Zone;

/// Faults and new work stop at this time.
pub const STORM_MS: Millis = 12_000;

type Action = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub seed: u64,
    /// It decides how long things take, and whatever else has no stream of its own.
    pub rng: Rng,
    pub now: Millis,
    /// Actions are ordered by time, and then by when they were planned.
    schedule: BTreeMap<(Millis, u64), Action>,
    planned: u64,
    /// One message in this many is slow.
    slow_message_odds: u32,
    pub layout: Layout,
    pub features: Vec<(&'static Feature, Rng)>,
    /// The settings of every worker, unless each draws its own.
    pub common_config: Option<Config>,
    pub zones: Vec<Zone>,
    pub slots: Vec<Slot>,
    /// One for each session that there has been.
    pub links: Vec<Link>,
    pub nodes: Vec<Node>,
    pub disks: SharedDisks,
    pub clients: Clients,
    pub spells: Spells,
    pub trace: Trace,
    pub coverage: Coverage,
}

/// A seed's random numbers for one purpose. Drawing more of them changes no other stream.
pub fn stream(seed: u64, purpose: &str) -> Rng {
    Rng::with_seed(xxh3_64_with_seed(purpose.as_bytes(), seed))
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = stream(seed, "layout");
        let mut layout = Layout::lone_zone(&mut rng);
        let mut features: Vec<_> = features::draw(seed).collect();
        features.iter_mut().for_each(|(feature, rng)| (feature.lay_out)(&mut layout, rng));
        let zones = layout.zones.iter().enumerate();
        Self {
            seed,
            rng: stream(seed, "timing"),
            now: 0,
            schedule: BTreeMap::new(),
            planned: 0,
            slow_message_odds: [4, 20, 200][rng.usize(..3)],
            features,
            common_config: rng.bool().then(|| Config::draw(&mut rng, &layout)),
            slots: zones.flat_map(|(at, zone)| (0..zone.workers).map(move |_| Slot::new(at))).collect(),
            zones: Zone::connect(&layout, &mut rng),
            links: Vec::new(),
            nodes: layout.hosts.iter().map(Node::new).collect(),
            disks: SharedDisks::default(),
            clients: Clients::new(stream(seed, "clients")),
            spells: Spells::default(),
            trace: Trace::default(),
            coverage: Coverage::default(),
            layout,
        }
    }

    pub fn run(&mut self) {
        for zone in 0..self.zones.len() {
            self.note(zone, Fact::Zone { path: self.zones[zone].path.clone() });
        }
        for slot in 0..self.slots.len() {
            self.within(500, move |world| world.start_worker(slot));
        }
        for node in 0..self.nodes.len() {
            self.note(self.nodes[node].zone, Fact::Host(self.layout.hosts[node].clone()));
            self.within(500, move |world| world.start_agent(node));
        }
        self.plan_builds();
        for at in 0..self.features.len() {
            let (feature, rng) = &mut self.features[at];
            let (feature, mut rng) = (*feature, rng.fork());
            self.coverage.count_feature(feature.name);
            (feature.plan)(self, &mut rng);
        }
        self.plan_faults();
        self.run_to_rest();
    }

    pub fn step(&mut self) {
        let ((at, _), action) = self.schedule.pop_first().expect("a worker always has a tick to come");
        self.now = at;
        action(self);
        self.carry_between_zones();
        self.wake_workers();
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
        let delay = self.latency();
        self.after(delay, action);
    }

    /// Plans an action for up to `most` times in the storm. Each time has a random stream of its own.
    pub fn now_and_then(
        &mut self,
        most: u32,
        rng: &mut Rng,
        action: impl Fn(&mut Self, &mut Rng) + Copy + 'static,
    ) {
        for _ in 0..rng.u32(1..=most) {
            let (at, mut rng) = (self.clients.busy_time(rng), rng.fork());
            self.after(at, move |world| action(world, &mut rng));
        }
    }

    pub fn latency(&mut self) -> Millis {
        let longest = if self.one_in(self.slow_message_odds) { 120 } else { 3 };
        self.rng.u64(..=longest)
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn note(&mut self, zone: usize, fact: Fact) {
        self.trace.0.push(Entry { at: self.now, zone, fact });
    }

    pub fn note_fault(&mut self, zone: usize, fault: Fault, victim: impl Into<String>) {
        self.coverage.count_fault(fault);
        self.note(zone, Fact::Fault(fault, victim.into()));
    }
}
