//! Measures the machine on which the agent runs.

pub mod boot;
pub mod cpu;
mod disk;

use std::path::Path;

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use zonecast_core::agent::driver::Cpu;

use super::NovaSettings;
use crate::model::Resources;
pub use disk::{DiskShare, DiskUse, storage_id_path};

/// What a machine offers to guests.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub capacity: Resources,
    pub cpu: Cpu,
}

impl Machine {
    /// The whole machine, less what is reserved. Its disk is the file system that holds `disk_path`,
    /// of which a host that builds guests offers only its [`DiskShare`].
    pub fn measure(disk_path: &Path, reserved: &NovaSettings) -> Self {
        let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted.with_cpu(CpuRefreshKind::nothing()));
        // The folder may not have been made yet.
        let disk_bytes = disk_path.ancestors().find_map(|path| disk::size_bytes(path).ok()).unwrap_or(0);
        Self {
            capacity: offered(system.total_memory(), system.cpus().len(), disk_bytes, reserved),
            cpu: cpu::measure(),
        }
    }

    pub fn host_name() -> Option<String> {
        System::host_name()
    }

    /// The number of processes that wanted a CPU, over the last minute.
    pub fn load() -> f64 {
        System::load_average().one
    }
}

fn offered(memory_bytes: u64, cpus: usize, disk_bytes: u64, reserved: &NovaSettings) -> Resources {
    let less = |total: u64, reserved: u32| total.saturating_sub(reserved.into()).cast_signed();
    let memory_mb = less(memory_bytes >> 20, reserved.reserved_host_memory_mb);
    Resources {
        memory_mb: (memory_mb - reserved.reserved_huge_pages.memory_mb()).max(0),
        vcpus: less(cpus as u64, reserved.reserved_host_cpus),
        disk_gb: disk::usable_gb(disk_bytes, reserved.reserved_host_disk_mb),
        ..Resources::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_reserved_is_not_offered_and_never_leaves_less_than_nothing() {
        let mut reserved =
            NovaSettings { reserved_host_cpus: 5, reserved_host_disk_mb: 1, ..NovaSettings::default() };
        reserved.reserved_huge_pages.0.insert((0, 2048), 40);
        let Resources { memory_mb, vcpus, disk_gb, .. } = offered(8 << 30, 4, 100 << 30, &reserved);
        assert_eq!((memory_mb, vcpus, disk_gb), (7600, 0, 99));
    }

    /// Like a network mount, `/proc` is missing from the usual lists of disks.
    #[test]
    #[cfg(target_os = "linux")]
    fn the_disk_is_the_file_system_of_the_path_and_not_of_a_folder_above() {
        let disk_gb = |path: &str| Machine::measure(path.as_ref(), &NovaSettings::default()).capacity.disk_gb;
        assert!(disk_gb(env!("CARGO_MANIFEST_DIR")) > 0);
        assert_eq!(disk_gb("/proc/not/made/yet"), 0);
    }
}
