//! A request's first outcome is its only one, and it is acknowledged only once that is safe.

use crate::harness::{Message, Outcome, Process, Tally, Zone, boot, release, report};
use crate::nacks::bind_full_queue;

/// The two ways in which a request is known: by its `_unique_id`, and by its body.
fn both_kinds() -> [Message; 2] {
    [boot(&["vm"]), boot(&["vm"]).without("_unique_id")]
}

/// Has the broker deliver a request to a new worker, flagged as it would be after a crash.
fn redeliver(zone: &Zone, worker: &mut Process, request: &Message) -> Outcome {
    worker.terminate();
    assert_eq!(zone.unfinished_requests(), 0);
    zone.cast([request]);
    zone.client.take_and_requeue(&zone.topic);
    *worker = zone.worker();
    zone.outcome(request)
}

#[test]
fn a_redelivered_placement_is_repeated_unchanged_and_takes_no_more_room() {
    for request in both_kinds() {
        let (zone, mut worker) = Zone::with_hosts([report("first", 2)]);
        let first = zone.ask(&request);
        assert_eq!(first.hosts(), ["first"]);
        zone.report([report("better", 3)]);

        let again = redeliver(&zone, &mut worker, &request);

        assert_eq!(again.result, first.result);
        assert_eq!(again.casts, first.casts);
        assert_eq!(zone.fill(), ["better", "better", "better", "first"]);
    }
}

#[test]
fn a_redelivered_refusal_is_repeated_though_there_is_room_now() {
    for request in both_kinds() {
        let (zone, mut worker) = Zone::with_hosts([report("h1", 0)]);
        let first = zone.ask(&request);
        zone.report([report("h1", 1)]);

        let again = redeliver(&zone, &mut worker, &request);

        assert_eq!(again.refusal(), first.refusal());
        assert_eq!(again.result, first.result);
        assert_eq!(zone.fill(), ["h1"]);
    }
}

#[test]
fn a_redelivery_after_a_release_repeats_the_result_and_builds_nothing() {
    for request in both_kinds() {
        let (zone, mut worker) = Zone::with_hosts([report("h1", 1)]);
        let first = zone.ask(&request);
        assert_eq!(first.hosts(), ["h1"]);
        zone.call(release("vm")).unwrap();

        let again = redeliver(&zone, &mut worker, &request);

        assert_eq!(again.result, first.result);
        assert_eq!(again.casts, []);
        assert_eq!(zone.fill(), ["h1"]);
    }
}

#[test]
fn a_refused_body_sent_afresh_is_a_new_request_unless_it_has_a_unique_id() {
    let [with_id, without_id] = both_kinds();
    let (zone, _worker) = Zone::serving("");
    zone.ask(&with_id).refusal();
    zone.ask(&without_id).refusal();
    zone.report([report("h1", 1)]);

    zone.ask(&with_id).refusal();
    assert_eq!(zone.ask(&without_id).hosts(), ["h1"]);
}

#[test]
fn a_repeated_cast_that_comes_back_stays_with_its_host() {
    let (zone, mut worker) = Zone::with_hosts([report("first", 1)]);
    let request = boot(&["vm"]);
    let first = zone.ask(&request);
    assert_eq!(first.hosts(), ["first"]);
    zone.report([report("other", 1)]);
    zone.unplug("first");

    let again = redeliver(&zone, &mut worker, &request);

    assert_eq!(again.result, first.result);
    assert_eq!(again.casts, [], "the first host may be building it");
}

#[test]
fn a_request_stays_on_the_queue_while_the_broker_will_not_confirm_its_cast() {
    let (zone, worker) = Zone::with_hosts([report("h1", 1)]);
    let full = bind_full_queue(&zone, &zone.exchange, "compute.h1");
    let requests = [boot(&["vm"])];

    // The observer gets a copy of each attempt, though the other queue makes the confirm negative.
    zone.cast(&requests);
    let mut tally = Tally::default();
    while tally.casts.len() < 2 {
        zone.tally_next(&mut tally);
        assert!(tally.results.is_empty(), "a result came before its cast was confirmed");
    }
    drop(worker);
    zone.client.delete_queue(&full);

    let _worker = zone.worker();
    assert_eq!(zone.tally_all(tally, &requests).audit(1)["h1"], ["vm"]);
}
