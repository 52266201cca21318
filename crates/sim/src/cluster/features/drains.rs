//! An operator disables a host, moves all that it has, and may enable it again.

use fastrand::Rng;
use serde_json::{Value, json};

use super::migrations::migrate;
use super::{Feature, NOTHING};
use crate::cluster::world::World;

pub const FEATURE: Feature =
    Feature { name: "drains", percent: 25, plan: |world, rng| world.now_and_then(2, rng, drain), ..NOTHING };

fn drain(world: &mut World, rng: &mut Rng) {
    let node = rng.usize(..world.nodes.len());
    let (zone, hosts) = (world.nodes[node].zone, json!({"hosts": [world.nodes[node].name]}));
    let lasts_ms = (rng.u8(..4) > 0).then(|| rng.u64(..3000));
    world.call(zone, "disable_hosts", hosts.clone(), move |world, _| {
        let guests: Vec<_> = world.nodes[node].hypervisor.guests.keys().cloned().collect();
        guests.iter().for_each(|instance| migrate(world, instance, Value::Null));
        if let Some(lasts_ms) = lasts_ms {
            world.after(lasts_ms, move |world| world.send(zone, "enable_hosts", hosts));
        }
    });
}
