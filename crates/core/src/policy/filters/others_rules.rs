//! Keeps an instance that moves, or is rescheduled, from breaking a rule that another was booted with.

use std::collections::BTreeSet;

use super::check_one;
use super::spread::spread;
use crate::ledger::fit::Condition;
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{HostId, Peers, Precondition};
use crate::model::{InstanceSpec, Name, Refusal, Tie};
use crate::policy::{ClassKey, Domain, Filter, Host, Instance, Limit, RACK, Relation, Scope, Selector};

/// A hint that names instances, and the filter without which it has no effect.
struct Hint {
    name: &'static str,
    filter: &'static str,
    key: Option<&'static str>,
    limit: Limit,
    cause: &'static str,
}

const HINTS: [Hint; 4] = [
    Hint {
        name: "different_host",
        filter: "DifferentHostFilter",
        key: None,
        limit: Limit::Apart,
        cause: "with an instance whose different_host names this one",
    },
    Hint {
        name: "different_rack",
        filter: "DifferentRackFilter",
        key: Some(RACK),
        limit: Limit::Apart,
        cause: "in a rack with an instance whose different_rack names this one",
    },
    Hint {
        name: "same_host",
        filter: "SameHostFilter",
        key: None,
        limit: Limit::Beside,
        cause: "without the instance whose same_host names this one",
    },
    Hint {
        name: "same_rack",
        filter: "SameRackFilter",
        key: Some(RACK),
        limit: Limit::Beside,
        cause: "outside the rack of an instance whose same_rack names this one",
    },
];

pub struct OthersRules {
    /// The filters that the settings name.
    pub enabled: Vec<Name>,
}

/// What one rule of other instances asks of a host.
struct Demand<'a> {
    relation: Relation<'a>,
    domains: BTreeSet<Domain<'a>>,
    cause: &'static str,
}

impl Demand<'_> {
    fn is_met_by(&self, host: &Host) -> bool {
        let own = self.relation.domains_of(host);
        match self.relation.limit {
            Limit::Beside => self.domains.iter().all(|domain| own.contains(domain)),
            _ => !own.iter().any(|domain| self.domains.contains(domain)),
        }
    }
}

/// The ties by which others may be bound to this instance. A new instance has none.
fn ties(instance: &Instance) -> Vec<Tie> {
    let request = instance.request();
    let ignores_spec = request.journey.as_ref().is_some_and(|journey| journey.ignores_spec);
    if !request.is_replanned() || ignores_spec || Sabotage::OthersRules.is_on() {
        return Vec::new();
    }
    let group = request.group.as_ref().map(|group| Tie::Group(group.key()));
    [Tie::Instance(instance.id().into())].into_iter().chain(group).collect()
}

impl OthersRules {
    fn demands<'a>(&self, instance: &Instance<'a>) -> Vec<Demand<'a>> {
        let mut demands = Vec::new();
        for tie in ties(instance) {
            for (spec, hosts) in instance.view.tied(&tie) {
                if !instance.request().heeds(spec) {
                    continue;
                }
                if let Tie::Group(_) = tie {
                    demands.extend(demand_of_spread(spec, instance));
                    continue;
                }
                let hosts = without_travellers(hosts, spec, instance);
                let enabled = HINTS.iter().filter(|hint| self.enabled.iter().any(|it| **it == *hint.filter));
                demands.extend(enabled.filter_map(|hint| hint.demand(spec, &hosts, instance)));
            }
        }
        // The reason for a refusal must not depend on the order in which the specs came.
        demands.sort_by_key(|demand| demand.cause);
        demands
    }
}

/// Leaves the instance itself, and those that go with it, out of the hosts of a spec's instances.
fn without_travellers(mut hosts: Peers, spec: &InstanceSpec, instance: &Instance) -> Peers {
    let companions = instance.request().journey.iter().flat_map(|journey| &journey.companions);
    for id in companions.map(|id| &**id).chain([instance.id()]) {
        for home in instance.view.homes(id) {
            if hosts.on(home) > 0 && instance.view.host(home).spec_of(id) == Some(spec) {
                hosts.add(home, -1);
            }
        }
    }
    hosts
}

