//! `zonecast state`, and what a worker does with a format that it cannot read.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::harness::{Message, Process, Tally, Zone, assert_mentions, boot, broker, json_properties, report};

/// A zone whose workers have stopped. `request` has taken two of the three slots of `host`.
fn stopped_zone(host: &str, request: &Message) -> Zone {
    let (zone, mut worker) = Zone::with_hosts([report(host, 3)]);
    assert_eq!(zone.ask(request).hosts(), [host; 2]);
    worker.terminate();
    zone
}

#[test]
fn a_zone_moves_to_another_topic_with_its_claims_and_outcomes() {
    let request = boot(&["a", "b"]);
    let (old, new, folder) = (stopped_zone("h1", &request), Zone::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("zone.state");
    fs::write(&path, "an older backup").unwrap();
    let file = path.to_str().unwrap();

    let (code, text) = old.operate(&["state", "export", file]);
    assert_eq!((code, &*text), (Some(0), "Exported 1 host and 2 instances.\n"));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    let (code, text) = new.operate(&["state", "import", file, "--json", "--log-level=error"]);
    assert_eq!((code, &*text), (Some(0), "{\"hosts\":1,\"instances\":2}\n"));

    let mut worker = new.worker();
    let early = boot(&["early"]);
    new.cast([&early]);
    assert_eq!(new.operate(&["hosts"]).0, Some(0));
    new.report([report("h1", 3)]);
    assert_eq!(new.outcome(&early).hosts(), ["h1"], "it has waited for the host's report");
    assert!(new.fill().is_empty());

    worker.terminate();
    new.report([report("emptier", 100)]);
    new.cast([&request]);
    new.client.take_and_requeue(&new.topic);
    let _worker = new.worker();
    assert_eq!(new.tally_all(Tally::default(), &[request]).audit(3)["h1"], ["a", "b"]);
}

#[test]
fn a_zone_with_instances_takes_an_import_only_as_a_merge() {
    let (old, new) = (stopped_zone("h1", &boot(&["a", "b"])), stopped_zone("h2", &boot(&["c", "d"])));
    let _worker = new.worker();
    let pipe = |flags: &[&str]| {
        let mut command = old.command(&["state", "export", "-"]);
        let mut export = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut import = new.command(&["state", "import", "-"]);
        let output = import.args(flags).stdin(export.stdout.take().unwrap()).output().unwrap();
        assert!(export.wait().unwrap().success());
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };

    let (code, text) = pipe(&[]);
    assert_eq!(code, Some(2), "{text}");
    assert_mentions(&text, &["already has 1 host and 2 instances", "--merge"]);
    assert_eq!(pipe(&["--merge"]).0, Some(0));

    new.report([report("h1", 3), report("h2", 3)]);
    assert_eq!(new.fill(), ["h1", "h2"]);
}

#[test]
fn neither_a_bad_file_nor_an_export_creates_a_zone() {
    let (zone, folder) = (Zone::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("zone.state");
    let file = path.to_str().unwrap();
    let whole = include_bytes!("../fixtures/format-1/snapshot");
    let cases: [(&[u8], &str); 4] = [
        (b"", "damaged"),
        (b"hosts: 3\n", "no zonecast snapshot"),
        (&whole[..whole.len() - 100], "damaged"),
        (b"{\"format\": 999}\n", "format 999"),
    ];
    for (content, expected) in cases {
        fs::write(&path, content).unwrap();
        let (code, text) = zone.operate(&["state", "import", file]);
        assert_eq!(code, Some(2), "{text}");
        assert_mentions(&text, &[file, expected]);

        let (code, text) = zone.operate(&["state", "export", file]);
        assert_eq!(code, Some(1), "{text}");
        assert_mentions(&text, &["the broker has no zone"]);
        assert_eq!(fs::read(&path).unwrap(), content);
    }
}

#[test]
fn a_record_of_a_newer_format_stops_running_and_new_workers_and_an_export() {
    let (zone, mut running) = Zone::serving("");

    zone.client.publish(&zone.name(".journal"), "", br#"{"format": 999, "shape": []}"#, json_properties());

    let mut export = Process::spawn(&mut zone.command(&["state", "export", "-"]));
    for process in [&mut running, &mut zone.spawn_worker(&broker::url()), &mut export] {
        assert_mentions(&process.fails(), &["a record of format 999", "upgrade"]);
    }
}
