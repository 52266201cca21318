//! What a guest needs of a host's cells and devices. This is a stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::topology::LARGEST_SMALL_PAGE_KB;
use super::{AssignedDevices, AssignedNode, Assignment, CpuSet, DeviceKind, DeviceType, Network};
use crate::model::{Name, Properties, is_default, stored_amount};

/// The tag of the devices that a SmartNIC manages.
const REMOTE_MANAGED: &str = "remote_managed";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    /// Each needs a cell of its own. A guest without nodes is charged to no cell.
    #[serde(skip_serializing_if = "is_default")]
    pub nodes: Vec<Node>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_policy: CpuPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub thread_policy: ThreadPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub emulator_threads: Option<EmulatorPolicy>,
    /// Its pinned vCPUs may not run on CPUs that other guests share.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_divided_host: bool,
    /// They are served in turn, with no going back.
    #[serde(skip_serializing_if = "is_default")]
    pub devices: Vec<DeviceRequest>,
    /// For each that some cell serves, one of its nodes must be in such a cell.
    #[serde(skip_serializing_if = "is_default")]
    pub networks: Vec<Network>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub vcpus: CpuSet,
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: CpuSet,
    #[serde(skip_serializing_if = "is_default")]
    pub realtime: CpuSet,
    #[serde(deserialize_with = "stored_amount")]
    pub memory_mb: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub page_size: Option<PageSize>,
}

