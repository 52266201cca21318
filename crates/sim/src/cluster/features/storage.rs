//! Most hosts of a zone keep their disks on shared storage, and an operator clears leftovers as they appear.

use serde_json::json;

use super::{Feature, NOTHING};
use crate::cluster::trace::Millis;
use crate::cluster::world::{STORM_MS, World};

const CLEARING_INTERVAL_MS: Millis = 1500;

pub const FEATURE: Feature = Feature {
    name: "storage",
    percent: 40,
    lay_out: |layout, rng| {
        for host in layout.hosts.iter_mut().filter(|_| rng.u8(..4) > 0) {
            host.storage = Some(format!("pool{}", host.zone));
        }
    },
    plan: |world, _| world.after(CLEARING_INTERVAL_MS, clear_leftovers),
    ..NOTHING
};

fn clear_leftovers(world: &mut World) {
    for node in 0..world.nodes.len() {
        if std::mem::take(&mut world.nodes[node].has_leftovers) {
            world.send(world.nodes[node].zone, "clear_leftovers", json!({"host": world.nodes[node].name}));
        }
    }
    // Hosts that were fenced in the storm return after it.
    if world.now < 2 * STORM_MS {
        world.after(CLEARING_INTERVAL_MS, clear_leftovers);
    }
}
