//! Prefers hosts with more free vCPUs, counted under their allocation ratio.

use crate::model::Resource::Vcpu;
use crate::policy::{Host, Instance, Scope, Weigher};

pub struct Cpu;

impl Weigher for Cpu {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.total(&Vcpu) as f64 * host.allocation_ratio(&Vcpu) - host.used(&Vcpu) as f64
    }

    fn floor(&self) -> Option<f64> {
        Some(0.0)
    }

    fn typical(&self) -> f64 {
        32.0
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