/// An image may not ask for a later one than its flavor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CpuPolicy {
    #[default]
    Shared,
    Mixed,
    Dedicated,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadPolicy {
    #[default]
    Prefer,
    /// Each pinned vCPU has a core to itself.
    Isolate,
    /// Pinned vCPUs are siblings of one another.
    Require,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EmulatorPolicy {
    /// The emulator runs on the host's shared CPUs.
    Share,
    /// It has a dedicated CPU in the cell of node 0.
    Isolate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PageSize {
    Small,
    Large,
    Any,
    Kb(i64),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceRequest {
    pub alias: Name,
    pub count: u32,
    /// Any of them will do.
    pub matches: Vec<DeviceMatch>,
    pub numa_policy: NumaPolicy,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceMatch {
    /// A request for a port leaves the ids empty, and any will then do.
    pub vendor_id: Name,
    pub product_id: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub device_type: Option<DeviceType>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub live_migratable: Option<bool>,
    /// Tags that its pool must have, such as a port's `physical_network`. An empty one, it must lack.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Properties,
}

/// Which devices a guest may have if its own cells have too few.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NumaPolicy {
    /// None.
    Required,
    /// Those on the sockets of its cells.
    Socket,
    /// Those of no cell.
    #[default]
    Legacy,
    /// Any.
    Preferred,
}

impl Needs {
    /// What an adopted guest must be given elsewhere, to have the like of what it has.
    pub fn of(assignment: &Assignment) -> Self {
        let node = |it: &AssignedNode| Node {
            vcpus: it.vcpus.clone(),
            pinned: it.pinning.keys().copied().collect::<CpuSet>().intersection(&it.vcpus),
            realtime: it.realtime_vcpus.clone(),
            memory_mb: it.memory_mb,
            page_size: it.page_size_kb.map(PageSize::Kb),
        };
        let request = |AssignedDevices { kind, count }: &AssignedDevices| DeviceRequest {
            alias: format!("{}:{}", kind.vendor_id, kind.product_id).into(),
            count: *count,
            matches: vec![DeviceMatch {
                vendor_id: kind.vendor_id.clone(),
                product_id: kind.product_id.clone(),
                device_type: kind.dev_type,
                ..DeviceMatch::default()
            }],
            numa_policy: NumaPolicy::Preferred,
        };
        let nodes: Vec<Node> = assignment.numa.iter().map(node).collect();
        let cpu_policy = if nodes.iter().all(|node| node.pinned.is_empty()) {
            CpuPolicy::Shared
        } else if nodes.iter().all(|node| node.pinned == node.vcpus) {
            CpuPolicy::Dedicated
        } else {
            CpuPolicy::Mixed
        };
        let is_isolated = assignment.numa.iter().any(|node| !node.idle_cpus.is_empty());
        Self {
            nodes,
            cpu_policy,
            thread_policy: if is_isolated { ThreadPolicy::Isolate } else { ThreadPolicy::Prefer },
            emulator_threads: assignment.emulator_threads,
            needs_divided_host: cpu_policy == CpuPolicy::Mixed,
            devices: assignment.pci.iter().map(request).collect(),
            networks: Vec::new(),
        }
    }

    /// A guest that is moved as it runs cannot change the size of its pages.
    #[must_use]
    pub fn keeping_pages(&self, assignment: &Assignment) -> Self {
        let mut needs = self.clone();
        for (node, assigned) in needs.nodes.iter_mut().zip(&assignment.numa) {
            node.page_size = assigned.page_size_kb.map(PageSize::Kb);
        }
        needs
    }

    pub fn pinned_vcpus(&self) -> i64 {
        self.nodes.iter().map(|node| node.pinned.count()).sum()
    }

    pub fn may_have_huge_pages(&self) -> bool {
        self.nodes.iter().any(|node| match node.page_size {
            None | Some(PageSize::Small) => false,
            Some(PageSize::Large | PageSize::Any) => true,
            Some(PageSize::Kb(size_kb)) => size_kb > LARGEST_SMALL_PAGE_KB,
        })
    }

    /// Whether this node's cell must also have a CPU for the emulator.
    pub fn has_emulator_cpu(&self, node: usize) -> bool {
        node == 0 && self.emulator_threads == Some(EmulatorPolicy::Isolate)
    }

    /// The fewest dedicated CPUs that it can be given.
    pub fn dedicated_cpus(&self) -> i64 {
        self.pinned_vcpus() + i64::from(self.has_emulator_cpu(0))
    }
}

impl DeviceRequest {
    /// A whole port, and the devices that are set aside for networks, are given only to those who name them.
    pub fn accepts(&self, kind: &DeviceKind) -> bool {
        let flag = |tag| kind.tags.get(tag).and_then(|value| crate::model::flag(value));
        let has_id = |wanted: &str, own: &str| wanted.is_empty() || wanted.eq_ignore_ascii_case(own);
        let has_tag = |(tag, wanted): (&Name, &Name)| match (&**tag, crate::model::flag(wanted)) {
            (REMOTE_MANAGED, wanted) => wanted.unwrap_or(false) == flag(REMOTE_MANAGED).unwrap_or(false),
            _ => wanted.eq_ignore_ascii_case(kind.tags.get(tag).map_or("", |own| own)),
        };
        let is_match = |it: &DeviceMatch| {
            has_id(&it.product_id, &kind.product_id)
                && has_id(&it.vendor_id, &kind.vendor_id)
                && match it.device_type {
                    Some(_) => it.device_type == kind.dev_type,
                    None => !matches!(kind.dev_type, Some(DeviceType::Physical | DeviceType::Vdpa)),
                }
                && (it.live_migratable.is_none() || it.live_migratable == flag("live_migratable"))
                && it.tags.iter().all(has_tag)
                && (it.tags.contains_key(REMOTE_MANAGED) || flag(REMOTE_MANAGED) != Some(true))
        };
        self.matches.iter().any(is_match)
    }

    /// Whether its devices are known to bear a live migration.
    pub fn is_live_migratable(&self) -> bool {
        self.matches.iter().all(|it| it.live_migratable == Some(true))
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Small => f.write_str("small"),
            Self::Large => f.write_str("large"),
            Self::Any => f.write_str("any"),
            Self::Kb(size) if size % (1 << 20) == 0 => write!(f, "{} GB", size >> 20),
            Self::Kb(size) if size % 1024 == 0 => write!(f, "{} MB", size >> 10),
            Self::Kb(size) => write!(f, "{size} KB"),
        }
    }
}
