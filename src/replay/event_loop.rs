//! The event loop: hands the scheduler each arrival and each early end, and records what it does.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::iter::Peekable;

use anyhow::ensure;

use super::disks::Disks;
use super::outcome::{Outcome, Phase, QueueLengths, Run};
use super::read::{HostGroup, Job};
use super::setup::{Setup, Stop};
use super::summary::Summary;
use super::values::show_duration;
use super::workload::Workload;
use crate::lease::{Action, AnyHost, Clock, PricingPolicy, Scheduler, Step};
use crate::ledger::calendar::{Calendar, Payload};
use crate::model::lease::{Amounts, CPU, HostNumber, Kind, LeaseId, Seconds, State};

pub struct Progress {
    pub now: Seconds,
    pub submitted: usize,
    pub finished: usize,
    pub queued: usize,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { now, submitted, finished, queued } = self;
        write!(f, "{}: {submitted} submitted, {finished} finished, {queued} queued", show_duration(*now))
    }
}

/// `report` is called after each event. The run fails only if `sanity-check` finds a fault.
pub fn replay(
    setup: &Setup,
    Workload { site, jobs, skipped }: Workload,
    keeps_hosts: bool,
    mut report: impl FnMut(Progress),
) -> anyhow::Result<Run> {
    let scheduler = Scheduler::new(setup.scheduling.clone(), Clock::Simulated)?;
    let mut simulation = Simulation::new(&site, jobs, keeps_hosts);
    let horizon = if let Stop::At(time) = setup.stop { time } else { Seconds::MAX };
    while let Some(now) = simulation.next_event().filter(|time| *time <= horizon) {
        simulation.advance_to(now, &scheduler);
        if setup.checks_sanity {
            simulation.check(&site)?;
        }
        report(simulation.progress());
        match setup.stop {
            Stop::BestEffortSubmitted if simulation.best_effort_to_come == 0 => break,
            Stop::BestEffortDone if simulation.best_effort_unfinished == 0 => break,
            _ => {}
        }
    }
    let is_cut_short = simulation.next_event().is_some();
    let end = if is_cut_short && horizon < Seconds::MAX { horizon } else { simulation.now };
    simulation.close(end, is_cut_short);

    let Simulation { leases, queue, disks, tally, .. } = simulation;
    let mut run = Run {
        name: setup.name.clone(),
        trace: setup.workload.trace_name(),
        hosts: hosts(&site).count(),
        site_cpu: site.iter().map(|group| i64::from(group.count) * group.amount(CPU)).sum(),
        epoch: setup.epoch,
        leases,
        queue,
        summary: Summary { makespan: if is_cut_short { end } else { 0 }, skipped, ..tally },
    };
    run.summary.peak_disk_mb = disks.peak_mb;
    run.summary = Summary::of(&run, setup.scheduling.policy_pricing != PricingPolicy::Free);
    Ok(run)
}

fn hosts(site: &[HostGroup]) -> impl Iterator<Item = (HostNumber, &Amounts)> {
    (0..).zip(site.iter().flat_map(|group| std::iter::repeat_n(&group.demand, group.count as usize)))
}

/// What the trace knows of an unfinished lease, and the scheduler must not.
struct Runtime {
    /// Its place in `Simulation::leases`.
    index: usize,
    real_duration_s: Seconds,
    /// When it will have run that long, if it is running.
    ends_at: Option<Seconds>,
}

struct Simulation {
    now: Seconds,
    calendar: Calendar,
    arrivals: Peekable<std::vec::IntoIter<Job>>,
    unfinished: HashMap<LeaseId, Runtime, foldhash::fast::RandomState>,
    /// The time, and the place in `leases`.
    early_ends: BTreeSet<(Seconds, usize)>,
    best_effort_to_come: usize,
    best_effort_unfinished: usize,

    leases: Vec<Outcome>,
    keeps_hosts: bool,
    queue: QueueLengths,
    disks: Disks,
    /// The figures that the leases' histories do not give.
    tally: Summary,
}

impl Simulation {
    fn new(site: &[HostGroup], jobs: Vec<Job>, keeps_hosts: bool) -> Self {
        let mut calendar = Calendar::default();
        hosts(site).for_each(|(host, capacity)| calendar.set_capacity(host, capacity));
        let best_effort = jobs.iter().filter(|job| job.terms.kind() == Kind::BestEffort).count();
        Self {
            now: 0,
            calendar,
            leases: Vec::with_capacity(jobs.len()),
            arrivals: jobs.into_iter().peekable(),
            unfinished: HashMap::default(),
            early_ends: BTreeSet::new(),
            best_effort_to_come: best_effort,
            best_effort_unfinished: best_effort,
            keeps_hosts,
            queue: QueueLengths::default(),
            disks: Disks::new(hosts(site).count()),
            tally: Summary::default(),
        }
    }

