//! The tenants' work, and the conductor that asks a scheduler where to do it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::cloud::{Call, Group, Kind, MIGRATION, Operation, Row, Server, Shares, Spec};
use super::coverage::{Fault, Feature};
use super::messages::{Reply, Selection, select_destinations};
use super::trace::Fact;
use super::world::{STORM_MS, World};

const MOST_SERVERS: usize = 24;

#[derive(Default)]
pub struct Conductor {
    pub calls: usize,
    /// The calls that await zonecast's answer. Each holds a thread.
    pub open: BTreeMap<usize, Call>,
    /// It has this many threads, or else plenty.
    pub threads: Option<usize>,
    /// The servers that Nova is working on.
    pub busy: BTreeSet<usize>,
}

impl Conductor {
    pub fn is_starved(&self) -> bool {
        self.threads.is_some_and(|threads| self.open.len() >= threads)
    }
}

impl World {
    /// Work comes in bursts, so that it races.
    pub fn plan_work(&mut self, rng: &mut Rng) {
        for burst in 0..rng.u32(3..=5) {
            let at = rng.u64(..if burst == 0 { 2000 } else { STORM_MS - 500 });
            for _ in 0..rng.u32(1..=5) {
                let (at, mut rng) =
                    (at + [5, 500].map(|longest| rng.u64(..longest))[rng.usize(..2)], rng.fork());
                self.after(at, move |world| world.do_work(&mut rng));
            }
        }
    }

    fn do_work(&mut self, rng: &mut Rng) {
        let is_settled =
            |at: &usize| self.cloud.servers[*at].host().is_some() && !self.conductor.busy.contains(at);
        let server = rng.choice(Vec::from_iter((0..self.cloud.servers.len()).filter(is_settled)));
        match (server, rng.u8(..10)) {
            (Some(server), 0) => self.delete(server),
            (Some(server), 1 | 2) => self.begin_move(server, Operation::Resize, rng),
            (Some(server), 3) => self.begin_move(server, Operation::LiveMigrate, rng),
            (Some(server), 4) => self.begin_move(server, Operation::Evacuate, rng),
            _ => {
                let count = if rng.u8(..5) == 0 { rng.usize(2..=3) } else { 1 };
                self.boot(self.layout.draw_spec(rng), count, rng);
            }
        }
    }

    /// Now and then asks for a server like one that a host is busy with, just as that is least certain.
    pub fn tempt(&mut self, spec: Spec, odds: u32) {
        if self.now < 2 * STORM_MS && self.cloud.servers.len() < MOST_SERVERS && self.one_in(odds) {
            let mut rng = self.rng.fork();
            self.within(50, move |world| world.boot(spec, 1, &mut rng));
        }
    }

    pub fn boot(&mut self, spec: Spec, count: usize, rng: &mut Rng) {
        let servers = Vec::from_iter((self.cloud.servers.len()..).take(count));
        self.conductor.busy.extend(&servers);
        self.edit(|cloud| cloud.servers.extend(vec![Server { spec, ..Server::default() }; count]));
        let target = (rng.u8(..12) == 0).then(|| rng.usize(..self.cloud.nodes.len()));
        self.schedule_call(Call { servers, spec, target, ..Call::default() }, rng);
    }

    fn begin_move(&mut self, server: usize, operation: Operation, rng: &mut Rng) {
        let (mut spec, source) = (self.cloud.servers[server].spec, self.cloud.servers[server].host());
        // Nova's filter lets no member of an affinity group leave, and a device cannot move live.
        if spec.group == Some(Group::Together)
            || (operation, spec.kind) == (Operation::LiveMigrate, Kind::Device)
        {
            return;
        }
        if operation == Operation::Resize && spec.kind != Kind::Paged {
            spec.memory_mb = 512 << rng.u8(..3);
        }
        self.conductor.busy.insert(server);
        self.edit(|cloud| {
            cloud.row(server).task = Some(match operation {
                Operation::Resize => "resize_prep",
                Operation::LiveMigrate => "migrating",
                _ => "rebuilding",
            });
            if operation == Operation::Evacuate {
                cloud.nodes[source.expect("it is settled")].is_forced_down = true;
            } else {
                cloud.hold(MIGRATION + server, cloud.held(server));
                cloud.hold(server, Shares::new());
            }
        });
        self.schedule_call(Call { operation, servers: vec![server], spec, source, ..Call::default() }, rng);
    }

