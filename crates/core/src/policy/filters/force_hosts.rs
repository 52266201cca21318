//! Keeps only the hosts that a request names in `force_hosts` and `force_nodes`.

use super::require;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct ForceHosts;

impl Filter for ForceHosts {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let (hosts, nodes) = (&instance.request().force_hosts, &instance.request().force_nodes);
        let is_its_node = nodes.is_empty() || nodes.iter().any(|node| **node == *host.node());
        require(is_its_node && (hosts.is_empty() || host.is_among(hosts)), "not in force_hosts")
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match instance.request().force_hosts.as_slice() {
            [] if instance.request().is_forced() => Scope::Anything,
            [] => Scope::Nothing,
            names => Scope::Only(instance.hosts_named(names)),
        }
    }
}
