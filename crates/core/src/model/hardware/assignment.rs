//! The cells, CPUs, pages and devices that one guest has on one host. This is a stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::topology::LARGEST_SMALL_PAGE_KB;
use super::{CpuSet, DeviceKind, EmulatorPolicy, PageSize};
use crate::model::{is_default, stored_amount};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    /// One for each of the guest's nodes, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub numa: Vec<AssignedNode>,
    #[serde(skip_serializing_if = "is_default")]
    pub pci: Vec<AssignedDevices>,
    /// Where the emulator's threads run, if not beside the vCPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub emulator_threads: Option<EmulatorPolicy>,
    /// During a resize in place, what the guest had. It keeps that if the resize fails, and so holds both.
    #[serde(skip_serializing_if = "is_default")]
    pub former: Option<Arc<Assignment>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct AssignedNode {
    pub host_cell: u32,
    pub vcpus: CpuSet,
    #[serde(deserialize_with = "stored_amount")]
    pub memory_mb: i64,
    /// Absent unless a size was asked for. The node then has the cell's smallest pages.
    #[serde(skip_serializing_if = "is_default")]
    pub page_size_kb: Option<i64>,
    /// The host's CPU for each pinned vCPU. The others run on the cell's shared CPUs.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "pinning")]
    pub pinning: BTreeMap<u32, u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub emulator_cpu: Option<u32>,
    /// The other threads of isolated cores, which nobody may use.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_cpus: CpuSet,
    /// The vCPUs that the host is to schedule in real time.
    #[serde(skip_serializing_if = "is_default")]
    pub realtime_vcpus: CpuSet,
}

/// Some devices of one pool. The host chooses which.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AssignedDevices {
    #[serde(flatten)]
    pub kind: DeviceKind,
    pub count: u32,
}

impl Assignment {
    /// `None` if it has no node and no device.
    pub fn shared(self) -> Option<Arc<Self>> {
        (!self.numa.is_empty() || !self.pci.is_empty() || self.former.is_some()).then(|| Arc::new(self))
    }

    /// What a guest holds while it is resized in place.
    pub fn during_resize(old: Option<&Arc<Self>>, new: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        old.or(new)?;
        let new = new.map(|new| Self::clone(new)).unwrap_or_default();
        Self { former: Some(old.cloned().unwrap_or_default()), ..new }.shared()
    }

    /// What the guest has until a resize in place has succeeded.
    pub fn present(&self) -> &Self {
        self.former.as_deref().unwrap_or(self)
    }

    /// What the guest has once a resize in place has failed.
    pub fn reverted(&self) -> Option<Arc<Self>> {
        self.present().clone().shared()
    }

    /// What the guest has once a resize in place has succeeded.
    pub fn without_former(&self) -> Option<Arc<Self>> {
        Self { former: None, ..self.clone() }.shared()
    }

    pub fn pinned_vcpus(&self) -> i64 {
        self.numa.iter().map(|node| node.pinning.len() as i64).sum()
    }

    /// How much of its guest's `memory_mb` is in huge pages. None is, if a resize may leave it without them.
    pub fn huge_mb(&self, memory_mb: i64) -> i64 {
        let huge = self.numa.iter().filter(|node| node.has_huge_pages());
        let own_mb = huge.map(|node| node.memory_mb).fold(0, i64::saturating_add).min(memory_mb);
        match self.former.as_ref().map(|former| former.huge_mb(memory_mb)) {
            None => own_mb,
            Some(former_mb) if former_mb.min(own_mb) > 0 => former_mb.max(own_mb),
            Some(_) => 0,
        }
    }

    /// The same on every platform, since the ledger's digest has it.
    pub fn digest(&self) -> u64 {
        let mut numbers = vec![self.former.as_ref().map_or(0, |former| former.digest())];
        for node in &self.numa {
            numbers.extend([node.memory_mb, node.page_size_kb.unwrap_or(0)].map(i64::cast_unsigned));
            numbers.extend([node.host_cell].into_iter().chain(node.held_cpus()).map(u64::from));
        }
        for AssignedDevices { kind, count } in &self.pci {
            let names = [kind.address.as_deref().unwrap_or_default(), &kind.product_id];
            numbers.extend(names.map(|name| xxhash_rust::xxh3::xxh3_64(name.as_bytes())));
            numbers.push((*count).into());
        }
        numbers.iter().fold(0, |sum, number| xxhash_rust::xxh3::xxh3_64_with_seed(&number.to_le_bytes(), sum))
    }
}

impl AssignedNode {
    /// The dedicated CPUs that no other guest may have.
    pub fn held_cpus(&self) -> impl Iterator<Item = u32> + '_ {
        self.pinning.values().copied().chain(self.emulator_cpu).chain(self.idle_cpus.iter())
    }

    pub fn has_huge_pages(&self) -> bool {
        self.page_size_kb.is_some_and(|size_kb| size_kb > LARGEST_SMALL_PAGE_KB)
    }

    pub fn shared_vcpus(&self) -> i64 {
        (self.vcpus.count() - self.pinning.len() as i64).max(0)
    }
}

/// "cell 0: vCPUs 0-2, 2048 MB in 1 GB pages, pinned 1:2 2:10, emulator on 1"
impl fmt::Display for AssignedNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cell {}: vCPUs {}, {} MB", self.host_cell, self.vcpus, self.memory_mb)?;
        if let Some(size_kb) = self.page_size_kb {
            write!(f, " in {} pages", PageSize::Kb(size_kb))?;
        }
        for (at, (vcpu, cpu)) in self.pinning.iter().enumerate() {
            write!(f, "{} {vcpu}:{cpu}", if at == 0 { ", pinned" } else { "" })?;
        }
        self.emulator_cpu.map_or(Ok(()), |cpu| write!(f, ", emulator on {cpu}"))
    }
}

/// "10de:20b5 at 0000:18:00.0 in cell 0"
impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.vendor_id, self.product_id)?;
        self.address.iter().try_for_each(|address| write!(f, " at {address}"))?;
        self.numa_node.map_or(Ok(()), |cell| write!(f, " in cell {cell}"))
    }
}

impl fmt::Display for AssignedDevices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.count, self.kind)
    }
}

/// Within a tagged enum or a flattened struct, serde no longer reads a key as a number by itself.
fn pinning<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<u32, u32>, D::Error> {
    let pins = Option::<BTreeMap<String, u32>>::deserialize(deserializer)?.into_iter().flatten();
    let pins = pins.map(|(vcpu, cpu)| Some((vcpu.parse().ok()?, cpu))).collect::<Option<_>>();
    pins.ok_or_else(|| serde::de::Error::custom("has a key that is no vCPU's number"))
}
