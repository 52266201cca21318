//! Runs real workers, as the service would: it connects them, feeds them and restarts them.

use std::time::Duration;

use super::config::{Config, MAX_DRIFT_PERCENT, POISON_PROJECT, SERVICE_DOWN_SECONDS};
use super::coverage::{Fault, Outcome};
use super::leases;
use super::network::{is_question, mentions};
use super::trace::{Fact, Millis};
use super::world::{Action, World};
use crate::broker::Lane;
use zonecast_core::lease::MigrationMode;
use zonecast_core::ledger::Rules;
use zonecast_core::policy::{Policy, Registry, Settings};
use zonecast_core::solve::Steps;
use zonecast_core::worker::{Command, Destination, Input, LeaseSettings, Publication, Solved, Stats, Worker};

/// A place for one worker, which a new process takes when the last has gone.
#[derive(Default)]
pub struct Slot {
    pub process: Option<Process>,
    /// Its machine's clock is a day ahead until this time.
    pub clock_ahead_until: Millis,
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

impl Slot {
    pub fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.worker.is_ready())
    }

    pub fn has_events(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.unpublished().next().is_some())
    }
}

impl Process {
    fn unpublished(&self) -> impl Iterator<Item = u128> {
        self.worker.ledger().unpublished().since(0).map(|(_, event)| event.id.as_u128())
    }

    pub fn tell(&mut self, input: Input, now: Millis) {
        self.worker.handle(input, self.clock.read(now));
    }
}

impl World {
    pub fn process(&mut self, slot: usize) -> &mut Process {
        self.slots[slot].process.as_mut().expect("the caller found a process there")
    }

    pub fn start_worker(&mut self, slot: usize) {
        // The id is short, for the reader's sake, and yet unique and in no order.
        let id = self.rng.u64(1..10) * 100_000 + self.trace.0.len() as u64;
        let config = self.common_config.unwrap_or_else(|| Config::draw(&mut self.rng, self.has_quotas));
        let config = Config { solves: self.has_solver, ..config };
        self.note(Fact::Configured { worker: id, config });
        let rate_percent = self.rng.u64(100 - MAX_DRIFT_PERCENT..=100 + MAX_DRIFT_PERCENT);
        let mut worker = Worker::new(id, "scheduler", rules(config), policy(config));
        worker.set_leases(lease_settings(config));
        if let Some(site) = &self.site {
            worker.set_zones(site.config.clone());
        }
        self.slots[slot].process = Some(Process {
            id,
            worker,
            link: None,
            asleep_until: 0,
            crashes_in_batch: false,
            turn_at: None,
            clock: Clock { offset_ms: self.rng.u64(..1_000_000_000), rate_percent },
            stats: Stats::default(),
        });
    }

    pub fn reload_worker(&mut self, slot: usize) {
        let (config, now) = (Config::draw(&mut self.rng, self.has_quotas), self.now);
        let config = Config { solves: self.has_solver, ..config };
        let process = self.process(slot);
        process.worker.reload(rules(config), policy(config));
        let worker = process.id;
        let turn_at = process.asleep_until.max(now);
        self.note(Fact::Configured { worker, config });
        self.plan_turn(slot, turn_at);
    }

    pub fn end_worker(&mut self, slot: usize) {
        if let Some(link) = self.slots[slot].process.take().and_then(|process| process.link) {
            self.sever(link);
        }
        self.within(1500, Action::Start { slot });
    }

