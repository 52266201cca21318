//! Keeps other flavors off the hosts that aggregates reserve with `instance_type`.

use super::{is_open_to, require};
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct AggregateType;

impl Filter for AggregateType {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let flavor = instance.request().flavor.name.as_deref();
        require(is_open_to(host.metadata("instance_type"), flavor), "kept for other flavors")
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, [&instance.request().flavor.name])
    }
}
