//! What spot instances mean to leases. The calendar plans as if there were none, and they leave in time.

use super::EvictionOffer;
use super::fewest::{Amounts, Candidates, Price};
use super::shares::{AT_ONCE, cheapest_shares};
use crate::ledger::{Guest, HostId};
use crate::model::{Name, Resource, Resources};
use crate::plan::ClusterView;

impl<'a> ClusterView<'a> {
    /// The fewest spot instances that must leave a host for the runs that will soon begin there.
    pub fn victims_for_leases(self, id: HostId) -> Vec<Name> {
        let host = self.host(id).view;
        let Some(soon) = host.host.reserved_soon() else { return Vec::new() };
        // Nobody is evicted for runs that have their room already, however full the host is.
        let mut needed = Resources::default();
        for resource in soon.resources().filter(|it| soon.amount(it) > host.held_by_leases(it)) {
            needed.set(&resource, soon.amount(&resource));
        }
        self.victims_for(id, &needed).iter().flatten().map(|guest| guest.id.clone()).collect()
    }

    /// What it would cost for leases to hold so much of a host; `None` if evictions would not do.
    pub fn price_for_leases(self, id: HostId, held: &Resources) -> Option<EvictionOffer> {
        let Price { victims, highest_priority, .. } = Price::of(&self.victims_for(id, held)?);
        Some(EvictionOffer { victims, highest_priority })
    }

    /// How many of `count` instances each host should take by evicting. A host comes with what leases hold of it once
    /// its free room is used, and the most that it may take. The likeliest must come first.
    pub fn evictions_for_lease(
        self,
        hosts: impl Iterator<Item = (HostId, Resources, u32)>,
        size: &Resources,
        count: usize,
    ) -> Vec<(usize, usize)> {
        let count = count.min(AT_ONCE);
        let prices = |(id, mut held, most): (HostId, Resources, u32)| {
            let price = |_| {
                held.add(size, 1);
                self.victims_for(id, &held).map(|victims| Price::of(&victims))
            };
            (0..count.min(most as usize)).map_while(price).collect()
        };
        cheapest_shares(&hosts.take(AT_ONCE).map(prices).collect::<Vec<_>>(), count)
    }

    /// How many instances of a size a lease could add to what leases hold of a host, with no eviction.
    pub fn room_beside_spot(self, id: HostId, held: &Resources, size: &Resources) -> u32 {
        let resources: Vec<Resource> = size.resources().collect();
        let counts =
            resources.iter().zip(self.leasable(id, &resources)).filter_map(|(resource, leasable)| {
                let room = leasable? - self.host(id).view.used_by_spot(resource) - held.amount(resource);
                room.max(0).checked_div(size.amount(resource))
            });
        counts.min().map_or(u32::MAX, |count| count.try_into().unwrap_or(u32::MAX))
    }

    /// Whether spot instances still have room that the runs which have begun on a host need.
    pub fn is_spot_in_the_way(self, id: HostId) -> bool {
        let (ledger, host) = (self.ledger(), self.host(id).view);
        if !ledger.spot_hosts().contains(&id) {
            return false;
        }
        let held = ledger.leases().reserved_now(id);
        let resources: Vec<Resource> = held.resources().collect();
        // A claim that waits for its own victims has no guest yet.
        let uncast = || host.host.guests().iter().filter(|guest| ledger.evictions().delay(id, &guest.id));
        resources.iter().zip(self.leasable(id, &resources)).any(|(resource, leasable)| {
            let Some(leasable) = leasable.filter(|_| held.amount(resource) > 0) else { return false };
            let room = leasable + uncast().map(|guest| host.used_by(guest, resource)).sum::<i64>()
                - held.amount(resource);
            (0..host.used_by_spot(resource)).contains(&room)
        })
    }

    fn victims_for(self, id: HostId, held: &Resources) -> Option<Vec<&'a Guest>> {
        let (ledger, host) = (self.ledger(), self.host(id).view);
        let resources: Vec<Resource> = held.resources().filter(|it| held.amount(it) > 0).collect();
        let frees = |guest: &Guest| resources.iter().map(|it| host.used_by(guest, it)).collect::<Amounts>();
        let staying =
            || ledger.host(id).guests().iter().filter(|it| it.is_spot() && !ledger.is_leaving(id, it));
        let lacking = resources.iter().zip(self.leasable(id, &resources)).map(|(resource, leasable)| {
            let spot: i64 = staying().map(|guest| host.used_by(guest, resource)).sum();
            leasable.map_or(0, |leasable| held.amount(resource) + spot - leasable)
        });
        let candidates = staying().filter(|guest| ledger.may_evict(id, guest)).collect();
        Candidates::new(candidates, frees).fewest(&lacking.collect(), |_| true)
    }
}
