//! Options of Nova's that zonecast does not read, though they change where instances go or how many fit.

use super::error::quoted;
use super::ini::Setting;
use super::schema::DEFAULT;

struct Unsupported {
    section: &'static str,
    name: &'static str,
    /// The values, besides the empty one, under which Nova does as zonecast does.
    harmless: &'static [&'static str],
    instead: &'static str,
}

const OFF: &[&str] = &["0", "false", "no", "off"];
const COUNTED_QUOTAS: &[&str] = &["nova.quota.DbQuotaDriver"];
const OWN_QUOTAS: &str = "the limits in [quota] hold under any driver, so set them to -1 to have none";
const ALL_CPUS: &str = "set cpu_shared_set or cpu_dedicated_set in [compute], or a node offers all its CPUs";

const UNSUPPORTED: &[Unsupported] = &[
    switch("scheduler", "limit_tenants_to_placement_aggregate", "enable AggregateMultiTenancyIsolation"),
    switch(
        "scheduler",
        "placement_aggregate_required_for_tenants",
        "give every host an aggregate with filter_tenant_id",
    ),
    switch(
        "scheduler",
        "enable_isolated_aggregate_filtering",
        "keep those hosts apart with an aggregate filter",
    ),
    switch(
        "scheduler",
        "query_placement_for_routed_network_aggregates",
        "give each segment an availability zone",
    ),
    switch("scheduler", "query_placement_for_image_type_support", "have such images require a trait"),
    switch("scheduler", "image_metadata_prefilter", "have such images require a trait"),
    Unsupported { section: "quota", name: "driver", harmless: COUNTED_QUOTAS, instead: OWN_QUOTAS },
    Unsupported { section: DEFAULT, name: "quota_driver", harmless: COUNTED_QUOTAS, instead: OWN_QUOTAS },
    Unsupported { section: DEFAULT, name: "vcpu_pin_set", harmless: &[], instead: ALL_CPUS },
    switch("pci", "report_in_placement", "give each alias a vendor_id and a product_id"),
    Unsupported {
        section: "libvirt",
        name: "images_type",
        harmless: &["default", "qcow2", "raw", "flat"],
        instead: "a node keeps disks as files in instance_dir",
    },
];

const fn switch(section: &'static str, name: &'static str, instead: &'static str) -> Unsupported {
    Unsupported { section, name, harmless: OFF, instead }
}

/// The warning for a setting that makes Nova do what zonecast will not.
pub fn warning(setting: &Setting) -> Option<String> {
    let Unsupported { section, name, harmless, instead } = UNSUPPORTED.iter().find(|unsupported| {
        unsupported.section.eq_ignore_ascii_case(setting.section)
            && unsupported.name.eq_ignore_ascii_case(setting.name)
    })?;
    if setting.value.is_empty() || harmless.iter().any(|value| value.eq_ignore_ascii_case(&setting.value)) {
        return None;
    }
    Some(format!(
        "ignored {} in section [{section}], which is Nova's and is not read; {instead}",
        quoted(name)
    ))
}