    /// Gives a turn to each process that has something to do.
    pub fn wake_workers(&mut self) {
        for slot in 0..self.slots.len() {
            let Some(process) = &self.slots[slot].process else { continue };
            let next_input_at = process
                .link
                .map_or(Some(self.journal_faults.opens_at(slot)), |link| self.next_input_at(link));
            let deadline = process.worker.deadline().map(|deadline| process.clock.when(deadline));
            if let Some(due) = next_input_at.into_iter().chain(deadline).min() {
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
            self.after(at - self.now, Action::Turn { slot });
        }
    }

    pub fn take_turn(&mut self, slot: usize) {
        let now = self.now;
        let Some(process) = &mut self.slots[slot].process else { return };
        if process.turn_at.take_if(|at| *at == now).is_none() || now < process.asleep_until {
            return;
        }
        let link = match process.link {
            Some(link) if self.links[link].is_known_dead(now) => return self.disconnect(slot),
            Some(link) => link,
            None if now < self.journal_faults.opens_at(slot) => return,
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

    /// Hands a worker the next input of a lane that has one.
    pub fn feed(&mut self, slot: usize, link: usize, lane: Lane) {
        let (session, now) = (self.links[link].session, self.now);
        let mut input = self.broker.next_input(session, lane).ok().flatten().expect("the lane has a backlog");
        self.stamp(&mut input);
        match &input {
            Input::Request(delivery) if !is_question(&delivery.body) => {
                self.coverage.count_if(Outcome::Redelivered, delivery.redelivered);
                let (worker, unread) = (self.process(slot).id, self.broker.backlog(session, Lane::Journal));
                self.note(Fact::Delivered { worker, session: link, unread, body: delivery.body.clone() });
            }
            Input::Journal(entry) => self.journal_faults.note_read(entry.offset),
            Input::Snapshot(Some(_)) => self.coverage.count(Outcome::Snapshot),
            _ => {}
        }
        self.process(slot).tell(input, now);
    }

    pub fn advance(&mut self, slot: usize, link: usize) {
        let (now, is_spared) = (self.now, self.journal_faults.spares(slot, self.now));
        let error_ms = self.clock_error_ms(slot);
        let process = self.process(slot);
        // Even wall clocks that are right differ by up to half a second.
        let wall_clock = leases::wall_clock(now + error_ms + process.clock.offset_ms % 500);
        process.worker.set_wall_clock(wall_clock, process.clock.read(now));
        let mut commands = process.worker.advance(process.clock.read(now));
        let (name, is_drained) = (format!("worker {}", process.id), process.worker.is_drained());
        let crashes = process.crashes_in_batch && commands.len() > 1 && !is_spared;
        self.start_solve(slot);
        self.check_stats(slot);
        self.note_events_due(slot);

        let crashes_on_decide = self.site.as_ref().is_some_and(|site| site.crashes_on_decide);
        let fatal = if crashes_on_decide { "\"decide\"" } else { POISON_PROJECT };
        if commands.iter().any(|command| records(command, fatal)) {
            self.note_fault(Fault::Poison, name);
            self.note(Fact::Poisoned { session: link });
            return self.end_worker(slot);
        }
        if crashes {
            commands.truncate(self.rng.usize(1..commands.len()));
            self.note_fault(Fault::CrashInBatch, name.clone());
        }
        for command in commands {
            if let Command::Reconnect(reason) = command {
                self.note(Fact::Log(format!("{name} starts over: {reason}")));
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
        let (solved, longest) =
            (Box::new(solve.run(&Steps::new(5_000))), if self.one_in(10) { 2000 } else { 200 });
        self.within(longest, Action::Solved { slot, worker, solved });
    }

    pub fn end_solve(&mut self, slot: usize, worker: u64, solved: Box<Solved>) {
        let Some(process) = self.slots[slot].process.as_mut().filter(|process| process.id == worker) else {
            return;
        };
        process.tell(Input::Solved(solved), self.now);
        let turn_at = process.asleep_until.max(self.now);
        self.plan_turn(slot, turn_at);
    }

    fn check_stats(&mut self, slot: usize) {
        let process = self.process(slot);
        let (id, stats) = (process.id, process.worker.stats());
        let last = std::mem::replace(&mut process.stats, stats.clone());
        assert_eq!(process.worker.fault(), None, "worker {id} has stopped");
        if stats.disagreements > last.disagreements {
            self.note(Fact::Alarm(format!("the ledger of worker {id} differs from another's")));
        }
        if stats.bad_reports > last.bad_reports {
            self.note(Fact::Alarm(format!("worker {id} could not read a good report")));
        }
        self.coverage.count_times(Outcome::LostRace, stats.claims_lost - last.claims_lost);
        self.coverage.count_times(Outcome::Solved, stats.claims_solved - last.claims_solved);
    }

    fn note_events_due(&mut self, slot: usize) {
        let ids: Vec<_> = self.process(slot).unpublished().collect();
        for id in ids {
            if self.events_due.insert(id) {
                self.note(Fact::EventDue(format!("{id:032x}")));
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

fn rules(config: Config) -> Rules {
    Rules {
        service_down_time: SERVICE_DOWN_SECONDS,
        snapshot_entries: config.snapshot_entries,
        ram_allocation_ratio: config.allocation_ratio,
        cpu_allocation_ratio: config.allocation_ratio,
        ..Rules::default()
    }
}

fn policy(config: Config) -> Policy {
    let mut settings = Settings::default();
    settings.scheduler.max_attempts = config.max_attempts;
    settings.solver_scheduler.scheduler_host_solver = config.solves.then(|| "fast".into());
    if let Some(quota) = config.quota {
        [settings.quota.instances, settings.quota.ram, settings.quota.cores] = quota;
    }
    let filters = &mut settings.filter_scheduler;
    filters.weight_classes = vec!["RAMWeigher".into()];
    filters.ram_weight_multiplier = if config.packs { -1.0 } else { 1.0 };
    if let Some(limit) = config.max_instances_per_host {
        filters.enabled_filters.push("NumInstancesFilter".into());
        filters.max_instances_per_host = limit;
    }
    Policy::new(&settings, &Registry::default()).expect("these settings are good")
}

fn lease_settings(config: Config) -> LeaseSettings {
    LeaseSettings {
        migration: if config.packs { MigrationMode::No } else { MigrationMode::Yes },
        suspend_rate: 1e5,
        resume_rate: 1e5,
        scheduling_threshold_factor: 0.0,
        non_schedulable_interval: 0,
        imagetransfer_bandwidth: 1_000_000,
        notice_time: 2,
        grace_time: 12,
        ..LeaseSettings::default()
    }
}
