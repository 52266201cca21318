//! Runs a real agent on each host, as the runner would: it stores its state, calls its driver, and
//! keeps it on the bus.

use std::time::Duration;

use bytes::Bytes;

use super::coverage::Fault;
use super::hypervisor::Hypervisor;
use super::layout::Host;
use super::network::mentions;
use super::trace::{Fact, Millis};
use super::workers::wall_clock;
use super::world::World;
use crate::broker::{self, Mailbox};
use zonecast_core::agent::{Agent, AutostartConfig, Config, Effects, Input, Message, State};
use zonecast_core::model::{COMPUTE, Name};

const REPORT_INTERVAL: Duration = Duration::from_millis(2500);

/// It is well below `service_down_time`, after which a report's `sequence` is not looked at.
pub const LATEST_REPORT_MS: Millis = 3000;

pub struct Node {
    pub name: Name,
    pub zone: usize,
    pub hypervisor: Hypervisor,
    /// It has no power, or no network.
    pub is_cut_off: bool,
    /// It does not connect before this time.
    pub offline_until: Millis,
    /// How far its clock is ahead. An agent reads that when it starts.
    pub clock_error_ms: i64,
    /// How often its machine has gone down.
    pub boots: u32,
    /// Its last report had leftovers, and no operator has seen to them since.
    pub has_leftovers: bool,
    process: Option<Process>,
    /// The state that its last agent left.
    stored: Option<Vec<u8>>,
    /// It rises when an agent or a connection ends, so that what was on its way is known to be void.
    generation: Generation,
}

#[derive(Default, Clone, Copy, PartialEq)]
struct Generation {
    agent: u32,
    connection: u32,
}

struct Process {
    agent: Agent,
    clock_error_ms: i64,
    link: Link,
    wake_at: Option<Millis>,
    /// The last cast that it took, which the broker may not have heard acknowledged.
    last_cast: Option<Bytes>,
}

#[derive(PartialEq)]
enum Link {
    Down,
    Connecting,
    Up,
    Sending,
}

impl Node {
    pub fn new(host: &Host) -> Self {
        Self {
            name: host.name.as_str().into(),
            zone: host.zone,
            hypervisor: Hypervisor::new(host),
            is_cut_off: false,
            offline_until: 0,
            clock_error_ms: 0,
            boots: 0,
            has_leftovers: false,
            process: None,
            stored: None,
            generation: Generation::default(),
        }
    }

    pub fn mailbox(&self) -> Mailbox {
        Mailbox::Host { topic: COMPUTE.into(), host: self.name.clone() }
    }

    pub fn has_agent(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.agent.is_ready())
    }

    /// Whether its agent has yet to notice that a guest is down, or to start it.
    pub fn has_guest_to_start(&self) -> bool {
        let mut to_run = self.process.iter().flat_map(|process| process.agent.guests_to_run());
        to_run.any(|id| self.hypervisor.guests.get(id).is_some_and(|found| !found.state.is_running()))
    }

    fn is_connected(&self) -> bool {
        self.process.as_ref().is_some_and(|process| matches!(process.link, Link::Up | Link::Sending))
    }
}

impl World {
    pub fn node_named(&self, host: &str) -> usize {
        self.nodes.iter().position(|node| *node.name == *host).expect("only these hosts have reported")
    }

    pub fn start_agent(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if node.has_agent() || node.is_cut_off {
            return;
        }
        let config = Config {
            host: node.name.clone(),
            traits: self.layout.hosts[index].traits.clone(),
            report_interval: REPORT_INTERVAL,
            boot_id: Some(node.boots.to_string().into()),
            autostart: AutostartConfig {
                after_boot: true,
                max_crash_restarts: 3,
                interval: Duration::from_millis(200),
            },
            ..Config::default()
        };
        let state = node.stored.take().map(|stored| State::read(&stored).expect("an agent stored it"));
        let clock_error_ms = node.clock_error_ms;
        let agent = Agent::new(config, state.unwrap_or_default(), wall_clock(self.now, clock_error_ms));
        node.process =
            Some(Process { agent, clock_error_ms, link: Link::Down, wake_at: None, last_cast: None });
        self.drive(index, None);
    }

    /// The runner stores the state after each poll and before any effect, so a crash loses none of it.
    pub fn kill_agent(&mut self, index: usize) {
        self.drop_connection(index);
        let node = &mut self.nodes[index];
        let Some(process) = node.process.take() else { return };
        node.stored = Some(serde_json::to_vec(process.agent.state()).expect("a state is plain JSON"));
        node.generation.agent += 1;
        self.abandon_actions(index);
    }

    pub fn disconnect_agent(&mut self, index: usize) {
        if self.drop_connection(index) {
            self.drive(index, Some(Input::Disconnected));
        }
    }

    /// Returns whether there was one.
    fn drop_connection(&mut self, index: usize) -> bool {
        let node = &mut self.nodes[index];
        let (was_connected, mailbox) = (node.is_connected(), node.mailbox());
        let Some(process) = node.process.as_mut().filter(|_| was_connected) else { return false };
        process.link = Link::Down;
        node.generation.connection += 1;
        if let Some(body) = process.last_cast.take()
            && let Some(queue) = self.zones[node.zone].broker.mailbox(&mailbox)
            && self.rng.bool()
        {
            queue.push_front(broker::Message { body, cause: None });
        }
        true
    }

