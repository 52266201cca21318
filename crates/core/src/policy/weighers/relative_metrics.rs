//! Sums a host's metrics, each times its ratio. A host that lacks one is put at a set place
//! relative to the other candidates.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct RelativeMetrics {
    pub ratios: Vec<(String, f64)>,
    /// The place of a host that lacks a metric: 0 is level with the lowest sum, and 1 with the highest.
    pub unavailable: f64,
}

impl RelativeMetrics {
    fn sum(&self, host: &Host) -> Option<f64> {
        let metrics = &host.readings().metrics;
        self.ratios.iter().map(|(name, ratio)| Some(metrics.get(name.as_str())? * ratio)).sum()
    }
}

impl Weigher for RelativeMetrics {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        self.sum(host).unwrap_or(0.0)
    }

    fn weigh_all(&self, hosts: &[Host], _: &Instance) -> Vec<f64> {
        let sums: Vec<_> = hosts.iter().map(|host| self.sum(host)).collect();
        let end = |pick| sums.iter().flatten().copied().reduce(pick).unwrap_or(0.0);
        let (lowest, highest) = (end(f64::min as fn(f64, f64) -> f64), end(f64::max));
        sums.iter().map(|sum| sum.unwrap_or(lowest + (highest - lowest) * self.unavailable)).collect()
    }

    fn scope(&self, _: &Instance) -> Scope {
        if self.ratios.is_empty() { Scope::Nothing } else { Scope::Anything }
    }
}
