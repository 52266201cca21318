//! What a worker does with the spec that it has kept: reschedules, and moves of instances that share a host.

use zonecast_core::ledger::MoveState::{self, Done, Failed, Requested};

use super::moves::migrate;
use super::*;

fn host(cloud: &mut Cloud, name: &str, memory_mb: i64, instances: &[&str], traits: &[&str]) {
    let report =
        json!({"memory_mb": memory_mb, "instances": instances, "traits": traits, "confirms_moves": true});
    cloud.describe("compute", name, report);
    cloud.settle();
}

#[test]
fn a_reschedule_keeps_to_the_spec_though_its_node_has_left_that_out() {
    let mut cloud = Cloud::new(1, &[]);
    host(&mut cloud, "first", 8192, &[], &["CUSTOM_NVME"]);
    host(&mut cloud, "plain", 65536, &[], &[]);
    host(&mut cloud, "second", 2048, &[], &["CUSTOM_NVME"]);
    let specs = json!({"trait:CUSTOM_NVME": "required"});
    cloud.ask(&in_flavor(run_instance(&["a"], 512), "extra_specs", specs), false);
    cloud.ask(&failed_on("first", run_instance(&["a"], 512)), false);
    assert_eq!(cloud.cast_hosts(), ["first", "second"]);
}

/// The affinity group of `a` and `b` has been told to go from `s` to `d`.
fn moving_pair() -> Cloud {
    let mut cloud = Cloud::new(2, &[("s", 8192)]);
    cloud.ask(&in_group(run_instance(&["a"], 1024), "affinity"), false);
    cloud.ask(&in_group(run_instance(&["b"], 2048), "affinity"), false);
    host(&mut cloud, "s", 8192, &["a", "b"], &[]);
    host(&mut cloud, "d", 8192, &[], &[]);
    cloud.sent.clear();
    let mut request = migrate("a", None);
    request["args"]["together"] = json!(true);
    cloud.ask(&request, false);
    assert_eq!(states(&cloud), [Requested; 2]);
    cloud
}

fn states(cloud: &Cloud) -> [MoveState; 2] {
    ["a", "b"].map(|id| cloud.workers[1].ledger().moves().latest(id).unwrap().state)
}

#[test]
fn the_source_is_told_to_send_each_member_of_a_group() {
    let mut cloud = moving_pair();
    let casts = cloud.sent.iter().map(|(_, body)| body).filter(|body| body["method"] == "live_migration");
    let sent = casts.map(|cast| json!([cast["args"]["instance"]["uuid"], cast["args"]["dest"]]));
    assert_eq!(Value::from_iter(sent), json!([["a", "d"], ["b", "d"]]));
    assert_eq!(cloud.keys(), ["compute.s"; 2]);
    assert_eq!(cloud.used_mb(["s", "d"]), [3072, 3072]);
    host(&mut cloud, "d", 8192, &["a", "b"], &[]);
    assert_eq!((states(&cloud), cloud.used_mb(["s", "d"])), ([Done; 2], [0, 3072]));
}

#[test]
fn a_cancel_calls_off_the_whole_group_unless_a_member_has_arrived() {
    let mut cloud = moving_pair();
    cloud.operate("cancel_move", json!({"instance_uuid": "b"})).unwrap();
    assert_eq!((states(&cloud), cloud.used_mb(["s", "d"])), ([Failed; 2], [3072, 0]));

    let mut cloud = moving_pair();
    host(&mut cloud, "d", 8192, &["a"], &[]);
    assert_eq!(cloud.operate("cancel_move", json!({"instance_uuid": "b"})).unwrap_err().0, "MigrationError");
    assert_eq!(states(&cloud), [Done, Requested]);
}
