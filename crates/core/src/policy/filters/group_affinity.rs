//! Keeps an affinity group on the host where it began.

use super::guard::Guard;
use crate::ledger::fit::Condition;
use crate::model::GroupPolicy;
use crate::policy::{ClassKey, Host, Instance, Limit, Relation, Scope, Selector};

pub struct GroupAffinity;

impl Guard for GroupAffinity {
    fn condition(&self, _: &Host, instance: &Instance) -> Option<Condition> {
        (instance.group_policy() == Some(GroupPolicy::Affinity)).then_some(Condition::WithPeers)
    }

    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        let group =
            instance.request().group.as_ref().filter(|group| group.policy == Some(GroupPolicy::Affinity))?;
        Some(Relation { key: None, selector: Selector::of_group(group), limit: Limit::Domains(1) })
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match instance.peer_hosts_if(|policy| policy == GroupPolicy::Affinity) {
            hosts if hosts.is_empty() => Scope::Nothing,
            hosts => Scope::Only(hosts),
        }
    }
}
