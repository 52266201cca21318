//! Finds what the leader must do about the leases: what is due, and what hosts do that was not planned.

use std::collections::{BTreeMap, BTreeSet};

use super::LeaseSettings;
use super::caster::Caster;
use super::faults::{Fault, fault_of_guests, fault_of_hosts};
use super::lost;
use super::transaction::Transaction;
use crate::ledger::calendar::{Lease, Stage};
use crate::ledger::leases::{Grace, HostAction, HostCommand, TOLERANCE_S};
use crate::ledger::{Guest, HostId, Ledger, Position};
use crate::model::lease::{Failure, LeaseId, Seconds};
use crate::model::{Name, Resource};
use crate::plan::ClusterView;

/// How long a host may count what it should have let go, before something is done about it.
const SETTLE_S: Seconds = 10;

/// What the leader remembers from one look to the next.
#[derive(Debug, Default)]
pub struct Monitor {
    looked_at: Option<Seconds>,
    /// The ledger on which the queue was last tried.
    queue_tried_at: Position,
    swept_at: Seconds,
    /// The guests that should have been gone at the last sweep.
    lingering: BTreeSet<(HostId, Name)>,
    /// Since when each host has had less room than is booked on it.
    short_since: BTreeMap<HostId, Seconds>,
}

/// What one look has found to do, besides the transitions that are due.
pub struct Work {
    stops: Vec<HostCommand>,
    past_grace: Vec<LeaseId>,
    faults: Vec<(LeaseId, Fault)>,
    has_new_room: bool,
}

impl Work {
    pub fn carry_out(self, transaction: &mut Transaction) {
        transaction.revision.host_commands = self.stops;
        self.past_grace.into_iter().for_each(|number| transaction.end_grace(number));
        self.faults.into_iter().for_each(|(number, fault)| transaction.deal_with(number, fault));
        if self.has_new_room {
            transaction.use_new_room();
        }
        transaction.act(|moment| moment.advance());
    }
}

impl Monitor {
    /// Whether this is the first look in this second. After a jump back, the times noted so far are dropped.
    pub fn begins_second(&mut self, now: Seconds) -> bool {
        if self.swept_at - now > TOLERANCE_S {
            *self = Self::default();
        }
        self.looked_at.replace(now) != Some(now)
    }

    /// What a lost revision would have done is still to do.
    pub fn look_again(&mut self) {
        (self.looked_at, self.queue_tried_at) = (None, 0);
    }

    /// The hosts that have shrunk, or may soon count as such.
    pub fn short_hosts(&self) -> impl Iterator<Item = HostId> {
        self.short_since.keys().copied()
    }

    pub fn has_shrunk(&self, host: HostId, now: Seconds) -> bool {
        self.short_since.get(&host).is_some_and(|since| now - since >= SETTLE_S)
    }

    pub fn find_work(
        &mut self,
        now: Seconds,
        view: ClusterView,
        settings: &LeaseSettings,
        caster: &Caster,
    ) -> Option<Work> {
        let (ledger, calendar) = (view.ledger(), view.ledger().leases().calendar());
        self.note_short_hosts(now, view);
        let has_waiters = calendar.queue_length() + calendar.booked().len() > 0;
        let work = Work {
            stops: self.sweep(now, ledger, settings),
            past_grace: past_grace(ledger, settings),
            faults: faults(now, view, settings, caster, self.swept_at == now),
            has_new_room: has_waiters && !ledger.has_no_new_room_since(self.queue_tried_at),
        };
        let is_due = calendar.next_event().is_some_and(|at| at <= now)
            || ledger.leases().lost_extensions().next().is_some();
        let has_shrunk = self.short_since.keys().any(|&host| self.has_shrunk(host, now));
        let is_sound = work.stops.is_empty() && work.past_grace.is_empty() && work.faults.is_empty();
        if is_sound && !is_due && !has_shrunk && !work.has_new_room {
            return None;
        }
        self.queue_tried_at = ledger.position();
        Some(work)
    }

    fn note_short_hosts(&mut self, now: Seconds, view: ClusterView) {
        let is_short = |&id: &HostId| {
            let host = view.ledger().host(id);
            let Some(booked) = host.reserved().filter(|_| !host.closed) else { return false };
            let resources: Vec<Resource> = booked.resources().collect();
            let mut rooms = resources.iter().zip(view.leasable(id, &resources));
            rooms.any(|(resource, room)| room.is_some_and(|room| room < booked.amount(resource)))
        };
        let short = view.ledger().leases().reserved_hosts().filter(is_short);
        self.short_since = short.map(|id| (id, self.short_since.get(&id).copied().unwrap_or(now))).collect();
    }

