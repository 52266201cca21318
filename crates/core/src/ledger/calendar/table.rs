//! The slot table: what each host has, and what is held of it over time.

use std::collections::BTreeSet;
use std::ops::Range;

use smallvec::SmallVec;

use super::demand::{Demand, Shape, Types};
use super::records::{Migration, Run, Seating};
use super::timeline::{Charge, Timeline, cell};
use crate::model::lease::{Amounts, HostNumber, MAX_AMOUNT, MAX_INSTANCES, NET_IN, NET_OUT, Seconds, Terms};

pub const ALWAYS: Range<Seconds> = Seconds::MIN..Seconds::MAX;

#[derive(Debug, Clone, Default)]
struct HostTimeline {
    capacity: Room,
    held: Timeline,
}

/// What is free in each instance of each type on one host, throughout some interval.
pub type Room = SmallVec<[i64; 6]>;

#[derive(Debug, Clone, Default)]
pub struct Table {
    types: Types,
    hosts: Vec<HostTimeline>,
    /// The sums over all hosts, by type. They refuse most attempts without a look at any host.
    site_capacity: Vec<i128>,
    site_held: Timeline,
    /// The hosts that have at some time more held than they have, since they shrank.
    overbooked: BTreeSet<HostNumber>,
}

impl Table {
    pub fn hosts(&self) -> Range<HostNumber> {
        0..self.hosts.len() as HostNumber
    }

    /// Whether any host has any capacity.
    pub fn has_capacities(&self) -> bool {
        self.site_capacity.iter().any(|&total| total > 0)
    }

    /// Whether a host has just these amounts.
    pub fn has_capacity(&self, host: HostNumber, amounts: &Amounts) -> bool {
        let own = self.hosts.get(host as usize).map_or(&[][..], |host| &host.capacity);
        let mut left = Room::from_slice(own);
        for (name, instances) in amounts {
            let columns = self.types.find(name).map_or(&[][..], |resource| self.types.columns(resource));
            for (at, amount) in instances.iter().take(MAX_INSTANCES).enumerate() {
                let found =
                    columns.get(at).and_then(|&column| left.get_mut(column)).map_or(0, std::mem::take);
                if found != (*amount).clamp(0, MAX_AMOUNT) {
                    return false;
                }
            }
        }
        left.iter().all(|&amount| amount == 0)
    }

    /// None if the terms ask for a type of resource that no host has ever had.
    pub fn demand(&self, terms: &Terms) -> Option<Demand> {
        Demand::of(terms, |name| self.types.find(name))
    }

    /// Whether some host has several instances of a type.
    pub fn is_multi_instance(&self, resource: usize) -> bool {
        let later = &self.types.columns(resource)[1..];
        later.iter().any(|&column| self.hosts.iter().any(|host| cell(&host.capacity, column) > 0))
    }

    /// What stays free on a host throughout `window`: the running minimum, instance by instance.
    pub fn room(&self, host: HostNumber, window: &Range<Seconds>) -> Room {
        let Some(host) = self.hosts.get(host as usize) else { return Room::new() };
        let mut room = Room::from_slice(&host.capacity);
        for row in host.held.rows(window) {
            for ((free, capacity), held) in room.iter_mut().zip(&host.capacity).zip(row) {
                *free = capacity.saturating_sub(*held).min(*free);
            }
        }
        room
    }

    /// In ascending order, at least all the hosts that have room for one of the VMs.
    pub fn open_hosts(&self, demand: &Demand, window: &Range<Seconds>) -> impl Iterator<Item = HostNumber> {
        // What every VM needs of the types with one instance. The mapper sees to the rest.
        let least = |resource| demand.shapes.iter().map(|shape| shape.amount(resource)).min();
        let need = |&(resource, _): &Charge| match *self.types.columns(resource) {
            [column] => Some((column, least(resource)?)),
            _ => None,
        };
        let needs: SmallVec<[Charge; 6]> = demand.total.iter().filter_map(need).collect();
        let is_open = move |HostTimeline { capacity, held }: &HostTimeline| {
            let capacity = capacity.as_slice();
            let lacks =
                |row: &[i64]| needs.iter().any(|&(at, amount)| cell(row, at) > cell(capacity, at) - amount);
            held.blocked_until(window, lacks).is_none()
        };
        (0..).zip(&self.hosts).filter(move |(_, timeline)| is_open(timeline)).map(|(host, _)| host)
    }

    /// Takes one VM out of `room`, each part from the first instance that has enough, and notes
    /// which in `instances`. If the VM does not fit, `room` stays as it was.
    pub fn take(&self, room: &mut Room, shape: &Shape, instances: &mut [u16]) -> bool {
        for (index, part) in shape.parts.iter().enumerate() {
            let columns = self.types.columns(part.resource);
            let Some(instance) = columns.iter().position(|&column| cell(room, column) >= part.amount) else {
                for (part, &instance) in shape.parts[..index].iter().zip(&*instances) {
                    room[self.types.columns(part.resource)[usize::from(instance)]] += part.amount;
                }
                return false;
            };
            room[columns[instance]] -= part.amount;
            instances[index] = instance as u16;
        }
        true
    }

