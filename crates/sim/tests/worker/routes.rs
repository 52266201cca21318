//! Calls that are passed on to a topic's host, and `show_host_resources`.

use super::*;

fn create_volume(id: i64, size: Value) -> Value {
    call("create_volume", json!({"topic": "volume", "volume_id": id, "size": size}))
}

fn with_stores(mut cloud: Cloud) -> Cloud {
    for (host, gb) in [("big", 100), ("small", 60)] {
        cloud.describe(
            "volume",
            host,
            json!({"total_capacity_gb": gb, "free_capacity_gb": gb, "instances": []}),
        );
    }
    cloud
}

#[test]
fn volumes_consume_gigabytes_until_they_are_released() {
    let mut cloud = with_stores(Cloud::new(1, &[]));
    let nested = json!({"volume_id": 2, "request_spec": {"volume_properties": {"size": "50"}}});
    let first = cloud.ask(&create_volume(1, json!(70)), false);
    cloud.ask(&with(call("create_volume", nested), "version", json!("2.2")), false);
    assert_eq!(first["placements"], json!([{"instance": 1, "host": "big"}]));
    assert_eq!(cloud.sent[0].1["args"], json!({"volume_id": 1, "size": 70}));
    assert_eq!(cloud.ask(&create_volume(3, json!(40)), false)["error"], "NoValidHost");

    cloud.deliver(0, &call("release_instance", json!({"topic": "volume", "volume_id": 2})), false);
    cloud.ask(&create_volume(3, json!(40)), false);
    assert_eq!(cloud.keys(), ["volume.big", "volume.small", "volume.small"]);
}

#[test]
fn a_volume_is_not_the_instance_of_the_same_number() {
    let mut cloud = with_stores(Cloud::new(1, &[("h", 4096)]));
    cloud.describe(
        "volume",
        "small",
        json!({"total_capacity_gb": 60, "free_capacity_gb": 1, "instances": [88]}),
    );
    cloud.ask(&run_instance(&["88"], 512), false);
    cloud.ask(&call("create_snapshot", json!({"topic": "volume", "volume_id": 88, "snapshot_id": 1})), false);
    cloud.ask(&call("start_instance", json!({"topic": "compute", "instance_id": 88})), false);
    assert_eq!(cloud.keys(), ["compute.h", "volume.small", "compute.h"]);
}

#[test]
fn a_call_that_consumes_nothing_leaves_no_claim_and_survives_a_missing_queue() {
    let mut cloud = with_stores(Cloud::new(1, &[]));
    cloud.without_queue = vec!["big"];
    let request = create_volume(1, json!(null));
    cloud.ask(&request, false);
    cloud.ask(&request, true);
    assert_eq!(cloud.keys(), ["volume.small", "volume.small"]);
    assert!(cloud.workers[0].ledger().hosts().iter().all(|host| host.guests().is_empty()));
}

#[test]
fn only_an_instance_that_holds_room_is_started_and_only_on_its_host() {
    let mut cloud = Cloud::new(1, &[("h", 4096), ("k", 4000)]);
    let start = call("start_instance", json!({"topic": "compute", "instance_id": "a"}));
    assert_eq!(cloud.ask(&start, false)["error"], "InstanceNotFound");
    cloud.ask(&run_instance(&["a"], 2048), false);
    cloud.ask(&start, false);
    cloud.without_queue = vec!["h"];
    assert_eq!(cloud.ask(&start, false)["error"], "ComputeServiceUnavailable");
    assert_eq!((cloud.keys(), cloud.used_mb(["h"])), (vec!["compute.h".into(); 2], [2048]));
}

#[test]
fn a_call_that_cannot_be_routed_is_rejected_with_its_cause() {
    let on = |topic: &str| call("dance", json!({"topic": topic}));
    let cases = [
        (on("disco"), "no host of the topic `disco`"),
        (on("scheduler"), "the scheduler's own"),
        (on("volume.big"), "must not hold a dot"),
        (with(on("volume"), "version", json!("2.0")), "`dance` is unknown"),
        (call("start_instance", json!({"topic": "compute"})), "args.instance_id: is missing"),
        (create_volume(1, json!(-1)), "args.size: must be between"),
    ];
    for (request, expected) in cases {
        let mut cloud = with_stores(Cloud::new(1, &[]));
        cloud.describe("scheduler", "journal", json!({}));
        let cause = cloud.rejection_of(&request);
        assert!(cause.contains(expected), "{cause}");
        assert_eq!(cloud.acknowledged, [1]);
    }
}

#[test]
fn a_topics_own_rule_says_what_a_placement_consumes() {
    let consumes = json!({"PORTS": "network.ports", "memory_mb": "64"});
    let mut cloud = Cloud::new(1, &[]).under(json!({"topics": {"network": {"consumes": consumes}}}));
    cloud.describe(
        "network",
        "n",
        json!({"memory_mb": 128, "memory_mb_used": 0, "resources": {"PORTS": 10}}),
    );
    let mut is_placed = |ports| {
        let request = call("set_network_host", json!({"topic": "network", "network": {"ports": ports}}));
        cloud.ask(&request, false)["error"].is_null()
    };
    assert_eq!([6, 5, 3, 1].map(&mut is_placed), [true, false, true, false]);
}

#[test]
fn the_simple_driver_counts_networks_though_they_have_no_size() {
    let settings = json!({"DEFAULT": {"scheduler_driver": "simple", "max_networks": 1}});
    let mut cloud = Cloud::new(1, &[]).under(settings);
    cloud.describe("network", "n", json!({}));
    let errors = [1, 2].map(|id| {
        cloud.ask(&call("set_network_host", json!({"topic": "network", "network_id": id})), false)["error"].take()
    });
    assert_eq!(errors, [json!(null), json!("NoValidHost")]);
}

#[test]
fn a_hosts_resources_include_its_claims_by_project() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.ask(&with(run_instance(&["a", "b"], 512), "_context_project", json!("orchard")), false);
    let [shown, unknown] = ["h", "k"].map(|host| {
        cloud.sent.clear();
        cloud.serve(
            0,
            &with(call("show_host_resources", json!({"host": host})), "_msg_id", json!("m")),
            false,
        );
        cloud.sent[0].1.take()
    });
    let resource = json!({"memory_mb": 4096, "memory_mb_used": 1024, "vcpus": 0, "vcpus_used": 0, "local_gb": 0, "local_gb_used": 0});
    let usage = json!({"orchard": {"memory_mb": 1024, "vcpus": 0, "local_gb": 0}});
    assert_eq!(shown["result"], json!({"resource": resource, "usage": usage}));
    assert_eq!(unknown["failure"][0], "ComputeHostNotFound");
}
