//! Finds the earliest slot for what remains of a lease, without disturbing any other.

use std::ops::Range;

use super::Moment;
use super::costs::MemoryOp;
use super::images::Timing;
use super::mapper::Reach;
use super::settings::MigrationMode;
use crate::ledger::calendar::{Close, Entry, Hosts, Run, Seating, Stage};
use crate::model::lease::{Kind, LeaseId, Seconds};

/// What kind of slot will do.
#[derive(Debug, Clone, Copy, Default)]
pub struct SlotQuery {
    pub not_before: Seconds,
    /// Whether it may wait for others to end, and not only for its own image or migration.
    pub may_wait: bool,
}

/// What remains of a lease after the runs that it has.
pub struct Job<'a> {
    pub entry: &'a Entry,
    /// Where its VMs will lie suspended. None if it starts from zero.
    pub origin: Option<&'a Hosts>,
    /// When it is free to migrate or begin.
    pub free_at: Seconds,
    work_s: Seconds,
    /// The slot in which it is expected to finish.
    pub full_s: Seconds,
    /// The shortest slot that it takes: `full_s`, unless it may be suspended.
    pub least_s: Seconds,
}

impl Moment<'_> {
    pub(super) fn job<'e>(&self, entry: &'e Entry) -> Job<'e> {
        let (lease, terms) = (&entry.lease, &entry.lease.terms);
        let (origin, busy_until) = match (lease.runs.last(), &lease.parked) {
            (Some(run), _) => ((run.close == Close::Suspend).then_some(&run.seating.hosts), Some(run.end)),
            (None, Some(parked)) => (Some(&parked.hosts), parked.moving.as_ref().map(|round| round.end)),
            (None, None) => (None, None),
        };
        let work_s = (terms.duration_s - lease.worked_by(Seconds::MAX)).max(1);
        let resume_s = origin.map_or(0, |_| self.settings.estimate_s(MemoryOp::Resume, terms));
        let full_s = resume_s + work_s + self.settings.shutdown_s(terms);
        let may_split = terms.kind() == Kind::BestEffort && terms.preemptible;
        let least_s = if may_split && self.settings.can_suspend(terms) {
            self.settings.threshold_s(terms, origin.is_some()).clamp(1, full_s)
        } else {
            full_s
        };
        Job { entry, origin, free_at: busy_until.unwrap_or(0).max(self.soonest), work_s, full_s, least_s }
    }

    /// Where a lease could go next if every host were empty.
    pub(super) fn widest_reach<'e>(&self, job: &Job<'e>) -> Reach<'e> {
        match job.origin {
            Some(origin) if self.settings.migration == MigrationMode::No => Reach::Exactly(origin),
            _ => Reach::Anywhere,
        }
    }

    /// Adds the earliest run that there is room for to a lease's plan.
    pub(super) fn place_earliest(&mut self, id: LeaseId, query: SlotQuery) -> Option<()> {
        let found = self.find(&self.entry(id), query);
        if self.place_by_rebinding(id, query, found.as_ref()) {
            return Some(());
        }
        self.book(id, found?, Timing::Earliest)
    }

    /// Adds a run to a lease's plan, with the transfer that it needs. On failure nothing has changed.
    pub(super) fn book(&mut self, id: LeaseId, run: Run, timing: Timing) -> Option<()> {
        self.provide_image(id, &run, timing)?;
        self.edit(id, |lease| lease.runs.push(run));
        Some(())
    }

    /// Cancels a lease's runs from this one on, and the transfers that were planned for them.
    pub(super) fn drop_runs(&mut self, id: LeaseId, first: usize) {
        if first < self.lease(id).runs.len() {
            self.edit(id, |lease| lease.runs.truncate(first));
            self.drop_idle_transfers(id);
        }
    }

    /// Cancels all the runs that have not begun.
    pub(super) fn drop_plans(&mut self, id: LeaseId) {
        self.drop_runs(id, usize::from(self.lease(id).current_run().is_some()));
    }

    /// Tries the times at which the lease itself becomes ready, and those at which room is given back.
    pub(super) fn find(&self, entry: &Entry, query: SlotQuery) -> Option<Run> {
        let (job, table) = (self.job(entry), self.calendar.table());
        let sources = self.sources(&job);
        let deadline = entry.lease.terms.deadline.unwrap_or(Seconds::MAX);
        let mut begin = job.free_at.max(query.not_before).max(sources.somewhere_at);
        let mut ready_at = begin.max(sources.anywhere_at);
        let over_quota = self.over_quota(&entry.lease);
        while begin + job.work_s <= deadline {
            let mut next = sources.arrival_after(begin);
            let allowed_at = over_quota.earliest(begin, job.least_s)?;
            if allowed_at > begin {
                next = if query.may_wait { Some(allowed_at) } else { next };
            } else if let Some(full_until) =
                table.site_full_until(&entry.demand, &(begin..begin + job.least_s))
            {
                next = if query.may_wait { Some(full_until) } else { next };
            } else {
                let has_image = |host| self.has_image(&entry.lease, host, begin);
                let hosts =
                    if begin < sources.anywhere_at { Reach::Among(&has_image) } else { Reach::Anywhere };
                for run in self.runs_at(&job, begin, hosts).filter(|run| run.end <= deadline) {
                    let arrival = run.migrations.last().map_or(begin, |last| last.end);
                    if arrival <= begin {
                        let is_booking = begin > ready_at && entry.lease.terms.kind() == Kind::BestEffort;
                        return Some(Run { is_booking, ..run });
                    }
                    ready_at = if begin <= ready_at { ready_at.max(arrival) } else { ready_at };
                    next = earlier(next, Some(arrival));
                }
                next = earlier(next, table.end_after(begin).filter(|_| query.may_wait));
            }
            begin = next?;
        }
        None
    }

    /// The runs that could begin at a time, best first: whole before partial, at home before elsewhere.
    fn runs_at<'s>(
        &'s self,
        job: &'s Job,
        begin: Seconds,
        hosts: Reach<'s>,
    ) -> impl Iterator<Item = Run> + 's {
        let may_migrate = self.settings.migration != MigrationMode::No;
        let reaches = match job.origin {
            Some(origin) => [Some(Reach::Exactly(origin)), may_migrate.then_some(Reach::Preferably(origin))],
            None => [Some(hosts), None],
        };
        let whole = reaches.into_iter().flatten().filter_map(move |reach| self.whole_run(job, begin, reach));
        let partial =
            reaches.into_iter().flatten().filter_map(move |reach| self.partial_run(job, begin, reach));
        whole.chain(partial).map(|run| Run { migrations: self.plan_migrations(job, &run), ..run })
    }

    fn whole_run(&self, job: &Job, begin: Seconds, reach: Reach) -> Option<Run> {
        let terms = &job.entry.lease.terms;
        let after_start_s = job.work_s + self.settings.shutdown_s(terms);
        let within = |end| {
            let seating = self.map(job.entry, &(begin..end), reach)?;
            let start = begin + self.resume_s(job, &seating);
            Some(planned_run(
                seating,
                begin..start + after_start_s,
                start..start + job.work_s,
                Close::Shutdown,
            ))
        };
        match within(begin + job.full_s)? {
            // An overridden resumption time is estimated once, and may be needed for each VM.
            run if run.end > begin + job.full_s => {
                within(begin + self.settings.serial_s(MemoryOp::Resume, terms) + after_start_s)
            }
            run => Some(run),
        }
    }

    /// The longest run that ends in a suspension.
    fn partial_run(&self, job: &Job, begin: Seconds, reach: Reach) -> Option<Run> {
        let changes = self.calendar.table().changes_after(begin + job.least_s - 1);
        let ends: Vec<Seconds> = changes.take_while(|&end| end < begin + job.full_s).collect();
        let seating_until = |&end: &Seconds| self.map(job.entry, &(begin..end), reach);
        // Most tries fail, and the shortest slot tells at once.
        seating_until(ends.first()?)?;
        let end = ends[ends[1..].partition_point(|end| seating_until(end).is_some())];
        let seating = seating_until(&end)?;

        let start = begin + self.resume_s(job, &seating);
        let suspend_s = self.settings.memory_op_s(MemoryOp::Suspend, &job.entry.lease.terms, &seating.hosts);
        // If only the shutdown does not fit, a second is left to come back for.
        let stop = (end - suspend_s).min(start + job.work_s - 1);
        (stop > start).then(|| planned_run(seating, begin..stop + suspend_s, start..stop, Close::Suspend))
    }

    fn resume_s(&self, job: &Job, seating: &Seating) -> Seconds {
        job.origin.map_or(0, |_| {
            self.settings.memory_op_s(MemoryOp::Resume, &job.entry.lease.terms, &seating.hosts)
        })
    }
}

pub fn planned_run(seating: Seating, held: Range<Seconds>, working: Range<Seconds>, close: Close) -> Run {
    Run {
        seating,
        migrations: Vec::new(),
        begin: held.start,
        start: working.start,
        stop: working.end,
        end: held.end,
        close,
        stage: Stage::Planned,
        is_booking: false,
    }
}

fn earlier(one: Option<Seconds>, other: Option<Seconds>) -> Option<Seconds> {
    one.into_iter().chain(other).min()
}
