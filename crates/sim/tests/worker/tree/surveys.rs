use super::*;

#[test]
fn the_roll_up_has_only_converted_numbers_of_enabled_hosts() {
    let mut tree = Tree::new(&[("root", "", &[2048])]);
    let xen = json!({"host_memory_total": 16_i64 << 30, "host_memory_free": 12_i64 << 30, "host_name": "x"});
    tree.report("root", "xen", xen);
    tree.report("root", "off", json!({"memory_mb": 64, "memory_mb_used": 0, "enabled": false}));
    let expected = json!({
        "compute_memory_mb": [2048, 16384], "compute_memory_mb_used": [0, 4096],
        "compute_host_memory_free": [2_i64 << 30, 12_i64 << 30],
    });
    assert_eq!(tree.call("root", &json!({"method": "get_zone_capabilities"})), Ok(expected));
}

#[test]
fn a_survey_reaches_every_depth_and_names_a_dead_child_and_a_cycle() {
    let mut tree = Tree::new(&[
        ("root", "", &[]),
        ("mid", "root", &[2048]),
        ("leaf", "mid", &[512, 512]),
        ("dead", "root", &[]),
    ]);
    tree.link("leaf", "root");
    tree.kill("dead");
    tree.wait(10);
    let root = tree.call("root", &json!({"method": "zone_tree"})).unwrap();
    let leaf = &root["children"][0]["zone"]["children"][0]["zone"];
    assert_eq!((&leaf["hosts"], &leaf["children"][0]["health"]), (&json!(2), &json!("cycle")));
    assert_eq!(root["children"][1]["health"], "offline");

    let list = tree.call("root", &json!({"method": "get_zone_list"})).unwrap();
    assert_says(&list[0]["capabilities"], "compute_memory_mb=2048,2048");
    assert_eq!(
        list[1],
        json!({"id": 2, "name": "dead", "api_url": null, "is_active": false, "capabilities": null})
    );
}

#[test]
fn an_instance_is_found_below_for_its_own_project_and_a_command_follows_it() {
    let mut tree = Tree::new(&[("root", "", &[]), ("mid", "root", &[]), ("leaf", "mid", &[4096])]);
    tree.ask(&with(run_instance(&["a"], 1024), "_context_project_id", json!("ours")));
    tree.casts();
    let about = |method, id, project| json!({"method": method, "args": {"instance_id": id}, "_context_project_id": project});
    assert_eq!(tree.call("root", &about("get", "a", "ours")).unwrap()["server"]["zone"], "leaf");
    assert_eq!(tree.call("root", &about("get", "a", "theirs")).unwrap_err()["class"], "InstanceNotFound");
    assert_eq!(
        tree.call("root", &about("start_instance", "b", "ours")).unwrap_err()["class"],
        "InstanceNotFound"
    );
    tree.call("root", &about("start_instance", "a", "ours")).unwrap();
    assert_eq!(tree.casts()["leaf1"][0]["method"], "start_instance");
    tree.call("root", &about("release_instance", "a", "ours")).unwrap();
    assert_eq!(tree.claims(), 0);

    tree.kill("mid");
    tree.wait(10);
    assert_says(
        &tree.call("root", &about("start_instance", "b", "ours")).unwrap_err()["message"],
        "answer: mid",
    );
}
