//! Makes up the cells and devices of a simulated host.

use super::Settings;
use crate::model::hardware::{Cell, CpuSet, DeviceType, MAX_CELLS, MAX_CPUS, Pages};
use crate::node::BadHardwareOption;
use crate::node::drivers::Device;
use crate::node::pci_address::{PciAddress, pci_id};

/// Each device has a bus to itself.
const MAX_DEVICES: usize = 255;
const MAX_THREADS_PER_CORE: u32 = 8;

impl Settings {
    /// The cells and the devices that these options describe.
    pub fn hardware(&self) -> Result<(Vec<Cell>, Vec<Device>), BadHardwareOption> {
        let most_cells = if self.vcpus > MAX_CPUS { 0 } else { self.vcpus.min(MAX_CELLS as u32) };
        if self.cells > most_cells {
            return Err(bad("cells", format!("must be at most {most_cells} for {} vcpus", self.vcpus)));
        }
        if !(1..=MAX_THREADS_PER_CORE).contains(&self.threads_per_core) {
            return Err(bad("threads_per_core", format!("must be from 1 to {MAX_THREADS_PER_CORE}")));
        }
        if self.cells == 0 && (self.huge_pages_2mb > 0 || self.huge_pages_1gb > 0) {
            return Err(bad(self.huge_pages_option(), "needs `cells`".into()));
        }
        Ok(((0..self.cells).map(|id| self.cell(id)).collect::<Result<_, _>>()?, self.devices()?))
    }

    fn cell(&self, id: u32) -> Result<Cell, BadHardwareOption> {
        let start = |total: u32, id: u32| (u64::from(total) * u64::from(id) / u64::from(self.cells)) as u32;
        let cpuset = CpuSet::span(start(self.vcpus, id), start(self.vcpus, id + 1));
        let memory_mb = i64::from(start(self.memory_mb, id + 1) - start(self.memory_mb, id));
        let huge = [(2 << 10, self.huge_pages_2mb), (1 << 20, self.huge_pages_1gb)];
        let huge = huge.map(|(size_kb, total)| Pages { size_kb, total: total.into(), ..Pages::default() });
        let ordinary_kb =
            memory_mb * 1024 - huge.iter().map(|pages| pages.size_kb * pages.total).sum::<i64>();
        if ordinary_kb < 0 {
            return Err(bad(
                self.huge_pages_option(),
                format!("the pages do not fit in a cell of {memory_mb} MB"),
            ));
        }
        let mut pages = vec![Pages { size_kb: 4, total: ordinary_kb / 4, ..Pages::default() }];
        pages.extend(huge.into_iter().filter(|pages| pages.total > 0));
        let siblings =
            Vec::from_iter(cpuset.iter()).chunks(self.threads_per_core as usize).map(Into::into).collect();
        Ok(Cell { id, socket: Some(id), cpuset, siblings, memory_mb, pages: pages.into(), ..Cell::default() })
    }

    fn huge_pages_option(&self) -> &'static str {
        if self.huge_pages_1gb > 0 { "huge_pages_1gb" } else { "huge_pages_2mb" }
    }

    fn devices(&self) -> Result<Vec<Device>, BadHardwareOption> {
        let mut devices = Vec::new();
        for (at, entry) in self.pci_devices.iter().enumerate() {
            let bad = |problem| bad(&format!("pci_devices[{at}]"), problem);
            let (vendor_id, product_id, count) = read_devices(entry)
                .ok_or_else(|| bad("expected vendor:product:count, as in 10de:20b5:4".into()))?;
            if count > MAX_DEVICES - devices.len() {
                return Err(bad(format!("a host may have at most {MAX_DEVICES} devices")));
            }
            for number in devices.len() as u32..(devices.len() + count) as u32 {
                devices.push(Device {
                    address: PciAddress([0, number + 1, 0, 0]).to_string().into(),
                    parent_address: None,
                    vendor_id: vendor_id.as_str().into(),
                    product_id: product_id.as_str().into(),
                    dev_type: DeviceType::Plain,
                    numa_node: number.checked_rem(self.cells),
                    tags: Default::default(),
                });
            }
        }
        Ok(devices)
    }
}

fn read_devices(entry: &str) -> Option<(String, String, usize)> {
    let mut parts = entry.splitn(3, ':');
    Some((pci_id(parts.next()?)?, pci_id(parts.next()?)?, parts.next().unwrap_or("1").trim().parse().ok()?))
}

fn bad(option: &str, problem: String) -> BadHardwareOption {
    BadHardwareOption::new(format!("simulated.{option}"), problem)
}
