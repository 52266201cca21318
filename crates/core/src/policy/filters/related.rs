//! Filters that tie an instance's host to those of other instances, over racks or any other domains.

use std::borrow::Cow;

use super::check_one;
use crate::ledger::fit::Condition;
use crate::model::{Refusal, Request};
use crate::policy::{ClassKey, Domain, Filter, Host, Instance, Relation, Scope};

/// A filter that states its demand as a [`Relation`]. The planner, the journal and the solver all
/// work from that relation.
pub trait RelationFilter: Send + Sync + 'static {
    /// `None` if it asks nothing of this instance.
    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>>;

    /// The cause of refusal for a host that the relation does not admit.
    fn cause(&self, relation: &Relation) -> Cow<'static, str>;

    fn vet(&self, _request: &Request) -> Result<(), String> {
        Ok(())
    }
}

pub struct Related<T>(pub T);

impl<T: RelationFilter> Filter for Related<T> {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        let Some(relation) = self.0.relation(instance) else { return vec![Ok(()); hosts.len()] };
        let (taken, cause) = (relation.taken(instance), self.0.cause(&relation));
        let verdict = |host| match relation.admits(host, &taken) {
            true => Ok(()),
            false => Err(Refusal::because(cause.clone())),
        };
        hosts.iter().map(verdict).collect()
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        self.0.vet(request)
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        let Some(relation) = self.0.relation(instance) else { return Scope::Nothing };
        let taken = relation.taken(instance);
        if taken.iter().any(|domain| matches!(domain, Domain::Host(_))) {
            return Scope::Anything;
        }
        key.push((relation.key, relation.limit, taken));
        Scope::Kind
    }

    fn condition(&self, _: &Host, instance: &Instance) -> Option<Condition> {
        self.0.relation(instance)?.precondition(instance).map(Condition::Given)
    }

    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        self.0.relation(instance)
    }
}
