//! The zone's leases: the calendar, whose each lease is, and the casts that are yet to be confirmed.

mod carried_leases;
mod clock;
mod groups;
mod lease_record;
mod lost;
mod merge;
mod moves;
mod reserved;
mod revision;
mod usage;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use carried_leases::CarriedLeases;
pub use clock::{ClockCensus, ClockOp, ClockOwner, LONG_JUMP_S, TOLERANCE_S, TimeAt, ZoneClock};
pub use groups::{GroupRule, Members, count_on};
pub use lease_record::{Grace, HostAction, HostCommand, Launch, LeaseRecord, LeaseSpec, LeaseStatus};
pub use lost::ListedGuest;
pub use merge::Conflict;
pub use reserved::{amounts, host_id, host_number, peak_within, type_name};
pub use revision::{LeaseEvent, Receipt, Revision};

use super::calendar::{Calendar, Lease, Stage};
use super::fleet::{Fleet, Groups};
use super::{HostId, Peers, Position, Tick};
use crate::model::lease::{LeaseId, Seconds};
use crate::model::{GroupKey, Name, is_default};
use usage::ProjectLeases;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Leases {
    calendar: Calendar,
    /// By the id that callers know, with some that have ended.
    #[serde(rename = "tenancies")]
    lease_records: BTreeMap<Name, LeaseRecord>,
    /// Each has a position of its own, by which a node tells the newer of two casts.
    #[serde(rename = "errands")]
    host_commands: BTreeMap<Position, HostCommand>,
    revised_at: Position,
    #[serde(default)]
    clock: ZoneClock,
    /// A spot instance that was evicted at the last tick would have left by this time.
    #[serde(default, skip_serializing_if = "is_default")]
    soon: Seconds,
    /// The guests that each host last listed as some lease's.
    #[serde(default, skip_serializing_if = "is_default")]
    listed: BTreeMap<HostId, Vec<ListedGuest>>,
    #[serde(skip)]
    ids: BTreeMap<LeaseId, Name>,
    /// The members of server groups that are planned, and are no guests yet.
    #[serde(skip)]
    planned_members: Groups,
    /// What each lease adds to `planned_members`.
    #[serde(skip)]
    members_by_lease: BTreeMap<Name, Peers>,
    /// The hosts on which anything is reserved.
    #[serde(skip)]
    reserved: BTreeSet<HostId>,
    #[serde(skip)]
    by_project: BTreeMap<Name, ProjectLeases>,
    /// The leases of which an operator is moving an instance.
    #[serde(skip)]
    with_moves: BTreeSet<Name>,
    /// Stands in for the calendar, in a copy of the zone.
    #[serde(skip)]
    booked_ahead: BTreeSet<HostId>,
}

impl Leases {
    pub fn calendar(&self) -> &Calendar {
        &self.calendar
    }

    pub fn clock(&self) -> &ZoneClock {
        &self.clock
    }

    /// Whether any lease would suffer from a wrong time.
    pub fn depend_on_time(&self) -> bool {
        self.lease_records.values().any(|record| !record.has_ended() || record.status.grace.is_some())
    }

    pub fn revised_at(&self) -> Position {
        self.revised_at
    }

    pub fn get(&self, id: &str) -> Option<&LeaseRecord> {
        self.lease_records.get(id)
    }

    /// The id of the lease that the calendar knows by this number.
    pub fn id_of(&self, number: LeaseId) -> Option<&Name> {
        self.ids.get(&number)
    }

    pub fn all(&self) -> &BTreeMap<Name, LeaseRecord> {
        &self.lease_records
    }

    /// Those that have not ended.
    pub fn live(&self) -> impl Iterator<Item = (&Name, &LeaseRecord)> {
        self.lease_records.iter().filter(|(_, record)| !record.has_ended())
    }

    pub fn plan_of(&self, record: &LeaseRecord) -> Option<&Lease> {
        self.calendar.lease(record.status.number)
    }

    pub fn host_commands(&self) -> &BTreeMap<Position, HostCommand> {
        &self.host_commands
    }

    pub(super) fn planned_members(&self, group: &GroupKey) -> Peers {
        self.planned_members.peers(group)
    }

    pub(super) fn forget_commands(&mut self, host_commands: &[Position]) {
        host_commands.iter().for_each(|position| _ = self.host_commands.remove(position));
    }

