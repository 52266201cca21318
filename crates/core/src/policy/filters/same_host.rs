//! Keeps the hosts of the instances in the hint `same_host`.

use super::require;
use crate::ledger::fit::Condition;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Limit, Relation, Scope};

pub struct SameHost;

impl Filter for SameHost {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let others = instance.request().hint("same_host");
        let mut here = others.iter().filter(|other| host.has_instance(other)).peekable();
        require(others.is_empty() || here.peek().is_some(), "without an instance named in same_host")?;
        let stays = others.is_empty() || here.any(|other| !instance.view.is_moving(other));
        require(stays, "with an instance named in same_host that is moving")
    }

    fn condition(&self, _: &Host, instance: &Instance) -> Option<Condition> {
        self.relation(instance)?.precondition(instance).map(Condition::Given)
    }

    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        Relation::to_named(None, instance.request().hint("same_host"), Limit::Beside)
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match instance.request().hint("same_host") {
            [] => Scope::Nothing,
            others => Scope::Only(instance.hosts_of(others)),
        }
    }
}
