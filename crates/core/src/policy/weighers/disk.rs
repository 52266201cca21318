//! Prefers hosts with more free disk.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct Disk;

impl Weigher for Disk {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.free_disk_mb() as f64
    }

    fn floor(&self) -> Option<f64> {
        Some(0.0)
    }

    fn typical(&self) -> f64 {
        1_048_576.0
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
