//! Keeps hosts that have room, by the ledger's own fit check.

use crate::ledger::fit::{self, STANDARD};
use crate::model::{Refusal, Resource};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

/// One of RAM, CPUs and disk, by its place in [`STANDARD`].
pub struct Standard(pub usize);

impl Filter for Standard {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        fit::standard_capacity(&host.view, &STANDARD[self.0], instance.newcomer())
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        // Whether such a guest takes any of a host's memory depends on the host.
        if instance.may_have_huge_pages() && STANDARD[self.0] == Resource::Ram {
            key.push(instance.request().size.memory_mb);
            return Scope::Usage;
        }
        Scope::Room(self.0)
    }
}

/// The countable resources that the flavor asks for.
pub struct Custom;

impl Filter for Custom {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        fit::custom_capacity(&host.view, &instance.request().size)
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        let wanted = &instance.request().size.custom;
        if wanted.is_empty() {
            return Scope::Nothing;
        }
        key.push(wanted);
        Scope::Usage
    }
}
