//! Lets a lease's booking follow an instance that an operator moves or evacuates.
//!
//! From the claim on, the instance is booked at both ends, for the runs that it would have spent on its
//! source. Once the move has ended, it is booked only where it is.

use std::sync::Arc;

use foldhash::HashMap;

use super::{LeaseRecord, Leases, host_id, host_number, type_name};
use crate::ledger::calendar::{Close, Lease, PendingWork, Run, Stage};
use crate::ledger::fleet::Fleet;
use crate::ledger::{HostId, Position};
use crate::model::lease::HostNumber;
use crate::model::{Name, Resources};

impl Leases {
    /// A copy of the zone has no leases, and leaves this question to the worker.
    pub fn may_move(&self, lease_id: &str, instance: &str) -> bool {
        self.get(lease_id).is_none() || self.has_room_to_run(lease_id, instance)
    }

    /// The most that is reserved on each of these hosts while an instance that moved there would run, apart
    /// from its own booking.
    pub fn peaks_beside(
        &self,
        lease_id: &str,
        instance: &str,
        hosts: impl IntoIterator<Item = HostId>,
    ) -> HashMap<HostId, Resources> {
        let Some((record, plan, vm)) = self.seat_of(lease_id, instance) else { return HashMap::default() };
        let (runs, resources) = (&plan.runs[..runs_in_place(plan, vm)], self.leased_resources());
        let peak_on = |host| {
            let mut peak = Resources::default();
            for resource in &resources {
                let of_run = |run: &Run| {
                    let is_its_seat = run.seating.hosts[vm] == host_number(host);
                    let own = if is_its_seat { record.spec.request.size.amount(resource) } else { 0 };
                    self.calendar.table().peak(host_number(host), &type_name(resource), &run.window()) - own
                };
                peak.set(resource, runs.iter().map(of_run).max().unwrap_or(0));
            }
            (host, peak)
        };
        hosts.into_iter().map(peak_on).collect()
    }

    /// Whether a run that has not begun has room on a host.
    pub fn is_booked_ahead(&self, host: HostId) -> bool {
        self.booked_ahead.contains(&host)
            || self.calendar.table().is_booked_after(host_number(host), self.calendar.now())
    }

    /// For a copy of the zone that has no calendar.
    pub(in crate::ledger) fn restore_booked_ahead(&mut self, host: HostId) {
        self.booked_ahead.insert(host);
    }

    /// The instances that operators are moving, each after its lease.
    pub(in crate::ledger) fn moving(&self) -> impl Iterator<Item = (&Name, &Name)> {
        let records = self.with_moves.iter().filter_map(|id| self.get(id));
        records.flat_map(|record| record.moving.keys().map(|instance| (&record.spec.id, instance)))
    }

    pub(in crate::ledger) fn begin_move(
        &mut self,
        lease_id: &str,
        instance: &Name,
        to: HostId,
        fleet: &mut Fleet,
        position: Position,
    ) {
        let Some((record, plan, vm)) = self.seat_of(lease_id, instance) else { return };
        let (mut record, mut plan, count) = (record.clone(), plan.clone(), runs_in_place(plan, vm));
        record.moving.insert(instance.clone(), false);
        for run in plan.runs[..count].iter_mut().filter(|run| run.seating.hosts[vm] != host_number(to)) {
            run.seating.spares.push((vm as u32, host_number(to)));
        }
        self.rebook(record, plan, fleet, position);
    }

    /// Returns whether an operator is moving the instance.
    pub(in crate::ledger) fn note_suspension(&mut self, lease_id: &str, instance: &str) -> bool {
        let moving = self.lease_records.get_mut(lease_id).and_then(|record| record.moving.get_mut(instance));
        moving.map(|was_suspended| *was_suspended = true).is_some()
    }

    /// Books the instance only on its `home`, or where it was if it has none. Returns whether its lease
    /// suspended it on the way.
    pub(in crate::ledger) fn end_move(
        &mut self,
        lease_id: &str,
        instance: &str,
        home: Option<HostId>,
        fleet: &mut Fleet,
        position: Position,
    ) -> bool {
        let Some(mut record) = self.get(lease_id).cloned() else { return false };
        let was_suspended = record.moving.remove(instance) == Some(true);
        let spared = record.status.grace.iter_mut().flat_map(|grace| &mut grace.guests);
        spared.filter(|(id, _)| **id == *instance).for_each(|(_, host)| *host = home.unwrap_or(*host));
        match self.seat_of(lease_id, instance) {
            Some((_, plan, vm)) => {
                let mut plan = plan.clone();
                if let Some(home) = home {
                    reseat(&mut plan, vm, host_number(home));
                }
                plan.runs.iter_mut().for_each(|run| run.seating.spares.retain(|&(it, _)| it as usize != vm));
                self.calendar.set_pending_work(PendingWork::Replan);
                self.rebook(record, plan, fleet, position);
            }
            None => {
                self.revised_at = position;
                self.insert(record);
            }
        }
        was_suspended
    }

    /// The lease of an instance that exists, its plan, and the instance's number in that.
    fn seat_of(&self, lease_id: &str, instance: &str) -> Option<(&LeaseRecord, &Lease, usize)> {
        let record = self.get(lease_id)?;
        let (plan, vm) =
            (self.plan_of(record)?, record.status.instances.iter().position(|id| **id == *instance)?);
        (vm < plan.hosts()?.len()).then_some((record, plan, vm))
    }

    /// A revision that was planned before this is lost.
    fn rebook(&mut self, record: LeaseRecord, plan: Lease, fleet: &mut Fleet, position: Position) {
        let old = self.calendar.lease(plan.id).into_iter().flat_map(Lease::named_hosts);
        let mut hosts: Vec<_> = old.chain(plan.named_hosts()).map(host_id).collect();
        hosts.sort_unstable();
        hosts.dedup();
        self.calendar.put_lease(plan, self.calendar.now());
        self.copy_peaks(hosts, fleet);
        self.revised_at = position;
        self.insert(record);
    }
}

/// How many of a lease's next runs find a VM where it is now, without a migration or a new start.
fn runs_in_place(plan: &Lease, vm: usize) -> usize {
    let stays = |pair: &&[Run]| {
        pair[0].close == Close::Suspend
            && pair[1].migrations.is_empty()
            && pair[1].seating.hosts[vm] == pair[0].seating.hosts[vm]
    };
    plan.runs.len().min(1 + plan.runs.windows(2).take_while(stays).count())
}

/// A run that has not begun, and has no room on the new host, is dropped and will be planned again.
fn reseat(plan: &mut Lease, vm: usize, home: HostNumber) {
    if plan.hosts().is_some_and(|hosts| hosts[vm] == home) {
        return;
    }
    if let Some(parked) = &mut plan.parked {
        Arc::make_mut(&mut parked.hosts)[vm] = home;
    }
    for index in 0..plan.runs.len() {
        let run = &mut plan.runs[index];
        if run.stage == Stage::Planned && !run.seating.spares.contains(&(vm as u32, home)) {
            return plan.runs.truncate(index);
        }
        Arc::make_mut(&mut run.seating.hosts)[vm] = home;
        if run.close == Close::Kill {
            return;
        }
    }
}
