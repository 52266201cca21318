//! The scheduler's tests. Every one runs on a [`Site`], whose [`Auditor`] checks each step.

mod amendments;
mod auditor;
mod backfilling;
mod deadlines;
mod images;
mod invariants;
mod mapping;
mod preemption;
mod prices;
mod random;
mod repair;

use super::*;
use crate::ledger::calendar::Run;
use crate::model::lease::{Amounts, CPU, DiskImage, Failure, Fate, MEMORY, Start, State, Terms, VmGroup};
use auditor::Auditor;

fn amounts(cpu: &[i64], memory_mb: i64) -> Amounts {
    Amounts::from([(CPU.into(), cpu.to_vec()), (MEMORY.into(), vec![memory_mb])])
}

/// A host, or a VM that fills one. At the default rates it suspends in 10 s, and migrates in 26 s.
fn whole() -> Amounts {
    amounts(&[100], 320)
}

fn best_effort(count: u32, duration_s: Seconds) -> Terms {
    Terms { vms: vec![VmGroup { count, demand: whole() }], duration_s, preemptible: true, ..Terms::default() }
}

fn reservation(count: u32, during: Range<Seconds>) -> Terms {
    Terms {
        start: Start::At(during.start),
        preemptible: false,
        ..best_effort(count, during.end - during.start)
    }
}

fn immediate(count: u32, duration_s: Seconds) -> Terms {
    Terms { start: Start::Now, ..best_effort(count, duration_s) }
}

fn by_deadline(count: u32, duration_s: Seconds, within: Range<Seconds>) -> Terms {
    Terms { start: Start::At(within.start), deadline: Some(within.end), ..best_effort(count, duration_s) }
}

/// One copy of it takes 20 s.
fn with_image(name: &str, terms: Terms) -> Terms {
    Terms { image: Some(DiskImage { id: name.into(), size_mb: 250 }), ..terms }
}

fn sized(demand: Amounts, terms: Terms) -> Terms {
    Terms { vms: vec![VmGroup { count: terms.vms[0].count, demand }], ..terms }
}

fn requeueing() -> Settings {
    Settings { policy_preemption: PreemptionPolicy::ArPreemptsEverything, ..Settings::default() }
}

fn suspending() -> Settings {
    Settings { suspension: Suspension::All, ..requeueing() }
}

fn sending(transfer_mechanism: Mechanism) -> Settings {
    Settings { lease_preparation: Preparation::Imagetransfer, transfer_mechanism, ..Settings::default() }
}

/// Filters and groups, as attributes of a lease: `avoid` a host, `spread`, or stay `together`.
struct Attributes;

impl HostRules for Attributes {
    fn most_vms(&self, _: &Calendar, lease: &Lease, host: HostNumber, _: &Range<Seconds>) -> u32 {
        match &lease.terms.attributes {
            all if all.get("avoid").is_some_and(|it| it.parse() == Ok(host)) => 0,
            all if all.contains_key("spread") => 1,
            _ => u32::MAX,
        }
    }

    fn needs_one_host(&self, lease: &Lease) -> bool {
        lease.terms.attributes.contains_key("together")
    }

    fn are_fixed(&self) -> bool {
        true
    }
}

fn with_attribute(name: &str, value: &str, mut terms: Terms) -> Terms {
    terms.attributes.insert(name.into(), value.into());
    terms
}

struct Site {
    scheduler: Scheduler,
    rules: &'static dyn HostRules,
    calendar: Calendar,
    auditor: Auditor,
    now: Seconds,
    steps: Vec<Step>,
}

impl Site {
    fn new(host_count: usize, settings: Settings) -> Self {
        Self::of(vec![whole(); host_count], settings, Clock::Simulated)
    }

    fn of(hosts: Vec<Amounts>, settings: Settings, clock: Clock) -> Self {
        let mut calendar = Calendar::default();
        (0..).zip(&hosts).for_each(|(host, capacity)| calendar.set_capacity(host, capacity));
        let (auditor, scheduler) = (Auditor::new(hosts, &settings), Scheduler::new(settings, clock).unwrap());
        Self { scheduler, rules: &Attributes, calendar, auditor, now: 0, steps: Vec::new() }
    }

