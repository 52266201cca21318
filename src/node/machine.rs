//! Measures the machine on which the agent runs.

use std::path::Path;

use serde::Serialize;
use sysinfo::{CpuRefreshKind, Disks, MemoryRefreshKind, RefreshKind, System};

use super::NovaSettings;
use crate::model::Resources;

/// What a machine offers to guests.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub capacity: Resources,
    pub cpu: Cpu,
}

/// A report's `cpu_info`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Cpu {
    pub arch: String,
    pub vendor: String,
    pub model: String,
    pub features: Vec<String>,
}

impl Machine {
    /// The whole machine, less what is reserved. Its disk is the file system that holds `disk_path`.
    pub fn measure(disk_path: &Path, reserved: &NovaSettings) -> Self {
        let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted.with_cpu(CpuRefreshKind::nothing()));
        let first = system.cpus().first();
        Self {
            capacity: offered(system.total_memory(), system.cpus().len(), disk_bytes(disk_path), reserved),
            cpu: Cpu {
                arch: std::env::consts::ARCH.to_owned(),
                vendor: first.map_or("", sysinfo::Cpu::vendor_id).to_owned(),
                model: first.map_or("", sysinfo::Cpu::brand).trim().to_owned(),
                features: cpu_flags(),
            },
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
    Resources {
        memory_mb: less(memory_bytes >> 20, reserved.reserved_host_memory_mb),
        vcpus: less(cpus as u64, reserved.reserved_host_cpus),
        disk_gb: less(disk_bytes >> 20, reserved.reserved_host_disk_mb) >> 10,
        ..Resources::default()
    }
}

fn disk_bytes(path: &Path) -> u64 {
    // A driver may make its folder only at the first build.
    let path = path.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_else(|| "/".into());
    let disks = Disks::new_with_refreshed_list();
    let holders = disks.iter().filter(|disk| path.starts_with(disk.mount_point()));
    holders.max_by_key(|disk| disk.mount_point().as_os_str().len()).map_or(0, sysinfo::Disk::total_space)
}

#[cfg(target_os = "linux")]
fn cpu_flags() -> Vec<String> {
    use procfs::{CpuInfo, Current};
    let Ok(cpus) = CpuInfo::current() else { return Vec::new() };
    // ARM has its own word for them.
    let flags = cpus.get_field(0, "flags").or_else(|| cpus.get_field(0, "Features"));
    flags.unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

#[cfg(not(target_os = "linux"))]
fn cpu_flags() -> Vec<String> {
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_reserved_is_not_offered_and_never_leaves_less_than_nothing() {
        let reserved =
            NovaSettings { reserved_host_cpus: 5, reserved_host_disk_mb: 1, ..NovaSettings::default() };
        let Resources { memory_mb, vcpus, disk_gb, .. } = offered(8 << 30, 4, 100 << 30, &reserved);
        assert_eq!((memory_mb, vcpus, disk_gb), (7680, 0, 99));
    }
}
