//! The units of the oldest reports, whose keys do not state them.

use serde::{Deserialize, Serialize};

use super::Name;

/// A unit in which a driver reports memory or disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Bytes,
    Mib,
    Gib,
}

/// The units that an operator sets for some hosts, where the guess from a report is wrong.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct UnitOverride {
    /// The hosts meant; empty means all.
    pub hosts: Vec<Name>,
    /// Narrows it to hosts that report this `hypervisor_type`.
    pub hypervisor_type: Option<Name>,
    /// The unit of `host_memory_total` and `host_memory_free`.
    pub memory: Option<Unit>,
    /// The unit of `disk_total`, `disk_used` and `disk_available`.
    pub disk: Option<Unit>,
}
