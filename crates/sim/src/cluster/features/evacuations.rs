//! Hosts die or are cut off from the broker, and an operator or the leader's fencing evacuates them.

use fastrand::Rng;

use super::{Feature, NOTHING};
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature {
    name: "evacuations",
    percent: 25,
    lay_out: |layout, rng| (layout.evacuates, layout.has_fencing) = (true, rng.bool()),
    plan: |world, rng| world.now_and_then(2, rng, strike),
    ..NOTHING
};

fn strike(world: &mut World, rng: &mut Rng) {
    let first = rng.usize(..world.nodes.len());
    let has_guests = |&node: &usize| !world.nodes[node].hypervisor.guests.is_empty();
    let node = (first..world.nodes.len()).chain(0..first).find(has_guests).unwrap_or(first);
    if !world.nodes[node].is_cut_off {
        world.lose_host(node, rng);
    }
}
