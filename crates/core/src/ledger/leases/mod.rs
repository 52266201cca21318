//! The zone's leases: the calendar, whose each lease is, and the casts that are yet to be confirmed.

mod carried_leases;
mod clock;
mod groups;
mod lease_record;
mod revision;
mod share;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use carried_leases::CarriedLeases;
pub use clock::{ClockCensus, ClockOp, LONG_JUMP_S, TOLERANCE_S, TimeAt, Witness, ZoneClock};
pub use groups::{GroupRule, Members, count_on};
pub use lease_record::{Grace, HostAction, HostCommand, Launch, LeaseRecord, LeaseSpec, LeaseStatus};
pub use revision::{LeaseEvent, Receipt, Revision};
pub(super) use share::LeasedShare;
pub use share::{amounts, host_id, host_number, type_name};

use super::calendar::{Calendar, Lease, Mark, Stage};
use super::groups::Groups;
use super::{Guest, Host, HostId, Ledger, Peers, Position, Usage};
use crate::model::lease::LeaseId;
use crate::model::{Group, Name};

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
    #[serde(skip)]
    ids: BTreeMap<LeaseId, Name>,
    /// The members of server groups that are planned, and are no guests yet.
    #[serde(skip)]
    booked: Groups,
    /// What each lease adds to `booked`.
    #[serde(skip)]
    seats: BTreeMap<Name, Peers>,
    /// The hosts on which anything is reserved.
    #[serde(skip)]
    reserved: BTreeSet<HostId>,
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
        self.lease_records
            .values()
            .any(|lease_record| !lease_record.has_ended() || lease_record.status.grace.is_some())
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
        self.lease_records.iter().filter(|(_, lease_record)| !lease_record.has_ended())
    }

    pub fn plan_of(&self, lease_record: &LeaseRecord) -> Option<&Lease> {
        self.calendar.lease(lease_record.status.number)
    }

    pub fn host_commands(&self) -> &BTreeMap<Position, HostCommand> {
        &self.host_commands
    }

    pub(super) fn booked(&self, group: &str) -> Option<&Peers> {
        self.booked.peers(group)
    }

    pub(super) fn tick_off(&mut self, host_commands: &[Position]) {
        host_commands.iter().for_each(|position| _ = self.host_commands.remove(position));
    }
}

impl Host {
    /// Whether no run of a lease may be planned on it.
    pub fn is_unfit_for_leases(&self) -> bool {
        self.silent || self.is_disabled() || self.profile.forced_down
    }
}

impl Ledger {
    pub fn leases(&self) -> &Leases {
        &self.leases
    }

    /// Lends the calendar out to plan on, and rolls back whatever `work` changes.
    /// The ledger that `work` sees has an empty calendar meanwhile.
    pub fn with_trial_calendar<T>(&mut self, work: impl FnOnce(&Ledger, &mut Calendar, &Mark) -> T) -> T {
        let mut calendar = std::mem::take(&mut self.leases.calendar);
        let mark = calendar.mark();
        let result = work(self, &mut calendar, &mark);
        calendar.roll_back(mark);
        self.leases.calendar = calendar;
        result
    }

