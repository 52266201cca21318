//! Drops the hosts that a request names in `ignore_hosts`.

use super::{check_one, require};
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct IgnoreHosts;

impl Filter for IgnoreHosts {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    /// A request that waits behind another may have to ignore most of the zone.
    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        let mut ignored = instance.hosts_named(&instance.request().ignore_hosts);
        ignored.sort_unstable();
        let check = |host: &Host| require(ignored.binary_search(&host.view.id).is_err(), "in ignore_hosts");
        hosts.iter().map(check).collect()
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match instance.request().ignore_hosts.as_slice() {
            [] => Scope::Nothing,
            names => Scope::Except(instance.hosts_named(names)),
        }
    }
}
