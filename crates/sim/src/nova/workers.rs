//! Runs real workers, as the service would: it connects them, feeds them and restarts them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::coverage::{Fault, Feature, Outcome};
use super::messages::{call_number, host_name, node_name, number_in, read_reply};
use super::trace::{Account, Fact, Millis};
use super::world::World;
use crate::broker::{Lane, SessionId};
use zonecast_core::model::Role;
use zonecast_core::worker::{Command, Delivery, Destination, Input, RejectedQueue, Stats, Worker};

/// Each worker has a queue of its own for casts, which the memory broker lacks. Their tags begin here.
const FIRST_CAST_TAG: u64 = 1 << 40;

pub struct Process {
    worker: Worker,
    pub session: Option<SessionId>,
    /// The casts and the answers that it has yet to take.
    pub inbox: VecDeque<Input>,
    /// It does nothing before this time.
    pub asleep_until: Millis,
    /// It will crash in the middle of the commands that follow Placement's next answer.
    pub crashes_in_batch: bool,
    has_turn: bool,
    /// It hears nothing more of the journal before this time.
    deaf_until: Millis,
    /// When its next timer ends, and whether a turn is planned for then.
    alarm: Option<(Millis, bool)>,
    stats: Stats,
}

impl Process {
    pub fn is_idle(&self) -> bool {
        let guests = || self.worker.ledger().hosts().iter().flat_map(|host| host.guests());
        self.worker.is_ready()
            && self.worker.messages_in_hand().next().is_none()
            && guests().all(|guest| guest.claim.is_none())
    }

    fn hears(&self, lane: Lane, now: Millis) -> bool {
        lane != Lane::Journal || now >= self.deaf_until
    }

    fn account(&self, node: usize) -> Account {
        let ledger = self.worker.ledger();
        let Some(host) = ledger.node(&host_name(node), &node_name(node)).map(|id| ledger.host(id)) else {
            return Account::default();
        };
        Account {
            is_up: !(host.silent || host.profile.disabled || host.profile.forced_down),
            servers: host.guests().iter().map(|guest| number_in(&guest.id)).collect(),
            claims: host.guests().iter().filter(|guest| guest.claim.is_some()).count(),
        }
    }
}

impl World {
    pub fn start_worker(&mut self, slot: usize) {
        if self.is_under(Fault::Blackout, 0) {
            return self.after(1000, move |world| world.start_worker(slot));
        }
        let id = self.rng.u64(1..10) * 100_000 + self.trace.0.len() as u64;
        self.note(Fact::Log(format!("worker {slot} starts as {id}")));
        self.processes[slot] = Some(Process {
            worker: self.layout.worker(id),
            session: None,
            inbox: VecDeque::new(),
            asleep_until: 0,
            crashes_in_batch: false,
            has_turn: false,
            deaf_until: 0,
            alarm: None,
            stats: Stats::default(),
        });
    }

    pub fn end_worker(&mut self, slot: usize) {
        let Some(process) = self.processes[slot].take() else { return };
        process.session.into_iter().for_each(|session| self.broker.disconnect(session));
        self.within(1500, move |world| world.start_worker(slot));
    }

    /// The process that still has this session.
    pub fn process_of(&mut self, session: SessionId) -> Option<&mut Process> {
        self.processes.iter_mut().flatten().find(|process| process.session == Some(session))
    }

    /// Sends a cast to each worker that is connected.
    pub fn fan_out(&mut self, body: &Bytes) {
        for session in Vec::from_iter(self.processes.iter().flatten().filter_map(|process| process.session)) {
            let (tag, body) = (FIRST_CAST_TAG + self.trace.0.len() as u64, body.clone());
            self.soon(move |world| {
                let is_consuming = world.broker.is_consuming(session);
                if let Some(process) = world.process_of(session).filter(|_| is_consuming) {
                    let delivery = Delivery { tag, body, redelivered: false, role: Role::Nova };
                    process.inbox.push_back(Input::Request(delivery));
                }
            });
        }
    }

    /// Gives a turn to each process that has something to do.
    pub fn wake_workers(&mut self) {
        for slot in 0..self.processes.len() {
            let (broker, now) = (&self.broker, self.now);
            let Some(process) = self.processes[slot].as_mut().filter(|it| !it.has_turn) else { continue };
            let has_input = process.session.is_none_or(|session| {
                let has_news = |lane| process.hears(lane, now) && broker.backlog(session, lane) > 0;
                !broker.is_connected(session) || Lane::ALL.into_iter().any(has_news)
            });
            if has_input || !process.inbox.is_empty() || process.alarm.is_some_and(|(at, _)| at <= now) {
                process.has_turn = true;
                let (id, pause) = (process.worker.id(), process.asleep_until.saturating_sub(now));
                self.after(pause, move |world| world.soon(move |world| world.take_turn(slot, id)));
            } else if let Some((at, is_planned @ false)) = &mut process.alarm {
                *is_planned = true;
                let delay = *at - now;
                self.after(delay, |_| {});
            }
        }
    }

