//! The figures of a run.

use std::collections::BTreeMap;

use serde::Serialize;

use super::outcome::{Outcome, Phase, Run};
use super::values::show_duration;
use crate::model::lease::{Kind, State};

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub requested: usize,
    pub completed: usize,
    pub rejected: usize,
    pub failed: usize,
}

/// Times are in seconds, and the means are over the best-effort leases that were completed.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub leases: usize,
    pub completed: usize,
    pub rejected: usize,
    pub failed: usize,
    /// Leases that were still waiting or running when `stop-when` ended the run.
    pub unfinished: usize,
    /// Jobs of an SWF log that never ran, or that give no size.
    pub skipped: usize,
    pub by_type: BTreeMap<Kind, Counts>,
    pub best_effort_completed: usize,
    pub reservations_accepted: usize,
    pub reservations_rejected: usize,
    pub makespan: i64,
    pub best_effort_makespan: i64,
    pub mean_wait: f64,
    pub p95_wait: i64,
    pub max_wait: i64,
    pub mean_bounded_slowdown: f64,
    pub mean_deadline_slowdown: f64,
    pub utilisation: f64,
    pub utilisation_with_lost_work: f64,
    pub killed_runs: usize,
    pub suspensions: usize,
    pub migrations: usize,
    pub transfers: usize,
    pub mean_queue_length: f64,
    pub longest_queue: usize,
    pub peak_disk_mb: i64,
    pub revenue: f64,
    pub surcharges: f64,
    pub missed_revenue: f64,
    pub start_sum: i128,
    pub end_sum: i128,
}

impl Summary {
    /// The figures that follow from the leases and the queue. The others are kept from `run.summary`.
    pub fn of(run: &Run, is_priced: bool) -> Self {
        let all = || run.leases.iter();
        let done = || all().filter(|lease| lease.state == State::Done);
        let done_of = |kind| done().filter(move |lease| lease.kind == kind);
        let steps = |phase| all().flat_map(|lease| &lease.steps).filter(|step| step.phase == phase).count();
        let makespan = all().filter_map(|lease| lease.end).fold(run.summary.makespan, i64::max);
        let share_of_cpu = |phase| {
            let used = total(all().map(|lease| lease.cpu * lease.seconds_in(phase) as f64));
            ratio(used, run.site_cpu as f64 * makespan as f64)
        };
        let mut waits: Vec<_> = done_of(Kind::BestEffort).filter_map(Outcome::wait).collect();
        waits.sort_unstable();
        let queue = || run.queue.stretches(makespan);
        let reservations = Counts::of(all().filter(|lease| lease.kind == Kind::Reservation));
        let counts = Counts::of(all());
        let kinds = [Kind::BestEffort, Kind::Reservation, Kind::Immediate, Kind::Deadline];
        let counts_of = |kind: Kind| (kind, Counts::of(all().filter(|lease| lease.kind == kind)));
        Self {
            leases: counts.requested,
            completed: counts.completed,
            rejected: counts.rejected,
            failed: counts.failed,
            unfinished: counts.requested - counts.completed - counts.rejected - counts.failed,
            by_type: kinds.map(counts_of).into(),
            best_effort_completed: waits.len(),
            reservations_accepted: reservations.requested - reservations.rejected,
            reservations_rejected: reservations.rejected,
            makespan,
            best_effort_makespan: done_of(Kind::BestEffort).filter_map(|lease| lease.end).max().unwrap_or(0),
            mean_wait: mean(waits.iter().map(|wait| *wait as f64)),
            p95_wait: waits.get((waits.len() * 95).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0),
            max_wait: waits.last().copied().unwrap_or(0),
            mean_bounded_slowdown: mean(done_of(Kind::BestEffort).filter_map(Outcome::slowdown)),
            mean_deadline_slowdown: mean(done_of(Kind::Deadline).filter_map(Outcome::slowdown)),
            utilisation: share_of_cpu(Phase::Run),
            utilisation_with_lost_work: share_of_cpu(Phase::Run) + share_of_cpu(Phase::Lost),
            killed_runs: all().map(|lease| lease.kills).sum(),
            suspensions: steps(Phase::Suspend),
            mean_queue_length: ratio(
                total(queue().map(|(time, length)| (time.end - time.start) as f64 * length as f64)),
                makespan as f64,
            ),
            longest_queue: queue().map(|(_, length)| length).max().unwrap_or(0),
            revenue: total(done().filter_map(|lease| lease.price).map(|price| price.total())),
            surcharges: total(done().filter_map(|lease| lease.price).map(|price| price.surcharge)),
            missed_revenue: total(all().filter(|_| is_priced).filter_map(missed_revenue)),
            start_sum: done().filter_map(|lease| lease.start).map(i128::from).sum(),
            end_sum: done().filter_map(|lease| lease.end).map(i128::from).sum(),
            ..run.summary
        }
    }
}

