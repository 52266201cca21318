//! The capabilities of one hypervisor.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::gauges::{self, Figures, Unitless};
use super::instances;
use super::platform::{Described, Platforms};
use super::topology;
use crate::ledger::Ledger;
use crate::model::{COMPUTE, Name, NodeReport, UnitOverride};
use crate::wire::field_error::FieldError;
use crate::wire::json::{self, Members, Object};
use crate::wire::limits::MAX_LISTED;
use crate::wire::scalar::{Amount, Flag, Id, Label, Number, Ratio, Scalar, Signed, from_scalar, names};

/// What a node's entry takes from the report around it.
pub struct Sender<'a> {
    pub topic: &'a str,
    pub host: &'a str,
    pub accepts_node: bool,
    pub units: &'a [UnitOverride],
    /// A ledger that may know its list of instances already.
    pub ledger: Option<&'a Ledger>,
}

/// A node's entry, part read.
#[derive(Default)]
struct Draft<'a> {
    report: NodeReport,
    platform: Described<'a>,
    instances: Option<&'a str>,
    memory: Figures,
    vcpus: Figures,
    disk: Figures,
    unitless: Unitless,
    topology: topology::Parts,
    num_io_ops: Option<i64>,
    current_workload: Option<i64>,
}

pub fn read(
    entry: &Members<'_>,
    sender: &Sender<'_>,
    platforms: &mut Platforms,
) -> Result<NodeReport, FieldError> {
    let mut draft = Draft::default();
    for (key, value) in entry.entries()? {
        draft.take(key, value).map_err(|error| error.under(key))?;
    }
    if let Some(text) = draft.instances {
        // The list is most of a report, and seldom changes.
        draft.report.list_hash = Some(xxhash_rust::xxh3::xxh3_64(text.as_bytes()));
        let node = draft.report.node.as_deref();
        if draft.report.list_hash
            != sender.ledger.and_then(|ledger| ledger.known_list(sender.topic, sender.host, node))
        {
            draft.report.instances = instances::read(text).map_err(|error| error.under("instances"))?;
        }
    }
    let NodeReport { profile, readings, .. } = &mut draft.report;
    profile.platform = platforms.get(&draft.platform)?;
    profile.accepts_node = sender.accepts_node;

    let (memory, disk) = draft.unitless.convert(sender, profile.platform.hypervisor_type.as_deref())?;
    let mut named = |name: &str| readings.custom.remove(name);
    readings.memory_mb = draft.memory.gauge_or(named("MEMORY_MB").or(memory));
    readings.vcpus = draft.vcpus.gauge_or(named("VCPU"));
    readings.disk_gb = draft.disk.gauge_or(named("DISK_GB").or(disk));
    readings.topology = draft.topology.finish()?;
    readings.num_io_ops = draft.num_io_ops.or(draft.current_workload).unwrap_or(0);
    if sender.topic == COMPUTE && readings.memory_mb.is_none() {
        return Err(FieldError::at("memory_mb", "is missing, and so are free_ram_mb and host_memory_free"));
    }
    Ok(draft.report)
}

