//! Counts the instances on a host. A positive multiplier packs, and a negative one spreads.

use super::host_figure::HostFigure;
use crate::policy::{Host, Weigher};

pub fn num_instances() -> impl Weigher {
    HostFigure { read: |host: &Host| host.num_instances() as f64, floor: None, typical: 16.0 }
}
