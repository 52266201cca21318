//! What a host says of itself, in one form for every generation and driver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hardware::{Assignment, Topology};
use super::{InstanceSpec, Labels, Name, Properties, Resource, Status, is_default};

/// One `update_service_capabilities` message.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    /// The service that reports: `compute`, `volume`, ...
    pub topic: Name,
    pub host: Name,
    /// One entry for each hypervisor that the host's service manages.
    pub nodes: Vec<NodeReport>,
}

/// A compute host's word that nothing has changed since a report, but perhaps its metrics.
#[derive(Debug, Clone, PartialEq)]
pub struct Heartbeat {
    pub host: Name,
    pub sequence: u64,
    /// The `sequence` of that report.
    pub since: u64,
    pub metrics: Option<BTreeMap<Name, f64>>,
}

/// The part of a report that describes one hypervisor.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    /// Its `hypervisor_hostname`.
    pub node: Option<Name>,
    /// Rises from one report to the next, where the node sends it.
    pub sequence: Option<u64>,
    /// The greatest position of any cast that the node had taken, where it says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub position: Option<u64>,
    pub profile: Profile,
    pub readings: Readings,
    /// Sorted by id. `None` where the report has no `instances` key, or the same list as the last
    /// one, which only `list_hash` then stands for. An empty list means that the host has no instances.
    pub instances: Option<Vec<Listed>>,
    /// A hash of the text of `instances`.
    pub list_hash: Option<u64>,
}

/// What kind of machine a host is. Like hosts share one copy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Platform {
    /// Such as `QEMU`.
    pub hypervisor_type: Option<Name>,
    /// Three digits a part: 8002002 is 8.2.2. Zero if not reported.
    pub hypervisor_version: i64,
    /// Rows of architecture, hypervisor and VM mode.
    pub supported_instances: Vec<Vec<Name>>,
    /// As reported; null if not.
    pub cpu_info: Value,
    /// Such as `HW_CPU_X86_AVX2`.
    pub traits: BTreeSet<Name>,
}

/// Everything in a report that is not an amount. Placing an instance changes none of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Profile {
    /// The kind of machine.
    // A snapshot stores each distinct platform once, apart from the hosts.
    #[serde(skip)]
    pub platform: Arc<Platform>,
    /// The host's address.
    #[serde(skip_serializing_if = "is_default")]
    pub host_ip: Option<Name>,
    /// The report's `stats`.
    #[serde(skip_serializing_if = "is_default")]
    pub stats: Properties,
    /// The host asks for no new work.
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: bool,
    /// Why the host's driver cannot list its guests.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub driver_error: Option<Name>,
    /// The host is marked as down.
    #[serde(skip_serializing_if = "is_default")]
    pub forced_down: bool,
    /// The host sends a whole report only when it changes, or is asked.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub sends_heartbeats: bool,
    /// The host answers each delete with `instance_deleted`.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub confirms_deletes: bool,
    /// The host takes `set_lease_end`, and lists that time with the guest.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub keeps_lease_ends: bool,
    /// The host answers each other command with `action_ended`.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub confirms_commands: bool,
    /// The host asks before it begins a move, says how each has ended, and can resize a guest in place.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub confirms_moves: bool,
    /// The host moves a guest that has a PCI device only while it is stopped, even if that is `live_migratable`.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub moves_devices_cold: bool,
    /// Names the folder of its guests' disks, if other hosts use that too.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_storage: Option<Name>,
    /// The instances that it has lost to other hosts, and still keeps a guest or a disk of.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub leftovers: Vec<Name>,
    /// The guests that it lists as stopped, and is yet to start.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub to_start: Vec<Name>,
    /// The report's version was 2.4 or later, so the host accepts casts that name a `node`.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub accepts_node: bool,
    /// Present if it is one of Nova's compute nodes, which send no reports.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub mirrored: Option<Arc<Mirrored>>,
    /// The keys that have no field of their own, as reported. The oldest drivers' memory and
    /// disk keys stay here too, in their own units.
    #[serde(skip_serializing_if = "is_default")]
    pub other: BTreeMap<Name, Value>,
}

/// What Nova knows a compute node by.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirrored {
    /// It is also that of the node's root provider in Placement.
    pub uuid: Name,
    pub cell: Name,
    /// That of its service, unless the service is forced down.
    pub service_version: Option<u32>,
}

/// One resource of a host, as reported.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gauge {
    /// The physical amount.
    pub total: i64,
    /// May exceed the total.
    pub used: i64,
    /// The allocation ratio, if the host states one.
    #[serde(skip_serializing_if = "is_default")]
    pub ratio: Option<f64>,
    /// The report gave only the free amount, which stands in for the total.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub free_only: bool,
    /// How much may be in use at once, where Placement says so and the ratio does not.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub limit: Option<i64>,
}

/// The amounts in a report. RAM, CPUs or disk that a report omits are not enforced on that host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Readings {
    /// Memory, in MiB.
    pub memory_mb: Option<Gauge>,
    /// `memory_mb` is about ordinary pages alone, so a guest in huge pages takes none of it.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_excludes_huge_pages: bool,
    /// Virtual CPUs.
    pub vcpus: Option<Gauge>,
    /// Local disk, or a volume host's store, in GiB.
    pub disk_gb: Option<Gauge>,
    /// Countable resources by name.
    #[serde(skip_serializing_if = "is_default")]
    pub custom: BTreeMap<Name, Gauge>,
    /// Disk that would be free if every thin disk grew to its full size, in GiB.
    #[serde(skip_serializing_if = "is_default")]
    pub disk_available_least_gb: Option<i64>,
    /// The vCPUs of its guests that are pinned, on a host that keeps its dedicated CPUs apart.
    #[serde(skip_serializing_if = "is_default")]
    pub vcpus_pinned: i64,
    /// Its cells and its PCI devices.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub topology: Option<Arc<Topology>>,
    /// Guests on the host.
    pub running_vms: i64,
    /// Builds, moves and snapshots under way.
    pub num_io_ops: i64,
    /// Builds that failed lately.
    pub failed_builds: i64,
    /// The report's `metrics`.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: BTreeMap<Name, f64>,
}

impl Readings {
    /// The reported figures for `resource`, if there are any.
    pub fn gauge(&self, resource: &Resource) -> Option<&Gauge> {
        match resource {
            Resource::Ram => self.memory_mb.as_ref(),
            Resource::Vcpu => self.vcpus.as_ref(),
            Resource::Disk => self.disk_gb.as_ref(),
            Resource::Custom(name) => self.custom.get(name),
        }
    }
}

/// An entry of a report's `instances`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub id: Name,
    /// What the entry says of its size and ties, if anything. It lets the ledger adopt an instance that it
    /// did not place.
    pub spec: Option<Arc<InstanceSpec>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub assignment: Option<Arc<Assignment>>,
    pub labels: Option<Labels>,
    pub status: Option<Status>,
    /// The host could not give it the size that was claimed, so `spec` has the one that it kept.
    pub resize_failed: bool,
    /// When its host was last told that its lease ends.
    pub lease_ends_at: Option<super::lease::Seconds>,
}
