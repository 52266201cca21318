//! The built-in filters.
//!
//! To add one, implement [`Filter`] in a new file, name it in [`built_in`], and describe it in
//! docs/placement.md. If a racing worker could defeat it, implement `Guard` or `RelationFilter` instead.
//! If it reads a hint, an extra spec or an aggregate's key, list that key in `policy/ignored/`.

mod aggregate_extra_specs;
mod aggregate_image_properties;
mod aggregate_ratio;
mod aggregate_tenants;
mod aggregate_type;
mod all_hosts;
mod capacity;
mod cidr;
mod closed;
mod compute;
mod compute_capabilities;
mod constraints;
mod count_limit;
mod different_host;
mod disabled;
mod disk;
mod evacuee_hosts;
mod exact;
mod force_hosts;
mod group_affinity;
mod group_anti_affinity;
mod guard;
mod hardware;
mod host_filter;
mod ignore_hosts;
mod image_properties;
mod instance_type;
mod isolated_hosts;
mod json;
mod metrics;
mod others_rules;
mod placement;
mod rack_hints;
mod related;
mod retry;
mod same_host;
mod share;
mod silent;
mod simple_limit;
mod specs;
mod spread;
mod tenant_rack;
mod traits;
mod trusted;
mod type_affinity;
mod unsupported;
mod zone;

pub use closed::Closed;
pub use constraints::CONSTRAINTS;
pub use host_filter::HostFilter;
pub use metrics::Metrics;
pub use others_rules::OthersRules;
pub use placement::Placement;
pub use share::HostPartition;
pub use simple_limit::SimpleLimit;
pub use unsupported::Unsupported;
pub use zone::Zone;

use super::{Filter, Host, Instance, Rule, Settings};
use crate::ledger::fit::{Condition, STANDARD};
use crate::model::{Refusal, Resource};
use aggregate_ratio::AggregateRatio;
use all_hosts::AllHosts;
use count_limit::CountLimit;
use exact::Exact;
use guard::Guarded;
use related::Related;

/// The name of the check of countable resources.
pub const CUSTOM_RESOURCES: &str = "custom resources";

/// The filters that `enabled_filters` can name.
pub fn built_in(settings: &Settings, metrics: &[(String, f64)]) -> Vec<Rule> {
    let options = &settings.filter_scheduler;
    let count = |below: fn(i64) -> Condition, limit: u32, aggregate_key| {
        Guarded(CountLimit { below, limit: limit.into(), aggregate_key })
    };
    let io_ops = |key| count(Condition::IoOpsBelow, options.max_io_ops_per_host, key);
    let instances = |key| count(Condition::InstancesBelow, options.max_instances_per_host, key);
    let ratio = |resource, key| Guarded(AggregateRatio { resource, key });
    let disk = |aggregate_key| Guarded(disk::Disk { aggregate_key });
    let max_racks = settings.solver_scheduler.max_racks_per_tenant;
    vec![
        Rule::once("AllHostsFilter", AllHosts),
        Rule::once("ComputeFilter", compute::Compute),
        Rule::once("ComputeCapabilitiesFilter", compute_capabilities::ComputeCapabilities),
        Rule::once("ImagePropertiesFilter", image_properties::ImageProperties::new(options)),
        Rule::new("JsonFilter", json::Json),
        Rule::once("AggregateInstanceExtraSpecsFilter", aggregate_extra_specs::AggregateExtraSpecs),
        Rule::once("AggregateImagePropertiesIsolation", aggregate_image_properties::Isolation::new(options)),
        Rule::once("AggregateMultiTenancyIsolation", aggregate_tenants::AggregateTenants),
        Rule::once("AggregateTypeAffinityFilter", aggregate_type::AggregateType),
        Rule::once("IsolatedHostsFilter", isolated_hosts::IsolatedHosts::new(options)),
        Rule::new("IoOpsFilter", io_ops(None)),
        Rule::new("AggregateIoOpsFilter", io_ops(Some("max_io_ops_per_host"))),
        Rule::new("NumInstancesFilter", instances(None)),
        Rule::new("AggregateNumInstancesFilter", instances(Some("max_instances_per_host"))),
        Rule::new("MetricsFilter", Metrics::new(metrics)),
        Rule::once("SameHostFilter", same_host::SameHost),
        Rule::once("DifferentHostFilter", Guarded(different_host::DifferentHost)),
        Rule::once("SimpleCIDRAffinityFilter", cidr::Cidr),
        Rule::new("ServerGroupAntiAffinityFilter", Guarded(group_anti_affinity::GroupAntiAffinity)),
        Rule::new("ServerGroupAffinityFilter", Guarded(group_affinity::GroupAffinity)),
        // These are the group filters' names of 2013, when the filter alone gave a hinted group its policy.
        Rule::new("GroupAntiAffinityFilter", Guarded(group_anti_affinity::GroupAntiAffinity)),
        Rule::new("GroupAffinityFilter", Guarded(group_affinity::GroupAffinity)),
        Rule::new("DiskFilter", disk(None)),
        Rule::new("AggregateRamFilter", ratio(Resource::Ram, "ram_allocation_ratio")),
        Rule::new("AggregateCoreFilter", ratio(Resource::Vcpu, "cpu_allocation_ratio")),
        Rule::new("AggregateDiskFilter", disk(Some("disk_allocation_ratio"))),
        Rule::once("InstanceTypeFilter", instance_type::InstanceType),
        Rule::new("ExactRamFilter", Guarded(Exact(Resource::Ram))),
        Rule::new("ExactCoreFilter", Guarded(Exact(Resource::Vcpu))),
        Rule::new("ExactDiskFilter", Guarded(Exact(Resource::Disk))),
        Rule::new("TypeAffinityFilter", Guarded(type_affinity::TypeAffinity)),
        Rule::new("SameRackFilter", Related(rack_hints::SameRack)),
        Rule::new("DifferentRackFilter", Related(rack_hints::DifferentRack)),
        Rule::new("TenantRackFilter", Related(tenant_rack::TenantRack { max_racks })),
        Rule::once("TrustedFilter", trusted::Trusted),
        // The checks that are always on do all that these did.
        Rule::new("RamFilter", AllHosts),
        Rule::new("CoreFilter", AllHosts),
        Rule::new("AvailabilityZoneFilter", AllHosts),
        Rule::new("RetryFilter", AllHosts),
        Rule::new("NUMATopologyFilter", AllHosts),
        Rule::new("PciPassthroughFilter", AllHosts),
    ]
}

