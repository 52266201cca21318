//! The demo's dedicated CPUs and GPUs: what a host has of them, and how a flavor asks for them.

use serde_json::json;

use super::scenario::Size;
use crate::model::Properties;
use crate::model::hardware::{CpuSet, JsonObjects};
use crate::node::drivers::simulated;
use crate::node::{ComputeSettings, CpuList, NovaSettings, Offer, PciSettings};

const CELLS: u64 = 2;
const GPU_VENDOR: &str = "10de";
const GPU_PRODUCT: &str = "20b5";

/// What is given to one guest alone. A host has it beside its [`Size`], whose vCPUs are the shared ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dedicated {
    pub cpus: u64,
    pub gpus: u64,
}

impl Dedicated {
    pub const NONE: Self = Self::new(0, 0);

    pub const fn new(cpus: u64, gpus: u64) -> Self {
        Self { cpus, gpus }
    }

    /// The extra specs of a flavor that takes this much.
    pub fn extra_specs(self) -> Properties {
        let mut specs = Properties::new();
        if self.cpus > 0 {
            specs.insert("hw:cpu_policy".into(), "dedicated".into());
        }
        if self.gpus > 0 {
            specs.insert("pci_passthrough:alias".into(), format!("gpu:{}", self.gpus).into());
        }
        specs
    }

    /// By cell, the dedicated CPUs of a host that has this much. Each cell's shared CPUs come before them.
    pub fn cpus_by_cell(self, size: Size) -> impl Iterator<Item = CpuSet> {
        let ends = (1..=CELLS).map(move |cells| cells * (size.vcpus + self.cpus) / CELLS);
        ends.map(move |end| CpuSet::span((end - self.cpus / CELLS) as u32, end as u32))
    }

    /// The hypervisor of a host that has this much, and what its agent offers of it.
    pub fn host(self, size: Size) -> anyhow::Result<(simulated::Settings, Offer)> {
        let [memory_mb, vcpus, disk_gb] = size.amounts().map(|amount| amount as u32);
        let mut hypervisor = simulated::Settings { memory_mb, vcpus, disk_gb, ..Default::default() };
        if self == Self::NONE {
            return Ok((hypervisor, Offer::default()));
        }
        hypervisor.vcpus += self.cpus as u32;
        hypervisor.cells = CELLS as u32;
        hypervisor.pci_devices = vec![format!("{GPU_VENDOR}:{GPU_PRODUCT}:{}", self.gpus)];
        let mut dedicated = CpuSet::default();
        self.cpus_by_cell(size).for_each(|cpus| dedicated.add_all(&cpus));
        let compute = ComputeSettings {
            cpu_shared_set: Some(CpuList(CpuSet::span(0, hypervisor.vcpus).without(&dedicated))),
            cpu_dedicated_set: Some(CpuList(dedicated)),
        };
        Ok((hypervisor, Offer::new(&compute, &PciSettings::default(), &NovaSettings::default())?))
    }
}

/// The workers' `[pci] alias`. A guest takes a GPU of another cell if its own has none.
pub fn aliases() -> JsonObjects {
    let gpu = json!({"name": "gpu", "vendor_id": GPU_VENDOR, "product_id": GPU_PRODUCT, "numa_policy": "preferred"});
    JsonObjects(Vec::from_iter(gpu.as_object().cloned()))
}
