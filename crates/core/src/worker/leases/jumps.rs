//! Takes the leases across a jump in the zone's time.
//!
//! A long jump forward may be a wrong clock's doing. So what it ends is only suspended at first, and
//! goes on if the jump is taken back within the grace period.

use super::transaction::Transaction;
use crate::lease::Revival;
use crate::ledger::calendar::Lease;
use crate::ledger::leases::{Grace, HostAction, HostCommand, LeaseRecord, TOLERANCE_S, host_id, host_number};
use crate::ledger::{EventKind, Ledger};
use crate::model::lease::{HostNumber, LeaseId, Seconds};

/// The calendar's time stands still for a clock that is behind it by no more than this, as one that is
/// in step may be.
const STANDSTILL_S: Seconds = 4 * TOLERANCE_S;

/// A jump that the calendar has yet to follow.
#[derive(Debug, Clone, Copy)]
pub enum Jump {
    Forward { from: Seconds, to: Seconds },
    Back { to: Seconds, by_s: Seconds },
}

impl Jump {
    pub fn pending(ledger: &Ledger, now: Seconds) -> Option<Self> {
        let (clock, calendar) = (ledger.leases().clock(), ledger.leases().calendar());
        let ahead_s = calendar.now() - now;
        if ahead_s > STANDSTILL_S {
            return Some(Self::Back { to: now, by_s: clock.rewound_s.max(ahead_s) });
        }
        let (from, to) = clock.skipped?;
        let is_overtaken = calendar.now() < to && calendar.next_event().is_some_and(|at| at <= to);
        (from < to && is_overtaken).then_some(Self::Forward { from, to })
    }
}

impl Transaction<'_> {
    pub fn cross(&mut self, jump: Jump) {
        match jump {
            Jump::Forward { from, to } => self.skip(from, to),
            Jump::Back { to, by_s } => self.rewind(to, by_s),
        }
    }

    fn skip(&mut self, from: Seconds, to: Seconds) {
        let since = self.ledger().tick();
        let grace = |plan: &Lease| {
            let stop = plan.runs.last()?.stop;
            let grace = Grace { since, stop, worked_s: plan.worked_so_far(from), guests: Vec::new() };
            (plan.runs[0].stop <= to && !plan.is_shutting_down()).then_some((plan.id, grace))
        };
        self.overtaken = self.calendar.leases().filter_map(grace).collect();
        self.now = self.now.max(to);
        self.catch_up();
        self.overtaken.clear();
    }

    /// A lease that ran across a recent jump ends early if that jump was wrong, so it gets a grace period too.
    pub fn expect_early_ends(&mut self) {
        let (clock, since) = (self.ledger().leases().clock(), self.ledger().tick());
        let Some((from, to)) = clock.skipped else { return };
        if from >= to || since.saturating_sub(clock.skipped_at) >= self.settings.grace_time {
            return;
        }
        let grace = |plan: &Lease| {
            let stop = plan.runs.last()?.stop;
            let worked_s = plan.worked_so_far(self.now - (to - from));
            let ran_across = plan.started_at.is_some_and(|at| at <= from);
            let is_due = plan.runs[0].stop <= self.now && !plan.is_shutting_down();
            (ran_across && is_due).then_some((plan.id, Grace { since, stop, worked_s, guests: Vec::new() }))
        };
        self.overtaken = self.calendar.leases().filter_map(grace).collect();
    }

    /// Begins a lease's grace period, if a jump is what ends it. Its instances on `hosts` are then suspended.
    pub fn spare(&mut self, record: &LeaseRecord, hosts: &[HostNumber]) -> bool {
        let number = record.status.number;
        let Some(mut grace) = self.overtaken.remove(&number) else { return false };
        let instances = record.status.instances.iter().cloned();
        grace.guests = instances.zip(hosts.iter().copied().map(host_id)).collect();
        self.send(record, hosts, HostAction::Suspend);
        self.amend(number, |status| status.grace = Some(grace));
        true
    }

    /// Destroys what a lease's grace period has kept, if it has one.
    pub fn end_grace(&mut self, number: LeaseId) {
        let Some(LeaseRecord { spec, status, .. }) = self.rules.lease_record(number).cloned() else { return };
        let Some(grace) = status.grace else { return };
        let view = self.ledger().view();
        for (instance, _) in grace.guests {
            for host in view.homes(&instance) {
                // The instance may have been deleted, and its id be a plain instance's now.
                if view.ledger.host(host).guest(&instance).and_then(|it| it.lease_id()) == Some(&spec.id) {
                    let (lease_id, instance) = (spec.id.clone(), instance.clone());
                    self.revision.host_commands.push(HostCommand {
                        lease_id,
                        instance,
                        host,
                        action: HostAction::Stop,
                    });
                }
            }
        }
        self.amend(number, |status| status.grace = None);
    }

    fn rewind(&mut self, to: Seconds, by_s: Seconds) {
        self.now = to;
        self.calendar.turn_back(to);
        let revival = |record: &LeaseRecord| {
            let Grace { stop, worked_s, guests, .. } = record.status.grace.as_ref()?;
            let hosts = (!guests.is_empty()).then(|| guests.iter().map(|&(_, it)| host_number(it)).collect());
            Some(Revival { id: record.status.number, hosts, worked_s: *worked_s, stop: *stop })
        };
        let revivals: Vec<_> = self.ledger().leases().all().values().filter_map(revival).collect();
        // The rules of server groups see only the leases that have not ended, or that this transaction has changed.
        revivals.iter().for_each(|revival| self.amend(revival.id, |_| {}));
        for number in self.act(|moment| moment.rewind(by_s, &revivals)) {
            self.amend(number, |status| {
                let guests = status.grace.take().map(|grace| grace.guests).unwrap_or_default();
                if !guests.is_empty() {
                    status.instances = guests.into_iter().map(|(id, _)| id).collect();
                }
                (status.ended_at, status.warned_of) = (None, None);
            });
            self.explain(number, EventKind::LeaseRequeued, "the zone's time was put back, so it goes on");
        }
    }
}
