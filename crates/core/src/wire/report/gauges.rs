//! A host's amounts, from whichever of total, used and free it gives, in whichever unit.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::node::Sender;
use crate::model::{Gauge, Name, Unit, UnitOverride};
use crate::wire::field_error::FieldError;
use crate::wire::json::{self, Members};
use crate::wire::limits::{MAX_AMOUNT, MAX_NAME_BYTES};
use crate::wire::scalar::{Amount, Number, Ratio, Scalar, check_name, from_scalar};

/// No host has as little as 128 MiB, nor as much as 128 TiB, so a figure this large is in bytes.
const LEAST_MEMORY_IN_BYTES: f64 = (1 << 27) as f64;

/// What a report says of one resource, in the model's unit.
#[derive(Default)]
pub struct Figures {
    pub total: Option<i64>,
    pub used: Option<i64>,
    pub free: Option<i64>,
    pub ratio: Option<f64>,
}

impl Figures {
    /// The gauge that these figures make, or else `other`. Their ratio applies to either.
    pub fn gauge_or(&self, other: Option<Gauge>) -> Option<Gauge> {
        let gauge = |total: i64, used: i64| Gauge { total, used: used.max(0), ..Gauge::default() };
        let own = match (self.total, self.used, self.free) {
            (Some(total), Some(used), _) => Some(gauge(total, used)),
            (Some(total), None, free) => Some(gauge(total, free.map_or(0, |free| total - free))),
            (None, Some(used), Some(free)) => Some(gauge((used + free).max(0), used)),
            (None, None, Some(free)) => {
                other.or(Some(Gauge { free_only: true, ..gauge(free.max(0), -free) }))
            }
            (None, _, None) => other,
        };
        own.map(|gauge| Gauge { ratio: self.ratio.or(gauge.ratio), ..gauge })
    }
}

/// A report's `resources`: for each name, a total or `{total, used, allocation_ratio}`.
pub fn named(resources: &Members<'_>) -> Result<BTreeMap<Name, Gauge>, FieldError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Inventory {
        total: Amount,
        used: Amount,
        allocation_ratio: Ratio,
    }
    let read = |name: &str, text: &str| {
        check_name(name, MAX_NAME_BYTES).map_err(FieldError::new)?;
        let inventory = if text.starts_with('{') {
            json::parse(text)?
        } else {
            Inventory { total: json::parse(text)?, ..Inventory::default() }
        };
        let total = inventory.total.0.ok_or_else(|| FieldError::missing("total"))?;
        Ok(Gauge {
            total,
            used: inventory.used.or_zero(),
            ratio: inventory.allocation_ratio.0,
            ..Gauge::default()
        })
    };
    let entry = |(name, value): (&str, &serde_json::value::RawValue)| {
        read(name, value.get())
            .map(|gauge| (name.into(), gauge))
            .map_err(|error: FieldError| error.under(name))
    };
    resources.entries()?.map(entry).collect()
}

from_scalar! {
    /// A volume store's size. Some drivers have no figure, and say so in a word.
    Capacity(Option<f64>) = |scalar| match scalar {
        Scalar::Text(word) if matches!(&*word, "infinite" | "unknown") => Ok(None),
        other => other.number(),
    }
}

/// The figures of the older drivers, whose unit depends on who sent them.
#[derive(Default)]
pub struct Unitless {
    memory_total: Option<f64>,
    memory_free: Option<f64>,
    disk_total: Option<f64>,
    disk_used: Option<f64>,
    disk_available: Option<f64>,
    total_capacity_gb: Option<f64>,
    free_capacity_gb: Option<f64>,
    from_xen: bool,
}

