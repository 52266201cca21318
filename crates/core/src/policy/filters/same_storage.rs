//! Keeps the hosts that can reach the disk of an instance that is evacuated.

use super::require;
use crate::model::{Name, Refusal};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct SameStorage;

fn wanted<'a>(instance: &Instance<'a>) -> Option<&'a Name> {
    instance.request().evacuation.as_ref()?.storage.as_ref()
}

impl Filter for SameStorage {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let has_it = |storage| host.profile().shared_storage.as_ref() == Some(storage);
        require(wanted(instance).is_none_or(has_it), "without the shared storage that has its disk")
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Profile, wanted(instance))
    }
}
