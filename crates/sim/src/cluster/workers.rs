//! Runs real workers, as the service would: it connects them, feeds them and restarts them.

use std::time::Duration;

use super::config::{Config, MAX_DRIFT_PERCENT, POISON_PROJECT, START_S};
use super::coverage::{Fault, Outcome};
use super::network::{is_question, mentions};
use super::trace::{Fact, Millis};
use super::world::World;
use crate::broker::Lane;
use zonecast_core::solve::Steps;
use zonecast_core::worker::{Command, Destination, FenceSettings, Input, Publication, Stats, Worker};

/// A place for one worker, which a new process takes when the last has gone.
pub struct Slot {
    pub zone: usize,
    pub process: Option<Process>,
    /// How far its machine's clock is ahead.
    pub clock_error_ms: i64,
}

pub struct Process {
    pub id: u64,
    pub worker: Worker,
    pub link: Option<usize>,
    /// It does nothing before this time.
    pub asleep_until: Millis,
    /// It will crash in the middle of the next batch of commands that has a middle.
    pub crashes_in_batch: bool,
    turn_at: Option<Millis>,
    /// When its next timer ends, by the true time.
    deadline: Option<Millis>,
    clock: Clock,
    stats: Stats,
}

struct Clock {
    offset_ms: Millis,
    rate_percent: u64,
}

impl Clock {
    fn read(&self, now: Millis) -> Duration {
        Duration::from_millis(self.offset_ms + now * self.rate_percent / 100)
    }

    /// The true time at which it will show `reading`.
    fn when(&self, reading: Duration) -> Millis {
        ((reading.as_millis() as u64).saturating_sub(self.offset_ms) * 100).div_ceil(self.rate_percent)
    }
}

pub fn wall_clock(now: Millis, error_ms: i64) -> Duration {
    Duration::from_millis((START_S * 1000 + now).saturating_add_signed(error_ms))
}

impl Slot {
    pub fn new(zone: usize) -> Self {
        Self { zone, process: None, clock_error_ms: 0 }
    }

    pub fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.worker.is_ready())
    }
}

impl Process {
    pub fn unpublished(&self) -> impl Iterator<Item = u128> {
        self.worker.ledger().unpublished().since(0).map(|(_, event)| event.id.as_u128())
    }

    /// Gives it an input outside its turn.
    pub fn tell(&mut self, input: Input, now: Millis) {
        self.worker.handle(input, self.clock.read(now));
        self.note_deadline();
    }

    fn note_deadline(&mut self) {
        self.deadline = self.worker.deadline().map(|deadline| self.clock.when(deadline));
    }
}

impl World {
    pub fn process(&mut self, slot: usize) -> &mut Process {
        self.slots[slot].process.as_mut().expect("the caller found a process there")
    }

    pub fn slots_of(&self, zone: usize) -> Vec<usize> {
        (0..self.slots.len()).filter(|&slot| self.slots[slot].zone == zone).collect()
    }

    pub fn start_worker(&mut self, slot: usize) {
        let zone = self.slots[slot].zone;
        if self.suffers(Fault::Outage, zone) {
            return self.within(500, move |world| world.start_worker(slot));
        }
        // The id is short, for the reader's sake, and yet unique and in no order.
        let id = self.rng.u64(1..10) * 100_000 + self.trace.0.len() as u64;
        let config = self.common_config.unwrap_or_else(|| Config::draw(&mut self.rng, &self.layout));
        self.note(zone, Fact::Configured { worker: id, config });
        let rate_percent = self.rng.u64(100 - MAX_DRIFT_PERCENT..=100 + MAX_DRIFT_PERCENT);
        let mut worker = Worker::new(id, "scheduler", config.rules(), config.policy(&self.layout));
        worker.set_prefetch(self.zones[zone].prefetch);
        worker.set_leases(config.lease_settings());
        if self.layout.has_fencing {
            let command = vec!["fence".into(), "{host}".into()];
            worker.set_fencing(FenceSettings { command, silent_time: 0, ..FenceSettings::default() });
        }
        worker.set_zones(self.zones[zone].config.clone());
        self.slots[slot].process = Some(Process {
            id,
            worker,
            link: None,
            asleep_until: 0,
            crashes_in_batch: false,
            turn_at: None,
            deadline: None,
            clock: Clock { offset_ms: self.rng.u64(..1_000_000_000), rate_percent },
            stats: Stats::default(),
        });
    }

