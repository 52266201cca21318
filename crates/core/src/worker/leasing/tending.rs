//! The leader's watch over the leases: the clock, and what hosts do that the calendar did not plan.

use std::collections::{BTreeMap, BTreeSet};

use super::troubles::{Trouble, trouble_with_guests, trouble_with_hosts};
use crate::ledger::calendar::{Lease, Stage};
use crate::ledger::leases::{Grace, HostAction, HostCommand, TOLERANCE_S};
use crate::ledger::{HostId, Position, Verdict};
use crate::model::lease::{Failure, LeaseId, Seconds};
use crate::model::{Name, Resource};
use crate::worker::Worker;

/// How long a host may count what it should have let go, before something is done about it.
const PATIENCE: Seconds = 10;

/// What the leader remembers from one look to the next.
#[derive(Debug, Default)]
pub struct Watch {
    looked_at: Option<Seconds>,
    /// The ledger on which the queue was last tried.
    queue_tried_at: Position,
    swept_at: Seconds,
    /// The guests that should have been gone at the last sweep.
    lingering: BTreeSet<(HostId, Name)>,
    /// Since when each host has had less room than is booked on it.
    short_since: BTreeMap<HostId, Seconds>,
}

impl Watch {
    /// Whether it has yet to look in this second. After a jump back, it forgets the times that it has noted.
    fn looks(&mut self, now: Seconds) -> bool {
        if self.swept_at - now > TOLERANCE_S {
            *self = Self::default();
        }
        self.looked_at.replace(now) != Some(now)
    }

    pub fn has_shrunk(&self, host: HostId, now: Seconds) -> bool {
        self.short_since.get(&host).is_some_and(|since| now - since >= PATIENCE)
    }

    /// What a lost revision would have done is still to do.
    pub fn revision_landed(&mut self, verdict: Verdict) {
        if verdict == Verdict::Lost {
            (self.looked_at, self.queue_tried_at) = (None, 0);
        }
    }
}

impl Worker {
    /// Looks once a second, and revises the leases if anything is due.
    pub(in crate::worker) fn tend_leases(&mut self) {
        let Some(now) = self.time_of_day() else { return };
        let is_able =
            !self.draining && !self.leasing.is_revising && !self.ledger().leases().calendar().is_empty();
        if !is_able || !self.leasing.watch.looks(now) {
            return;
        }
        if self.pending_jump(now).is_some() {
            // What is amiss with a lease is judged once the jump has been crossed.
            let ((), revision) = self.sit(now, |sitting| sitting.act(|moment| moment.advance()));
            return self.append_revision(revision, None);
        }
        let past_grace = self.past_grace();
        let (has_shrunk, leftovers, troubles) =
            (self.note_short_hosts(now), self.sweep(now), self.troubles(now));
        let (ledger, watch) = (&self.ledger, &mut self.leasing.watch);
        let calendar = ledger.leases().calendar();
        let has_waiters = calendar.queue_length() + calendar.booked().len() > 0;
        let may_serve_queue = has_waiters && !ledger.is_no_looser_than(watch.queue_tried_at);
        let is_due = calendar.next_event().is_some_and(|at| at <= now);
        let has_work = !troubles.is_empty() || !leftovers.is_empty() || !past_grace.is_empty();
        if !(is_due || may_serve_queue || has_shrunk || has_work) {
            return;
        }
        watch.queue_tried_at = ledger.position();
        let ((), revision) = self.sit(now, |sitting| {
            sitting.revision.host_commands = leftovers;
            past_grace.into_iter().for_each(|number| sitting.end_grace(number));
            troubles.into_iter().for_each(|(number, trouble)| sitting.deal_with(number, trouble));
            if may_serve_queue {
                sitting.use_new_room();
            }
            sitting.act(|moment| moment.advance());
        });
        if !revision.is_idle() {
            self.append_revision(revision, None);
        }
    }

    fn past_grace(&self) -> Vec<LeaseId> {
        let (tick, grace_time) = (self.ledger().tick(), self.leasing.settings.grace_time);
        let statuses = self.ledger().leases().all().values().map(|lease_record| &lease_record.status);
        let is_over = |grace: &Grace| tick.saturating_sub(grace.since) >= grace_time;
        statuses.filter(|it| it.grace.as_ref().is_some_and(is_over)).map(|it| it.number).collect()
    }