impl Unitless {
    /// Notes a capability, if it is one of these.
    pub fn take(&mut self, key: &str, text: &str) -> Result<(), FieldError> {
        let signed = || json::parse(text).map(|Number(number)| number);
        let capacity = || json::parse(text).map(|Capacity(number)| number);
        let size = |number: Option<f64>| match number {
            Some(size) if size < 0.0 => Err(FieldError::new("must not be negative")),
            size => Ok(size),
        };
        match key {
            "host_memory_total" => self.memory_total = size(signed()?)?,
            "host_memory_free" => self.memory_free = signed()?,
            "disk_total" => self.disk_total = size(signed()?)?,
            "disk_used" => self.disk_used = size(signed()?)?,
            "disk_available" => self.disk_available = signed()?,
            "total_capacity_gb" => self.total_capacity_gb = size(capacity()?)?,
            "free_capacity_gb" => self.free_capacity_gb = capacity()?,
            "host_uuid" | "host_hostname" => self.from_xen = true,
            _ => {}
        }
        Ok(())
    }

    /// The gauges of memory in MiB and of disk in GiB.
    pub fn convert(
        &self,
        sender: &Sender<'_>,
        hypervisor: Option<&str>,
    ) -> Result<(Option<Gauge>, Option<Gauge>), FieldError> {
        let (memory_unit, disk_unit) = self.units(sender, hypervisor);
        let mib = |key, figure| scale(key, figure, bytes_in(memory_unit) / bytes_in(Unit::Mib));
        let gib = |key, figure| scale(key, figure, bytes_in(disk_unit) / bytes_in(Unit::Gib));
        let memory = Figures {
            total: mib("host_memory_total", self.memory_total)?,
            free: mib("host_memory_free", self.memory_free)?,
            ..Figures::default()
        };
        // File systems keep blocks in reserve, so what is available says more than what is used.
        let disk_used = self.disk_used.filter(|_| self.disk_total.and(self.disk_available).is_none());
        let disk = Figures {
            total: gib("disk_total", self.disk_total)?,
            used: gib("disk_used", disk_used)?,
            free: gib("disk_available", self.disk_available)?,
            ratio: None,
        };
        let store = Figures {
            total: scale("total_capacity_gb", self.total_capacity_gb, 1.0)?,
            free: scale("free_capacity_gb", self.free_capacity_gb, 1.0)?,
            ..Figures::default()
        };
        Ok((memory.gauge_or(None), disk.gauge_or(store.gauge_or(None))))
    }

    /// The units of memory and disk: the operator's word, or else a guess.
    fn units(&self, sender: &Sender<'_>, hypervisor: Option<&str>) -> (Unit, Unit) {
        let hypervisor = hypervisor.unwrap_or_default();
        let is =
            |family: &str| hypervisor.get(..family.len()).is_some_and(|it| it.eq_ignore_ascii_case(family));
        // A small free figure proves nothing, but the total is at least as large.
        let least_total = self.memory_total.or(self.memory_free).unwrap_or(0.0);
        let (memory, disk) = if self.from_xen || least_total >= LEAST_MEMORY_IN_BYTES {
            (Unit::Bytes, Unit::Bytes)
        } else if is("vmware") || is("powervm") {
            (Unit::Mib, Unit::Mib)
        } else {
            (Unit::Mib, Unit::Gib)
        };
        let applies = |rule: &&UnitOverride| {
            (rule.hosts.is_empty() || rule.hosts.iter().any(|host| host.eq_ignore_ascii_case(sender.host)))
                && rule.hypervisor_type.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(hypervisor))
        };
        let rules = || sender.units.iter().filter(applies);
        (
            rules().find_map(|rule| rule.memory).unwrap_or(memory),
            rules().find_map(|rule| rule.disk).unwrap_or(disk),
        )
    }
}

fn bytes_in(unit: Unit) -> f64 {
    f64::from(match unit {
        Unit::Bytes => 1,
        Unit::Mib => 1 << 20,
        Unit::Gib => 1 << 30,
    })
}

/// `figure` times `factor`, rounded down. The factor is a power of two, so every platform agrees.
fn scale(key: &str, figure: Option<f64>, factor: f64) -> Result<Option<i64>, FieldError> {
    match figure.map(|figure| (figure * factor).floor()) {
        Some(amount) if amount.abs() > MAX_AMOUNT as f64 => {
            Err(FieldError::at(key, "is too large for its unit"))
        }
        amount => Ok(amount.map(|amount| amount as i64)),
    }
}
