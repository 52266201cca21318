//! `zonecast boot`, `delete` and `instance`, with the test as the hosts.

use serde_json::{Value, json};

use crate::harness::{Message, Zone, boot, report};

fn listing(host: &str, id: &Value, state: &str) -> Message {
    report(host, 4).capability("instances", json!([{"uuid": id, "state": state, "fixed_ips": ["10.0.0.7"]}]))
}

#[test]
fn each_command_waits_for_its_host_through_an_instances_life() {
    let (zone, _worker) = Zone::with_hosts([report("a", 4), report("b", 3)]);
    let user_data = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&user_data, "#!").unwrap();

    let booting = zone
        .start(&format!("boot web --flavor m1.tiny --vcpus 3 --user-data {}", user_data.path().display()));
    let cast = zone.next_cast("run_instance");
    assert_eq!(cast["request_spec"]["instance_properties"]["user_data"], "IyE=");
    let id = &cast["request_spec"]["instance_uuids"][0];
    zone.send(&[Message::request("run_instance", cast.clone())]);
    zone.next_cast("run_instance");
    zone.report([listing("b", id, "active")]);
    booting.ends(0, &["web   b     active  10.0.0.7"]);

    let stopping = zone.start("instance stop web --json");
    assert_eq!(&zone.next_cast("stop_instance")["instance_uuid"], id);
    zone.report([listing("b", id, "stopped")]);
    stopping.ends(0, &[r#""state":"stopped""#, r#""outcome":"done""#]);

    let resizing = zone.start("instance resize web --memory 2G");
    let flavor = &zone.next_cast("prep_resize")["instance_type"];
    assert_eq!([&flavor["memory_mb"], &flavor["vcpus"], &flavor["root_gb"]], [2048, 3, 1]);
    zone.report([listing("a", id, "active"), report("b", 3)]);
    resizing.ends(0, &["web   a "]);

    let migrating = zone.start("instance migrate web");
    assert_eq!(zone.next_cast("live_migration")["dest"], "b");
    zone.report([listing("b", id, "active"), report("a", 4)]);
    migrating.ends(0, &["web   b "]);
    zone.start("instance migrate web --to b").ends(3, &["refused"]);

    let deleting = zone.start(&format!("delete {} web", id.as_str().unwrap()));
    zone.next_cast("terminate_instance");
    zone.report([report("b", 3)]);
    deleting.ends(0, &["deleted"]);
}

#[test]
fn a_boot_that_does_not_succeed_says_why_and_what_may_follow() {
    let (zone, _worker) = Zone::with_hosts([report("only", 4)]);
    zone.start("boot --flavor m1.large").ends(3, &["No valid host", "RAM"]);

    let failing = zone.start("boot --memory 1G");
    zone.send(&[Message::request("run_instance", zone.next_cast("run_instance"))]);
    failing.ends(1, &["failed: ", "1 instance failed"]);

    zone.start("boot --memory 1G --wait 1").ends(4, &["scheduled", "may still happen"]);
    let partial = zone.start("boot --memory 1G --count 5 --min-count 2 --no-wait");
    partial.ends(0, &["left out 2 of", "only  scheduled"]);
}

#[test]
fn a_name_that_is_unknown_or_ambiguous_changes_nothing() {
    let (zone, _worker) = Zone::with_hosts([report("h", 4)]);
    zone.ask(&boot(&["one", "two"]).spec("instance_properties", json!({"display_name": "twin"})));

    zone.start("delete one twin").ends(2, &["2 instances are called \"twin\"", "two on h"]);
    zone.start("delete one twni").ends(2, &["no instance has the id or name \"twni\""]);
    zone.start("delete one --project other").ends(2, &["no instance"]);
    zone.catch_up();

    zone.start("delete twin --all --no-wait").ends(0, &["one", "two", "sent to its host"]);
    let deleted = [(); 2].map(|()| zone.next_cast("terminate_instance")["instance_uuid"].take());
    assert_eq!(deleted, ["one", "two"]);
}