    pub fn reload_worker(&mut self, slot: usize, config: Config) {
        let (policy, now) = (config.policy(&self.layout), self.now);
        let process = self.process(slot);
        process.worker.reload(config.rules(), policy);
        let (worker, turn_at) = (process.id, process.asleep_until.max(now));
        self.note(self.slots[slot].zone, Fact::Configured { worker, config });
        self.plan_turn(slot, turn_at);
    }

    pub fn end_worker(&mut self, slot: usize) {
        let Some(process) = self.slots[slot].process.take() else { return };
        if let Some(link) = process.link {
            self.sever(link);
        }
        self.within(1500, move |world| world.start_worker(slot));
    }

    /// Gives a turn to each process that has something to do.
    pub fn wake_workers(&mut self) {
        for slot in 0..self.slots.len() {
            let Some(process) = &self.slots[slot].process else { continue };
            let next_input_at = match process.link {
                Some(link) => self.next_input_at(link),
                None => Some(self.zones[self.slots[slot].zone].journal_faults.opens_at(slot)),
            };
            if let Some(due) = next_input_at.into_iter().chain(process.deadline).min() {
                self.plan_turn(slot, due.max(process.asleep_until).max(self.now));
            }
        }
    }

    fn plan_turn(&mut self, slot: usize, due: Millis) {
        /// A turn that is planned for this soon after it is due is soon enough.
        const SLACK_MS: Millis = 120;
        if self.process(slot).turn_at.is_none_or(|planned| planned > due + SLACK_MS) {
            let at = due + self.latency();
            self.process(slot).turn_at = Some(at);
            self.after(at - self.now, move |world| world.take_turn(slot));
        }
    }

    fn take_turn(&mut self, slot: usize) {
        let (now, zone) = (self.now, self.slots[slot].zone);
        let Some(process) = &mut self.slots[slot].process else { return };
        if process.turn_at.take_if(|at| *at == now).is_none() || now < process.asleep_until {
            return;
        }
        let link = match process.link {
            Some(link) if self.links[link].is_known_dead(now) => return self.disconnect(slot),
            Some(link) => link,
            None if now < self.zones[zone].journal_faults.opens_at(slot) => return,
            None => {
                let link = self.open_link(slot);
                self.process(slot).link = Some(link);
                self.process(slot).tell(Input::Connected, now);
                link
            }
        };
        let most = if self.rng.bool() { 64 } else { self.rng.usize(1..4) };
        for _ in 0..most {
            let Some(lane) = self.lane_with_input(link) else { break };
            self.feed(slot, link, lane);
        }
        self.advance(slot, link);
    }

    /// Hands a worker the next input of a lane that has one. [`Self::advance`] must follow.
    pub fn feed(&mut self, slot: usize, link: usize, lane: Lane) {
        let (session, zone, now) = (self.links[link].session, self.slots[slot].zone, self.now);
        let input = self.zones[zone].broker.next_input(session, lane);
        let mut input = input.ok().flatten().expect("the lane has a backlog");
        match &mut input {
            Input::Request(delivery) if !is_question(&delivery.body) => {
                let (worker, body) = (self.process(slot).id, delivery.body.clone());
                let unread = self.zones[zone].broker.backlog(session, Lane::Journal);
                self.coverage.count_if(Outcome::Redelivered, delivery.redelivered);
                if delivery.redelivered {
                    self.clients.note_redelivery(&body);
                }
                self.note(zone, Fact::Delivered { worker, session: link, unread, body });
            }
            Input::Journal(entry) => {
                self.zones[zone].journal_faults.note_read(entry.offset);
                entry.stamp_s = self.zones[zone].has_stamps.then(|| wall_clock(now, 0).as_secs());
            }
            Input::Snapshot(Some(_)) => self.coverage.count(Outcome::Snapshot),
            _ => {}
        }
        let process = self.process(slot);
        process.worker.handle(input, process.clock.read(now));
    }

