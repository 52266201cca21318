//! Prefers hosts with more free memory. A negative multiplier packs instead.

use super::host_figure::HostFigure;
use crate::ledger::sabotage::Sabotage;
use crate::policy::{Host, Weigher};

pub fn ram() -> impl Weigher {
    let read = |host: &Host| if Sabotage::Weights.is_on() { 0.0 } else { host.free_ram_mb() as f64 };
    HostFigure { read, floor: Some(0.0), typical: 65_536.0 }
}
