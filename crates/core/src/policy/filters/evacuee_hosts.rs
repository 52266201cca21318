//! Keeps the hosts that an evacuee may go to: those that reach its disk, and have not failed to build it.

use super::require;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct EvacueeHosts;

impl Filter for EvacueeHosts {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let Some(evacuation) = &instance.request().evacuation else { return Ok(()) };
        let reaches_disk =
            evacuation.storage.is_none() || host.profile().shared_storage == evacuation.storage;
        require(reaches_disk, "without the shared storage that has its disk")?;
        require(evacuation.may_try(host.name()), "not to be tried, since its builds have failed")
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        let evacuation = instance.request().evacuation.as_deref();
        let facts =
            evacuation.map(|it| (&it.storage, &it.failed_on, it.awaits_old_host().then_some(&it.from)));
        key.of(Scope::Profile, facts)
    }
}