    fn take_turn(&mut self, slot: usize, id: u64) {
        let now = Duration::from_millis(self.now);
        let Some(mut process) = self.processes[slot].take_if(|it| it.worker.id() == id) else { return };
        process.has_turn = false;
        if process.session.take_if(|session| !self.broker.is_connected(*session)).is_some() {
            process.worker.handle(Input::Disconnected, now);
            process.inbox.clear();
        }
        let session = *process.session.get_or_insert_with(|| {
            process.worker.handle(Input::Connected, now);
            self.broker.connect()
        });
        let mut is_answered = false;
        for _ in 0..if self.rng.bool() { 64 } else { self.rng.usize(1..4) } {
            let Some(input) = self.next_input(&mut process, session) else { break };
            is_answered |= matches!(input, Input::Answer { .. });
            process.worker.handle(input, now);
        }
        let has_caught_up =
            process.deaf_until <= self.now && self.broker.backlog(session, Lane::Journal) == 0;
        if has_caught_up && self.layout.has(Feature::SlowJournal) {
            process.deaf_until = self.now + self.rng.u64(..150);
            self.after(process.deaf_until - self.now, |_| {});
        }
        let mut commands = process.worker.advance(now);
        let asks = process.worker.take_asks();
        let due = process.worker.deadline().map(|at| at.as_micros().div_ceil(1000) as Millis);
        if process.alarm.map(|(at, _)| at) != due {
            process.alarm = due.map(|at| (at, false));
        }
        self.check_stats(&mut process);
        let crashes = process.crashes_in_batch && is_answered && !commands.is_empty();
        self.processes[slot] = Some(process);
        if crashes {
            commands.truncate(self.rng.usize(..=commands.len()));
            self.note_fault(Fault::CrashInBatch, slot);
        }
        commands.into_iter().for_each(|command| self.submit(session, command));
        asks.into_iter().for_each(|(id, ask)| self.send_ask(slot, session, id, ask));
        if crashes {
            self.end_worker(slot);
        }
    }

    /// Each lane keeps its order, and any may overtake another.
    fn next_input(&mut self, process: &mut Process, session: SessionId) -> Option<Input> {
        let mut lanes = Vec::from_iter(Lane::ALL.map(Some));
        lanes.retain(|lane| {
            lane.is_some_and(|it| process.hears(it, self.now) && self.broker.backlog(session, it) > 0)
        });
        lanes.extend((!process.inbox.is_empty()).then_some(None));
        let Some(lane) = self.rng.choice(lanes)? else { return process.inbox.pop_front() };
        let mut input = self.broker.next_input(session, lane).ok()??;
        if let Input::Request(delivery) = &mut input {
            delivery.role = Role::Nova;
            if delivery.redelivered {
                self.count(Outcome::Redelivered);
                self.note(Fact::Redelivered(call_number(&delivery.body)));
            }
        }
        Some(input)
    }

    fn submit(&mut self, session: SessionId, command: Command) {
        match &command {
            _ if !self.broker.is_connected(session) => return,
            Command::Acknowledge(tag) if *tag >= FIRST_CAST_TAG => return,
            Command::Publish(publication) => match publication.to {
                Destination::Journal => self.note(Fact::Stored(publication.body.clone())),
                Destination::Rejected { ref cause, delivery, queue, .. } => {
                    let call = self.broker.delivered(session, delivery).map(|body| call_number(body));
                    if let (Some(call), RejectedQueue::Kept) = (call, queue) {
                        self.note(Fact::SetAside(call));
                        self.time_out(call);
                    }
                    self.count(Outcome::Rejected);
                    self.note(Fact::Stored([cause.as_bytes(), &publication.body].concat().into()));
                }
                Destination::Reply { .. } => {
                    if let Some((call, reply)) = read_reply(&publication.body) {
                        self.note(Fact::Replied(call, reply.clone()));
                        self.take_reply(call, reply);
                    }
                }
                _ => {}
            },
            _ => {}
        }
        let is_reconnect = matches!(command, Command::Reconnect(_));
        if let Err(ended) = self.broker.apply(session, command) {
            let line = format!("a session ends: {}", ended.0);
            self.note(if is_reconnect { Fact::Log(line) } else { Fact::Alarm(line) });
        }
    }

    fn check_stats(&mut self, process: &mut Process) {
        let (id, stats) = (process.worker.id(), process.worker.stats());
        assert_eq!(process.worker.fault(), None, "worker {id} has stopped");
        if stats.disagreements > process.stats.disagreements {
            self.note(Fact::Alarm(format!("the ledger of worker {id} differs from another's")));
        }
        self.coverage.count_label(Outcome::LostRace.label(), stats.claims_lost - process.stats.claims_lost);
        self.coverage.count_label(Outcome::Compared.label(), stats.compared - process.stats.compared);
        process.stats = stats;
    }

    pub fn note_accounts(&mut self) {
        let nodes = 0..self.cloud.nodes.len();
        let of_all =
            |process: &Process| Fact::AtRest(nodes.clone().map(|node| process.account(node)).collect());
        Vec::from_iter(self.processes.iter().flatten().map(of_all))
            .into_iter()
            .for_each(|fact| self.note(fact));
    }
}
