//! The options of the agent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// `[node]`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub driver: DriverKind,
    /// Where the agent keeps what it has taken on.
    pub state_dir: Option<PathBuf>,
    /// A path on the file system that holds the guests' disks.
    pub disk_path: Option<PathBuf>,
    pub traits: Vec<String>,
    /// The totals of countable resources.
    pub resources: BTreeMap<String, u32>,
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

/// The agent's part of `[DEFAULT]`, with Nova's names and defaults.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NovaSettings {
    /// Seconds between reports, when nothing changes.
    pub report_interval: u32,
    /// 0 is no limit.
    pub max_concurrent_builds: u32,
    pub reserved_host_memory_mb: u32,
    pub reserved_host_cpus: u32,
    pub reserved_host_disk_mb: u32,
}

impl Default for NovaSettings {
    fn default() -> Self {
        Self {
            report_interval: 10,
            max_concurrent_builds: 10,
            reserved_host_memory_mb: 512,
            reserved_host_cpus: 0,
            reserved_host_disk_mb: 0,
        }
    }
}
