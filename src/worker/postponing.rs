//! Puts off a refusal while room is only held for another request, which may yet let it go.

use std::time::Duration;

use super::Worker;
use super::job::{Job, JobId};
use crate::ledger::{Outcome, Stage};

const RETRY_AFTER: Duration = Duration::from_millis(100);

/// In a busy tree some room may always be held, and a refusal must still come.
const MOST_POSTPONED: Duration = Duration::from_secs(5);

impl Worker {
    /// Takes a build that is short of room, and returns whether it is to be planned again later.
    pub(super) fn postpone(&mut self, id: JobId, job: &mut Job, now: Duration) -> bool {
        let ledger = self.planner.ledger();
        let is_room_held =
            ledger.has_recent_hold() || job.tour.stalls.iter().any(|stall| stall.borrow().lot.has_holds());
        // A holder never waits, or two could wait for each other. Nor does a share, since its root will.
        let may_wait = job.sender.portion().is_none()
            && ledger.outcome(job.message.key).map(Outcome::stage) != Some(Stage::Holding);
        let waits =
            is_room_held && may_wait && now < *job.tour.postponed_at.get_or_insert(now) + MOST_POSTPONED;
        if waits {
            job.tour.stalls.clear();
            self.postponed.insert((now + RETRY_AFTER, id));
        }
        waits
    }

    pub(super) fn wake_postponed(&mut self, now: Duration) {
        let not_due = self.postponed.split_off(&(now, JobId::MAX));
        self.runnable.extend(std::mem::replace(&mut self.postponed, not_due).into_iter().map(|(_, id)| id));
    }
}
