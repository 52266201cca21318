//! Commands, moves and releases for an instance that is two levels down.

use super::*;
use crate::commands::{by, command};

/// The project `ours` has the instance `a` on `leaf1`.
fn tree_with_a() -> Tree {
    let mut tree = Tree::new(&[
        ("root", "", &[]),
        ("mid", "root", &[]),
        ("leaf", "mid", &[8192, 4096]),
        ("other", "root", &[512]),
    ]);
    tree.ask(&by("ours", run_instance(&["a"], 1024)));
    assert_eq!(tree.builds(), ["leaf1:a"]);
    tree
}

/// Takes the casts, as `host:method`.
fn methods(tree: &mut Tree) -> Vec<String> {
    let casts = tree.casts();
    let casts = casts.iter().flat_map(|(host, casts)| casts.iter().map(move |cast| (host, cast)));
    casts.map(|(host, cast)| format!("{host}:{}", cast["method"].as_str().unwrap())).collect()
}

#[test]
fn a_delete_finds_its_host_and_is_answered_alike_once_the_instance_is_gone() {
    let mut tree = tree_with_a();
    let delete = with(by("ours", command("delete", "a")), "_unique_id", json!("once"));
    let reply = Ok(json!({"host": "leaf1", "zone": "leaf"}));
    assert_eq!(tree.call("root", &delete), reply);
    let placement = json!({"instance": "a", "host": "leaf1", "zone": "leaf", "zone_path": ["mid", "leaf"]});
    assert_eq!(tree.result()["placements"], json!([placement]));
    let cast = tree.casts().remove("leaf1").unwrap().remove(0);
    assert_eq!([&cast["method"], &cast["_context_project_id"]], ["terminate_instance", "ours"]);

    let args = json!({"instance_uuid": "a", "host": "leaf1", "position": cast["zonecast"]["position"]});
    tree.serve("leaf", &json!({"method": "instance_deleted", "args": args}));
    assert_eq!((tree.claims(), tree.call("root", &delete), tree.casts().len()), (0, reply, 0));
    tree.results();
    assert_eq!(tree.ask(&command("delete", "a"))["error"], "InstanceNotFound");
}

#[test]
fn a_move_stays_in_the_instances_zone_and_a_delete_follows_it_to_both_ends() {
    let mut tree = tree_with_a();
    let placed = tree.ask(&by("ours", command("prep_resize", "a")))["placements"][0].take();
    assert_eq!([&placed["host"], &placed["zone"]], ["leaf2", "leaf"]);
    tree.ask(&command("delete", "a"));
    assert_eq!(
        methods(&mut tree),
        ["leaf1:terminate_instance", "leaf2:prep_resize", "leaf2:terminate_instance"]
    );
}

#[test]
fn the_callers_project_is_checked_where_the_instance_is() {
    let mut tree = tree_with_a();
    for method in ["delete", "start_instance", "prep_resize", "release_instance"] {
        for instance in ["a", "unknown"] {
            let failure = tree.call("root", &by("theirs", command(method, instance))).unwrap_err();
            assert_eq!([&failure["class"], &tree.result()["error"]], ["InstanceNotFound"; 2], "{method}");
        }
    }
    assert_eq!((tree.claims(), tree.casts().len()), (1, 0));
}

#[test]
fn a_command_waits_for_the_silent_child_that_has_the_instance_and_is_never_called_not_found() {
    let mut tree = tree_with_a();
    tree.kill("leaf");
    tree.wait(10);
    let failure = tree.call("root", &command("delete", "unknown")).unwrap_err();
    assert_eq!((&failure["class"], tree.rejections("root").len()), (&json!("ZoneUnavailable"), 1));

    tree.send("root", &command("delete", "a"));
    tree.wait(5);
    assert!(tree.results().is_empty());
    tree.start("leaf");
    tree.wait(1);
    assert_eq!(hosts(&tree.result()), ["leaf1"]);
    assert_eq!(methods(&mut tree), ["leaf1:terminate_instance"]);
}

#[test]
fn an_instance_whose_room_is_only_held_cannot_be_deleted_yet() {
    let mut tree = Tree::new(&[("root", "", &[1024]), ("leaf", "root", &[1024])]);
    tree.serve_up_to("leaf", &by("ours", run_instance(&["a", "b"], 1024)));
    let held = tree.ledger("root").hosts()[0].guests()[0].id.clone();
    assert_eq!(tree.ask(&command("delete", &held))["error"], "InstanceNotReady");
    tree.free_slow_link();
    assert_eq!(methods(&mut tree), ["leaf1:run_instance", "root1:run_instance"]);
}

#[test]
fn a_copy_gets_the_first_result_though_its_instance_has_since_appeared_in_a_child() {
    for method in ["prep_resize", "delete", "release_instance"] {
        let mut tree = Tree::new(&[("root", "", &[]), ("leaf", "root", &[8192, 4096])]);
        let early = with(by("ours", command(method, "a")), "_unique_id", json!("once"));
        let first = tree.ask(&early);
        assert_eq!(first["error"], "InstanceNotFound");
        tree.ask(&by("ours", run_instance(&["a"], 1024)));
        assert_eq!(tree.ask(&early), first, "{method}");
        assert_eq!((methods(&mut tree), tree.claims()), (vec!["leaf1:run_instance".into()], 1));
    }
}

#[test]
fn a_copy_follows_the_first_to_its_child_though_the_instance_is_now_elsewhere() {
    let mut tree = tree_with_a();
    let delete = with(by("ours", command("delete", "a")), "_unique_id", json!("once"));
    let first = tree.ask(&delete);
    tree.serve("leaf", &admin("host_down", json!({"host": "leaf1"})));
    tree.serve("other", &by("ours", run_instance(&["a"], 512)));
    assert_eq!(methods(&mut tree), ["leaf1:terminate_instance", "other1:run_instance"]);

    assert_eq!(tree.ask(&delete), first);
    assert!(!tree.casts().contains_key("other1"));
}

#[test]
fn a_relay_without_an_id_acts_once_however_its_copies_come_and_anew_when_it_is_sent_anew() {
    let mut tree = tree_with_a();
    let reboot = by("ours", command("reboot", "a"));
    tree.carried.clear();
    tree.ask(&reboot);
    let first = tree.casts().remove("leaf1").unwrap();
    let is_relay = |(zone, it): &&(Name, LinkMessage)| **zone == *"mid" && it.kind == LinkKind::Order;
    let (_, copy) = tree.carried.iter().find(is_relay).unwrap().clone();
    tree.zone("mid").broker.receive(copy);
    tree.settle();
    assert_eq!(tree.casts()["leaf1"], first);

    tree.serve("root", &reboot);
    assert_ne!(tree.casts()["leaf1"][0]["_unique_id"], first[0]["_unique_id"]);
}
