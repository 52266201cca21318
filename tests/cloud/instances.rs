//! `zonecast boot`, `delete` and `instance`, with the test as the hosts.

use serde_json::{Value, json};

use crate::harness::{Message, Process, Zone, assert_mentions, boot, report, unwrapped};

fn start(zone: &Zone, line: &str) -> Process {
    Process::spawn(zone.command(&line.split(' ').collect::<Vec<_>>()).args(["--timeout", "90"]))
}

/// The arguments of the next cast of this method.
fn next_cast(zone: &Zone, method: &str) -> Value {
    let mut casts = std::iter::repeat_with(|| unwrapped(&zone.observed().data));
    casts.find(|cast| cast["method"] == method).unwrap()["args"].take()
}

fn listing(host: &str, id: &Value, state: &str) -> Message {
    report(host, 4).capability("instances", json!([{"uuid": id, "state": state, "fixed_ips": ["10.0.0.7"]}]))
}

#[track_caller]
fn assert_ends(mut process: Process, code: i32, parts: &[&str]) {
    let status = crate::harness::wait_for("the command to end", || process.exit_status());
    assert_eq!(status.code(), Some(code), "{}", process.log());
    assert_mentions(&process.log(), parts);
}

#[test]
fn each_command_waits_for_its_host_through_an_instances_life() {
    let zone = Zone::new();
    let _worker = zone.worker();
    zone.report([report("a", 4), report("b", 3)]);
    let user_data = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&user_data, "#!").unwrap();

    let booting = start(
        &zone,
        &format!("boot web --flavor m1.tiny --vcpus 3 --user-data {}", user_data.path().display()),
    );
    let cast = next_cast(&zone, "run_instance");
    assert_eq!(cast["request_spec"]["instance_properties"]["user_data"], "IyE=");
    let id = &cast["request_spec"]["instance_uuids"][0];
    zone.send(&[Message::request("run_instance", cast.clone())]);
    next_cast(&zone, "run_instance");
    zone.report([listing("b", id, "active")]);
    assert_ends(booting, 0, &["web   b     active  10.0.0.7"]);

    let stopping = start(&zone, "instance stop web --json");
    assert_eq!(&next_cast(&zone, "stop_instance")["instance_uuid"], id);
    zone.report([listing("b", id, "stopped")]);
    assert_ends(stopping, 0, &[r#""state":"stopped""#, r#""outcome":"done""#]);

    let resizing = start(&zone, "instance resize web --memory 2G");
    let flavor = &next_cast(&zone, "prep_resize")["instance_type"];
    assert_eq!([&flavor["memory_mb"], &flavor["vcpus"], &flavor["root_gb"]], [2048, 3, 1]);
    zone.report([listing("a", id, "active"), report("b", 3)]);
    assert_ends(resizing, 0, &["web   a "]);

    let migrating = start(&zone, "instance migrate web");
    assert_eq!(next_cast(&zone, "live_migration")["dest"], "b");
    zone.report([listing("b", id, "active"), report("a", 4)]);
    assert_ends(migrating, 0, &["web   b "]);
    assert_ends(start(&zone, "instance migrate web --to b"), 3, &["refused"]);

    let deleting = start(&zone, &format!("delete {} web", id.as_str().unwrap()));
    next_cast(&zone, "terminate_instance");
    zone.report([report("b", 3)]);
    assert_ends(deleting, 0, &["deleted"]);
}

#[test]
fn a_boot_that_does_not_succeed_says_why_and_what_may_follow() {
    let zone = Zone::new();
    let _worker = zone.worker();
    zone.report([report("only", 4)]);
    assert_ends(start(&zone, "boot --flavor m1.large"), 3, &["No valid host", "RAM"]);

    let failing = start(&zone, "boot --memory 1G");
    zone.send(&[Message::request("run_instance", next_cast(&zone, "run_instance"))]);
    assert_ends(failing, 1, &["failed: ", "1 instance failed"]);

    assert_ends(start(&zone, "boot --memory 1G --wait 1"), 4, &["scheduled", "may still happen"]);
    let partial = start(&zone, "boot --memory 1G --count 5 --min-count 2 --no-wait");
    assert_ends(partial, 0, &["left out 2 of", "only  scheduled"]);
}

#[test]
fn a_name_that_is_unknown_or_ambiguous_changes_nothing() {
    let zone = Zone::new();
    let _worker = zone.worker();
    zone.report([report("h", 4)]);
    zone.ask(&boot(&["one", "two"]).spec("instance_properties", json!({"display_name": "twin"})));

    assert_ends(start(&zone, "delete one twin"), 2, &["2 instances are called \"twin\"", "two on h"]);
    assert_ends(start(&zone, "delete one twni"), 2, &["no instance has the id or name \"twni\""]);
    assert_ends(start(&zone, "delete one --project other"), 2, &["no instance"]);
    zone.catch_up();

    assert_ends(start(&zone, "delete twin --all --no-wait"), 0, &["one", "two", "sent to its host"]);
    let deleted = [(); 2].map(|()| next_cast(&zone, "terminate_instance")["instance_uuid"].take());
    assert_eq!(deleted, ["one", "two"]);
}
