//! Prefers hosts with more free disk.

use super::host_figure::HostFigure;
use crate::policy::{Host, Weigher};

pub fn disk() -> impl Weigher {
    HostFigure { read: |host: &Host| host.free_disk_mb() as f64, floor: Some(0.0), typical: 1_048_576.0 }
}
