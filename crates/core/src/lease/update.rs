//! Extends, shortens and moves leases.

use std::sync::Arc;

use super::Moment;
use super::answer::{Accepted, Denial, Revision};
use crate::ledger::calendar::{Close, PendingWork, Run, Stage};
use crate::model::lease::{Fate, Kind, LeaseId, Start, Terms};

const TOO_LATE: Denial = Denial::Deadline { could_start: None };

impl Moment<'_> {
    /// Changes a lease's times, wholly or not at all. Shortened to what it has run, it ends.
    pub fn update(&mut self, id: LeaseId, revision: Revision) -> Result<Accepted, Denial> {
        let lease = self.unfinished_lease(id)?;
        let terms = Arc::new(Terms {
            start: revision.start.map_or(lease.terms.start, Start::At),
            duration_s: revision.duration_s.unwrap_or(lease.terms.duration_s),
            deadline: revision.deadline.or(lease.terms.deadline),
            ..Terms::clone(&lease.terms)
        });
        self.screen(&terms)?;
        let keeps_start = terms.start == lease.terms.start && terms.kind() == lease.terms.kind();
        let resize = |moment: &mut Self| moment.attempt(|moment| moment.resize(id, terms.clone()));
        match lease.hosts() {
            Some(_) if lease.is_shutting_down() => return Err(Denial::Ended),
            Some(_) if keeps_start => resize(self)?,
            Some(_) => return Err(Denial::Begun),
            None if keeps_start && resize(self).is_ok() => {}
            None => self.attempt(|moment| {
                moment.drop_runs(id, 0);
                moment.edit(id, |lease| lease.terms = terms.clone());
                moment.plan_afresh(id).map(drop)
            })?,
        }
        self.schedule_work(PendingWork::Replan);
        let lease = self.lease(id);
        Ok(Accepted { start: lease.started_at.or(lease.runs.first().map(|run| run.start)), price: None })
    }

    /// Gives a lease new terms, and keeps the hosts and the start of its next run.
    fn resize(&mut self, id: LeaseId, terms: Arc<Terms>) -> Result<(), Denial> {
        self.drop_runs(id, 1);
        self.edit(id, |lease| lease.terms = terms.clone());
        let lease = self.lease(id);
        let stop_of = |run: &Run| match terms.kind() {
            // It keeps its end, even if it started late.
            Kind::Reservation => lease.earliest_start() + terms.duration_s,
            _ => run.start + terms.duration_s - lease.worked_s,
        };
        let run = lease.runs.first().filter(|run| run.stage != Stage::Closing);
        let is_over = |run: &Run| run.stage != Stage::Planned && stop_of(run) <= self.now;
        if terms.duration_s <= lease.worked_s || run.is_some_and(is_over) {
            self.terminate(id, Fate::Done);
            return Ok(());
        }
        if let Some(run) = run.filter(|run| run.close == Close::Shutdown || stop_of(run) <= run.stop) {
            let stop = stop_of(run).max(run.start);
            let end = stop + self.settings.shutdown_s(&terms);
            self.stretch(id, Run { stop, end, close: Close::Shutdown, ..run.clone() })?;
        } else if terms.kind() == Kind::Deadline {
            self.place_by_deadline(id).ok_or(TOO_LATE)?;
        }
        let end = self.lease(id).runs.last().map(|run| run.end);
        if terms.deadline.is_some_and(|deadline| end > Some(deadline)) { Err(TOO_LATE) } else { Ok(()) }
    }

    /// Replaces a lease's only run with one that ends at another time.
    fn stretch(&mut self, id: LeaseId, run: Run) -> Result<(), Denial> {
        let entry = self.entry(id);
        let added = entry.lease.runs[0].end..run.end;
        let seat = |moment: &Self| {
            let can_stay = moment.can_stay(&entry, &run.seating, &added)
                && moment.can_stay_beside_spot(&entry, &run.seating, &added);
            can_stay.then(|| run.seating.clone())
        };
        let take = |moment: &mut Self, _| {
            moment.edit(id, |lease| lease.runs[0] = run.clone());
            Ok(())
        };
        let stay = |moment: &mut Self| take(moment, seat(moment)?).ok();
        if stay(self).is_some() || self.rebinding(id, &added, stay) {
            return Ok(());
        }
        self.displace(id, &added, seat, take).map(drop).map_err(|denial| {
            self.blame_quota(&entry.lease, added.start..=added.start, added.end - added.start, denial)
        })
    }
}