    /// Does something now, without advancing.
    fn act<T>(&mut self, work: impl FnOnce(&mut Moment) -> T) -> T {
        let mut moment = self.scheduler.at(self.now, &mut self.calendar, self.rules);
        let outcome = work(&mut moment);
        let steps = moment.finish();
        self.auditor.watch(&steps, &self.calendar);
        self.steps.extend(steps);
        outcome
    }

    fn advance(&mut self) {
        self.act(|moment| moment.advance());
        let next = self.calendar.next_event();
        assert!(next.is_none_or(|next| next > self.now), "something is left in the past, at {next:?}");
    }

    fn submit(&mut self, id: LeaseId, terms: Terms) -> Result<Accepted, Denial> {
        let answer = self.act(|moment| moment.submit(id, terms));
        self.advance();
        answer
    }

    /// Submits leases that must be accepted, numbered on from the last.
    fn accept(&mut self, all: impl IntoIterator<Item = Terms>) {
        for terms in all {
            self.submit(self.calendar.leases().count() as LeaseId + 1, terms).unwrap();
        }
    }

    fn update(&mut self, id: LeaseId, revision: Revision) -> Result<Accepted, Denial> {
        let answer = self.act(|moment| moment.update(id, revision));
        self.advance();
        answer
    }

    fn end_early(&mut self, id: LeaseId) {
        self.auditor.excuse(id);
        self.act(|moment| moment.end_early(id)).unwrap();
        self.advance();
    }

    fn cancel(&mut self, id: LeaseId) {
        self.act(|moment| moment.cancel(id)).unwrap();
        self.advance();
    }

    fn set_capacity(&mut self, host: HostNumber, capacity: Amounts) {
        self.calendar.set_capacity(host, &capacity);
        self.auditor.resize(host, capacity);
    }

    /// Does what a worker does about a dead host.
    fn lose(&mut self, host: HostNumber) {
        self.set_capacity(host, Amounts::new());
        for id in self.calendar.leases().map(|lease| lease.id).collect::<Vec<_>>() {
            let has_vms_there = self.lease(id).hosts().is_some_and(|hosts| hosts.contains(&host));
            let is_planned_there = self.lease(id).runs.iter().any(|run| run.seating.hosts.contains(&host));
            if has_vms_there || is_planned_there && !self.act(|moment| moment.relocate(id)) {
                self.act(|moment| moment.fail(id, Failure::HostLost)).unwrap();
            }
        }
        self.advance();
    }

    /// Lets time pass, with the scheduler on hand for every event.
    fn run_until(&mut self, time: Seconds) {
        while let Some(next) = self.calendar.next_event().filter(|&next| next <= time) {
            self.now = self.now.max(next);
            self.advance();
        }
        self.now = time;
    }

    /// Lets time pass without it.
    fn sleep_until(&mut self, time: Seconds) {
        self.auditor.note_outage();
        self.now = time;
        self.advance();
    }

    /// Runs everything, and returns each lease's start and end.
    fn finish(&mut self) -> Vec<(Seconds, Seconds)> {
        self.run_until(MAX_SECONDS);
        let span = |lease: &Lease| match lease.ended {
            Some((end, _)) => (lease.started_at.unwrap_or(end), end),
            None => panic!("lease {} never finished: {lease:?}", lease.id),
        };
        self.calendar.leases().map(span).collect()
    }

    fn lease(&self, id: LeaseId) -> &Lease {
        self.calendar.lease(id).unwrap()
    }

    fn state(&self, id: LeaseId) -> State {
        self.lease(id).state()
    }

    fn fate(&self, id: LeaseId) -> Option<Fate> {
        self.lease(id).ended.map(|(_, fate)| fate)
    }

    fn run(&self, id: LeaseId) -> &Run {
        &self.lease(id).runs[0]
    }

    fn hosts(&self, id: LeaseId) -> &[HostNumber] {
        &self.run(id).seating.hosts
    }

    /// The steps so far, as `time lease Action`.
    fn story(&self) -> Vec<String> {
        let name = |action| format!("{action:?}").split([' ', '(']).next().unwrap().to_owned();
        self.steps.iter().map(|step| format!("{} {} {}", step.at, step.lease, name(&step.action))).collect()
    }

    fn fetches(&self) -> Vec<(LeaseId, Range<Seconds>)> {
        let fetch = |step: &Step| match step.action {
            Action::FetchImage { until, .. } => Some((step.lease, step.at..until)),
            _ => None,
        };
        self.steps.iter().filter_map(fetch).collect()
    }
}
