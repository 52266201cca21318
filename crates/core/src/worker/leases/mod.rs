//! Leases on the real clock.
//!
//! A worker runs the lease scheduler on its ledger's calendar in a [`transaction`], which is rolled back,
//! and journals what changed as one revision. Any worker does so for the [`calls`] that it takes. The
//! leader's [`monitor`] does so as time passes, and only the leader's [`caster`] sends what revisions ask
//! of hosts. All go by the zone's [`clock`], which [`jumps`] only when other clocks bear that out.

mod bookings;
mod calls;
mod capacities;
mod caster;
mod clock;
mod faults;
mod jumps;
mod lost;
mod monitor;
mod rules;
mod settings;
mod steps;
mod transaction;
mod viewer;

use std::time::Duration;

pub use calls::take_failed_build;
pub use settings::LeaseSettings;

use super::context::{Config, Context, Shared};
use super::job::{Job, JobId, Next};
use super::jobs::Jobs;
use super::journal::Waiter;
use super::schedule::wait_for_reports;
use crate::lease::Scheduler;
use crate::ledger::leases::{Receipt, Revision};
use crate::ledger::{Ledger, Op, Position, Refused, Verdict};
use crate::model::Access;
use crate::model::lease::Seconds;
use crate::plan::ClusterView;
use crate::wire::lease::LeaseCall;
use calls::Change;
use capacities::Capacities;
use caster::Caster;
use clock::Clock;
use jumps::Jump;
use monitor::Monitor;
use transaction::Transaction;
use viewer::Viewer;

pub struct Leases {
    pub clock: Clock,
    settings: LeaseSettings,
    scheduler: Scheduler,
    /// This worker has a revision on the way, and a second would be planned on what that replaces.
    is_revising: bool,
    monitor: Monitor,
    caster: Caster,
    capacities: Capacities,
}

impl Default for Leases {
    fn default() -> Self {
        let settings = LeaseSettings::default();
        let (clock, monitor, caster, capacities) = Default::default();
        let scheduler = settings.scheduler().expect("the defaults are valid");
        Self { clock, settings, scheduler, is_revising: false, monitor, caster, capacities }
    }
}

impl Leases {
    pub fn configure(&mut self, settings: LeaseSettings) {
        self.scheduler = settings.scheduler().expect("the settings were checked as they were loaded");
        self.settings = settings;
    }

    pub fn disconnect(&mut self) {
        (self.is_revising, self.monitor, self.caster) = Default::default();
        self.clock.disconnect();
    }

    /// The leader looks at the leases as each second of the wall clock begins.
    pub fn deadline(&self, ledger: &Ledger, now: Duration) -> Option<Duration> {
        let into_second_ms = u64::from(self.clock.wall(now).subsec_millis());
        ledger.leases().need_watching().then(|| now + Duration::from_millis(1000 - into_second_ms))
    }

    pub fn viewer<'a>(&'a self, view: ClusterView<'a>, config: &'a Config, now: Duration) -> Viewer<'a> {
        Viewer { leases: self, view, config, time: self.clock.time_of_day(config.id, view.ledger(), now) }
    }

    /// Takes a call as far as its reply. One that changes a lease first has its outcome journalled,
    /// whatever that is.
    pub fn serve(&mut self, job: &mut Job, call: &LeaseCall, access: &Access, shared: &mut Shared) -> Next {
        let cx = &mut shared.context();
        let viewer = self.viewer(cx.view(), cx.config, cx.now);
        if let Some(reply) = calls::answer(call, access, job, &viewer, cx) {
            return reply;
        }
        // A poll of the clocks takes seconds, and other requests must not wait behind this one.
        let Some(time) = viewer.time else { return Next::Postpone };
        if self.is_revising {
            return Next::Blocked;
        }
        let change = Change::of(call, access, job, cx);
        let (result, mut revision) = self.transact(time, shared, |transaction| {
            transaction.catch_up();
            change?.make(transaction).inspect(|()| transaction.act(|moment| moment.advance()))
        });
        if let Err(error) = &result {
            // This worker's claims in flight took room from the calendar, and they may yet lose.
            if shared.planner.is_holding() {
                return Next::Blocked;
            }
            if let Some(next) = wait_for_reports(error.class, job, &shared.ledger) {
                return next;
            }
        }
        revision.receipt = Some(Receipt {
            request: job.message.key,
            follows: shared.ledger.outcome(job.message.key).map(|outcome| outcome.position),
            refused: result.err().map(|error| Refused::firm(error, shared.ledger.position())),
        });
        self.append(revision, Some(job.id), shared);
        Next::Wait
    }

    /// Looks at the leases once a second, and revises them if anything is due. Only the leader does.
    pub fn monitor(&mut self, shared: &mut Shared) {
        let Some(time) = self.clock.time_of_day(shared.config.id, &shared.ledger, shared.now) else { return };
        let is_able = !shared.is_draining && !self.is_revising && shared.ledger.leases().need_watching();
        if !is_able || !self.monitor.begins_second(time) {
            return;
        }
        if Jump::pending(&shared.ledger, time).is_some() {
            // What is amiss with a lease is judged once the jump has been crossed.
            let ((), revision) =
                self.transact(time, shared, |transaction| transaction.act(|it| it.advance()));
            return self.append(revision, None, shared);
        }
        let view = shared.planner.view(&shared.ledger);
        let Some(work) = self.monitor.find_work(time, view, &self.settings, &self.caster) else { return };
        let ((), revision) = self.transact(time, shared, |transaction| work.carry_out(transaction));
        if !revision.is_idle() {
            self.append(revision, None, shared);
        }
    }

    pub fn cast_commands(&mut self, cx: &mut Context) {
        self.caster.cast_due(cx);
    }

    pub fn on_command_confirmed(&mut self, position: Position, returned: bool, ledger: &Ledger) {
        self.caster.on_confirm(position, returned, ledger);
    }

    pub fn on_revision(&mut self, job: Option<JobId>, verdict: Verdict, jobs: &mut Jobs) {
        self.is_revising = false;
        match job {
            None if verdict == Verdict::Lost => self.monitor.look_again(),
            None => {}
            Some(id) => {
                if verdict != Verdict::Lost
                    && let Some(job) = jobs.get_mut(id)
                {
                    // The outcome under the job's key is now its own.
                    job.is_new = false;
                }
                jobs.wake_synced(id);
            }
        }
    }

    /// Lets `work` change the leases, and leaves the ledger as it was.
    fn transact<T>(
        &mut self,
        time: Seconds,
        shared: &mut Shared,
        work: impl FnOnce(&mut Transaction) -> T,
    ) -> (T, Revision) {
        let jump = Jump::pending(&shared.ledger, time);
        let stale = self.capacities.take_stale(&self.monitor, &mut shared.planner, &shared.ledger);
        shared.ledger.with_trial_calendar(|ledger, calendar, mark| {
            let mut transaction =
                Transaction::new(shared.planner.view(ledger), self, calendar, stale.as_deref(), time);
            transaction.restore_extensions();
            if let Some(jump) = jump {
                transaction.cross(jump);
            }
            transaction.expect_early_ends();
            (work(&mut transaction), transaction.close(mark))
        })
    }

    fn append(&mut self, revision: Revision, job: Option<JobId>, shared: &mut Shared) {
        self.is_revising = true;
        shared.journal.writer.append(&Op::Lease(Box::new(revision)), Waiter::Revision(job));
    }
}
