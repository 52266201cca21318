//! Leases that may run anywhere between a start and a deadline.

use super::Moment;
use super::preemption::Victims;
use super::search::SlotQuery;
use crate::ledger::calendar::{Lease, Run, Stage};
use crate::model::lease::{Kind, LeaseId, Seconds};

impl Moment<'_> {
    /// Plans what remains of a deadline lease. On failure nothing has changed.
    pub(super) fn place_by_deadline(&mut self, id: LeaseId) -> Option<Victims> {
        let lease = self.lease(id);
        let (terms, deadline) = (&lease.terms, lease.terms.deadline?);
        let start = lease.earliest_start().max(self.soonest);
        let stop = start + terms.duration_s;
        let is_tight = deadline - lease.earliest_start() <= 2 * terms.duration_s;
        let is_new = lease.runs.is_empty() && lease.parked.is_none();
        if is_tight
            && is_new
            && stop + self.settings.shutdown_s(terms) <= deadline
            && let Ok(victims) = self.place_exactly(id, start..stop)
        {
            return Some(victims);
        }
        let is_placed = self.place_in_window(id).is_some()
            || self.succeeds(|moment| moment.push_back(id, start, true))
            || self.succeeds(|moment| moment.push_back(id, start, false));
        is_placed.then(Victims::new)
    }

    fn place_in_window(&mut self, id: LeaseId) -> Option<()> {
        self.place_earliest(id, SlotQuery { not_before: self.lease(id).earliest_start(), may_wait: true })
    }

    /// Lifts the deadline runs that reach `time` and have not begun, and places them again with the
    /// newcomer, least slack first. With `keep_places`, one whose place is still free returns to it.
    fn push_back(&mut self, newcomer: LeaseId, time: Seconds, keep_places: bool) -> Option<()> {
        let others = self.calendar.planned().map(|entry| &entry.lease);
        let others = others.filter(|it| it.id != newcomer && it.terms.kind() == Kind::Deadline);
        let movable = others.filter_map(|lease| {
            let first = lease.runs.iter().position(|run| run.stage == Stage::Planned && run.end >= time)?;
            Some((lease.id, lease.runs[first..].to_vec()))
        });
        let mut lifted: Vec<(LeaseId, Vec<Run>)> = movable.collect();
        if lifted.is_empty() {
            return None;
        }
        // Their transfers stay for now, for those that return.
        for (id, runs) in &lifted {
            self.edit(*id, |lease| lease.runs.truncate(lease.runs.len() - runs.len()));
        }
        lifted.push((newcomer, Vec::new()));
        lifted.sort_by(|one, other| {
            slack(&self.lease(one.0), time).total_cmp(&slack(&self.lease(other.0), time))
        });

        lifted.into_iter().try_for_each(|(id, runs)| {
            let entry = self.entry(id);
            let is_free =
                |run: &Run| run.migrations.is_empty() && self.can_stay(&entry, &run.seating, &run.window());
            if keep_places && id != newcomer && runs.iter().all(is_free) {
                self.edit(id, |lease| lease.runs.extend(runs));
                return Some(());
            }
            self.drop_idle_transfers(id);
            self.place_in_window(id)
        })
    }

    /// After room was given back early: moves unbegun, unsplit leases forward, least slack first.
    pub(super) fn pull_forward(&mut self) {
        let is_delayed = |lease: &Lease| match lease.runs.as_slice() {
            [run] if lease.terms.kind() == Kind::Deadline && lease.hosts().is_none() => {
                run.begin > lease.earliest_start().max(self.soonest)
            }
            _ => false,
        };
        let mut delayed: Vec<_> =
            self.calendar.planned().map(|it| &it.lease).filter(|it| is_delayed(it)).cloned().collect();
        let slack = |lease: &Lease| slack_of(lease, lease.earliest_start(), lease.terms.duration_s);
        delayed.sort_by(|one, other| slack(one).total_cmp(&slack(other)));
        for lease in delayed {
            self.succeeds(|moment| {
                moment.drop_runs(lease.id, 0);
                moment.place_in_window(lease.id)?;
                (moment.lease(lease.id).runs[0].begin < lease.runs[0].begin).then_some(())
            });
        }
    }
}

/// The slack of what a lease has not planned yet.
fn slack(lease: &Lease, time: Seconds) -> f64 {
    slack_of(lease, time, lease.terms.duration_s - lease.worked_by(Seconds::MAX))
}

/// How many times some work would fit between `time` and a lease's deadline.
fn slack_of(lease: &Lease, time: Seconds, work_s: Seconds) -> f64 {
    (lease.terms.deadline.unwrap_or(time) - time) as f64 / work_s.max(1) as f64
}
