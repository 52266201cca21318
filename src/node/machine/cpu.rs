//! Describes the machine's CPU as Nova's `cpu_info` does, since flavors name its keys and values.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// A report's `cpu_info`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub arch: String,
    pub vendor: String,
    pub model: String,
    pub features: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maxphysaddr: Option<AddressWidth>,
}

/// The number of NUMA cells, and of each further part within the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub cells: usize,
    pub sockets: usize,
    pub cores: usize,
    pub threads: usize,
}

/// The width of a physical address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressWidth {
    /// libvirt says `emulate` of a host's own.
    pub mode: String,
    pub bits: u32,
}

impl Cpu {
    /// What the operating system knows.
    pub fn measure() -> Self {
        let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        let first = system.cpus().first();
        let cpu = Self {
            arch: System::cpu_arch(),
            vendor: vendor_name(first.map_or("", sysinfo::Cpu::vendor_id)).to_owned(),
            model: first.map_or("", sysinfo::Cpu::brand).trim().to_owned(),
            ..Self::default()
        };
        #[cfg(target_os = "linux")]
        if let Ok(info) = <procfs::CpuInfo as procfs::Current>::current() {
            return cpu.with_details(&info, numa_cells());
        }
        cpu
    }

    #[cfg(target_os = "linux")]
    fn with_details(self, info: &procfs::CpuInfo, cells: usize) -> Self {
        // Both `8` and `46 bits physical, 48 bits virtual` begin with the number.
        let number = |field| info.get_field(0, field)?.split(' ').next()?.parse::<u32>().ok();
        let sockets: BTreeSet<_> = (0..info.num_cores()).filter_map(|cpu| info.physical_id(cpu)).collect();
        let topology = number("cpu cores").zip(number("siblings")).map(|(cores, siblings)| Topology {
            cells,
            sockets: (sockets.len() / cells).max(1),
            cores: cores as usize,
            threads: siblings.checked_div(cores).unwrap_or(1) as usize,
        });
        // ARM has its own word for them.
        let flags = info.get_field(0, "flags").or_else(|| info.get_field(0, "Features"));
        Self {
            features: flags.unwrap_or_default().split_whitespace().map(str::to_owned).collect(),
            topology,
            maxphysaddr: number("address sizes").map(|bits| AddressWidth { mode: "emulate".into(), bits }),
            ..self
        }
    }
}

/// libvirt's name for what the CPUID instruction says.
fn vendor_name(id: &str) -> &str {
    match id {
        "GenuineIntel" => "Intel",
        "AuthenticAMD" => "AMD",
        "HygonGenuine" => "Hygon",
        other => other,
    }
}

#[cfg(target_os = "linux")]
fn numa_cells() -> usize {
    let entries = std::fs::read_dir("/sys/devices/system/node").into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"node")).count().max(1)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use procfs::FromRead;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_kernels_description_gets_novas_keys_and_names() {
        let processor = |number: u32| {
            format!(
                "processor\t: {number}\nphysical id\t: {}\nsiblings\t: 4\ncpu cores\t: 2\nflags\t: vmx aes\n\
                 address sizes\t: 46 bits physical, 48 bits virtual\n\n",
                number / 4
            )
        };
        let info = procfs::CpuInfo::from_read((0..8).map(processor).collect::<String>().as_bytes()).unwrap();
        let cpu = Cpu { vendor: vendor_name("GenuineIntel").into(), ..Cpu::default() };
        let expected = json!({
            "arch": "", "vendor": "Intel", "model": "", "features": ["aes", "vmx"],
            "topology": {"cells": 2, "sockets": 1, "cores": 2, "threads": 2},
            "maxphysaddr": {"mode": "emulate", "bits": 46},
        });
        assert_eq!(json!(cpu.with_details(&info, 2)), expected);
    }
}
