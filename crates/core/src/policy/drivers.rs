//! Nova's scheduler drivers, each as a choice of the same filters and weighers.

use super::filters::{HostFilter, Placement, SimpleLimit, Zone};
use super::pipeline::{Multiplier, Pipeline};
use super::registry::{self, class_name, means_all};
use super::weighers::{constant, num_instances, ram, used};
use super::{BadSetting, Registry, Rule, Scaling, Settings, SolverKind, Weighing, consumption};
use crate::model::{COMPUTE, Resource};

const FILL_FIRST: &str = "compute_fill_first_cost_fn";
const NOOP: &str = "noop_cost_fn";

/// The older drivers never knew of server groups. Here they still enforce the hard policies.
const GROUP_FILTERS: [&str; 2] = ["ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Filter,
    Solver,
    LeastCost,
    HostFilter,
    Simple,
    Chance,
    Zone,
}

/// Each driver's own name, then Nova's class names and entry points for it.
const NAMES: [(&str, Kind); 20] = [
    ("filter", Kind::Filter),
    ("solver", Kind::Solver),
    ("least_cost", Kind::LeastCost),
    ("host_filter", Kind::HostFilter),
    ("simple", Kind::Simple),
    ("chance", Kind::Chance),
    ("zone", Kind::Zone),
    ("FilterScheduler", Kind::Filter),
    ("filter_scheduler", Kind::Filter),
    ("MultiScheduler", Kind::Filter),
    ("CachingScheduler", Kind::Filter),
    ("caching_scheduler", Kind::Filter),
    ("ConstraintSolverScheduler", Kind::Solver),
    ("LeastCostScheduler", Kind::LeastCost),
    ("ZoneAwareScheduler", Kind::LeastCost),
    ("HostFilterScheduler", Kind::HostFilter),
    ("SimpleScheduler", Kind::Simple),
    ("ChanceScheduler", Kind::Chance),
    ("chance_scheduler", Kind::Chance),
    ("ZoneScheduler", Kind::Zone),
];

/// The driver that the settings name, with all the rules that it can draw on.
pub struct Driver<'a> {
    kind: Kind,
    settings: &'a Settings,
    known: &'a Registry,
}

impl<'a> Driver<'a> {
    pub fn new(settings: &'a Settings, known: &'a Registry) -> Result<Self, BadSetting> {
        let name = &settings.general.scheduler_driver;
        let &(_, kind) = registry::find(&NAMES, |(name, _)| name, "DEFAULT.scheduler_driver", name)?;
        Ok(Self { kind, settings, known })
    }

    /// The solver, unless the settings name one.
    pub fn default_solver(&self) -> Option<SolverKind> {
        (self.kind == Kind::Solver).then_some(SolverKind::Fast)
    }

