//! Ways in which other schedulers have failed. `docs/testing.md` gives the source of each.

use serde_json::json;

use crate::harness::{
    Message, Outcome, Zone, assert_mentions, boot, release, report, select_hosts, unique_id, wait_until,
};

/// What a node sends back when it fails to build.
fn reschedule(outcome: &Outcome) -> Message {
    Message::request("run_instance", outcome.casts[0].body["args"].clone())
}

/// Plays the nodes, of which those that `fails` names reschedule. Returns the hosts that were tried.
fn build(zone: &Zone, mut request: Message, fails: impl Fn(&str) -> bool) -> Vec<String> {
    let mut tried = Vec::new();
    loop {
        let outcome = zone.ask(&request);
        let [host] = outcome.hosts()[..] else { return tried };
        tried.push(host.to_owned());
        if !fails(host) {
            return tried;
        }
        assert!(tried.len() < 10, "it is rescheduled without end: {tried:?}");
        request = reschedule(&outcome);
    }
}

fn vm() -> Message {
    boot(&[&unique_id()])
}

#[test]
fn fifty_requests_for_the_last_49_slots_of_a_thousand_hosts_get_one_refusal() {
    let (zone, mut workers) = (Zone::new(), Vec::new());
    for count in 1..=8 {
        workers.push(zone.worker());
        zone.observe("compute.#");
        // With each worker, 49 hosts gain a slot.
        let host = |n: usize| match n < 49 {
            true => report(&format!("host-{n}"), count),
            false => report(&format!("host-{n}"), 1).running(&[format!("old-{n}")]),
        };
        zone.fan_out((0..if count == 1 { 1000 } else { 49 }).map(|n| host(n).bytes()));

        let tally = zone.burst(&(0..50).map(|_| vm()).collect::<Vec<_>>());

        assert_eq!((tally.audit(1).len(), tally.refusals()), (49, 1), "{count} workers");
    }
}

#[test]
fn a_slot_is_not_sold_again_though_its_hosts_report_is_later_than_every_timeout() {
    let (zone, _worker) = Zone::serving("service_down_time = 2\nsettle_time = 1");
    let report_and_ask = || {
        zone.report([report("h1", 1)]);
        zone.ask(&vm())
    };
    wait_until("the slot to be taken", || report_and_ask().hosts() == ["h1"]);
    wait_until("the host to fall silent", || zone.ask(&vm()).refusal().contains("silent"));

    wait_until("the host to be back, and full", || report_and_ask().refusal().contains("short of RAM"));
}

#[test]
fn a_build_that_finds_a_deleted_instance_still_there_is_retried_elsewhere() {
    let zone = Zone::new();
    let _workers = zone.workers(2);
    zone.report([report("h1", 2)]);
    assert_eq!(zone.ask(&boot(&["old-1", "old-2"])).hosts(), ["h1"; 2]);
    zone.report([report("h2", 1)]);
    for old in ["old-1", "old-2"] {
        zone.call(release(old)).unwrap();
    }
    // Both workers must have seen the room return, or the first try may go to h2.
    wait_until("the room to return", || (0..4).all(|_| zone.call(select_hosts(3)).unwrap()[2].is_string()));

    assert_eq!(build(&zone, vm(), |host| host == "h1"), ["h1", "h2"]);
}

#[test]
fn a_request_for_five_where_four_fit_leaves_room_for_four() {
    let zone = Zone::new();
    let _workers = zone.workers(2);
    zone.report([report("h1", 2), report("h2", 2)]);

    zone.ask(&boot(&["a", "b", "c", "d", "e"])).refusal();

    assert_eq!(zone.ask(&boot(&["f", "g", "h", "i"])).hosts().len(), 4);
}

#[test]
fn of_a_hundred_requests_few_try_the_emptiest_host_that_fails_every_build() {
    let zone = Zone::with_settings("build_failure_penalty_time = 3600");
    let _workers = zone.workers(2);
    zone.report([report("broken", 900), report("h1", 60), report("h2", 60)]);

    let builds: Vec<_> = (0..100).map(|_| build(&zone, vm(), |host| host == "broken")).collect();

    assert!(builds.iter().all(|tried| tried.last().is_some_and(|host| host != "broken")));
    let detours = builds.iter().filter(|tried| tried.len() > 1).count();
    assert!((1..=2).contains(&detours), "{detours} tried it, though each worker need learn only once");
}

#[test]
fn one_tenants_bad_image_does_not_turn_others_away_from_healthy_hosts() {
    let (zone, _worker) = Zone::serving("build_failure_penalty_time = 3600");
    zone.report([report("h1", 64), report("h2", 32), report("h3", 16), report("h4", 8)]);
    let of = |project: &str| vm().spec("instance_properties.project_id", project).spec("image.id", project);

    for _ in 0..5 {
        assert_eq!(build(&zone, of("careless"), |_| true), ["h1", "h2", "h3"]);
    }

    assert_eq!(build(&zone, of("careful"), |_| false), ["h1"]);
}

#[test]
fn the_penalty_for_a_failed_build_fades() {
    let (zone, _worker) = Zone::serving("build_failure_penalty_time = 2");
    zone.report([report("h1", 64), report("h2", 8)]);
    assert_eq!(build(&zone, vm(), |host| host == "h1"), ["h1", "h2"]);

    wait_until("the host to be preferred again", || zone.call(select_hosts(1)) == Ok(json!(["h1"])));
}

#[test]
fn the_next_try_avoids_a_host_that_advertises_room_but_always_refuses() {
    // With no penalty, only the request's own history can steer it away.
    let (zone, _worker) = Zone::serving("[filter_scheduler]\nweight_classes = ['RAMWeigher']");
    zone.report([report("boastful", 100), report("honest", 5)]);

    for _ in 0..5 {
        assert_eq!(build(&zone, vm(), |host| host == "boastful"), ["boastful", "honest"]);
    }
}

#[test]
fn reschedules_stop_at_max_attempts_though_each_reaches_another_worker() {
    let zone = Zone::with_settings("[scheduler]\nmax_attempts = 4");
    zone.worker().terminate();
    zone.report((1..=6).map(|n| report(&format!("h{n}"), 10 - n)));
    let ask_a_new_worker = |request: &Message| {
        let mut worker = zone.worker();
        let outcome = zone.ask(request);
        worker.terminate();
        outcome
    };

    let mut request = vm();
    for host in ["h1", "h2", "h3", "h4"] {
        let outcome = ask_a_new_worker(&request);
        assert_eq!(outcome.hosts(), [host]);
        request = reschedule(&outcome);
    }

    assert_mentions(ask_a_new_worker(&request).refusal(), &["attempts"]);
    let _worker = zone.worker();
    assert_eq!(zone.fill().len(), 39, "no failed attempt still holds room");
}

#[test]
fn the_one_valid_host_among_ten_thousand_is_found_though_it_weighs_least() {
    let (zone, _worker) = Zone::serving("");
    let group = json!({"uuid": "g", "policy": "affinity"});
    let member = || vm().with("args.filter_properties.instance_group", group.clone());
    zone.report([report("needle", 4).capability("resources.VGPU", 1)]);
    assert_eq!(zone.ask(&member()).hosts(), ["needle"]);
    zone.fan_out((1..10_000).map(|n| report(&format!("hay-{n}"), 8 + n % 8).bytes()));
    zone.catch_up();

    for request in [member(), vm().flavor("extra_specs.resources:VGPU", 1)] {
        assert_eq!(zone.ask(&request).hosts(), ["needle"]);
    }
    assert_mentions(zone.ask(&member().flavor("memory_mb", 4096)).refusal(), &["10000 hosts"]);
}
