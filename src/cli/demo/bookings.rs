//! The leases of the dashboard demo: a few of each kind, always.

use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use super::scenario::{Flavor, Size};
use super::tenants::PROJECTS;
use crate::api::{CreateLease, LeaseArgs};
use crate::wire::lease::{Moment, Start};

/// So many are booked at the start, and then one in each interval, which is about as many as end.
pub const AT_FIRST: usize = 8;
pub const INTERVAL: Duration = Duration::from_secs(120);

const PURPOSES: [&str; 7] = ["training", "load-test", "render", "workshop", "nightly", "reindex", "release"];

/// The `create_lease` of this number.
pub fn booking(number: usize, now: Moment) -> Bytes {
    let in_minutes = |minutes: i64| Moment((now.0 / 60 + minutes) * 60);
    let minutes = fastrand::i64(5..15);
    let (start, deadline) = match number % 5 {
        0 => (None, None),
        2 => (Some(Start::At(in_minutes(fastrand::i64(2..10)))), Some(in_minutes(3 * minutes + 10))),
        4 => (Some(Start::Now), None),
        _ => (Some(Start::At(in_minutes(fastrand::i64(2..25)))), None),
    };
    let name = format!("{}-{}", PURPOSES[number % PURPOSES.len()], number / PURPOSES.len() + 1);
    let lease = LeaseArgs {
        name: Some(name.as_str().into()),
        start,
        deadline,
        duration: Some(60 * minutes),
        ..LeaseArgs::default()
    };
    let mut request = Flavor::shared("m1.medium", Size::new(4, 2, 40)).run_instance(&[]);
    let spec = &mut request.request_spec;
    spec.instance_properties.display_name = Some(name.as_str().into());
    spec.instance_properties.project_id = Some(PROJECTS[number % PROJECTS.len()].into());
    spec.num_instances = Some(fastrand::usize(1..=12));
    let call = CreateLease { request, lease };
    json!({"method": CreateLease::METHOD, "args": call, "_context_is_admin": true, "_unique_id": name})
        .to_string()
        .into()
}
