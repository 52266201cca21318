//! The queue of best-effort leases: backfilling, and replanning when room is given back early.

use std::collections::BTreeMap;

use super::Moment;
use super::search::SlotQuery;
use super::settings::{Backfilling, MigrationMode, Preparation, Rebooking};
use crate::ledger::calendar::{Close, Entry, Run, Stage, Supply};
use crate::model::lease::{LeaseId, Seconds};

/// How far into the queue a forecast looks.
const FORECAST_DEPTH: usize = 1000;

impl Moment<'_> {
    /// When the first thousand queued leases would start or resume if each lease took all its time,
    /// and none came or overtook. One that cannot fit as the hosts stand has no entry.
    pub fn expected_starts(&mut self) -> BTreeMap<LeaseId, Seconds> {
        let queue: Vec<_> = self.calendar.queued(None).take(FORECAST_DEPTH).map(|it| it.lease.id).collect();
        self.suppose(|moment| {
            let mut query = SlotQuery { not_before: 0, may_wait: true };
            let starts = queue.into_iter().filter_map(|id| {
                moment.place_earliest(id, query)?;
                let lease = moment.lease(id);
                if moment.settings.backfilling == Backfilling::Off {
                    query.not_before = lease.runs[0].begin;
                }
                Some((id, lease.runs[0].start))
            });
            starts.collect()
        })
    }

    /// One pass, in the order of submission.
    pub(super) fn serve_queue(&mut self) {
        let is_strict = self.settings.backfilling == Backfilling::Off;
        let mut behind = self.calendar.tried().filter(|_| !is_strict && self.only_room_matters());
        loop {
            let may_wait = self.calendar.booked().len() < self.settings.booking_limit();
            let is_worth_a_try = |entry: &&Entry| {
                is_strict || may_wait || self.may_have_room(entry, || self.job(entry).least_s)
            };
            let Some(entry) = self.calendar.queued(behind).find(is_worth_a_try).cloned() else { break };
            behind = Some(entry.place());
            let is_placed =
                self.place_earliest(entry.lease.id, SlotQuery { not_before: 0, may_wait }).is_some();
            if is_strict && !is_placed && self.waits_for_room(&entry) {
                break;
            }
        }
        self.calendar.note_queue_tried();
    }

    /// A lease that waits for its hosts to return, or for its project's quota, holds up nobody.
    fn waits_for_room(&self, entry: &Entry) -> bool {
        let job = self.job(entry);
        self.over_quota(&entry.lease).within(&(job.free_at..job.free_at + job.least_s)).is_none()
            && self.could_ever_fit(entry, self.widest_reach(&job))
    }

    /// Whether a lease that did not fit still will not until some room is given back. That fails
    /// where a start lies ahead of the clock, and so moves on with it.
    fn only_room_matters(&self) -> bool {
        self.rules.are_fixed()
            && self.soonest == self.now
            && self.settings.lease_preparation == Preparation::Unmanaged
            && self.settings.migration != MigrationMode::Yes
    }

    /// Whether a lease might start without waiting: a quick test, which spares most the search.
    fn may_have_room(&self, entry: &Entry, length_s: impl Fn() -> Seconds) -> bool {
        let has_room_for = |length_s| {
            self.calendar
                .table()
                .site_full_until(&entry.demand, &(self.soonest..self.soonest + length_s))
                .is_none()
        };
        let starts_later =
            entry.lease.parked.is_some() || self.settings.image_to_send(&entry.lease.terms).is_some();
        starts_later || has_room_for(1) && has_room_for(length_s())
    }

    /// Makes use of room that was given back early. Plans move one at a time, so none ends up later.
    pub(super) fn replan(&mut self) {
        self.cancel_needless_preemptions();
        let mut bookings: Vec<_> = self.calendar.booked().cloned().collect();
        if self.settings.rebooking == Rebooking::ShortestFirst && bookings.len() > 1 {
            bookings.sort_by_key(|entry| entry.lease.terms.duration_s - entry.lease.worked_s);
            // Or a booking that merely moves up could take room in which another can start now.
            bookings.iter().for_each(|entry| self.rebook(entry.lease.id, false));
        }
        bookings.iter().for_each(|entry| self.rebook(entry.lease.id, true));
        self.pull_forward();
    }

    fn rebook(&mut self, id: LeaseId, may_wait: bool) {
        let lease = self.lease(id);
        let is_on_its_way = lease.supply == Supply::UnderWay || lease.migration_under_way().is_some();
        let Some(old) = lease.runs.first().filter(|run| run.is_booking && !is_on_its_way) else { return };
        if !may_wait && !self.may_have_room(&self.entry(id), || 1) {
            return;
        }
        self.succeeds(|moment| {
            moment.drop_runs(id, 0);
            moment.place_earliest(id, SlotQuery { not_before: 0, may_wait })?;
            (moment.lease(id).runs[0].begin <= old.begin).then_some(())
        });
    }

    /// Lets a lease run to its end after all, if what it was to make way for has gone.
    fn cancel_needless_preemptions(&mut self) {
        let is_cut_short = |run: &Run| run.close != Close::Shutdown && run.stage != Stage::Closing;
        let cut_short: Vec<_> =
            self.calendar.planned().filter(|it| is_cut_short(&it.lease.runs[0])).cloned().collect();
        for Entry { lease, .. } in cut_short {
            let run = &lease.runs[0];
            let stop = (run.start + lease.terms.duration_s - lease.worked_s).max(run.stop);
            let end = stop + self.settings.shutdown_s(&lease.terms);
            self.succeeds(|moment| {
                moment.drop_runs(lease.id, 1);
                let is_in_time = lease.terms.deadline.is_none_or(|deadline| end <= deadline);
                (is_in_time && moment.can_stay(&moment.entry(lease.id), &run.seating, &(run.end..end))).then(
                    || {
                        moment.edit(lease.id, |it| {
                            it.runs[0] = Run { stop, end, close: Close::Shutdown, ..run.clone() }
                        });
                    },
                )
            });
        }
    }
}
