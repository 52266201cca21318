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

fn three_deep() -> Tree {
    let mut tree = Tree::new(&[("root", "", &[]), ("mid", "root", &[]), ("leaf", "mid", &[4096, 1024])]);
    let named =
        in_spec(run_instance(&["0a1b2c3d"], 2048), "instance_properties", json!({"display_name": "Web"}));
    tree.ask(&with(named, "_context_request_id", json!("req-1")));
    tree
}

#[test]
fn a_root_has_the_problems_and_the_totals_of_every_depth_and_only_an_admin_reads_the_problems() {
    let mut tree = three_deep();
    let status = |tree: &mut Tree| tree.call("root", &admin("status", json!({}))).unwrap();
    let healthy = status(&mut tree);
    assert_eq!(
        json!([healthy["problems"], healthy["tree"]["hosts"]["up"], healthy["tree"]["instances"]]),
        json!([[], 2, 1])
    );

    tree.report(
        "leaf",
        "leaf1",
        json!({"memory_mb": 4096, "memory_mb_used": 0, "driver_error": "no socket"}),
    );
    let problem = &status(&mut tree)["problems"][0];
    assert_eq!(json!([problem["kind"], problem["zone_path"]]), json!(["drivers_failing", ["mid", "leaf"]]));
    let survey = tree.call("root", &json!({"method": "zone_tree", "_context_project_id": "p"})).unwrap();
    assert!(!survey.to_string().contains("no socket"));

    tree.kill("leaf");
    tree.wait(10);
    let problem = &status(&mut tree)["problems"][0];
    assert_eq!(json!([problem["kind"], problem["zone_path"]]), json!(["child_down", ["mid"]]));
}

#[test]
fn a_search_finds_instances_requests_and_hosts_at_any_depth_with_the_exact_first() {
    let mut tree = three_deep();
    let mut find = |text: &str| -> Vec<String> {
        let found = tree.call("root", &admin("inquire", json!({"about": "matches", "text": text}))).unwrap();
        let brief = |it: &Value| format!("{} {} {}", it["kind"], it["id"], it["zone_path"]).replace('"', "");
        found["matches"].as_array().unwrap().iter().map(brief).collect()
    };
    for text in ["web", "WE", "0a1b", "0a1b2c3d"] {
        assert_eq!(find(text), ["instance 0a1b2c3d [mid,leaf]"], "{text}");
    }
    assert_eq!(find("req-1"), ["request req-1 []"]);
    assert_eq!(find("leaf2"), ["host leaf2 [mid,leaf]"]);
    assert_eq!((find("leaf").len(), find("0a").len(), find("1b2c").len()), (2, 0, 0));
}

#[test]
fn a_placement_below_has_its_name_and_its_whole_path_in_the_roots_history() {
    let shown = three_deep().call("root", &admin("show", json!({"id": "Web"}))).unwrap();
    assert_eq!(shown["why"]["passed"], 1);
    let lines = shown["history"].as_array().unwrap();
    let is_it = |it: &Value| {
        json!([it["kind"], it["name"], it["zone"], it["host"]])
            == json!(["placed_in_child", "Web", "mid/leaf", "leaf1"])
    };
    assert!(lines.iter().any(is_it), "{lines:?}");
}

#[test]
fn each_instance_of_a_boot_that_spans_zones_keeps_why_it_is_there() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[1024]), ("west", "root", &[1024])]);
    assert_eq!(hosts(&tree.ask(&run_instance(&["a", "b"], 1024))).len(), 2);
    for id in ["a", "b"] {
        assert_eq!(tree.call("root", &admin("show", json!({"id": id}))).unwrap()["why"]["passed"], 1);
    }
}

#[test]
fn many_hosts_that_match_hide_no_instance() {
    let mut tree = Tree::new(&[("gpu", "", &[1024; 25])]);
    tree.ask(&in_spec(
        run_instance(&["a"], 512),
        "instance_properties",
        json!({"display_name": "gpu-train"}),
    ));
    let found = tree.call("gpu", &admin("inquire", json!({"about": "matches", "text": "gpu"}))).unwrap();
    assert_eq!(json!([found["total"], found["matches"][20]["name"]]), json!([26, "gpu-train"]));
}
