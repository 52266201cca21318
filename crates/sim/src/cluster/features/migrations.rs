//! An operator live-migrates instances, to a host of the scheduler's choice or of their own, and may cancel that.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Feature, NOTHING};
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature {
    name: "migrations",
    percent: 50,
    plan: |world, rng| world.now_and_then(8, rng, migrate_any),
    ..NOTHING
};

fn migrate_any(world: &mut World, rng: &mut Rng) {
    let Some(instance) = world.pick_instance(rng) else { return };
    let named = world.nodes[rng.usize(..world.nodes.len())].name.clone();
    migrate(world, &instance, json!((rng.u8(..4) == 0).then_some(named)));
    maybe_cancel(world, instance, rng);
}

pub fn maybe_cancel(world: &mut World, instance: String, rng: &mut Rng) {
    if rng.u8(..5) == 0 {
        world.after([20, 500].map(|longest| rng.u64(..longest))[rng.usize(..2)], move |world| {
            world.send(world.zone_to_ask(&instance), "cancel_move", json!({"instance_uuid": instance}));
        });
    }
}

pub fn migrate(world: &mut World, instance: &str, destination: Value) {
    let args = json!({"instance": {"uuid": instance}, "dest": destination, "together": true});
    world.send(world.zone_to_ask(instance), "live_migration", args);
}
