//! Prefers hosts with more free memory. A negative multiplier packs instead.

use super::host_figure::HostFigure;
use crate::policy::{Host, Weigher};

pub fn ram() -> impl Weigher {
    HostFigure { read: |host: &Host| host.free_ram_mb() as f64, floor: Some(0.0), typical: 65_536.0 }
}
