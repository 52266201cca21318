//! Counts the instances of one constraint in each of its domains.

use std::collections::BTreeSet;

use super::{Constraint, Domains, Limit, Offer};

/// Side 0 is the constraint's own requests, and side 1 those that they keep apart from.
#[derive(Clone)]
pub struct Tally<'a> {
    pub constraint: &'a Constraint,
    counts: Vec<[u32; 2]>,
    /// How many domains have an instance of side 0.
    open: usize,
}

impl<'a> Tally<'a> {
    /// Starts from what was there before the batch.
    pub fn new(constraint: &'a Constraint, hosts: usize) -> Self {
        let domains = match &constraint.domains {
            Domains::Hosts => hosts,
            Domains::Sets(sets) => sets.iter().flatten().max().map_or(0, |last| last + 1),
        };
        let mut tally = Self { constraint, counts: vec![[0; 2]; domains], open: 0 };
        let mut note = |domain: usize, instances: u32| {
            if let Some([count, _]) = tally.counts.get_mut(domain) {
                *count = count.saturating_add(instances);
            }
        };
        match &constraint.limit {
            Limit::AtMost { taken, .. } => taken.iter().for_each(|&(domain, count)| note(domain, count)),
            Limit::Within { in_use, .. } => {
                in_use.iter().for_each(|&domain| note(domain, 1));
                tally.open = in_use.iter().collect::<BTreeSet<_>>().len();
            }
            Limit::Apart { .. } => {}
        }
        tally
    }

    pub fn count(&self, domain: usize) -> u32 {
        self.counts[domain][0]
    }

    /// How many more domains may be opened under a limit of `most`.
    pub fn may_open(&self, most: u32) -> usize {
        (most as usize).saturating_sub(self.open)
    }

    /// How many more instances of a side the host may take.
    pub fn left(&self, host: usize, side: usize) -> u32 {
        let (mut fullest, mut closed, mut opposed) = (0, 0, false);
        let domains = self.constraint.domains.of(&host);
        for &domain in domains {
            let counts = self.counts[domain];
            fullest = fullest.max(counts[0]);
            closed += usize::from(counts[0] == 0);
            opposed |= counts[1 - side] > 0;
        }
        match self.constraint.limit {
            Limit::AtMost { each, .. } if !domains.is_empty() => each.saturating_sub(fullest),
            Limit::Within { most, .. } if closed > self.may_open(most) => 0,
            Limit::Apart { .. } if opposed => 0,
            _ => u32::MAX,
        }
    }

    pub fn add(&mut self, host: usize, side: usize) {
        for &domain in self.constraint.domains.of(&host) {
            self.open += usize::from(side == 0 && self.counts[domain][0] == 0);
            self.counts[domain][side] += 1;
        }
    }

    pub fn remove(&mut self, host: usize, side: usize) {
        for &domain in self.constraint.domains.of(&host) {
            self.counts[domain][side] -= 1;
            self.open -= usize::from(side == 0 && self.counts[domain][0] == 0);
        }
    }

    /// The most instances that this constraint alone would let onto the offers.
    pub fn ceiling(&self, offers: &[Offer]) -> u64 {
        let mut caps = vec![0; self.counts.len()];
        let mut outside = 0;
        for offer in offers {
            match self.constraint.domains.of(&offer.host).first() {
                Some(&domain) => caps[domain] += u64::from(offer.cap),
                None => outside += u64::from(offer.cap),
            }
        }
        let domains = caps.iter().zip(&self.counts).map(|(&cap, counts)| (cap, counts[0]));
        let inside: u64 = match self.constraint.limit {
            Limit::AtMost { each, .. } => {
                domains.map(|(cap, count)| cap.min(each.saturating_sub(count).into())).sum()
            }
            Limit::Within { most, .. } => {
                let (open, mut closed): (Vec<_>, Vec<_>) = domains.partition(|domain| domain.1 > 0);
                closed.sort_unstable();
                let roomiest = closed.iter().rev().take(self.may_open(most));
                open.iter().chain(roomiest).map(|domain| domain.0).sum()
            }
            Limit::Apart { .. } => caps.iter().sum(),
        };
        inside + outside
    }
}
