//! Weighers whose raw value depends on the host alone.

use crate::policy::{Host, Instance, Scope, Weigher};

/// `floor` and `typical` mean what they do in [`Weigher`].
pub struct HostFigure<F> {
    pub read: F,
    pub floor: Option<f64>,
    pub typical: f64,
}

impl<F: Fn(&Host) -> f64 + Send + Sync + 'static> Weigher for HostFigure<F> {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        (self.read)(host)
    }

    fn floor(&self) -> Option<f64> {
        self.floor
    }

    fn typical(&self) -> f64 {
        self.typical
    }

    fn scope(&self, _: &Instance) -> Scope {
        Scope::Host
    }
}
