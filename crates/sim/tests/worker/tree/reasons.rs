use super::*;
use crate::reasons::{FULL, action_ended, sent_back};

fn with_leaf() -> Tree {
    Tree::new(&[("root", "", &[]), ("mid", "root", &[]), ("leaf", "mid", &[2048])])
}

#[test]
fn the_root_tells_why_a_build_failed_two_zones_below() {
    let mut tree = with_leaf();
    tree.ask(&with(run_instance(&["a"], 1024), "_context_is_admin", json!(true)));
    let cast = tree.casts().remove("leaf1").unwrap().remove(0);
    tree.serve("leaf", &sent_back(&cast));
    assert_says(&tree.result()["reason"], FULL);

    let shown = tree.call("root", &admin("show", json!({"id": "a"}))).unwrap();
    let [failed] = &shown["failed"].as_array().unwrap()[..] else { panic!("{shown}") };
    assert_eq!((&failed["host"], &failed["failure"]["message"]), (&json!("leaf1"), &json!(FULL)));
    let told = shown["history"].as_array().unwrap().iter().filter(|line| line["explanation"] == FULL);
    let mut told: Vec<_> = told.map(|line| (line["kind"].as_str().unwrap(), line["zone"].as_str())).collect();
    told.sort_unstable();
    assert_eq!(told, [("failed", Some("mid/leaf")), ("given_up", None)]);
}

#[test]
fn the_root_tells_of_a_failed_command_and_of_a_loss_below() {
    let mut tree = with_leaf();
    tree.ask(&run_instance(&["a"], 1024));
    let capabilities =
        json!({"memory_mb": 2048, "memory_mb_used": 0, "instances": ["a"], "confirms_commands": true});
    tree.report("leaf", "leaf1", capabilities);
    let position =
        tree.call("root", &admin("reboot", json!({"instance_uuid": "a"}))).unwrap()["position"].take();
    tree.serve("leaf", &action_ended("leaf1", &position, FULL));
    let get = admin("get", json!({"instance_uuid": "a", "include_failed": true}));
    let result = tree.call("root", &get).unwrap()["server"]["actions"][0].take();
    assert_eq!((&result["position"], &result["failure"]["message"]), (&position, &json!(FULL)));

    tree.serve("leaf", &admin("host_down", json!({"host": "leaf1"})));
    assert_eq!(tree.call("root", &get).unwrap()["server"]["state"], "lost");
    let shown = tree.call("root", &admin("show", json!({"id": "a"}))).unwrap();
    assert_eq!(shown["failed"][0]["zone_path"], json!(["mid", "leaf"]));
}
