//! Keeps the members of an anti-affinity group apart.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::model::GroupPolicy;
use crate::policy::{ClassKey, Host, Instance, Scope};

pub struct GroupAntiAffinity;

impl Guard for GroupAntiAffinity {
    fn condition(&self, _: &Host, instance: &Instance) -> Option<Condition> {
        match instance.group_policy()? {
            GroupPolicy::AntiAffinity { max_server_per_host } => {
                Some(Condition::PeersBelow(max_server_per_host))
            }
            _ => None,
        }
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Except(instance.peer_hosts_if(|policy| matches!(policy, GroupPolicy::AntiAffinity { .. })))
    }
}
