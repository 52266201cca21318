//! Counts failed builds. Its multiplier is negated, to avoid the hosts that have them.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct BuildFailure;

impl Weigher for BuildFailure {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.failed_builds() as f64
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
