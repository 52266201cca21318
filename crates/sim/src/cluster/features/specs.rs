//! Hosts differ in traits, aggregates and availability zones, and instances ask for those.

use fastrand::Rng;
use serde_json::Value;

use super::{Feature, NOTHING};
use crate::cluster::layout::Layout;
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature { name: "specs", percent: 40, lay_out, shape, ..NOTHING };

const TRAIT: &str = "CUSTOM_NVME";

fn lay_out(layout: &mut Layout, rng: &mut Rng) {
    layout.filters.push("AggregateInstanceExtraSpecsFilter");
    for host in &mut layout.hosts {
        host.traits.extend(rng.bool().then(|| TRAIT.into()));
        host.metadata.insert("tier".into(), ["gold", "iron"][rng.usize(..2)].into());
        host.metadata.insert("availability_zone".into(), ["east", "west"][rng.usize(..2)].into());
    }
}

fn shape(world: &World, args: &mut Value, rng: &mut Rng) {
    let like = &world.layout.hosts[rng.usize(..world.layout.hosts.len())].metadata;
    let spec = &mut args["request_spec"];
    match rng.u8(..6) {
        0 => spec["instance_type"]["extra_specs"][format!("trait:{TRAIT}")] = "required".into(),
        1 => spec["instance_type"]["extra_specs"][format!("trait:{TRAIT}")] = "forbidden".into(),
        2 => {
            spec["instance_type"]["extra_specs"]["aggregate_instance_extra_specs:tier"] =
                like["tier"].as_str().into()
        }
        3 => spec["instance_properties"]["availability_zone"] = like["availability_zone"].as_str().into(),
        _ => {}
    }
}