fn demand_of_spread<'a>(spec: &'a InstanceSpec, instance: &Instance<'a>) -> Option<Demand<'a>> {
    let selector = Selector::of_group(instance.request().group.as_ref()?);
    let relation = spread(spec.hint("spread_by").first()?, spec.hint("spread_max"), selector, instance)?;
    let cause = "where the group has all that a member's spread_by allows";
    Some(Demand { domains: relation.taken(instance), relation, cause })
}

impl Hint {
    /// `hosts` are those of the instances that have `spec`.
    fn demand<'a>(
        &self,
        spec: &'a InstanceSpec,
        hosts: &Peers,
        instance: &Instance<'a>,
    ) -> Option<Demand<'a>> {
        let named = spec.hint(self.name);
        named.iter().find(|id| ***id == *instance.id())?;
        let relation = Relation { key: self.key, selector: Selector::Named(named), limit: self.limit };
        let mut domains: BTreeSet<_> =
            hosts.hosts().flat_map(|host| relation.domains(host, instance.membership_of(host))).collect();
        if self.limit == Limit::Beside {
            // It must stay where it is the last of those named. One that has lost its host goes back to
            // the rack. It cannot go back to a host that has failed it, but follows those evacuated before it.
            let can_return = self.key.is_some() || instance.request().evacuation.is_some();
            let is_homeless = can_return && instance.view.homes(instance.id()).next().is_none();
            let own = relation.lasting_domains(instance.id(), instance);
            let others = named.iter().filter(|id| ***id != *instance.id());
            let kept: Vec<_> = others.flat_map(|id| relation.lasting_domains(id, instance)).collect();
            domains.retain(|domain| (is_homeless || own.contains(domain)) && !kept.contains(domain));
        }
        Some(Demand { relation, domains, cause: self.cause })
    }
}

impl Filter for OthersRules {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        let demands = self.demands(instance);
        let verdict = |host| match demands.iter().find(|demand| !demand.is_met_by(host)) {
            Some(demand) => Err(Refusal::because(demand.cause)),
            None => Ok(()),
        };
        hosts.iter().map(verdict).collect()
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        let mut demands = self.demands(instance);
        demands.retain(|demand| !demand.domains.is_empty());
        let Some(first) = demands.first() else { return Scope::Nothing };
        let domains = demands.iter().flat_map(|demand| &demand.domains);
        let host_of = |domain: &Domain| if let Domain::Host(id) = domain { Some(*id) } else { None };
        let hosts: Vec<HostId> = domains.clone().filter_map(host_of).collect();
        let names_only_hosts = hosts.len() == domains.count();
        let has_one_cause = demands.iter().all(|demand| demand.cause == first.cause);
        if names_only_hosts && demands.iter().all(|demand| demand.relation.limit != Limit::Beside) {
            Scope::Except(hosts)
        } else if names_only_hosts && has_one_cause {
            Scope::Only(hosts)
        } else if hosts.is_empty() && has_one_cause {
            key.of(Scope::Kind, demands.iter().map(|it| (it.relation.key, it.relation.limit, &it.domains)))
        } else {
            Scope::Anything
        }
    }

    /// A rival may add an instance that names this one, or take away another that is named with it.
    fn condition(&self, _: &Host, instance: &Instance) -> Option<Condition> {
        let ties = ties(instance).into_iter();
        let mut parts: Vec<_> =
            ties.map(|tie| Precondition::TiedAtMost(tie.clone(), instance.view.hosts_tied(&tie))).collect();
        if parts.is_empty() {
            return None;
        }
        let counted = self.demands(instance).into_iter().filter(|it| it.relation.limit != Limit::Apart);
        parts.extend(counted.filter_map(|demand| demand.relation.precondition(instance)));
        Some(Condition::Given(Precondition::All(parts)))
    }
}
