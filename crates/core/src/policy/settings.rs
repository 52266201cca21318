//! The settings of placement. Options that Nova has keep Nova's section and name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::quotas::QuotaSettings;
use super::solver::SolverScheduler;
use crate::model::hardware::JsonObjects;

/// The settings that decide which host is chosen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(rename = "DEFAULT")]
    pub general: General,
    pub filter_scheduler: FilterScheduler,
    pub scheduler: Scheduler,
    pub solver_scheduler: SolverScheduler,
    pub metrics: Metrics,
    pub quota: QuotaSettings,
    pub compute: Compute,
    pub pci: Pci,
    /// Named sets of hosts, with metadata for the rules to read. Each has a unique `name`, `hosts`, and
    /// `metadata` whose values are text, numbers or booleans.
    pub aggregates: Vec<Aggregate>,
    /// By topic, its own `enabled_filters` and `weight_classes`, in place of the driver's. `[topics.compute]`
    /// overrides those of `[filter_scheduler]`. Any other topic may have `consumes`, which says what a
    /// [routed call](protocol.md#routed-calls) takes from its host. Its keys are `memory_mb`, `vcpus`,
    /// `disk_gb` or names in the hosts' `resources`. A value is a whole number, or dotted paths of arguments,
    /// of which the first that the call has counts. By default only `volume` consumes anything: `disk_gb =
    /// "size, request_spec.volume_properties.size"`.
    pub topics: BTreeMap<String, Topic>,
    /// The command sets this, and no file does.
    #[serde(skip)]
    pub serves_nova: bool,
}

/// Availability zones, server groups and the [scheduler driver](placement.md#the-older-drivers).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct General {
    /// The availability zone of a host that no aggregate puts in one.
    pub default_availability_zone: String,
    /// The availability zone of a new instance whose request names none.
    pub default_schedule_zone: Option<String>,
    /// Hosts whose guests' disks are on shared storage, and so are not counted.
    pub shared_disk_hosts: Vec<String>,
    /// An instance is resized on its own host, if that passes the filters and its reports have
    /// `confirms_moves`, as the agent's do. Otherwise a resize goes to another host.
    pub allow_resize_to_same_host: bool,
    /// The projects whose requests may have a [priority](waiting.md) above 0, as an admin's may.
    pub priority_projects: Vec<String>,
    /// The policy of a server group that a request names without one, and that no request has defined.
    pub default_group_policy: Option<String>,
    /// `filter`, `solver`, `least_cost`, `host_filter`, `simple`, `chance` or `zone`, or Nova's class name
    /// for one of them.
    pub scheduler_driver: String,
    /// The weighers of 2012, in place of `weight_classes`.
    pub scheduler_weight_classes: Option<Vec<String>>,
    /// The cost functions of the least-cost driver. Unset means `noop_cost_fn`.
    pub least_cost_scheduler_cost_functions: Option<Vec<String>>,
    /// The cost functions under their name of 2012, which also makes the filter driver use them.
    pub least_cost_functions: Option<Vec<String>>,
    /// The weight of the cost function that is 1 for every host.
    pub noop_cost_fn_weight: f64,
    /// The weight of free memory as a cost. Positive fills a host first, and negative spreads.
    pub compute_fill_first_cost_fn_weight: Option<f64>,
    /// The simple driver's limit of virtual CPUs on a host.
    pub max_cores: u32,
    /// The simple driver's limit of gigabytes on a volume host.
    pub max_gigabytes: u32,
    /// The simple driver's limit of networks on a host.
    pub max_networks: u32,
}

impl Default for General {
    fn default() -> Self {
        Self {
            default_availability_zone: "nova".into(),
            default_schedule_zone: None,
            shared_disk_hosts: Vec::new(),
            allow_resize_to_same_host: true,
            priority_projects: Vec::new(),
            default_group_policy: None,
            scheduler_driver: "filter".into(),
            scheduler_weight_classes: None,
            least_cost_scheduler_cost_functions: None,
            least_cost_functions: None,
            noop_cost_fn_weight: 1.0,
            compute_fill_first_cost_fn_weight: None,
            max_cores: 16,
            max_gigabytes: 10_000,
            max_networks: 1000,
        }
    }
}

