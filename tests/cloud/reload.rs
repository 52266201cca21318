//! SIGHUP, and what a running worker makes of a changed settings file.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use crate::harness::{Process, Tally, Zone, boot, broker, report, zonecast};

const PACKING: &str = "[filter_scheduler]\nweight_classes = ['RAMWeigher']\nram_weight_multiplier = -1\n";

fn rewrite(zone: &Zone, old: &str, new: &str) {
    let text = fs::read_to_string(&zone.config).unwrap();
    assert!(text.contains(old));
    fs::write(&zone.config, text.replace(old, new)).unwrap();
}

#[test]
fn a_reload_turns_spreading_into_packing_and_a_bad_file_changes_nothing() {
    let (zone, mut worker) = Zone::serving(&PACKING.replace("-1", "+1"));
    zone.report([report("large", 20), report("small", 5)]);
    zone.catch_up();
    assert_eq!(zone.ask(&boot(&["spread"])).hosts(), ["large"]);

    rewrite(&zone, "+1", "-1\n[oslo_messaging_rabbit]\nheartbeat_timeout_threshold = 5");
    worker.signal("HUP");
    worker.logged(&["need a restart", "oslo_messaging_rabbit.heartbeat_timeout_threshold"]);
    worker.logged(&["reloaded"]);
    assert_eq!(zone.ask(&boot(&["packed"])).hosts(), ["small"]);

    rewrite(&zone, PACKING, &PACKING.replace("-1", "1").replace("Weigher", "Weighr"));
    worker.signal("HUP");
    worker.logged(&["cannot reload", "filter_scheduler.weight_classes", "RAMWeigher"]);
    assert_eq!(zone.ask(&boot(&["still-packed"])).hosts(), ["small"]);
}

#[test]
fn a_reloaded_ratio_reaches_the_workers_that_were_not_told() {
    let zone = Zone::with_settings("ram_allocation_ratio = 1.0");
    let [mut told, _other] = [zone.worker(), zone.worker()];
    zone.report([report("h1", 2).capability("vcpus", 100)]);

    rewrite(&zone, "ratio = 1.0", "ratio = 0.5");
    told.signal("HUP");
    told.logged(&["reloaded"]);
    told.terminate();

    assert_eq!(zone.fill(), ["h1"]);
}

#[test]
fn reloads_in_a_burst_lose_no_request_and_overbook_no_host() {
    let (zone, worker) = Zone::serving(PACKING);
    zone.report((0..50).map(|n| report(&format!("host-{n}"), 10)));
    let requests: Vec<_> = (0..500).map(|n| boot(&[&format!("vm-{n}")])).collect();

    for some in requests.chunks(25) {
        zone.send(some);
        worker.signal("HUP");
    }

    let tally = zone.tally_all(Tally::default(), &requests);
    assert_eq!(tally.audit(10).values().flatten().count(), 500);
    assert_eq!(tally.casts.len(), 500);
}

#[test]
fn a_sighup_while_the_settings_are_being_read_is_survived() {
    let zone = Zone::new();
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe.toml");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let arguments = ["worker", "--url", &broker::url(), "--http", "127.0.0.1:0", "--config"];
    let mut worker = Process::spawn(zonecast().args(arguments).arg(&pipe));

    // This returns once the worker has opened the other end.
    let mut writer = File::create(&pipe).unwrap();
    worker.signal("HUP");
    writer.write_all(&fs::read(&zone.config).unwrap()).unwrap();
    drop(writer);

    worker.logged(&["cannot reload", "only a regular file"]);
    zone.ready(worker).terminate();
}
