use super::*;

const THREE_LEVELS: [Plot; 4] =
    [("root", "", &[]), ("mid", "root", &[]), ("leaf", "mid", &[4096]), ("side", "root", &[2048])];

#[test]
fn the_root_alone_tells_the_final_host_and_zone() {
    let mut tree = Tree::new(&THREE_LEVELS);
    let placed = json!([{"instance": "a", "host": "leaf1", "zone": "leaf", "zone_path": ["mid", "leaf"]}]);
    assert_eq!(tree.ask(&run_instance(&["a"], 4096))["placements"], placed);
    assert_eq!(tree.builds(), ["leaf1:a"]);
    assert!(["mid", "leaf"].iter().all(|zone| tree.take(zone, &Mailbox::Results { listener: 0 }).is_empty()));
}

#[test]
fn a_call_gets_its_reply_from_the_root() {
    let mut tree = Tree::new(&THREE_LEVELS);
    assert_eq!(hosts(&tree.call("root", &run_instance(&["a"], 4096)).unwrap()), ["leaf1"]);
    assert_eq!(tree.call("root", &run_instance(&["b"], 4096)).unwrap_err()["class"], "NoValidHost");
}

#[test]
fn the_context_and_launch_arguments_reach_the_host_but_no_zone_that_is_only_asked() {
    let mut tree = Tree::new(&THREE_LEVELS);
    let mut request = in_spec(
        run_instance(&["a", "b", "c"], 2048),
        "instance_properties",
        json!({"user_data": "secret-3"}),
    );
    (request["_context_auth_token"], request["args"]["admin_password"]) =
        (json!("secret-1"), json!("secret-2"));
    tree.ask(&request);
    let mut indices = Vec::new();
    for cast in tree.casts().into_values().flatten() {
        let (args, instance) = (&cast["args"], &cast["args"]["instance"]);
        let secrets = [&cast["_context_auth_token"], &args["admin_password"], &instance["user_data"]];
        assert_eq!(secrets, ["secret-1", "secret-2", "secret-3"]);
        indices.push(format!("{}{}", instance["uuid"].as_str().unwrap(), instance["launch_index"]));
    }
    indices.sort();
    assert_eq!(indices, ["a0", "b1", "c2"]);
    let questions =
        tree.carried.iter().filter(|(_, message)| matches!(message.kind, LinkKind::Question { .. }));
    let journals = tree.zones.iter().flat_map(|zone| zone.broker.journal()).map(|entry| &entry.body);
    for body in questions.map(|(_, message)| &message.body).chain(journals) {
        assert!(!String::from_utf8_lossy(body).contains("secret"));
    }
}

#[test]
fn a_full_zone_never_looks_as_good_as_an_empty_one() {
    let mut tree = Tree::new(&[("root", "", &[]), ("full", "root", &[8192]), ("empty", "root", &[8192])]);
    tree.serve("full", &run_instance(&["old"], 6144));
    assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), ["empty1"]);
}

#[test]
fn a_burst_spreads_over_zones_as_it_would_over_one_zones_hosts() {
    let flat = || Tree::new(&[("root", "", &[8192, 4096, 6144])]);
    let zones = || Tree::new(&[("root", "", &[4096]), ("east", "root", &[8192]), ("west", "root", &[6144])]);
    let burst = |tree: &mut Tree| {
        (0..9).for_each(|number| tree.send("root", &run_instance(&[&format!("vm{number}")], 1024)));
        tree.carried.clear();
        tree.settle();
        tree.casts().values().map(Vec::len).collect::<Vec<_>>()
    };
    // Builds under way even it out, though not alike: a zone scales by its candidates, and a tree cannot.
    assert_eq!([burst(&mut flat()), burst(&mut zones())], [[4, 2, 3], [3, 3, 3]]);

    let mut tree = zones().weighing_memory_alone();
    assert_eq!(burst(&mut flat().weighing_memory_alone()), [5, 1, 3], "each is left with 3 GB");
    assert_eq!(burst(&mut tree), [5, 1, 3]);
    let questions =
        tree.carried.iter().filter(|(_, message)| matches!(message.kind, LinkKind::Question { .. }));
    assert_eq!(questions.count(), 2, "one to each child");
}

#[test]
fn a_larger_offset_or_scale_makes_a_child_less_wanted() {
    for (offset, scale, expected) in [(0.0, 1.0, "big1"), (1.0, 1.0, "small1"), (0.0, 2.0, "small1")] {
        let mut tree = Tree::new(&[("root", "", &[]), ("big", "root", &[8192]), ("small", "root", &[2048])]);
        tree.configure("root", |config| {
            (config.children[0].weight_offset, config.children[0].weight_scale) = (offset, scale)
        });
        assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), [expected]);
    }
}

