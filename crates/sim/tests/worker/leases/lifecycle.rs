//! What hosts are sent, and owners told, as time passes.

use super::*;
use zonecast_core::lease::{MigrationMode, Suspension};

#[test]
fn a_reservation_fetches_its_image_starts_gives_notice_and_stops() {
    let mut site = Site::new(2, &[("h", 4096)]);
    let mut message =
        of("red", create("a", 2, 1024, json!({"start": at(10), "duration": 10, "image_size_mb": 250})));
    message["args"]["request_spec"]["image"] = json!({"id": "debian"});
    let id = site.book(message)["id"].clone();
    site.run_to(16);
    assert_eq!(site.told("a"), ["started"]);
    site.run_to(22);

    assert_eq!(site.casts()[1..], ["10 run h", "10 run h", "20 terminate h", "20 terminate h"]);
    assert!(site.log[0].0 <= 8 && site.log[0].1 == "cache_image", "{:?}", site.log);
    assert_eq!(site.told("a"), ["started", "ending", "ended"]);
    assert_eq!(site.lease("a")["state"], "done");
    for (_, cast) in site.cloud.sent.iter().filter(|(to, _)| matches!(to, Destination::Host { .. })) {
        assert_eq!(cast["lease_id"], id);
        assert!(wire::node::read_order(cast.to_string().as_bytes()).is_ok(), "{cast}");
    }
    assert_eq!(site.cloud.used_mb(["h"]), [0]);
}

#[test]
fn a_lease_that_is_extended_gets_notice_of_its_new_end_and_one_that_is_cancelled_stops_at_once() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("a", 1024, 2, 10));
    site.run_to(8);
    site.refuses(update("a", json!({"start": at(20)})), "has begun");
    site.book(update("a", json!({"end": at(15)})));
    site.run_to(13);
    site.book(about("cancel_lease", "a"));
    assert_eq!(site.told("a"), ["started", "ending", "ending", "ended"]);
    assert_eq!(site.casts(), ["2 run h", "13 terminate h"]);
}

#[test]
fn of_back_to_back_reservations_the_second_is_cast_only_once_the_firsts_stop_is_confirmed() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("a", 4096, 2, 5));
    site.book(reserve("b", 4096, 5, 8));
    site.book(reserve("c", 4096, 9, 30));
    site.run_to(4);
    site.cloud.now += TICK;
    site.cloud.advance(0);
    site.cloud.read_journal();
    assert_eq!(site.cloud.unconfirmed.len(), 1);
    site.settle();
    site.run_to(10);
    assert_eq!(site.casts(), ["2 run h", "5 terminate h", "5 run h", "8 terminate h", "9 run h"]);
}

/// A best-effort lease that a reservation on its host `h` displaces from 10 to 20.
fn preempted(hosts: &[(&'static str, i64)], settings: LeaseSettings) -> (Site, Value) {
    let mut site = Site::new(1, hosts).with(settings);
    let batch = site.book(best_effort("batch", 4096, 15));
    site.run_to(2);
    site.book(filtered(reserve("urgent", 4096, 10, 20), json!({"force_hosts": ["h"]})));
    (site, batch["instances"][0]["uuid"].clone())
}

#[test]
fn a_preempted_lease_is_suspended_and_resumed_and_takes_no_commands_meanwhile() {
    let (mut site, instance) = preempted(&[("h", 4096)], settings());
    site.run_to(12);
    site.refuses(admin("resume", json!({"instance_uuid": instance})), "InstanceInvalidState");
    site.run_to(30);
    let expected = ["1 run h", "9 suspend h", "10 run h", "20 terminate h", "20 resume h", "28 terminate h"];
    assert_eq!(site.casts(), expected);
    assert_eq!(site.told("batch"), ["started", "suspended", "resumed", "ending", "ended"]);
}

#[test]
fn without_suspension_it_starts_again_with_new_instances() {
    let (mut site, instance) =
        preempted(&[("h", 4096)], LeaseSettings { suspension: Suspension::None, ..settings() });
    site.run_to(21);
    assert_eq!(site.casts(), ["1 run h", "10 terminate h", "10 run h", "20 terminate h", "20 run h"]);
    assert_eq!(site.told("batch"), ["started", "requeued", "started"]);
    assert_ne!(site.lease("batch")["instances"][0]["uuid"], instance);
}

/// The suspended lease has been sent on its way to `k`.
fn migrating() -> (Site, String) {
    let settings =
        LeaseSettings { migration: MigrationMode::Yes, imagetransfer_bandwidth: 100_000, ..settings() };
    let (mut site, instance) = preempted(&[("h", 4096)], settings);
    site.live.push(("k", 4096));
    site.run_to(15);
    assert!(
        site.log.iter().any(|(_, method, host)| method == "live_migration" && host == "h"),
        "{:?}",
        site.log
    );
    assert!(!site.log.iter().any(|(_, method, _)| method == "resume"), "{:?}", site.log);
    (site, instance.as_str().unwrap().into())
}

#[test]
fn a_lease_that_migrates_is_resumed_once_its_guest_has_arrived() {
    let (mut site, instance) = migrating();
    site.carry(&instance, "h", "k");
    assert_eq!(site.casts().last().unwrap(), "15 resume k");
}

#[test]
fn a_lease_whose_migration_fails_resumes_where_it_lies() {
    let (mut site, instance) = migrating();
    site.book(admin("release_instance", json!({"instance_uuid": instance, "host": "k"})));
    site.run_to(19);
    assert_says(site.lease("batch")["reason"].as_str().unwrap(), "its migration has failed");
    assert_eq!((site.host_of("batch"), site.cloud.used_mb(["k"])), (json!("h"), [0]));
    site.run_to(23);
    assert_eq!(site.lease("batch")["state"], "active");
    assert_eq!(site.guests[&("h".into(), instance)]["state"], "active");
    assert_eq!(site.log.iter().filter(|(_, method, _)| method == "live_migration").count(), 1);
}

#[test]
fn its_instances_take_commands_and_it_ends_with_the_last_that_is_deleted() {
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096)]);
    let instances =
        site.book(create("a", 2, 1024, json!({"start": "now", "duration": 100})))["instances"].clone();
    site.run_to(2);
    let on = |method, at: usize| admin(method, json!({"instance_uuid": instances[at]["uuid"]}));
    site.book(on("reboot", 0));
    site.book(on("delete", 0));
    site.run_to(5);
    assert_eq!(site.lease("a")["state"], "active");
    site.book(on("delete", 1));
    site.run_to(8);
    assert_eq!((&site.lease("a")["state"], site.cloud.used_mb(["h", "k"])), (&json!("done"), [0, 0]));
}

#[test]
fn an_id_that_a_plain_instance_has_taken_meanwhile_is_not_used() {
    let mut site = Site::new(1, &[("h", 4096)]);
    let mut message = reserve("a", 1024, 3, 6);
    message["args"]["request_spec"]["instance_uuids"] = json!(["vm"]);
    site.book(message.clone());
    site.book(run_instance(&["vm"], 1024));
    site.refuses(message, "InstanceExists");
    site.run_to(4);
    assert_eq!(site.guests.len(), 2);
    site.run_to(8);
    assert_eq!(Vec::from_iter(site.guests.keys()), [&("h".into(), "vm".into())]);
}
