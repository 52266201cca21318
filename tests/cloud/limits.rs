//! Each limit, tried on a worker whose memory is capped. It refuses, and goes on serving.

use std::process::Command;

use serde_json::{Map, Value, json};

use crate::harness::{Message, Process, Zone, assert_mentions, boot, report, select_hosts};

const MEMORY_CAP_BYTES: usize = 256 << 20;

/// The cap is on data, and mimalloc is told to reserve it in steps that fit under the cap.
fn capped_worker(zone: &Zone) -> Process {
    let worker = zone.command(&["worker", "--http", "127.0.0.1:0"]);
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={MEMORY_CAP_BYTES}")).arg(worker.get_program()).args(worker.get_args());
    command.env("MIMALLOC_ARENA_RESERVE", "32MiB").env("TOKIO_WORKER_THREADS", "2");
    zone.ready(Process::spawn(&mut command))
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("n{number}")).collect()
}

fn batch(count: usize) -> Message {
    boot(&[])
        .spec("instance_uuids", names(count))
        .flavor("memory_mb", 1)
        .flavor("vcpus", 0)
        .flavor("root_gb", 0)
}

fn table(entries: usize, value_bytes: usize) -> Map<String, Value> {
    names(entries).into_iter().map(|key| (key, "x".repeat(value_bytes).into())).collect()
}

#[test]
fn a_request_past_a_limit_is_rejected_and_one_at_the_limit_is_served() {
    let zone = Zone::new();
    let mut worker = capped_worker(&zone);
    zone.report([report("h1", 20)]);
    let asks =
        |count, key: &str, value: Value| batch(count).with(&format!("args.filter_properties.{key}"), value);
    let group = |members| json!({"uuid": "g", "policy": "soft-affinity", "members": names(members)});
    let cases = [
        // request, a part of the cause
        (batch(1).with("args.extra", "x".repeat(15 << 20)), "the limit is 1048576"),
        (batch(1).with("args.extra", (0..64).fold(json!(0), |inner, _| json!([inner]))), "64 levels"),
        (batch(10_001), "more than 10000 instances"),
        (batch(10_000).with("args.injected_files", "x".repeat(20_000)), "send smaller batches"),
        (asks(1, "scheduler_hints.query", "x".repeat(17 << 10).into()), "longer than 16384"),
        (asks(1, "ignore_hosts", names(10_001).into()), "is 10000"),
        (asks(100, "force_hosts", names(1001).into()), "is 1000"),
        (asks(10_000, "scheduler_hints.different_host", names(101).into()), "is 100"),
        (asks(10_000, "retry.hosts", names(101).into()).with("method", "select_hosts"), "is 100"),
        (asks(2001, "instance_group", group(0)), "at most 2000 instances"),
        (asks(101, "instance_group", group(50_000)), "at most 100 instances"),
        (batch(1).flavor("extra_specs", table(1025, 1)), "1024 entries"),
        (batch(1).spec("image.properties", table(3, 50_000)), "131072 bytes"),
    ];
    for (request, cause) in cases {
        zone.cast([&request]);
        assert_mentions(&zone.rejected().1, &[cause]);
    }

    assert_eq!(zone.ask(&asks(10_000, "ignore_hosts", names(100).into())).hosts().len(), 10_000);
    worker.terminate();
}

#[test]
fn a_report_past_a_limit_is_ignored() {
    let zone = Zone::with_settings("max_hosts = 2");
    let mut worker = capped_worker(&zone);
    zone.report([report("h1", 1), report("h2", 1).capability("instances", names(20_000))]);
    let cases = [
        // report, a part of the warning
        (report("h3", 9), "raise max_hosts"),
        (report("h1", 9).capability("extra", "x".repeat(15 << 20)), "the limit is 4194304"),
        (report("h1", 9).capability("instances", names(100_000)), "more than 20000 instances"),
        (report("h1", 9).with("args.capabilities", vec![json!({}); 4097]), "more than 4096 nodes"),
    ];
    for (report, warning) in cases {
        zone.fan_out([report.bytes()]);
        worker.logged(&["ignored a bad report", warning]);
    }
    assert_eq!(zone.fill(), ["h1", "h2"]);
    worker.terminate();
}

#[test]
fn more_classes_of_request_than_are_cached_are_all_served() {
    let zone = Zone::new();
    let mut worker = capped_worker(&zone);
    zone.report([report("h1", 1)]);
    let class =
        |number: usize| boot(&["vm"]).flavor("extra_specs.hypervisor_type", format!("{number:010000}"));

    let requests: Vec<_> = (0..2000).map(class).collect();

    assert_eq!(zone.burst(&requests).refusals(), requests.len());
    assert_eq!(zone.call(select_hosts(1)), Ok(json!(["h1"])));
    worker.terminate();
}
