//! Puts off a refusal that may soon be untrue: room is only held for another request, or hosts have
//! yet to report after a break in the journal.

use std::time::Duration;

use super::Worker;
use super::job::{Job, JobId};
use super::scribe::Waiter;
use crate::ledger::{Outcome, Stage};
use crate::model::ErrorClass;

const RETRY_AFTER: Duration = Duration::from_millis(100);

/// In a busy tree some room may always be held, and a refusal must still come.
const MOST_POSTPONED: Duration = Duration::from_secs(5);

/// Whether a host's report could overturn a refusal of this class.
pub fn depends_on_hosts(error: ErrorClass) -> bool {
    ![ErrorClass::InvalidRequest, ErrorClass::InstanceExists, ErrorClass::InstanceLimitExceeded]
        .contains(&error)
}

impl Worker {
    /// Takes a build that is short of room, and returns whether it is to be planned again later.
    pub(super) fn wait_for_held_room(&mut self, id: JobId, job: &mut Job, now: Duration) -> bool {
        let ledger = &self.ledger;
        let is_room_held = ledger.has_recent_hold()
            || job.tour.stalls.iter().any(|stall| stall.borrow().offer_set.has_holds());
        // A holder never waits, or two could wait for each other. Nor does a share, since its root will.
        let may_wait = job.sender.ordered_share().is_none()
            && ledger.outcome(job.message.key).map(Outcome::stage) != Some(Stage::Holding);
        let waits =
            is_room_held && may_wait && now < *job.tour.postponed_at.get_or_insert(now) + MOST_POSTPONED;
        if waits {
            self.postpone(id, job);
        }
        waits
    }

    /// Takes any job that would be refused, and returns whether it is to be planned again later.
    /// Each zone stops waiting for its hosts after `service_down_time`.
    pub(super) fn wait_for_reports(&mut self, id: JobId, job: &mut Job, error: ErrorClass) -> bool {
        if !depends_on_hosts(error) {
            return false;
        }
        let waits = self.ledger.awaits_reports()
            || job.tour.stalls.iter().any(|stall| stall.borrow().offer_set.awaits_reports());
        if waits && !job.synced {
            // The report may be in the journal already.
            job.tour.stalls.clear();
            self.scribe.mark(Waiter::Job(id));
        } else if waits {
            self.postpone(id, job);
        }
        waits
    }

    /// Has a job take its step again shortly.
    pub(super) fn postpone(&mut self, id: JobId, job: &mut Job) {
        job.tour.stalls.clear();
        self.postponed.insert((self.clock + RETRY_AFTER, id));
    }

    pub(super) fn wake_postponed(&mut self, now: Duration) {
        let not_due = self.postponed.split_off(&(now, JobId::MAX));
        self.runnable.extend(std::mem::replace(&mut self.postponed, not_due).into_iter().map(|(_, id)| id));
    }
}
