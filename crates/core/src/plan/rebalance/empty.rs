//! The goal of as many empty hosts as there can be.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::shuffle::{MOST_DETOURS, Shuffle};
use super::trial::{Trial, TrialHost};
use super::{Goal, Outlook};
use crate::ledger::fit::STANDARD;

/// Which hosts to empty first. The last are the first to take the others' guests.
const ORDERS: [fn(&Trial, &TrialHost) -> i64; 3] = [
    |_, site| site.guests.len() as i64,
    |trial, site| load(trial, site, 0),
    |trial, site| capacity(trial, site, 0),
];

pub struct Empty;

impl Goal for Empty {
    fn worth(&self, trial: &Trial, host: usize) -> usize {
        usize::from(trial.sites[host].is_clearable && trial.sites[host].guests.is_empty())
    }

    fn outlook(&self, trial: &Trial) -> Outlook {
        let clearable = trial.sites.iter().filter(|site| site.is_clearable);
        let mut counts: Vec<usize> = clearable.map(|site| site.guests.len()).collect();
        counts.sort_unstable();
        let score = counts.partition_point(|&count| count == 0);
        let needed = (0..STANDARD.len()).map(|resource| hosts_needed(trial, resource)).max().unwrap_or(0);
        let costs = counts[..counts.len() - needed].iter().skip(score).scan(0, |sum, count| {
            *sum += count;
            Some(*sum)
        });
        Outlook { score, costs: costs.collect() }
    }

    /// Each order without chains, and then with them.
    fn guesses(&self) -> usize {
        2 * ORDERS.len()
    }

    fn guess(&self, trial: &mut Trial, way: usize, most_moves: usize) {
        let (mut waiting, lasting): (Vec<usize>, Vec<usize>) =
            (0..trial.sites.len()).partition(|&host| trial.sites[host].is_clearable);
        waiting.sort_by_cached_key(|&host| {
            let site = &trial.sites[host];
            (ORDERS[way % ORDERS.len()](trial, site), site.guests.len(), capacity(trial, site, 0))
        });
        let mut sweep = Sweep {
            shuffle: Shuffle::new(trial),
            waiting: waiting.into(),
            in_use: Vec::new(),
            most_moves,
            gain: 0,
            best: (0, 0),
        };
        lasting.into_iter().for_each(|host| sweep.shuffle.open(host));
        while let Some(host) = sweep.waiting.pop_front() {
            sweep.clear(host, 0);
        }
        let mut in_use = std::mem::take(&mut sweep.in_use);
        in_use.sort_by_key(|&host| sweep.shuffle.trial.sites[host].guests.len());
        in_use
            .into_iter()
            .for_each(|host| sweep.clear(host, if way < ORDERS.len() { 0 } else { MOST_DETOURS }));
        sweep.shuffle.rewind(sweep.best.1);
    }
}

/// Empties hosts from the front of a line, and fills them from its back, so that few guests move twice.
struct Sweep<'t, 'a> {
    shuffle: Shuffle<'t, 'a>,
    waiting: VecDeque<usize>,
    /// The hosts that have left the line, and take guests.
    in_use: Vec<usize>,
    most_moves: usize,
    /// It falls when an empty host is put to use, which may or may not pay.
    gain: i64,
    /// The highest gain, and how many moves led to it.
    best: (i64, usize),
}

impl Sweep<'_, '_> {
    /// Moves all of a host's guests, largest first, or none.
    fn clear(&mut self, host: usize, detours: usize) {
        self.shuffle.close(host);
        let (guests, start) = (self.shuffle.trial.sites[host].guests.clone(), self.shuffle.moves_made());
        let end = self.most_moves.min(start + guests.len() + detours);
        let is_clear = start + guests.len() <= end
            && guests.iter().enumerate().rev().all(|(left, &guest)| {
                let most_moves = end - self.shuffle.moves_made() - left;
                self.shuffle.send_away(guest, most_moves) || self.send_to_the_back(guest)
            });
        if !is_clear {
            self.shuffle.rewind(start);
            return self.put_to_use(host);
        }
        self.gain += self.gain_since(start);
        if self.gain > self.best.0 {
            self.best = (self.gain, self.shuffle.moves_made());
        }
    }

    fn send_to_the_back(&mut self, guest: usize) -> bool {
        if self.shuffle.trial.is_spent(self.waiting.len() / 16) {
            return false;
        }
        let taker = self.waiting.iter().rposition(|&host| self.shuffle.send(guest, host));
        taker.and_then(|at| self.waiting.remove(at)).map(|host| self.put_to_use(host)).is_some()
    }

    fn put_to_use(&mut self, host: usize) {
        self.shuffle.open(host);
        self.in_use.push(host);
    }

    /// How many more hosts are empty than before these moves.
    fn gain_since(&self, start: usize) -> i64 {
        let (trial, mut arrivals) = (&self.shuffle.trial, foldhash::HashMap::<usize, i64>::default());
        for hop in &trial.hops()[start..] {
            *arrivals.entry(hop.from).or_default() -= 1;
            *arrivals.entry(hop.to).or_default() += 1;
        }
        let gain = |(host, arrived): (usize, i64)| {
            let (site, count) = (&trial.sites[host], trial.sites[host].guests.len() as i64);
            if site.is_clearable { i64::from(count == 0) - i64::from(count == arrived) } else { 0 }
        };
        arrivals.into_iter().map(gain).sum()
    }
}

fn load(trial: &Trial, site: &TrialHost, resource: usize) -> i64 {
    site.guests.iter().map(|&guest| trial.guests[guest].size[resource]).sum()
}

fn room(site: &TrialHost, resource: usize) -> i64 {
    if site.takes_guests { site.free[resource].max(0) } else { 0 }
}

/// The most that movable guests could hold of a host.
fn capacity(trial: &Trial, site: &TrialHost, resource: usize) -> i64 {
    load(trial, site, resource) + room(site, resource)
}

/// At least how many of the clearable hosts must stay in use, for one resource's sake.
fn hosts_needed(trial: &Trial, resource: usize) -> usize {
    let (mut homeless, mut capacities) = (0, Vec::new());
    for site in &trial.sites {
        if site.is_clearable {
            homeless += i128::from(load(trial, site, resource));
            capacities.push(capacity(trial, site, resource));
        } else {
            homeless -= i128::from(room(site, resource));
        }
    }
    capacities.sort_unstable_by_key(|&capacity| Reverse(capacity));
    let is_needed = |&capacity: &i64| {
        let is_needed = homeless > 0;
        homeless -= i128::from(capacity);
        is_needed
    };
    capacities.into_iter().take_while(is_needed).count()
}
