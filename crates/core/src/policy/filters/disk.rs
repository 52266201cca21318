//! Keeps hosts whose disk would still do if every thin disk on them grew to its full size.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::model::Resource;
use crate::policy::{ClassKey, Host, Instance, Scope};

/// DiskFilter, which uses the host's own allocation ratio.
pub struct Disk;

/// AggregateDiskFilter, which uses the ratio of the host's aggregates, if they have one.
pub struct AggregateDisk;

impl Guard for Disk {
    fn condition(&self, host: &Host, instance: &Instance) -> Option<Condition> {
        condition(instance, host.allocation_ratio(&Resource::Disk))
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.push(instance.request().disk_mb());
        Scope::Usage
    }
}

impl Guard for AggregateDisk {
    fn condition(&self, host: &Host, instance: &Instance) -> Option<Condition> {
        match host.lowest_number("disk_allocation_ratio") {
            Some(ratio) => condition(instance, ratio),
            None => Disk.condition(host, instance),
        }
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        Disk.scope(instance, key)
    }
}

fn condition(instance: &Instance, ratio: f64) -> Option<Condition> {
    Some(Condition::GrownDisk { wanted_mb: instance.request().disk_mb(), ratio })
}
