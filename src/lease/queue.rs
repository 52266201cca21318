//! The queue of best-effort leases: backfilling, and replanning when room is given back early.

use std::collections::BTreeMap;

use super::Moment;
use super::search::Wish;
use super::settings::{Backfilling, MigrationMode, Preparation};
use crate::ledger::calendar::{Close, Entry, Lease, Run, Stage, Supply};
use crate::model::lease::{LeaseId, Seconds};

/// How far into the queue a forecast looks.
const FORECAST_DEPTH: usize = 1000;

impl Moment<'_> {
    /// When the first thousand queued leases would start or resume if each lease took all its time,
    /// and none came or overtook. One that cannot fit as the hosts stand has no entry.
    pub fn expected_starts(&mut self) -> BTreeMap<LeaseId, Seconds> {
        let queue: Vec<_> = self.calendar.queued(None).take(FORECAST_DEPTH).map(|it| it.lease.id).collect();
        self.suppose(|moment| {
            let mut wish = Wish { not_before: 0, may_wait: true };
            let starts = queue.into_iter().filter_map(|id| {
                moment.place_earliest(id, wish)?;
                let lease = moment.lease(id);
                if moment.settings.backfilling == Backfilling::Off {
                    wish.not_before = lease.runs[0].begin;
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
            let is_worth_a_try = |entry: &&Entry| is_strict || may_wait || self.may_start_promptly(entry);
            let Some(entry) = self.calendar.queued(behind).find(is_worth_a_try).cloned() else { break };
            behind = Some(entry.place());
            let is_placed = self.place_earliest(entry.lease.id, Wish { not_before: 0, may_wait }).is_some();
            // A lease whose hosts have gone waits for their return, but holds up nobody.
            if is_strict && !is_placed && self.could_ever_fit(&entry, self.widest_reach(&self.job(&entry))) {
                break;
            }
        }
        self.calendar.note_queue_tried();
    }

    /// Whether a lease that did not fit still will not until some room is given back. That fails
    /// where a start lies ahead of the clock, and so moves on with it.
    fn only_room_matters(&self) -> bool {
        self.rules.are_fixed()
            && self.soonest == self.now
            && self.settings.lease_preparation == Preparation::Unmanaged
            && self.settings.migration != MigrationMode::Yes
    }

    /// A quick test, which spares most of a long queue the search.
    fn may_start_promptly(&self, entry: &Entry) -> bool {
        let has_room_for = |length_s| {
            self.calendar
                .table()
                .site_full_until(&entry.demand, &(self.soonest..self.soonest + length_s))
                .is_none()
        };
        let starts_later =
            entry.lease.parked.is_some() || self.settings.image_to_send(&entry.lease.terms).is_some();
        starts_later || has_room_for(1) && has_room_for(self.job(entry).least_s)
    }

    /// Makes use of room that was given back early. The bookings are all lifted before any is made
    /// again, or a lease could be kept waiting by one that came after it.
    pub(super) fn replan(&mut self) {
        self.reprieve();
        let is_movable = |it: &&Lease| it.supply != Supply::UnderWay && it.migration_under_way().is_none();
        let booked = self.calendar.booked().map(|entry| &*entry.lease);
        let bookings: Vec<_> = booked.filter(is_movable).map(|lease| lease.id).collect();
        bookings.iter().for_each(|&id| self.drop_runs(id, 0));
        for id in bookings {
            // One that finds no place is back in the queue.
            self.place_earliest(id, Wish { not_before: 0, may_wait: true });
        }
        self.pull_forward();
    }

    /// Lets a lease run to its end after all, if what it was to make way for has gone.
    fn reprieve(&mut self) {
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
