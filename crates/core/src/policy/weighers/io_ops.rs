//! Counts the I/O operations under way. Its multiplier is negative by default, to prefer idle hosts.

use super::host_figure::HostFigure;
use crate::policy::{Host, Weigher};

pub fn io_ops() -> impl Weigher {
    HostFigure { read: |host: &Host| host.num_io_ops() as f64, floor: Some(0.0), typical: 1.0 }
}
