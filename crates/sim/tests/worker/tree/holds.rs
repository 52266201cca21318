use super::*;

const FIVE_SLOTS: [Plot; 4] =
    [("root", "", &[1024]), ("mid", "root", &[1024]), ("leaf", "mid", &[1024]), ("side", "root", &[2048])];
const FIVE: [&str; 5] = ["a", "b", "c", "d", "e"];
const SIX: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// Starts a request for all five slots, and has a rival take one of them before its order arrives.
fn lose_a_slot(request: &Value, meanwhile: impl FnOnce(&mut Tree)) -> Tree {
    let mut tree = Tree::new(&FIVE_SLOTS);
    tree.serve_up_to("leaf", request);
    assert_eq!((tree.claims(), tree.builds().len()), (4, 0), "the others are held, and not cast");
    tree.send("leaf", &run_instance(&["rival"], 1024));
    meanwhile(&mut tree);
    tree.settle();
    assert_eq!(tree.builds(), ["leaf1:rival"]);
    tree.free_slow_link();
    tree
}

#[test]
fn one_request_spans_zones_at_every_depth() {
    let mut tree = Tree::new(&FIVE_SLOTS);
    let result = tree.ask(&run_instance(&FIVE, 1024));
    let mut told: Vec<String> =
        hosts(&result).iter().zip(FIVE).map(|(host, id)| format!("{host}:{id}")).collect();
    told.sort();
    assert_eq!((told.len(), tree.builds()), (5, told));
}

#[test]
fn too_many_for_the_tree_claim_nothing() {
    let mut tree = Tree::new(&FIVE_SLOTS);
    let result = tree.ask(&run_instance(&SIX, 1024));
    assert_says(&result["reason"], "only 5 of 6 instances fit in the tree");
    assert_eq!((hosts(&result).len(), tree.claims()), (0, 0));
}

#[test]
fn a_short_plan_builds_what_fits_if_that_is_the_minimum() {
    for min_count in [1, 5] {
        let mut tree = Tree::new(&FIVE_SLOTS);
        let result = tree.ask(&in_spec(run_instance(&SIX, 1024), "min_count", json!(min_count)));
        assert_eq!(
            (&result["error"], &result["unplaced"], tree.builds().len()),
            (&json!(null), &json!(["f"]), 5)
        );
    }
}

#[test]
fn all_is_let_go_when_one_share_is_lost() {
    let mut tree = lose_a_slot(&run_instance(&FIVE, 1024), |_| {});
    assert_eq!((&tree.result()["error"], tree.builds().len(), tree.claims()), (&json!("NoValidHost"), 0, 1));
    assert_eq!(hosts(&tree.ask(&run_instance(&FIVE[..4], 1024))).len(), 4);
}

#[test]
fn a_lost_share_is_found_elsewhere_while_the_rest_stay_held() {
    let mut tree = lose_a_slot(&run_instance(&FIVE, 1024), |tree| tree.add_host("side", 1024));
    assert_eq!((hosts(&tree.result()).len(), tree.builds().len(), tree.claims()), (5, 5, 6));
}

#[test]
fn the_rest_are_committed_if_they_are_the_minimum() {
    let mut tree = lose_a_slot(&in_spec(run_instance(&FIVE, 1024), "min_count", json!(4)), |_| {});
    assert_eq!((hosts(&tree.result()).len(), tree.builds().len()), (4, 4));
}

#[test]
fn a_claim_that_ends_while_it_is_held_is_placed_again() {
    let mut tree = Tree::new(&FIVE_SLOTS);
    tree.serve_up_to("leaf", &run_instance(&FIVE, 1024));
    tree.add_host("side", 2048);
    assert!(FIVE.iter().any(|id| tree.ledger("side").is_on_hold(id)));
    let reply = tree.call("side", &admin("host_down", json!({"host": "side1"}))).unwrap();
    assert_eq!(reply["lost"], json!([]), "an operator would ask for them a second time");
    tree.free_slow_link();
    assert_eq!(hosts(&tree.result()).len(), 5);
    assert_eq!(tree.casts().into_keys().collect::<Vec<_>>(), ["leaf1", "mid1", "root1", "side2"]);
}

