//! Hosts that fail their leases.

use super::*;
use zonecast_core::ledger::{Record, Verdict};

/// `narrow` is booked on `h`, and could move. `wide` needs both hosts.
fn booked() -> Site {
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096)]);
    site.book(reserve("narrow", 4096, 80, 90));
    site.book(create("wide", 2, 4096, json!({"start": at(100), "duration": 10})));
    assert_eq!(site.host_of("narrow"), "h");
    site
}

/// The two ways in which the host `h` stops taking guests.
const OUT_OF_SERVICE: [fn(&mut Site); 2] =
    [|site| _ = site.live.remove(0), |site| _ = site.book(admin("disable_hosts", json!({"hosts": ["h"]})))];

#[test]
fn the_reservations_of_a_silent_or_disabled_host_move_or_are_at_risk_until_they_are_due() {
    for harm in OUT_OF_SERVICE {
        let mut site = booked();
        harm(&mut site);
        site.run_to(70);
        assert_eq!((site.told("narrow"), site.told("wide")), (vec!["moved"], vec!["at_risk"]));
        let problem =
            (zonecast_core::api::ProblemKind::LeasesAtRisk, "a lease has nowhere to run: wide".into());
        assert!(site.lease("wide")["at_risk"] == true && site.cloud.problems().contains(&problem));
        site.run_to(101);
        assert_eq!(
            (site.casts(), site.told("wide")),
            (vec!["80 run k".to_owned(), "90 terminate k".into()], vec!["at_risk", "failed"])
        );
    }
}

#[test]
fn a_reservation_that_was_at_risk_runs_if_its_host_comes_back() {
    let mut site = booked();
    let host = site.live.remove(0);
    site.run_to(70);
    site.live.push(host);
    site.run_to(73);
    assert_eq!(site.lease("wide")["reason"], json!(null));
    site.run_to(101);
    assert_eq!(site.told("wide"), ["at_risk", "started"]);
}

#[test]
fn those_of_a_host_that_is_declared_down_or_forgotten_move_or_fail_at_once() {
    for is_forgotten in [false, true] {
        let mut site = booked();
        site.live.remove(0);
        site.book(admin("host_down", json!({"host": "h"})));
        if is_forgotten {
            site.book(admin("forget_hosts", json!({"hosts": ["h"]})));
        }
        site.run_to(2);
        assert_eq!((site.host_of("narrow"), site.told("wide")), (json!("k"), vec!["failed"]));
        assert_says(site.lease("wide")["reason"].as_str().unwrap(), "one of its hosts was lost");
    }
}

#[test]
fn a_running_lease_fails_with_its_last_instance_and_is_swept_from_a_host_that_returns() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("a", 4096, 1, 100));
    site.run_to(2);
    let (host, guests) = (site.live.remove(0), site.guests.clone());
    site.book(admin("host_down", json!({"host": "h"})));
    site.run_to(4);
    assert_eq!(site.told("a"), ["started", "failed"]);

    (site.live, site.guests) = (vec![host], guests);
    site.run_to(25);
    assert!(site.guests.is_empty());
}

#[test]
fn a_host_that_shrinks_for_good_loses_its_reservation() {
    let mut site = booked();
    site.live[0].1 = 1024;
    site.run_to(5);
    assert_eq!(site.host_of("narrow"), "h");
    site.run_to(15);
    assert_eq!(site.host_of("narrow"), "k");
}

#[test]
fn a_failed_build_starts_again_elsewhere_until_the_attempts_run_out() {
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096), ("m", 4096), ("n", 4096)]);
    site.book(reserve("a", 4096, 1, 50));
    for second in [1, 3, 5] {
        site.cloud.wait(second - site.cloud.now.as_secs() as u32);
        site.settle();
        assert_eq!(site.lease("a")["end"], at(50));
        let (_, cast) = site.cloud.sent.iter().rfind(|(_, cast)| cast["method"] == "run_instance").unwrap();
        let back = wire::node::send_back(
            &cast.to_string(),
            cast["args"]["instance"]["host"].as_str().unwrap(),
            &zonecast_core::model::Failure::new(Default::default(), "broken"),
        );
        site.guests.clear();
        site.cloud.deliver(0, &serde_json::from_str(&back).unwrap(), false);
        site.settle();
    }
    site.run_to(8);
    let starts: Vec<_> = site.casts().into_iter().filter(|cast| cast.contains("run")).collect();
    assert_eq!(starts, ["1 run h", "3 run k", "5 run m"]);
    assert_eq!(site.told("a"), ["started", "moved", "started", "moved", "started", "failed"]);
    assert_eq!((site.cloud.results().len(), site.cloud.used_mb(["h", "k", "m", "n"])), (0, [0; 4]));
}

