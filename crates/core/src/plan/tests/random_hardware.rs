//! Random cells and devices, and flavors that need them.

use fastrand::Rng;
use serde_json::{Value, json};

use super::random::one_of;

pub fn aliases() -> Value {
    let alias = |name, product, kind: Option<&str>, policy| json!({"name": name, "vendor_id": "10de", "product_id": product, "device_type": kind, "numa_policy": policy});
    json!([
        alias("near", "0001", None, "required"),
        alias("any", "0001", None, "legacy"),
        alias("any", "0002", None, "legacy"),
        alias("socket", "0002", None, "socket"),
        alias("function", "0003", Some("type-VF"), "preferred"),
        alias("port", "0003", Some("type-PF"), "legacy"),
    ])
}

/// Adds from one to six cells, partly in use, and some pools.
pub fn equip(capabilities: &mut Value, rng: &mut Rng) {
    let (count, threads, is_undivided) = (rng.u32(1..=6), one_of(rng, [1, 2, 2, 4]), rng.u8(..5) == 0);
    let cell = |rng: &mut Rng, at: u32| {
        let mut cores: Vec<Vec<u32>> = (0..rng.u32(1..6))
            .map(|core| (0..threads).map(|thread| at * 70 + core + thread * 8).collect())
            .collect();
        rng.shuffle(&mut cores);
        let (shared, dedicated) = cores.split_at(rng.usize(..=cores.len().min(2)));
        let [shared, dedicated] =
            if is_undivided { [&cores[..]; 2] } else { [shared, dedicated] }.map(<[_]>::concat);
        let pinned: Vec<_> = dedicated.iter().filter(|_| rng.u8(..4) == 0).collect();
        json!({
            "id": at * 2, "socket": (rng.u8(..20) > 0).then_some(at / 2), "siblings": cores,
            "cpuset": shared, "pcpuset": dedicated, "pinned_cpus": pinned, "cpu_usage": rng.u8(..4),
            "memory": 8192, "memory_usage": rng.u32(..4) * 2048,
            "mempages": [
                {"size_kb": 1 << 20, "total": 3, "used": rng.u8(..=3)},
                {"size_kb": 4, "total": 1 << 20, "used": rng.u32(..4) << 18},
                {"size_kb": 2048, "total": 1024, "reserved": rng.u32(..3) * 512},
            ],
        })
    };
    capabilities["numa_topology"] = json!({"cells": (0..count).map(|at| cell(rng, at)).collect::<Value>()});
    let pool = |rng: &mut Rng| {
        let (product, kind) = one_of(
            rng,
            [("0001", "type-PCI"), ("0002", "type-PCI"), ("0003", "type-VF"), ("0003", "type-PF")],
        );
        json!({
            "vendor_id": "10de", "product_id": product, "dev_type": kind, "address": format!("0000:0{}:00.0", rng.u8(..4)),
            "numa_node": (rng.u8(..6) > 0).then(|| rng.u32(..count) * 2), "count": rng.u8(..4),
            "tag": (rng.u8(..4) == 0).then_some("x"),
        })
    };
    capabilities["pci_device_pools"] = (0..rng.u8(..12)).map(|_| pool(rng)).collect();
}

/// Gives a flavor from none to four nodes, even or not, and perhaps devices.
pub fn lay_out(flavor: &mut Value, rng: &mut Rng) {
    let (mut specs, mut vcpus, mut memory_mb) = (json!({}), 0, 0);
    let (nodes, is_even) = (one_of(rng, [0, 1, 1, 1, 2, 2, 2, 3, 3, 4]), rng.bool());
    let mut size = (2, 1024);
    for node in 0..nodes {
        if !is_even {
            size = (rng.u32(1..5), one_of(rng, [512, 1024, 2048]));
        }
        specs[format!("hw:numa_cpus.{node}")] = json!(format!("{vcpus}-{}", vcpus + size.0 - 1));
        specs[format!("hw:numa_mem.{node}")] = json!(size.1);
        (vcpus, memory_mb) = (vcpus + size.0, memory_mb + size.1);
    }
    if nodes > 0 {
        let policy =
            one_of(rng, ["shared", "dedicated", "dedicated", if vcpus > 1 { "mixed" } else { "shared" }]);
        (specs["hw:numa_nodes"], specs["hw:cpu_policy"]) = (json!(nodes), json!(policy));
        specs["hw:mem_page_size"] = json!(one_of(rng, ["", "", "", "any", "large", "small", "2MB"]));
        specs["hw:cpu_dedicated_mask"] = json!((policy == "mixed").then(|| one_of(rng, ["0", "^0"])));
        if policy != "shared" {
            specs["hw:cpu_thread_policy"] = json!(one_of(rng, ["", "", "", "require", "isolate"]));
            specs["hw:emulator_threads_policy"] = json!(one_of(rng, ["", "", "share", "isolate"]));
        }
        (flavor["vcpus"], flavor["memory_mb"]) = (json!(vcpus), json!(memory_mb));
    }
    let mut devices =
        |_| format!("{}:{}", one_of(rng, ["near", "any", "socket", "function", "port"]), rng.u8(1..4));
    let devices: Vec<_> =
        (0..[0, 1, 1, 2][vcpus as usize % 4].max(u8::from(nodes == 0))).map(&mut devices).collect();
    specs["pci_passthrough:alias"] = json!(devices.join(","));
    flavor["extra_specs"] = specs;
}
