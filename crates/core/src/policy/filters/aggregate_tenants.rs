//! Keeps other projects off the hosts that aggregates reserve with `filter_tenant_id`.

use super::{is_open_to, require};
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct AggregateTenants;

impl Filter for AggregateTenants {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        // A value is limited in length in Nova, so long lists go on under further keys.
        let keys = host.membership.keys().filter(|key| key.starts_with("filter_tenant_id"));
        let tenants = keys.flat_map(|key| host.metadata(key));
        require(is_open_to(tenants, instance.request().project_id.as_deref()), "kept for other projects")
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, [&instance.request().project_id])
    }
}
