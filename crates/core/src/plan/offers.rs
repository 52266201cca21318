//! Prices picks on a scale that holds in every zone.
//!
//! A weight is relative to the hosts that it was chosen among, so the best host of a full zone weighs
//! as much as that of an empty one. A cost depends on the host alone.

use std::collections::BTreeMap;

use super::{Plan, Planner, Purpose};
use crate::ledger::Ledger;
use crate::model::{Name, Refusal, Request, Resource};
use crate::policy::{ClassKey, Filter, Host, Instance, Rule, Scope};

/// What a host with all its memory in use costs more than an idle one, where no weigher cares.
const TIE_BREAK: f64 = 1e-6;

/// Keeps the hypervisors that were offered.
pub(super) struct Offered {
    /// Each host's nodes.
    nodes: BTreeMap<Name, Vec<Name>>,
}

impl Offered {
    /// Each is a host's name and a node's.
    pub fn of<'a>(hypervisors: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut nodes = BTreeMap::<Name, Vec<Name>>::new();
        hypervisors
            .into_iter()
            .for_each(|(host, node)| nodes.entry(host.into()).or_default().push(node.into()));
        Self { nodes }
    }
}

impl Filter for Offered {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        let is_it =
            self.nodes.get(host.name()).is_some_and(|nodes| nodes.iter().any(|it| **it == *host.node()));
        is_it.then_some(()).ok_or_else(|| Refusal::because("not the host that was offered"))
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Only(instance.hosts_named(self.nodes.keys()))
    }
}

impl Planner {
    /// The cost of each of a plan's new picks, at its turn. Lower is better.
    pub fn costs(&mut self, ledger: &Ledger, request: &Request, plan: &Plan) -> Vec<f64> {
        let request = &*self.view(ledger).with_defaults(request);
        let mut costs = Vec::new();
        for pick in plan.new_picks() {
            let (host, instance) = (
                self.view(ledger).host(pick.host),
                Instance::new(&pick.instance, request, self.view(ledger).view, &self.policy),
            );
            let weighings = self.policy.pipeline(&request.topic).weighings.iter();
            let in_use = host.used(&Resource::Ram) as f64 / host.total(&Resource::Ram).max(1) as f64;
            costs.push(
                weighings.map(|weighing| weighing.cost(&host, &instance)).sum::<f64>() + TIE_BREAK * in_use,
            );
            self.draft_pick(ledger, pick, &plan.spec);
        }
        self.release(plan);
        costs
    }

    /// Plans on one hypervisor alone, under every rule.
    pub fn plan_on(&mut self, ledger: &Ledger, request: &Request, host: &str, node: &str) -> Plan {
        let only = Rule::new("offered", Offered::of([(host, node)]));
        let request = &*self.view(ledger).with_defaults(request);
        self.plan_within(ledger, request, Purpose::Build, Some(&[only]))
    }
}
