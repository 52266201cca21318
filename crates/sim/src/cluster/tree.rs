//! A tree of zones from one seed. Each zone is a [`World`], and they take their steps by one clock.

use std::mem::swap;

use bytes::Bytes;
use fastrand::Rng;

use super::clients::Clients;
use super::config::Config;
use super::coverage::{Coverage, Fault, Outcome};
use super::network::mentions;
use super::nodes::Node;
use super::trace::{Fact, Millis, Trace};
use super::workers::Slot;
use super::world::{Action, STORM_MS, Watchdog, World};
use crate::broker::{Broker, LinkKind, LinkMessage, Neighbour};
use zonecast_core::wire::ZoneMessage;
use zonecast_core::zones::{self, Child};

const ROOT: usize = 0;
const LEVELS: usize = 3;

/// A zone's place in the tree.
pub struct Site {
    pub config: zones::Config,
    /// The names that lead to it from the root.
    path: Vec<String>,
    parent: Option<usize>,
    /// The tree suffers no faults, and only fills.
    pub is_calm: bool,
    /// Three requests in this many have a server group.
    pub group_odds: u8,
    /// One request in this many is for several instances.
    pub batch_odds: u32,
    /// How many orders and answers are on their way to it.
    pub messages_due: usize,
    /// Its workers crash whenever they decide, until it has rejected a build.
    pub crashes_on_decide: bool,
    /// The faults that it has had, and when each ends.
    faults: Vec<(Fault, Millis)>,
}

pub struct Tree {
    rng: Rng,
    now: Millis,
    /// The settings of every worker.
    config: Config,
    is_calm: bool,
    batch_odds: u32,
    zones: Vec<World>,
    // These three are lent to whichever zone is acting.
    clients: Clients,
    trace: Trace,
    coverage: Coverage,
}

impl Tree {
    pub fn new(seed: u64) -> Self {
        let mut rng = World::new(seed).rng;
        let mut tree = Self {
            now: 0,
            config: Config::draw(&mut rng, false),
            is_calm: rng.u8(..4) == 0,
            // It takes many batches at once for a hold to fall short.
            batch_odds: if seed % 3 == 2 { 1 } else { 3 },
            zones: Vec::new(),
            clients: Clients::default(),
            trace: Trace::default(),
            coverage: Coverage::default(),
            rng,
        };
        tree.coverage.count(Outcome::Tree);
        tree.add_zone(None);
        tree.populate(ROOT);
        tree
    }

    /// Has the first child reject an order, which chance does in one tree of thousands.
    #[cfg(test)]
    pub fn with_crashing_child(mut self) -> Self {
        self.zones[ROOT + 1].site().crashes_on_decide = true;
        self
    }

    /// Adds a zone with neither workers nor hosts.
    fn add_zone(&mut self, parent: Option<usize>) -> usize {
        let (index, rng) = (self.zones.len(), &mut self.rng);
        let name = format!("z{index}");
        let (mut zone, mut path) = (World::new(rng.u64(..)), Vec::new());
        if self.is_calm {
            // Questions do not expire here, so a zone that takes one at a time can fall behind and seem offline.
            zone.broker = Broker::new(64);
        }
        if let Some(parent) = parent {
            let (weight_offset, weight_scale) =
                ([0.0, 0.0, 0.3, -0.3, 100.0][rng.usize(..5)], [1.0, 1.0, 0.5, 2.0][rng.usize(..4)]);
            let child = Child { weight_offset, weight_scale, ..Child::named(&name) };
            let parent = &mut self.zones[parent];
            let address = parent.site().config.address("scheduler");
            parent.broker.attach(&address, &child.name, &mut zone.broker);
            parent.site().config.children.push(child);
            path.extend(parent.site().path.iter().chain([&name]).cloned());
        }
        let asked_first = [1, 8][rng.usize(..2)];
        zone.site = Some(Site {
            config: zones::Config { name: name.into(), asked_first, ..zones::Config::default() },
            path,
            parent,
            is_calm: self.is_calm,
            group_odds: [4, 10, 40][rng.usize(..3)],
            batch_odds: self.batch_odds,
            messages_due: 0,
            crashes_on_decide: false,
            faults: Vec::new(),
        });
        (zone.common_config, zone.has_quotas) = (Some(self.config), false);
        (zone.slots, zone.nodes) = (Vec::new(), Vec::new());
        self.zones.push(zone);
        index
    }

    /// Gives a zone its workers, its hosts and all that lies below it.
    fn populate(&mut self, index: usize) {
        let level = self.zones[index].site().path.len() + 1;
        let children = match level {
            1 => self.rng.usize(1..=3),
            LEVELS => 0,
            _ => self.rng.usize(..=2),
        };
        let hosts = if children == 0 { self.rng.usize(1..=2) } else { usize::from(self.rng.u8(..3) == 0) };
        let first: usize = self.zones.iter().map(|zone| zone.nodes.len()).sum();
        let zone = &mut self.zones[index];
        zone.nodes = (first..first + hosts).map(|number| Node::draw(number, &mut self.rng)).collect();
        zone.slots = (0..self.rng.usize(1..=3)).map(|_| Slot::default()).collect();
        for _ in 0..children {
            let child = self.add_zone(Some(index));
            self.populate(child);
        }
        if children > 0 && self.rng.u8(..8) == 0 {
            let mute = self.add_zone(Some(index));
            self.enter(mute, |zone| zone.inject(Fault::MuteChild));
        }
    }

