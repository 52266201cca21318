//! A lease's instances are evacuated within their lease.

use super::*;

/// The lease `class` fills `h` from second 1 to second 40, and then `h` dies.
fn evacuated(others: &[(&'static str, i64)], prepare: fn(&mut Site)) -> Site {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("class", 4096, 1, 40));
    site.live.extend(others);
    site.run_to(3);
    prepare(&mut site);
    site.live.remove(0);
    site.guests.clear();
    site.book(admin("host_down", json!({"host": "h", "evacuate": true})));
    site.run_to(10);
    site
}

#[test]
fn it_takes_room_that_is_booked_for_later_and_is_stopped_at_the_end() {
    let mut site = evacuated(&[("k", 4096)], |site| {
        site.book(filtered(reserve("later", 4096, 50, 60), json!({"force_hosts": ["k"]})));
    });
    assert_eq!((site.host_of("class"), site.told("class")), (json!("k"), vec!["started"]));
    let lease_id = site.lease("class")["id"].take();
    assert_eq!(site.guests.values().map(|guest| &guest["lease_id"]).collect::<Vec<_>>(), [&lease_id]);
    site.refuses(reserve("rival", 4096, 20, 30), "LeaseRefused");
    site.run_to(52);
    assert_eq!(
        (site.told("class"), site.told("later")),
        (vec!["started", "ending", "ended"], vec!["started"])
    );
    assert_eq!(site.guests.len(), 1);
}

#[test]
fn it_waits_rather_than_take_room_that_is_booked_within_its_time_and_may_return_to_its_own_host() {
    let mut site = evacuated(&[("k", 4096)], |site| {
        site.book(filtered(reserve("soon", 4096, 30, 60), json!({"force_hosts": ["k"]})));
    });
    assert_eq!((site.cloud.workers[0].status().waiting, site.told("class")), (1, vec!["started"]));
    site.live.push(("h", 4096));
    site.run_to(14);
    assert_eq!(site.guests.keys().map(|(host, _)| &**host).collect::<Vec<_>>(), ["h"]);
}

#[test]
fn it_is_given_up_if_its_lease_ends_while_it_waits() {
    let mut site = evacuated(&[], |_| ());
    site.run_to(45);
    site.live.push(("k", 4096));
    site.run_to(50);
    assert_eq!((site.cloud.workers[0].status().waiting, site.guests.len()), (0, 0));
    assert!(site.cloud.events.iter().any(|(_, event)| event.kind == "given_up"));
}

#[test]
fn a_host_that_fails_it_does_not_make_the_lease_start_again() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("class", 4096, 1, 40));
    site.live.extend([("unplugged", 16384), ("k", 4096)]);
    site.run_to(3);
    site.cloud.without_queue = vec!["unplugged"];
    site.live.remove(0);
    site.book(admin("host_down", json!({"host": "h", "evacuate": true})));
    site.run_to(10);
    let (_, cast) = site.cloud.sent.iter().rfind(|(_, body)| body["method"] == "run_instance").unwrap();
    assert_eq!(cast["args"]["filter_properties"]["retry"]["hosts"], json!(["unplugged", "k"]));
    assert_eq!((site.host_of("class"), site.told("class")), (json!("k"), vec!["started"]));
}

#[test]
fn what_is_left_of_it_on_its_old_host_is_cleared_once_the_lease_has_ended() {
    let mut site = evacuated(&[("k", 4096)], |_| ());
    let report = json!({"memory_mb": 4096, "memory_mb_used": 0, "instances": [], "leftovers": [site.instance_of("class")]});
    site.cloud.describe("compute", "h", report);
    let is_cleared =
        |site: &Site| site.log.iter().any(|(_, method, host)| method == "clear_leftover" && host == "h");
    site.run_to(39);
    assert!(!is_cleared(&site));
    site.run_to(55);
    assert!(is_cleared(&site));
}

#[test]
fn it_evicts_only_if_its_lease_outlasts_the_notice_and_the_wait_for_the_delete() {
    for (end, evicts) in [(1000, true), (100, false), (30, false)] {
        let mut site = Site::new(1, &[("h", 4096)]);
        site.book(reserve("class", 4096, 1, end));
        site.live.push(("k", 4096));
        site.run_to(3);
        site.book(crate::evictions::spot(run_instance(&["s"], 4096)));
        site.live.remove(0);
        site.book(admin("host_down", json!({"host": "h", "evacuate": true})));
        site.run_to(10);
        assert!(site.cloud.workers[0].ledger().wait_queue().instance_count() == 1);
        assert_eq!(site.cloud.events.iter().any(|(_, event)| event.kind == "evicting"), evicts);
    }
}
