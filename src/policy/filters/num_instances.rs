//! Keeps hosts that are below their limit of instances.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::policy::{ClassKey, Host, Instance, Scope};

pub struct NumInstances {
    pub limit: i64,
    /// A host's aggregates may set another limit, higher or lower.
    pub by_aggregate: bool,
}

impl Guard for NumInstances {
    fn condition(&self, host: &Host, _: &Instance) -> Option<Condition> {
        let own = self.by_aggregate.then(|| host.membership.lowest("max_instances_per_host")).flatten();
        Some(Condition::InstancesBelow(own.unwrap_or(self.limit)))
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