impl Counts {
    fn of<'a>(leases: impl Iterator<Item = &'a Outcome>) -> Self {
        let mut counts = Self::default();
        for lease in leases {
            counts.requested += 1;
            match lease.state {
                State::Done => counts.completed += 1,
                State::Rejected | State::RejectedByUser => counts.rejected += 1,
                State::Failed => counts.failed += 1,
                _ => {}
            }
        }
        counts
    }
}

/// What its user would have paid, and did not.
fn missed_revenue(lease: &Outcome) -> Option<f64> {
    let paid = lease.price.filter(|_| lease.state == State::Done).map_or(0.0, |price| price.total());
    lease.worth.filter(|_| lease.state.is_final()).map(|worth| (worth - paid).max(0.0))
}

/// `Iterator::sum` gives -0.0 for no numbers, and that would be printed.
fn total(numbers: impl Iterator<Item = f64>) -> f64 {
    numbers.fold(0.0, |sum, number| sum + number)
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn mean(numbers: impl Iterator<Item = f64> + Clone) -> f64 {
    ratio(total(numbers.clone()), numbers.count() as f64)
}

/// A label and each run's figure, for a person. A row that would say nothing is left out.
pub fn side_by_side(runs: &[Run]) -> Vec<(String, Vec<String>)> {
    let mut rows = Vec::new();
    let mut row = |label: &str, figure: &dyn Fn(&Summary) -> Option<String>| {
        let figures: Vec<_> = runs.iter().map(|run| figure(&run.summary)).collect();
        if figures.iter().any(Option::is_some) {
            rows.push((
                label.into(),
                figures.into_iter().map(|figure| figure.unwrap_or("-".into())).collect(),
            ));
        }
    };
    let count = |count: usize| (count > 0).then(|| count.to_string());
    let decimal = |number: f64| (number > 0.0).then(|| format!("{number:.2}"));
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    let wait = |it: &Summary, seconds| (it.best_effort_completed > 0).then(|| show_duration(seconds));
    row("leases", &|it| Some(it.leases.to_string()));
    for kind in runs.first().into_iter().flat_map(|run| run.summary.by_type.keys()) {
        row(&format!("{kind} completed"), &|it| {
            let counts = it.by_type.get(kind).filter(|counts| counts.requested > 0)?;
            Some(format!("{} of {}", counts.completed, counts.requested))
        });
    }
    row("rejected", &|it| count(it.rejected));
    row("failed", &|it| count(it.failed));
    row("unfinished", &|it| count(it.unfinished));
    row("jobs skipped", &|it| count(it.skipped));
    row("makespan", &|it| Some(show_duration(it.makespan)));
    row("utilisation", &|it| Some(percent(it.utilisation)));
    row("lost work", &|it| {
        (it.killed_runs > 0).then(|| percent(it.utilisation_with_lost_work - it.utilisation))
    });
    row("mean wait", &|it| wait(it, it.mean_wait.round() as i64));
    row("95% waited at most", &|it| wait(it, it.p95_wait));
    row("longest wait", &|it| wait(it, it.max_wait));
    row("mean slowdown", &|it| decimal(it.mean_bounded_slowdown));
    row("deadline slowdown", &|it| decimal(it.mean_deadline_slowdown));
    row("longest queue", &|it| count(it.longest_queue));
    row("killed runs", &|it| count(it.killed_runs));
    row("suspensions", &|it| count(it.suspensions));
    row("VMs migrated", &|it| count(it.migrations));
    row("image transfers", &|it| count(it.transfers));
    row("most disk on a host", &|it| (it.peak_disk_mb > 0).then(|| format!("{} MB", it.peak_disk_mb)));
    row("revenue", &|it| decimal(it.revenue));
    row("of which surcharges", &|it| decimal(it.surcharges));
    row("missed revenue", &|it| decimal(it.missed_revenue));
    rows
}