    /// Gives a host's agent an input, if it runs, and carries out what it then wants.
    pub fn drive(&mut self, index: usize, input: Option<Input>) {
        let generation = self.nodes[index].generation;
        let Some(process) = &mut self.nodes[index].process else { return };
        let now = wall_clock(self.now, process.clock_error_ms);
        input.into_iter().for_each(|input| process.agent.handle(input, now));
        let Effects { survey, actions, aborts, cancels, messages } = process.agent.poll(now);
        let wait_ms = process.agent.deadline().map(|at| at.saturating_sub(now).as_millis().max(1) as Millis);
        let connects = process.link == Link::Down && process.agent.can_connect();
        if connects {
            process.link = Link::Connecting;
        } else if !messages.is_empty() {
            process.link = Link::Sending;
        }
        if let Some(wait_ms) =
            wait_ms.filter(|wait_ms| process.wake_at.is_none_or(|at| at > self.now + wait_ms))
        {
            process.wake_at = Some(self.now + wait_ms);
            self.after(wait_ms, move |world| world.wake_agent(index));
        }
        if connects {
            self.within(300, move |world| world.connect_agent(index, generation));
        }
        if survey {
            let survey = Ok(self.nodes[index].hypervisor.survey());
            self.soon(move |world| {
                if world.nodes[index].generation.agent == generation.agent {
                    world.drive(index, Some(Input::Surveyed { survey, load: 0.0 }));
                }
            });
        }
        aborts.iter().for_each(|guest| self.abort_migration(index, guest));
        cancels.iter().for_each(|instance| self.nodes[index].hypervisor.cancel(instance));
        actions.into_iter().for_each(|(guest, action)| self.begin_action(index, guest, action));
        if !messages.is_empty() {
            self.send_next(index, generation, messages.into_iter(), 0);
        }
    }

    fn wake_agent(&mut self, index: usize) {
        let (now, process) = (self.now, self.nodes[index].process.as_mut());
        if process.is_some_and(|process| process.wake_at.take_if(|at| *at == now).is_some()) {
            self.drive(index, None);
        }
    }

    fn connect_agent(&mut self, index: usize, generation: Generation) {
        let node = &mut self.nodes[index];
        let mailbox = node.mailbox();
        let Some(process) = node.process.as_mut().filter(|_| node.generation == generation) else { return };
        if node.is_cut_off || self.now < node.offline_until {
            return self.after(500, move |world| world.connect_agent(index, generation));
        }
        process.link = Link::Up;
        self.zones[node.zone].broker.declare(mailbox);
        self.drive(index, Some(Input::Connected));
        self.expect_cast(index);
    }

    /// Each message waits for the confirm of the one before.
    fn send_next(
        &mut self,
        index: usize,
        from: Generation,
        mut rest: std::vec::IntoIter<Message>,
        casts: usize,
    ) {
        self.soon(move |world| {
            let node = &mut world.nodes[index];
            let Some(process) = node.process.as_mut().filter(|_| node.generation == from) else { return };
            match rest.next() {
                Some(Message::Report(body)) => {
                    world.report(index, body);
                    world.send_next(index, from, rest, casts);
                }
                Some(Message::Cast(body)) => {
                    world.send_from_node(index, body);
                    world.send_next(index, from, rest, casts + 1);
                }
                None => {
                    (process.link, process.last_cast) = (Link::Up, None);
                    world.drive(index, Some(Input::Sent { casts_taken: casts }));
                }
            }
        });
    }

    fn report(&mut self, index: usize, body: Bytes) {
        let zone = self.nodes[index].zone;
        if mentions(&body, r#""capabilities":"#) {
            self.nodes[index].has_leftovers = mentions(&body, r#""leftovers":"#);
        }
        let land = move |world: &mut Self| {
            world.note(zone, Fact::Reported(body.clone()));
            world.zones[zone].broker.report(body);
        };
        if self.suffers(Fault::LateReports, index) {
            self.within(LATEST_REPORT_MS, land);
        } else if !self.suffers(Fault::SilentNode, index) {
            land(self);
        }
    }

    pub fn cast_to_all_nodes(&mut self, zone: usize, body: &Bytes) {
        for index in 0..self.nodes.len() {
            let body = body.clone();
            if self.nodes[index].zone == zone {
                self.within(200, move |world| {
                    if world.nodes[index].is_connected() {
                        world.drive(index, Some(Input::Cast(body)));
                    }
                });
            }
        }
    }

    /// Has a node look into its queue before long.
    pub fn expect_cast(&mut self, index: usize) {
        let longest = if self.suffers(Fault::InertNode, index) { 1000 } else { 30 };
        self.within(longest, move |world| world.take_cast(index));
    }

    fn take_cast(&mut self, index: usize) {
        if !self.nodes[index].is_connected() || !self.has_casts(index) {
            return;
        }
        if self.suffers(Fault::InertNode, index) {
            return self.after(500, move |world| world.take_cast(index));
        }
        let node = &mut self.nodes[index];
        let queue = self.zones[node.zone].broker.mailbox(&node.mailbox());
        let body = queue.and_then(|queue| queue.pop_front()).expect("it has casts").body;
        node.process.as_mut().expect("it is connected").last_cast = Some(body.clone());
        self.drive(index, Some(Input::Cast(body)));
        if self.has_casts(index) {
            self.soon(move |world| world.take_cast(index));
        }
    }

    pub fn has_casts(&mut self, index: usize) -> bool {
        let node = &self.nodes[index];
        self.zones[node.zone].broker.mailbox(&node.mailbox()).is_some_and(|queue| !queue.is_empty())
    }
}
