//! The context in which one instance is placed, and the plain scan, which asks every rule about every host.

use super::tally::Tally;
use super::{Candidate, ClusterView, Pick};
use crate::ledger::fit::Condition;
use crate::ledger::{Choice, HostId};
use crate::model::{Mirrored, Name, Refusal, Request};
use crate::policy::{Host, Instance, Pipeline, Rule};

pub struct Context<'a> {
    pub cluster_view: ClusterView<'a>,
    pub pipeline: &'a Pipeline,
    pub instance: Instance<'a>,
    /// The hosts of the request's earlier instances, sorted.
    pub taken: &'a [HostId],
    /// Rules that follow the pipeline's.
    extra: Option<&'a [Rule]>,
}

impl<'a> Context<'a> {
    pub fn new(
        cluster_view: ClusterView<'a>,
        request: &'a Request,
        id: &'a str,
        taken: &'a [HostId],
        extra: Option<&'a [Rule]>,
    ) -> Self {
        let pipeline = cluster_view.policy.pipeline(&request.topic);
        Self {
            cluster_view,
            pipeline,
            instance: Instance::new(id, request, cluster_view.view, cluster_view.policy),
            taken,
            extra,
        }
    }

    /// The rules for this instance, each with its place in the pipeline.
    pub fn rules(&self) -> impl Iterator<Item = (usize, &'a Rule)> + use<'a> {
        let extra = (self.pipeline.rules.len()..).zip(self.extra.unwrap_or_default());
        self.pipeline.rules_for(self.instance.request()).chain(extra)
    }

    /// Whether only some hosts may pass, for a reason that is not the request's.
    pub fn is_among_some(&self) -> bool {
        self.extra.is_some()
    }

    /// Keeps the hosts that pass every rule, and counts the others under the first that they fail.
    pub fn filter(&self, hosts: impl Iterator<Item = HostId>, tally: &mut Tally) -> Vec<Host<'a>> {
        let mut hosts: Vec<Host> = hosts.map(|id| self.cluster_view.host(id)).collect();
        for (stage, rule) in self.rules() {
            if hosts.is_empty() {
                break;
            }
            let mut verdicts = self.verdicts(rule, &hosts).into_iter();
            hosts.retain(|_| match verdicts.next() {
                Some(Err(refusal)) => {
                    tally.add(stage, 1, refusal);
                    false
                }
                _ => true,
            });
        }
        if let Some(narrowing) = &self.instance.request().narrowing {
            // As in Nova, a tie goes to the first node of the first cell.
            let rank = |node: &Mirrored| narrowing.cells.iter().position(|cell| *cell == node.cell);
            hosts.sort_by_cached_key(|host| (host.profile().mirrored.as_deref().map(rank), host.view.id));
        }
        hosts
    }

    /// What one rule says of each host.
    pub fn verdicts(&self, rule: &Rule, hosts: &[Host]) -> Vec<Result<(), Refusal>> {
        let mut verdicts = rule.filter.check_all(hosts, &self.instance);
        for (verdict, host) in verdicts.iter_mut().zip(hosts) {
            if self.excuses(rule, host.view.id) {
                *verdict = Ok(());
            }
        }
        verdicts
    }

    /// What the journal must check again for this instance on this host.
    pub fn conditions(&self, host: &Host) -> Vec<Condition> {
        let rules = self.rules().filter(|(_, rule)| !self.excuses(rule, host.view.id));
        rules.filter_map(|(_, rule)| rule.filter.condition(host, &self.instance)).collect()
    }

    /// Settles on a host that has passed.
    pub fn pick(&self, id: &Name, chosen: Candidate, choice: Option<Choice>) -> Pick {
        let host = self.cluster_view.host(chosen.host);
        Pick {
            instance: id.clone(),
            host: chosen.host,
            weight: chosen.weight,
            assignment: self.cluster_view.assign(self.instance.request().needs.as_deref(), chosen.host),
            choice,
            present: false,
            victims: Vec::new(),
            conditions: self.conditions(&host),
            shared_disk: host.shares_disk(),
            companion: None,
        }
    }

    /// Nova asks some filters only for a request's first instance. The hosts that earlier instances
    /// took are the only ones to have changed since, so excusing those gives the same survivors.
    fn excuses(&self, rule: &Rule, host: HostId) -> bool {
        rule.once && self.taken.binary_search(&host).is_ok()
    }
}
