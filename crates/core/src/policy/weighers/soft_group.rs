//! Prefers hosts with more members of a soft-affinity group, or fewer of a soft-anti-affinity one.

use crate::model::GroupPolicy;
use crate::policy::{Host, Instance, Scope, Weigher};

/// Weighs for the groups that have this policy.
pub struct SoftGroup(pub GroupPolicy);

impl Weigher for SoftGroup {
    fn weigh(&self, host: &Host, instance: &Instance) -> f64 {
        match instance.group_policy().filter(|policy| *policy == self.0) {
            Some(GroupPolicy::SoftAffinity) => instance.peers_on(host) as f64,
            Some(_) => -instance.peers_on(host) as f64,
            None => 0.0,
        }
    }

    fn scope(&self, instance: &Instance) -> Scope {
        match instance.group_policy() == Some(self.0) {
            true => Scope::Except(instance.peer_hosts_if(|_| true)),
            false => Scope::Nothing,
        }
    }
}
