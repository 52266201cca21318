//! What the passing of time changes.

use crate::harness::{
    Message, Zone, assert_mentions, boot, report, select_hosts, unique_id, wait_for, wait_until,
};

fn unlisting(host: &str) -> Message {
    report(host, 1).without("args.capabilities.instances")
}

#[test]
fn a_silent_host_gets_nothing_until_it_reports_again() {
    let (zone, _worker) = Zone::serving("service_down_time = 2");
    zone.report([report("h1", 1).capability("sequence", 100)]);
    zone.catch_up();

    wait_until("the host to fall silent", || zone.call(select_hosts(1)).is_err());
    assert_mentions(zone.ask(&boot(&["vm"])).refusal(), &["1 silent for over 2 s"]);

    // After a silence even a lower sequence counts: the node may have been installed afresh.
    wait_until("the host to come back", || {
        zone.report([report("h1", 1).capability("sequence", 1)]);
        zone.ask(&boot(&[&unique_id()])).hosts() == ["h1"]
    });
}

#[test]
fn a_claim_on_a_host_that_lists_nothing_outlasts_reports_within_settle_time() {
    let (zone, _worker) = Zone::serving("settle_time = 3600");
    zone.report([unlisting("h1")]);
    assert_eq!(zone.fill(), ["h1"]);

    zone.report([unlisting("h1")]);

    assert!(zone.fill().is_empty());
}

#[test]
fn settle_time_ends_a_claim_only_where_reports_have_no_list() {
    let (zone, _worker) = Zone::serving("settle_time = 1");
    zone.report([report("lists", 1)]);
    assert_eq!(zone.fill(), ["lists"]);
    zone.report([unlisting("does-not")]);
    assert_eq!(zone.fill(), ["does-not"]);

    let freed = wait_for("the younger claim to lapse", || {
        zone.report([report("lists", 1), unlisting("does-not")]);
        Some(zone.fill()).filter(|hosts| !hosts.is_empty())
    });

    assert_eq!(freed, ["does-not"]);
}