#[test]
fn only_the_likeliest_children_are_asked_until_they_fall_short() {
    let mut tree = Tree::new(&[
        ("root", "", &[]),
        ("a", "root", &[1024]),
        ("b", "root", &[4096]),
        ("c", "root", &[8192]),
    ]);
    tree.configure("root", |config| config.asked_first = 1);
    let asked_for = |tree: &mut Tree, instance, memory_mb| {
        tree.carried.clear();
        let result = tree.ask(&run_instance(&[instance], memory_mb));
        let questions =
            tree.carried.iter().filter(|(_, message)| matches!(message.kind, LinkKind::Question { .. }));
        (questions.map(|(zone, _)| &**zone).collect::<String>(), hosts(&result).concat())
    };
    assert_eq!(asked_for(&mut tree, "x", 8192), ("c".into(), "c1".into()));
    // No summary has told of either change yet.
    tree.add_host("a", 16384);
    assert_eq!(asked_for(&mut tree, "y", 8192), ("cabc".into(), "a2".into()));
    tree.wait(1);
    assert_eq!(asked_for(&mut tree, "z", 8192), ("a".into(), "a2".into()));
}

#[test]
fn a_refusal_gives_each_zones_reason() {
    let reason = "zone mid: [zone leaf: [1 host: 1 short of RAM (wanted 8192 MB, most free 4096)]]; \
                  zone side: [1 host: 1 short of RAM (wanted 8192 MB, most free 2048)]";
    assert_eq!(Tree::new(&THREE_LEVELS).ask(&run_instance(&["a"], 8192))["reason"], reason);
}

#[test]
fn a_stale_offer_is_planned_again_elsewhere_and_costs_no_attempt() {
    let mut tree = Tree::new(&THREE_LEVELS);
    tree.serve_up_to("leaf", &run_instance(&["a"], 2048));
    tree.serve("leaf", &run_instance(&["rival"], 4096));
    tree.free_slow_link();
    assert_eq!(hosts(&tree.result()), ["side1"]);
    assert_eq!(tree.casts()["side1"][0]["args"]["filter_properties"]["retry"]["num_attempts"], 1);
}

#[test]
fn another_request_for_an_instance_goes_to_the_zone_that_has_it() {
    let mut tree = Tree::new(&THREE_LEVELS);
    let request = run_instance(&["a"], 2048);
    tree.ask(&request);
    tree.add_host("side", 65536);
    assert_eq!(hosts(&tree.ask(&request)), ["leaf1"]);
    assert_eq!(tree.ask(&run_instance(&["a"], 1024))["error"], "InstanceExists");
    assert_eq!(hosts(&tree.ask(&with(request, "_unique_id", json!("2")))), ["leaf1"]);
    assert_eq!(tree.builds(), ["leaf1:a"]);
}

#[test]
fn a_server_group_stays_in_one_zone_until_it_has_no_member() {
    let mut tree =
        Tree::new(&[("root", "", &[]), ("east", "root", &[8192, 4096]), ("west", "root", &[6144])]);
    let member = |instance| in_group(run_instance(&[instance], 1024), "anti-affinity");
    ["a", "b", "c"].into_iter().for_each(|instance| tree.send("root", &member(instance)));
    tree.settle();
    assert_eq!(tree.builds(), ["east1:a", "east2:b"]);
    assert_says(&tree.results().pop().unwrap()["reason"], "a server group stays within one zone");

    for instance in ["a", "b"] {
        tree.send("east", &release(instance));
    }
    tree.add_host("west", 65536);
    assert_eq!(hosts(&tree.ask(&member("d"))), ["west2"]);
}

#[test]
fn a_worker_that_is_behind_its_journal_does_not_say_that_a_group_has_left() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[8192]), ("west", "root", &[6144])]);
    let member = |instance| in_group(run_instance(&[instance], 1024), "affinity");
    let (behind, session) = tree.zone("east").worker.take().unwrap();
    tree.zone("east").broker.apply(session, Command::StopConsuming).unwrap();
    tree.start("east");
    assert_eq!(hosts(&tree.ask(&member("a"))), ["east1"]);
    tree.kill("east");
    tree.zone("east").broker.apply(session, Command::Consume).unwrap();
    (tree.zone("east").worker, tree.slow_journal) = (Some((behind, session)), Some("east"));
    assert_eq!(tree.claims(), 0, "the worker has not read of the first member");

    tree.add_host("west", 65536);
    tree.serve("root", &member("b"));
    tree.slow_journal = None;
    tree.settle();
    assert_eq!(tree.builds(), ["east1:a", "east1:b"]);
}

#[test]
fn a_group_that_is_too_large_for_any_one_zone_is_refused() {
    let mut tree =
        Tree::new(&[("root", "", &[4096]), ("east", "root", &[4096]), ("west", "root", &[4096, 4096])]);
    let batch = |instances| in_group(run_instance(instances, 1024), "anti-affinity");
    assert_eq!(tree.ask(&batch(&["a", "b", "c"]))["error"], "NoValidHost");
    tree.ask(&batch(&["a", "b"]));
    assert_eq!(tree.casts().into_keys().collect::<Vec<_>>(), ["west1", "west2"]);
}

