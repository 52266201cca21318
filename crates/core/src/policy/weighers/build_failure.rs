//! Counts failed builds. Its multiplier is negated, to avoid the hosts that have them.

use super::host_figure::HostFigure;
use crate::policy::{Host, Weigher};

pub fn build_failure() -> impl Weigher {
    HostFigure { read: |host: &Host| host.failed_builds() as f64, floor: None, typical: 1.0 }
}
