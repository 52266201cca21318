//! A request's instances stay spread when some of them are placed later than the rest.

use super::*;

/// Each host of the zone is a rack.
fn racked(plots: &[Plot], zone: &str) -> Tree {
    let mut tree = Tree::new(plots);
    let rack = |host: &Name| json!({"name": host, "hosts": [host], "metadata": {"rack": host}});
    let aggregates: Vec<Value> = tree.zone(zone).hosts.iter().map(rack).collect();
    let settings: Settings = serde_json::from_value(json!({"aggregates": aggregates})).unwrap();
    let policy = Policy::new(&settings, &Registry::default()).unwrap();
    tree.zones.iter_mut().flat_map(|zone| &mut zone.worker).for_each(|(it, _)| it.set_policy(policy.clone()));
    tree
}

fn spread(instances: &[&str]) -> Value {
    let hints = json!({"scheduler_hints": {"spread_by": "rack", "spread_max": "1"}});
    in_spec(filtered(run_instance(instances, 1024), hints), "min_count", json!(1))
}

const THREE_RACKS: [Plot; 1] = [("root", "", &[65536, 32768, 2048])];

#[test]
fn a_cast_that_comes_back_keeps_away_from_the_rest_of_its_request() {
    let mut tree = racked(&THREE_RACKS, "root");
    tree.zone("root").broker.delete(&mailbox("root2"));
    assert_eq!(hosts(&tree.ask(&spread(&["a", "b"]))), ["root1", "root3"]);
    assert_eq!(tree.casts()["root3"][0]["args"]["filter_properties"]["retry"]["num_attempts"], 2);
}

#[test]
fn a_reschedule_keeps_away_from_the_rest_of_its_request_though_its_claim_has_ended() {
    let mut tree = racked(&THREE_RACKS, "root");
    assert_eq!(hosts(&tree.ask(&spread(&["a", "b"]))), ["root1", "root2"]);
    let args = tree.casts()["root2"][0]["args"].clone();
    tree.serve("root", &release("b"));
    assert_eq!(hosts(&tree.ask(&call("run_instance", args))), ["root3"]);
}

#[test]
fn a_child_that_is_offered_a_second_share_counts_the_first() {
    let mut tree = racked(&[("root", "", &[]), ("east", "root", &[65536, 32768])], "east");
    let result = tree.ask(&spread(&["a", "b", "c"]));
    assert_eq!((hosts(&result), &result["unplaced"]), (vec!["east1", "east2"], &json!(["c"])));
    // It does not offer what it would only hand back.
    assert_eq!(tree.carried.iter().filter(|(_, message)| message.kind == LinkKind::Order).count(), 1);
}
