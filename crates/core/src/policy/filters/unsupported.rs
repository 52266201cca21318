//! Refuses, by name, a request that needs a rule which is missing or not enabled. Placing it as if
//! it did not would break a promise to its owner.

use crate::model::{Name, Properties, Refusal, Request};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Unsupported {
    /// The names of the filters and weighers that are enabled.
    pub enabled: Vec<Name>,
}

/// Whether extra specs (after `hw:`) or image properties (after `hw_`) give the guest a NUMA layout.
fn lays_out_numa(properties: &Properties) -> bool {
    properties.iter().any(|(key, value)| {
        let Some(name) = key.strip_prefix("hw:").or_else(|| key.strip_prefix("hw_")) else { return false };
        match name {
            "cpu_policy" => !value.trim().eq_ignore_ascii_case("shared"),
            "mem_page_size" | "pmem" => true,
            _ => name.starts_with("numa_"),
        }
    })
}

impl Filter for Unsupported {
    fn check(&self, _: &Host, _: &Instance) -> Result<(), Refusal> {
        Ok(())
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        let specs = &request.flavor.extra_specs;
        if request.has_numa_topology || lays_out_numa(specs) || lays_out_numa(&request.image.properties) {
            return Err("it needs NUMATopologyFilter, which zonecast does not have".into());
        }
        if request.has_pci_requests || specs.contains_key("pci_passthrough:alias") {
            return Err("it needs PciPassthroughFilter, which zonecast does not have".into());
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
