//! Holds a host to its aggregates' allocation ratio for RAM or CPUs. The host's own ratio still
//! applies, so this can only tighten.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::model::Resource;
use crate::policy::{ClassKey, Host, Instance, Scope};

pub struct AggregateRatio {
    pub resource: Resource,
    pub key: &'static str,
}

impl Guard for AggregateRatio {
    fn condition(&self, host: &Host, _: &Instance) -> Option<Condition> {
        Some(Condition::Ratio(self.resource.clone(), host.lowest_number(self.key)?))
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.push((instance.request().size.amount(&self.resource), instance.may_have_huge_pages()));
        Scope::Usage
    }
}
