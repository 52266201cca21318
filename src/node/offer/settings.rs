//! The options that say which of a host's CPUs, pages and devices its guests may have.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::model::hardware::{CpuSet, JsonObjects, PageSize};

/// The [CPUs that a node offers](node.md#cpus-pages-and-devices), as lists such as `"4-15,^8"`. If neither is
/// set, every CPU is shared, and the host takes no pinned guest. If one is set, the other is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ComputeSettings {
    /// The CPUs for vCPUs that are not pinned.
    pub cpu_shared_set: Option<CpuList>,
    /// The CPUs for pinned vCPUs, one to each.
    pub cpu_dedicated_set: Option<CpuList>,
}

/// The [devices that a node offers](node.md#cpus-pages-and-devices).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PciSettings {
    /// Each entry selects devices by `vendor_id`, `product_id`, and `address` or `devname`. Its other keys are
    /// their tags. If it is empty, libvirt offers no device, and any other driver all that it has.
    pub device_spec: JsonObjects,
}

/// At least one CPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CpuList(pub CpuSet);

impl Serialize for CpuList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for CpuList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match CpuSet::parse(&Vec::<String>::deserialize(deserializer)?.join(",")) {
            Ok(cpus) if cpus.is_empty() => Err(D::Error::custom("names no CPU; leave it unset to have none")),
            Ok(cpus) => Ok(Self(cpus)),
            Err(_) => {
                Err(D::Error::custom("expected CPUs, ranges and exclusions between commas, as in 4-15,^8"))
            }
        }
    }
}

/// The number of pages, by the id of their cell and their size in KiB.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReservedPages(pub BTreeMap<(u32, i64), u32>);

const RESERVATION_FORM: &str = "expected entries such as node:0,size:2MB,count:64, each with just these keys";

impl ReservedPages {
    pub fn memory_mb(&self) -> i64 {
        let each_kb = self.0.iter().map(|(&(_, size_kb), &count)| size_kb.saturating_mul(count.into()));
        each_kb.fold(0, i64::saturating_add) / 1024
    }

    fn add(&mut self, value: &Value) -> Option<()> {
        match value {
            Value::Null => Some(()),
            Value::Array(entries) => entries.iter().try_for_each(|entry| self.add(entry)),
            Value::Object(table) => {
                let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
                self.add_entry(&Vec::from_iter(table.iter().map(|(key, value)| (&**key, text(value)))))
            }
            Value::String(text) => {
                text.split(';').filter(|entry| !entry.trim().is_empty()).try_for_each(|entry| {
                    let pairs = entry
                        .split(',')
                        .map(|pair| pair.split_once(':').map(|(key, text)| (key, text.into())));
                    self.add_entry(&pairs.collect::<Option<Vec<_>>>()?)
                })
            }
            Value::Bool(_) | Value::Number(_) => None,
        }
    }

    /// As in Nova, a later entry for the same cell and size replaces an earlier one.
    fn add_entry(&mut self, pairs: &[(&str, String)]) -> Option<()> {
        let text =
            |key| pairs.iter().find(|pair| pair.0.trim().eq_ignore_ascii_case(key)).map(|it| it.1.trim());
        let (PageSize::Kb(size_kb), 3) = (PageSize::named(text("size")?)?, pairs.len()) else { return None };
        self.0.insert((text("node")?.parse().ok()?, size_kb), text("count")?.parse().ok()?);
        Some(())
    }
}

impl Serialize for ReservedPages {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entry =
            |((cell, size_kb), count): (&(u32, i64), _)| format!("node:{cell},size:{size_kb},count:{count}");
        serializer.collect_seq(self.0.iter().map(entry))
    }
}

impl<'de> Deserialize<'de> for ReservedPages {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut pages = Self::default();
        pages.add(&Value::deserialize(deserializer)?).ok_or_else(|| D::Error::custom(RESERVATION_FORM))?;
        Ok(pages)
    }
}
