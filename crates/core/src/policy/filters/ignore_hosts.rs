//! Drops the hosts that a request names in `ignore_hosts`.

use super::require;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct IgnoreHosts;

impl Filter for IgnoreHosts {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        require(!host.is_among(&instance.request().ignore_hosts), "in ignore_hosts")
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match instance.request().ignore_hosts.as_slice() {
            [] => Scope::Nothing,
            names => Scope::Except(instance.hosts_named(names)),
        }
    }
}
