//! Drops the hosts of the instances in the hint `different_host`.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::policy::{ClassKey, Host, Instance, Limit, Relation, Scope};

pub struct DifferentHost;

impl Guard for DifferentHost {
    fn condition(&self, _: &Host, instance: &Instance) -> Option<Condition> {
        (!instance.request().apart_from().is_empty()).then_some(Condition::Apart)
    }

    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        Relation::to_named(None, instance.request().apart_from(), Limit::Apart)
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Except(instance.hosts_of(instance.request().apart_from()))
    }
}
