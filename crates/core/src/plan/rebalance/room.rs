//! The goal of room for some like instances.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::shuffle::{MOST_DETOURS, Shuffle};
use super::trial::{Amounts, Hop, Trial};
use super::{Goal, Outlook};
use crate::ledger::HostId;
use crate::ledger::fit::STANDARD;
use crate::model::Request;
use crate::plan::Sandbox;

pub struct Room<'a> {
    request: &'a Request,
    size: Amounts,
    /// How many are wanted, or would fit if the hosts pooled their room, whichever is fewer.
    most: usize,
    /// By host, how many it takes before any move.
    at_first: Vec<usize>,
    /// By host, how many it takes once all its movable guests have left.
    at_best: Vec<usize>,
}

impl<'a> Room<'a> {
    pub fn new(trial: &mut Trial, request: &'a Request, count: usize) -> Result<Self, String> {
        if let Some(allowed) = trial.sandbox.headroom(request)?.quota_allows.filter(|&it| it < count as i64) {
            return Err(format!("the project's quota allows {allowed} more, and no move changes that"));
        }
        let completed = trial.sandbox.view().with_defaults(request);
        let size = STANDARD.each_ref().map(|resource| completed.least_amount(resource));
        let in_service = trial.sites.iter().filter(|site| site.takes_guests);
        let pooled = in_service.fold(Amounts::default(), |sum, site| {
            std::array::from_fn(|at| sum[at].saturating_add(site.free[at].max(0)))
        });
        let (most, none) = (count.min(times_in(size, pooled)), vec![0; trial.sites.len()]);
        let mut room = Self { request, size, most, at_first: none.clone(), at_best: none };
        for host in 0..trial.sites.len() {
            if trial.sites[host].takes_guests {
                room.at_first[host] = room.worth(trial, host);
                room.at_best[host] = trial.without_guests(host, |sandbox| room.fit_on(sandbox, host));
            }
        }
        Ok(room)
    }

    fn fit_on(&self, sandbox: &Sandbox, host: usize) -> usize {
        self.most.min(sandbox.view().fit_on(self.request, HostId::from_index(host)) as usize)
    }

    /// What the hosts at the ends of these moves take now.
    fn recount(&self, trial: &Trial, hops: &[Hop]) -> BTreeMap<usize, usize> {
        let mut fits: BTreeMap<_, _> = hops.iter().flat_map(|hop| [(hop.from, 0), (hop.to, 0)]).collect();
        fits.iter_mut().for_each(|(&host, fit)| *fit = self.worth(trial, host));
        fits
    }

    /// Stretches of (gain, departures), each less rewarding than the last. No departures from this
    /// host gain more than the line that they form.
    fn prospects(&self, trial: &Trial, host: usize, fit: usize, missing: usize) -> Vec<(usize, usize)> {
        let (site, cap) = (&trial.sites[host], self.at_best[host].min(fit + missing));
        let mut stretches: Vec<(usize, usize)> = Vec::new();
        let mut reached = fit;
        for free in trial.freed(site.free, &site.guests).into_iter().skip(1) {
            if reached >= cap {
                break;
            }
            let mut stretch = (times_in(self.size, free).clamp(reached, cap) - reached, 1);
            reached += stretch.0;
            while let Some(last) = stretches.pop_if(|last| last.0 * stretch.1 <= stretch.0 * last.1) {
                stretch = (stretch.0 + last.0, stretch.1 + last.1);
            }
            stretches.push(stretch);
        }
        stretches
    }

    fn room_for(&self, count: usize) -> Amounts {
        self.size.map(|amount| amount.saturating_mul(count as i64))
    }
}

impl Goal for Room<'_> {
    fn worth(&self, trial: &Trial, host: usize) -> usize {
        self.fit_on(trial.sandbox, host)
    }

    fn outlook(&self, trial: &Trial) -> Outlook {
        let mut fits = self.at_first.clone();
        self.recount(trial, trial.hops()).into_iter().for_each(|(host, fit)| fits[host] = fit);
        let score = self.most.min(fits.iter().sum());
        let missing = self.most - score;
        let prospects = |(host, fit)| self.prospects(trial, host, fit, missing);
        let mut stretches: Vec<_> = fits.into_iter().enumerate().flat_map(prospects).collect();
        stretches.sort_unstable_by(|a, b| (b.0 * a.1).cmp(&(a.0 * b.1)));
        let (mut costs, mut spent) = (Vec::new(), 0);
        for (gain, departures) in stretches {
            let parts = 1..=gain.min(missing - costs.len());
            costs.extend(parts.map(|part| spent + (part * departures).div_ceil(gain)));
            spent += departures;
        }
        Outlook { score, costs }
    }

    fn guesses(&self) -> usize {
        1
    }

    /// Makes room for one more at a time, wherever that takes the fewest moves.
    fn guess(&self, trial: &mut Trial, _: usize, most_moves: usize) {
        let (mut shuffle, mut fits) = (Shuffle::new(trial), self.at_first.clone());
        // Of hosts that need as many moves, the one that could gain most for each.
        let bid = |shuffle: &Shuffle, host: usize, fit: usize| {
            let (site, is_full) = (&shuffle.trial.sites[host], fit >= self.at_best[host]);
            let moves = shuffle.departures(host, &site.guests, self.size).filter(|_| !is_full)?.max(1);
            let (gain, departures) = *self.prospects(shuffle.trial, host, fit, self.most).first()?;
            Some(Reverse((moves, 0, Reverse(gain * 1000 / departures), host)))
        };
        let mut bids = BinaryHeap::new();
        for (host, &fit) in fits.iter().enumerate() {
            shuffle.keep_free(host, self.room_for(fit));
            shuffle.open(host);
            bids.extend(bid(&shuffle, host, fit));
        }
        let mut total: usize = fits.iter().sum();
        while let Some(Reverse((moves, detours, promise, host))) = bids.pop() {
            let start = shuffle.moves_made();
            if total >= self.most || moves > most_moves - start || shuffle.trial.is_spent(1) {
                break;
            }
            let changed = |shuffle: &Shuffle| self.recount(shuffle.trial, &shuffle.trial.hops()[start..]);
            let has_gained = |shuffle: &mut Shuffle| {
                changed(shuffle).iter().map(|(&host, &fit)| fit as i64 - fits[host] as i64).sum::<i64>() > 0
            };
            if shuffle.make_way(host, self.size, moves, &has_gained) {
                for (host, fit) in changed(&shuffle) {
                    total = total + fit - std::mem::replace(&mut fits[host], fit);
                    shuffle.keep_free(host, self.room_for(fit));
                }
                bids.extend(bid(&shuffle, host, fits[host]));
            } else if detours < MOST_DETOURS {
                bids.push(Reverse((moves + 1, detours + 1, promise, host)));
            }
        }
    }
}

fn times_in(size: Amounts, free: Amounts) -> usize {
    let times = size.iter().zip(free).filter_map(|(&wanted, free)| free.max(0).checked_div(wanted));
    times.min().map_or(usize::MAX, |times| times as usize)
}