    pub fn advance(&mut self, slot: usize, link: usize) {
        let (now, Slot { zone, clock_error_ms, .. }) = (self.now, &self.slots[slot]);
        let (zone, clock_error_ms) = (*zone, *clock_error_ms);
        let is_spared = self.zones[zone].journal_faults.spares(slot, now);
        let process = self.process(slot);
        // Even wall clocks that are right differ by up to half a second.
        let wall_clock = wall_clock(now + process.clock.offset_ms % 500, clock_error_ms);
        process.worker.set_wall_clock(wall_clock, process.clock.read(now));
        let mut commands = process.worker.advance(process.clock.read(now));
        let (id, is_drained) = (process.id, process.worker.is_drained());
        let crashes = process.crashes_in_batch && commands.len() > 1 && !is_spared;
        self.start_solve(slot);
        self.start_fences(slot, link);
        self.process(slot).note_deadline();
        self.check_stats(slot);
        self.note_events_due(slot);

        let journals = |text| commands.iter().any(|command| records(command, text));
        let is_poisoned = !self.zones[zone].has_taken_poison && journals(POISON_PROJECT);
        self.zones[zone].has_taken_poison |= is_poisoned && is_spared;
        if !is_spared && (is_poisoned || (self.suffers(Fault::CrashingZone, zone) && journals("\"decide\"")))
        {
            self.note(zone, Fact::Poisoned { session: link });
            return self.end_worker(slot);
        }
        if crashes {
            commands.truncate(self.rng.usize(1..commands.len()));
            self.note_fault(zone, Fault::CrashInBatch, format!("worker {id}"));
        }
        for command in commands {
            if let Command::Reconnect(reason) = command {
                self.note(zone, Fact::Log(format!("worker {id} starts over: {reason}")));
                self.sever(link);
                self.disconnect(slot);
                break;
            }
            self.submit(link, command);
        }
        if crashes || is_drained {
            self.end_worker(slot);
        }
    }

    /// The answer takes a while to come, and now and then longer than the worker waits.
    fn start_solve(&mut self, slot: usize) {
        let process = self.process(slot);
        let (worker, Some(solve)) = (process.id, process.worker.take_solve()) else { return };
        let solved = Box::new(solve.run(&Steps::new(2_000)));
        let longest = if self.one_in(10) { 2000 } else { 200 };
        self.within(longest, move |world| {
            if world.slots[slot].process.as_ref().is_some_and(|process| process.id == worker) {
                world.tell_worker(slot, Input::Solved(solved));
            }
        });
    }

    /// Gives a worker an input that does not come from the broker, and then a turn.
    pub fn tell_worker(&mut self, slot: usize, input: Input) {
        let now = self.now;
        let process = self.process(slot);
        process.tell(input, now);
        let turn_at = process.asleep_until.max(now);
        self.plan_turn(slot, turn_at);
    }

    fn check_stats(&mut self, slot: usize) {
        let zone = self.slots[slot].zone;
        let process = self.process(slot);
        let (id, stats) = (process.id, process.worker.stats());
        let last = std::mem::replace(&mut process.stats, stats.clone());
        assert_eq!(process.worker.fault(), None, "worker {id} has stopped");
        if stats.disagreements > last.disagreements {
            self.note(zone, Fact::Alarm(format!("the ledger of worker {id} differs from another's")));
        }
        if stats.bad_reports > last.bad_reports {
            self.note(zone, Fact::Alarm(format!("worker {id} could not read a good report")));
        }
        self.coverage.count_times(Outcome::LostRace, stats.claims_lost - last.claims_lost);
        self.coverage.count_times(Outcome::Solved, stats.claims_solved - last.claims_solved);
    }

    fn note_events_due(&mut self, slot: usize) {
        let zone = self.slots[slot].zone;
        let ids: Vec<_> = self.process(slot).unpublished().collect();
        let epoch = self.process(slot).worker.ledger().epoch() as usize;
        for id in ids {
            if self.zones[zone].events_due.insert(id) {
                self.note(zone, Fact::EventDue { id: format!("{id:032x}"), epoch });
            }
        }
    }

    fn disconnect(&mut self, slot: usize) {
        let (now, retry_ms) = (self.now, self.rng.u64(..=500));
        let process = self.process(slot);
        process.tell(Input::Disconnected, now);
        (process.link, process.asleep_until) = (None, now + retry_ms);
    }
}

fn records(command: &Command, text: &str) -> bool {
    let Command::Publish(Publication { to: Destination::Journal, body, .. }) = command else { return false };
    mentions(body, text)
}
