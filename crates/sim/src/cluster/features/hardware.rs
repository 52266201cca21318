//! Most hosts have two cells and some devices, and instances ask for pinned CPUs, huge pages and those.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Feature, NOTHING};
use crate::cluster::hardware::Hardware;
use crate::cluster::layout::Layout;
use crate::cluster::world::World;

pub const FEATURE: Feature = Feature { name: "hardware", percent: 30, lay_out, shape, ..NOTHING };

fn lay_out(layout: &mut Layout, rng: &mut Rng) {
    for host in &mut layout.hosts {
        let hardware =
            Hardware { dedicated_cpus: rng.u32(1..=2) * 2, huge_mb: 512 << rng.u8(..2), gpus: rng.u32(..=2) };
        host.hardware = (rng.u8(..5) > 0).then_some(hardware);
    }
}

fn shape(_: &World, args: &mut Value, rng: &mut Rng) {
    if args["request_spec"]["instance_uuids"].is_null() {
        // A lease cannot book these.
        return;
    }
    let flavor = &mut args["request_spec"]["instance_type"];
    let (has_two_vcpus, specs) = (flavor["vcpus"] == 2, &mut flavor["extra_specs"]);
    if rng.bool() {
        specs["hw:cpu_policy"] = json!("dedicated");
        if has_two_vcpus && rng.bool() {
            specs["hw:numa_nodes"] = json!(2);
        }
    }
    if rng.u8(..6) == 0 {
        specs["hw:mem_page_size"] = json!("large");
    }
    if rng.u8(..3) == 0 {
        specs["pci_passthrough:alias"] = json!(["gpu:1", "gpu:1", "function:1", "port:1"][rng.usize(..4)]);
    }
}