    pub fn run(&mut self) {
        self.enter(ROOT, World::plan_requests);
        for index in 0..self.zones.len() {
            self.enter(index, World::start);
            if !self.is_calm && !self.zones[index].slots.is_empty() {
                self.enter(index, World::plan_faults);
            }
        }
        let mut watchdog = Watchdog::new();
        while watchdog.verdict(self.now, || self.zones.iter().all(World::is_at_rest)).is_none() {
            let due =
                self.zones.iter().enumerate().filter_map(|(index, zone)| Some((zone.next_at()?, index)));
            let (at, index) = due.min().expect("a node always has a report to come");
            self.now = at;
            self.enter(index, World::step);
            for (to, message) in self.zones[index].broker.take_outgoing() {
                self.carry(index, &to, message);
            }
        }
        for index in 0..self.zones.len() {
            self.enter(index, World::note_leftovers);
        }
    }

    /// `alarm` tells of a panic, which leaves a zone with what it had borrowed.
    pub fn finish(mut self, alarm: Option<Fact>) -> (Trace, Coverage) {
        if let Some(borrower) = self.zones.iter().position(|zone| !zone.trace.0.is_empty()) {
            self.swap_shared(borrower);
        }
        self.trace.0.extend(alarm.map(|alarm| (self.now, alarm)));
        (self.trace, self.coverage)
    }

    /// Lets one zone act, and marks what it notes as its own.
    fn enter(&mut self, index: usize, act: impl FnOnce(&mut World)) {
        let noted = self.trace.0.len();
        self.zones[index].now = self.now;
        self.swap_shared(index);
        act(&mut self.zones[index]);
        self.swap_shared(index);
        for (at, fact) in self.trace.0.split_off(noted) {
            let path = self.zones[index].site().path.clone();
            self.trace.0.push((at, Fact::In { path, fact: Box::new(fact) }));
        }
    }

    fn swap_shared(&mut self, index: usize) {
        let zone = &mut self.zones[index];
        swap(&mut self.clients, &mut zone.clients);
        swap(&mut self.trace, &mut zone.trace);
        swap(&mut self.coverage, &mut zone.coverage);
    }

    fn carry(&mut self, from: usize, to: &Neighbour, message: LinkMessage) {
        let to = match to {
            Neighbour::Parent { .. } => self.zones[from].site().parent,
            Neighbour::Child { name } => {
                self.zones.iter_mut().position(|zone| zone.site().config.name == *name)
            }
        };
        let to = to.expect("a broker hands out messages only for its neighbours");
        let has_fault = |fault| self.zones[from].has_fault(fault) || self.zones[to].has_fault(fault);
        let is_slow = has_fault(Fault::SlowLink);
        let copies = match is_durable(&message) {
            true => 1 + usize::from(has_fault(Fault::RepeatingLink) && self.rng.bool()),
            false => 1 - usize::from(has_fault(Fault::LossyLink) && self.rng.bool()),
        };
        let zone = &mut self.zones[to];
        zone.now = self.now;
        for copy in 0..copies {
            zone.site().messages_due += usize::from(is_durable(&message));
            let is_late = (is_slow || copy > 0) && self.rng.bool();
            let delay = if is_late { self.rng.u64(..4000) } else { zone.latency() };
            zone.after(delay, Action::Receive(message.clone()));
        }
    }
}

impl World {
    fn site(&mut self) -> &mut Site {
        self.site.as_mut().expect("it is a zone of a tree")
    }

    pub fn has_fault(&self, fault: Fault) -> bool {
        let mut faults = self.site.iter().flat_map(|site| &site.faults);
        faults.any(|&(active, until)| active == fault && self.now < until)
    }

    pub fn inject_into_site(&mut self, fault: Fault) {
        // The fault often lasts long enough for its parent to mark it offline.
        let until = (self.now + self.rng.u64(..12_000)).min(STORM_MS + 2000);
        self.site().faults.push((fault, until));
        let name = self.site().config.name.to_string();
        self.note_fault(fault, name);
        for slot in 0..self.slots.len() {
            if fault == Fault::Outage && self.slots[slot].process.is_some() {
                self.end_worker(slot);
            }
        }
    }

    pub fn receive(&mut self, message: LinkMessage) {
        self.site().messages_due -= usize::from(is_durable(&message));
        self.broker.receive(message);
    }

    /// In a tree, an operator sends again each build that was blamed for crashes: a hand-over may wait for it.
    pub fn retry_rejected(&mut self, cause: &str, body: &Bytes) {
        let is_blamed = cause.contains("alone in a worker") && mentions(body, "\"run_instance\"");
        if self.site.is_none() || !is_blamed {
            return;
        }
        self.site().crashes_on_decide = false;
        if mentions(body, "\"zonecast_post\"") {
            self.site().messages_due += 1;
            self.within(
                2000,
                Action::Receive(LinkMessage { kind: LinkKind::Order, body: ZoneMessage::resent(body) }),
            );
        } else {
            self.within(2000, Action::Send(body.clone()));
        }
    }

    fn note_leftovers(&mut self) {
        let processes = self.slots.iter().flat_map(|slot| &slot.process);
        let left = processes.map(|process| process.worker.ledger().unfinished_delegations()).max();
        if !self.is_at_rest() {
            self.note_unfinished();
        } else if let Some(left @ 1..) = left {
            self.note(Fact::Alarm(format!("{left} requests have a hold or a hand-over left in a ledger")));
        }
    }
}

fn is_durable(message: &LinkMessage) -> bool {
    matches!(message.kind, LinkKind::Order | LinkKind::Answer)
}
