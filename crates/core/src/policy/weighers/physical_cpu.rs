//! Prefers hosts with more vCPUs unused, whatever their allocation ratio.

use super::host_figure::HostFigure;
use crate::model::Resource::Vcpu;
use crate::policy::{Host, Weigher};

pub fn physical_cpu() -> impl Weigher {
    let read = |host: &Host| (host.total(&Vcpu) - host.vcpus_used()) as f64;
    HostFigure { read, floor: None, typical: 32.0 }
}
