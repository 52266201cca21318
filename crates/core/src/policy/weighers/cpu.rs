//! Prefers hosts with more free vCPUs, counted under their allocation ratio. As in Nova, pinned vCPUs count
//! against the shared CPUs.

use super::host_figure::HostFigure;
use crate::model::Resource::Vcpu;
use crate::policy::{Host, Weigher};

pub fn cpu() -> impl Weigher {
    let read =
        |host: &Host| host.total(&Vcpu) as f64 * host.allocation_ratio(&Vcpu) - host.vcpus_used() as f64;
    HostFigure { read, floor: Some(0.0), typical: 32.0 }
}
