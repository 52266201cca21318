//! A host that was declared down comes back to a tree.

use super::*;

/// Each with the zone and the name of its largest host, which is a child's or the root's own.
fn trees_with_a_host_to_lose() -> [(Tree, &'static str, &'static str); 2] {
    let in_child = Tree::new(&[("root", "", &[]), ("east", "root", &[8192]), ("west", "root", &[2048])]);
    let in_root = Tree::new(&[("root", "", &[8192]), ("west", "root", &[2048])]);
    [(in_child, "east", "east1"), (in_root, "root", "root1")]
}

/// The instances that a host is told it must not run.
fn superseded(tree: &mut Tree, zone: &str, host: &str) -> Vec<String> {
    tree.casts();
    tree.serve(zone, &admin("check_instances", json!({"host": host, "question": 1, "instances": ["a"]})));
    tree.casts()[host][0]["args"]["elsewhere"].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn a_host_that_returns_must_not_run_a_guest_that_another_zone_has_built_again() {
    for (mut tree, zone, host) in trees_with_a_host_to_lose() {
        assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), [host]);
        assert_eq!(
            tree.call(zone, &admin("host_down", json!({"host": host}))).unwrap()["lost"],
            json!(["a"])
        );
        assert_eq!(superseded(&mut tree, zone, host), [""; 0]);

        assert_eq!(hosts(&tree.ask(&with(run_instance(&["a"], 1024), "_unique_id", json!("2")))), ["west1"]);

        assert_eq!(superseded(&mut tree, zone, host), ["a"]);
    }
}

#[test]
fn no_host_that_an_instance_was_lost_with_may_run_it_once_another_zone_has_it() {
    let mut tree = Tree::new(&[("root", "", &[16384, 8192]), ("west", "root", &[2048])]);
    for host in ["root1", "root2", "west1"] {
        assert_eq!(hosts(&tree.ask(&with(run_instance(&["a"], 1024), "_unique_id", json!(host)))), [host]);
        if host != "west1" {
            tree.serve("root", &admin("host_down", json!({"host": host})));
        }
    }
    for host in ["root1", "root2"] {
        assert_eq!(superseded(&mut tree, "root", host), ["a"]);
    }
}

#[test]
fn an_evacuee_stays_in_its_zone_and_keeps_its_group_there_while_it_waits() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[8192]), ("west", "root", &[2048])]);
    let member = |id| in_group(run_instance(&[id], 1024), "affinity");
    assert_eq!(hosts(&tree.ask(&member("a"))), ["east1"]);
    tree.serve("east", &admin("host_down", json!({"host": "east1", "evacuate": true})));
    tree.wait(2);
    let found = tree.call("root", &admin("get", json!({"instance_uuid": "a"}))).unwrap();
    assert_eq!((&found["server"]["state"], &found["server"]["zone"]), (&json!("waiting"), &json!("east")));
    assert_eq!(tree.ask(&member("b"))["error"], "NoValidHost");

    tree.casts();
    tree.add_host("east", 4096);
    tree.wait(2);
    assert_eq!(tree.builds(), ["east2:a"]);
}

#[test]
fn a_delete_at_the_root_keeps_a_lost_instance_from_being_evacuated() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[8192, 2048])]);
    assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), ["east1"]);
    tree.serve("east", &admin("host_down", json!({"host": "east1"})));
    tree.call("root", &admin("delete", json!({"instance_uuid": "a"}))).unwrap();
    tree.serve("east", &admin("host_down", json!({"host": "east1", "evacuate": true})));
    tree.wait(2);
    assert_eq!(tree.claims(), 0);
}

#[test]
fn a_lost_member_keeps_its_group_in_its_zone_until_it_is_deleted() {
    for (mut tree, zone, host) in trees_with_a_host_to_lose() {
        let member = |id| in_group(run_instance(&[id], 1024), "affinity");
        assert_eq!(hosts(&tree.ask(&member("a"))), [host]);
        tree.serve(zone, &admin("host_down", json!({"host": host})));
        assert_eq!(tree.ask(&member("b"))["error"], "NoValidHost");

        tree.call("root", &admin("delete", json!({"instance_uuid": "a"}))).unwrap();
        tree.result();
        assert_eq!(hosts(&tree.ask(&member("c"))), ["west1"]);
    }
}

#[test]
fn a_lost_member_that_is_booted_again_takes_its_group_along() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[8192]), ("west", "root", &[2048])]);
    let boot = |number: u8| {
        with(in_group(run_instance(&["a"], 1024), "affinity"), "_unique_id", json!(number.to_string()))
    };
    assert_eq!(hosts(&tree.ask(&boot(1))), ["east1"]);
    tree.serve("east", &admin("host_down", json!({"host": "east1"})));
    assert_eq!(hosts(&tree.ask(&boot(2))), ["west1"]);

    tree.add_host("east", 4096);
    tree.serve("east", &admin("host_down", json!({"host": "east1", "evacuate": true})));
    tree.wait(2);
    assert_eq!(tree.claims(), 1);
}