#[test]
fn of_two_batches_that_race_for_the_same_room_one_is_built() {
    let mut tree = Tree::new(&FIVE_SLOTS);
    tree.send("root", &run_instance(&["a", "b", "c", "d"], 1024));
    tree.send("root", &run_instance(&["w", "x", "y", "z"], 1024));
    tree.wait(1);
    let mut counts: Vec<usize> = tree.results().iter().map(|result| hosts(result).len()).collect();
    counts.sort_unstable();
    assert_eq!((counts, tree.builds().len(), tree.claims()), (vec![0, 4], 4, 4));
}

#[test]
fn a_worker_may_die_at_any_step_of_a_hold() {
    for (victim, ..) in FIVE_SLOTS {
        for steps in 0..40 {
            let mut tree = Tree::new(&FIVE_SLOTS);
            tree.send("root", &run_instance(&FIVE, 1024));
            (0..steps).for_each(|_| _ = tree.step());
            tree.kill(victim);
            tree.start(victim);
            tree.wait(3);
            let (mut builds, mut results) = (tree.builds(), tree.results());
            builds.sort();
            builds.dedup();
            results.dedup();
            assert_eq!((builds.len(), results.len(), tree.claims()), (5, 1, 5), "{victim} after {steps}");
        }
    }
}

#[test]
fn orders_and_answers_that_come_again_change_nothing() {
    let mut tree = Tree::new(&FIVE_SLOTS);
    let (result, builds) = (tree.ask(&run_instance(&FIVE, 1024)), tree.builds());
    for (zone, message) in std::mem::take(&mut tree.carried) {
        tree.zone(&zone).broker.receive(message);
    }
    tree.settle();
    assert!(tree.builds().iter().all(|build| builds.contains(build)));
    assert!(tree.results().iter().all(|again| *again == result));
    assert!(FIVE_SLOTS.iter().all(|(zone, ..)| tree.rejections(zone).is_empty()));
    assert_eq!(tree.claims(), 5);
}

#[test]
fn a_snapshot_and_a_new_epoch_keep_what_is_under_way() {
    let mut tree = Tree::new(&FIVE_SLOTS);
    tree.serve_up_to("leaf", &run_instance(&FIVE, 1024));
    let ledger = tree.ledger("root");
    let loaded = Ledger::load(&ledger.snapshot(Default::default())).unwrap();
    let epoch = zonecast_core::ledger::Epoch { number: 1, rules: Rules::default() };
    let heir = carried_over(ledger, Ledger::begin(&epoch));
    let known = |ledger: &Ledger| (ledger.handed(), FIVE.map(|id| ledger.whereabouts(id).cloned()));
    assert_eq!(
        (known(ledger).0["mid"].waiting, known(&loaded), known(&heir)),
        (2, known(ledger), known(ledger))
    );
}

#[test]
fn a_request_waits_for_room_that_is_only_held() {
    for asked in ["root", "side"] {
        let mut tree = lose_a_slot(&run_instance(&FIVE, 1024), |tree| {
            tree.settle();
            tree.send(asked, &run_instance(&["late"], 2048));
            tree.wait(1);
        });
        tree.wait(1);
        assert_eq!(tree.builds(), ["side1:late"], "asked of {asked}");
    }
}

#[test]
fn a_request_waits_for_as_long_as_the_hold_in_its_way_lasts() {
    for asked in ["root", "side"] {
        let mut tree = lose_a_slot(&run_instance(&FIVE, 1024), |tree| {
            tree.settle();
            tree.send(asked, &run_instance(&["late"], 2048));
            tree.wait(40);
        });
        tree.wait(2);
        assert_eq!(tree.builds(), ["side1:late"], "asked of {asked}");
    }
}

