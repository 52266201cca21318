//! `zonecast hosts`, `host`, `aggregate` and `capacity`.

use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::harness::{Zone, assert_mentions, boot, release, report, zonecast};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn file(text: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn what_hosts_prints_is_planned_on_as_the_zone_places_and_counts() {
    let zone = Zone::with_settings("[quota.projects.shop]\ninstances = 4");
    let _workers = zone.workers(2);
    zone.report([report("h1", 30), report("h2", 17), report("h3", 11), report("h10", 3)]);
    let group = json!({"uuid": "g", "policy": "anti-affinity"});
    let members = boot(&["a", "b"]).with("args.filter_properties.instance_group", group);
    assert_eq!(zone.ask(&members.with("_context_project_id", "shop")).hosts(), ["h1", "h2"]);
    zone.says(0, "host disable H1 --reason=fan");
    zone.says(0, "aggregate create r1 h2 h3 --set rack=1");
    zone.says(0, "aggregate create r2 h10 --set rack=2 --set availability_zone=east");

    let table = zone.says(0, "hosts");
    assert_mentions(&table, &["disabled", "fan", "1/17 GB", "4 hosts: 3 up, 1 disabled. 2 instances."]);
    let capacity = &lines(&zone.says(0, "capacity --memory 1G --project shop --json"))[0];
    assert_eq!((&capacity["hosts_allow"], &capacity["fit"]), (&json!(16 + 11 + 3), &json!(2)));
    assert_eq!(
        (&capacity["losses"][1]["tried"], &capacity["losses"][1]["not_absorbed"]),
        (&json!(2), &json!(0))
    );

    let requests = [
        boot(&["c"]).with("args.filter_properties.scheduler_hints.group", "g"),
        boot(&["d"]).with("args.availability_zone", "east"),
        boot(&["e"]).flavor("memory_mb", 16 * 1024),
    ];
    let hosts = file(zone.says(0, "hosts --json"));
    let asked = file(requests.each_ref().map(|request| request.bytes()).join(&b'\n'));
    let planned = zonecast().args(["plan", "--json", "--hosts"]).args([hosts.path(), asked.path()]).output();
    let planned = lines(&String::from_utf8(planned.unwrap().stdout).unwrap());
    assert_eq!(planned.len(), 3);
    for ((request, planned), expected) in requests.iter().zip(planned).zip(["h3", "h10", "h2"]) {
        assert_eq!(
            (zone.ask(request).hosts(), &planned["placements"][0]["host"]),
            (vec![expected], &json!(expected))
        );
    }

    assert_mentions(&zone.says(2, "host show h22"), &["the nearest name is \"h2\""]);
    assert_mentions(&zone.says(3, "host forget h1"), &["still holds 1 instance"]);
    assert_mentions(&zone.says(2, "aggregate show r11"), &["the nearest name is \"r1\""]);
}

#[test]
fn a_drain_moves_what_it_can_one_at_a_time_and_goes_on_where_it_stopped() {
    let (zone, _worker) = Zone::with_hosts([report("old", 8)]);
    zone.ask(&boot(&["a", "b", "c"]));
    zone.ask(&boot(&["huge"]).flavor("memory_mb", 5000));
    zone.report([report("old", 8).running(&["a", "b", "c", "huge"]), report("new", 4)]);
    let drain = |flag| {
        let mut command =
            zone.command(&["host", "drain", "old", "--at-once=1", "--timeout=90", "--json", flag]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let results = |drain: std::process::Child| {
        let output = drain.wait_with_output().unwrap();
        let result = |line: &Value| ["instance", "result"].map(|key| line[key].as_str().unwrap()).join(" ");
        let results: Vec<_> = lines(str::from_utf8(&output.stdout).unwrap()).iter().map(result).collect();
        (output.status.code(), results.join(", "), String::from_utf8(output.stderr).unwrap())
    };
    let next_move = || zone.next_cast("live_migration")["instance"]["uuid"].take();

    let (code, planned, problem) = results(drain("--dry-run"));
    assert_eq!((code, &*planned), (Some(3), "huge stuck, a moved, b moved, c moved"));
    assert_mentions(&problem, &["huge: ", "short of RAM"]);
    assert_eq!(zone.says(0, "hosts --state disabled"), "No host matches.\n");

    let first = drain("--move-timeout=1");
    assert_eq!(next_move(), "a");
    assert_eq!(next_move(), "b");
    assert_eq!(next_move(), "c");
    let (code, done, problem) = results(first);
    assert_eq!((code, &*done), (Some(4), "huge stuck, a unfinished, b unfinished, c unfinished"));
    assert_mentions(&problem, &["a, b, c: after 1 s it is still on its way to new"]);

    zone.report([report("new", 4).running(&["a"])]);
    for instance in ["b", "c"] {
        zone.call(release(instance).with("args.host", "new")).unwrap();
    }
    let second = drain("--move-timeout=90");
    assert_eq!(next_move(), "b");
    zone.report([report("new", 4).running(&["a", "b"])]);
    assert_eq!(next_move(), "c");
    zone.call(release("c").with("args.host", "new")).unwrap();
    let (code, done, problem) = results(second);
    assert_eq!((code, &*done), (Some(1), "huge stuck, b moved, c failed"));
    assert_mentions(&problem, &["c: it was released"]);
}
