//! Which hosts may take an instance, and which of them is best: filters and weighers, one rule a
//! file, and the settings that choose among them.

mod aggregates;
mod attributes;
mod availability;
mod consumption;
mod drivers;
mod filters;
mod host;
mod ignored;
mod instance;
mod operators;
mod pipeline;
mod query;
mod quotas;
mod registry;
mod relation;
mod rule;
mod scope;
mod settings;
mod solver;
mod under_nova;
mod weighers;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use aggregates::MembershipId;
#[cfg(test)]
pub(crate) use filters::built_in as built_in_filters;
pub use filters::{CUSTOM_RESOURCES, Closed, HostPartition};
pub use host::{Host, Kind};
pub use ignored::{Cause, Ignored, Source, misspelt_metadata};
pub use instance::Instance;
pub use pipeline::{Pipeline, Rule, Scaling, Weighing};
pub use registry::Registry;
pub use relation::{Domain, Limit, RACK, Relation, Selector};
pub use rule::{Filter, Weigher};
pub use scope::{ClassKey, Scope};
pub use settings::{Aggregate, Settings};
pub use solver::{SolverKind, Solving};

use crate::ledger::{HostView, Ledger};
use crate::model::hardware::Aliases;
use crate::model::{AVAILABILITY_ZONE, Consumption, GroupPolicy, Name};
use aggregates::Aggregates;
use drivers::Driver;
use quotas::Quotas;

/// The rules in force. Cheap to clone.
#[derive(Clone)]
pub struct Policy {
    /// By topic, `compute` first. The last stands for all others.
    pipelines: Arc<[(String, Pipeline)]>,
    aggregates: Arc<Aggregates>,
    /// What the policy was built from. It is rebuilt from these when the live aggregates change.
    source: Arc<(Settings, Registry)>,
    has_live_aggregates: bool,
    pub quotas: Arc<Quotas>,
    pub aliases: Arc<Aliases>,
    pub max_attempts: u32,
    pub solving: Solving,
    /// The policy of a server group that is named without a policy, and that no request has defined.
    pub default_group_policy: Option<GroupPolicy>,
    /// The availability zone of a new instance whose request names none.
    pub default_schedule_zone: Option<Name>,
    /// The availability zones of the settings, by the names of their hosts in lower case.
    pub configured_zones: Arc<BTreeMap<Name, Name>>,
    /// The availability zones of the settings and of the live aggregates.
    pub zones: Arc<filters::Zone>,
}

/// A setting that makes no sense.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct BadSetting {
    /// Section and option, as in `filter_scheduler.weight_classes`.
    pub key: String,
    pub problem: String,
    /// The entry at fault, if the option is a list.
    pub entry: Option<String>,
}

impl BadSetting {
    fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into(), entry: None }
    }
}

impl Policy {
    pub fn new(settings: &Settings, registry: &Registry) -> Result<Self, BadSetting> {
        for aggregate in &settings.aggregates {
            for ignored in aggregate.metadata.keys().filter_map(|key| misspelt_metadata(key)) {
                tracing::warn!("aggregate {:?}: {ignored}", aggregate.name);
            }
        }
        Ok(Self { configured_zones: Arc::new(settings.zones_by_host()?), ..Self::build(settings, registry)? })
    }

