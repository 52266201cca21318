//! Narrows the hardware in a driver's survey to what the node's options offer to guests.

mod device_spec;
mod settings;
#[cfg(test)]
mod tests;

use super::NovaSettings;
use super::drivers::{Device, Survey};
use crate::model::hardware::{Cell, CpuSet, PageSize};
use device_spec::DeviceSpec;
pub use device_spec::INTERFACES_TAG;
pub use settings::{ComputeSettings, CpuList, PciSettings, ReservedPages};

const SHARED: &str = "compute.cpu_shared_set";
const DEDICATED: &str = "compute.cpu_dedicated_set";
const RESERVED_PAGES: &str = "DEFAULT.reserved_huge_pages";

/// An option that contradicts another, or the host's hardware.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct BadHardwareOption {
    /// Such as `pci.device_spec[2]`.
    pub key: String,
    pub problem: String,
}

impl BadHardwareOption {
    pub(super) fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }
}

/// The default offers all that a driver has.
#[derive(Debug, Clone, Default)]
pub struct Offer {
    division: Option<Division>,
    reserved_pages: ReservedPages,
    reserved_memory_mb: i64,
    device_specs: Vec<DeviceSpec>,
}

#[derive(Debug, Clone)]
struct Division {
    shared: CpuSet,
    dedicated: CpuSet,
}

impl Offer {
    pub fn new(
        compute: &ComputeSettings,
        pci: &PciSettings,
        nova: &NovaSettings,
    ) -> Result<Self, BadHardwareOption> {
        let division = Division::new(compute)?;
        if division.is_some() && nova.reserved_host_cpus > 0 {
            let problem =
                "cannot stand beside cpu_shared_set or cpu_dedicated_set; leave the host's CPUs out of those";
            return Err(BadHardwareOption::new("DEFAULT.reserved_host_cpus", problem));
        }
        let spec = |(at, entry)| {
            DeviceSpec::new(entry)
                .map_err(|problem| BadHardwareOption::new(format!("pci.device_spec[{at}]"), problem))
        };
        Ok(Self {
            division,
            reserved_pages: nova.reserved_huge_pages.clone(),
            reserved_memory_mb: nova.reserved_host_memory_mb.into(),
            device_specs: pci.device_spec.0.iter().enumerate().map(spec).collect::<Result<_, _>>()?,
        })
    }

    /// Whether an option has no effect on a survey without cells.
    pub fn needs_cells(&self) -> bool {
        self.division.is_some() || !self.reserved_pages.0.is_empty()
    }

    pub fn apply(&self, survey: &mut Survey) -> Result<(), BadHardwareOption> {
        survey.pci_devices = self.select(&survey.pci_devices);
        let cells = &mut survey.cells;
        if cells.is_empty() {
            return Ok(());
        }
        if let Some(division) = &self.division {
            division.apply(cells)?;
        }
        self.reserve_pages(cells)?;
        // The machine's own capacity has had both taken off, and `reserved_host_*` does not apply to any other.
        match &mut survey.capacity {
            Some(capacity) => {
                capacity.memory_mb = (capacity.memory_mb - self.reserved_pages.memory_mb()).max(0)
            }
            None => self.reserve_memory(cells),
        }
        Ok(())
    }

    /// A device has the tags of the first entry that selects it.
    fn select(&self, devices: &[Device]) -> Vec<Device> {
        let offered = |device: &Device| {
            let mut offered = device.clone();
            // It would put each virtual function in a pool of its own.
            offered.tags.remove(INTERFACES_TAG);
            if !self.device_specs.is_empty() {
                offered.tags.extend(
                    self.device_specs.iter().find(|spec| spec.selects(device, devices))?.tags.clone(),
                );
            }
            Some(offered)
        };
        devices.iter().filter_map(offered).collect()
    }

