//! Repairs the plans after the time has been put back, since a wrong clock had run them too far.

use std::sync::Arc;

use super::Moment;
use super::mapper::Reach;
use super::search::planned_run;
use super::step::Action;
use crate::ledger::calendar::{Close, Hosts, Lease, Parked, PendingWork, Run, Stage, Transfer};
use crate::model::lease::{Failure, Fate, Kind, LeaseId, Seconds};

/// A lease that the wrong time cut short.
pub struct Revival {
    pub id: LeaseId,
    /// Where its VMs lie suspended, if it had any.
    pub hosts: Option<Hosts>,
    pub worked_s: Seconds,
    /// When it was to end.
    pub stop: Seconds,
}

impl Moment<'_> {
    /// The calendar has been turned back by `back_s`. What was promised before goes ahead of what began
    /// by the wrong time. Returns those of the `revivals` that go on.
    pub fn rewind(&mut self, back_s: Seconds, revivals: &[Revival]) -> Vec<LeaseId> {
        let now = self.now;
        let transfers = self.calendar.transfers().iter().filter(|(_, it)| it.is_under_way && it.start > now);
        for (number, transfer) in transfers.map(|(&number, it)| (number, it.clone())).collect::<Vec<_>>() {
            self.calendar.put_transfer(number, Some(Transfer { start: now, end: now, ..transfer }));
        }
        let ids: Vec<_> = self.unfinished().map(|lease| lease.id).collect();
        let mut lifted: Vec<_> = ids.iter().filter_map(|&id| self.lift(id, back_s)).collect();
        let revived = revivals.iter().filter(|it| self.succeeds(|moment| moment.revive(it)));
        let revived: Vec<_> = revived.map(|it| it.id).collect();
        lifted.sort_by_key(|lease| lease.terms.kind() != Kind::Reservation);
        lifted.iter().for_each(|lease| self.seat_again(lease));
        for id in ids.into_iter().filter(|id| !revived.contains(id)) {
            let lease = self.lease(id);
            let is_waiting = lease.runs.first().is_some_and(|run| run.stage == Stage::Planned);
            // A replanning moves the other kinds forward by itself.
            let is_stuck = match lease.terms.kind() {
                Kind::Reservation => false,
                Kind::Deadline => lease.parked.is_some(),
                Kind::BestEffort | Kind::Immediate => true,
            };
            if is_waiting && is_stuck && !lifted.iter().any(|it| it.id == id) {
                self.relocate(id);
            }
        }
        self.schedule_work(PendingWork::Replan);
        revived
    }

    /// Takes out of a lease's record all that seems to have happened in the future. If that is the start
    /// of a run that goes on, the lease is left without a plan, and its old record is returned.
    fn lift(&mut self, id: LeaseId, back_s: Seconds) -> Option<Arc<Lease>> {
        let (old, now) = (self.lease(id), self.now);
        let mut lease = Lease::clone(&old);
        lease.submitted_at = lease.submitted_at.min(now);
        lease.started_at = lease.started_at.map(|at| if at > now { (at - back_s).clamp(0, now) } else { at });
        if let Some(round) = lease.parked.as_mut().and_then(|parked| parked.moving.as_mut()) {
            (round.start, round.end) = (round.start.min(now), round.end.min(now));
        }
        let mut is_lifted = false;
        match old.current_run() {
            Some(run) if run.stage == Stage::Closing && run.stop > now => {
                lease.runs[0] = Run { begin: now, start: now, stop: now, end: now, ..run.clone() };
            }
            Some(run) if run.begin > now => {
                lease.worked_s = old.worked_so_far(now + back_s);
                lease.parked = Some(Parked { hosts: run.seating.hosts.clone(), moving: None });
                lease.runs.clear();
                is_lifted = true;
            }
            _ => {}
        }
        if lease != *old {
            self.calendar.put_lease(lease, now);
        }
        is_lifted.then_some(old)
    }

    /// Lets a lease that was lifted run on where it is, or else suspends it until its time.
    fn seat_again(&mut self, old: &Lease) {
        let (id, now, entry) = (old.id, self.now, self.entry(old.id));
        let (terms, hosts) = (&old.terms, old.runs[0].seating.hosts.clone());
        let stop = match terms.kind() {
            Kind::Reservation => old.earliest_start() + terms.duration_s,
            _ => now + (terms.duration_s - entry.lease.worked_s).max(1),
        };
        let window = now..stop + self.settings.shutdown_s(terms);
        let is_its_time = entry.lease.earliest_start() <= now && now < stop;
        if is_its_time && let Some(seating) = self.map(&entry, &window, Reach::Exactly(&hosts)) {
            let run =
                Run { stage: Stage::Running, ..planned_run(seating, window, now..stop, Close::Shutdown) };
            return self.edit(id, |lease| (lease.runs, lease.parked) = (vec![run], None));
        }
        self.record(id, Action::Suspend { hosts, until: now });
        self.record(id, Action::Suspended);
        // An immediate lease has no time of its own to return to, so it waits in the queue.
        if terms.kind() != Kind::Immediate && self.plan_resumption(id, stop).is_none() {
            self.terminate(id, Fate::Failed(Failure::NoRoom));
        }
    }

    fn revive(&mut self, Revival { id, hosts, worked_s, stop }: &Revival) -> Option<()> {
        let lease = self.calendar.lease(*id)?;
        let has_started_again = lease.hosts().is_some() && !lease.is_shutting_down();
        if has_started_again || *stop <= self.soonest {
            return None;
        }
        self.drop_runs(*id, 0);
        let parked = hosts.clone().map(|hosts| Parked { hosts, moving: None });
        self.edit(*id, |lease| (lease.ended, lease.parked, lease.worked_s) = (None, parked, *worked_s));
        if hosts.is_some() { self.plan_resumption(*id, *stop) } else { self.relocate(*id).then_some(()) }
    }

    /// Takes a lease's VMs to lie suspended on these hosts, whatever its plan says, and plans the rest again.
    pub fn park_on(&mut self, id: LeaseId, hosts: Hosts) {
        let Ok(lease) = self.unfinished_lease(id) else { return };
        self.drop_runs(id, 0);
        self.edit(id, |lease| lease.parked = Some(Parked { hosts, moving: None }));
        self.schedule_work(PendingWork::Replan);
        if self.plan_resumption(id, lease.planned_stop().unwrap_or(self.now)).is_none() {
            self.terminate(id, Fate::Failed(Failure::NoRoom));
        }
    }

    /// Plans a suspended lease that has no run. One with fixed times ends at `stop`.
    fn plan_resumption(&mut self, id: LeaseId, stop: Seconds) -> Option<()> {
        let lease = self.lease(id);
        match lease.terms.kind() {
            Kind::BestEffort => Some(()),
            Kind::Deadline => self.place_by_deadline(id).map(drop),
            Kind::Reservation | Kind::Immediate => {
                let working = lease.earliest_start().max(self.soonest)..stop;
                if working.is_empty() {
                    return None;
                }
                let worked_s = (lease.terms.duration_s - (stop - working.start)).max(0);
                self.edit(id, |lease| lease.worked_s = worked_s);
                self.place_exactly(id, working).ok().map(drop)
            }
        }
    }
}