    /// Accepts any aggregates, since the live ones were judged by the journal.
    fn build(settings: &Settings, registry: &Registry) -> Result<Self, BadSetting> {
        let aggregates = Aggregates::new(settings);
        let metrics = settings::ratios("metrics.weight_setting", &settings.metrics.weight_setting);
        let known = registry.over(
            filters::built_in(settings, &metrics),
            weighers::built_in(settings, &aggregates, &metrics),
            weighers::costs(settings, &metrics),
        );
        // Nova fails the whole request when one host lacks a required metric. Only that host fails here.
        let required_metrics = (settings.metrics.required && !metrics.is_empty())
            .then(|| Rule::new("required metrics", filters::Metrics::new(&metrics)));

        let driver = Driver::new(settings, &known)?;
        let pipeline =
            |topic: &str| Ok((topic.into(), driver.pipeline(topic)?.finish(required_metrics.as_ref())));
        let pipelines = driver.topics().chain([""]).map(pipeline).collect::<Result<_, _>>()?;

        let unknown_policy = || BadSetting::new("DEFAULT.default_group_policy", GroupPolicy::CHOICES);
        let default_group_policy =
            settings.general.default_group_policy.as_deref().filter(|name| !name.is_empty()).or_else(|| {
                settings.filter_scheduler.enabled_filters.iter().find_map(|path| {
                    match registry::class_name(path) {
                        "GroupAntiAffinityFilter" => Some("anti-affinity"),
                        "GroupAffinityFilter" => Some("affinity"),
                        _ => None,
                    }
                })
            });
        Ok(Self {
            pipelines,
            aggregates: Arc::new(aggregates),
            source: Arc::new((settings.clone(), registry.clone())),
            has_live_aggregates: false,
            default_schedule_zone: settings.default_schedule_zone().map(Name::from),
            configured_zones: Arc::default(),
            zones: Arc::new(filters::Zone::new(settings)),
            quotas: Arc::new(Quotas::new(&settings.quota)?),
            aliases: Arc::new(
                Aliases::new(&settings.pci.alias).map_err(|problem| BadSetting::new("pci.alias", problem))?,
            ),
            max_attempts: settings.scheduler.max_attempts,
            solving: Solving::new(&settings.solver_scheduler, driver.default_solver())?,
            default_group_policy: (default_group_policy
                .map(|name| GroupPolicy::named(name).ok_or_else(unknown_policy)))
            .transpose()?,
        })
    }

    /// The settings that the policy was built from, without the live aggregates.
    pub fn settings(&self) -> &Settings {
        &self.source.0
    }

    /// The same rules, with a ledger's live aggregates beside those of the settings.
    pub fn over(self, ledger: &Ledger) -> Self {
        let has_live_aggregates = ledger.aggregates().next().is_some();
        if !has_live_aggregates && !self.has_live_aggregates {
            return self;
        }
        let (mut settings, registry) = (*self.source).clone();
        settings.aggregates.extend(ledger.aggregates().map(|(name, live)| settings::Aggregate {
            name: name.to_string(),
            hosts: live.hosts.iter().map(|host| host.to_string()).collect(),
            metadata: live.metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        }));
        // The weighers depend on which keys the aggregates have.
        let Self { pipelines, aggregates, zones, .. } =
            Self::build(&settings, &registry).expect("no aggregate makes settings invalid");
        let in_several_zones = aggregates.hosts_with_several(AVAILABILITY_ZONE);
        if !in_several_zones.is_empty() {
            tracing::warn!(
                "these hosts are in several availability zones, and serve none until they are in one: {}",
                filters::quote(in_several_zones)
            );
        }
        Self { pipelines, aggregates, zones, has_live_aggregates, ..self }
    }

    /// Whether a guest's nodes go to the fullest cells.
    pub fn packs_cells(&self) -> bool {
        self.settings().compute.packing_host_numa_cells_allocation_strategy
    }

    /// The rules for the hosts of a topic.
    pub fn pipeline(&self, topic: &str) -> &Pipeline {
        let own = self.pipelines.iter().position(|(name, _)| name == topic);
        &self.pipelines[own.unwrap_or(self.pipelines.len() - 1)].1
    }

    /// What a routed call takes from a host of this topic.
    pub fn consumption(&self, topic: &str) -> &Consumption {
        &self.pipeline(topic).consumption
    }

    /// Looks up the aggregates that a host is in.
    pub fn membership_of(&self, host: &str) -> MembershipId {
        self.aggregates.find(host)
    }

    /// A host as the rules see it.
    pub fn host<'a>(&'a self, view: HostView<'a>, membership: MembershipId) -> Host<'a> {
        let membership = self.aggregates.membership(membership);
        Host { view: view.sharing_disk(membership.shared_disk), membership }
    }
}
