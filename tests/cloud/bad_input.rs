//! Bad requests, reports and settings are explained, and harm nothing else.

use std::fs;

use serde_json::json;

use crate::harness::{
    Message, Process, Zone, assert_mentions, boot, broker, json_properties, report, select_hosts, zonecast,
};

#[test]
fn an_unreadable_request_goes_unchanged_to_the_rejected_queue_with_its_cause() {
    let (zone, mut worker) = Zone::serving("use_json = true");
    zone.report([report("h1", 1)]);
    let vm = || boot(&["vm"]);
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let too_deep = vm().with("args.extra", "HOLE").0.to_string().replace("\"HOLE\"", &nested);
    let cases = [
        // name, body, a word of the cause
        ("empty", Vec::new(), "JSON"),
        ("not JSON", b"run_instance please".to_vec(), "JSON"),
        ("not UTF-8", b"{\"method\": \"run_instance\", \"_context_user\": \"Ren\xe9\"}".to_vec(), "utf-8"),
        ("cut short", vm().bytes()[..60].to_vec(), "JSON"),
        ("not an object", b"[1, 2]".to_vec(), "object"),
        ("no method", vm().without("method").bytes(), "method"),
        ("unknown method", vm().with("method", "make_coffee").bytes(), "make_coffee"),
        (
            "unknown envelope",
            Message(json!({"oslo.version": "9.0", "oslo.message": "{}"})).bytes(),
            "oslo.version",
        ),
        ("no flavor", vm().without("args.request_spec.instance_type").bytes(), "instance_type"),
        ("wrong type", vm().flavor("memory_mb", json!(["lots"])).bytes(), "memory_mb"),
        ("negative size", vm().flavor("vcpus", -1).bytes(), "vcpus"),
        ("absurd size", vm().flavor("memory_mb", i64::MAX).bytes(), "memory_mb"),
        (
            "absurd count",
            vm().without("args.request_spec.instance_uuids").spec("num_instances", u32::MAX).bytes(),
            "num_instances",
        ),
        ("an instance twice", boot(&["vm", "vm"]).bytes(), "instance_uuids"),
        ("too large", vm().with("args.extra", "x".repeat(8 << 20)).bytes(), "bytes"),
        ("too deep", too_deep.into_bytes(), "deep"),
    ];
    for (name, body, word) in &cases {
        zone.client.publish(
            &zone.exchange,
            &zone.topic,
            body,
            json_properties().with_message_id((*name).into()),
        );

        let (rejected, cause) = zone.rejected();

        assert_eq!(rejected.properties.message_id(), &Some((*name).into()));
        assert!(rejected.data == *body, "{name}: the body changed");
        assert!(cause.contains(word), "{name}: {cause}");
    }
    assert_eq!(zone.fill(), ["h1"]);
    worker.terminate();
    assert_eq!(worker.final_count("rejected"), cases.len() as u64);
    assert_eq!(zone.unfinished_requests(), 0);
}

#[test]
fn the_caller_of_an_unreadable_request_also_gets_a_failure() {
    let (zone, _worker) = Zone::serving("");
    let cases = [
        // request, a field of the failure, what it says
        (boot(&["vm"]).flavor("memory_mb", -1), "message", "memory_mb"),
        (select_hosts(1).with("method", "make_coffee"), "class", "NoSuchMethod"),
        (select_hosts(1).with("version", "99.0"), "class", "UnsupportedVersion"),
    ];
    for (request, field, expected) in cases {
        let request_id = request.request_id();

        let failure = zone.call(request).unwrap_err();

        assert_mentions(failure[field].as_str().unwrap(), &[expected]);
        assert_mentions(&String::from_utf8_lossy(&zone.rejected().0.data), &[&request_id]);
    }
}

#[test]
fn good_requests_are_served_amid_a_flood_of_bad_ones() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 100)]);
    let good: Vec<_> = (0..100).map(|n| boot(&[&format!("vm-{n}")])).collect();
    let bad = boot(&["bad"]).flavor("memory_mb", "much");

    zone.cast(good.iter().flat_map(|good| [&bad, &bad, &bad, good]));

    assert_eq!(zone.tally_all(<_>::default(), &good).audit(100)["h1"].len(), 100);
    for _ in 0..300 {
        assert_eq!(zone.rejected().0.data, bad.bytes());
    }
}

#[test]
fn a_bad_report_is_counted_and_logged_and_leaves_the_last_good_one() {
    let (zone, mut worker) = Zone::serving("use_json = true");
    zone.report([report("h1", 2)]);
    let bad = [
        b"not JSON".to_vec(),
        report("h1", 9).capability("memory_mb", json!({"size": "large"})).bytes(),
        report("h1", 9).capability("memory_mb", -1).bytes(),
        report("h1", 9).capability("instances", "several").bytes(),
        report("h1", 9).without("args.host").bytes(),
    ];

    zone.fan_out(bad.clone());

    assert_eq!(zone.fill(), ["h1"; 2]);
    worker.logged(&["WARN", "report"]);
    worker.terminate();
    assert_eq!(worker.final_count("bad_reports"), bad.len() as u64);
}

#[test]
fn text_from_a_request_cannot_start_a_log_line() {
    let (zone, mut worker) = Zone::serving("");
    let injected = "x\nFORGED line";

    for field in ["_context_request_id", "method", "namespace"] {
        zone.cast([&boot(&["vm"]).with(field, injected)]);
        zone.rejected();
    }
    zone.fan_out([report(injected, 1).capability("memory_mb", injected).bytes()]);
    zone.catch_up();
    worker.terminate();

    let log = worker.log();
    assert_eq!(log.matches("WARN").count(), 4, "each message is logged");
    assert!(!log.contains("\nFORGED"), "{log}");
}

#[test]
fn a_bad_setting_fails_at_start_up_naming_the_file_and_the_key() {
    let cases: [(_, _, &[_]); 5] = [
        ("type.toml", "[DEFAULT]\nsettle_time = 'soon'", &["settle_time"]),
        ("range.toml", "[DEFAULT]\nram_allocation_ratio = -1.0", &["ram_allocation_ratio"]),
        ("class.toml", "[filter_scheduler]\nweight_classes = ['Tallest']", &["weight_classes", "Tallest"]),
        ("typo.toml", "[DEFAULT]\nsetle_time = 5", &["setle_time", "settle_time"]),
        (
            "typo.json",
            r#"{"filter_scheduler": {"wieght_classes": []}}"#,
            &["wieght_classes", "weight_classes"],
        ),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (file, settings, expected) in cases {
        let path = folder.path().join(file);
        fs::write(&path, settings).unwrap();

        let complaint =
            Process::spawn(zonecast().args(["worker", "--url", &broker::url(), "--config"]).arg(path))
                .fails();

        assert_mentions(&complaint, &[file]);
        assert_mentions(&complaint, expected);
    }
}
