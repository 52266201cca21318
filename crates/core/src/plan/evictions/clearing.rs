//! Chooses the hosts to clear for one request, and takes their victims out of the planner's draft.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use foldhash::HashSet;

use super::fewest::{Amounts, Candidates, Price, less};
use super::shares::{AT_ONCE, cheapest_shares};
use crate::ledger::fit::{Bound, Condition};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Change, Guest, HostId, Ledger};
use crate::model::{Name, Request, Resource};
use crate::plan::Planner;
use crate::plan::context::Context;
use crate::policy::{Relation, Selector};

pub struct Clearing<'a> {
    ledger: &'a Ledger,
    request: &'a Request,
    resources: Vec<Resource>,
    /// The instances that the request names as its own, or wants to be near.
    spared: HashSet<&'a Name>,
    /// Where one instance goes bears on which other hosts will do for the next.
    is_tied: bool,
    /// Each host with the least that room for one instance could cost there.
    ranked: BTreeSet<(Price, HostId)>,
    /// Hosts with a floor under that price. Most are never worth the search for it.
    estimated: BinaryHeap<Reverse<(Price, HostId)>>,
    unranked: Vec<HostId>,
    /// The victims that are out of the draft, until an instance takes their room.
    cleared: BTreeMap<HostId, Vec<Name>>,
}

/// One host's spot instances that are still in the draft.
struct Spot<'a> {
    /// These go in any case, so their room costs nothing.
    leaving: Vec<&'a Guest>,
    others: Vec<&'a Guest>,
}

/// The victims on one host that make room for one instance, for two, and so on.
type Ladder<'a> = (HostId, Vec<Vec<&'a Guest>>);

impl<'a> Clearing<'a> {
    pub fn new(planner: &Planner, ledger: &'a Ledger, request: &'a Request) -> Self {
        let context = Context::new(planner.view(ledger), request, "", &[], None);
        let near = ["same_host", "same_rack"].into_iter().flat_map(|hint| request.hint(hint));
        let own: HashSet<&Name> = request.instances.iter().collect();
        let ties = |relation: Relation| match relation.selector {
            Selector::Named(ids) => ids.iter().any(|id| own.contains(id)),
            // A host's places in a group are counted with its room.
            Selector::Group(..) => relation.key.is_some(),
            Selector::Batch(_) | Selector::Project(_) => true,
        };
        Self {
            ledger,
            request,
            resources: request.size.resources().collect(),
            spared: request.instances.iter().chain(near).collect(),
            is_tied: context
                .rules()
                .filter_map(|(_, rule)| rule.filter.relation(&context.instance))
                .any(ties),
            ranked: BTreeSet::new(),
            estimated: BinaryHeap::new(),
            unranked: ledger.spot_hosts().iter().copied().collect(),
            cleared: BTreeMap::new(),
        }
    }

    pub fn take_victims(&mut self, host: HostId) -> Vec<Name> {
        self.cleared.get_mut(&host).map(std::mem::take).unwrap_or_default()
    }

    pub fn cleared_hosts(&self) -> impl Iterator<Item = HostId> {
        self.cleared.keys().copied()
    }

    /// Makes room for up to `missing` more instances, and returns whether for any.
    pub fn clear(&mut self, planner: &mut Planner, missing: usize, taken: &[HostId]) -> bool {
        let count = if self.is_tied { 1 } else { missing.min(AT_ONCE) };
        for host in std::mem::take(&mut self.unranked) {
            self.estimated.push(Reverse((self.floor_price(planner, host), host)));
        }
        let mut ladders: Vec<Ladder> = Vec::new();
        let mut best = None;
        while ladders.len() < AT_ONCE
            && let Some((least, host)) = self.cheapest(planner)
            && !(count == 1 && best.is_some_and(|best| best <= least))
        {
            self.ranked.pop_first();
            let rungs: Vec<_> =
                (1..=count).map_while(|count| self.victims_for(planner, host, count, taken)).collect();
            if self.is_tied || !rungs.is_empty() {
                self.unranked.push(host);
            }
            if let Some(first) = rungs.first() {
                best = best.into_iter().chain([Price::of(first)]).min();
                ladders.push((host, rungs));
            }
        }
        let prices: Vec<Vec<Price>> = ladders
            .iter()
            .map(|(_, rungs)| rungs.iter().map(|victims| Price::of(victims)).collect())
            .collect();
        for (ladder, share) in cheapest_shares(&prices, count) {
            let (host, rungs) = &ladders[ladder];
            self.lift(planner, *host, &rungs[share - 1]);
        }
        !ladders.is_empty()
    }

