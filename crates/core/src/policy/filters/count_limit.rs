//! Keeps hosts that are below a limit on something counted: their instances, or the builds, moves
//! and snapshots under way.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::policy::{ClassKey, Host, Instance, Scope};

pub struct CountLimit {
    /// Makes the condition from a host's limit.
    pub below: fn(i64) -> Condition,
    pub limit: i64,
    /// The key under which a host's aggregates may set another limit, higher or lower.
    pub aggregate_key: Option<&'static str>,
}

impl Guard for CountLimit {
    fn condition(&self, host: &Host, _: &Instance) -> Option<Condition> {
        let own = self.aggregate_key.and_then(|key| host.membership.lowest(key));
        Some((self.below)(own.unwrap_or(self.limit)))
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
