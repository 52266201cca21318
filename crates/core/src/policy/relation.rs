//! How a filter ties an instance's host to those of other instances. A planner that places many at
//! once needs to know, since it cannot ask about one at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::aggregates::Membership;
use super::{Host, Instance};
use crate::ledger::{HostId, Peers, Precondition};
use crate::model::{Group, Name, Tie};

/// The aggregate key that names a host's racks.
pub const RACK: &str = "rack";

/// A limit on how an instance and the selected ones are spread over domains.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Relation<'a> {
    /// The aggregate key whose values are the domains. Without one, each host is a domain.
    pub key: Option<&'a str>,
    pub selector: Selector<'a>,
    pub limit: Limit,
}

/// The instances that a relation speaks of, whether they have hosts or are being placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Selector<'a> {
    /// Those with these ids: a hint's, or the request's own.
    Named(&'a [Name]),
    /// The members of the server group with this id and owner.
    Group(&'a Name, Option<&'a Name>),
    /// Those that one boot spread.
    Batch(&'a Name),
    /// Those of this project.
    Project(&'a Name),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Limit {
    /// No domain gets more of the selected instances than this. A host in no domain gets none.
    PerDomain(u32),
    /// No domain gets more than an even share over this many domains, rounded up.
    Evenly { domains: u32 },
    /// The selected instances take a further domain only while they are in fewer than this. A host in no
    /// domain is free.
    Domains(u32),
    /// None of the host's domains has a selected instance.
    Apart,
    /// Each of the host's domains has a selected instance.
    Beside,
}

/// A host, or the hosts that share a value of an aggregate key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Domain<'a> {
    Host(HostId),
    Shared(&'a str),
}

/// How many selected instances each domain has. Those with none are left out.
pub type Census<'a> = BTreeMap<Domain<'a>, i64>;

impl<'a> Relation<'a> {
    /// The relation to the instances that a hint names, if it names any.
    pub(super) fn to_named(key: Option<&'a str>, ids: &'a [Name], limit: Limit) -> Option<Self> {
        (!ids.is_empty()).then_some(Self { key, selector: Selector::Named(ids), limit })
    }

    /// A host's domains. It may be in several, such as the racks of both its switches, or in none.
    pub fn domains_of(&self, host: &Host<'a>) -> Vec<Domain<'a>> {
        self.domains(host.view.id, host.membership)
    }

    /// Counts the selected instances on all hosts, whether or not the request may use them. An instance that
    /// is to move does not stand in its own way.
    pub fn census(&self, instance: &Instance<'a>) -> Census<'a> {
        let mut hosts = self.selector.hosts(instance);
        let selects_itself = match self.selector {
            Selector::Named(ids) => ids.iter().any(|id| **id == *instance.id()),
            Selector::Group(..) | Selector::Batch(_) | Selector::Project(_) => true,
        };
        if selects_itself && !matches!(self.limit, Limit::Domains(_) | Limit::Beside) {
            for home in instance.view.homes(instance.id()) {
                hosts.add(home, -1);
            }
        }
        let mut census = Census::new();
        for (host, count) in hosts.counts().filter(|&(_, count)| count > 0) {
            for domain in self.domains(host, instance.membership_of(host)) {
                *census.entry(domain).or_default() += count;
            }
        }
        census
    }

    /// The domains that have a selected instance or, where they are limited, all that they may have.
    pub(super) fn taken(&self, instance: &Instance<'a>) -> BTreeSet<Domain<'a>> {
        if let (Limit::Beside, Selector::Named(ids)) = (self.limit, self.selector) {
            return ids.iter().flat_map(|id| self.lasting_domains(id, instance)).collect();
        }
        let census = self.census(instance);
        let ids = &instance.request().instances;
        let unplaced = || ids.iter().filter(|id| instance.view.homes(id).next().is_none()).count().max(1);
        let least = self.limit.per_domain(&census, unplaced).map_or(1, i64::from);
        let mut taken: BTreeSet<_> =
            census.into_iter().filter(|&(_, count)| count >= least).map(|(domain, _)| domain).collect();
        if self.key.is_some() && matches!(self.limit, Limit::PerDomain(_) | Limit::Evenly { .. }) {
            // A move within a domain leaves the spread as it was.
            for domain in self.lasting_domains(instance.id(), instance) {
                taken.remove(&domain);
            }
        }
        taken
    }

    /// The domains that an instance is in, and will be in however a move of it ends.
    pub(super) fn lasting_domains(&self, id: &str, instance: &Instance<'a>) -> Vec<Domain<'a>> {
        let mut ends = instance.view.homes(id).map(|home| self.domains(home, instance.membership_of(home)));
        let mut lasting = ends.next().unwrap_or_default();
        ends.for_each(|other| lasting.retain(|domain| other.contains(domain)));
        lasting
    }

    pub(super) fn admits(&self, host: &Host<'a>, taken: &BTreeSet<Domain<'a>>) -> bool {
        let domains = self.domains_of(host);
        let untaken = domains.iter().filter(|domain| !taken.contains(domain)).count();
        match self.limit {
            Limit::PerDomain(_) | Limit::Evenly { .. } => untaken == domains.len() && untaken > 0,
            Limit::Domains(most) => untaken == 0 || taken.len() + untaken <= most as usize,
            Limit::Apart => untaken == domains.len(),
            Limit::Beside => untaken == 0,
        }
    }

    /// What must still be so when the claim is judged.
    pub(super) fn precondition(&self, instance: &Instance) -> Option<Precondition> {
        let hosts = || self.selector.hosts(instance);
        match self.selector {
            // A request's own instances are claimed together, so no rival comes between them.
            Selector::Named(ids) if ids == instance.request().instances => None,
            Selector::Named(ids) => Some(Precondition::Homes(ids.to_vec(), hosts())),
            Selector::Group(..) => Some(Precondition::PeersAtMost(hosts())),
            Selector::Batch(batch) => Some(Precondition::TiedAtMost(Tie::Batch(batch.clone()), hosts())),
            Selector::Project(project) => {
                Some(Precondition::ProjectWithin(project.clone(), hosts().hosts().collect()))
            }
        }
    }

    pub(super) fn domains(&self, host: HostId, membership: &'a Membership) -> Vec<Domain<'a>> {
        let values = self.key.into_iter().flat_map(|key| membership.values(key));
        let mut domains: Vec<_> = values.filter(|value| !value.is_empty()).map(Domain::Shared).collect();
        domains.sort_unstable();
        domains.dedup();
        if self.key.is_none() || (domains.is_empty() && matches!(self.limit, Limit::Apart | Limit::Beside)) {
            domains.push(Domain::Host(host));
        }
        domains
    }
}

impl Limit {
    /// The most that one domain may have, if that is what is limited, after `added` more instances are
    /// placed.
    pub fn per_domain(self, census: &Census, added: impl FnOnce() -> usize) -> Option<u32> {
        match self {
            Self::PerDomain(most) => Some(most),
            Self::Evenly { domains } => {
                let all = census.values().sum::<i64>() as usize + added();
                Some(all.div_ceil(domains.max(1) as usize) as u32)
            }
            Self::Domains(_) | Self::Apart | Self::Beside => None,
        }
    }
}

impl<'a> Selector<'a> {
    pub(super) fn of_group(group: &'a Group) -> Self {
        Self::Group(&group.id, group.owner.as_ref())
    }

    /// How many selected instances each host has.
    pub(super) fn hosts(self, instance: &Instance) -> Peers {
        match self {
            Self::Named(ids) => instance.hosts_of(ids).into_iter().collect(),
            Self::Group(..) => instance.newcomer().peers.to_peers(),
            Self::Batch(batch) => instance.view.hosts_tied(&Tie::Batch(batch.clone())),
            Self::Project(project) => instance.view.hosts_of_project(project),
        }
    }
}
