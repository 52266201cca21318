//! Keeps the hosts on which the instance would take all that is free of one resource.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::model::Resource;
use crate::policy::{ClassKey, Host, Instance, Scope};

pub struct Exact(pub Resource);

impl Exact {
    /// `None` if the instance needs none of the resource.
    fn wanted(&self, instance: &Instance) -> Option<i64> {
        let request = instance.request();
        let wanted = if self.0 == Resource::Disk { request.disk_mb() } else { request.size.amount(&self.0) };
        (wanted > 0).then_some(wanted)
    }
}

impl Guard for Exact {
    fn condition(&self, _: &Host, instance: &Instance) -> Option<Condition> {
        Some(Condition::ExactlyFree(self.0.clone(), self.wanted(instance)?))
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Usage, self.wanted(instance))
    }
}
