//! Carries leases through their plans as the clock moves on.

use super::Moment;
use super::step::Action;
use crate::ledger::calendar::{Close, Parked, PendingWork, Phase, Run, Stage};
use crate::model::lease::{Fate, LeaseId};

impl Moment<'_> {
    /// Makes the transitions that are due, serves the queue, and starts what that has made due.
    pub fn advance(&mut self) {
        self.catch_up();
        loop {
            self.serve_queue();
            self.calendar.set_pending_work(PendingWork::Nothing);
            self.catch_up();
            if self.calendar.pending_work() == PendingWork::Nothing {
                return;
            }
        }
    }

    /// Makes the transitions that are due, however long overdue. Every stop precedes every start.
    pub fn catch_up(&mut self) {
        let mut is_repaired = false;
        loop {
            if let Some(id) = self.calendar.due(Phase::Progress, self.now) {
                self.progress(id);
                is_repaired = false;
            } else if let Some(number) = self.calendar.due(Phase::Transfer, self.now) {
                self.progress_transfer(number);
            } else if !is_repaired {
                self.repair_overbooking();
                is_repaired = true;
            } else if let Some(id) = self.calendar.due(Phase::Beginning, self.now) {
                self.begin(id);
            } else if self.calendar.pending_work() == PendingWork::Replan {
                self.calendar.set_pending_work(PendingWork::ServeQueue);
                self.replan();
            } else {
                return;
            }
        }
    }

    fn begin(&mut self, id: LeaseId) {
        let lease = self.lease(id);
        let run = &lease.runs[0];
        if run.begin < self.now && run.migrations.is_empty() {
            // This leaves it a plan that is not late, or none.
            return self.make_up_for_lateness(id);
        }
        if let Some(round) = run.migrations.first() {
            return self.begin_migration(id, round.clone());
        }
        let (now, hosts, resumes) = (self.now, run.seating.hosts.clone(), lease.parked.is_some());
        self.edit(id, |lease| {
            lease.runs[0].stage = if resumes { Stage::Resuming } else { Stage::Running };
            lease.runs[0].is_booking = false;
            lease.parked = None;
            lease.started_at.get_or_insert(now);
            if lease.runs.len() == 1 {
                lease.copies.retain(|host| hosts.contains(host));
            }
        });
        let action = if resumes {
            Action::Resume { hosts, until: run.start }
        } else {
            Action::Start { hosts, until: run.stop }
        };
        self.record(id, action);
    }

    fn progress(&mut self, id: LeaseId) {
        let lease = self.lease(id);
        if lease.migration_under_way().is_some() {
            return self.end_migration(id);
        }
        let run = &lease.runs[0];
        let hosts = run.seating.hosts.clone();
        match (run.stage, run.close) {
            (Stage::Planned | Stage::Resuming, _) => {
                self.edit(id, |lease| lease.runs[0].stage = Stage::Running);
                self.record(id, Action::Resumed { hosts, until: run.stop.max(self.now) });
            }
            (_, Close::Kill) => {
                self.edit(id, |lease| {
                    lease.runs.remove(0);
                    (lease.worked_s, lease.started_at) = (0, None);
                });
                self.record(id, Action::Kill { hosts });
                self.schedule_work(PendingWork::ServeQueue);
            }
            (Stage::Running, _) => self.close(id, run),
            (Stage::Closing, Close::Shutdown) => self.conclude(id, Fate::Done),
            (Stage::Closing, Close::Suspend) => {
                self.edit(id, |lease| {
                    lease.runs.remove(0);
                    lease.parked = Some(Parked { hosts, moving: None });
                });
                self.record(id, Action::Suspended);
                self.schedule_work(PendingWork::ServeQueue);
            }
        }
    }

    fn close(&mut self, id: LeaseId, run: &Run) {
        self.edit(id, |lease| {
            lease.runs[0].stage = Stage::Closing;
            lease.worked_s += run.stop - run.start;
        });
        let (hosts, until) = (run.seating.hosts.clone(), run.end.max(self.now));
        let action = if run.close == Close::Suspend {
            Action::Suspend { hosts, until }
        } else {
            Action::Stop { hosts, until }
        };
        self.record(id, action);
    }

    /// Destroys a lease's VMs now, and with them its progress and its plan.
    pub(super) fn kill(&mut self, id: LeaseId) {
        if let Some(hosts) = self.lease(id).hosts() {
            self.record(id, Action::Kill { hosts: hosts.clone() });
        }
        self.drop_runs(id, 0);
        self.edit(id, |lease| (lease.worked_s, lease.started_at, lease.parked) = (0, None, None));
    }

    /// Ends a lease now, ahead of its plan.
    pub(super) fn terminate(&mut self, id: LeaseId, fate: Fate) {
        let lease = self.lease(id);
        if let Some(hosts) = lease.hosts().filter(|_| !lease.is_shutting_down()).cloned() {
            let is_lost = matches!(fate, Fate::Failed(_));
            self.record(
                id,
                if is_lost { Action::Kill { hosts } } else { Action::Stop { hosts, until: self.now } },
            );
        }
        self.conclude(id, fate);
        self.schedule_work(PendingWork::Replan);
    }

    fn conclude(&mut self, id: LeaseId, fate: Fate) {
        self.leave_transfers(id, |_| true);
        let now = self.now;
        self.edit(id, |lease| {
            lease.worked_s = lease.worked_so_far(now);
            (lease.runs, lease.parked, lease.copies) = (Vec::new(), None, Vec::new());
            lease.ended = Some((now, fate));
        });
        self.record(id, Action::End(fate));
        self.schedule_work(PendingWork::ServeQueue);
    }
}
