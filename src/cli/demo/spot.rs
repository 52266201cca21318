//! The spot instances of the dashboard demo. There are more than their row has room for, so the tenants' boots evict
//! some, and those wait until deletes make room again.

use std::time::Duration;

use bytes::Bytes;

use super::hosts::{DemoHosts, ROWS};
use super::rescue::order;
use super::scenario::{Flavor, Size};

/// The tenants fill the rows first.
pub const DELAY: Duration = Duration::from_secs(5);

const FLAVOR: Flavor = Flavor::shared("m1.large", Size::new(8, 4, 80));
const ROW: usize = 5;

/// They want this share of the row's RAM, up to a number that keeps the demo light.
const SHARE: f64 = 0.35;
const MAX_INSTANCES: usize = 5000;

const QUEUE_SECONDS: i64 = 7 * 24 * 3600;

pub fn boots(hosts: DemoHosts) -> impl Iterator<Item = Bytes> {
    let count = (hosts.memory_mb(ROW) as f64 * SHARE) as usize / FLAVOR.size.memory_mb as usize;
    (1..=count.min(MAX_INSTANCES)).map(|number| {
        let mut call = FLAVOR.run_instance(&[uuid::Uuid::from_u128(fastrand::u128(..)).to_string()]);
        let properties = &mut call.request_spec.instance_properties;
        properties.display_name = Some(format!("spot-{number}").into());
        properties.project_id = Some("research".into());
        properties.availability_zone = Some(ROWS[ROW].name.into());
        call.filter_properties.zonecast_preemptible = true;
        call.filter_properties.zonecast_queue = Some(QUEUE_SECONDS);
        order(&call)
    })
}
