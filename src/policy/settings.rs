//! The settings of placement. Options that Nova has keep Nova's section and name.

use serde::{Deserialize, Serialize};

/// All that decides which host is chosen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub filter_scheduler: FilterScheduler,
    pub scheduler: Scheduler,
}

/// Section `[filter_scheduler]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilterScheduler {
    pub weight_classes: Vec<String>,
    pub ram_weight_multiplier: f64,
    pub cpu_weight_multiplier: f64,
    pub disk_weight_multiplier: f64,
}

impl Default for FilterScheduler {
    fn default() -> Self {
        Self {
            weight_classes: vec!["nova.scheduler.weights.all_weighers".into()],
            ram_weight_multiplier: 1.0,
            cpu_weight_multiplier: 1.0,
            disk_weight_multiplier: 1.0,
        }
    }
}

/// Section `[scheduler]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scheduler {
    /// How many hosts an instance may be sent to before it is refused.
    pub max_attempts: u32,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { max_attempts: 3 }
    }
}