#[test]
fn a_start_that_finds_no_queue_goes_elsewhere_and_a_stop_is_sent_until_it_finds_one() {
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096)]);
    site.book(reserve("a", 4096, 1, 10));
    site.cloud.without_queue = vec!["h"];
    site.run_to(5);
    site.cloud.without_queue = vec!["k"];
    site.run_to(12);
    site.cloud.without_queue.clear();
    site.run_to(14);
    assert_eq!(site.casts(), ["3 run k", "6 terminate h", "13 terminate k"]);
}

#[test]
fn a_host_that_lists_no_instances_keeps_its_lease_past_the_settling_time() {
    let mut site = Site::new(1, &[]);
    let report = |site: &mut Site| {
        site.cloud.describe("compute", "h", json!({"memory_mb": 4096, "memory_mb_used": 0}))
    };
    report(&mut site);
    site.book(reserve("a", 4096, 1, 300));
    for second in (50..=250).step_by(50) {
        site.run_to(second);
        report(&mut site);
    }
    assert_eq!(site.casts(), ["1 run h"]);
}

#[test]
fn a_lease_that_is_pinned_to_a_host_out_of_service_is_not_moved_to_it() {
    for harm in OUT_OF_SERVICE {
        let pinned = |message| filtered(message, json!({"force_hosts": ["h"]}));
        let mut site = Site::new(1, &[("h", 4096), ("k", 4096)]);
        site.book(pinned(reserve("fixed", 4096, 80, 90)));
        site.book(pinned(create(
            "due",
            1,
            4096,
            json!({"start": at(200), "duration": 9, "deadline": at(900)}),
        )));
        harm(&mut site);
        site.run_to(70);
        assert_eq!((site.told("fixed"), site.told("due")), (vec!["at_risk"], vec!["at_risk"]));
        site.refuses(pinned(reserve("new", 1, 300, 400)), "NoValidHost");
        site.run_to(81);
        assert_eq!((site.told("fixed"), site.casts()), (vec!["at_risk", "failed"], vec![]));
    }
}

#[test]
fn nor_is_one_whose_agent_has_said_that_it_is_going() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(filtered(reserve("a", 4096, 80, 90), json!({"force_hosts": ["h"]})));
    site.live.clear();
    let last = json!({"memory_mb": 4096, "memory_mb_used": 0, "instances": [], "forced_down": true});
    site.cloud.describe("compute", "h", last);
    site.run_to(5);
    assert_eq!(site.told("a"), ["at_risk"]);
}

#[test]
fn a_start_that_a_host_down_has_overtaken_does_not_hold() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("a", 4096, 5, 100));
    site.run_to(4);
    let before = site.cloud.workers[0].ledger().clone();
    site.run_to(6);
    site.book(admin("host_down", json!({"host": "h"})));
    let find = |word: &str| {
        let records =
            site.cloud.journal.iter().filter_map(|it| serde_json::from_slice::<Record>(&it.body).ok());
        let mut ops = records.flat_map(|record| record.ops).map(|op| serde_json::to_string(&op).unwrap());
        ops.find(|op| op.contains(word)).unwrap()
    };
    let (start, down) = (find(r#""deed":"start""#), find(r#""host_down":"#));
    let verdict = |ops: &[&str]| {
        let mut ledger = before.clone();
        ops.iter()
            .map(|op| ledger.apply(&serde_json::from_str(op).unwrap()))
            .collect::<Vec<_>>()
            .pop()
            .unwrap()
    };
    let as_released = start.replace("heeds_host_down", "unknown");
    let verdicts = [verdict(&[&start]), verdict(&[&down, &start]), verdict(&[&down, &as_released])];
    assert_eq!(verdicts, [Verdict::Held, Verdict::Lost, Verdict::Held]);
}
