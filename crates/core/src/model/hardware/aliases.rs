//! The names by which flavors ask for PCI devices: Nova's `[pci] alias`.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::{DeviceMatch, DeviceRequest, DeviceType, NumaPolicy};
use crate::model::{ApiError, ErrorClass, Name, Tolerance, flag, suggest};

pub(super) const ALIAS_SPEC: &str = "pci_passthrough:alias";

pub(super) const NUMA_POLICIES: [(&str, NumaPolicy); 4] = [
    ("required", NumaPolicy::Required),
    ("socket", NumaPolicy::Socket),
    ("legacy", NumaPolicy::Legacy),
    ("preferred", NumaPolicy::Preferred),
];

/// The most entries of one flavor's list, and the most devices of each.
const MAX_REQUESTS: usize = 64;
const MAX_COUNT: u32 = 4096;

const KEYS: [&str; 9] = [
    "name",
    "vendor_id",
    "product_id",
    "device_type",
    "numa_policy",
    "live_migratable",
    "resource_class",
    "traits",
    "capability_type",
];

/// An option whose entries are objects. As in `nova.conf`, text may hold them as JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct JsonObjects(pub Vec<Map<String, Value>>);

impl JsonObjects {
    fn add(&mut self, value: Value) -> Result<(), String> {
        match value {
            Value::Null => {}
            Value::Object(object) => self.0.push(object),
            Value::Array(items) => items.into_iter().try_for_each(|item| self.add(item))?,
            Value::String(text) => {
                let items = serde_json::from_str(&format!("[{text}]"));
                let items: Vec<Value> =
                    items.map_err(|error| format!("an entry is not valid JSON: {error}"))?;
                items.into_iter().try_for_each(|item| self.add(item))?;
            }
            Value::Bool(_) | Value::Number(_) => {
                return Err("expected objects, or text that holds them as JSON".into());
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for JsonObjects {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut objects = Self::default();
        objects.add(Value::deserialize(deserializer)?).map_err(D::Error::custom)?;
        Ok(objects)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Aliases(BTreeMap<Name, Alias>);

#[derive(Debug, Clone)]
struct Alias {
    /// `None` if an entry names its devices only by a resource class, which takes Placement to resolve.
    matches: Option<Vec<DeviceMatch>>,
    device_type: Option<DeviceType>,
    numa_policy: NumaPolicy,
}

impl Aliases {
    pub fn new(entries: &JsonObjects) -> Result<Self, String> {
        let mut aliases = Self::default();
        for (entry, number) in entries.0.iter().zip(1..) {
            aliases.add(entry).map_err(|problem| format!("entry {number}: {problem}"))?;
        }
        Ok(aliases)
    }

    fn add(&mut self, entry: &Map<String, Value>) -> Result<(), String> {
        if let Some(key) = entry.keys().find(|key| !KEYS.iter().any(|known| known.eq_ignore_ascii_case(key)))
        {
            return Err(format!("unknown key {key:?}; the keys are {}", KEYS[..8].join(", ")));
        }
        let text = |key: &str| {
            let (_, value) =
                entry.iter().find(|(own, value)| own.eq_ignore_ascii_case(key) && !value.is_null())?;
            Some(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned()))
        };
        let id = |key| match text(key) {
            Some(id) if id.len() != 4 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Err(format!("{key} must be four hexadecimal digits, as lspci -nn shows them"))
            }
            id => Ok(id.map(Name::from)),
        };
        let name = text("name").filter(|name| !name.is_empty()).ok_or("name is missing")?;
        let device_type = text("device_type")
            .map(|text| DeviceType::named(&text).filter(|it| *it != DeviceType::Vdpa))
            .map(|named| named.ok_or("device_type must be type-PCI, type-PF or type-VF"))
            .transpose()?;
        let numa_policy = text("numa_policy")
            .map(|text| super::layout::choose(&text, &NUMA_POLICIES))
            .map(|named| named.ok_or("numa_policy must be required, socket, legacy or preferred"))
            .transpose()?
            .unwrap_or_default();
        let live_migratable = text("live_migratable")
            .map(|text| flag(&text).ok_or("live_migratable must be true or false"))
            .transpose()?;
        let new = match (id("vendor_id")?, id("product_id")?) {
            (Some(vendor_id), Some(product_id)) => Some(DeviceMatch {
                vendor_id,
                product_id,
                device_type,
                live_migratable,
                ..DeviceMatch::default()
            }),
            _ if text("resource_class").is_some() => None,
            _ => return Err("it needs both vendor_id and product_id".into()),
        };
        let blank = Alias { matches: Some(Vec::new()), device_type, numa_policy };
        let alias = self.0.entry(name.as_str().into()).or_insert(blank);
        if (alias.device_type, alias.numa_policy) != (device_type, numa_policy) {
            return Err(format!("the entries named {name:?} must agree in device_type and numa_policy"));
        }
        alias.matches = alias.matches.take().zip(new).map(|(matches, new)| [matches, vec![new]].concat());
        Ok(())
    }

    /// Reads a flavor's list, such as `a100:1, nic:2`. A `policy` overrides that of every alias.
    pub(super) fn requests(
        &self,
        list: &str,
        policy: Option<NumaPolicy>,
    ) -> Result<Vec<DeviceRequest>, ApiError> {
        let malformed = || {
            ApiError::invalid(format!(
                "{ALIAS_SPEC} must be up to {MAX_REQUESTS} entries such as a100:1, between commas, \
                 each for at most {MAX_COUNT} devices"
            ))
        };
        let mut requests = Vec::new();
        for (at, item) in list.split(',').map(str::trim).filter(|item| !item.is_empty()).enumerate() {
            let (name, count) = item.rsplit_once(':').filter(|_| at < MAX_REQUESTS).ok_or_else(malformed)?;
            let (name, alias) =
                self.0.get_key_value(name.trim()).ok_or_else(|| self.undefined(name.trim()))?;
            let count =
                count.trim().parse().ok().filter(|&count| count <= MAX_COUNT).ok_or_else(malformed)?;
            let matches = alias.matches.clone().ok_or_else(|| {
                ApiError::invalid(format!(
                    "the PCI alias {name} has only a resource_class, which needs pci_in_placement; \
                     give it a vendor_id and a product_id"
                ))
            })?;
            if count > 0 {
                let numa_policy = policy.unwrap_or(alias.numa_policy);
                requests.push(DeviceRequest { alias: name.clone(), count, matches, numa_policy });
            }
        }
        Ok(requests)
    }

    fn undefined(&self, name: &str) -> ApiError {
        let name: String = name.chars().take(64).collect();
        let advice = match suggest(&name, self.0.keys().map(|known| (known, known)), Tolerance::Any) {
            Some(nearest) => format!("the nearest is {nearest}"),
            None => "it has none".into(),
        };
        let reason = format!("{ALIAS_SPEC} names {name:?}, which alias in [pci] does not define; {advice}");
        ApiError::new(ErrorClass::PciRequestAliasNotDefined, reason)
    }
}