#[test]
fn a_request_that_would_not_fit_without_the_holds_is_refused_at_once() {
    let mut tree = Tree::new(&FIVE_SLOTS);
    tree.serve_up_to("leaf", &run_instance(&FIVE, 1024));
    assert_eq!(tree.claims(), 4);
    for hopeless in [run_instance(&["large"], 4096), run_instance(&["u", "v", "w", "x", "y", "z"], 1024)] {
        assert_eq!(tree.ask(&hopeless)["error"], "NoValidHost");
    }
    tree.serve("root", &run_instance(&["v", "w", "x", "y", "z"], 1024));
    assert_eq!(tree.results(), [] as [Value; 0]);
}

#[test]
fn a_refusal_does_not_rest_on_a_hold_that_is_still_in_flight() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[2048]), ("west", "root", &[2048])]);
    tree.serve_up_to("east", &run_instance(&["a", "b"], 2048));
    let (to, order) = tree.held_back.remove(0);
    tree.zones[to].broker.receive(order);
    tree.serve("east", &run_instance(&["late"], 2048));
    assert!(["a", "b"].iter().any(|id| tree.ledger("east").is_on_hold(id)));
    assert_eq!(tree.take("east", &Mailbox::Results { listener: 0 }), [] as [Value; 0]);
}

#[test]
fn more_waiting_requests_than_the_prefetch_let_in_the_order_that_ends_the_hold() {
    let count = PREFETCH + 50;
    let mut tree = lose_a_slot(&run_instance(&FIVE, 1024), |tree| {
        tree.settle();
        (0..count).for_each(|n| tree.send("side", &run_instance(&[&format!("late{n}")], 2048)));
        tree.settle();
        let in_hand = tree.zone("side").worker.as_ref().unwrap().0.messages_in_hand().count();
        assert_eq!(in_hand, count);
    });
    tree.wait(2);
    let results = tree.take("side", &Mailbox::Results { listener: 0 });
    assert_eq!((results.len(), tree.builds()), (count, vec!["side1:late0".into()]));
}

#[test]
fn a_hold_below_a_child_is_waited_for_until_it_has_outlasted_the_service_down_time() {
    let plots: [Plot; 4] =
        [("root", "", &[]), ("mid", "root", &[]), ("slow", "mid", &[512]), ("quick", "mid", &[768])];
    let mut tree = Tree::new(&plots);
    tree.service_down_time = Some(20);
    tree.kill("quick");
    tree.start("quick");
    tree.serve_up_to("slow", &run_instance(&["a", "b"], 512));

    tree.send("root", &run_instance(&["early"], 768));
    tree.wait(15);
    assert!(tree.results().is_empty());
    tree.report("quick", "quick1", json!({"memory_mb": 768, "memory_mb_used": 0, "instances": []}));
    tree.wait(8);
    assert_says(&tree.result()["reason"], "zone quick: [1 host");
    assert!(!tree.ledger("quick").hosts()[0].silent);
    assert_eq!(tree.ask(&run_instance(&["late"], 768))["error"], "NoValidHost", "no wait any more");
}

#[test]
fn a_reschedule_is_not_answered_from_the_hold_of_another_request() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[2048]), ("west", "root", &[2048])]);
    tree.serve_up_to("west", &in_spec(run_instance(&["a", "b"], 2048), "min_count", json!(2)));
    let held = ["a", "b"].into_iter().find(|id| tree.ledger("east").is_on_hold(id)).expect("a hold");
    let results = Mailbox::Results { listener: 0 };

    tree.serve("east", &failed_on("elsewhere", run_instance(&[held], 2048)));
    assert_eq!(tree.take("east", &results), [] as [Value; 0]);

    tree.free_slow_link();
    tree.wait(2);
    assert_eq!(hosts(&tree.take("east", &results)[0]["args"]), ["east1"]);
    assert_eq!(tree.builds().len(), 2);
}

