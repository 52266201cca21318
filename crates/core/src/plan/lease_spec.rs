//! Holds a lease to its spec after it was booked: as it is repaired, resumed, moved or extended.

use super::ClusterView;
use super::context::Context;
use crate::ledger::HostId;
use crate::ledger::fit::Condition;
use crate::ledger::leases::LeaseRecord;
use crate::model::{Refusal, Request, Tie};
use crate::policy::{ClassKey, Scope};

/// What a lease asks of a host, other than room and its server group's rule.
pub struct LeaseRules {
    /// Its request, less what has lapsed since.
    pub request: Request,
    /// The same, for the hosts that it has booked. It keeps those if its zone has been renamed.
    as_booked: Request,
    /// A move of each of its instances that other instances are tied to.
    tied: Vec<Request>,
}

impl LeaseRules {
    /// Whether [`ClusterView::admit`] misses anything that [`ClusterView::objection`] finds.
    pub fn has_ties(&self) -> bool {
        !self.tied.is_empty()
    }
}

impl ClusterView<'_> {
    pub fn lease_rules(self, record: &LeaseRecord) -> LeaseRules {
        let mut request = record.spec.request.clone();
        self.drop_spent_hints(&mut request, &[]);
        let mut as_booked = request.clone();
        as_booked.availability_zone.take_if(|zone| !self.policy.zones.exists(zone));
        let is_group_tied =
            record.group().is_some_and(|group| !self.view.tied(&Tie::Group(group)).is_empty());
        let mut tied = Vec::new();
        for id in
            record.status.instances.iter().filter(|id| self.ledger().lease_of(id) == Some(&record.spec.id))
        {
            if is_group_tied || !self.view.tied(&Tie::Instance(id.clone())).is_empty() {
                tied.push(Request {
                    instances: vec![id.clone()],
                    journey: Some(Default::default()),
                    ..as_booked.clone()
                });
            }
        }
        LeaseRules { request, as_booked, tied }
    }

    /// Why a host does not suit a lease. Where it `has_instances` already, their neighbours are no reason.
    pub fn objection(self, rules: &LeaseRules, host: HostId, has_instances: bool) -> Option<Refusal> {
        // After a break in the journal, little is known of a host until it reports.
        if self.ledger().host(host).closed {
            return None;
        }
        let hosts = [self.host(host)];
        let objection = |request: &Request, id: &str| {
            let context = Context::new(self, request, id, &[], None);
            let mut lasting = context.rules().filter(|(_, rule)| {
                match rule.filter.condition(&hosts[0], &context.instance) {
                    Some(condition) => {
                        !has_instances && matches!(condition, Condition::Apart | Condition::Given(_))
                    }
                    None => {
                        let scope = rule.filter.scope(&context.instance, &mut ClassKey::default());
                        matches!(scope, Scope::Kind | Scope::Profile)
                    }
                }
            });
            lasting.find_map(|(_, rule)| context.verdicts(rule, &hosts).pop()?.err())
        };
        objection(&rules.as_booked, "")
            .or_else(|| rules.tied.iter().find_map(|it| objection(it, &it.instances[0])))
    }
}
