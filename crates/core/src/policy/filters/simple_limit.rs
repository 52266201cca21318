//! The simple driver's flat limit on what one host takes, whatever its size.

use super::guard::{Guard, Guarded};
use crate::ledger::fit::Condition;
use crate::model::Resource;
use crate::policy::{ClassKey, Host, Instance, Rule, Scope};

pub struct SimpleLimit {
    /// `None` counts placements.
    resource: Option<Resource>,
    limit: i64,
}

impl SimpleLimit {
    pub fn rule(option: &str, resource: Option<Resource>, limit: u32) -> Rule {
        Rule::new(option, Guarded(Self { resource, limit: limit.into() }))
    }
}

impl Guard for SimpleLimit {
    fn condition(&self, _: &Host, _: &Instance) -> Option<Condition> {
        Some(match &self.resource {
            Some(resource) => Condition::UseAtMost(resource.clone(), self.limit),
            None => Condition::InstancesBelow(self.limit),
        })
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.push(self.resource.as_ref().map(|resource| instance.request().size.amount(resource)));
        Scope::Usage
    }
}
