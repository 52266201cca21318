//! Owners delete their instances, or destroy them by hand and release their room.

use fastrand::Rng;
use serde_json::json;

use super::{Feature, NOTHING};
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature {
    name: "deletes",
    percent: 60,
    plan: |world, rng| world.now_and_then(10, rng, delete),
    ..NOTHING
};

fn delete(world: &mut World, rng: &mut Rng) {
    let Some(instance) = world.pick_instance(rng) else { return };
    let (zone, args) = (world.zone_to_ask(&instance), json!({"instance_uuid": instance}));
    let host = world.running_guests().find(|(_, guest)| *guest.uuid == instance).map(|(node, _)| node);
    match host.filter(|&node| world.nodes[node].hypervisor.is_idle() && rng.u8(..4) == 0) {
        Some(node) => {
            world.remove_guest(node, &instance);
            world.send(zone, "release_instance", args);
        }
        None => world.send(zone, "delete", args),
    }
    if rng.bool() {
        // Another request wants the room just as it comes free.
        let mut rng = rng.fork();
        world.after(rng.u64(..500), move |world| world.order_build(3, &mut rng));
    }
}