    pub fn reserved_hosts(&self) -> impl Iterator<Item = HostId> + '_ {
        self.reserved.iter().copied()
    }

    pub(super) fn swap_calendar(&mut self, calendar: Calendar) -> Calendar {
        std::mem::replace(&mut self.calendar, calendar)
    }

    /// Whether an instance is one of a lease's present ones, and has room reserved to run in now.
    pub(super) fn has_room_to_run(&self, id: &str, instance: &str) -> bool {
        let record = self.get(id).filter(|record| record.has_instance(instance));
        record
            .and_then(|record| self.plan_of(record)?.current_run())
            .is_some_and(|run| run.stage != Stage::Closing)
    }

    /// Whether a lease's present run still goes on at a tick.
    pub fn still_runs_at(&self, id: &str, tick: Tick) -> bool {
        let run = self.get(id).and_then(|record| self.plan_of(record)?.current_run());
        run.is_some_and(|run| self.zone_time(tick).is_none_or(|time| time < run.stop))
    }

    /// Notes that a host could not build one of a lease's instances.
    pub(super) fn note_unbuilt(&mut self, id: &str, instance: &str, host: HostId) {
        if let Some(record) = self.lease_records.get_mut(id).filter(|record| record.has_instance(instance)) {
            record.unbuilt_on.get_or_insert(host);
        }
    }

    /// Works out what a snapshot leaves out. Returns false if the leases name a host that the fleet lacks.
    pub(super) fn index(&mut self, fleet: &mut Fleet) -> bool {
        let of_records = self.lease_records.values_mut().flat_map(LeaseRecord::hosts_mut);
        let of_commands = self.host_commands.values_mut().flat_map(HostCommand::hosts_mut);
        if !of_records.chain(of_commands).all(|host| fleet.has(*host))
            || !self.listed.keys().all(|host| fleet.has(*host))
            || !self.calendar.leases().flat_map(Lease::named_hosts).all(|host| fleet.has(host_id(host)))
        {
            return false;
        }
        std::mem::take(&mut self.lease_records).into_values().for_each(|record| self.insert(record));
        self.copy_peaks(fleet.ids(), fleet);
        self.complete_specs(fleet);
        true
    }

    /// A snapshot of format 1 has only part of a guest's spec, though its lease has the whole.
    fn complete_specs(&self, fleet: &mut Fleet) {
        let partial = fleet.guests().filter(|(_, guest)| guest.spec.as_ref().is_some_and(|it| !it.is_whole));
        let completed: Vec<_> = partial
            .filter_map(|(host, guest)| {
                Some((host, guest.id.clone(), self.get(guest.lease_id()?)?.spec.spec()))
            })
            .collect();
        for (host, id, spec) in completed {
            fleet.edit_guest(host, &id, |guest| guest.spec = Some(spec.into()));
        }
    }

    /// Enters a lease, and all that follows from it and from its plan.
    fn insert(&mut self, record: LeaseRecord) {
        let id = record.spec.id.clone();
        self.remove(&id);
        self.count_usage(&record);
        if !record.moving.is_empty() {
            self.with_moves.insert(id.clone());
        }
        if let Some((group, plan)) = record.group().zip(self.plan_of(&record)) {
            let members = members_to_come(plan);
            members.counts().for_each(|(host, count)| self.planned_members.count(&group, host, count));
            self.members_by_lease.insert(id.clone(), members);
        }
        self.ids.insert(record.status.number, id.clone());
        self.lease_records.insert(id, record);
    }

    /// Undoes [`Self::insert`].
    pub(super) fn remove(&mut self, id: &str) -> Option<LeaseRecord> {
        let record = self.lease_records.remove(id)?;
        self.ids.remove(&record.status.number);
        if let Some((group, members)) = record.group().zip(self.members_by_lease.remove(id)) {
            members.counts().for_each(|(host, count)| self.planned_members.count(&group, host, -count));
        }
        self.uncount_usage(&record);
        self.with_moves.remove(id);
        Some(record)
    }
}

/// By how many a lease's instances on each host will at some time exceed those that are there now.
fn members_to_come(plan: &Lease) -> Peers {
    let mut members = Peers::default();
    for run in &plan.runs {
        let mut more = Peers::default();
        run.seating.hosts.iter().for_each(|&host| more.add(host_id(host), 1));
        plan.hosts().into_iter().flat_map(|hosts| hosts.iter()).for_each(|&host| more.add(host_id(host), -1));
        for (host, count) in more.counts() {
            if count > members.on(host) {
                members.add(host, count - members.on(host));
            }
        }
    }
    members
}
