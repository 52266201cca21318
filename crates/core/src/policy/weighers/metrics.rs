//! Sums the metrics that a host reports, each times its ratio.

use crate::policy::pipeline::Multiplier;
use crate::policy::{Host, Instance, Scope, Weigher};

pub struct Metrics {
    pub ratios: Vec<(String, f64)>,
    pub multiplier: Multiplier,
    /// The whole value of a host that lacks a metric which would have counted.
    pub unavailable: f64,
}

impl Weigher for Metrics {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        let mut sum = 0.0;
        for (name, ratio) in &self.ratios {
            match host.readings().metrics.get(name.as_str()) {
                Some(value) => sum += value * ratio,
                None if ratio * self.multiplier.on(host) != 0.0 => return self.unavailable,
                None => {}
            }
        }
        sum
    }

    fn scope(&self, _: &Instance) -> Scope {
        if self.ratios.is_empty() { Scope::Nothing } else { Scope::Host }
    }
}
