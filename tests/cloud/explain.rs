//! `zonecast explain` on a live zone.

use serde_json::Value;

use crate::harness::{Zone, assert_mentions, boot, report, wait_until};

/// The exit code, and all that was printed.
fn explain(zone: &Zone, flags: &str) -> (Option<i32>, String) {
    zone.operate(&["explain"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
}

#[test]
fn it_sees_earlier_claims_and_makes_none() {
    let zone = Zone::new();
    let _worker = zone.worker();
    zone.report([report("large", 4), report("small", 2)]);
    assert_eq!(zone.ask(&boot(&["first"])).hosts(), ["large"]);

    let (code, text) = explain(&zone, "--timeout 90 --memory 3G --json");
    assert_eq!(code, Some(0), "{text}");
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["hosts"][0], "large");
    let (code, text) = explain(&zone, "--timeout 90 --memory 2G --count 3 --host small");
    assert_eq!(code, Some(3), "{text}");
    assert_mentions(&text, &["instance 3 of 3", "needs 1024 MB more RAM", "Why not small?"]);
    let (code, text) = explain(&zone, "--timeout 90 --memory 1G --host lrage");
    assert_eq!(code, Some(2), "{text}");
    assert_mentions(&text, &["the nearest name is large"]);

    assert_eq!(zone.fill().len(), 5);
}

#[test]
fn only_an_admin_is_answered() {
    let zone = Zone::new();
    let _worker = zone.worker();
    zone.report([report("hidden", 1)]);
    let call = || boot(&["vm"]).with("method", "explain");

    let failure = zone.call(call()).unwrap_err();

    assert_eq!(failure["class"], "AdminRequired");
    assert_eq!(zone.call(call().with("_context_is_admin", true)).unwrap()["hosts"][0], "hidden");
}

#[test]
fn without_a_worker_it_gives_up_and_leaves_nothing_behind() {
    let zone = Zone::new();
    // Had the first declared the zone, the second would find it.
    for _ in 0..2 {
        let (code, text) = explain(&zone, "--timeout 90 --memory 1G");
        assert_eq!(code, Some(1), "{text}");
        assert_mentions(&text, &["the broker has no zone", &zone.topic]);
    }

    zone.worker().terminate();
    wait_until("the call to be sent in time and go unanswered", || {
        let (code, text) = explain(&zone, "--timeout 1 --memory 1G");
        assert_eq!(code, Some(1), "{text}");
        text.contains("no worker of zone")
    });
    wait_until("the call to expire", || zone.unfinished_requests() == 0);
}
