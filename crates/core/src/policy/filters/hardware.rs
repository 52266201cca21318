//! Keeps hosts that have the guest's PCI devices, and a cell for each of its nodes, by the ledger's own fit
//! check. These are PciPassthroughFilter and NUMATopologyFilter. A claim needs them, so they are always on.

use crate::ledger::fit;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Devices;

impl Filter for Devices {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let Some(needs) = instance.needs().filter(|needs| !needs.devices.is_empty()) else { return Ok(()) };
        host.view.vacancy().has_devices(needs).map_err(Refusal::Misfit)
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        instance.needs().map_or(Scope::Nothing, |needs| key.of(Scope::Usage, &needs.devices))
    }
}

pub struct Cells;

impl Filter for Cells {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let Some(needs) = instance.needs().filter(|needs| !needs.nodes.is_empty()) else { return Ok(()) };
        host.view.vacancy().has_cells(needs).map_err(Refusal::Misfit)?;
        fit::room_for_pinned_vcpus(&host.view, &instance.request().size)
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        let needs = instance.needs().filter(|needs| !needs.nodes.is_empty());
        key.of(Scope::Usage, needs.map(|needs| (needs, instance.request().size.vcpus)))
    }
}
