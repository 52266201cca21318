//! Says where a request could go once room has come free.

use super::context::Context;
use super::{ClusterView, Purpose};
use crate::ledger::fit::STANDARD;
use crate::ledger::{HostId, Usage};
use crate::model::{GroupPolicy, Refusal, RefusalCause, Request};
use crate::policy::{ClassKey, Host, Rule, Scope};

impl ClusterView<'_> {
    /// The hosts that no lasting fact rules out, whether or not they are up.
    pub fn prospects(self, request: &Request) -> Vec<HostId> {
        self.prospects_among(request, self.hosts_of(&request.topic))
    }

    /// Those of some hosts that are among the request's [prospects](Self::prospects).
    pub fn prospects_among(self, request: &Request, hosts: impl Iterator<Item = HostId>) -> Vec<HostId> {
        let request = &*self.with_defaults(request);
        let context = Context::new(self, request, "", &[], None);
        let known = hosts.filter(|id| {
            let host = self.ledger().hosts().get(id.index());
            host.is_some_and(|host| host.topic == request.topic && !host.is_forgotten())
        });
        let mut hosts: Vec<Host> = known.map(|id| self.host(id)).collect();
        for (_, rule) in context.rules() {
            let mut verdicts = context.verdicts(rule, &hosts).into_iter();
            hosts.retain(|host| match verdicts.next() {
                Some(Err(refusal)) => !is_lasting(&refusal, rule, host, &context),
                _ => true,
            });
        }
        hosts.into_iter().map(|host| host.view.id).collect()
    }

    /// Whether the zone's own hosts might take the request if they were empty. In doubt, they might.
    pub fn might_ever_fit(self, request: &Request) -> bool {
        let request = &*self.with_defaults(request);
        let wanted = Usage::of_many(&request.size, request.min_count);
        let quota = self.quota_for(request, Purpose::Build);
        if quota.is_some_and(|quota| quota.check(Usage::default(), wanted).is_err()) {
            return false;
        }
        if self.hosts_of(&request.topic).next().is_none() {
            return true;
        }
        let keeps_apart = !request.is_forced()
            && self.policy.pipeline(&request.topic).lists("ServerGroupAntiAffinityFilter");
        let most_per_host = match request.group.as_ref().and_then(|group| group.policy) {
            Some(GroupPolicy::AntiAffinity { max_server_per_host }) if keeps_apart => {
                max_server_per_host.into()
            }
            _ => request.min_count as i64,
        };
        let room = |id| {
            let each = STANDARD
                .iter()
                .filter_map(|it| self.host(id).limit(it)?.checked_div(request.least_amount(it)));
            each.fold(most_per_host, i64::min)
        };
        self.vet(request).is_ok()
            && self.prospects(request).into_iter().map(room).sum::<i64>() >= request.min_count as i64
    }
}

fn is_lasting(refusal: &Refusal, rule: &Rule, host: &Host, context: &Context) -> bool {
    let (filter, instance) = (&rule.filter, &context.instance);
    match refusal {
        Refusal::Misfit(misfit) => {
            let has_devices = host.readings().topology.as_ref().is_some_and(|it| !it.pools().is_empty());
            misfit.lack.is_lasting() || (misfit.lack.is_of_devices() && !has_devices)
        }
        // These depend on other instances.
        _ if filter.condition(host, instance).is_some() || filter.relation(instance).is_some() => false,
        Refusal::Short { resource, wanted, .. } => {
            host.limit(resource).is_none_or(|limit| *wanted > limit.min(host.total(resource)))
        }
        Refusal::Other { counted_as, .. } => {
            let scope = filter.scope(instance, &mut ClassKey::default());
            *counted_as == RefusalCause::Filter && !matches!(scope, Scope::Usage | Scope::Anything)
        }
    }
}