/// Has the host of the one cast that is out send it back, and returns that host.
fn fail_build(tree: &mut Tree) -> Option<String> {
    let (host, casts) = tree.casts().pop_first()?;
    let args = &casts[0]["args"];
    let args = json!({"request_spec": args["request_spec"], "filter_properties": args["filter_properties"]});
    tree.serve(host.trim_end_matches(char::is_numeric), &json!({"method": "run_instance", "args": args}));
    Some(host)
}

#[test]
fn a_failed_build_is_tried_in_its_zone_then_in_others_and_stops_at_the_limit() {
    let plots: [Plot; 4] = [
        ("root", "", &[]),
        ("mid", "root", &[]),
        ("leaf", "mid", &[9000, 3000]),
        ("side", "root", &[8000, 7000]),
    ];
    let mut tree = Tree::new(&plots);
    tree.ask(&run_instance(&["a"], 1024));
    let tried: Vec<String> = std::iter::from_fn(|| fail_build(&mut tree)).collect();
    assert_eq!(tried, ["leaf1", "leaf2", "side1"]);
    let results = tree.results();
    assert_eq!(results.iter().map(hosts).collect::<Vec<_>>(), [vec!["leaf2"], vec!["side1"], vec![]]);
    assert_says(&results[2]["reason"], "no attempt is left");
    assert_eq!(tree.claims(), 0);
}

#[test]
fn a_cast_that_comes_back_in_one_zone_is_an_attempt_in_the_next() {
    let mut tree = Tree::new(&THREE_LEVELS);
    tree.zone("leaf").broker.delete(&mailbox("leaf1"));
    assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), ["side1"]);
    assert_eq!(tree.casts()["side1"][0]["args"]["filter_properties"]["retry"]["num_attempts"], 2);
}

#[test]
fn a_cycle_is_named_and_fails_nothing_that_fits() {
    let mut tree = Tree::new(&THREE_LEVELS);
    tree.link("leaf", "root");
    tree.wait(2);
    assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 4096))), ["leaf1"]);
    assert_says(&tree.ask(&run_instance(&["b"], 4096))["reason"], "the zones form a cycle: `root`");
}

#[test]
fn a_zone_past_the_hop_limit_takes_nothing() {
    let mut tree = Tree::new(&THREE_LEVELS);
    tree.configure("leaf", |config| config.max_hops = 1);
    assert_says(&tree.ask(&run_instance(&["a"], 4096))["reason"], "zone `leaf` is more than 1 hops down");
}

#[test]
fn a_cast_that_comes_back_in_the_root_is_an_attempt_in_its_child() {
    let mut tree = Tree::new(&[("root", "", &[8192]), ("east", "root", &[2048])]);
    tree.zone("root").broker.delete(&mailbox("root1"));
    assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), ["east1"]);
    assert_eq!(tree.casts()["east1"][0]["args"]["filter_properties"]["retry"]["num_attempts"], 2);
}

#[test]
fn a_zone_that_always_offers_room_and_hands_back_is_given_up_once_for_the_whole_tree() {
    let mut tree = Tree::new(&[("root", "", &[]), ("mid", "root", &[]), ("leaf", "mid", &[1024])]);
    tree.serve_up_to("leaf", &run_instance(&["a"], 1024));
    let mut orders = 0;
    while let Some((to, order)) = tree.held_back.pop().filter(|_| orders < 100) {
        orders += 1;
        // The host is enabled again before `mid` can act on the answer.
        tree.slow_journal = Some("mid");
        tree.serve("leaf", &admin("disable_hosts", json!({"hosts": ["leaf1"], "reason": "flapping"})));
        tree.zones[to].broker.receive(order);
        tree.settle();
        tree.serve("leaf", &admin("enable_hosts", json!({"hosts": ["leaf1"]})));
        tree.slow_journal = None;
        tree.settle();
    }
    assert_eq!((orders, &tree.result()["error"]), (32, &json!("NoValidHost")));
}

#[test]
fn an_attempt_still_counts_after_a_child_has_handed_the_instance_back() {
    let mut tree = Tree::new(&[("root", "", &[8192]), ("east", "root", &[1024])]);
    tree.zone("root").broker.delete(&mailbox("root1"));
    tree.serve_up_to("east", &run_instance(&["a"], 1024));
    assert_eq!(tree.held_back.len(), 1);
    tree.serve("east", &run_instance(&["rival"], 1024));
    tree.add_host("root", 2048);
    tree.free_slow_link();
    assert_eq!(tree.casts()["root2"][0]["args"]["filter_properties"]["retry"]["num_attempts"], 2);
}
