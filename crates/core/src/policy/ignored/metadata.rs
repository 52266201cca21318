//! The keys of an aggregate's metadata, and the rules that read them.

use super::{Cause, Ignored, Source, near_miss};
use crate::model::{AVAILABILITY_ZONE, COMPUTE};
use crate::policy::filters::Zone;
use crate::policy::{Policy, RACK};

const TENANTS: &str = "filter_tenant_id";

/// Each key, with the rule that reads it. `None` means a check that is always on.
const KEYS: &[(&str, Option<&str>)] = &[
    (AVAILABILITY_ZONE, None),
    (RACK, None),
    ("shared_disk", None),
    (TENANTS, Some("AggregateMultiTenancyIsolation")),
    ("instance_type", Some("AggregateTypeAffinityFilter")),
    ("trusted_host", Some("TrustedFilter")),
    ("max_instances_per_host", Some("AggregateNumInstancesFilter")),
    ("max_io_ops_per_host", Some("AggregateIoOpsFilter")),
    ("ram_allocation_ratio", Some("AggregateRamFilter")),
    ("cpu_allocation_ratio", Some("AggregateCoreFilter")),
    ("disk_allocation_ratio", Some("AggregateDiskFilter")),
];

/// The keys that override a weigher's multiplier.
const MULTIPLIERS: &[(&str, Option<&str>)] = &[
    ("ram_weight_multiplier", Some("RAMWeigher")),
    ("cpu_weight_multiplier", Some("CPUWeigher")),
    ("disk_weight_multiplier", Some("DiskWeigher")),
    ("io_ops_weight_multiplier", Some("IoOpsWeigher")),
    ("num_instances_weight_multiplier", Some("NumInstancesWeigher")),
    ("hypervisor_version_weight_multiplier", Some("HypervisorVersionWeigher")),
    ("build_failure_weight_multiplier", Some("BuildFailureWeigher")),
    ("soft_affinity_weight_multiplier", Some("ServerGroupSoftAffinityWeigher")),
    ("soft_anti_affinity_weight_multiplier", Some("ServerGroupSoftAntiAffinityWeigher")),
    ("metrics_weight_multiplier", Some("MetricsWeigher")),
    ("image_props_weight_multiplier", Some("ImagePropertiesWeigher")),
];

/// The filters that match keys of any name.
const MATCHERS: [&str; 2] = ["AggregateInstanceExtraSpecsFilter", "AggregateImagePropertiesIsolation"];

fn known() -> impl Iterator<Item = &'static (&'static str, Option<&'static str>)> + Clone {
    KEYS.iter().chain(MULTIPLIERS)
}

/// A long list of projects goes on under keys with a suffix.
fn without_suffix(key: &str) -> &str {
    if key.starts_with(TENANTS) { TENANTS } else { key }
}

/// Says so if a key is nearly one that a rule reads. That does not depend on the rules in force.
pub fn misspelt_metadata(key: &str) -> Option<Ignored> {
    let meant = near_miss(without_suffix(key), known().map(|&(key, _)| key))?;
    Some(Ignored::new(Source::Metadata, key, Cause::Misspelt(meant.into())))
}

impl Policy {
    /// Says so if these rules make nothing of an aggregate's key and value.
    pub fn ignored_metadata(&self, key: &str, value: &str) -> Option<Ignored> {
        let pipeline = self.pipeline(COMPUTE);
        let Some(&(_, reader)) = known().find(|(known, _)| *known == without_suffix(key)) else {
            let is_matched = MATCHERS.iter().any(|filter| pipeline.has(filter));
            let unread = || Ignored::new(Source::Metadata, key, Cause::Unread);
            return misspelt_metadata(key).or_else(|| (!is_matched).then(unread));
        };
        let is_fraction = key.ends_with("_ratio") || key.ends_with("_multiplier");
        let cause = match reader {
            None if key == AVAILABILITY_ZONE && !pipeline.has(Zone::NAME) => Cause::NotByDriver,
            Some(rule) if !pipeline.lists(rule) => Cause::NotEnabled(rule),
            _ if is_fraction && !value.trim().parse().is_ok_and(f64::is_finite) => {
                Cause::BadValue("a number")
            }
            _ if key.starts_with("max_") && value.trim().parse::<i64>().is_err() => {
                Cause::BadValue("a whole number")
            }
            _ => return None,
        };
        Some(Ignored::new(Source::Metadata, key, cause))
    }
}
