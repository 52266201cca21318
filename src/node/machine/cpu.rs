//! Describes the machine's CPU as Nova's `cpu_info` does, since flavors name its keys and values.

use std::collections::BTreeSet;

use sysinfo::{CpuRefreshKind, RefreshKind, System};
use zonecast_core::agent::driver::{AddressWidth, Cpu, CpuTopology};

/// Asks the operating system.
pub fn measure() -> Cpu {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let first = system.cpus().first();
    let cpu = Cpu {
        arch: System::cpu_arch(),
        vendor: vendor_name(first.map_or("", sysinfo::Cpu::vendor_id)).to_owned(),
        model: first.map_or("", sysinfo::Cpu::brand).trim().to_owned(),
        ..Cpu::default()
    };
    #[cfg(target_os = "linux")]
    if let Ok(info) = <procfs::CpuInfo as procfs::Current>::current() {
        return with_details(cpu, &info, numa_cells());
    }
    cpu
}

#[cfg(target_os = "linux")]
fn with_details(cpu: Cpu, info: &procfs::CpuInfo, cells: usize) -> Cpu {
    // Both `8` and `46 bits physical, 48 bits virtual` begin with the number.
    let number = |field| info.get_field(0, field)?.split(' ').next()?.parse::<u32>().ok();
    let sockets: BTreeSet<_> = (0..info.num_cores()).filter_map(|core| info.physical_id(core)).collect();
    let topology = number("cpu cores").zip(number("siblings")).map(|(cores, siblings)| CpuTopology {
        cells,
        sockets: (sockets.len() / cells).max(1),
        cores: cores as usize,
        threads: siblings.checked_div(cores).unwrap_or(1) as usize,
    });
    // ARM has its own word for them.
    let flags = info.get_field(0, "flags").or_else(|| info.get_field(0, "Features"));
    Cpu {
        features: flags.unwrap_or_default().split_whitespace().map(str::to_owned).collect(),
        topology,
        maxphysaddr: number("address sizes").map(|bits| AddressWidth { mode: "emulate".into(), bits }),
        ..cpu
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
        assert_eq!(json!(with_details(cpu, &info, 2)), expected);
    }
}
