//! Keeps only the hosts that a request names in `force_hosts`.

use super::require;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct ForceHosts;

impl Filter for ForceHosts {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let forced = &instance.request().force_hosts;
        require(forced.is_empty() || host.is_among(forced), "not in force_hosts")
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match instance.request().force_hosts.as_slice() {
            [] => Scope::Nothing,
            names => Scope::Only(instance.hosts_named(names)),
        }
    }
}
