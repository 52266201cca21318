//! The settings of placement. Options that Nova has keep Nova's section and name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::quotas::QuotaSettings;
use super::solver::SolverScheduler;

/// All that decides which host is chosen.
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
    pub aggregates: Vec<Aggregate>,
    /// The rules of topics other than `compute`, by topic.
    pub topics: BTreeMap<String, Topic>,
}

/// The part of section `[DEFAULT]` that concerns placement.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct General {
    /// The zone of a host that no aggregate puts in one.
    pub default_availability_zone: String,
    /// The zone of a new instance whose request names none.
    pub default_schedule_zone: Option<String>,
    /// Hosts whose guests' disks are on shared storage, and so are not counted.
    pub shared_disk_hosts: Vec<String>,
    /// For a server group that a request names without a policy, and that no request has defined.
    pub default_group_policy: Option<String>,
    pub scheduler_driver: String,
    /// The weighers of 2012, in place of `weight_classes`.
    pub scheduler_weight_classes: Option<Vec<String>>,
    /// The cost functions of the least-cost driver.
    pub least_cost_scheduler_cost_functions: Option<Vec<String>>,
    /// The same under its name of 2012, which also makes the filter driver use them.
    pub least_cost_functions: Option<Vec<String>>,
    pub noop_cost_fn_weight: f64,
    pub compute_fill_first_cost_fn_weight: Option<f64>,
    /// The limits of the simple driver.
    pub max_cores: u32,
    pub max_gigabytes: u32,
    pub max_networks: u32,
}

impl Default for General {
    fn default() -> Self {
        Self {
            default_availability_zone: "nova".into(),
            default_schedule_zone: None,
            shared_disk_hosts: Vec::new(),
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

/// Section `[filter_scheduler]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilterScheduler {
    pub enabled_filters: Vec<String>,
    pub weight_classes: Vec<String>,
    pub host_subset_size: u32,
    pub shuffle_best_same_weighed_hosts: bool,
    pub max_io_ops_per_host: u32,
    pub max_instances_per_host: u32,
    pub isolated_hosts: Vec<String>,
    pub isolated_images: Vec<String>,
    pub restrict_isolated_hosts_to_isolated_images: bool,
    pub image_properties_default_architecture: Option<String>,
    pub aggregate_image_properties_isolation_namespace: Option<String>,
    pub aggregate_image_properties_isolation_separator: String,
    /// Entries of the form `name=ratio`.
    pub image_props_weight_setting: Vec<String>,
    pub ram_weight_multiplier: f64,
    pub cpu_weight_multiplier: f64,
    pub disk_weight_multiplier: f64,
    pub io_ops_weight_multiplier: f64,
    pub num_instances_weight_multiplier: f64,
    pub hypervisor_version_weight_multiplier: f64,
    pub build_failure_weight_multiplier: f64,
    pub soft_affinity_weight_multiplier: f64,
    pub soft_anti_affinity_weight_multiplier: f64,
    pub image_props_weight_multiplier: f64,
    // The rest change nothing here. They are accepted so that Nova's settings load unchanged.
    pub cross_cell_move_weight_multiplier: f64,
    pub pci_weight_multiplier: f64,
    pub available_filters: Vec<String>,
    pub track_instance_changes: bool,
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

/// Section `[scheduler]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scheduler {
    /// How many hosts an instance may be sent to before it is refused.
    pub max_attempts: u32,
    /// Accepted and ignored: every host is considered.
    pub max_placement_results: u32,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { max_attempts: 3, max_placement_results: 1000 }
    }
}

/// Section `[metrics]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metrics {
    /// Entries of the form `name=ratio`.
    pub weight_setting: Vec<String>,
    pub weight_multiplier: f64,
    /// A host that lacks one of the metrics is refused, rather than weighed as unavailable.
    pub required: bool,
    pub weight_of_unavailable: f64,
    /// Where MetricsCost puts such a host: 0 is level with the lowest, and 1 with the highest.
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
