//! Random settings, reports and requests.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::model::Name;

fn one_of<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

pub fn host_name(number: usize) -> String {
    format!("h{number}")
}

fn some_hosts(rng: &mut Rng, hosts: usize) -> Vec<String> {
    (0..rng.usize(1..4)).map(|_| host_name(rng.usize(..hosts))).collect()
}

pub fn settings(rng: &mut Rng, _hosts: usize) -> Value {
    let mut options = json!({});
    for weigher in ["ram", "cpu", "disk"] {
        options[format!("{weigher}_weight_multiplier")] = json!(one_of(rng, [1.0, 1.0, -1.0, 0.0, 2.5]));
    }
    json!({"filter_scheduler": options})
}

pub fn capabilities(rng: &mut Rng, host: usize) -> Value {
    let scale = 1 << (host % 3);
    let mut capabilities = json!({"instances": [], "disabled": rng.u8(..20) == 0});
    for (resource, total) in [("memory_mb", 16384), ("vcpus", 8), ("local_gb", 200)] {
        if resource == "memory_mb" || rng.u8(..10) > 0 {
            capabilities[resource] = json!(total * scale);
            capabilities[format!("{resource}_used")] = json!(total * scale * rng.i64(0..10) / 8);
        }
    }
    capabilities["cpu_allocation_ratio"] = json!(one_of(rng, [1.0, 1.5, 4.0]));
    capabilities["resources"] = json!({"VGPU": rng.u8(..3)});
    if rng.u8(..4) == 0 {
        capabilities["disk_available_least"] = json!(rng.i64(-20..200));
    }
    capabilities
}

pub fn request(rng: &mut Rng, number: usize, hosts: usize, _known: &[Name]) -> Value {
    let mut flavor = json!({
        "memory_mb": one_of(rng, [512, 2048, 8192, 40000]),
        "vcpus": one_of(rng, [0, 1, 4, 16]),
        "root_gb": one_of(rng, [0, 10, 150]),
        "swap": one_of(rng, [0, 512]),
    });
    let mut properties = json!({});
    match rng.u8(..12) {
        0 => properties["ignore_hosts"] = json!(some_hosts(rng, hosts)),
        1 => properties["force_hosts"] = json!(some_hosts(rng, hosts)),
        2 => properties["retry"] = json!({"num_attempts": 1, "hosts": some_hosts(rng, hosts)}),
        3 => flavor["extra_specs"] = json!({"resources:VGPU": rng.u8(1..4).to_string()}),
        _ => {}
    }
    let ids: Vec<String> = (0..one_of(rng, [1, 1, 1, 2, 5])).map(|at| format!("vm-{number}-{at}")).collect();
    json!({"request_spec": {"instance_type": flavor, "instance_uuids": ids}, "filter_properties": properties})
}
