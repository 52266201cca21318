//! Keeps hosts that are below their limit of builds, moves and snapshots under way.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::policy::{ClassKey, Host, Instance, Scope};

pub struct IoOps {
    pub limit: i64,
    /// A host's aggregates may set another limit, higher or lower.
    pub by_aggregate: bool,
}

impl Guard for IoOps {
    fn condition(&self, host: &Host, _: &Instance) -> Option<Condition> {
        let own = self.by_aggregate.then(|| host.membership.lowest("max_io_ops_per_host")).flatten();
        Some(Condition::IoOpsBelow(own.unwrap_or(self.limit)))
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
