//! Late binding: a plan's time is a promise, but its hosts may change until it begins.
//!
//! Every plan still names hosts, as proof that it can be kept. Counting free room alone would not
//! prove that on unlike hosts, or under filters. A newcomer may take a plan's hosts if others can
//! then be found for that plan at the same time.

use std::ops::Range;

use super::Moment;
use super::images::Timing;
use super::mapper::Reach;
use super::search::SlotQuery;
use super::settings::Binding;
use crate::ledger::calendar::{Close, Lease, Run, Stage};
use crate::model::lease::{Kind, LeaseId, Seconds};

/// Bounds on the effort for one newcomer: how many plans give up their hosts, at how many times.
const MOST_LIFTED: usize = 64;
const MOST_TRIES: usize = 4;

impl Moment<'_> {
    /// Places a lease sooner than in `pinned`, the best that the present hosts of other plans allow.
    pub(super) fn place_by_rebinding(&mut self, id: LeaseId, query: SlotQuery, pinned: Option<&Run>) -> bool {
        if self.settings.binding == Binding::Early {
            return false;
        }
        let entry = self.entry(id);
        let job = self.job(&entry);
        let ready_at = job.free_at.max(query.not_before).max(self.sources(&job).anywhere_at);
        // A whole run beats a partial one that begins as early.
        let to_beat =
            pinned.map_or(Seconds::MAX, |run| run.begin + Seconds::from(run.close != Close::Shutdown));
        let (mut next, mut tries) = (Some(ready_at), 0);
        while let Some(begin) = next.filter(|&it| it < to_beat && (query.may_wait || it == ready_at)) {
            let window = begin..begin + job.full_s;
            next = self.calendar.table().site_full_until(&entry.demand, &window);
            if next.is_some() {
                continue;
            }
            let is_booking = begin > ready_at && entry.lease.terms.kind() == Kind::BestEffort;
            let is_placed = self.rebinding(id, &window, |moment| {
                let run = moment.find(&entry, SlotQuery { not_before: begin, may_wait: false })?;
                (run.begin == begin && run.close == Close::Shutdown).then_some(())?;
                moment.book(id, Run { is_booking, ..run }, Timing::Earliest)
            });
            tries += 1;
            if is_placed || tries == MOST_TRIES {
                return is_placed;
            }
            next = self.calendar.table().end_after(begin);
        }
        false
    }

    /// Lifts the plans that may be in the way of `window`, lets `place` go first, and seats them again.
    pub(super) fn rebinding(
        &mut self,
        newcomer: LeaseId,
        window: &Range<Seconds>,
        place: impl FnOnce(&mut Self) -> Option<()>,
    ) -> bool {
        if self.settings.binding == Binding::Early {
            return false;
        }
        let others = self.calendar.planned().map(|entry| &entry.lease).filter(|lease| lease.id != newcomer);
        let loose = others.filter_map(|lease| Some((lease.id, self.loose_run(lease)?)));
        let mut loose: Vec<_> = loose.filter(|(_, run)| run.begin >= window.start).collect();
        // In the order of their starts, greedy seating cannot fail on like hosts that take one VM each.
        loose.sort_by_key(|(_, run)| run.begin);
        let mut reach = window.end;
        let chained = loose.into_iter().take(MOST_LIFTED).map_while(|(id, run)| {
            (run.begin < reach).then(|| {
                reach = reach.max(run.end);
                (id, run.clone())
            })
        });
        let lifted: Vec<_> = chained.collect();
        !lifted.is_empty()
            && self.succeeds(|moment| {
                lifted.iter().for_each(|&(id, _)| moment.drop_runs(id, 0));
                place(moment)?;
                lifted.into_iter().try_for_each(|(id, run)| {
                    let seating = moment.map(&moment.entry(id), &run.window(), Reach::Anywhere)?;
                    moment.book(id, Run { seating, ..run }, Timing::Earliest)
                })
            })
    }

    /// A lease's only run, if nothing but the table ties it to its hosts.
    fn loose_run<'l>(&self, lease: &'l Lease) -> Option<&'l Run> {
        let [run] = lease.runs.as_slice() else { return None };
        let is_tied = lease.parked.is_some() || self.settings.image_to_send(&lease.terms).is_some();
        (!is_tied && run.stage == Stage::Planned && run.close == Close::Shutdown).then_some(run)
    }
}
