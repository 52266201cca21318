//! `zonecast list` and `zonecast zones` show a parent and its children as they are.

use serde_json::{Value, json};

use crate::harness::{Zone, boot, report, unique_id};

/// More than one page.
const STRANGERS: usize = 1100;

/// A table's rows, with single spaces between their cells.
fn rows(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn an_operator_sees_the_whole_tree_and_is_told_when_part_of_it_is_missing() {
    let key = format!("build_plan_encryption_key = '{}'", unique_id().repeat(2));
    let child = Zone::with_settings(&key);
    let parent = Zone::with_settings(&format!("zone_name = 'world'\n{key}\n{}", child.as_child("east")));
    let (child_worker, _parent_worker) = (child.worker(), parent.worker());
    let strangers: Vec<_> = (0..STRANGERS).map(|number| format!("old-{number:04}")).collect();
    parent.report([report("full", STRANGERS).running(&strangers)]);
    child.report([report("kvm-1", 4)]);
    let properties = json!({"reservation_id": "r-1", "project_id": "shop", "display_name": "web"});
    let request = boot(&["vm-1", "vm-2"]).spec("instance_properties", properties).flavor("name", "small");
    parent.cast([&request]);
    let _casts = [child.observed(), child.observed()];
    let running = json!([{"uuid": "vm-1", "state": "active", "fixed_ips": ["10.0.0.7"]}]);
    child.report([report("kvm-1", 4).capability("instances", running)]);
    let shown = |arguments: &[&str]| {
        let (code, text) = parent.operate(arguments);
        assert_eq!(code, Some(0), "{text}");
        rows(&text)
    };

    assert_eq!(
        shown(&["list", "--reservation-id", "r-1"]),
        [
            "instance name state zone host project flavor addresses reservation",
            "vm-1 web active east kvm-1 shop small 10.0.0.7 r-1",
            "vm-2 web scheduled east kvm-1 shop small - r-1",
        ]
    );
    let lines = shown(&["list", "--recurse-zones", "--json"]);
    let ids = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()["id"].take());
    assert_eq!(ids.collect::<Vec<_>>(), [strangers, vec!["vm-1".into(), "vm-2".into()]].concat());
    assert!(shown(&["list", "--fixed-ip", "10.0.0.7"])[0].starts_with("No instance was found in this zone"));
    assert_eq!(shown(&["list", "--fixed-ip", "10.0.0.7", "--recurse-zones"]).len(), 2);
    let tree = shown(&["zones"]);
    assert!(tree[1].starts_with("world up 1 0 ") && tree[2].starts_with("└─ east up 1 2048 "), "{tree:?}");

    drop(child_worker);

    let (code, text) = parent.operate(&["list", "--recurse-zones", "--project", "shop"]);
    assert!(
        code == Some(1) && text.starts_with("error: the list is partial") && text.contains("east: "),
        "{text}"
    );
    assert!(shown(&["zones"])[2].starts_with("└─ east offline"));
}
