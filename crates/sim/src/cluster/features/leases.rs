//! Leases are booked, changed and cancelled among the plain instances.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Feature, NOTHING};
use crate::cluster::config::START_S;
use crate::cluster::trace::Millis;
use crate::cluster::world::{STORM_MS, World};
use zonecast_core::wire::lease::Moment;

pub const FEATURE: Feature =
    Feature { name: "leases", percent: 22, plan: |world, rng| world.now_and_then(9, rng, book), ..NOTHING };

/// A best-effort lease may wait for ever behind plain instances, so its owner gives up at this time.
const CANCEL_AT_MS: Millis = STORM_MS + 6000;

fn time_after(now: Millis, seconds: u64) -> Moment {
    Moment((START_S + now / 1000 + seconds) as i64)
}

/// Moves some reservations so far off that spot instances may use their room first.
pub fn maybe_postpone(world: &World, args: &mut Value, rng: &mut Rng) {
    if args["lease"]["start"].is_string() && rng.bool() {
        args["lease"]["start"] = json!(time_after(world.now, rng.u64(5..18)));
    }
}

fn book(world: &mut World, rng: &mut Rng) {
    let zone = world.nodes[rng.usize(..world.nodes.len())].zone;
    let (name, now) = (format!("lease{}", world.trace.0.len()), world.now);
    let time = |seconds: u64| time_after(now, seconds);
    let mut lease = json!({"name": name, "duration": rng.u8(1..=6)});
    match rng.u8(..8) {
        0..=3 => lease["start"] = json!(time(rng.u64(2..6))),
        4 => lease["start"] = "now".into(),
        5 => lease["deadline"] = json!(time(rng.u64(6..12))),
        _ => lease["duration"] = rng.u8(3..=12).into(),
    }
    let size = json!({"memory_mb": 1024 << rng.u8(..3), "vcpus": rng.u8(1..=3)});
    let mut spec = json!({"instance_type": size, "num_instances": rng.u8(1..=3)});
    if rng.u8(..4) == 0 {
        (spec["image"], lease["image_size_mb"]) = (json!({"id": "image"}), 10.into());
    }
    let may_wait = lease["start"].is_null() && lease["deadline"].is_null();
    let mut args = json!({"lease": lease, "request_spec": spec});
    world.shape(&mut args);
    let cancel = json!({"lease_id": name});
    let change = match rng.u8(..8) {
        0 => Some(("cancel_lease", cancel.clone())),
        1 => Some(("update_lease", json!({"lease_id": name, "extend_by": rng.i8(-2..=3)}))),
        2 => Some(("update_lease", json!({"lease_id": name, "start": time(rng.u64(4..10))}))),
        _ => None,
    };
    if let Some((method, args)) = change {
        world.after(rng.u64(..5000), move |world| world.call(zone, method, args, |_, _| {}));
    }
    world.call(zone, "create_lease", args, move |world, _| {
        if may_wait {
            let delay = CANCEL_AT_MS.saturating_sub(world.now);
            world.after(delay, move |world| world.call(zone, "cancel_lease", cancel, |_, _| {}));
        }
    });
}
