//! Prefers hosts with fewer free PCI devices, which leaves those that have many to the guests that need them.

use crate::policy::{Host, Instance, Scope, Weigher};

/// The raw value of a host without devices.
const BEST: f64 = 100.0;

pub struct Pci;

impl Weigher for Pci {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        let has_pools = host.readings().topology.is_some();
        if has_pools { (BEST - host.view.vacancy().free_devices_for(None) as f64).max(1.0) } else { BEST }
    }

    /// A host without devices costs nothing, as it does in a zone that knows of none.
    fn score(&self, raw: f64) -> f64 {
        raw / BEST
    }

    fn usual(&self) -> Option<f64> {
        Some(BEST)
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