/// The checks that no setting turns off, other than capacity.
pub fn always_first() -> Vec<Rule> {
    vec![
        Rule::always("closed", Closed),
        Rule::always("liveness", silent::Silent),
        Rule::always("disabled", disabled::Disabled),
        Rule::always("ignore_hosts", ignore_hosts::IgnoreHosts),
        Rule::always("force_hosts", force_hosts::ForceHosts),
        Rule::always("retry", retry::Retry),
        Rule::always("evacuation", evacuee_hosts::EvacueeHosts),
        Rule::always("traits", traits::Traits),
        Rule::always("spread_by", Related(spread::Spread)),
    ]
}

/// Capacity comes last, so that "most free" in a reason speaks of hosts that were otherwise right.
pub fn always_last() -> Vec<Rule> {
    let mut rules = vec![Rule::always(CUSTOM_RESOURCES, capacity::Custom)];
    rules.extend(
        (0..STANDARD.len()).map(|at| Rule::always(&STANDARD[at].to_string(), capacity::Standard(at))),
    );
    rules.extend([
        Rule::always("PCI devices", hardware::Devices),
        Rule::always("NUMA cells", hardware::Cells),
    ]);
    rules
}

/// Passes a host if `passes`, or else refuses it for a cause that has no figures.
fn require(passes: bool, cause: &'static str) -> Result<(), Refusal> {
    if passes { Ok(()) } else { Err(Refusal::because(cause)) }
}

/// Like [`require`], for a rule that keeps work off hosts that are out of service.
fn require_live(passes: bool, cause: &'static str) -> Result<(), Refusal> {
    require(passes, cause).map_err(|refusal| refusal.counted_as(crate::model::RefusalCause::NoLiveHost))
}

/// Joins a request's own words for use in a cause, cut to a length that a log line can bear.
pub(super) fn quote(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_CHARS: usize = 120;
    let mut text = String::new();
    for part in parts {
        text.push_str(if text.is_empty() { "" } else { ", " });
        text.extend(part.as_ref().chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }));
        if let Some((end, _)) = text.char_indices().nth(MAX_CHARS - 1) {
            return format!("{}...", &text[..end]);
        }
    }
    text
}

/// Whether a list of those for whom a host is kept is empty, or has `name` in it.
fn is_open_to<'a>(allowed: impl Iterator<Item = &'a str>, name: Option<&str>) -> bool {
    let mut allowed = allowed.peekable();
    allowed.peek().is_none() || allowed.any(|allowed| Some(allowed) == name)
}

/// [`Filter::check`], for a filter that does its work in [`Filter::check_all`].
fn check_one(filter: &impl Filter, host: &Host, instance: &Instance) -> Result<(), Refusal> {
    filter.check_all(&[*host], instance).pop().unwrap_or(Ok(()))
}