/// The [filters](placement.md#filters) and [weighers](placement.md#weighers) of compute hosts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilterScheduler {
    /// The filters that a host must pass, by class name or dotted path.
    pub enabled_filters: Vec<String>,
    /// The weighers that rank the hosts on which an instance fits.
    pub weight_classes: Vec<String>,
    /// The host is drawn at random from this many of the best. At least 1.
    pub host_subset_size: u32,
    /// Breaks a tie for the best host at random.
    pub shuffle_best_same_weighed_hosts: bool,
    /// IoOpsFilter's limit of builds, resizes and the like under way on a host.
    pub max_io_ops_per_host: u32,
    /// NumInstancesFilter's limit of instances on a host. At least 1.
    pub max_instances_per_host: u32,
    /// The hosts that IsolatedHostsFilter sets apart.
    pub isolated_hosts: Vec<String>,
    /// The ids of the images that may run only on isolated hosts.
    pub isolated_images: Vec<String>,
    /// Isolated hosts run no other image.
    pub restrict_isolated_hosts_to_isolated_images: bool,
    /// The architecture that ImagePropertiesFilter assumes for an image that names none.
    pub image_properties_default_architecture: Option<String>,
    /// When set, AggregateImagePropertiesIsolation reads only metadata keys with this prefix.
    pub aggregate_image_properties_isolation_namespace: Option<String>,
    /// What stands between that prefix and the rest of a key.
    pub aggregate_image_properties_isolation_separator: String,
    /// How much each image property counts for ImagePropertiesWeigher, as `name=ratio`.
    pub image_props_weight_setting: Vec<String>,
    /// Positive prefers the host with the most free memory, which spreads instances. Negative fills a host
    /// first.
    pub ram_weight_multiplier: f64,
    /// Positive prefers the host with the most free virtual CPUs.
    pub cpu_weight_multiplier: f64,
    /// Positive prefers the host with the most free disk.
    pub disk_weight_multiplier: f64,
    /// Negative prefers the host with the fewest operations under way.
    pub io_ops_weight_multiplier: f64,
    /// Positive prefers the host with the most instances.
    pub num_instances_weight_multiplier: f64,
    /// Positive prefers the newest hypervisor.
    pub hypervisor_version_weight_multiplier: f64,
    /// Positive avoids hosts on which builds have failed.
    pub build_failure_weight_multiplier: f64,
    /// How strongly a soft-affinity group is kept together. At least 0.
    pub soft_affinity_weight_multiplier: f64,
    /// How strongly a soft-anti-affinity group is kept apart. At least 0.
    pub soft_anti_affinity_weight_multiplier: f64,
    /// Positive prefers hosts whose instances have the same image properties.
    pub image_props_weight_multiplier: f64,
    /// [Under Nova](nova.md), positive keeps a move in its own cell.
    pub cross_cell_move_weight_multiplier: f64,
    /// Prefers hosts with fewer free PCI devices. At least 0.
    pub pci_weight_multiplier: f64,
    /// Accepted so that Nova's settings load. It changes nothing.
    pub available_filters: Vec<String>,
    /// Accepted so that Nova's settings load. It changes nothing.
    pub track_instance_changes: bool,
    /// Not supported: with it, a request for a PCI device is refused.
    pub pci_in_placement: bool,
}