    /// Whether one host has room for all of `count` instances without an eviction.
    pub fn has_host_for_all(&self, planner: &mut Planner, count: usize) -> bool {
        let hosts: Vec<_> = planner.view(self.ledger).hosts_of(&self.request.topic).collect();
        hosts.into_iter().any(|host| {
            self.lacking(planner, host, count, &[]).iter().all(|&amount| amount <= 0)
                && self.fits(planner, host, [].iter(), count, &[])
        })
    }

    /// Makes room for all of `count` instances on one host, which may be one that has that room already.
    pub fn clear_one_host(&mut self, planner: &mut Planner, count: usize) -> Option<HostId> {
        let hosts = planner.view(self.ledger).hosts_of(&self.request.topic);
        let ranked: BTreeSet<_> =
            hosts.filter_map(|id| Some((self.least_price(planner, id, count)?, id))).collect();
        let mut best: Option<(Price, HostId, Vec<&Guest>)> = None;
        for (least, host) in ranked {
            if best.as_ref().is_some_and(|(price, ..)| *price <= least) {
                break;
            }
            let found = self.victims_for(planner, host, count, &[]).map(|it| (Price::of(&it), host, it));
            best = best.into_iter().chain(found).min_by_key(|(price, ..)| *price);
        }
        let (_, host, victims) = best?;
        self.lift(planner, host, &victims);
        Some(host)
    }