    /// Returns whether any host has been short for too long.
    fn note_short_hosts(&mut self, now: Seconds) -> bool {
        let (planner, watch) = (self.planner.view(&self.ledger), &mut self.leasing.watch);
        let is_short = |&id: &HostId| {
            let Some(booked) = planner.ledger().host(id).reserved() else { return false };
            let resources: Vec<Resource> = booked.resources().collect();
            let lacks = |(resource, room): (&Resource, Option<i64>)| {
                room.is_some_and(|it| it < booked.amount(resource))
            };
            !planner.ledger().host(id).closed
                && resources.iter().zip(planner.leasable(id, &resources)).any(lacks)
        };
        let short = planner.ledger().reserved_hosts().filter(is_short);
        watch.short_since =
            short.map(|id| (id, watch.short_since.get(&id).copied().unwrap_or(now))).collect();
        watch.short_since.keys().any(|&id| watch.has_shrunk(id, now))
    }

    /// Stops again the guests that have outlived their leases: a host may lose its queue, or come back
    /// after it was declared down.
    fn sweep(&mut self, now: Seconds) -> Vec<HostCommand> {
        let (ledger, watch) = (&self.ledger, &mut self.leasing.watch);
        if now - watch.swept_at < PATIENCE {
            return Vec::new();
        }
        let (leases, before) = (ledger.leases(), std::mem::take(&mut watch.lingering));
        let underway: BTreeSet<_> =
            leases.host_commands().values().map(|host_command| &host_command.instance).collect();
        let mut host_commands = Vec::new();
        for host in ledger.known_ids().filter(|&id| !ledger.host(id).silent) {
            for guest in ledger.host(host).guests() {
                let Some(lease_id) = guest.details.as_ref().and_then(|details| details.lease_id.clone())
                else {
                    continue;
                };
                // A stranger of a lease that the ledger never knew may be all that is left of a lost journal.
                let is_over = leases.get(&lease_id).map_or(guest.claim.is_some(), |lease_record| {
                    let has_instances =
                        leases.plan_of(lease_record).is_some_and(|plan| plan.hosts().is_some());
                    let is_current = has_instances && lease_record.status.instances.contains(&guest.id);
                    !is_current && !lease_record.status.spares(&guest.id)
                });
                let (key, instance) = ((host, guest.id.clone()), guest.id.clone());
                if is_over && !underway.contains(&instance) {
                    host_commands.extend(before.contains(&key).then_some(HostCommand {
                        lease_id,
                        instance,
                        host,
                        action: HostAction::Stop,
                    }));
                    watch.lingering.insert(key);
                }
            }
        }
        watch.swept_at = now;
        host_commands
    }

    fn troubles(&self, now: Seconds) -> Vec<(LeaseId, Trouble)> {
        let (ledger, runner) = (self.ledger(), &self.leasing.runner);
        let leases = ledger.leases();
        let undelivered = leases
            .host_commands()
            .values()
            .filter(|it| it.action == HostAction::Start && runner.unreachable.contains_key(&it.host));
        let undelivered: BTreeMap<_, _> =
            undelivered.map(|host_command| (&host_command.instance, host_command.host)).collect();
        let trouble = |plan: &Lease| {
            // A carryover was cut short.
            let Some(lease_record) = leases.id_of(plan.id).and_then(|id| leases.get(id)) else {
                return Some(Trouble::Lost(Failure::VmFailed));
            };
            let is_running = plan.current_run().is_some_and(|run| run.stage == Stage::Running);
            let unreached =
                || lease_record.status.instances.iter().find_map(|id| undelivered.get(id).copied());
            let notice_from = now + Seconds::from(self.leasing.settings.notice_time);
            let ending =
                plan.planned_stop().filter(|&stop| is_running && (now + 1..=notice_from).contains(&stop));
            let is_new = |stop: &Seconds| lease_record.status.warned_of != Some(*stop);
            (runner.unopened.contains(&lease_record.spec.id).then_some(Trouble::Unopened))
                .or_else(|| {
                    lease_record.unbuilt_on.or_else(unreached).filter(|_| is_running).map(Trouble::Unbuilt)
                })
                .or_else(|| trouble_with_guests(ledger, lease_record, plan))
                .or_else(|| ending.filter(is_new).map(Trouble::Ending))
                .or_else(|| trouble_with_hosts(ledger, lease_record, plan))
        };
        let live = leases.calendar().leases().filter(|plan| plan.ended.is_none());
        live.filter_map(|plan| Some((plan.id, trouble(plan)?))).collect()
    }
}
