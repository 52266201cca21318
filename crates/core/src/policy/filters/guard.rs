//! Filters that a racing worker could defeat.

use crate::ledger::fit::Condition;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Relation, Scope};

/// A filter that states its demand as a [`Condition`] and leaves the checking to the ledger. The
/// claim carries that condition, so the journal judges it exactly as the planner did.
pub trait Guard: Send + Sync + 'static {
    /// `None` if it asks nothing of this host.
    fn condition(&self, host: &Host, instance: &Instance) -> Option<Condition>;

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope;

    fn relation<'a>(&self, _instance: &Instance<'a>) -> Option<Relation<'a>> {
        None
    }
}

pub struct Guarded<G>(pub G);

impl<G: Guard> Filter for Guarded<G> {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let condition = self.0.condition(host, instance);
        condition.map_or(Ok(()), |condition| condition.check(&host.view, instance.newcomer()))
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        self.0.scope(instance, key)
    }

    fn condition(&self, host: &Host, instance: &Instance) -> Option<Condition> {
        self.0.condition(host, instance)
    }

    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        self.0.relation(instance)
    }
}