    pub fn reserved_hosts(&self) -> impl Iterator<Item = HostId> + '_ {
        self.leases.reserved.iter().copied()
    }

    /// The lease that started an instance.
    pub fn lease_of(&self, instance: &str) -> Option<&Name> {
        self.guests_named(instance).find_map(|(_, guest)| guest.lease_id())
    }

    /// Whether an instance is a lease's, and has no room reserved to run in now.
    pub fn is_dormant(&self, instance: &str) -> bool {
        self.lease_of(instance).is_some_and(|id| {
            let lease_record =
                self.leases.get(id).filter(|it| it.status.instances.iter().any(|own| **own == *instance));
            let run = lease_record.and_then(|lease_record| self.leases.plan_of(lease_record)?.current_run());
            run.is_none_or(|run| run.stage == Stage::Closing)
        })
    }

    /// The members of a server group that no lease started.
    pub fn plain_peers(&self, group: &str) -> Peers {
        let mut peers = self.groups.peers(group).cloned().unwrap_or_default();
        for host in peers.hosts().collect::<Vec<_>>() {
            let is_leased =
                |guest: &&Guest| guest.lease_id().and(guest.group()).is_some_and(|id| **id == *group);
            peers.add(host, -(self.host(host).guests().iter().filter(is_leased).count() as i64));
        }
        peers
    }

    /// The members that a lease must reckon with at any time: the plain ones, and those that it lists.
    pub fn peers_of_leases(&self, group: &Group) -> Peers {
        let mut peers = self.plain_peers(&group.id);
        for member in &group.members {
            let homes = self.fleet.homes(member).iter().copied();
            let is_uncounted =
                |&host: &HostId| self.host(host).guest(member).and_then(Guest::group) != Some(&group.id);
            homes.filter(is_uncounted).for_each(|host| peers.add(host, 1));
        }
        peers
    }

    /// Notes that a guest, if it is a lease's, could not be built.
    pub(super) fn note_unbuilt(&mut self, host: HostId, instance: &str) {
        let Some(id) = self.host(host).guest(instance).and_then(Guest::lease_id).cloned() else { return };
        let lease_record = self.leases.lease_records.get_mut(&id);
        if let Some(lease_record) =
            lease_record.filter(|it| it.status.instances.iter().any(|own| **own == *instance))
        {
            lease_record.unbuilt_on.get_or_insert(host);
        }
    }

    /// Works out what a snapshot leaves out. False if the leases name a host that there is not.
    pub(super) fn index_leases(&mut self) -> bool {
        let (count, leases) = (self.hosts().len(), &mut self.leases);
        let named = leases.lease_records.values_mut().flat_map(LeaseRecord::hosts_mut);
        let are_known = named
            .chain(leases.host_commands.values_mut().flat_map(HostCommand::hosts_mut))
            .all(|host| host.index() < count);
        if !are_known || !self.leases.calendar.leases().all(|lease| self.knows_hosts_of(lease)) {
            return false;
        }
        std::mem::take(&mut self.leases.lease_records)
            .into_values()
            .for_each(|lease_record| self.put_lease_record(lease_record));
        self.recount_peaks((0..count).map(HostId::from_index).collect());
        true
    }

    fn knows_hosts_of(&self, lease: &Lease) -> bool {
        lease.named_hosts().all(|host| (host as usize) < self.hosts().len())
    }

    /// Enters a lease, and all that follows from it and from its plan.
    fn put_lease_record(&mut self, lease_record: LeaseRecord) {
        let id = lease_record.spec.id.clone();
        self.take_lease_record(&id);
        if let Some((project, usage)) = lease_record.usage() {
            self.adjust_usage(project, usage, Usage::plus);
        }
        let leases = &mut self.leases;
        if let Some((group, plan)) = lease_record.group().zip(leases.plan_of(&lease_record)) {
            let seats = seats_to_come(plan);
            seats.counts().for_each(|(host, count)| leases.booked.count(group, host, count));
            leases.seats.insert(id.clone(), seats);
        }
        leases.ids.insert(lease_record.status.number, id.clone());
        leases.lease_records.insert(id, lease_record);
    }

    /// Undoes [`Self::put_lease_record`].
    fn take_lease_record(&mut self, id: &str) -> Option<LeaseRecord> {
        let leases = &mut self.leases;
        let lease_record = leases.lease_records.remove(id)?;
        leases.ids.remove(&lease_record.status.number);
        if let Some((group, seats)) = lease_record.group().zip(leases.seats.remove(id)) {
            seats.counts().for_each(|(host, count)| leases.booked.count(group, host, -count));
        }
        if let Some((project, usage)) = lease_record.usage() {
            self.adjust_usage(project, usage, Usage::beyond);
        }
        Some(lease_record)
    }
}

/// By how many a lease's instances on each host will at some time exceed those that are there now.
fn seats_to_come(plan: &Lease) -> Peers {
    let mut seats = Peers::default();
    for run in &plan.runs {
        let mut more = Peers::default();
        run.seating.hosts.iter().for_each(|&host| more.add(host_id(host), 1));
        plan.hosts().into_iter().flat_map(|hosts| hosts.iter()).for_each(|&host| more.add(host_id(host), -1));
        for (host, count) in more.counts() {
            if count > seats.on(host) {
                seats.add(host, count - seats.on(host));
            }
        }
    }
    seats
}
