//! What a script relies on: repeats, outcomes in JSON, waits, names and lists.

use serde_json::Value;

use crate::harness::{Process, Zone, assert_mentions, report, unique_id, wait_until};
use crate::node::{host, ready};

/// Runs a command with `--json`, and returns what it printed on standard output.
#[track_caller]
fn lines(zone: &Zone, code: i32, line: &str) -> Vec<Value> {
    let text = zone.says(code, &format!("{line} --json"));
    text.lines()
        .filter(|line| line.starts_with('{'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn column(lines: &[Value], key: &str) -> String {
    lines.iter().map(|line| line[key].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
}

fn node(zone: &Zone, name: &str) -> Process {
    let node = ready(Process::spawn(&mut zone.command(&["node", "--driver", "simulated", "--host", name])));
    wait_until("the host to report", || zone.says(0, "hosts").contains("1 up"));
    node
}

#[test]
fn a_boot_with_an_id_is_made_once_in_a_tree_and_its_name_finds_all_of_it() {
    let key = format!("build_plan_encryption_key = '{}'", unique_id().repeat(2));
    let child = Zone::with_settings(&key);
    let root = Zone::with_settings(&format!("zone_name = 'world'\n{key}\n{}", child.as_child("east")));
    let _workers = [child.worker(), root.worker()];
    let name = host("only");
    let _node = node(&child, &name);
    wait_until("the root to see the child", || root.says(0, "zones --json").contains(r#""hosts":1"#));

    let boot = "boot web --flavor m1.tiny --count 2 --id job --project shop --group g --policy soft-affinity --queue 1m";
    wait_until("the first boot", || root.operate(&boot.split(' ').collect::<Vec<_>>()).0 == Some(0));
    let first = lines(&root, 0, boot);
    assert_eq!([column(&first, "name"), column(&first, "outcome")], ["web-1 web-2", "done done"]);
    assert_eq!(lines(&root, 0, boot), first);
    assert_eq!(
        lines(&root, 0, "list --recurse-zones --name web --state active --flavor m1.tiny --group g").len(),
        2
    );
    for (old, new, words) in [
        ("tiny", "small", "other terms"),
        ("count 2", "count 1", "other terms"),
        ("shop", "bank", "another project"),
    ] {
        let refusal = lines(&root, 3, &boot.replace(old, new));
        assert_eq!(column(&refusal, "outcome"), "refused");
        assert_mentions(&refusal[0].to_string(), &[words, r#""reservation_id":"r-"#]);
    }

    assert_mentions(&root.says(0, "show web-2"), &[first[1]["id"].as_str().unwrap()]);
    assert_mentions(&root.says(0, "group list"), &["shop", "soft-affinity", &name]);
    assert_mentions(&root.says(0, "group show g"), &["web-1", "web-2", "east"]);
    root.says(2, "group show other");
    root.says(0, &format!("list --recurse-zones --host {name}"));
    assert_mentions(&root.says(2, "list --recurse-zones --host nowhere"), &["has not reported"]);

    root.says(0, "instance stop web-1 --no-wait");
    assert_eq!(column(&lines(&root, 0, "instance wait web-1 --state stopped"), "state"), "stopped");
    assert_eq!(column(&lines(&root, 4, "instance wait web --all --wait 3"), "outcome"), "pending done");
    root.says(0, "delete web --all --no-wait");
    root.says(0, "instance wait web --all --state deleted");
    assert!(lines(&root, 0, "list --recurse-zones").is_empty());
}

#[test]
fn a_repeat_ends_as_the_first_did_while_it_is_built_waits_or_is_lost() {
    let (zone, _worker) = Zone::with_hosts([report("h", 2)]);
    let partial = "boot batch --memory 1G --count 3 --min-count 1 --id batch";
    let waiting = "boot late --memory 1G --id late --queue 10m --no-wait";
    for _ in 0..2 {
        let rows = lines(&zone, 4, &format!("{partial} --wait 1"));
        assert_eq!(column(&rows, "outcome"), "sent sent left_out");
        assert!(rows.iter().all(|row| row["reservation_id"].is_string()), "{rows:?}");
        assert_eq!(column(&lines(&zone, 0, waiting), "outcome"), "waiting");
        assert_eq!(column(&lines(&zone, 3, "boot --memory 1G --id full"), "outcome"), "refused");
    }
    assert_eq!(column(&lines(&zone, 0, "list --state waiting"), "id"), "late");
    assert_mentions(&zone.says(0, "hosts"), &["zone", "nova"]);

    assert_mentions(&zone.says(0, "host down h --force"), &["batch-1", "batch-2"]);
    assert_eq!(column(&lines(&zone, 1, partial), "outcome"), "failed failed left_out");
    zone.says(1, "instance wait batch-1");
    assert_eq!(column(&lines(&zone, 0, "delete batch-1"), "state"), "deleted");
    assert_eq!(column(&lines(&zone, 0, "list --state lost"), "name"), "batch-2");

    zone.says(4, "host down h --force --evacuate");
    assert_eq!(
        column(&lines(&zone, 0, &format!("{partial} --no-wait")), "outcome"),
        "left_out waiting left_out"
    );
}

#[test]
fn a_lease_with_an_id_is_booked_once_and_can_be_waited_for() {
    let (zone, _worker) = Zone::serving("[quota]\ninstances = 9");
    let _node = node(&zone, &host("only"));
    let create =
        "lease create ci --flavor m1.tiny --count 2 --project shop --start now --duration 1h --id job --wait";
    let first = lines(&zone, 0, create);
    assert_eq!(["id", "state", "outcome"].map(|key| column(&first, key)), ["job", "active", "done"]);
    assert_eq!(lines(&zone, 0, create), first);
    let mut running = lines(&zone, 0, "list --name ci --state active");
    running.sort_by_key(|server| server["name"].to_string());
    assert_eq!(column(&running, "name"), "ci-1 ci-2");
    assert_mentions(&zone.says(3, &create.replace("1h", "2h")), &["other terms"]);
    assert_mentions(&zone.says(3, &create.replace("shop", "bank")), &["another project"]);
    let quota = &lines(&zone, 0, "quota")[0];
    assert_eq!([&quota["used"]["instances"], &quota["limits"]["instances"]], [2, 9]);

    let later =
        "lease create --memory 1G --start +2h --duration 1h --group g --policy affinity --id later --wait 1";
    for _ in 0..2 {
        assert_eq!(column(&lines(&zone, 4, later), "outcome"), "pending");
    }
    assert_eq!(lines(&zone, 0, "lease list").len(), 2);
    assert_mentions(&zone.says(0, "group show g"), &["affinity", "later"]);
    zone.says(0, "lease cancel later");
    assert_eq!(column(&lines(&zone, 1, later), "outcome"), "failed");
}

#[test]
fn each_change_that_no_worker_answers_exits_with_4_and_prints_an_outcome() {
    let (zone, mut worker) = Zone::with_hosts([report("h", 2)]);
    worker.terminate();
    let changes = [
        "host disable h",
        "host enable h",
        "host forget h",
        "host down h --force",
        "aggregate create rack h",
        "aggregate add rack h",
        "aggregate delete rack",
        "instance clear-leftovers h",
        "lease create --memory 1G --duration 1h",
        "lease cancel exam",
        "boot --memory 1G",
    ];
    let start = |line: &str| {
        Process::spawn(zone.command(&line.split(' ').collect::<Vec<_>>()).args(["--json", "--timeout=8"]))
    };
    let (question, started) = (start("quota"), changes.map(start));
    started.into_iter().for_each(|change| change.ends(4, &[r#""outcome":"unanswered""#]));
    question.ends(1, &["no worker of zone"]);
}

#[test]
fn flavors_are_listed_smallest_first_with_those_of_the_settings() {
    let zone = Zone::with_settings("[flavors.'M1.tiny']\nmemory_mb = 256\n[flavors.big]\nmemory_mb = 65536");
    let (_, text) = zone.operate(&["flavor", "list"]);
    let names: Vec<_> = text.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(names, ["flavor", "M1.tiny", "m1.small", "m1.medium", "m1.large", "m1.xlarge", "big"]);
}
