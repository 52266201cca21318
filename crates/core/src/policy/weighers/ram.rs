//! Prefers hosts with more free memory. A negative multiplier packs instead.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct Ram;

impl Weigher for Ram {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.free_ram_mb() as f64
    }

    fn floor(&self) -> Option<f64> {
        Some(0.0)
    }

    fn typical(&self) -> f64 {
        65_536.0
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
