//! Seeded damage to good messages: nothing panics, and what is accepted can be passed on.

use super::casts::CAST;
use super::reports::report;
use super::*;
use crate::wire::{Cast, Forwarder, ReportReader};

/// Replaces one value, at any depth, with an awkward one.
fn damage(value: &mut Value, rng: &mut fastrand::Rng) {
    let child = match value {
        Value::Object(members) => rng.choice(members.values_mut()),
        Value::Array(items) => rng.choice(items.iter_mut()),
        _ => None,
    };
    match child {
        Some(child) if rng.u8(..8) > 0 => damage(child, rng),
        _ => {
            let awkward = json!([
                null,
                true,
                -1,
                0,
                0.5,
                1e308,
                u64::MAX,
                i64::MIN,
                "",
                "\"\n",
                "é",
                SECRET,
                [],
                [[]],
                {}
            ]);
            *value = rng.choice(awkward.as_array().unwrap()).unwrap().clone();
        }
    }
}

fn damaged(good: &Value, seed: u64) -> Vec<u8> {
    let (mut value, mut rng) = (good.clone(), fastrand::Rng::with_seed(seed));
    damage(&mut value, &mut rng);
    let mut body = if rng.bool() { enveloped(&value) } else { value }.to_string().into_bytes();
    if rng.u8(..4) == 0 {
        let at = rng.usize(..body.len());
        body[at] = rng.u8(..);
    }
    body
}

#[test]
fn an_accepted_request_makes_a_cast_of_the_same_size() {
    let good = boot(&[
        (
            "args.request_spec.instance_type",
            json!({"memory_mb": 1, "swap": 1, "extra_specs": {"resources:A": 1}}),
        ),
        ("args.request_spec.instance_properties", json!({"project_id": "p", "launch_index": 0})),
        ("args.request_spec.image.properties.architecture", json!("amd64")),
        ("args.filter_properties.retry", json!({"num_attempts": 1, "hosts": [["h", "n"]]})),
        ("args.filter_properties.scheduler_hints", json!({"group": "g", "query": ["=", 1, 1]})),
        ("_msg_id", json!("m")),
    ]);
    let mut accepted = 0;
    for seed in 0..3000 {
        let body = damaged(&good, seed);
        let Ok(Message { method: Method::RunInstance(read), .. }) = read_request(&body) else { continue };
        let (limits, place) = Default::default();
        let cast = Cast { instance: &read.instances[0], index: 0, limits, place, ..CAST };
        assert_eq!(
            request(&decode(&Forwarder::new(&body).run_instance(&cast))).size,
            read.size,
            "seed {seed}"
        );
        accepted += 1;
    }
    assert!(accepted > 300, "only {accepted} were accepted");
}

#[test]
fn a_used_reader_agrees_with_a_new_one() {
    let good = report(json!({
        "host_memory_total": 9, "host_memory_free": 1, "disk_total": 5, "disk_used": 1, "vcpus": 1, "sequence": 1,
        "hypervisor_type": "QEMU", "hypervisor_version": "1.2", "cpu_info": {"a": 1}, "traits": ["T"],
        "metrics": {"m": 1}, "resources": {"A": {"total": 1}}, "instances": [{"uuid": "a", "swap": 1}],
    }));
    let mut used = ReportReader::default();
    for seed in 0..3000 {
        let body = damaged(&good, seed);
        assert_eq!(
            used.read(&body, &[], None),
            ReportReader::default().read(&body, &[], None),
            "seed {seed}"
        );
    }
}
