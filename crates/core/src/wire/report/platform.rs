//! What kind of machine a host is. Fleets have few kinds, so each is parsed once and shared.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Name, Platform};
use crate::wire::field_error::FieldError;
use crate::wire::json::{self, Object};
use crate::wire::limits::PLATFORM_CACHE_BYTES;
use crate::wire::scalar::{Id, Label, Scalar, from_scalar, names};

/// What the cache charges for an entry beyond its text, so that tiny ones cannot pile up.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// The JSON of a report's platform keys; empty where one is absent.
#[derive(Default)]
pub struct Described<'a> {
    pub hypervisor_type: &'a str,
    pub hypervisor_version: &'a str,
    pub supported_instances: &'a str,
    pub supported_hv_specs: &'a str,
    pub cpu_info: &'a str,
    pub traits: &'a str,
}

/// Platforms by their exact text, so that a hit is what parsing would have given.
#[derive(Debug, Default)]
pub struct Platforms {
    known: foldhash::HashMap<String, Arc<Platform>>,
    bytes: usize,
}

impl Platforms {
    pub fn get(&mut self, described: &Described<'_>) -> Result<Arc<Platform>, FieldError> {
        let key = described.key();
        if let Some(platform) = self.known.get(&key) {
            return Ok(platform.clone());
        }
        let platform = Arc::new(described.parse()?);
        let bytes = key.len() + ENTRY_OVERHEAD_BYTES;
        if self.bytes + bytes > PLATFORM_CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
        self.known.insert(key, platform.clone());
        Ok(platform)
    }
}

/// A row of `supported_hv_specs`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct HypervisorSpec {
    arch: Label,
    hv_type: Label,
    vm_mode: Label,
}

impl Described<'_> {
    fn key(&self) -> String {
        let Self {
            hypervisor_type,
            hypervisor_version,
            supported_instances,
            supported_hv_specs,
            cpu_info,
            traits,
        } = *self;
        // JSON cannot hold a raw NUL.
        [hypervisor_type, hypervisor_version, supported_instances, supported_hv_specs, cpu_info, traits]
            .join("\0")
    }

    fn parse(&self) -> Result<Platform, FieldError> {
        let traits: Option<Vec<Id>> = field("traits", self.traits)?;
        Ok(Platform {
            hypervisor_type: field::<Label>("hypervisor_type", self.hypervisor_type)?.0,
            hypervisor_version: field::<PackedVersion>("hypervisor_version", self.hypervisor_version)?.0,
            supported_instances: self.supported_instances()?,
            cpu_info: self.cpu_info()?,
            traits: names(traits.unwrap_or_default()).into_iter().collect(),
        })
    }

    fn supported_instances(&self) -> Result<Vec<Vec<Name>>, FieldError> {
        let rows: Vec<Vec<Label>> = match field("supported_instances", self.supported_instances)? {
            Some(rows) => rows,
            None => {
                field::<Option<Vec<Object<HypervisorSpec>>>>("supported_hv_specs", self.supported_hv_specs)?
                    .into_iter()
                    .flatten()
                    .map(Object::or_empty)
                    .map(|spec| vec![spec.arch, spec.hv_type, spec.vm_mode])
                    .collect()
            }
        };
        Ok(rows.into_iter().map(|row| row.into_iter().filter_map(|Label(name)| name).collect()).collect())
    }

    /// Nova's database keeps the object in a string; some drivers put a mere description there.
    fn cpu_info(&self) -> Result<Value, FieldError> {
        match field("cpu_info", self.cpu_info)? {
            Value::String(text) if text.trim_start().starts_with('{') => {
                json::check_depth(&text).map_err(|error| error.under("cpu_info"))?;
                field("cpu_info", &text)
            }
            other => Ok(other),
        }
    }
}

fn field<'a, T: Deserialize<'a>>(key: &str, text: &'a str) -> Result<T, FieldError> {
    json::parse(if text.is_empty() { "null" } else { text }).map_err(|error| error.under(key))
}

from_scalar! {
    /// A version with three digits a part, given so or, as VMware does, with dots.
    PackedVersion(i64) = |scalar| {
        let packed = match scalar {
            Scalar::Missing => Some(0),
            Scalar::Integer(number) => u32::try_from(number).ok().map(i64::from),
            Scalar::Float(number) if number >= 1000.0 && number.fract() == 0.0 => pack(&number.to_string()),
            Scalar::Float(number) => pack(&format!("{number:?}")),
            Scalar::Text(text) => pack(text.trim()),
            Scalar::Bool(_) => None,
        };
        packed.ok_or_else(|| "must be a version such as 8002002 or \"8.2.2\"".into())
    }
}

fn pack(version: &str) -> Option<i64> {
    if !version.contains('.') {
        return version.parse::<u32>().ok().map(i64::from);
    }
    // A build number or a vendor's suffix may follow the three parts.
    let numeric = version.split(|c: char| c != '.' && !c.is_ascii_digit()).next()?;
    let mut parts = numeric.split('.').chain(std::iter::repeat("0")).take(3);
    parts.try_fold(0, |packed, part| Some(packed * 1000 + i64::from(part.parse::<u16>().ok()?)))
}
