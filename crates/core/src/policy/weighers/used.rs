//! How much of a resource is in use: what the simple driver keeps lowest.

use super::host_figure::HostFigure;
use crate::model::Resource;
use crate::policy::{Host, Weigher};

pub fn used(resource: Resource) -> impl Weigher {
    HostFigure { read: move |host: &Host| host.used(&resource) as f64, floor: None, typical: 32.0 }
}
