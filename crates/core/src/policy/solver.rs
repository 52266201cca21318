//! The settings of joint placement, under the names of Cisco's solver scheduler.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BadSetting, registry};

/// [Joint placement](solver.md), with [Cisco's constraints and
/// costs](solver.md#ciscos-constraints-and-costs).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SolverScheduler {
    /// `fast` or `exact`, or Cisco's `FastSolver` or `PulpSolver`. Without one, workers place greedily.
    pub scheduler_host_solver: Option<String>,
    /// Constraints or filters, in place of `enabled_filters`.
    pub scheduler_solver_constraints: Option<Vec<String>>,
    /// Costs or weighers, in place of `weight_classes`.
    pub scheduler_solver_costs: Option<Vec<String>>,
    /// How long one batch may take in `plan --joint`. Above 0, and at most 86400.
    pub pulp_solver_timeout_seconds: f64,
    /// How long one batch may take in a worker. Above 0, and at most 10.
    pub worker_timeout_seconds: f64,
    /// The most requests that a worker solves together. At least 1.
    pub max_batch_requests: u32,
    /// TenantRackFilter's limit of racks for a project. At least 1.
    pub max_racks_per_tenant: u32,
    /// An INI file of [racks](placement.md#racks-and-spreading), relative to the working directory. It is
    /// read only if no aggregate names a rack.
    pub rack_config: String,
    /// How the names of that file's sections begin, if they are racks.
    pub rack_config_prefix: String,
    /// The multiplier of RamCost. Negative packs.
    pub ram_cost_multiplier: f64,
    /// The multiplier of VcpuCost. Negative packs.
    pub vcpu_cost_multiplier: f64,
    /// The multiplier of IoOpsCost.
    pub io_ops_cost_multiplier: f64,
    /// The multiplier of MetricsCost.
    pub metrics_cost_multiplier: f64,
    /// The multiplier of AffinityCost.
    pub affinity_cost_multiplier: f64,
    /// The multiplier of AntiAffinityCost.
    pub anti_affinity_cost_multiplier: f64,
    /// The multiplier of TenantRackAffinityCost.
    pub tenant_rack_affinity_cost_multiplier: f64,
}

impl Default for SolverScheduler {
    fn default() -> Self {
        Self {
            scheduler_host_solver: None,
            scheduler_solver_constraints: None,
            scheduler_solver_costs: None,
            pulp_solver_timeout_seconds: 20.0,
            worker_timeout_seconds: 0.2,
            max_batch_requests: 64,
            max_racks_per_tenant: 1,
            rack_config: String::new(),
            rack_config_prefix: String::new(),
            ram_cost_multiplier: 1.0,
            vcpu_cost_multiplier: 1.0,
            io_ops_cost_multiplier: 1.0,
            metrics_cost_multiplier: 1.0,
            affinity_cost_multiplier: 1.0,
            anti_affinity_cost_multiplier: 1.0,
            tenant_rack_affinity_cost_multiplier: 1.0,
        }
    }
}

/// Which solver places a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SolverKind {
    Fast,
    Exact,
}

const SOLVERS: [(&str, SolverKind); 4] = [
    ("fast", SolverKind::Fast),
    ("exact", SolverKind::Exact),
    ("FastSolver", SolverKind::Fast),
    ("PulpSolver", SolverKind::Exact),
];

/// How batches are solved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Solving {
    /// `None` if placement is greedy.
    pub solver: Option<SolverKind>,
    pub offline_budget: Duration,
    pub worker_budget: Duration,
    pub max_batch_requests: usize,
}

impl Solving {
    pub(super) fn new(options: &SolverScheduler, default: Option<SolverKind>) -> Result<Self, BadSetting> {
        let named = |path| {
            let option = "solver_scheduler.scheduler_host_solver";
            registry::find(&SOLVERS, |(name, _)| name, option, path).map(|&(_, kind)| kind)
        };
        let path = options.scheduler_host_solver.as_deref().filter(|path| !path.trim().is_empty());
        Ok(Self {
            solver: path.map(named).transpose()?.or(default),
            offline_budget: budget(
                "pulp_solver_timeout_seconds",
                options.pulp_solver_timeout_seconds,
                86_400.0,
            )?,
            worker_budget: budget("worker_timeout_seconds", options.worker_timeout_seconds, 10.0)?,
            max_batch_requests: options.max_batch_requests.max(1) as usize,
        })
    }
}

fn budget(option: &str, seconds: f64, most_seconds: f64) -> Result<Duration, BadSetting> {
    if seconds > 0.0 && seconds <= most_seconds {
        return Ok(Duration::from_secs_f64(seconds));
    }
    let problem = format!("must be above 0 and at most {most_seconds}, but is {seconds}");
    Err(BadSetting::new(format!("solver_scheduler.{option}"), problem))
}
