//! Owners resize their instances.

use fastrand::Rng;
use serde_json::json;

use super::migrations::maybe_cancel;
use super::{Feature, NOTHING};
use crate::cluster::clients::draw_size;
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature {
    name: "resizes",
    percent: 40,
    plan: |world, rng| world.now_and_then(6, rng, resize),
    ..NOTHING
};

fn resize(world: &mut World, rng: &mut Rng) {
    let Some(instance) = world.pick_instance(rng) else { return };
    // Bare sizes leave the extra specs as they are.
    let args = json!({"instance": {"uuid": instance}, "instance_type": draw_size(rng)});
    world.send(world.zone_to_ask(&instance), "prep_resize", args);
    maybe_cancel(world, instance, rng);
}
