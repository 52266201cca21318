//! `zonecast host down`.

use crate::harness::{Zone, assert_mentions, boot, report, wait_until};

#[test]
fn it_lists_the_lost_instances_and_lets_them_be_placed_elsewhere() {
    let (zone, _worker) = Zone::serving("");
    let down = |name, flag| zone.operate(&["host", "down", name, flag, "--timeout=90"]);
    zone.report([report("dead", 8)]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).hosts(), ["dead"; 2]);
    zone.report([report("spare", 2)]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).result.placements[0].host, "dead");

    let (code, text) = down("daed", "--json");
    assert_eq!((code, &*text), (Some(2), "error: \"daed\" has not reported; the nearest name is \"dead\"\n"));
    let (code, text) = down("dead", "--json");
    assert_eq!((code, &*text), (Some(0), "{\"host\":\"dead\",\"lost\":[\"a\",\"b\"]}\n"));
    assert_mentions(&String::from_utf8_lossy(&zone.observed().data), &["publish_service_capabilities"]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).hosts(), ["spare"; 2]);

    zone.report([report("dead", 8)]);
    assert_eq!(zone.ask(&boot(&["c"])).hosts(), ["dead"]);
    let (code, text) = down("dead", "--force");
    assert_eq!(
        (code, &*text),
        (Some(0), "dead is closed until it reports again. It lost 1 instance.\n  c\n")
    );
}

#[test]
fn a_call_that_no_worker_answered_does_not_wait_for_the_next_one() {
    let (zone, mut first) = Zone::with_hosts([report("h1", 2)]);
    assert_eq!(zone.ask(&boot(&["a"])).hosts(), ["h1"]);
    first.terminate();

    wait_until("the call to be sent in time and go unanswered", || {
        let (code, text) = zone.operate(&["host", "down", "h1", "--force", "--timeout=1"]);
        assert_eq!(code, Some(1), "{text}");
        text.contains("no worker of zone")
    });
    wait_until("the call to expire", || zone.unfinished_requests() == 0);

    let _second = zone.worker();
    assert_eq!(zone.fill(), ["h1"]);
    assert_mentions(&zone.operate(&["host", "down", "--help"]).1, &["must really be fenced"]);
}
