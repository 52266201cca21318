//! Amounts of what hosts offer and instances take.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Name, is_default};

/// One thing that a host can run out of.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Resource {
    /// Memory, in MiB.
    Ram,
    /// Virtual CPUs that are not pinned.
    Vcpu,
    /// Local disk, in GiB.
    Disk,
    /// A countable resource, such as `VGPU` or `CUSTOM_FPGA`.
    Custom(Name),
}

impl Resource {
    /// What follows a number of this resource in a sentence.
    #[doc(hidden)]
    pub fn unit(&self) -> &'static str {
        match self {
            Self::Ram => " MB",
            Self::Disk => " GB",
            Self::Vcpu | Self::Custom(_) => "",
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ram => "RAM",
            Self::Vcpu => "vCPUs",
            Self::Disk => "disk",
            Self::Custom(name) => name,
        })
    }
}

/// The size of an instance, or the sum of several.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    /// Memory, in MiB.
    #[serde(deserialize_with = "stored_amount")]
    pub memory_mb: i64,
    /// Virtual CPUs.
    #[serde(deserialize_with = "stored_amount")]
    pub vcpus: i64,
    /// How many of those are pinned, and so take none of a host's shared CPUs.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "stored_amount")]
    pub pinned_vcpus: i64,
    /// Local root and ephemeral disks, in GiB.
    #[serde(deserialize_with = "stored_amount")]
    pub disk_gb: i64,
    /// Swap, rounded up to GiB. Nova charges it to a host's disk but leaves it out when weighing.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "stored_amount")]
    pub swap_gb: i64,
    /// Countable resources by name. No amount is zero.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "stored_amounts")]
    pub custom: BTreeMap<Name, i64>,
}

impl Resources {
    /// How much of `resource` this takes from a host's capacity.
    pub fn amount(&self, resource: &Resource) -> i64 {
        match resource {
            Resource::Ram => self.memory_mb,
            Resource::Vcpu => self.vcpus - self.pinned_vcpus,
            Resource::Disk => self.disk_gb + self.swap_gb,
            Resource::Custom(name) => self.custom.get(name).copied().unwrap_or(0),
        }
    }

    /// The standard resources, and the countable ones of which it has any.
    #[doc(hidden)]
    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        let custom = self.custom.keys().cloned().map(Resource::Custom);
        [Resource::Ram, Resource::Vcpu, Resource::Disk].into_iter().chain(custom)
    }

    #[doc(hidden)]
    pub fn set(&mut self, resource: &Resource, amount: i64) {
        match resource {
            Resource::Ram => self.memory_mb = amount,
            Resource::Vcpu => (self.vcpus, self.pinned_vcpus) = (amount, 0),
            Resource::Disk => (self.disk_gb, self.swap_gb) = (amount, 0),
            Resource::Custom(name) if amount == 0 => drop(self.custom.remove(name)),
            Resource::Custom(name) => drop(self.custom.insert(name.clone(), amount)),
        }
    }

    /// Makes each amount at least that of `other`.
    #[doc(hidden)]
    pub fn raise_to(&mut self, other: &Self) {
        self.memory_mb = self.memory_mb.max(other.memory_mb);
        let shared_vcpus = self.amount(&Resource::Vcpu).max(other.amount(&Resource::Vcpu));
        self.vcpus = self.vcpus.max(other.vcpus);
        self.pinned_vcpus = self.vcpus - shared_vcpus;
        self.disk_gb = self.disk_gb.max(other.disk_gb);
        self.swap_gb = self.swap_gb.max(other.swap_gb);
        for (name, &amount) in &other.custom {
            self.custom.entry(name.clone()).and_modify(|own| *own = amount.max(*own)).or_insert(amount);
        }
    }

    /// Adds `other` this many `times`; a negative number takes it away.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self, times: i64) {
        self.memory_mb += other.memory_mb * times;
        self.vcpus += other.vcpus * times;
        self.pinned_vcpus += other.pinned_vcpus * times;
        self.disk_gb += other.disk_gb * times;
        self.swap_gb += other.swap_gb * times;
        for (name, amount) in &other.custom {
            let sum = self.custom.entry(name.clone()).or_default();
            *sum += amount * times;
            if *sum == 0 {
                self.custom.remove(name);
            }
        }
    }
}

/// Reads an amount of a record or a snapshot. No message leads to one so large that sums overflow,
/// so such an amount means corruption.
pub fn stored_amount<'de, D: Deserializer<'de>>(value: D) -> Result<i64, D::Error> {
    summable(i64::deserialize(value)?)
}

fn stored_amounts<'de, D: Deserializer<'de>>(value: D) -> Result<BTreeMap<Name, i64>, D::Error> {
    let amounts = BTreeMap::<Name, i64>::deserialize(value)?;
    amounts.values().try_for_each(|&amount| summable(amount).map(drop)).map(|()| amounts)
}

fn summable<E: Error>(amount: i64) -> Result<i64, E> {
    if amount.unsigned_abs() <= 1 << 52 { Ok(amount) } else { Err(E::custom("an amount is out of range")) }
}
