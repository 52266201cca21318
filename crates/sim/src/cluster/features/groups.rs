//! Instances and leases join server groups.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Feature, NOTHING};
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature { name: "groups", percent: 50, shape, ..NOTHING };

fn shape(world: &World, args: &mut Value, rng: &mut Rng) {
    let is_tree = world.layout.is_tree();
    // A lease is booked in a zone directly, so its parent could not keep a group together.
    if is_tree && args["lease"].is_object() {
        return;
    }
    // Zones race for a group only while it has no members, so a tree gets new groups as it goes.
    let era = if is_tree { world.now / 3000 } else { 0 };
    args["filter_properties"]["instance_group"] = match rng.u8(..6) {
        0 => json!({"uuid": format!("together{era}"), "policy": "affinity"}),
        1 => json!({"uuid": format!("apart{era}"), "policy": "anti-affinity"}),
        2 => {
            json!({"uuid": format!("pairs{era}"), "policy": "anti-affinity", "rules": {"max_server_per_host": 2}})
        }
        _ => return,
    };
}
