//! Keeps the hosts whose instances, if any, are all of the new one's size.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::policy::{ClassKey, Host, Instance, Scope};

pub struct TypeAffinity;

impl Guard for TypeAffinity {
    fn condition(&self, _: &Host, _: &Instance) -> Option<Condition> {
        Some(Condition::Alike)
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Usage, [&instance.request().size])
    }
}
