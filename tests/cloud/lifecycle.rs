//! A worker as its supervisor sees it: signals, health checks and logs.

use crate::harness::{Tally, Zone, boot, broker, report};

#[test]
fn sigterm_finishes_the_requests_in_hand_and_leaves_the_rest() {
    let (zone, mut first) =
        Zone::serving("use_json = true\n[oslo_messaging_rabbit]\nrabbit_qos_prefetch_count = 8");
    zone.report((0..100).map(|n| report(&format!("host-{n}"), 10)));
    first.terminate();
    let requests: Vec<_> = (0..1000).map(|n| boot(&[&format!("vm-{n}")])).collect();
    zone.cast(&requests);

    let mut draining = zone.spawn_worker(&broker::url());
    let mut tally = Tally::default();
    zone.tally_next(&mut tally);
    draining.terminate();

    let placed = draining.final_count("placed");
    assert_eq!(draining.final_count("claims"), placed, "it left with a claim that it had not cast");
    assert_eq!(u64::from(zone.unfinished_requests()), 1000 - placed);
    let _successor = zone.worker();
    let tally = zone.tally_all(tally, &requests);
    assert_eq!(tally.audit(10).values().flatten().count(), 1000);
    assert_eq!(tally.casts.len(), 1000, "a request that was half done would have been cast again");
}

#[test]
fn a_ready_worker_answers_both_health_checks_and_is_consuming() {
    let (zone, mut worker) = Zone::serving("");

    assert_eq!(["/healthz", "/readyz", "/other"].map(|path| worker.http_status(path)), [200, 200, 404]);
    assert_eq!(zone.client.inspect(&zone.topic).consumer_count(), 1);
}

#[test]
fn json_logs_carry_the_request_id_of_each_outcome() {
    let (zone, mut worker) = Zone::serving("use_json = true");
    zone.report([report("h1", 1)]);
    let [placed, refused] = [boot(&["placed"]), boot(&["refused"])];
    let rejected = boot(&["rejected"]).flavor("vcpus", -1);

    assert_eq!(zone.ask(&placed).hosts(), ["h1"]);
    zone.ask(&refused).refusal();
    zone.cast([&rejected]);
    zone.rejected();
    worker.terminate();

    let log = worker.json_log();
    for request in [placed, refused, rejected] {
        assert!(log.iter().any(|line| line["request_id"] == request.request_id()), "{request:?}");
    }
    assert_eq!(["placed", "refused", "rejected"].map(|name| worker.final_count(name)), [1, 1, 1]);
}
