//! Gives every host the same value.

use super::host_figure::HostFigure;
use crate::policy::{Host, Weigher};

pub fn constant(value: f64) -> impl Weigher {
    HostFigure { read: move |_: &Host| value, floor: None, typical: 1.0 }
}