#[test]
fn a_request_on_trial_that_waits_for_a_hold_lets_in_the_order_that_ends_it() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[2048]), ("west", "root", &[2048])]);
    tree.serve_up_to("west", &run_instance(&["a", "b"], 2048));
    let held = ["a", "b"].into_iter().find(|id| tree.ledger("east").is_on_hold(id)).expect("a hold");
    let notes = |tree: &mut Tree, note: &str| {
        let journal = tree.zone("east").broker.journal().iter();
        journal.filter(|entry| String::from_utf8_lossy(&entry.body).contains(note)).count()
    };
    tree.serve("east", &run_instance(&[held], 2048));
    for redeliveries in 1..=2 {
        tree.kill("east");
        tree.boot("east");
        while notes(&mut tree, "\"redelivered\"") < redeliveries {
            assert!(tree.step());
        }
    }
    tree.settle();
    assert_eq!((notes(&mut tree, "\"tried\"]"), tree.builds().len()), (1, 0));

    tree.free_slow_link();
    tree.wait(2);
    assert_eq!(hosts(&tree.take("east", &Mailbox::Results { listener: 0 })[0]["args"]), ["east1"]);
    assert_eq!((hosts(&tree.result()).len(), tree.builds().len()), (2, 2));
}

#[test]
fn a_present_instance_that_ends_during_a_hold_leaves_the_batch_its_minimum() {
    let mut tree = Tree::new(&[("root", "", &[1024]), ("east", "root", &[]), ("west", "root", &[])]);
    assert_eq!(hosts(&tree.ask(&run_instance(&["a"], 1024))), ["root1"]);
    ["east", "west"].into_iter().for_each(|zone| tree.add_host(zone, 1024));
    tree.wait(1);
    tree.serve_up_to("west", &run_instance(&["a", "b", "c"], 1024));
    tree.serve("root", &admin("host_down", json!({"host": "root1"})));
    assert_eq!((tree.builds().len(), tree.claims()), (1, 1), "a is lost, and one other is held");

    tree.free_slow_link();
    let result = tree.result();
    assert_eq!((&result["error"], hosts(&result).len(), tree.builds().len()), (&json!(null), 3, 2));
}

#[test]
fn two_batches_of_the_same_instances_do_not_wait_for_each_other() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[2048]), ("west", "root", &[2048])]);
    for id in ["1", "2"] {
        tree.serve_up_to("west", &with(run_instance(&["a", "b"], 2048), "_unique_id", json!(id)));
    }
    assert_eq!((tree.claims(), tree.results().len()), (1, 0), "the first holds one instance");
    // If the second batch had sent an order too, it would now get the other.
    tree.held_back.reverse();
    tree.free_slow_link();
    tree.wait(2);
    let counts: Vec<usize> = tree.results().iter().map(|result| hosts(result).len()).collect();
    assert_eq!((counts, tree.builds().len()), (vec![2, 2], 2));
}

#[test]
fn a_holder_that_meets_another_hold_lets_go_and_waits() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[2048])]);
    tree.ask(&run_instance(&["old"], 1024));
    tree.add_host("root", 1024);
    tree.serve_up_to("east", &run_instance(&["old", "both"], 1024));
    tree.serve("root", &run_instance(&["both", "new"], 1024));
    assert!(tree.ledger("root").is_on_hold("both"));

    let (to, first_order) = tree.held_back.remove(0);
    tree.zones[to].broker.receive(first_order);
    tree.wait(1);
    let withdrawn = tree.zone("root").worker.as_ref().unwrap().0.history().total(HistoryKind::Withdrawn);
    assert_eq!((withdrawn, tree.results().len()), (1, 0));

    tree.free_slow_link();
    tree.wait(2);
    let counts: Vec<usize> = tree.results().iter().map(|result| hosts(result).len()).collect();
    assert_eq!((counts, tree.builds().len()), (vec![2, 2], 3));
}