    /// The topics that may be given rules of their own. All others share one set.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        let costed = self
            .cost_functions()
            .1
            .into_iter()
            .flatten()
            .filter_map(|path| class_name(path).split('_').next());
        [COMPUTE, "volume", "network"]
            .into_iter()
            .chain(costed)
            .chain(self.settings.topics.keys().map(String::as_str))
    }

    pub fn pipeline(&self, topic: &str) -> Result<Pipeline, BadSetting> {
        let mut pipeline = self.base_pipeline(topic)?;
        pipeline.consumption.amounts = consumption::amounts(self.settings, topic)?;
        if let Some(own) = self.settings.topics.get(topic) {
            if let Some(paths) = &own.enabled_filters {
                pipeline.rules.retain(|rule| rule.always);
                pipeline
                    .rules
                    .extend(self.known.filters_in(&format!("topics.{topic}.enabled_filters"), paths)?);
            }
            if let Some(paths) = &own.weight_classes {
                pipeline.weighings =
                    self.known.weighings_in(&format!("topics.{topic}.weight_classes"), paths)?;
            }
        }
        Ok(pipeline)
    }

    fn base_pipeline(&self, topic: &str) -> Result<Pipeline, BadSetting> {
        let (general, options) = (&self.settings.general, &self.settings.filter_scheduler);
        let mut pipeline = Pipeline { shuffles_ties: true, weighs_sole_host: true, ..Pipeline::default() };
        if matches!(self.kind, Kind::Filter | Kind::Solver | Kind::Zone) {
            pipeline.rules.push(Rule::always(Zone::NAME, Zone::new(self.settings)));
        }
        if matches!(self.kind, Kind::Filter | Kind::Solver) && topic == COMPUTE {
            if self.settings.serves_nova {
                pipeline.rules.push(Rule::always(Placement::NAME, Placement));
            }
            pipeline.rules.extend(self.filter_driver_rules()?);
            pipeline.weighings = self.filter_driver_weighings()?;
            pipeline.subset_size = options.host_subset_size.max(1) as usize;
            pipeline.shuffles_ties = options.shuffle_best_same_weighed_hosts;
            pipeline.weighs_sole_host =
                pipeline.weighings.iter().any(|weighing| weighing.scaling == Scaling::Raw);
            return Ok(pipeline);
        }

        let option = "DEFAULT.scheduler_driver";
        // These drivers chose among live hosts only, even when told which.
        let live = self.known.filters_in(option, &["ComputeFilter"])?;
        pipeline.rules.extend(live.into_iter().map(|rule| Rule { always: true, ..rule }));
        pipeline.rules.extend(self.known.filters_in(option, &GROUP_FILTERS)?);
        match (self.kind, topic) {
            (Kind::Filter | Kind::Solver, "volume") => {
                pipeline.weighings = self.known.weighings_in(option, &["DiskWeigher"])?
            }
            (Kind::LeastCost, _) => {
                pipeline.weighings = self.costs(topic, NOOP, 1.0, Scaling::Highest)?;
                pipeline.shuffles_ties = topic != COMPUTE;
            }
            (Kind::HostFilter, _) => {
                pipeline.rules.push(Rule::new("host filter", HostFilter));
                pipeline.weighings.push(cost(NOOP, constant(1.0), 1.0, Scaling::Raw));
            }
            (Kind::Simple, COMPUTE) => pipeline.least_used("max_cores", Resource::Vcpu, general.max_cores),
            (Kind::Simple, "volume") => {
                pipeline.least_used("max_gigabytes", Resource::Disk, general.max_gigabytes)
            }
            (Kind::Simple, "network") => {
                pipeline.consumption.is_counted = true;
                pipeline.rules.push(SimpleLimit::rule("max_networks", None, general.max_networks));
                pipeline.weighings.push(cost("networks", num_instances(), 1.0, Scaling::Raw));
            }
            _ => {}
        }
        pipeline.forced_error =
            (self.kind == Kind::Simple).then_some(crate::model::ErrorClass::WillNotSchedule);
        Ok(pipeline)
    }

    fn filter_driver_rules(&self) -> Result<Vec<Rule>, BadSetting> {
        let option = "solver_scheduler.scheduler_solver_constraints";
        match (&self.settings.solver_scheduler.scheduler_solver_constraints, self.kind) {
            (Some(paths), _) => self.known.filters_in(option, paths),
            (None, Kind::Solver) => {
                self.known.filters_in(option, &[&["ActiveHostsConstraint"], &GROUP_FILTERS[..]].concat())
            }
            (None, _) => self.known.filters_in(
                "filter_scheduler.enabled_filters",
                &self.settings.filter_scheduler.enabled_filters,
            ),
        }
    }

    fn filter_driver_weighings(&self) -> Result<Vec<Weighing>, BadSetting> {
        let option = "solver_scheduler.scheduler_solver_costs";
        match (&self.settings.solver_scheduler.scheduler_solver_costs, self.kind) {
            (Some(paths), _) => self.known.weighings_in(option, paths),
            (None, Kind::Solver) => self.known.weighings_in(option, &["RamCost"]),
            (None, _) => self.nova_weighings(),
        }
    }

    fn nova_weighings(&self) -> Result<Vec<Weighing>, BadSetting> {
        let general = &self.settings.general;
        let (option, paths) = match &general.scheduler_weight_classes {
            Some(paths) => ("DEFAULT.scheduler_weight_classes", paths),
            None => ("filter_scheduler.weight_classes", &self.settings.filter_scheduler.weight_classes),
        };
        let is_default = matches!(paths.as_slice(), [path] if means_all(path));
        if is_default
            && (general.least_cost_functions.is_some() || general.compute_fill_first_cost_fn_weight.is_some())
        {
            return self.costs(COMPUTE, FILL_FIRST, -1.0, Scaling::Raw);
        }
        // In 2012 there was only the RAM weigher, and nothing was scaled. A list that names another
        // comes from a later release, which kept the option's name and did scale.
        let is_of_2012 =
            |path: &String| means_all(path) || class_name(path).eq_ignore_ascii_case("RAMWeigher");
        if general.scheduler_weight_classes.is_some() && !paths.is_empty() && paths.iter().all(is_of_2012) {
            let ram = self.known.weighings_in(option, &["RAMWeigher"])?;
            return Ok(ram.into_iter().map(|ram| Weighing { scaling: Scaling::Raw, ..ram }).collect());
        }
        self.known.weighings_in(option, paths)
    }

    /// The option that lists cost functions, and its value.
    fn cost_functions(&self) -> (&'static str, Option<&'a Vec<String>>) {
        let general = &self.settings.general;
        match &general.least_cost_functions {
            Some(paths) => ("DEFAULT.least_cost_functions", Some(paths)),
            None => (
                "DEFAULT.least_cost_scheduler_cost_functions",
                general.least_cost_scheduler_cost_functions.as_ref(),
            ),
        }
    }

    /// The cost functions for a topic: those whose names start with it, or with `noop`. Any weigher
    /// can be one, with its multiplier as its weight.
    fn costs(
        &self,
        topic: &str,
        default: &str,
        fill_first: f64,
        scaling: Scaling,
    ) -> Result<Vec<Weighing>, BadSetting> {
        let general = &self.settings.general;
        let mut known = vec![
            cost(NOOP, constant(1.0), general.noop_cost_fn_weight, scaling),
            cost(FILL_FIRST, ram(), general.compute_fill_first_cost_fn_weight.unwrap_or(fill_first), scaling),
        ];
        let own = self.known.weighings.iter().filter(|weighing| weighing.name.contains('_'));
        known.extend(own.map(|own| Weighing {
            multiplier: own.multiplier.negated(),
            scaling,
            ..own.clone()
        }));

        let (option, paths) = self.cost_functions();
        let mut chosen = Vec::new();
        for path in paths.map_or(vec![default], |paths| paths.iter().map(String::as_str).collect()) {
            let function = match registry::find(&known, |function| &function.name, option, path) {
                // Nova ships none for its other topics, so this must be a Python function of the operator's.
                Err(unknown)
                    if ["volume_", "network_"].iter().any(|other| class_name(path).starts_with(other)) =>
                {
                    if topic == COMPUTE {
                        tracing::warn!("skipped a cost function: {unknown}");
                    }
                    continue;
                }
                found => found?,
            };
            if function.name.starts_with("noop") || function.name.starts_with(&format!("{topic}_")) {
                chosen.push(function.clone());
            }
        }
        if chosen.is_empty() && topic == COMPUTE {
            return Err(BadSetting::new(option, "no function's name starts with compute_ or noop"));
        }
        Ok(chosen)
    }
}

impl Pipeline {
    fn least_used(&mut self, option: &str, resource: Resource, limit: u32) {
        self.weighings.push(cost(&format!("{resource} in use"), used(resource.clone()), 1.0, Scaling::Raw));
        self.rules.push(SimpleLimit::rule(option, Some(resource), limit));
    }
}

/// The lowest cost wins, and the highest weight, so a cost is a negated weight.
fn cost(name: &str, function: impl super::Weigher, weight: f64, scaling: Scaling) -> Weighing {
    Weighing { scaling, ..Weighing::new(name, function, Multiplier::fixed(weight).negated()) }
}
