//! Builds wait for room, with priorities, in a zone that is asked for more than it has.

use fastrand::Rng;
use serde_json::Value;

use super::{Feature, NOTHING};
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature {
    name: "waiting",
    percent: 25,
    shape,
    plan: |world, rng| world.now_and_then(12, rng, |world, rng| world.order_build(3, rng)),
    ..NOTHING
};

fn shape(_: &World, args: &mut Value, rng: &mut Rng) {
    if args["lease"].is_null() && rng.u8(..4) > 0 {
        args["filter_properties"]["zonecast_queue"] = rng.u8(1..=10).into();
        args["filter_properties"]["zonecast_priority"] = [0, 0, -1, -2][rng.usize(..4)].into();
    }
}
