//! Prefers hosts with more free vCPUs, counted under their allocation ratio.

use super::host_figure::HostFigure;
use crate::model::Resource::Vcpu;
use crate::policy::{Host, Weigher};

pub fn cpu() -> impl Weigher {
    let read =
        |host: &Host| host.total(&Vcpu) as f64 * host.allocation_ratio(&Vcpu) - host.used(&Vcpu) as f64;
    HostFigure { read, floor: Some(0.0), typical: 32.0 }
}
