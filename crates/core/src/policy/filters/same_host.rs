//! Keeps the hosts of the instances in the hint `same_host`.

use super::require;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Limit, Relation, Scope};

pub struct SameHost;

impl Filter for SameHost {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let others = instance.request().hint("same_host");
        let passes = others.is_empty() || others.iter().any(|other| host.has_instance(other));
        require(passes, "without an instance named in same_host")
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
