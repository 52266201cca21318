//! Refuses, by name, a request that needs a rule which is missing or not enabled. Placing it as if
//! it did not would break a promise to its owner.

use crate::model::{Name, Refusal, Request, flag};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Unsupported {
    /// The names of the filters and weighers that are enabled.
    pub enabled: Vec<Name>,
}

/// What a request asks of a host's cells or devices that no assignment can give.
fn unsupported_hardware(request: &Request) -> Option<&'static str> {
    let (specs, properties) = (&request.flavor.extra_specs, &request.image.properties);
    let has_nodes = request.needs.as_ref().is_some_and(|needs| !needs.nodes.is_empty());
    let locks_memory = || {
        let values = [specs.get("hw:locked_memory"), properties.get("hw_locked_memory")];
        values.into_iter().flatten().any(|value| flag(value) == Some(true))
    };
    if specs.contains_key("hw:pmem") || properties.contains_key("hw_pmem") {
        Some("hw:pmem")
    } else if request.has_pci_requests {
        Some("pci_requests that no alias of the flavor stands for, such as those of network ports")
    } else if !has_nodes {
        request.has_numa_topology.then_some("a numa_topology that neither the flavor nor the image gives")
    } else if locks_memory() {
        Some("hw:locked_memory")
    } else {
        (request.encrypts_memory() == Ok(true)).then_some("hw:mem_encryption for a guest with NUMA nodes")
    }
}

impl Filter for Unsupported {
    fn check(&self, _: &Host, _: &Instance) -> Result<(), Refusal> {
        Ok(())
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        if let Some(what) = unsupported_hardware(request) {
            return Err(format!("zonecast does not support {what}"));
        }
        if request.availability_zone.as_ref().is_some_and(|zone| zone.contains(':')) {
            return Err("only an admin may name a host in availability_zone".into());
        }
        let Some(policy) = request.group.as_ref().and_then(|group| group.policy) else { return Ok(()) };
        let needed = policy.rule();
        if self.enabled.iter().any(|name| **name == *needed || Some(&**name) == needed.strip_prefix("Server"))
        {
            return Ok(());
        }
        Err(format!("its server group needs {needed}, which is not enabled"))
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Nothing
    }
}