    fn next_event(&mut self) -> Option<Seconds> {
        let arrival = self.arrivals.peek().map(|job| job.arrival);
        let early_end = self.early_ends.first().map(|(time, _)| *time);
        [arrival, early_end, self.calendar.next_event()]
            .into_iter()
            .flatten()
            .min()
            .map(|time| time.max(self.now))
    }

    fn advance_to(&mut self, now: Seconds, scheduler: &Scheduler) {
        self.now = now;
        let mut moment = scheduler.at(now, &mut self.calendar, &AnyHost);
        for (_, index) in self.early_ends.range(..=(now, usize::MAX)) {
            moment.end_early(self.leases[*index].id).expect("only a running lease has an early end");
        }
        moment.catch_up();
        while let Some(job) = self.arrivals.next_if(|job| job.arrival <= now) {
            let mut lease = Outcome::new(&job);
            lease.answer(moment.submit(job.id, job.terms));
            let best_effort = usize::from(lease.kind == Kind::BestEffort);
            self.best_effort_to_come -= best_effort;
            if lease.state.is_final() {
                self.best_effort_unfinished -= best_effort;
            } else {
                let runtime =
                    Runtime { index: self.leases.len(), real_duration_s: job.real_duration_s, ends_at: None };
                self.unfinished.insert(job.id, runtime);
            }
            self.leases.push(lease);
        }
        moment.advance();
        moment.finish().iter().for_each(|step| self.record(step));
        self.queue.note(now, self.calendar.queue_length());
    }

    fn record(&mut self, step: &Step) {
        let runtime = self.unfinished.get_mut(&step.lease).expect("only an unfinished lease takes steps");
        let lease = &mut self.leases[runtime.index];
        if let Some(time) = runtime.ends_at.take_if(|_| ends_running(&step.action)) {
            self.early_ends.remove(&(time, runtime.index));
        }
        let starts_running = matches!(step.action, Action::Start { .. } | Action::Resumed { .. });
        if starts_running && runtime.real_duration_s < lease.requested_s {
            let time = step.at + runtime.real_duration_s - lease.seconds_in(Phase::Run);
            runtime.ends_at = Some(time);
            self.early_ends.insert((time, runtime.index));
        }
        lease.record(step.at, &step.action, self.keeps_hosts);
        if let Some(image) = &lease.image {
            self.disks.record(step, image.size_mb, &self.calendar);
        }
        match &step.action {
            Action::FetchImage { shared: false, .. } => self.tally.transfers += 1,
            Action::Migrate { payload: Payload::Memory, moves, .. } => self.tally.migrations += moves.len(),
            Action::End(_) => {
                self.best_effort_unfinished -= usize::from(lease.kind == Kind::BestEffort);
                self.unfinished.remove(&step.lease);
                self.calendar.forget(step.lease);
            }
            _ => {}
        }
    }

    fn progress(&self) -> Progress {
        let submitted = self.leases.len();
        let finished = submitted - self.unfinished.len();
        Progress { now: self.now, submitted, finished, queued: self.calendar.queue_length() }
    }

    fn check(&self, site: &[HostGroup]) -> anyhow::Result<()> {
        for (host, capacity) in hosts(site) {
            for (resource, instances) in capacity {
                let fits = self.calendar.peak(host, resource) <= instances.iter().sum();
                ensure!(
                    fits,
                    "sanity-check: at {} s, host {} is overbooked in {resource:?}",
                    self.now,
                    host + 1
                );
            }
        }
        Ok(())
    }

    /// Records the leases that are unfinished at the `end`.
    fn close(&mut self, end: Seconds, is_cut_short: bool) {
        for left in self.calendar.leases() {
            let lease = &mut self.leases[self.unfinished[&left.id].index];
            lease.cut_at(end);
            lease.state = left.state();
            if !is_cut_short {
                lease.state = State::Failed;
                lease.reason = Some("it was still waiting when nothing was left to happen".into());
            }
        }
    }
}

fn ends_running(action: &Action) -> bool {
    matches!(action, Action::Suspend { .. } | Action::Stop { .. } | Action::Kill { .. } | Action::End(_))
}
