//! Each zone's broker, and the links that carry messages between zones.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::coverage::Fault;
use super::faults::JournalFaults;
use super::layout::Layout;
use super::world::World;
use crate::broker::{Broker, LinkKind, LinkMessage, Neighbour};
use zonecast_core::zones::{Child, Config};

pub const ROOT: usize = 0;

pub struct Zone {
    pub broker: Broker,
    pub prefetch: usize,
    pub config: Config,
    /// The names that lead to it from the root.
    pub path: Vec<String>,
    /// Its hosts' reports bear the time.
    pub has_stamps: bool,
    /// How many requests, orders and answers are on their way to it.
    pub messages_due: usize,
    pub journal_faults: JournalFaults,
    /// The events that the trace has as due.
    pub events_due: BTreeSet<u128>,
    /// A worker that was spared has journaled the poison. From then on, innocent records name its project.
    pub has_taken_poison: bool,
}

impl Zone {
    pub fn connect(layout: &Layout, rng: &mut Rng) -> Vec<Self> {
        let mut zones: Vec<Self> = Vec::new();
        for (index, plan) in layout.zones.iter().enumerate() {
            let name = format!("z{index}");
            // Questions do not expire here, so a child that takes few at a time would seem offline.
            let prefetch = if layout.is_tree() { 64 } else { [1, 4, 64][rng.usize(..3)] };
            let (mut broker, mut path) = (Broker::new(prefetch), Vec::new());
            if let Some(parent) = plan.parent.map(|parent| &mut zones[parent]) {
                let child = Child {
                    weight_offset: [0.0, 0.0, 0.3, -0.3, 100.0][rng.usize(..5)],
                    weight_scale: [1.0, 1.0, 0.5, 2.0][rng.usize(..4)],
                    ..Child::named(&name)
                };
                parent.broker.attach(&parent.config.address("scheduler"), &child.name, &mut broker);
                parent.config.children.push(child);
                path.extend(parent.path.iter().chain([&name]).cloned());
            }
            zones.push(Self {
                broker,
                prefetch,
                config: Config {
                    name: name.into(),
                    asked_first: [1, 8][rng.usize(..2)],
                    ..Config::default()
                },
                path,
                has_stamps: rng.u8(..4) > 0,
                messages_due: 0,
                journal_faults: JournalFaults::default(),
                events_due: BTreeSet::new(),
                has_taken_poison: false,
            });
        }
        zones
    }
}

impl World {
    pub fn carry_between_zones(&mut self) {
        for from in 0..self.zones.len() {
            for (to, message) in self.zones[from].broker.take_outgoing() {
                let to = match to {
                    Neighbour::Parent { .. } => self.layout.zones[from].parent,
                    Neighbour::Child { name } => self.zones.iter().position(|zone| zone.config.name == name),
                };
                self.cross(from, to.expect("a broker hands out messages only for its neighbours"), message);
            }
        }
    }

    fn cross(&mut self, from: usize, to: usize, message: LinkMessage) {
        let [is_slow, repeats, loses] = [Fault::SlowLink, Fault::RepeatingLink, Fault::LossyLink]
            .map(|fault| self.suffers(fault, from) || self.suffers(fault, to));
        let is_durable = matches!(message.kind, LinkKind::Order | LinkKind::Answer);
        let copies = match is_durable {
            true => 1 + usize::from(repeats && self.rng.bool()),
            false => 1 - usize::from(loses && self.rng.bool()),
        };
        for copy in 0..copies {
            let is_late = (is_slow || copy > 0) && self.rng.bool();
            let delay = if is_late { self.rng.u64(..4000) } else { self.latency() };
            let message = message.clone();
            self.zones[to].messages_due += usize::from(is_durable);
            self.after(delay, move |world| {
                world.zones[to].messages_due -= usize::from(is_durable);
                world.zones[to].broker.receive(message);
            });
        }
    }
}
