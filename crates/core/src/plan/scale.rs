//! Turns a weigher's raw values into its share of a weight.

use crate::policy::{Scaling, Weighing};

/// The lowest and highest raw values among an instance's candidates.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span {
    pub lo: f64,
    pub hi: f64,
}

impl Span {
    pub const EMPTY: Self = Self { lo: f64::INFINITY, hi: f64::NEG_INFINITY };

    pub fn of(values: &[f64]) -> Self {
        values.iter().fold(Self::EMPTY, |span, &value| span.join(Self { lo: value, hi: value }))
    }

    pub fn join(self, other: Self) -> Self {
        Self { lo: self.lo.min(other.lo), hi: self.hi.max(other.hi) }
    }
}

/// A raw value counts as `(raw - origin) * factor`, before its multiplier.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scale {
    pub origin: f64,
    /// Zero only if every candidate's raw value is `origin`.
    pub factor: f64,
}

impl Scale {
    pub fn new(weighing: &Weighing, span: Span) -> Self {
        match weighing.scaling {
            Scaling::Span { floor } => {
                let origin = floor.unwrap_or(span.lo);
                Self { origin, factor: if span.hi > origin { 1.0 / (span.hi - origin) } else { 0.0 } }
            }
            Scaling::Highest if span.hi > 0.0 => Self { origin: 0.0, factor: 1.0 / span.hi },
            Scaling::Largest => {
                let largest = span.hi.max(-span.lo);
                Self { origin: 0.0, factor: if largest > 0.0 { 1.0 / largest } else { 0.0 } }
            }
            Scaling::Highest | Scaling::Raw => Self { origin: 0.0, factor: 1.0 },
        }
    }

    pub fn apply(self, raw: f64) -> f64 {
        (raw - self.origin) * self.factor
    }
}
