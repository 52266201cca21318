//! Prefers hosts with more vCPUs unused, whatever their allocation ratio.

use crate::model::Resource::Vcpu;
use crate::policy::{Host, Instance, Scope, Weigher};

pub struct PhysicalCpu;

impl Weigher for PhysicalCpu {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        (host.total(&Vcpu) - host.used(&Vcpu)) as f64
    }

    fn typical(&self) -> f64 {
        32.0
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
