//! Policies and strict requests, where each zone has rules of its own.

use super::*;

#[test]
fn the_zone_that_has_a_group_keeps_its_policy_for_the_tree() {
    let mut tree = Tree::new(&[
        ("root", "", &[]),
        ("mid", "root", &[]),
        ("leaf", "mid", &[8192, 4096]),
        ("side", "root", &[1024]),
    ]);
    tree.ask(&in_group(run_instance(&["a"], 2048), "anti-affinity"));
    let result = tree.ask(&in_group(run_instance(&["b"], 512), "affinity"));
    assert_eq!(result["error"], "InvalidRequest");
    assert_says(&result["reason"], "has the policy anti-affinity");
    assert_eq!(hosts(&tree.ask(&in_group(run_instance(&["c"], 512), "anti-affinity"))), ["leaf2"]);
}

#[test]
fn a_strict_request_goes_only_to_a_zone_that_obeys_it() {
    let mut tree = Tree::new(&[("root", "", &[9000]), ("east", "root", &[8192]), ("west", "root", &[1024])]);
    let properties = json!({"zonecast_strict": true, "scheduler_hints": {"query": ["=", 1, 1]}});
    let strict = |instance| filtered(run_instance(&[instance], 1024), properties.clone());
    let result = tree.ask(&strict("a"));
    assert_eq!(result["error"], "InvalidRequest");
    assert_says(&result["reason"], "JsonFilter is not enabled");

    let mut settings = Settings::default();
    settings.filter_scheduler.enabled_filters.push("JsonFilter".into());
    let (worker, _) = tree.zone("west").worker.as_mut().unwrap();
    worker.set_policy(Policy::new(&settings, &Registry::default()).unwrap());
    assert_eq!(hosts(&tree.ask(&strict("b"))), ["west1"]);
    assert_eq!(tree.ask(&strict("c"))["error"], "NoValidHost");
}
