//! Prefers newer hypervisors.

use super::host_figure::HostFigure;
use crate::policy::{Host, Weigher};

pub fn hypervisor_version() -> impl Weigher {
    HostFigure {
        read: |host: &Host| host.platform().hypervisor_version as f64,
        floor: None,
        typical: 8_000_000.0,
    }
}
