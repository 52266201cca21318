//! What owners ask for: a new lease, or the end of one.

use std::sync::Arc;

use super::Moment;
use super::answer::{Accepted, Denial};
use super::mapper::Reach;
use super::preemption::Victims;
use super::search::SlotQuery;
use crate::ledger::calendar::{Lease, PendingWork};
use crate::model::lease::{Failure, Fate, Kind, LeaseId, Seconds, Start, Terms};

impl Moment<'_> {
    /// Queues a best-effort lease, and plans any other. A refusal leaves no lease behind.
    pub fn submit(&mut self, id: LeaseId, terms: impl Into<Arc<Terms>>) -> Result<Accepted, Denial> {
        let terms = terms.into();
        if self.calendar.lease(id).is_some() {
            return Err(Denial::Duplicate);
        }
        self.screen(&terms)?;
        let answer = self.attempt(|moment| {
            let lease = Lease::new(id, terms.clone(), moment.now, moment.calendar.version());
            moment.calendar.put_lease(lease, moment.now);
            let victims = moment.plan_afresh(id)?;
            let lease = moment.lease(id);
            Ok(Accepted {
                start: lease.runs.first().map(|run| run.start),
                price: moment.quote(&lease, &victims)?,
            })
        });
        match answer {
            Ok(Accepted { price: Some(price), .. }) => self.learn(&terms, price, true),
            Err(Denial::Declined(price)) => self.learn(&terms, price, false),
            _ => {}
        }
        answer
    }

    pub fn cancel(&mut self, id: LeaseId) -> Result<(), Denial> {
        self.unfinished_lease(id).map(|_| self.terminate(id, Fate::Cancelled))
    }

    /// Ends a lease whose work is done before its time is up. It has no shutdown.
    pub fn end_early(&mut self, id: LeaseId) -> Result<(), Denial> {
        self.unfinished_lease(id)?.hosts().ok_or(Denial::Invalid("the lease has not begun"))?;
        self.terminate(id, Fate::Done);
        Ok(())
    }

    /// Ends a lease for a reason that only the caller can see.
    pub fn fail(&mut self, id: LeaseId, failure: Failure) -> Result<(), Denial> {
        self.unfinished_lease(id).map(|_| self.terminate(id, Fate::Failed(failure)))
    }

    pub(super) fn unfinished_lease(&self, id: LeaseId) -> Result<Arc<Lease>, Denial> {
        let lease = &self.calendar.entry(id).ok_or(Denial::Unknown)?.lease;
        if lease.ended.is_some() { Err(Denial::Ended) } else { Ok(lease.clone()) }
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Lease> {
        self.calendar.planned().chain(self.calendar.queued(None)).map(|entry| &*entry.lease)
    }

    /// The refusals that need no look at the table.
    pub(super) fn screen(&self, terms: &Terms) -> Result<(), Denial> {
        terms.check().map_err(Denial::Invalid)?;
        if !self.policies.admission.admits(terms) {
            return Err(Denial::NotAdmitted);
        }
        self.calendar.table().demand(terms).map(drop).ok_or(Denial::TooLarge)
    }

    /// Plans a lease that has no run and no progress, as its kind demands.
    pub(super) fn plan_afresh(&mut self, id: LeaseId) -> Result<Victims, Denial> {
        let entry = self.entry(id);
        if !self.could_ever_fit(&entry, Reach::Anywhere) {
            return Err(Denial::TooLarge);
        }
        let (start, terms) = (entry.lease.earliest_start(), &entry.lease.terms);
        let placed =
            match terms.kind() {
                Kind::BestEffort => {
                    self.schedule_work(PendingWork::ServeQueue);
                    Ok(Victims::new())
                }
                Kind::Immediate => match self.place_earliest(id, SlotQuery::default()) {
                    Some(()) => Ok(Victims::new()),
                    None => Err(Denial::NoRoom { could_start: self.could_start(id) }),
                },
                Kind::Deadline => self
                    .place_by_deadline(id)
                    .ok_or_else(|| Denial::Deadline { could_start: self.could_start(id) }),
                Kind::Reservation if start < self.soonest => {
                    return Err(Denial::TooSoon { could_start: self.could_start(id) });
                }
                Kind::Reservation => self
                    .place_exactly(id, start..start + entry.lease.terms.duration_s)
                    .map_err(|denial| match denial {
                        Denial::ImageLate { .. } => Denial::ImageLate { could_start: self.could_start(id) },
                        _ => Denial::NoRoom { could_start: self.could_start(id) },
                    }),
            };
        let (first, length_s) = (start.max(self.soonest), terms.duration_s + self.settings.shutdown_s(terms));
        let last = terms.deadline.map_or(first, |deadline| deadline - length_s);
        placed.map_err(|denial| self.blame_quota(&entry.lease, first..=last, length_s, denial))
    }

    /// The first time, from the one that it asked for, at which a lease would fit as a reservation.
    fn could_start(&self, id: LeaseId) -> Option<Seconds> {
        let mut entry = self.entry(id);
        let not_before = entry.lease.earliest_start();
        let terms = Arc::make_mut(&mut Arc::make_mut(&mut entry.lease).terms);
        (terms.start, terms.deadline) = (Start::At(not_before), None);
        self.find(&entry, SlotQuery { not_before, may_wait: true }).map(|run| run.start)
    }
}
