//! Gives every host the same value.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct Constant(pub f64);

impl Weigher for Constant {
    fn weigh(&self, _: &Host, _: &Instance) -> f64 {
        self.0
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