#[test]
fn nothing_that_races_with_a_hold_counts_on_it_or_frees_it() {
    use zonecast_core::ledger::{Decision, Placement, Verdict};
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[2048]), ("west", "root", &[2048])]);
    tree.serve_up_to("west", &run_instance(&["a", "b"], 2048));
    let held = ["a", "b"].into_iter().find(|id| tree.ledger("east").is_on_hold(id)).expect("a hold");
    let present = Placement { instance: held.into(), host: "east1".into(), present: true, ..<_>::default() };
    let decision =
        Decision { topic: "compute".into(), placements: vec![present], heeds_holds: true, ..<_>::default() };
    let verdict =
        |tree: &mut Tree| tree.ledger("east").clone().apply(&Op::Decide(Box::new(decision.clone())));
    assert_eq!(verdict(&mut tree), Verdict::Lost);

    let refusal = tree.call("east", &admin("reboot", json!({"instance_uuid": held}))).unwrap_err();
    tree.serve("east", &release(held));
    assert_eq!((&refusal["class"], tree.claims()), (&json!("InstanceNotReady"), 1));

    tree.free_slow_link();
    assert_eq!(verdict(&mut tree), Verdict::Held);
}

#[test]
fn nothing_is_built_once_the_roots_own_held_room_is_lost() {
    let mut tree = Tree::new(&[("root", "", &[1024]), ("leaf", "root", &[1024])]);
    tree.serve_up_to("leaf", &run_instance(&["a", "b"], 1024));
    assert_eq!(tree.claims(), 1);
    tree.serve("root", &admin("host_down", json!({"host": "root1"})));
    tree.free_slow_link();
    assert_eq!((&tree.result()["error"], tree.builds().len(), tree.claims()), (&json!("NoValidHost"), 0, 0));
}

#[test]
fn room_that_a_forgetful_child_holds_for_an_old_order_is_let_go() {
    let plots: [Plot; 2] = [("root", "", &[1024]), ("leaf", "root", &[1024])];
    let mut tree = Tree::new(&plots);
    tree.serve_up_to("leaf", &run_instance(&["a", "b"], 1024));
    let (to, order) = tree.held_back[0].clone();
    tree.serve("leaf", &run_instance(&["rival"], 1024));
    tree.free_slow_link();
    assert_eq!((&tree.result()["error"], tree.claims()), (&json!("NoValidHost"), 1));

    let mut forgetful = Tree::new(&plots);
    std::mem::swap(&mut tree.zones[to], &mut forgetful.zones[to]);
    tree.slow_link = Some("leaf");
    tree.zones[to].broker.receive(order);
    tree.settle();
    assert_eq!(tree.claims(), 1, "the copy is held");
    tree.free_slow_link();
    assert_eq!((tree.claims(), tree.builds().len(), tree.results().len()), (0, 0, 0));
}

#[test]
fn a_commit_that_finds_nothing_is_followed_by_a_cancel() {
    let plots: [Plot; 2] = [("root", "", &[1024]), ("leaf", "root", &[1024])];
    let mut tree = Tree::new(&plots);
    tree.serve_up_to("leaf", &run_instance(&["a", "b"], 1024));
    let (to, hold) = tree.held_back.remove(0);
    tree.zones[to].broker.receive(hold);
    tree.settle();
    let (_, commit) = tree.held_back.remove(0);
    let has_verb = |order: &LinkMessage, verb| {
        String::from_utf8_lossy(&order.body).contains(&format!("\"verb\":\"{verb}\""))
    };
    assert!(has_verb(&commit, "commit"));

    std::mem::swap(&mut tree.zones[to], &mut Tree::new(&plots).zones[to]);
    tree.zones[to].broker.receive(commit);
    tree.settle();
    assert!(tree.held_back.iter().any(|(_, order)| has_verb(order, "cancel")));
    tree.free_slow_link();
    assert_eq!(hosts(&tree.result()).len(), 2);
}