impl<'a> Draft<'a> {
    fn take(&mut self, key: &str, value: &'a RawValue) -> Result<(), FieldError> {
        let text = value.get();
        let amount = || json::parse(text).map(|Amount(amount)| amount);
        let signed = || json::parse(text).map(|Signed(amount)| amount);
        let ratio = || json::parse(text).map(|Ratio(ratio)| ratio);
        let flag = || json::parse(text).map(|Flag(flag)| flag);
        let label = || json::parse(text).map(|Label(name)| name);
        let NodeReport { node, sequence, position, profile, readings, .. } = &mut self.report;
        match key {
            "memory_mb" => self.memory.total = amount()?,
            "memory_mb_used" => self.memory.used = amount()?,
            "free_ram_mb" => self.memory.free = signed()?,
            "ram_allocation_ratio" => self.memory.ratio = ratio()?,
            "memory_excludes_huge_pages" => readings.memory_excludes_huge_pages = flag()? == Some(true),
            "vcpus" => self.vcpus.total = amount()?,
            "vcpus_used" => self.vcpus.used = amount()?,
            "vcpus_pinned" => readings.vcpus_pinned = amount()?.unwrap_or(0),
            "numa_topology" => self.topology.read_cells(&embedded(value)?)?,
            "pci_device_pools" => self.topology.read_pools(&embedded(value)?)?,
            "cpu_allocation_ratio" => self.vcpus.ratio = ratio()?,
            "local_gb" => self.disk.total = amount()?,
            "local_gb_used" => self.disk.used = amount()?,
            "free_disk_gb" => self.disk.free = signed()?,
            "disk_allocation_ratio" => self.disk.ratio = ratio()?,
            "disk_available_least" => readings.disk_available_least_gb = signed()?,
            "resources" => readings.custom = gauges::named(&json::parse(text)?)?,
            "running_vms" => readings.running_vms = amount()?.unwrap_or(0),
            "failed_builds" => readings.failed_builds = amount()?.unwrap_or(0),
            "num_io_ops" => self.num_io_ops = amount()?,
            "current_workload" => self.current_workload = amount()?,
            "metrics" => readings.metrics = metrics(&embedded(value)?)?,

            "hypervisor_type" => self.platform.hypervisor_type = text,
            "hypervisor_version" => self.platform.hypervisor_version = text,
            "supported_instances" => self.platform.supported_instances = text,
            "supported_hv_specs" => self.platform.supported_hv_specs = text,
            "cpu_info" => self.platform.cpu_info = text,
            "traits" => self.platform.traits = text,

            "hypervisor_hostname" => *node = label()?,
            "driver_error" => profile.driver_error = label()?,
            "host_ip" => profile.host_ip = label()?,
            "shared_storage" => profile.shared_storage = label()?,
            "leftovers" => profile.leftovers = instance_ids(text)?,
            "to_start" => profile.to_start = instance_ids(text)?,
            "stats" => profile.stats = json::parse::<Members<'_>>(&embedded(value)?)?.to_properties()?,
            "disabled" => profile.disabled |= flag()? == Some(true),
            "enabled" => profile.disabled |= flag()? == Some(false),
            "forced_down" => profile.forced_down = flag()? == Some(true),
            "keeps_lease_ends" => profile.keeps_lease_ends = flag()? == Some(true),
            "sends_heartbeats" => profile.sends_heartbeats = flag()? == Some(true),
            "confirms_moves" => profile.confirms_moves = flag()? == Some(true),
            "moves_devices_cold" => profile.moves_devices_cold = flag()? == Some(true),
            "confirms_deletes" => profile.confirms_deletes = flag()? == Some(true),
            "confirms_commands" => profile.confirms_commands = flag()? == Some(true),
            "zonecast_position" => *position = json::parse(text)?,
            "sequence" => *sequence = json::parse::<Sequence>(text)?.0,
            "instances" => self.instances = (text != "null").then_some(text),
            _ => {
                self.unitless.take(key, text)?;
                profile.other.insert(key.into(), json::parse(text)?);
            }
        }
        Ok(())
    }
}

fn instance_ids(text: &str) -> Result<Vec<Name>, FieldError> {
    let ids = json::parse::<Option<Vec<Id>>>(text)?.unwrap_or_default();
    if ids.len() > MAX_LISTED {
        return Err(FieldError::new(format!("has more than {MAX_LISTED} ids")));
    }
    Ok(names(ids))
}

/// The JSON of a value that Nova's database keeps in a string.
fn embedded(value: &RawValue) -> Result<Cow<'_, str>, FieldError> {
    let text = json::text_of(value)?.filter(|text| !text.is_empty()).unwrap_or("null".into());
    json::check_depth(&text)?;
    Ok(text)
}

/// An object of numbers, or Nova's list of `{name, value}`.
pub(super) fn metrics(text: &str) -> Result<BTreeMap<Name, f64>, FieldError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Metric {
        name: Label,
        value: Number,
    }
    if text.trim_start().starts_with('[') {
        let list: Vec<Object<Metric>> = json::parse(text)?;
        let metrics = list.into_iter().map(Object::or_empty);
        return Ok(metrics.filter_map(|metric| metric.name.0.zip(metric.value.0)).collect());
    }
    let table: Option<BTreeMap<Name, Number>> = json::parse(text)?;
    Ok(table.into_iter().flatten().filter_map(|(name, Number(value))| Some((name, value?))).collect())
}

from_scalar! {
    /// A counter or a timestamp, as an integer that keeps their order. A clock in seconds may print
    /// whole at one time and fractional at the next, so all small numbers count millionths. Large
    /// ones, such as nanoseconds, follow on from them.
    Sequence(Option<u64>) = |scalar| {
        const SMALL: u64 = 1 << 33;
        const MILLION: u64 = 1_000_000;
        let (whole, fraction) = match scalar.unquoted() {
            Scalar::Missing => return Ok(None),
            Scalar::Integer(number @ 0..) => (u64::try_from(number).unwrap_or(u64::MAX), 0.0),
            Scalar::Float(number) if number.is_finite() && number >= 0.0 => (number as u64, number.fract()),
            _ => return Err("must be a number that is not negative".into()),
        };
        Ok(Some(match whole.checked_sub(SMALL) {
            None => whole * MILLION + (fraction * MILLION as f64) as u64,
            Some(excess) => excess.saturating_add(SMALL * MILLION),
        }))
    }
}
