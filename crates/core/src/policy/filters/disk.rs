//! Keeps hosts whose disk would still do if every thin disk on them grew to its full size.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::model::Resource;
use crate::policy::{ClassKey, Host, Instance, Scope};

pub struct Disk {
    /// The key under which a host's aggregates may set a ratio, in place of the host's own.
    pub aggregate_key: Option<&'static str>,
}

impl Guard for Disk {
    fn condition(&self, host: &Host, instance: &Instance) -> Option<Condition> {
        let set = self.aggregate_key.and_then(|key| host.lowest_number(key));
        let ratio = set.unwrap_or_else(|| host.allocation_ratio(&Resource::Disk));
        Some(Condition::GrownDisk { wanted_mb: instance.request().disk_mb(), ratio })
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Usage, [instance.request().disk_mb()])
    }
}