    /// The fewest victims, besides those that are leaving, with which a host takes `count` more instances.
    pub fn victims_for(
        &self,
        planner: &mut Planner,
        host: HostId,
        count: usize,
        taken: &[HostId],
    ) -> Option<Vec<&'a Guest>> {
        let Spot { leaving, others } = self.spot_on(planner, host);
        let lacking = self.lacking(planner, host, count, &leaving);
        Candidates::new(others, |guest| self.frees(guest))
            .fewest(&lacking, |victims| self.fits(planner, host, leaving.iter().chain(victims), count, taken))
    }

    /// Whether a host would take `count` more instances without any of its spot instances.
    pub fn could_take(&self, planner: &mut Planner, host: HostId, count: usize) -> bool {
        let Spot { leaving, others } = self.spot_on(planner, host);
        self.fits(planner, host, leaving.iter().chain(&others), count, &[])
    }

    /// The first of `ranked`, once that has every host that could be.
    fn cheapest(&mut self, planner: &Planner) -> Option<(Price, HostId)> {
        while let Some(&Reverse((floor, host))) = self.estimated.peek()
            && self.ranked.first().is_none_or(|&first| (floor, host) < first)
        {
            self.estimated.pop();
            let least = self.least_price(planner, host, 1);
            debug_assert!(least.is_none_or(|least| floor <= least) || Sabotage::SpotOnly.is_on());
            self.ranked.extend(least.map(|price| (price, host)));
        }
        self.ranked.first().copied()
    }

    /// At most the [`Self::least_price`] of one instance, from one look at each guest.
    fn floor_price(&self, planner: &Planner, host: HostId) -> Price {
        let spot = self.ledger.host(host).guests().iter().filter(|guest| guest.is_spot());
        let lacking = self.lacking(planner, host, 1, &[]);
        let mut largest = Amounts::from_elem(1, lacking.len());
        for guest in spot.clone() {
            if self.ledger.is_leaving(host, guest) {
                return Price::default();
            }
            largest.iter_mut().zip(self.frees(guest)).for_each(|(most, frees)| *most = frees.max(*most));
        }
        let counts =
            lacking.iter().zip(largest).map(|(&lacking, most)| (lacking.max(0) as u64).div_ceil(most as u64));
        Price::floor(counts.max().unwrap_or(0) as usize, spot)
    }

    /// It goes by amounts alone, and asks no rule.
    fn least_price(&self, planner: &Planner, host: HostId, count: usize) -> Option<Price> {
        let Spot { leaving, others } = self.spot_on(planner, host);
        let lacking = self.lacking(planner, host, count, &leaving);
        Candidates::new(others, |guest| self.frees(guest)).fewest(&lacking, |_| true).map(|it| Price::of(&it))
    }

    fn spot_on(&self, planner: &Planner, host: HostId) -> Spot<'a> {
        let (ledger, view) = (self.ledger, planner.view(self.ledger).view.host(host));
        let guests = ledger.host(host).guests().iter().filter(|guest| {
            ledger.may_evict(host, guest) && !self.spared.contains(&guest.id) && !view.is_lifted(&guest.id)
        });
        let (leaving, others) = guests.partition(|guest| ledger.is_leaving(host, guest));
        Spot { leaving, others }
    }

    /// The least that must be freed of each resource.
    fn lacking(&self, planner: &Planner, host: HostId, count: usize, leaving: &[&Guest]) -> Amounts {
        let host = planner.view(self.ledger).host(host);
        let lacking = |resource: &Resource| {
            let wanted = self.request.least_amount(resource).saturating_mul(count as i64);
            let limit = host.limit(resource).filter(|_| wanted > 0);
            limit.map_or(0, |limit| wanted.saturating_add(host.used(resource) - limit))
        };
        let lacking = self.resources.iter().map(lacking).collect();
        leaving.iter().fold(lacking, |left, guest| less(&left, &self.frees(guest), 1))
    }

    /// On an undivided host, pinned vCPUs free shared ones too.
    fn frees(&self, guest: &Guest) -> Amounts {
        let frees = |resource: &Resource| match (&guest.spec, resource) {
            (None, _) => 0,
            (Some(spec), Resource::Vcpu) => spec.size.vcpus,
            (Some(spec), _) => spec.size.amount(resource),
        };
        self.resources.iter().map(frees).collect()
    }

    /// Whether the last of `count` more instances passes every rule on a host, once these guests are gone.
    fn fits<'g>(
        &self,
        planner: &mut Planner,
        host: HostId,
        gone: impl Iterator<Item = &'g &'g Guest>,
        count: usize,
        taken: &[HostId],
    ) -> bool {
        let (ledger, request) = (self.ledger, self.request);
        let saved = planner.draft.save(host);
        gone.for_each(|guest| _ = planner.draft.evict(host, guest));
        let earlier: Vec<_> =
            planner.view(ledger).assignments(request.needs.as_deref(), host).take(count - 1).collect();
        planner.draft.suppose(host, &request.size, count as i64 - 1, &earlier);
        let fits = {
            let context = Context::new(planner.view(ledger), request, "", taken, None);
            let hosts = [context.cluster_view.host(host)];
            let has_places = |condition: &Condition| match condition.bound(&hosts[0].view) {
                Bound::Group(rule) => {
                    rule.room(context.instance.newcomer().peers, host).is_ok_and(|room| room >= count as i64)
                }
                _ => true,
            };
            context.rules().all(|(_, rule)| context.verdicts(rule, &hosts).iter().all(Result::is_ok))
                && context.conditions(&hosts[0]).iter().all(has_places)
        };
        planner.draft.restore(host, saved);
        fits
    }

    fn lift(&mut self, planner: &mut Planner, host: HostId, victims: &[&'a Guest]) {
        let leaving = self.spot_on(planner, host).leaving;
        let cleared = self.cleared.entry(host).or_default();
        for guest in leaving.iter().chain(victims) {
            planner.draft.evict(host, guest);
            cleared.push(guest.id.clone());
        }
        planner.stale.push(host, Change::Usage);
    }
}