    fn schedule_call(&mut self, call: Call, rng: &mut Rng) {
        self.conductor.calls += 1;
        let call = Call { id: self.conductor.calls, ..call };
        let body = select_destinations(&call, &self.cloud);
        if self.layout.has(Feature::Shadow) {
            self.broker.cast(body);
            return self.within(500, move |world| world.schedule_as_stock(call));
        }
        if self.layout.has(Feature::Stock) && rng.u8(..3) == 0 {
            return self.within(50, move |world| world.schedule_as_stock(call));
        }
        self.note(Fact::Called(call.clone()));
        if self.is_under(Fault::SentTwice, 0) && self.one_in(2) {
            let (copy, longest) = (body.clone(), [10, 3000][self.rng.usize(..2)]);
            self.within(longest, move |world| world.broker.cast(copy));
        }
        if call.operation == Operation::Boot && self.is_under(Fault::EarlyDelete, 0) && self.one_in(4) {
            self.edit(|cloud| cloud.servers[call.servers[0]].is_abandoned = true);
        }
        self.conductor.open.insert(call.id, call);
        self.broker.cast(body);
    }

    /// It heeds only Placement, and leaves the rest to the hosts.
    fn schedule_as_stock(&mut self, call: Call) {
        for &server in &call.servers {
            let nodes = &self.cloud.nodes;
            let is_open =
                |&node: &usize| call.source.is_none_or(|it| it != node && nodes[it].cell == nodes[node].cell);
            let mut hosts =
                Vec::from_iter((0..nodes.len()).filter(is_open).map(|it| (it, call.spec.shares_on(it))));
            self.rng.shuffle(&mut hosts);
            self.try_alternates(call.clone(), server, hosts);
        }
    }

    /// Only a call's first answer counts.
    pub fn take_reply(&mut self, id: usize, reply: Reply) {
        let Reply::Hosts(hosts) = reply else { return self.stop_waiting(id) };
        let Some(call) = self.conductor.open.remove(&id) else { return };
        for (&server, mut hosts) in call.servers.iter().zip(hosts) {
            let (call, (node, _)) = (call.clone(), hosts.remove(0));
            if self.cloud.servers[server].is_abandoned {
                self.step(move |cloud| cloud.hold(server, Shares::new()), |_| {});
            } else {
                self.edit(|cloud| cloud.servers[server].chosen.insert(node));
                self.send_to_host(call, server, node, hosts);
            }
        }
    }

    /// Gives a call up once no copy of it can be left to send heartbeats.
    pub fn time_out(&mut self, id: usize) {
        self.disturb(0);
        match self.broker.unfinished() {
            0 => self.stop_waiting(id),
            _ => self.after(1000, move |world| world.time_out(id)),
        }
    }

    pub fn stop_waiting(&mut self, id: usize) {
        if let Some(call) = self.conductor.open.remove(&id) {
            call.servers.iter().for_each(|&server| self.give_up(&call, server));
        }
    }

    /// Claims the first host that has room. No scheduler hears of it.
    pub fn try_alternates(&mut self, call: Call, server: usize, mut hosts: Vec<Selection>) {
        let Some(at) = hosts.iter().position(|(_, shares)| self.cloud.has_room(shares)) else {
            return self.give_up(&call, server);
        };
        let (node, mut shares) = hosts.drain(..=at).next_back().expect("it was found");
        hosts.retain(|&(other, _)| self.cloud.nodes[other].cell == self.cloud.nodes[node].cell);
        shares.extend(self.cloud.held(server));
        self.edit(|cloud| cloud.hold(server, shares));
        self.send_to_host(call, server, node, hosts);
    }

    /// Nova frees nothing for a server that got no host.
    fn give_up(&mut self, call: &Call, server: usize) {
        let operation = call.operation;
        self.step(
            move |cloud| match (operation, &mut cloud.servers[server]) {
                (Operation::Boot, Server { row: None, is_abandoned, .. }) => *is_abandoned = true,
                (Operation::Boot, Server { row: Some(row), .. }) => {
                    *row = Row { vm_state: "error", task: None, ..*row }
                }
                _ => {
                    cloud.row(server).task = None;
                    if let Some((_, source)) = cloud.consumers.remove(&(MIGRATION + server)) {
                        cloud.hold(server, source);
                    }
                }
            },
            move |world| _ = world.conductor.busy.remove(&server),
        );
    }
}
