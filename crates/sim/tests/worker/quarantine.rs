//! Requests that come back.

use super::*;

fn rejected(cloud: &Cloud) -> Vec<&Value> {
    let rejected = cloud.sent.iter().filter(|(to, _)| matches!(to, Destination::Rejected { .. }));
    rejected.map(|(_, body)| body).collect()
}

#[test]
fn a_request_that_keeps_crashing_workers_is_rejected_without_its_neighbours() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    let mut queue = ["before", "poison", "after"].map(|id| Some(run_instance(&[id], 512)));
    let is_poisoned = |worker: &Worker| {
        worker
            .messages_in_hand()
            .filter_map(|message| message.method.placing())
            .any(|(request, _)| &*request.instances[0] == "poison")
    };
    let mut crashes = 0;
    while queue.iter().any(Option::is_some) {
        let first_tag = cloud.last_tag + 1;
        for request in &queue {
            match request {
                Some(request) => cloud.deliver(0, request, crashes > 0),
                None => cloud.last_tag += 1,
            }
        }
        while !is_poisoned(&cloud.workers[0])
            && (cloud.read[0] < cloud.journal.len() || !cloud.unconfirmed.is_empty())
        {
            cloud.confirm();
            if let Some(entry) = cloud.journal.get(cloud.read[0]).cloned() {
                cloud.read[0] += 1;
                cloud.workers[0].handle(Input::Journal(entry), cloud.now);
                if !is_poisoned(&cloud.workers[0]) {
                    cloud.advance(0);
                }
            }
        }
        cloud.acknowledged.drain(..).for_each(|tag| queue[(tag - first_tag) as usize] = None);
        if is_poisoned(&cloud.workers[0]) {
            crashes += 1;
            cloud.replace(0, Rules::default());
        }
    }
    assert_eq!((crashes, rejected(&cloud)), (5, vec![&run_instance(&["poison"], 512)]));
    assert_eq!(cloud.results().iter().filter(|result| result["error"].is_null()).count(), 2);
}

#[test]
fn a_request_that_is_dealt_with_each_time_it_comes_back_is_never_rejected() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    for _ in 0..10 {
        cloud.ask(&run_instance(&["a"], 512), true);
    }
    assert_eq!((rejected(&cloud).len(), cloud.results().len()), (0, 10));
}

#[test]
fn a_redelivered_release_spares_an_instance_that_was_made_again() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    let create = run_instance(&["a"], 2048);
    for (redelivered, expected) in [(false, json!(null)), (true, json!("NoValidHost")), (false, json!(null))]
    {
        cloud.ask(&create, false);
        cloud.serve(0, &release("a"), redelivered);
        let advice = cloud.ask(&run_instance(&["probe"], 2048), false);
        assert_eq!(advice["error"], expected);
        cloud.serve(0, &release("probe"), false);
    }
}