    fn reserve_pages(&self, cells: &mut [Cell]) -> Result<(), BadHardwareOption> {
        for (&(id, size_kb), &count) in self.reserved_pages.0.iter().filter(|(_, count)| **count > 0) {
            let too_few = |total| {
                let size = PageSize::Kb(size_kb);
                BadHardwareOption::new(
                    RESERVED_PAGES,
                    format!("keeps {count} pages of {size} in cell {id}, {total}"),
                )
            };
            let cell = cells.iter_mut().find(|cell| cell.id == id);
            let cell = cell.ok_or_else(|| too_few("which the host lacks".into()))?;
            match cell.pages.iter_mut().find(|pages| pages.size_kb == size_kb) {
                Some(pages) if pages.total >= count.into() => pages.reserved = count.into(),
                pages => return Err(too_few(format!("which has {}", pages.map_or(0, |pages| pages.total)))),
            }
            cell.memory_mb = (cell.memory_mb - size_kb.saturating_mul(count.into()) / 1024).max(0);
        }
        Ok(())
    }

    /// Each cell gives its share in ordinary pages, so that guests that are bound to one cannot take all of it.
    fn reserve_memory(&self, cells: &mut [Cell]) {
        let (mut wanted_mb, mut left_mb) =
            (self.reserved_memory_mb, cells.iter().map(ordinary_mb).sum::<i64>());
        for cell in cells {
            let own_mb = ordinary_mb(cell);
            let share_mb =
                (i128::from(wanted_mb.min(left_mb)) * i128::from(own_mb) / i128::from(left_mb.max(1))) as i64;
            wanted_mb -= share_mb;
            left_mb -= own_mb;
            cell.memory_mb = (cell.memory_mb - share_mb).max(0);
            if let Some(pages) = cell.pages.iter_mut().find(|pages| !pages.is_huge()) {
                pages.reserved += share_mb * 1024 / pages.size_kb;
            }
        }
    }
}

/// The memory of a cell that is neither in huge pages nor reserved.
fn ordinary_mb(cell: &Cell) -> i64 {
    match cell.pages.iter().find(|pages| !pages.is_huge()) {
        Some(pages) => (pages.total - pages.reserved) * pages.size_kb / 1024,
        None if cell.pages.is_empty() => cell.memory_mb,
        None => 0,
    }
}

impl Division {
    fn new(
        ComputeSettings { cpu_shared_set, cpu_dedicated_set }: &ComputeSettings,
    ) -> Result<Option<Self>, BadHardwareOption> {
        if cpu_shared_set.is_none() && cpu_dedicated_set.is_none() {
            return Ok(None);
        }
        let [shared, dedicated] = [cpu_shared_set, cpu_dedicated_set]
            .map(|list| list.clone().map(|list| list.0).unwrap_or_default());
        let both = shared.intersection(&dedicated);
        if !both.is_empty() {
            return Err(BadHardwareOption::new(
                DEDICATED,
                format!("has {both}, which cpu_shared_set has too"),
            ));
        }
        Ok(Some(Self { shared, dedicated }))
    }

    fn apply(&self, cells: &mut [Cell]) -> Result<(), BadHardwareOption> {
        let mut present = CpuSet::default();
        for cell in cells {
            let cpus = CpuSet::from_iter(cell.cpuset.iter().chain(cell.pcpuset.iter()));
            present.add_all(&cpus);
            cell.cpuset = cpus.intersection(&self.shared);
            cell.pcpuset = cpus.intersection(&self.dedicated);
            for core in &mut cell.siblings {
                core.retain(|&mut cpu| self.shared.contains(cpu) || self.dedicated.contains(cpu));
            }
            cell.siblings.retain(|core| !core.is_empty());
        }
        for (key, cpus) in [(SHARED, &self.shared), (DEDICATED, &self.dedicated)] {
            let missing = cpus.without(&present);
            if !missing.is_empty() {
                return Err(BadHardwareOption::new(
                    key,
                    format!("has {missing}, but the host's CPUs are {present}"),
                ));
            }
        }
        Ok(())
    }
}
