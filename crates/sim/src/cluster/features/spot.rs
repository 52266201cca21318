//! Spot instances fill the hosts, and ordinary builds and leases evict them.

use fastrand::Rng;
use serde_json::Value;

use super::{Feature, NOTHING};
use crate::cluster::world::{STORM_MS, World};

pub const FEATURE: Feature = Feature {
    name: "spot",
    percent: 25,
    shape,
    plan: |world, rng| world.now_and_then(14, rng, |world, rng| world.order_build(2, rng)),
    ..NOTHING
};

/// Most early builds are spot instances, so that later ones find them in the way.
fn shape(world: &World, args: &mut Value, rng: &mut Rng) {
    if args["lease"].is_object() {
        return super::leases::maybe_postpone(world, args, rng);
    }
    if rng.u64(..STORM_MS) > world.now {
        args["filter_properties"]["zonecast_preemptible"] = true.into();
        args["filter_properties"]["zonecast_priority"] = rng.i8(-2..=0).into();
    }
}
