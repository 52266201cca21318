//! Leases on the real clock.
//!
//! A worker runs the scheduler on its ledger's calendar in a [`sitting`], undoes that, and journals
//! what changed as one revision. Any worker does so for the [`calls`] that it takes. The leader does
//! so as time passes ([`tending`]), and it alone sends what revisions ask of hosts ([`casting`]).
//! All go by the zone's [`clock`], which [`jumps`] only when others bear that out.

mod booking;
mod calls;
mod casting;
mod clock;
mod jumps;
mod records;
mod rules;
mod settings;
mod sitting;
mod steps;
mod tending;
mod troubles;

use std::time::Duration;

pub use settings::LeaseSettings;

use super::Worker;
use super::job::JobId;
use super::scribe::Waiter;
use crate::lease::Scheduler;
use crate::ledger::leases::Revision;
use crate::ledger::{Op, Verdict};
use casting::Runner;
use clock::Clock;
use tending::Watch;

pub struct Leasing {
    settings: LeaseSettings,
    scheduler: Scheduler,
    clock: Clock,
    /// A revision of its own is on the way, and a second would be planned on what that replaces.
    is_revising: bool,
    watch: Watch,
    runner: Runner,
}

impl Default for Leasing {
    fn default() -> Self {
        let settings = LeaseSettings::default();
        Self {
            scheduler: settings.scheduler().expect("the defaults are good"),
            settings,
            clock: Clock::default(),
            is_revising: false,
            watch: Watch::default(),
            runner: Runner::default(),
        }
    }
}

impl Leasing {
    /// Forgets all that belonged to a session that has ended.
    pub fn abandon(&mut self) {
        (self.is_revising, self.watch, self.runner) = Default::default();
        self.clock.abandon();
    }
}

impl Worker {
    /// The settings must have passed [`LeaseSettings::scheduler`]. Plans that were made stand.
    pub fn set_leases(&mut self, settings: LeaseSettings) {
        self.leasing.scheduler = settings.scheduler().expect("the settings were checked as they were loaded");
        self.leasing.settings = settings;
    }

    /// The leader looks at the leases as each second begins.
    pub(super) fn leasing_deadline(&self) -> Option<Duration> {
        let ledger = self.ledger();
        let is_on_watch = ledger.leader() == Some(self.id) && !ledger.leases().calendar().is_empty();
        is_on_watch
            .then(|| self.clock + Duration::from_millis(1000 - u64::from(self.wall_clock().subsec_millis())))
    }

    fn append_revision(&mut self, revision: Revision, job: Option<JobId>) {
        self.leasing.is_revising = true;
        self.scribe.append(&Op::Lease(Box::new(revision)), Waiter::Revision(job));
    }

    pub(super) fn revision_landed(&mut self, job: Option<JobId>, verdict: Verdict) {
        self.leasing.is_revising = false;
        let Some(id) = job else { return self.leasing.watch.revision_landed(verdict) };
        if let Some(job) = self.jobs.get_mut(&id).filter(|_| verdict != Verdict::Lost) {
            // The outcome under its key is now its own.
            job.afresh = false;
        }
        self.resume(id);
    }
}
