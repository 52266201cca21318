//! Which hosts a lone worker chooses, and what it says when there is none.

use serde_json::json;

use crate::harness::{Message, SLOT_MB, Zone, assert_mentions, boot, report, select_hosts};

#[test]
fn the_smallest_report_and_request_make_a_cast_and_a_result() {
    let (zone, mut worker) =
        Zone::with_hosts([report("h1", 0).with("args.capabilities", json!({"free_ram_mb": 2048}))]);
    let spec = json!({"instance_type": {"memory_mb": 2048}, "instance_uuids": ["vm-1"]});

    zone.cast([&Message(json!({"method": "run_instance", "args": {"request_spec": spec}}))]);

    let [cast, result] = [zone.observed(), zone.observed()];
    assert_eq!(cast.routing_key.as_str(), "compute.h1");
    for delivery in [&cast, &result] {
        assert_eq!(delivery.properties.content_type(), &Some("application/json".into()));
        assert_eq!(delivery.properties.delivery_mode(), &Some(2));
    }
    // Bare bodies, which every generation reads.
    let [cast, result] =
        [cast, result].map(|d| serde_json::from_slice::<serde_json::Value>(&d.data).unwrap());
    assert_eq!(cast["method"], "run_instance");
    assert_eq!(cast["args"]["request_spec"]["instance_uuids"], json!(["vm-1"]));
    assert_eq!(result["method"], "schedule_result");
    assert_eq!(result["args"]["placements"], json!([{"instance": "vm-1", "host": "h1"}]));
    assert_eq!((&result["args"]["unplaced"], &result["args"]["error"]), (&json!([]), &json!(null)));
    worker.terminate();
    assert_eq!(zone.unfinished_requests(), 0);
}

#[test]
fn each_pick_of_a_request_sees_what_the_earlier_ones_took() {
    let (zone, _worker) =
        Zone::serving("[filter_scheduler]\nweight_classes = ['nova.scheduler.weights.ram.RAMWeigher']");
    zone.report([report("large", 3).capability("memory_mb", 3 * SLOT_MB + 512), report("small", 2)]);
    zone.catch_up();

    let outcome =
        zone.ask(&boot(&["a", "b", "c", "d", "e"]).spec("instance_properties.reservation_id", "r-1"));

    assert_eq!(outcome.hosts(), ["large", "large", "small", "large", "small"]);
    assert_eq!(outcome.result.reservation_id.as_deref(), Some("r-1"));
    for (index, instance) in ["a", "b", "c", "d", "e"].into_iter().enumerate() {
        let cast = outcome.casts.iter().find(|cast| cast.instance() == instance).unwrap();
        assert_eq!(cast.body["args"]["request_spec"]["instance_properties"]["launch_index"], index);
    }
}

#[test]
fn a_request_that_does_not_fit_whole_takes_nothing() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 1), report("h2", 1)]);

    let outcome = zone.ask(&boot(&["a", "b", "c"]));

    assert_mentions(outcome.refusal(), &["short of RAM"]);
    assert_eq!(outcome.result.unplaced, ["a", "b", "c"]);
    assert_eq!(zone.fill(), ["h1", "h2"]);
}

#[test]
fn min_count_places_as_many_as_fit_but_no_fewer_than_itself() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 3)]);
    zone.catch_up();
    let five = |min_count: u32| boot(&["a", "b", "c", "d", "e"]).spec("min_count", min_count);

    zone.ask(&five(4)).refusal();
    let partial = zone.ask(&five(2));

    assert_eq!(partial.hosts(), ["h1"; 3]);
    assert_eq!(partial.result.unplaced, ["d", "e"]);
    assert!(zone.fill().is_empty());
}

#[test]
fn weighers_and_their_multipliers_choose_the_host() {
    let only = |class: &str| format!("weight_classes = ['nova.scheduler.weights.{class}']");
    let cases = [
        (only("ram.RAMWeigher"), "most-ram"),
        (only("cpu.CPUWeigher"), "most-cpu"),
        (only("disk.DiskWeigher"), "most-disk"),
        (only("ram.RAMWeigher") + "\nram_weight_multiplier = -1.0", "least"),
        ("cpu_weight_multiplier = 10.0".to_owned(), "most-cpu"),
        ("disk_weight_multiplier = 10.0".to_owned(), "most-disk"),
    ];
    for (settings, expected) in cases {
        let (zone, _worker) = Zone::serving(&format!("[filter_scheduler]\n{settings}"));
        zone.report([
            report("least", 2),
            report("most-ram", 16),
            report("most-cpu", 4).capability("vcpus", 4000),
            report("most-disk", 4).capability("local_gb", 40_000),
        ]);
        zone.catch_up();

        assert_eq!(zone.ask(&boot(&["vm"])).hosts(), [expected], "{settings}");
    }
}

#[test]
fn each_resource_is_enforced_under_its_allocation_ratio() {
    let (zone, _worker) = Zone::serving("cpu_allocation_ratio = 3.0");
    let cases = [
        // name, report, instances that fit
        ("ram", report("ram", 2), 2),
        ("the host's ratio", report("ram-ratio", 2).capability("ram_allocation_ratio", 1.5), 3),
        ("the configured ratio", report("cpu", 50).capability("vcpus", 1), 3),
        (
            "the host's over it",
            report("own", 50).capability("vcpus", 1).capability("cpu_allocation_ratio", 2),
            2,
        ),
        ("disk", report("disk", 50).capability("local_gb", 49), 4),
        ("reported use", report("used", 4).capability("memory_mb_used", 3 * SLOT_MB), 1),
        ("zero means none", report("none", 4).capability("vcpus", 0), 0),
    ];
    for (name, report, fitting) in cases {
        zone.report([report]);
        assert_eq!(zone.fill().len(), fitting, "{name}");
    }
}

#[test]
fn a_refusal_gives_its_numbers_in_the_result_and_the_log() {
    let (zone, mut worker) =
        Zone::with_hosts([report("h1", 4), report("h2", 6), report("h3", 16).capability("local_gb", 7)]);
    zone.catch_up();
    let request = boot(&["vm"]).flavor("memory_mb", 8192);

    let outcome = zone.ask(&request);

    let reason = outcome.refusal();
    assert_mentions(
        reason,
        &["3 hosts", "2 short of RAM (wanted 8192 MB, most free 6144)", "1 short of disk"],
    );
    assert_eq!(outcome.result.unplaced, ["vm"]);
    worker.logged(&[&request.request_id(), reason]);
}

#[test]
fn select_hosts_plans_but_consumes_nothing() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 2)]);
    zone.catch_up();

    assert_eq!(zone.call(select_hosts(2)), Ok(json!(["h1", "h1"])));
    assert_eq!(zone.call(select_hosts(3)), Ok(json!(["h1", "h1"])), "the list may be short");
    assert_eq!(zone.fill(), ["h1", "h1"]);
    assert_eq!(zone.call(select_hosts(1)).unwrap_err()["class"], "NoValidHost");
}

#[test]
fn a_cast_that_no_queue_takes_goes_to_another_host() {
    let (zone, _worker) = Zone::with_hosts([report("best", 8), report("other", 1)]);
    zone.unplug("best");
    zone.catch_up();

    assert_eq!(zone.ask(&boot(&["moved"])).hosts(), ["other"]);
    zone.ask(&boot(&["nowhere"])).refusal();
}
