//! One account of capacity, and one set of rules, for leases and plain instances.

use super::*;

fn with_gpu(message: Value) -> Value {
    in_flavor(message, "extra_specs", json!({"resources:VGPU": 1}))
}

#[test]
fn a_plain_instance_leaves_the_most_that_leases_will_hold_at_once() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("a", 2048, 5, 10));
    site.book(reserve("b", 1024, 8, 20));
    site.book(reserve("c", 2048, 20, 30));
    site.refuses(
        run_instance(&["large"], 1025),
        "most free 1024); a host would do, but for room that leases have reserved",
    );
    assert!(!site.refusal(run_instance(&["huge"], 4097)).contains("lease"));
    site.book(run_instance(&["small"], 1024));
    site.refuses(reserve("d", 4096, 100, 110), "most free 3072");

    // A lease's running guest is not counted on top of its reservation.
    let used = [6, 9, 12, 25, 32].map(|second| {
        site.run_to(second);
        site.cloud.used_mb(["h"])[0]
    });
    assert_eq!(used, [4096, 4096, 3072, 3072, 1024]);
}

#[test]
fn of_two_that_race_for_the_same_room_the_second_is_refused() {
    let (plain, lease) = (run_instance(&["vm"], 4096), reserve("a", 4096, 100, 200));
    for pair in [[&plain, &lease], [&lease, &plain], [&lease, &reserve("b", 4096, 150, 250)]] {
        let mut site = Site::new(2, &[("h", 4096)]);
        let [first, second] = site.race(pair.map(Value::clone));
        assert!(first.is_ok() && second.is_err(), "{first:?} {second:?}");
        assert_eq!(site.cloud.used_mb(["h"]), [4096]);
    }
}

#[test]
fn a_lost_race_is_no_refusal() {
    let mut site = Site::new(2, &[("h", 4096)]);
    let replies = site.race([reserve("a", 4096, 100, 200), reserve("b", 4096, 200, 300)]);
    assert!(replies.iter().all(Result::is_ok), "{replies:?}");
}

#[test]
fn a_waiting_lease_starts_when_a_plain_instance_gives_up_its_room() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(run_instance(&["vm"], 2048));
    site.book(best_effort("running", 2048, 100));
    site.book(best_effort("booked", 2048, 100));
    site.run_to(8);
    site.guests.remove(&("h".into(), "vm".into()));
    site.run_to(12);
    assert_eq!(site.lease("booked")["state"], "active");
}

#[test]
fn leases_obey_the_filters() {
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096), ("off", 4096)]);
    site.book(admin("disable_hosts", json!({"hosts": ["off"]})));
    site.book(filtered(reserve("a", 4096, 10, 20), json!({"ignore_hosts": ["h"]})));
    assert_eq!(site.host_of("a"), "k");
    site.refuses(filtered(reserve("b", 4096, 10, 20), json!({"ignore_hosts": ["h"]})), "no room");
    let fussy = with_gpu(reserve("c", 1, 10, 20));
    site.refuses(fussy, "3 hosts: 2 short of VGPU (wanted 1, most free 0), 1 disabled");
}

#[test]
fn a_countable_resource_is_reserved_too() {
    let mut site = Site::new(1, &[]);
    let resources = json!({"VGPU": {"total": 1, "used": 0}});
    let capabilities =
        json!({"memory_mb": 4096, "memory_mb_used": 0, "resources": resources, "instances": []});
    site.cloud.describe("compute", "h", capabilities);
    site.book(with_gpu(reserve("a", 1, 10, 20)));
    site.book(with_gpu(reserve("b", 1, 20, 30)));
    site.refuses(with_gpu(reserve("c", 1, 15, 25)), "no room");
    site.refuses(with_gpu(run_instance(&["vm"], 1)), "leases have reserved");
}

#[test]
fn anti_affinity_holds_among_booked_and_plain_members() {
    let mut site = Site::new(2, &[("h", 4096), ("k", 4096)]);
    let apart = |message| in_group(message, "anti-affinity");
    let pair = site.book(apart(create("pair", 2, 1, json!({"start": at(3), "duration": 10}))));
    assert_ne!(pair["instances"][0]["host"], pair["instances"][1]["host"]);
    for second in [0, 5] {
        site.run_to(second);
        site.refuses(apart(run_instance(&["vm"], 1)), "anti-affinity group");
        site.refuses(apart(reserve("overlapping", 1, 10, 20)), "no room");
    }
    site.book(apart(reserve("later", 1, 13, 200)));
    site.run_to(15);
    let placed = site.book(apart(run_instance(&["vm"], 1)))["placements"][0]["host"].clone();
    assert_ne!(placed, site.host_of("later"));
    site.book(apart(reserve("last", 1, 300, 400)));
    assert_ne!(placed, site.host_of("last"));
}

#[test]
fn affinity_holds_among_booked_and_plain_members() {
    let mut site = Site::new(1, &[("small", 2048), ("large", 65536)]);
    let together = |message| in_group(message, "affinity");
    site.book(filtered(
        reserve("a", 1024, 10, 20),
        json!({"ignore_hosts": ["large"], "instance_group": {"uuid": "g", "policy": "affinity"}}),
    ));
    site.refuses(together(create("b", 2, 1024, json!({"start": at(10), "duration": 5}))), "no room");
    assert_eq!(site.book(together(run_instance(&["vm"], 1)))["placements"][0]["host"], "small");
}

#[test]
fn members_that_race_keep_their_groups_rule_and_their_projects_quota() {
    let (plain, lease) = (run_instance(&["vm"], 1), reserve("a", 1, 100, 200));
    for pair in [[&plain, &lease], [&lease, &plain]] {
        let mut site = Site::new(2, &[("h", 4096)]);
        let [first, second] = site.race(pair.map(|message| in_group(message.clone(), "anti-affinity")));
        assert_says(&second.unwrap_err(), "anti-affinity group");
        first.unwrap();

        let mut site = Site::new(2, &[("h", 4096)]);
        site.cloud = site.cloud.under(json!({"quota": {"instances": 1}}));
        let [first, second] = site.race(pair.map(|message| of("red", message.clone())));
        assert_says(&second.unwrap_err(), "InstanceLimitExceeded");
        first.unwrap();
    }
}

#[test]
fn room_that_a_host_has_just_lost_is_not_booked_again() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("early", 4096, 100, 200));
    site.live[0].1 = 2048;
    site.report();
    site.book(reserve("first", 2048, 300, 400));
    site.refuses(reserve("second", 2048, 300, 400), "no room");
}
