//! The greedy mapper: which host takes which VM, for a given interval.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::Moment;
use super::policies::Outlook;
use crate::ledger::calendar::{Entry, HORIZON, Room, Seating, Shape};
use crate::ledger::leases::count_on;
use crate::model::lease::{HostNumber, Seconds};

/// Which hosts the VMs may take.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    Anywhere,
    Among(&'a dyn Fn(HostNumber) -> bool),
    /// Each VM its own.
    Exactly(&'a [HostNumber]),
    /// Each VM its own if that has room, or else any.
    Preferably(&'a [HostNumber]),
}

/// What one host can still take in the course of a mapping.
struct Vacancy {
    host: HostNumber,
    room: Room,
    vms: u32,
    seated: u32,
    /// How many more it may take if its spot instances leave.
    vms_by_eviction: u32,
}

impl Vacancy {
    fn evicting(self, most_vms: u32) -> Self {
        let more = self.vms_by_eviction.min(most_vms);
        Self { vms: self.vms + more, vms_by_eviction: self.vms_by_eviction - more, ..self }
    }
}

impl Moment<'_> {
    pub(super) fn map(&self, entry: &Entry, window: &Range<Seconds>, reach: Reach) -> Option<Seating> {
        if window.end > HORIZON || self.calendar.table().site_full_until(&entry.demand, window).is_some() {
            return None;
        }
        if self.over_quota(&entry.lease).within(window).is_some() {
            return None;
        }
        match reach {
            Reach::Anywhere => self.seat(entry, window, &[], self.ranked(entry, window, &|_| true)),
            Reach::Among(is_allowed) => self.seat(entry, window, &[], self.ranked(entry, window, is_allowed)),
            Reach::Exactly(homes) => self.pack(entry, window, homes, []),
            Reach::Preferably(homes) => {
                self.seat(entry, window, homes, self.ranked(entry, window, &|_| true))
            }
        }
    }

    /// Whether a lease would fit if no other held anything.
    pub(super) fn could_ever_fit(&self, entry: &Entry, reach: Reach) -> bool {
        let never = HORIZON..HORIZON + 1;
        match reach {
            Reach::Exactly(homes) => self.pack(entry, &never, homes, []).is_some(),
            // Empty hosts score alike.
            _ => self.seat(entry, &never, &[], self.calendar.table().hosts()).is_some(),
        }
    }

    /// Whether a lease's VMs, which are not in the table for `window`, could stay as they are seated.
    pub(super) fn can_stay(&self, entry: &Entry, seating: &Seating, window: &Range<Seconds>) -> bool {
        let is_allowed = |&host| self.most_vms(entry, host, window) >= count_on(&seating.hosts, host);
        let has_room = || self.calendar.table().has_room_for(&entry.demand, seating, window);
        window.is_empty()
            || window.end <= HORIZON
                && has_room()
                && self.over_quota(&entry.lease).within(window).is_none()
                && BTreeSet::from_iter(&*seating.hosts).into_iter().all(is_allowed)
    }

    /// The hosts that may have room for a VM, best first.
    fn ranked(
        &self,
        entry: &Entry,
        window: &Range<Seconds>,
        is_allowed: &dyn Fn(HostNumber) -> bool,
    ) -> Vec<HostNumber> {
        let (table, lease) = (self.calendar.table(), &entry.lease);
        let score = |host| {
            let (leases, next_change) = table.outlook(host, window.start);
            let outlook = Outlook { leases, steady_s: next_change.map(|at| at - window.start) };
            // An image that was delivered for this lease should not have to be sent again.
            (
                lease.copies.binary_search(&host).is_ok(),
                self.policies.host_selection.score(&lease.terms, &outlook),
            )
        };
        let open = table.open_hosts(&entry.demand, window).filter(|&host| is_allowed(host));
        let mut hosts: Vec<_> = open.map(|host| (score(host), host)).collect();
        hosts.sort_by(|(one, _), (other, _)| other.0.cmp(&one.0).then(other.1.total_cmp(&one.1)));
        hosts.into_iter().map(|(_, host)| host).collect()
    }

    fn seat(
        &self,
        entry: &Entry,
        window: &Range<Seconds>,
        homes: &[HostNumber],
        hosts: impl IntoIterator<Item = HostNumber>,
    ) -> Option<Seating> {
        if self.rules.needs_one_host(&entry.lease) {
            let (count, lease) = (entry.demand.vm_count as u32, &entry.lease);
            let (free, mut taken): (Vec<_>, Vec<_>) =
                hosts.into_iter().partition(|&host| self.room_beside_spot(entry, host, window) >= count);
            taken.sort_by_cached_key(|&host| {
                self.rules.eviction_rank(self.calendar, lease, host, window, count)
            });
            return free.into_iter().chain(taken).find_map(|host| self.pack(entry, window, &[], [host]));
        }
        self.pack(entry, window, homes, hosts)
    }

    /// Leaves at home the VMs that fit there. Puts the others, largest first, on one host until the
    /// next does not fit, and then moves on. It comes back only to evict spot instances, once all other room is used.
    fn pack(
        &self,
        entry: &Entry,
        window: &Range<Seconds>,
        homes: &[HostNumber],
        hosts: impl IntoIterator<Item = HostNumber>,
    ) -> Option<Seating> {
        let table = self.calendar.table();
        let may_evict = self.rules.may_evict(&entry.lease, window.start);
        let vacancy = |host| {
            let most = self.most_vms(entry, host, window);
            let vms = most.min(self.room_beside_spot(entry, host, window));
            let vms_by_eviction = if may_evict { most - vms } else { 0 };
            Vacancy { host, room: table.room(host, window), vms, seated: 0, vms_by_eviction }
        };
        let mut seats = vec![None; entry.demand.vm_count];
        let mut instances = vec![0; entry.demand.entry_count];
        let mut admit = |vacancy: &mut Vacancy, shape: &Shape, vm| {
            let fits =
                vacancy.vms > 0 && table.take(&mut vacancy.room, shape, &mut instances[shape.entries(vm)]);
            vacancy.vms -= u32::from(fits);
            vacancy.seated += u32::from(fits);
            fits.then_some(vacancy.host)
        };
        let shapes = self.largest_first(entry);
        let vms = || shapes.iter().flat_map(|&shape| shape.vms.clone().map(move |vm| (shape, vm)));

        let mut visited = BTreeMap::new();
        for (shape, vm) in vms().take(homes.len()) {
            seats[vm] = admit(
                visited.entry(homes[vm]).or_insert_with(|| vacancy(homes[vm]).evicting(u32::MAX)),
                shape,
                vm,
            );
        }
        let mut vacancies =
            hosts.into_iter().map(|host| visited.remove(&host).unwrap_or_else(|| vacancy(host)));
        let mut current = vacancies.next();
        let (mut passed, mut shares) = (VecDeque::new(), None);
        for (shape, vm) in vms() {
            while seats[vm].is_none() {
                seats[vm] = admit(current.as_mut()?, shape, vm);
                if seats[vm].is_some() {
                    break;
                }
                passed.extend(current.take().filter(|vacancy| vacancy.vms_by_eviction > 0));
                current = vacancies.next();
                if current.is_none() {
                    let shares = shares.get_or_insert_with(|| {
                        let missing = seats.iter().filter(|seat| seat.is_none()).count();
                        self.order_evictions(entry, window, passed.make_contiguous(), missing)
                    });
                    let next = passed.pop_front()?;
                    let share = shares.remove(&next.host).unwrap_or(u32::MAX);
                    current = Some(next.evicting(share));
                }
            }
        }
        if instances.iter().all(|&instance| instance == 0) {
            instances = Vec::new();
        }
        Some(Seating { hosts: seats.into_iter().flatten().collect(), instances, spares: Vec::new() })
    }

    /// Puts first the hosts on which `missing` VMs cost the fewest spot instances, and returns how many each takes.
    fn order_evictions(
        &self,
        entry: &Entry,
        window: &Range<Seconds>,
        vacancies: &mut [Vacancy],
        missing: usize,
    ) -> BTreeMap<HostNumber, u32> {
        let (rules, lease) = (self.rules, &entry.lease);
        vacancies.sort_by_cached_key(|it| {
            (rules.eviction_rank(self.calendar, lease, it.host, window, it.seated + 1), it.host)
        });
        let hosts: Vec<_> = vacancies
            .iter()
            .map(|it| (it.host, it.seated..it.seated.saturating_add(it.vms_by_eviction)))
            .collect();
        let shares = rules.cheapest_evictions(self.calendar, lease, &hosts, window, missing);
        vacancies.sort_by_key(|it| !shares.contains_key(&it.host));
        shares
    }

    /// Whether a lease's VMs could stay for `window` without the room of spot instances that cannot leave in time.
    pub(super) fn can_stay_beside_spot(
        &self,
        entry: &Entry,
        seating: &Seating,
        window: &Range<Seconds>,
    ) -> bool {
        let early = window.start..window.end.min(self.rules.soonest_after_eviction());
        let has_room = |&host| self.room_beside_spot(entry, host, &early) >= count_on(&seating.hosts, host);
        early.is_empty() || BTreeSet::from_iter(&*seating.hosts).into_iter().all(has_room)
    }

    pub(super) fn most_vms(&self, entry: &Entry, host: HostNumber, window: &Range<Seconds>) -> u32 {
        self.rules.most_vms(self.calendar, &entry.lease, host, window)
    }

    /// Past the horizon the hosts are taken to be empty.
    fn room_beside_spot(&self, entry: &Entry, host: HostNumber, window: &Range<Seconds>) -> u32 {
        if window.start >= HORIZON {
            return u32::MAX;
        }
        self.rules.room_beside_spot(self.calendar, &entry.lease, host, window)
    }

    /// A VM's size is the sum, over single-instance types, of its share of the lease's largest demand.
    fn largest_first<'e>(&self, entry: &'e Entry) -> Vec<&'e Shape> {
        let shapes = &entry.demand.shapes;
        if let [only] = shapes.as_slice() {
            return vec![only];
        }
        let mut sized: Vec<_> = shapes.iter().map(|shape| (0.0, shape)).collect();
        for &(resource, _) in &entry.demand.total {
            if !self.calendar.table().is_multi_instance(resource) {
                let largest = shapes.iter().map(|shape| shape.amount(resource)).max().unwrap_or(1);
                sized
                    .iter_mut()
                    .for_each(|(size, shape)| *size += shape.amount(resource) as f64 / largest as f64);
            }
        }
        sized.sort_by(|one, other| f64::total_cmp(&other.0, &one.0));
        sized.into_iter().map(|(_, shape)| shape).collect()
    }
}
