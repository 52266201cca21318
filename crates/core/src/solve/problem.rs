//! A batch to pack, in plain numbers. Everything refers to everything else by its index.

use std::sync::Arc;

/// Hosts, and the requests that compete for them.
#[derive(Debug, Clone, Default)]
pub struct Problem {
    /// The names of what instances use up, such as RAM or I/O slots.
    pub dimensions: Vec<String>,
    /// For each host, what it has left of each dimension: `i64::MAX` if there is no limit. A room
    /// below zero counts as zero.
    pub rooms: Vec<Vec<i64>>,
    pub kinds: Vec<Kind>,
    pub requests: Vec<Request>,
    pub constraints: Vec<Constraint>,
}

/// Instances of one size, with the same candidates at the same costs.
#[derive(Debug, Clone, Default)]
pub struct Kind {
    /// What one instance takes of each dimension.
    pub size: Vec<i64>,
    /// At most one for each host, in any order.
    pub offers: Vec<Offer>,
}

/// A host that is a candidate for a kind.
///
/// A host that takes `n` instances, of whatever kinds, costs the sum of their `cost`s plus
/// `(n - 1) / 2` times the sum of their `step`s. That is what they would pay one after another if
/// each raised the price for those after it by its `step`, averaged over all orders.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Offer {
    pub host: usize,
    /// The most instances of this kind, over all requests, whatever the room: `u32::MAX` for any.
    pub cap: u32,
    /// The cost of one instance that comes alone.
    pub cost: f64,
    /// How much dearer one instance makes the host. Above zero spreads; below zero packs.
    pub step: f64,
}

/// Instances of one kind, of which none is placed, or from `min_count` to `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    pub kind: usize,
    pub count: u32,
    /// Equal to `count` for all or none.
    pub min_count: u32,
    /// The least number that must stay placed. The start of a solve has to place as many.
    pub required: u32,
}

/// A limit on where the instances of some requests go, taken together.
#[derive(Debug, Clone)]
pub struct Constraint {
    /// What a conflict calls it.
    pub name: String,
    pub requests: Vec<usize>,
    pub domains: Domains,
    pub limit: Limit,
}

/// The places that a constraint counts in.
#[derive(Debug, Clone)]
pub enum Domains {
    /// Each host is a domain, with the host's index.
    Hosts,
    /// For each host, the domains that it is in, such as its racks, numbered from zero. An instance
    /// counts in all of them, so the constraint does not bind a host that is in none.
    Sets(Arc<[Vec<usize>]>),
}

#[derive(Debug, Clone)]
pub enum Limit {
    /// No domain gets more than `each`, less what `taken` lists as (domain, instances there already).
    AtMost { each: u32, taken: Vec<(usize, u32)> },
    /// No domain is opened that would make more than `most`, counting those `in_use`.
    Within { most: u32, in_use: Vec<usize> },
    /// No domain gets both one of these instances and one of the `others`, which are other requests.
    Apart { others: Vec<usize> },
}

/// For each request, the host of each instance that is placed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Assignment {
    pub hosts: Vec<Vec<usize>>,
}

impl Request {
    pub fn all_or_none(kind: usize, count: u32) -> Self {
        Self { kind, count, min_count: count, required: 0 }
    }

    /// The fewest instances that it may have, if it has any.
    pub(super) fn least(&self) -> u32 {
        self.min_count.max(self.required).max(1)
    }

    pub(super) fn accepts(&self, placed: u32) -> bool {
        (placed == 0 && self.required == 0) || (self.least()..=self.count).contains(&placed)
    }
}

impl Domains {
    pub(super) fn of<'a>(&'a self, host: &'a usize) -> &'a [usize] {
        match self {
            Self::Hosts => std::slice::from_ref(host),
            Self::Sets(sets) => &sets[*host],
        }
    }
}

impl Constraint {
    /// The requests on the far side of [`Limit::Apart`].
    pub(super) fn others(&self) -> &[usize] {
        match &self.limit {
            Limit::Apart { others } => others,
            _ => &[],
        }
    }
}

impl Assignment {
    /// Places nothing.
    pub fn empty(problem: &Problem) -> Self {
        Self { hosts: vec![Vec::new(); problem.requests.len()] }
    }

    pub fn placed(&self) -> u64 {
        self.hosts.iter().map(|hosts| hosts.len() as u64).sum()
    }
}

impl Problem {
    /// How many instances the requests ask for.
    pub fn asked(&self) -> u64 {
        self.requests.iter().map(|request| u64::from(request.count)).sum()
    }
}
