//! `zonecast host down`.

use crate::harness::{Process, Zone, assert_mentions, boot, report, wait_until};
use crate::node::{host, ready};

#[test]
fn it_lists_the_lost_instances_and_lets_them_be_placed_elsewhere() {
    let (zone, _worker) = Zone::serving("");
    let down = |name, flag| zone.operate(&["host", "down", name, flag, "--timeout=90"]);
    zone.report([report("dead", 8)]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).hosts(), ["dead"; 2]);
    zone.report([report("spare", 2)]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).result.placements[0].host, "dead");

    let (code, text) = down("daed", "--json");
    let reason = r#""daed" has not reported; the nearest name is "dead""#;
    let outcome = serde_json::json!({"outcome": "invalid", "reason": reason});
    assert_eq!((code, text), (Some(2), format!("{outcome}\nerror: {reason}\n")));
    let (code, text) = down("dead", "--json");
    assert_eq!((code, &*text), (Some(0), "{\"host\":\"dead\",\"lost\":[\"a\",\"b\"]}\n"));
    assert_mentions(&String::from_utf8_lossy(&zone.observed().data), &["publish_service_capabilities"]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).hosts(), ["spare"; 2]);

    zone.report([report("dead", 8)]);
    assert_eq!(zone.ask(&boot(&["c"])).hosts(), ["dead"]);
    let (code, text) = down("dead", "--force");
    assert_eq!(
        (code, &*text),
        (Some(0), "dead is closed until it reports again. It lost 1 instance.\n  c\n")
    );
}

#[test]
fn a_call_that_no_worker_answered_does_not_wait_for_the_next_one() {
    let (zone, mut first) = Zone::with_hosts([report("h1", 2)]);
    assert_eq!(zone.ask(&boot(&["a"])).hosts(), ["h1"]);
    first.terminate();

    wait_until("the call to be sent in time and go unanswered", || {
        let (code, text) = zone.operate(&["host", "down", "h1", "--force", "--timeout=1"]);
        // A slow broker may not even be reached in that time, and then nothing has been sent.
        assert_eq!(code, Some(if text.contains("may still happen") { 4 } else { 1 }), "{text}");
        code == Some(4) && text.contains("no worker of zone")
    });
    wait_until("the call to expire", || zone.unfinished_requests() == 0);

    let _second = zone.worker();
    assert_eq!(zone.fill(), ["h1"]);
    assert_mentions(&zone.operate(&["host", "down", "--help"]).1, &["must really be fenced"]);
}

/// Starts a simulated node, and waits until the zone has this many hosts up.
fn node(zone: &Zone, name: &str, up: usize) -> Process {
    let node = ready(Process::spawn(&mut zone.command(&["node", "--driver", "simulated", "--host", name])));
    wait_until("the host to report", || zone.says(0, "hosts").contains(&format!("{up} up")));
    node
}

#[test]
fn an_evacuation_says_what_goes_where_and_what_waits_and_may_be_repeated() {
    let (zone, _worker) = Zone::serving("");
    let (dead, spare, late) = (host("dead"), host("spare"), host("late"));
    let doomed = node(&zone, &dead, 1);
    let data = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&data, "#cloud-config\n").unwrap();
    zone.says(0, &format!("boot web --flavor m1.small --user-data {}", data.path().display()));
    zone.says(0, "boot db --flavor m1.small --priority 5 --group db --policy anti-affinity");
    let _spare = node(&zone, &spare, 2);
    zone.says(0, "boot replica --flavor m1.small --group db");
    let evacuate = |code, flags: &str| zone.says(code, &format!("host down {dead} --evacuate {flags}"));

    assert_mentions(&zone.says(3, &format!("host down {dead} --evacuate")), &["is alive"]);
    doomed.signal("KILL");
    let said = ["start from their images", "lack some launch arguments", "user_data", &spare, "waits: "];
    assert_mentions(&evacuate(4, "--dry-run"), &said);
    assert!(!zone.says(0, "list").contains("waiting"));
    assert_mentions(&evacuate(4, "--force"), &said);
    assert_mentions(&zone.says(0, "list"), &["place 1, priority 5, evacuated"]);

    let _late = node(&zone, &late, 2);
    wait_until("the other to start", || !zone.says(0, "list").contains("waiting"));
    let rows = evacuate(0, "--force --json");
    assert_mentions(&rows, &[&format!(r#""state":"built","host":"{late}""#), r#""missing":["user_data"]"#]);
}

#[test]
fn the_leader_fences_a_silent_host_and_then_evacuates_it() {
    let folder = tempfile::tempdir().unwrap();
    let (dead, spare) = (host("dead"), host("spare"));
    // The program fails until its folder exists.
    let marks = folder.path().join("fenced");
    let (zone, mut worker) = Zone::serving(&format!(
        "service_down_time = 8\nreport_interval = 1\n[fencing]\nsilent_time = 8\ncommand = ['touch', '{}/{{host}}']",
        marks.display()
    ));
    let doomed = node(&zone, &dead, 1);
    zone.says(0, "boot web --flavor m1.small");
    let _spare = node(&zone, &spare, 2);

    doomed.signal("KILL");
    worker.logged(&["a silent host is not evacuated", "the fence program failed"]);
    assert_mentions(&zone.says(0, "list"), &[&dead]);
    std::fs::create_dir(&marks).unwrap();
    wait_until("the evacuation", || zone.says(0, "list").contains(&spare));
    assert!(marks.join(&dead).exists());
    assert_mentions(&zone.says(0, "show web"), &["evacuating"]);
}
