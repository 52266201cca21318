//! The options of the agent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::ReservedPages;

/// The [node agent](node.md).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// What runs the guests: `libvirt`, `hook`, `simulated` or `none`. `--driver` overrides it.
    pub driver: DriverKind,
    /// Where the agent keeps [its state](node.md#restarts). Unset means `/var/lib/zonecast`, but simulated
    /// nodes then keep none. `--state-dir` overrides it.
    pub state_dir: Option<PathBuf>,
    /// A folder on the file system that the host reports as its disk. Hosts that share it [divide
    /// it](node.md#shared-storage). Unset means libvirt's `instance_dir`, or else `state_dir`.
    pub disk_path: Option<PathBuf>,
    /// Traits to report, such as `["CUSTOM_SSD"]`.
    pub traits: Vec<String>,
    /// Totals of countable resources to report, such as `{ VGPU = 4 }`.
    pub resources: BTreeMap<String, u32>,
    /// After the machine boots, [starts the guests](node.md#autostart) that were running.
    pub autostart: bool,
    /// The least seconds between two such starts, or restarts after crashes.
    pub autostart_interval: u32,
    /// The most restarts in a row of a guest that crashes. 0 leaves it down.
    pub max_crash_restarts: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            driver: DriverKind::default(),
            state_dir: None,
            disk_path: None,
            traits: Vec::new(),
            resources: BTreeMap::new(),
            autostart: true,
            autostart_interval: 2,
            max_crash_restarts: 5,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DriverKind {
    /// Reports the machine, and builds nothing
    #[default]
    None,
    /// QEMU and KVM, through virsh
    Libvirt,
    /// Your own program: command in [hook]
    Hook,
    /// Guests that exist only on paper
    Simulated,
}

/// The options of Nova's that only the [node agent](node.md) reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NovaSettings {
    /// Seconds between heartbeats when nothing changes. Keep it well below `service_down_time`. At least 1.
    pub report_interval: u32,
    /// The most builds at once. 0 is no limit.
    pub max_concurrent_builds: u32,
    /// Memory that the host keeps for itself. Each cell gives its share.
    pub reserved_host_memory_mb: u32,
    /// Pages that the host keeps beside that, such as `["node:0,size:2MB,count:64"]`. A bare size is in KiB. In a
    /// variable, put `;` between entries.
    pub reserved_huge_pages: ReservedPages,
    /// CPUs that the host keeps for itself. It must be 0 if `cpu_shared_set` or `cpu_dedicated_set` is set.
    pub reserved_host_cpus: u32,
    /// Disk that the host keeps for itself.
    pub reserved_host_disk_mb: u32,
}

impl Default for NovaSettings {
    fn default() -> Self {
        Self {
            report_interval: 10,
            max_concurrent_builds: 10,
            reserved_host_memory_mb: 512,
            reserved_huge_pages: ReservedPages::default(),
            reserved_host_cpus: 0,
            reserved_host_disk_mb: 0,
        }
    }
}