    /// Stops again the guests that have outlived their leases: a host may lose its queue, or come back
    /// after it was declared down.
    fn sweep(&mut self, now: Seconds, ledger: &Ledger, settings: &LeaseSettings) -> Vec<HostCommand> {
        if now - self.swept_at < SETTLE_S {
            return Vec::new();
        }
        self.swept_at = now;
        let lingered_before = std::mem::take(&mut self.lingering);
        let commanded: BTreeSet<_> =
            ledger.leases().host_commands().values().map(|it| &it.instance).collect();
        let mut stops = lost::overdue(now, ledger, settings);
        for host in ledger.known_ids() {
            for guest in ledger.host(host).guests() {
                let Some(lease_id) = outlived_lease(guest, ledger).cloned() else { continue };
                stops.push(HostCommand {
                    lease_id,
                    instance: guest.id.clone(),
                    host,
                    action: HostAction::Stop,
                });
            }
        }
        stops.retain(|stop| !ledger.host(stop.host).silent && !commanded.contains(&stop.instance));
        self.lingering = stops.iter().map(|stop| (stop.host, stop.instance.clone())).collect();
        stops.retain(|stop| lingered_before.contains(&(stop.host, stop.instance.clone())));
        for HostCommand { lease_id, instance, action, .. } in &stops {
            tracing::warn!(
                lease = &**lease_id,
                instance = &**instance,
                ?action,
                "a guest has outlived its lease"
            );
        }
        stops
    }
}

fn outlived_lease<'a>(guest: &'a Guest, ledger: &Ledger) -> Option<&'a Name> {
    let lease_id = guest.spec.as_ref()?.lease_id.as_ref()?;
    let Some(record) = ledger.leases().get(lease_id) else {
        // An adopted guest of an unknown lease ends by what its host was told.
        return guest.claim.is_some().then_some(lease_id);
    };
    let has_instances = ledger.leases().plan_of(record).is_some_and(|plan| plan.hosts().is_some());
    let is_current = has_instances && record.status.instances.contains(&guest.id);
    (!is_current && !record.status.spares(&guest.id)).then_some(lease_id)
}

fn past_grace(ledger: &Ledger, settings: &LeaseSettings) -> Vec<LeaseId> {
    let is_over = |grace: &Grace| ledger.tick().saturating_sub(grace.since) >= settings.grace_time;
    let statuses = ledger.leases().all().values().map(|record| &record.status);
    statuses.filter(|status| status.grace.as_ref().is_some_and(is_over)).map(|status| status.number).collect()
}

fn faults(
    now: Seconds,
    view: ClusterView,
    settings: &LeaseSettings,
    caster: &Caster,
    is_sweep: bool,
) -> Vec<(LeaseId, Fault)> {
    let (ledger, leases) = (view.ledger(), view.ledger().leases());
    let starts = leases.host_commands().values().filter(|command| command.action == HostAction::Start);
    let undelivered: BTreeMap<_, _> = starts
        .filter(|start| caster.cannot_reach(start.host))
        .map(|start| (&start.instance, start.host))
        .collect();
    let notice = now + 1..=now + Seconds::from(settings.notice_time);
    let fault = |plan: &Lease| {
        let Some(record) = leases.id_of(plan.id).and_then(|id| leases.get(id)) else {
            // Only a part of the lease came over from the last epoch.
            return Some(Fault::Lost(Failure::VmFailed));
        };
        if caster.cannot_open(&record.spec.id) {
            return Some(Fault::Unopened);
        }
        let is_running = plan.current_run().is_some_and(|run| run.stage == Stage::Running);
        let unreached = || record.status.instances.iter().find_map(|id| undelivered.get(id).copied());
        if is_running && let Some(host) = record.unbuilt_on.or_else(unreached) {
            return Some(Fault::Unbuilt(host));
        }
        let needs_notice =
            |stop: &Seconds| is_running && notice.contains(stop) && record.status.warned_of != Some(*stop);
        let ending = plan.planned_stop().filter(needs_notice).map(Fault::Ending);
        // Its booking stays on the dead host until the evacuee has another.
        let awaits_host = |id: &Name| ledger.is_evacuating(id) && ledger.view().homes(id).next().is_none();
        if is_running && record.status.instances.iter().any(awaits_host) {
            return ending;
        }
        fault_of_guests(ledger, record, plan)
            .or(ending)
            .or_else(|| fault_of_hosts(view, record, plan, is_sweep || plan.is_due_to_begin(now)))
    };
    let live = leases.calendar().leases().filter(|plan| plan.ended.is_none());
    live.filter_map(|plan| Some((plan.id, fault(plan)?))).collect()
}
