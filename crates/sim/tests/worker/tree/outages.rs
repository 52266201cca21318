use super::*;

const TWO: [Plot; 3] = [("root", "", &[]), ("east", "root", &[8192]), ("west", "root", &[4096])];

#[test]
fn a_silent_child_costs_one_deadline_then_nothing_and_returns_by_itself() {
    let mut tree = Tree::new(&TWO);
    tree.kill("east");
    tree.serve("root", &run_instance(&["a"], 1024));
    assert!(tree.results().is_empty());
    tree.wait(2);
    assert_eq!(hosts(&tree.result()), ["west1"]);
    assert_eq!(hosts(&tree.ask(&run_instance(&["b"], 1024))), ["west1"]);

    tree.wait(5);
    assert_says(&tree.ask(&run_instance(&["c"], 8192))["reason"], "zone east: [offline]");
    tree.start("east");
    tree.wait(1);
    assert_eq!(hosts(&tree.ask(&run_instance(&["d"], 8192))), ["east1"]);
}

#[test]
fn a_child_that_is_late_once_is_asked_again_before_a_refusal() {
    let mut tree = Tree::new(&TWO);
    tree.kill("east");
    tree.send("root", &run_instance(&["a"], 8192));
    tree.wait(5);
    tree.zone("east").broker.expire_questions();
    tree.start("east");
    tree.wait(2);
    assert_eq!(hosts(&tree.result()), ["east1"]);
}

#[test]
fn a_silent_grandchild_does_not_make_its_parent_late() {
    let mut tree = Tree::new(&[("root", "", &[]), ("mid", "root", &[2048]), ("leaf", "mid", &[4096])]);
    tree.kill("leaf");
    tree.send("root", &run_instance(&["a"], 1024));
    tree.wait(4);
    assert_eq!(hosts(&tree.result()), ["mid1"]);
}

#[test]
fn what_was_handed_over_waits_for_its_child_and_shows_as_overdue() {
    let mut tree = Tree::new(&TWO);
    tree.serve_up_to("east", &run_instance(&["a"], 1024));
    tree.kill("east");
    tree.free_slow_link();
    tree.wait(15);
    tree.serve("root", &with(run_instance(&["a"], 1024), "_unique_id", json!("again")));
    assert_eq!((tree.builds().len(), tree.zone("root").broker.unfinished()), (0, 0));
    let handed = tree.ledger("root").handed()["east"];
    assert_eq!((handed.waiting, handed.overdue), (2, 1));

    tree.start("east");
    assert_eq!((tree.builds(), tree.results().len()), (vec!["east1:a".to_owned()], 2));
    assert!(tree.ledger("root").handed().is_empty());
}

#[test]
fn a_malformed_answer_is_rejected_and_the_true_one_still_counts() {
    let mut tree = Tree::new(&TWO);
    tree.serve_up_to("east", &run_instance(&["a"], 1024));
    let order: Value = serde_json::from_slice(&tree.held_back[0].1.body).unwrap();
    let trail = &order["zonecast_post"]["order"]["trail"];
    let cases = [
        (json!({"trail": trail, "account": 7}), "malformed: zonecast_post.answer.account"),
        (json!({"trail": [], "account": {}}), "its trail does not suit it"),
        (
            json!({"trail": trail, "account": {"placements": [{"instance": "a", "host": "x\ny"}]}}),
            "control character",
        ),
        (
            json!({"trail": trail, "account": {"placements": [{"instance": "z", "host": "x"}]}}),
            "is malformed",
        ),
    ];
    for (answer, cause) in cases {
        let body = format!(
            r#"{{"zonecast_post":{},"message":{}}}"#,
            json!({"answer": answer}),
            run_instance(&["a"], 1024)
        );
        tree.zone("root").broker.receive(LinkMessage { kind: LinkKind::Answer, body: body.into() });
        tree.settle();
        assert_says(&json!(tree.rejections("root").concat()), cause);
    }
    tree.free_slow_link();
    assert_eq!(hosts(&tree.result()), ["east1"]);
}

#[test]
fn malformed_offers_fail_that_child_alone() {
    for bids in [json!("nonsense"), json!([]), json!([{"costs": [0.0, 0.0]}])] {
        let mut tree = Tree::new(&TWO);
        tree.kill("east");
        tree.serve("root", &run_instance(&["a"], 1024));
        let (_, question) = tree.carried.iter().rfind(|(zone, _)| **zone == *"east").unwrap();
        let question: Value = serde_json::from_slice(&question.body).unwrap();
        let reply =
            json!({"question": question["zonecast_post"]["question"]["number"], "outcome": {"Ok": bids}});
        let now = tree.now;
        tree.zone("root").worker.as_mut().unwrap().0.handle(Input::Reply(reply.to_string().into()), now);
        tree.settle();
        assert_eq!(hosts(&tree.result()), ["west1"]);
    }
}

#[test]
fn a_reschedule_whose_parent_is_gone_stays_in_its_zone() {
    let mut tree = Tree::new(&[("alone", "", &[4096, 2048])]);
    let retry = json!({"num_attempts": 1, "hosts": ["alone1"]});
    let request =
        filtered(run_instance(&["a"], 1024), json!({"retry": retry, "zonecast_parents": ["gone.scheduler"]}));
    assert_eq!(hosts(&tree.ask(&request)), ["alone2"]);
}