impl Default for FilterScheduler {
    fn default() -> Self {
        let filters = [
            "ComputeFilter",
            "ComputeCapabilitiesFilter",
            "ImagePropertiesFilter",
            "ServerGroupAntiAffinityFilter",
            "ServerGroupAffinityFilter",
        ];
        Self {
            enabled_filters: filters.map(String::from).into(),
            weight_classes: vec!["nova.scheduler.weights.all_weighers".into()],
            host_subset_size: 1,
            shuffle_best_same_weighed_hosts: false,
            max_io_ops_per_host: 8,
            max_instances_per_host: 50,
            isolated_hosts: Vec::new(),
            isolated_images: Vec::new(),
            restrict_isolated_hosts_to_isolated_images: true,
            image_properties_default_architecture: None,
            aggregate_image_properties_isolation_namespace: None,
            aggregate_image_properties_isolation_separator: ".".into(),
            image_props_weight_setting: Vec::new(),
            ram_weight_multiplier: 1.0,
            cpu_weight_multiplier: 1.0,
            disk_weight_multiplier: 1.0,
            io_ops_weight_multiplier: -1.0,
            num_instances_weight_multiplier: 0.0,
            hypervisor_version_weight_multiplier: 1.0,
            build_failure_weight_multiplier: 1e6,
            soft_affinity_weight_multiplier: 1.0,
            soft_anti_affinity_weight_multiplier: 1.0,
            image_props_weight_multiplier: 0.0,
            cross_cell_move_weight_multiplier: 1e6,
            pci_weight_multiplier: 1.0,
            available_filters: vec!["nova.scheduler.filters.all_filters".into()],
            track_instance_changes: true,
            pci_in_placement: false,
        }
    }
}

/// The limits on scheduling one request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scheduler {
    /// How many hosts an instance may be sent to before it is refused. At least 1.
    pub max_attempts: u32,
    /// Accepted and ignored, since every host is considered. At least 1.
    pub max_placement_results: u32,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { max_attempts: 3, max_placement_results: 1000 }
    }
}

/// [NUMA cells and CPUs](hardware.md).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compute {
    /// A guest's nodes go to the fullest cells that have room, and not to the emptiest.
    pub packing_host_numa_cells_allocation_strategy: bool,
}

/// [PCI devices](hardware.md#devices).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pci {
    /// The names by which flavors ask for devices. Each entry has `name`, `vendor_id` and `product_id`, and may
    /// have `device_type`, `numa_policy` and `live_migratable`. Entries of one name are alternatives.
    pub alias: JsonObjects,
}

/// How the metrics that hosts report are weighed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metrics {
    /// The metrics that MetricsWeigher adds up, as `name=ratio`. Other entries are skipped with a warning.
    pub weight_setting: Vec<String>,
    /// Positive prefers the host with the highest sum.
    pub weight_multiplier: f64,
    /// A host that lacks one of those metrics is refused.
    pub required: bool,
    /// What a host that lacks a metric weighs, if `required` is false.
    pub weight_of_unavailable: f64,
    /// Where MetricsCost puts such a host: 0 is level with the lowest sum, and 1 with the highest.
    pub weight_multiplier_of_unavailable: f64,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            weight_setting: Vec::new(),
            weight_multiplier: 1.0,
            required: true,
            weight_of_unavailable: -10_000.0,
            weight_multiplier_of_unavailable: -1.0,
        }
    }
}

/// A named set of hosts, with metadata for the rules to read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Aggregate {
    pub name: String,
    pub hosts: Vec<String>,
    pub metadata: BTreeMap<String, String>,
}

/// One topic's own rules. What is not given is left to the driver.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Topic {
    pub enabled_filters: Option<Vec<String>>,
    pub weight_classes: Option<Vec<String>>,
    /// For each resource that a placement takes: a constant, or the arguments that may give the amount.
    pub consumes: Option<BTreeMap<String, String>>,
}

/// Reads entries of the form `name=ratio`. Like Nova, it skips the others, with a warning.
pub fn ratios(option: &str, entries: &[String]) -> Vec<(String, f64)> {
    let parse = |entry: &String| {
        let parsed = entry.split_once('=').and_then(|(name, ratio)| {
            let ratio = ratio.trim().parse().ok().filter(|ratio: &f64| ratio.is_finite())?;
            (!name.trim().is_empty()).then(|| (name.trim().to_owned(), ratio))
        });
        if parsed.is_none() {
            tracing::warn!("{option}: skipped {entry:?}, which is not of the form name=ratio");
        }
        parsed
    };
    entries.iter().filter_map(parse).collect()
}
