//! Prefers the hosts that have an instance of the project, or whose rack has.

use crate::policy::{Host, Instance, Limit, RACK, Relation, Scope, Selector, Weigher};

pub struct TenantRack;

impl Weigher for TenantRack {
    fn weigh(&self, host: &Host, instance: &Instance) -> f64 {
        self.weigh_all(&[*host], instance)[0]
    }

    fn weigh_all(&self, hosts: &[Host], instance: &Instance) -> Vec<f64> {
        let Some(project) = &instance.request().project_id else { return vec![0.0; hosts.len()] };
        let relation =
            Relation { key: Some(RACK), selector: Selector::Project(project), limit: Limit::Beside };
        let taken = relation.taken(instance);
        let is_near = |host| relation.domains_of(host).iter().any(|domain| taken.contains(domain));
        hosts.iter().map(|host| f64::from(is_near(host))).collect()
    }

    fn scope(&self, instance: &Instance) -> Scope {
        if instance.request().project_id.is_some() { Scope::Anything } else { Scope::Nothing }
    }
}
