//! A flavor, and what an instance of it takes from its host.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::{self, BorrowedStrDeserializer};

use crate::model::{Flavor, Name, Properties, Resources};
use crate::wire::field_error::FieldError;
use crate::wire::json::Members;
use crate::wire::limits::{MAX_AMOUNT, MAX_NAME_BYTES};
use crate::wire::scalar::{Amount, Label, Signed, Word, check_name};
use crate::wire::schema::given;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = given(&["memory_mb"]))]
pub struct InstanceType<'a> {
    name: Label,
    memory_mb: Amount,
    vcpus: Amount,
    root_gb: Amount,
    /// Generation A's only disk.
    local_gb: Amount,
    ephemeral_gb: Amount,
    /// In MiB.
    swap: Amount,
    /// `resources:NAME` asks for a countable resource, and `trait:NAME` for a trait.
    #[serde(borrow)]
    extra_specs: Members<'a>,
}

impl InstanceType<'_> {
    /// Stands in for a flavor that a request does not give.
    pub fn empty() -> Self {
        Self { memory_mb: Amount(Some(0)), ..Self::default() }
    }

    pub fn has_size(&self) -> bool {
        self.memory_mb.0.is_some()
    }

    pub fn read(self, root_on_volume: bool) -> Result<(Flavor, Resources), FieldError> {
        let in_specs = |error: FieldError| error.under("extra_specs");
        let flavor = Flavor {
            name: self.name.0,
            memory_mb: self.memory_mb.0.ok_or_else(|| FieldError::missing("memory_mb"))?,
            vcpus: self.vcpus.or_zero(),
            root_gb: self.root_gb.0.or(self.local_gb.0).unwrap_or(0),
            ephemeral_gb: self.ephemeral_gb.or_zero(),
            swap_mb: self.swap.or_zero(),
            extra_specs: self.extra_specs.to_properties().map_err(in_specs)?,
        };
        let mut resources = resource_specs(&flavor.extra_specs).map_err(in_specs)?;
        // Dedicated CPUs are claimed in cells, for the flavor's own vCPUs.
        if resources.remove("PCPU").is_some_and(|count| count > 0) {
            resources.remove("VCPU");
        }
        let size = size(&flavor, root_on_volume, resources);
        Ok((flavor, size))
    }
}

/// The size of an instance of `flavor`. As in Nova, `resources` may replace the standard three.
pub fn size(flavor: &Flavor, root_on_volume: bool, mut resources: BTreeMap<Name, i64>) -> Resources {
    let root_gb = if root_on_volume { 0 } else { flavor.root_gb };
    let (disk_gb, swap_gb) = match resources.remove("DISK_GB") {
        Some(disk_gb) => (disk_gb, 0),
        None => (root_gb + flavor.ephemeral_gb, (flavor.swap_mb + 1023) / 1024),
    };
    let memory_mb = resources.remove("MEMORY_MB").unwrap_or(flavor.memory_mb);
    let vcpus = resources.remove("VCPU").unwrap_or(flavor.vcpus);
    resources.retain(|_, amount| *amount != 0);
    Resources { memory_mb, vcpus, pinned_vcpus: 0, disk_gb, swap_gb, custom: resources }
}

/// The amounts in `resources:NAME` extra specs. Suffixed groups, as in `resources1:NAME`, add up.
fn resource_specs(extra_specs: &Properties) -> Result<BTreeMap<Name, i64>, FieldError> {
    let mut amounts = BTreeMap::new();
    for (key, value) in extra_specs {
        let Some((_, name)) = key.strip_prefix("resources").and_then(|rest| rest.split_once(':')) else {
            continue;
        };
        check_name(name, MAX_NAME_BYTES).map_err(|problem| FieldError::at(key, problem))?;
        let amount = Amount::deserialize(BorrowedStrDeserializer::<value::Error>::new(value))
            .map_err(|error| FieldError::at(key, error.to_string()))?;
        let sum = amounts.entry(name.into()).or_default();
        *sum += amount.0.ok_or_else(|| FieldError::at(key, "must be a whole number"))?;
        if *sum > MAX_AMOUNT {
            return Err(FieldError::at(key, format!("brings the sum above {MAX_AMOUNT}")));
        }
    }
    Ok(amounts)
}

/// An entry of `block_device_mapping`, in either of Nova's formats.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BlockDevice<'a> {
    boot_index: Signed,
    #[serde(borrow)]
    destination_type: Word<'a>,
    device_name: Word<'a>,
    volume_id: Word<'a>,
    snapshot_id: Word<'a>,
}

impl BlockDevice<'_> {
    pub fn is_root_volume(&self, root_device_name: Option<&str>) -> bool {
        let is_volume = match self.destination_type.get() {
            Some(destination) => destination == "volume",
            None => self.volume_id.get().or(self.snapshot_id.get()).is_some(),
        };
        let short = |device| str::trim_start_matches(device, "/dev/");
        let is_root = match (self.boot_index.0, self.device_name.get().map(short), root_device_name) {
            (Some(index), ..) => index == 0,
            (None, Some(device), Some(root)) => device == short(root),
            (None, device, _) => matches!(device, Some("vda" | "sda" | "xvda")),
        };
        is_volume && is_root
    }
}
