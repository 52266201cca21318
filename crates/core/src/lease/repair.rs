//! Repairs plans that the world has broken: a host was lost or shrank, or the scheduler was away.

use std::cmp::Reverse;

use super::Moment;
use super::search::SlotQuery;
use super::step::Action;
use crate::ledger::calendar::{Close, Entry, PendingWork, Run, Stage};
use crate::model::lease::{Failure, Fate, Kind, LeaseId, Seconds};

/// A best-effort lease would rather lose this much of its time, at most, than its booking.
const GRACE_S: Seconds = 60;

impl Moment<'_> {
    /// Moves the plans for which a host has become too small. One that cannot move keeps its place
    /// until it is due, since the room may come back. What runs already is left alone.
    pub(super) fn repair_overbooking(&mut self) {
        if !self.calendar.table().has_overbooked_hosts() {
            return;
        }
        let mut affected: Vec<_> =
            self.calendar.planned().filter(|it| self.lacks_room(it, Seconds::MAX)).cloned().collect();
        affected.sort_by_key(|it| (it.lease.terms.kind() != Kind::BestEffort, Reverse(it.lease.order)));
        for id in affected.into_iter().map(|entry| entry.lease.id) {
            if self.lacks_room(&self.entry(id), Seconds::MAX)
                && !self.relocate(id)
                && self.lacks_room(&self.entry(id), self.now + 1)
            {
                self.terminate(id, Fate::Failed(Failure::NoRoom));
            }
        }
    }

    /// Whether a run that has not begun shares in an excess between now and `until`.
    fn lacks_room(&self, entry: &Entry, until: Seconds) -> bool {
        entry.lease.runs.iter().filter(|run| run.stage == Stage::Planned).any(|run| {
            let window = run.begin.max(self.now)..run.end.min(until);
            !window.is_empty() && self.calendar.table().is_overbooked(&entry.demand, &run.seating, &window)
        })
    }

    /// Replaces the runs that have not begun. On failure nothing has changed.
    pub fn relocate(&mut self, id: LeaseId) -> bool {
        self.succeeds(|moment| {
            moment.drop_plans(id);
            moment.schedule_work(PendingWork::Replan);
            let lease = moment.lease(id);
            match lease.terms.kind() {
                Kind::BestEffort => return Some(()),
                Kind::Immediate => moment.place_earliest(id, SlotQuery::default())?,
                Kind::Deadline => drop(moment.place_by_deadline(id)?),
                Kind::Reservation => {
                    let (start, now) = (lease.earliest_start(), moment.now);
                    let working =
                        Some(start.max(now)..start + lease.terms.duration_s).filter(|it| !it.is_empty())?;
                    moment.place_exactly(id, working).ok()?;
                }
            }
            let run = moment.lease(id).runs.last()?.clone();
            moment.record(id, Action::Moved { hosts: run.seating.hosts, start: run.start });
            Some(())
        })
    }

    /// Deals with a run that should have begun before now.
    pub(super) fn make_up_for_lateness(&mut self, id: LeaseId) {
        let entry = self.entry(id);
        let (terms, run) = (&entry.lease.terms, &entry.lease.runs[0]);
        let late_s = self.now - run.begin;
        let trimmed = Run { begin: self.now, start: run.start + late_s, ..run.clone() };
        let shifted = Run { stop: run.stop + late_s, end: run.end + late_s, ..trimmed.clone() };
        let has_time_left = trimmed.start < run.stop;
        let can_shift = has_time_left
            && terms.kind() != Kind::Reservation
            && entry.lease.runs.len() == 1
            && terms.deadline.is_none_or(|deadline| shifted.end <= deadline)
            && self.can_stay(&entry, &run.seating, &(run.end..shifted.end));
        if can_shift {
            return self.edit(id, |lease| lease.runs[0] = shifted);
        }
        let wants_new_plan = match terms.kind() {
            Kind::Reservation | Kind::Immediate => false,
            Kind::Deadline => true,
            Kind::BestEffort => {
                let loses_little = run.close == Close::Suspend || late_s <= GRACE_S.min(terms.duration_s / 2);
                !(has_time_left && loses_little)
            }
        };
        if wants_new_plan && self.relocate(id) {
            return;
        }
        if has_time_left {
            self.edit(id, |lease| lease.runs[0] = trimmed);
        } else {
            self.terminate(id, Fate::Failed(Failure::Missed));
        }
    }
}
