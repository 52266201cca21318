//! Prefers the hosts of the instances that a soft hint names, and those of the request's own. A
//! negative multiplier avoids them instead.

use crate::ledger::{HostId, Peers};
use crate::policy::{Host, Instance, Scope, Weigher};

/// Weighs for the hint of this name.
pub struct SoftHint(pub &'static str);

impl SoftHint {
    /// Each host once if it has any named instance, and once for each of the request's own.
    fn attractions(&self, instance: &Instance) -> Option<Vec<HostId>> {
        let mut hosts = instance.hosts_of(instance.request().hints.get(self.0)?);
        hosts.sort_unstable();
        hosts.dedup();
        hosts.extend(instance.hosts_of(&instance.request().instances));
        Some(hosts)
    }
}

impl Weigher for SoftHint {
    fn weigh(&self, host: &Host, instance: &Instance) -> f64 {
        self.weigh_all(&[*host], instance)[0]
    }

    fn weigh_all(&self, hosts: &[Host], instance: &Instance) -> Vec<f64> {
        let counts: Peers = self.attractions(instance).into_iter().flatten().collect();
        hosts.iter().map(|host| counts.on(host.view.id) as f64).collect()
    }

    fn scope(&self, instance: &Instance) -> Scope {
        self.attractions(instance).map_or(Scope::Nothing, Scope::Except)
    }
}
