//! Owners stop, pause and suspend their instances, also while those are built or moved.

use fastrand::Rng;
use serde_json::json;

use super::{Feature, NOTHING};
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature {
    name: "commands",
    percent: 35,
    plan: |world, rng| world.now_and_then(6, rng, command),
    ..NOTHING
};

fn command(world: &mut World, rng: &mut Rng) {
    let Some(instance) = world.pick_instance(rng) else { return };
    let method = ["stop", "stop", "pause", "suspend", "reboot", "start"][rng.usize(..6)];
    world.send(world.zone_to_ask(&instance), method, json!({"instance_uuid": instance}));
}
