//! The zone's leases: the calendar, whose each lease is, and the casts that are yet to be confirmed.

mod clock;
mod groups;
mod legacy;
mod revision;
mod share;
mod tenancy;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use clock::{ClockCensus, ClockOp, LONG_JUMP_S, TOLERANCE_S, TimeAt, Witness, ZoneClock};
pub use groups::{GroupRule, Members, count_on};
pub use legacy::Legacy;
pub use revision::{News, Receipt, Revision};
pub(super) use share::LeasedShare;
pub use share::{amounts, host_id, host_number, type_name};
pub use tenancy::{Contract, Deed, Errand, Grace, Launch, Standing, Tenancy};

use super::calendar::{Calendar, Lease, Stage};
use super::groups::Groups;
use super::{Guest, Host, HostId, Ledger, Peers, Position, Usage};
use crate::model::lease::LeaseId;
use crate::model::{Group, Name};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Leases {
    calendar: Calendar,
    /// By the id that callers know, with some that have ended.
    tenancies: BTreeMap<Name, Tenancy>,
    /// Each has a position of its own, by which a node tells the newer of two casts.
    errands: BTreeMap<Position, Errand>,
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
        self.tenancies.values().any(|tenancy| !tenancy.has_ended() || tenancy.standing.grace.is_some())
    }

    pub fn revised_at(&self) -> Position {
        self.revised_at
    }

    pub fn get(&self, id: &str) -> Option<&Tenancy> {
        self.tenancies.get(id)
    }

    /// The id of the lease that the calendar knows by this number.
    pub fn id_of(&self, number: LeaseId) -> Option<&Name> {
        self.ids.get(&number)
    }

    pub fn all(&self) -> &BTreeMap<Name, Tenancy> {
        &self.tenancies
    }

    /// Those that have not ended.
    pub fn live(&self) -> impl Iterator<Item = (&Name, &Tenancy)> {
        self.tenancies.iter().filter(|(_, tenancy)| !tenancy.has_ended())
    }

    pub fn plan_of(&self, tenancy: &Tenancy) -> Option<&Lease> {
        self.calendar.lease(tenancy.standing.number)
    }

    pub fn errands(&self) -> &BTreeMap<Position, Errand> {
        &self.errands
    }

    pub(super) fn booked(&self, group: &str) -> Option<&Peers> {
        self.booked.peers(group)
    }

    pub(super) fn tick_off(&mut self, errands: &[Position]) {
        errands.iter().for_each(|position| _ = self.errands.remove(position));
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

    /// For a worker to plan on. It must leave the records as it found them.
    pub fn calendar_mut(&mut self) -> &mut Calendar {
        &mut self.leases.calendar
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
            let tenancy =
                self.leases.get(id).filter(|it| it.standing.instances.iter().any(|own| **own == *instance));
            let run = tenancy.and_then(|tenancy| self.leases.plan_of(tenancy)?.current_run());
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
        let tenancy = self.leases.tenancies.get_mut(&id);
        if let Some(tenancy) = tenancy.filter(|it| it.standing.instances.iter().any(|own| **own == *instance))
        {
            tenancy.unbuilt_on.get_or_insert(host);
        }
    }

    /// Works out what a snapshot leaves out. False if the leases name a host that there is not.
    pub(super) fn index_leases(&mut self) -> bool {
        let (count, leases) = (self.hosts().len(), &mut self.leases);
        let named = leases.tenancies.values_mut().flat_map(Tenancy::hosts_mut);
        let are_known = named
            .chain(leases.errands.values_mut().flat_map(Errand::hosts_mut))
            .all(|host| host.index() < count);
        if !are_known || !self.leases.calendar.leases().all(|lease| self.knows_hosts_of(lease)) {
            return false;
        }
        std::mem::take(&mut self.leases.tenancies)
            .into_values()
            .for_each(|tenancy| self.put_tenancy(tenancy));
        self.recount_peaks((0..count).map(HostId::from_index).collect());
        true
    }

    fn knows_hosts_of(&self, lease: &Lease) -> bool {
        lease.named_hosts().all(|host| (host as usize) < self.hosts().len())
    }

    /// Enters a lease, and all that follows from it and from its plan.
    fn put_tenancy(&mut self, tenancy: Tenancy) {
        let id = tenancy.contract.id.clone();
        self.take_tenancy(&id);
        if let Some((project, usage)) = tenancy.usage() {
            self.adjust_usage(project, usage, Usage::plus);
        }
        let leases = &mut self.leases;
        if let Some((group, plan)) = tenancy.group().zip(leases.plan_of(&tenancy)) {
            let seats = seats_to_come(plan);
            seats.counts().for_each(|(host, count)| leases.booked.count(group, host, count));
            leases.seats.insert(id.clone(), seats);
        }
        leases.ids.insert(tenancy.standing.number, id.clone());
        leases.tenancies.insert(id, tenancy);
    }

    /// Undoes [`Self::put_tenancy`].
    fn take_tenancy(&mut self, id: &str) -> Option<Tenancy> {
        let leases = &mut self.leases;
        let tenancy = leases.tenancies.remove(id)?;
        leases.ids.remove(&tenancy.standing.number);
        if let Some((group, seats)) = tenancy.group().zip(leases.seats.remove(id)) {
            seats.counts().for_each(|(host, count)| leases.booked.count(group, host, -count));
        }
        if let Some((project, usage)) = tenancy.usage() {
            self.adjust_usage(project, usage, Usage::beyond);
        }
        Some(tenancy)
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
