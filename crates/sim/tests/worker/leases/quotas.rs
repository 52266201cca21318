//! A quota counts a lease for the time that it runs.

use super::*;
use zonecast_core::ledger::Restorer;

fn limited(workers: u64, instances: i64) -> Site {
    let mut site = Site::new(workers, &[("h", 65536)]);
    site.cloud = site.cloud.under(json!({"quota": {"instances": instances}}));
    site
}

fn red(name: &str, start: i64, end: i64) -> Value {
    of("red", reserve(name, 512, start, end))
}

#[test]
fn a_lease_counts_once_against_its_quota_until_it_ends() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(of("red", create("a", 2, 512, json!({"start": at(3), "duration": 3}))));
    let used = [0, 4, 8].map(|second| {
        site.run_to(second);
        site.cloud.workers[0].ledger().usage("red").ram_mb
    });
    assert_eq!(used, [1024, 1024, 0]);
}

#[test]
fn leases_that_follow_each_other_share_the_quota_and_a_plain_instance_fits_beside_their_peak() {
    let mut site = limited(1, 2);
    for week in 1..=10 {
        site.book(red(&format!("week {week}"), week * 100, week * 100 + 100));
    }
    site.book(red("second", 150, 160));
    site.refuses(red("third", 155, 170), "InstanceLimitExceeded: over quota: the project uses 2 of its 2");
    site.refuses(red("third", 155, 170), &format!("it could start at {}", Moment(160)));
    site.refuses(
        of("red", run_instance(&["vm"], 1)),
        "uses 2 of its 2 instances, and this needs 1 more; that",
    );

    site.book(about("cancel_lease", "second"));
    site.book(of("red", run_instance(&["vm"], 1)));
    site.refuses(red("second", 150, 160), "the project uses 2 of its 2");
    site.book(red("before", 50, 100));
}

#[test]
fn a_change_of_times_is_held_to_the_quota() {
    let mut site = limited(1, 1);
    site.book(red("a", 2, 10));
    site.book(red("b", 20, 30));
    site.run_to(3);
    site.refuses(of("red", update("a", json!({"end": at(21)}))), "InstanceLimitExceeded");
    site.refuses(of("red", update("b", json!({"start": at(9)}))), "InstanceLimitExceeded");
    site.book(of("red", update("a", json!({"end": at(20)}))));
}

#[test]
fn a_lease_without_a_fixed_time_waits_for_its_quota_and_holds_up_no_other_project() {
    for backfilling in ["off", "aggressive"] {
        let backfilling = serde_json::from_value(backfilling.into()).unwrap();
        let mut site = limited(1, 1).with(LeaseSettings { backfilling, ..settings() });
        site.book(of("red", best_effort("first", 512, 5)));
        site.book(of("red", best_effort("second", 512, 5)));
        site.book(of("blue", best_effort("other", 512, 50)));
        site.refuses(of("red", create("large", 2, 512, json!({"duration": 5}))), "even while no other lease");
        site.refuses(
            of("red", create("due", 1, 512, json!({"duration": 5, "deadline": at(7)}))),
            "over quota",
        );
        site.run_to(3);
        assert_eq!(["first", "other"].map(|name| site.lease(name)["state"].clone()), ["active", "active"]);
        assert_ne!(site.lease("second")["state"], "active");
        site.run_to(9);
        assert_eq!(site.lease("second")["state"], "active");
    }
}

#[test]
fn the_verdict_counts_leases_as_the_planner_does() {
    let mut site = limited(2, 2);
    site.book(red("a", 100, 200));
    site.book(red("b", 200, 300));
    let [boot, overlapping] = site.race([of("red", run_instance(&["vm"], 1)), red("c", 150, 160)]);
    boot.unwrap();
    assert_says(&overlapping.unwrap_err(), "InstanceLimitExceeded");

    let mut site = limited(2, 2);
    site.book(red("a", 100, 200));
    let replies = site.race([red("b", 200, 300), of("red", run_instance(&["vm"], 1))]);
    assert!(replies.iter().all(Result::is_ok), "{replies:?}");
}

#[test]
fn a_lowered_quota_lets_a_lease_keep_its_time_on_another_host() {
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096)]);
    site.book(red("a", 10, 20));
    let first = site.host_of("a");
    site.cloud = site.cloud.under(json!({"quota": {"instances": 0}}));
    site.book(admin("disable_hosts", json!({"hosts": [first]})));
    site.run_to(12);
    assert_eq!(site.lease("a")["state"], "active");
    assert_ne!(site.host_of("a"), first);
    site.refuses(of("red", update("a", json!({"extend_by": 1}))), "over quota");
}

#[test]
fn a_copy_of_the_hosts_agrees_on_what_a_project_uses() {
    let mut site = Site::new(1, &[("h", 1024), ("k", 1024)]);
    site.book(of("red", create("running", 2, 512, json!({"start": at(1), "end": at(50)}))));
    site.book(red("overlapping", 40, 60));
    site.book(red("later", 100, 200));
    site.run_to(3);
    let (zone, mut copy) = (site.cloud.workers[0].ledger(), Ledger::default());
    for id in zone.known_ids() {
        Restorer::default().restore(zone.host_snapshot(id, &[]), &mut copy).unwrap();
    }
    assert_eq!([zone, &copy].map(|ledger| ledger.usage("red").instances), [3, 3]);
    assert_eq!(zone.usage_by_project(), copy.usage_by_project());
}
