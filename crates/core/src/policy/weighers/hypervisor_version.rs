//! Prefers newer hypervisors.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct HypervisorVersion;

impl Weigher for HypervisorVersion {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.platform().hypervisor_version as f64
    }

    fn typical(&self) -> f64 {
        8_000_000.0
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
