//! Keeps isolated images on isolated hosts and, unless told otherwise, all other images off them.

use std::collections::BTreeSet;

use super::require;
use crate::model::Refusal;
use crate::policy::settings::FilterScheduler;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct IsolatedHosts {
    hosts: BTreeSet<String>,
    images: BTreeSet<String>,
    restricts_hosts: bool,
}

impl IsolatedHosts {
    pub fn new(options: &FilterScheduler) -> Self {
        Self {
            hosts: options.isolated_hosts.iter().cloned().collect(),
            images: options.isolated_images.iter().cloned().collect(),
            restricts_hosts: options.restrict_isolated_hosts_to_isolated_images,
        }
    }

    fn isolates(&self, instance: &Instance) -> bool {
        instance.request().image.id.as_ref().is_some_and(|id| self.images.contains(&**id))
    }
}

impl Filter for IsolatedHosts {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let is_isolated = self.hosts.contains(host.name());
        match self.isolates(instance) {
            true => require(is_isolated, "not isolated, as the image needs"),
            false => require(!is_isolated || !self.restricts_hosts, "kept for isolated images"),
        }
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Profile, [self.isolates(instance)])
    }
}
