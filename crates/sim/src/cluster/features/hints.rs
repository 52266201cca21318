//! Hosts stand in racks, and hints tie an instance's place to those of others.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Feature, NOTHING};
use crate::cluster::layout::Layout;
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature { name: "hints", percent: 35, lay_out, shape, ..NOTHING };

fn lay_out(layout: &mut Layout, rng: &mut Rng) {
    layout.filters.extend(["DifferentHostFilter", "SameRackFilter"]);
    for host in &mut layout.hosts {
        host.metadata.insert("rack".into(), format!("z{}r{}", host.zone, rng.u8(..2)));
    }
}

fn shape(world: &World, args: &mut Value, rng: &mut Rng) {
    if args["lease"].is_object() {
        return;
    }
    let plain = world.running_guests().filter(|(_, guest)| guest.lease_id.is_none());
    let other = rng.choice(plain.map(|(_, guest)| &guest.uuid).collect::<Vec<_>>());
    let is_batch = args["request_spec"]["instance_uuids"][1].is_string();
    let is_grouped = args["filter_properties"]["instance_group"].is_object();
    args["filter_properties"]["scheduler_hints"] = match (rng.u8(..5), other) {
        (0, Some(other)) => json!({"different_host": [other]}),
        (1, Some(other)) => json!({"same_rack": [other]}),
        (2 | 3, _) if is_batch && !is_grouped => {
            json!({"spread_by": "rack", "spread_max": rng.u8(1..=2).to_string()})
        }
        _ => return,
    };
}