    /// If the site as a whole lacks room for `demand` in `window`: a time before which no window of
    /// that length can start either.
    pub fn site_full_until(&self, demand: &Demand, window: &Range<Seconds>) -> Option<Seconds> {
        // One host's excess would hide another's room.
        if !self.overbooked.is_empty() {
            return None;
        }
        let lacks = |row: &[i64], &(resource, amount): &Charge| {
            i128::from(cell(row, resource)) + i128::from(amount) > self.site_capacity[resource]
        };
        self.site_held.blocked_until(window, |row| demand.total.iter().any(|charge| lacks(row, charge)))
    }

    /// Whether VMs that are not in the table would fit in exactly these places.
    pub fn has_room_for(&self, demand: &Demand, seating: &Seating, window: &Range<Seconds>) -> bool {
        let mut fits = true;
        each_host(&self.types, demand, seating, |host, charges| {
            let room = self.room(host, window);
            fits &= charges.iter().all(|&(column, amount)| cell(&room, column) >= amount);
        });
        fits || window.is_empty()
    }

    /// Whether VMs that are in the table share in an excess, at some time in `window`.
    pub fn is_overbooked(&self, demand: &Demand, seating: &Seating, window: &Range<Seconds>) -> bool {
        let mut found = false;
        if seating.hosts.iter().any(|host| self.overbooked.contains(host)) {
            each_host(&self.types, demand, seating, |host, charges| {
                let HostTimeline { capacity, held } = &self.hosts[host as usize];
                let is_over = |row: &[i64]| charges.iter().any(|&(at, _)| cell(row, at) > cell(capacity, at));
                found |= held.blocked_until(window, is_over).is_some();
            });
        }
        found
    }

    pub fn has_overbooked_hosts(&self) -> bool {
        !self.overbooked.is_empty()
    }

    /// What stays free of a type's first instance throughout `window`.
    pub fn free(&self, host: HostNumber, resource: &str, window: &Range<Seconds>) -> i64 {
        let column = self.types.find(resource).map(|resource| self.types.columns(resource)[0]);
        column.map_or(0, |column| cell(&self.room(host, window), column))
    }

    /// The most of a type that is held on a host within `window`, summed over its instances.
    pub fn peak(&self, host: HostNumber, resource: &str, window: &Range<Seconds>) -> i64 {
        let (Some(host), Some(resource)) = (self.hosts.get(host as usize), self.types.find(resource)) else {
            return 0;
        };
        let columns = self.types.columns(resource);
        let sum = |row| columns.iter().fold(0, |sum: i64, &column| sum.saturating_add(cell(row, column)));
        host.held.rows(window).map(sum).max().unwrap_or(0)
    }

    /// How many leases hold room on a host at `time`, and when that host next changes.
    pub fn outlook(&self, host: HostNumber, time: Seconds) -> (u32, Option<Seconds>) {
        self.hosts[host as usize].held.outlook(time)
    }

    /// Whether any hold on a host begins after `time`.
    pub fn is_booked_after(&self, host: HostNumber, time: Seconds) -> bool {
        self.hosts.get(host as usize).is_some_and(|host| host.held.has_start_after(time))
    }

    /// The first time after `time` at which room is given back anywhere.
    pub fn end_after(&self, time: Seconds) -> Option<Seconds> {
        self.site_held.end_after(time)
    }

    /// The change points after `time`, in order.
    pub fn changes_after(&self, time: Seconds) -> impl Iterator<Item = Seconds> {
        self.site_held.changes_after(time)
    }

    pub(super) fn intern(&mut self, terms: &Terms) -> Demand {
        Demand::of(terms, |name| Some(self.intern_type(name))).unwrap_or_default()
    }

    /// Returns whether that changed anything.
    pub(super) fn set_capacity(&mut self, host: HostNumber, amounts: &Amounts) -> bool {
        let mut capacity = Room::new();
        for (name, instances) in amounts {
            let resource = self.intern_type(name);
            for (instance, &amount) in instances.iter().take(MAX_INSTANCES).enumerate() {
                let column = self.types.column(resource, instance);
                capacity.resize(capacity.len().max(column + 1), 0);
                capacity[column] = amount.clamp(0, MAX_AMOUNT);
            }
        }
        let old = std::mem::replace(&mut timeline_of(&mut self.hosts, host).capacity, capacity.clone());
        if old == capacity {
            return false;
        }
        for (resource, total) in self.site_capacity.iter_mut().enumerate() {
            let growth = |&column: &usize| cell(&capacity, column) - cell(&old, column);
            *total += i128::from(self.types.columns(resource).iter().map(growth).sum::<i64>());
        }
        review(&mut self.overbooked, host, &self.hosts[host as usize], &ALWAYS);
        true
    }

