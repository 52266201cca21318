//! Counts the I/O operations under way. Its multiplier is negative by default, to prefer idle hosts.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct IoOps;

impl Weigher for IoOps {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.num_io_ops() as f64
    }

    fn floor(&self) -> Option<f64> {
        Some(0.0)
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
