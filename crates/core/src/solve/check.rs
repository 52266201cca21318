//! The meaning of a problem, written plainly and apart from any search: what is valid, at what cost.

use std::collections::{BTreeMap, BTreeSet};

use super::{Assignment, Constraint, Domains, Failure, Limit, Problem};

/// Domains are counted in arrays, so a wild number would exhaust memory.
const MOST_DOMAINS: usize = 1 << 20;

impl Problem {
    /// The cost of an assignment, or the first thing that it breaks.
    pub fn cost(&self, assignment: &Assignment) -> Result<f64, String> {
        if assignment.hosts.len() != self.requests.len() {
            return Err("the number of requests".into());
        }
        let mut guests: BTreeMap<usize, BTreeMap<usize, u32>> = BTreeMap::new();
        for (index, (request, hosts)) in self.requests.iter().zip(&assignment.hosts).enumerate() {
            if !request.accepts(hosts.len() as u32) {
                return Err(format!("the count of request {index}"));
            }
            for &host in hosts {
                *guests.entry(host).or_default().entry(request.kind).or_default() += 1;
            }
        }
        if let Some(broken) = self.constraints.iter().find(|constraint| !constraint.holds(assignment)) {
            return Err(broken.name.clone());
        }
        guests.iter().map(|(&host, kinds)| self.host_cost(host, kinds)).sum()
    }

    fn host_cost(&self, host: usize, kinds: &BTreeMap<usize, u32>) -> Result<f64, String> {
        let others = f64::from(kinds.values().sum::<u32>() - 1);
        let mut cost = 0.0;
        for (&kind, &count) in kinds {
            let offers = &self.kinds[kind].offers;
            // The offers may be in any order, but those of a large problem are sorted.
            let offer = match offers.binary_search_by_key(&host, |offer| offer.host) {
                Ok(at) => Some(&offers[at]),
                Err(_) => offers.iter().find(|offer| offer.host == host),
            };
            let Some(offer) = offer.filter(|offer| count <= offer.cap) else {
                return Err(format!("what host {host} offers to kind {kind}"));
            };
            cost += f64::from(count) * (offer.cost + offer.step * others / 2.0);
        }
        for (dimension, name) in self.dimensions.iter().enumerate() {
            let size = |kind: usize| i128::from(self.kinds[kind].size[dimension]);
            let load: i128 = kinds.iter().map(|(&kind, &count)| size(kind) * i128::from(count)).sum();
            if load > i128::from(self.rooms[host][dimension].max(0)) {
                return Err(format!("the {name} of host {host}"));
            }
        }
        Ok(cost)
    }

    /// Refuses a problem whose parts do not belong together.
    pub(super) fn well_formed(&self) -> Result<(), Failure> {
        let (hosts, dimensions) = (self.rooms.len(), self.dimensions.len());
        let need = |sound: bool, part| sound.then_some(()).ok_or(Failure::Malformed(part));
        need(self.rooms.iter().all(|room| room.len() == dimensions), "a host's room")?;
        let mut last_kind = vec![usize::MAX; hosts];
        for (index, kind) in self.kinds.iter().enumerate() {
            need(kind.size.len() == dimensions && kind.size.iter().all(|&size| size >= 0), "a size")?;
            for offer in &kind.offers {
                need(offer.host < hosts && last_kind[offer.host] != index, "an offer's host")?;
                need(offer.cost.is_finite() && offer.step.is_finite(), "an offer's cost")?;
                last_kind[offer.host] = index;
            }
        }
        need(self.requests.iter().all(|request| request.kind < self.kinds.len()), "a request's kind")?;
        for constraint in &self.constraints {
            let mut seen = BTreeSet::new();
            let mut named = constraint.requests.iter().chain(constraint.others());
            let sound = named.all(|&request| request < self.requests.len() && seen.insert(request));
            need(sound, "a constraint's requests")?;
            if let Domains::Sets(sets) = &constraint.domains {
                let distinct = |set: &Vec<usize>| (0..set.len()).all(|at| !set[..at].contains(&set[at]));
                need(sets.iter().flatten().all(|&domain| domain < MOST_DOMAINS), "a domain's number")?;
                need(sets.len() == hosts && sets.iter().all(distinct), "a constraint's domains")?;
            }
        }
        Ok(())
    }
}

impl Constraint {
    fn holds(&self, assignment: &Assignment) -> bool {
        let tally = |requests: &[usize]| {
            let mut counts: BTreeMap<usize, u32> = BTreeMap::new();
            for host in requests.iter().flat_map(|&request| &assignment.hosts[request]) {
                self.domains.of(host).iter().for_each(|&domain| *counts.entry(domain).or_default() += 1);
            }
            counts
        };
        let counts = tally(&self.requests);
        match &self.limit {
            Limit::AtMost { each, taken } => counts.iter().all(|(domain, &count)| {
                let there = taken.iter().filter(|taken| taken.0 == *domain);
                count <= there.fold(*each, |left, taken| left.saturating_sub(taken.1))
            }),
            Limit::Within { most, in_use } => {
                let in_use: BTreeSet<_> = in_use.iter().collect();
                let opened = counts.keys().filter(|domain| !in_use.contains(domain)).count();
                opened <= (*most as usize).saturating_sub(in_use.len())
            }
            Limit::Apart { others } => tally(others).keys().all(|domain| !counts.contains_key(domain)),
        }
    }
}