    /// Enters a run's reservations (`sign` 1), or takes them out (`sign` -1).
    pub(super) fn change(&mut self, demand: &Demand, run: &Run, sign: i32) {
        if !run.seating.instances.is_empty() {
            let parts = demand.shapes.iter().flat_map(|shape| shape.vms.clone().flat_map(|_| &shape.parts));
            for (part, &instance) in parts.zip(&run.seating.instances) {
                self.types.column(part.resource, instance.into());
            }
        }
        let window = run.window();
        self.site_held.change(&window, &demand.total, sign);
        each_host(&self.types, demand, &run.seating, |host, charges| {
            hold(&mut self.hosts, &mut self.overbooked, host, &window, charges, sign);
        });
        run.migrations.iter().for_each(|round| self.change_network(round, sign));
    }

    pub(super) fn change_network(&mut self, migration: &Migration, sign: i32) {
        if migration.mbit_per_s == 0 {
            return;
        }
        let window = migration.start..migration.end;
        let (outward, inward) = (self.intern_type(NET_OUT), self.intern_type(NET_IN));
        for (host, resource) in migration.moves.iter().flat_map(|it| [(it.from, outward), (it.to, inward)]) {
            let charge = (self.types.columns(resource)[0], migration.mbit_per_s);
            hold(&mut self.hosts, &mut self.overbooked, host, &window, &[charge], sign);
            self.site_held.change(&window, &[(resource, migration.mbit_per_s)], sign);
        }
    }

    fn intern_type(&mut self, name: &str) -> usize {
        let resource = self.types.intern(name);
        self.site_capacity.resize(self.site_capacity.len().max(resource + 1), 0);
        resource
    }
}

fn timeline_of(hosts: &mut Vec<HostTimeline>, host: HostNumber) -> &mut HostTimeline {
    if hosts.len() <= host as usize {
        hosts.resize_with(host as usize + 1, HostTimeline::default);
    }
    &mut hosts[host as usize]
}

fn hold(
    hosts: &mut Vec<HostTimeline>,
    overbooked: &mut BTreeSet<HostNumber>,
    host: HostNumber,
    window: &Range<Seconds>,
    charges: &[Charge],
    sign: i32,
) {
    let timeline = timeline_of(hosts, host);
    timeline.held.change(window, charges, sign);
    if overbooked.contains(&host) {
        review(overbooked, host, timeline, &ALWAYS);
    } else if sign > 0 {
        review(overbooked, host, timeline, window);
    }
}

/// Notes whether a host is overbooked, given that it is not outside `window`.
fn review(
    overbooked: &mut BTreeSet<HostNumber>,
    host: HostNumber,
    timeline: &HostTimeline,
    window: &Range<Seconds>,
) {
    let is_over = |row: &[i64]| row.iter().enumerate().any(|(at, &held)| held > cell(&timeline.capacity, at));
    if timeline.held.blocked_until(window, is_over).is_some() {
        overbooked.insert(host);
    } else {
        overbooked.remove(&host);
    }
}

/// Calls `visit` once for each host of a seating, with the sum of what its VMs take there.
fn each_host(
    types: &Types,
    demand: &Demand,
    seating: &Seating,
    mut visit: impl FnMut(HostNumber, &[Charge]),
) {
    let mut vms: Vec<(HostNumber, usize, &Shape)> = Vec::with_capacity(demand.vm_count);
    for shape in &demand.shapes {
        vms.extend(shape.vms.clone().map(|vm| (seating.hosts[vm], vm, shape)));
        let spares = seating.spares.iter().map(|&(vm, host)| (host, vm as usize, shape));
        vms.extend(spares.filter(|(_, vm, _)| shape.vms.contains(vm)));
    }
    vms.sort_by_key(|&(host, ..)| host);
    let mut charges: Vec<Charge> = Vec::new();
    for neighbours in vms.chunk_by(|one, other| one.0 == other.0) {
        charges.clear();
        for &(_, vm, shape) in neighbours {
            for (part, entry) in shape.parts.iter().zip(shape.entries(vm)) {
                let instance = seating.instances.get(entry).map_or(0, |&instance| usize::from(instance));
                let column = types.columns(part.resource)[instance];
                match charges.iter_mut().find(|(charged, _)| *charged == column) {
                    Some((_, sum)) => *sum = sum.saturating_add(part.amount),
                    None => charges.push((column, part.amount)),
                }
            }
        }
        visit(neighbours[0].0, &charges);
    }
}
