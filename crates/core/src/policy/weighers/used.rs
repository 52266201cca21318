//! How much of a resource is in use: what the simple driver keeps lowest.

use crate::model::Resource;
use crate::policy::{Host, Instance, Scope, Weigher};

pub struct Used(pub Resource);

impl Weigher for Used {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.used(&self.0) as f64
    }

    fn typical(&self) -> f64 {
        32.0
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
