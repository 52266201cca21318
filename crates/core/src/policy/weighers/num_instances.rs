//! Counts the instances on a host. A positive multiplier packs, and a negative one spreads.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct NumInstances;

impl Weigher for NumInstances {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.num_instances() as f64
    }

    fn typical(&self) -> f64 {
        16.0
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
