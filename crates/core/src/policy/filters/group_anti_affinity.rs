//! Keeps the members of an anti-affinity group apart.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::model::GroupPolicy;
use crate::policy::{ClassKey, Host, Instance, Limit, Relation, Scope, Selector};

/// Most groups are on so few hosts that asking each is cheaper than keeping a set of them.
const FEW_HOSTS: usize = 8;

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

    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        let group = instance.request().group.as_ref()?;
        let GroupPolicy::AntiAffinity { max_server_per_host } = group.policy? else { return None };
        Some(Relation {
            key: None,
            selector: Selector::of_group(group),
            limit: Limit::PerDomain(max_server_per_host),
        })
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match instance.group_policy() {
            Some(GroupPolicy::AntiAffinity { max_server_per_host })
                if instance.newcomer().peers.most_hosts() > FEW_HOSTS =>
            {
                Scope::PeersBelow(max_server_per_host)
            }
            _ => Scope::Except(instance.peer_hosts_if(|it| matches!(it, GroupPolicy::AntiAffinity { .. }))),
        }
    }
}
