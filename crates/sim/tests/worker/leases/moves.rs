//! An operator moves a lease's instances.

use super::*;

fn on(host: &str, message: Value) -> Value {
    filtered(message, json!({"force_hosts": [host]}))
}

fn migrate(instance: &str) -> Value {
    admin("live_migration", json!({"instance_uuid": instance}))
}

/// The lease `a` fills `h` until 30.
fn running() -> (Site, String) {
    let mut site = Site { keeps_lease_ends: true, ..Site::new(2, &[("h", 4096), ("k", 4096)]) };
    site.report();
    site.book(reserve("a", 4096, 1, 30));
    site.run_to(3);
    assert_eq!(site.host_of("a"), "h");
    let instance = site.instance_of("a");
    (site, instance)
}

#[test]
fn the_destination_needs_room_until_the_lease_ends_and_the_booking_follows() {
    let (mut site, instance) = running();
    site.book(on("k", reserve("next", 4096, 29, 50)));
    site.refuses(migrate(&instance), "short of RAM");
    site.book(update("next", json!({"start": at(30)})));
    site.book(migrate(&instance));
    site.refuses(reserve("b", 4096, 10, 20), "no room");
    site.refuses(update("a", json!({"extend_by": 1})), "no room");

    site.carry(&instance, "h", "k");
    assert_eq!((site.host_of("a"), site.cloud.used_mb(["h", "k"])), (json!("k"), [0, 4096]));
    assert_eq!(site.casts().last().unwrap(), "3 set_lease_end k");
    site.book(on("h", reserve("b", 4096, 10, 20)));
    site.run_to(30);
    assert_eq!(
        site.casts().iter().filter(|it| it.starts_with("30 ")).take(2).collect::<Vec<_>>(),
        ["30 terminate k", "30 run k"]
    );
}

#[test]
fn of_a_move_and_a_booking_that_race_for_the_same_room_the_second_is_refused() {
    let (mut site, instance) = running();
    let moved = site.as_call(migrate(&instance));
    let ledger = site.cloud.workers[0].ledger().leases().revised_at();
    site.cloud.deliver(0, &moved, false);
    site.cloud.last_tag += 1;
    let booked = site.as_call(reserve("b", 4096, 10, 20));
    site.cloud.deliver(1, &booked, false);
    site.settle();
    assert!(site.cloud.workers[0].ledger().leases().revised_at() > ledger);
    assert!(site.reply_to(&moved).is_ok() != site.reply_to(&booked).is_ok());
}

#[test]
fn a_move_that_fails_frees_the_destination_and_the_lease_runs_on() {
    let (mut site, instance) = running();
    site.book(migrate(&instance));
    site.cloud.restart_from_snapshot(0);
    let mut site = site.with(settings());
    site.book(admin("release_instance", json!({"instance_uuid": instance, "host": "k"})));
    site.run_to(8);
    assert_eq!((site.host_of("a"), site.cloud.used_mb(["h", "k"])), (json!("h"), [4096, 0]));
    assert_eq!(site.told("a"), ["started"]);
}

#[test]
fn a_lease_that_ends_during_a_move_is_stopped_at_both_ends() {
    let (mut site, instance) = running();
    site.book(migrate(&instance));
    site.run_to(30);
    let casts = site.casts();
    assert_eq!(casts[casts.len() - 2..], ["30 terminate h", "30 terminate k"]);
    site.run_to(33);
    assert_eq!(site.lease("a")["state"], "done");
    assert_eq!(site.cloud.workers[0].ledger().leases().reserved_hosts().count(), 0);
}

#[test]
fn a_guest_that_arrives_after_its_lease_was_suspended_is_suspended_and_resumes_there() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(best_effort("batch", 4096, 100));
    site.run_to(3);
    site.book(reserve("urgent", 4096, 10, 20));
    site.live.push(("k", 4096));
    site.run_to(4);
    let instance = site.instance_of("batch");
    site.book(migrate(&instance));
    site.run_to(12);
    assert!(site.casts().contains(&"9 suspend h".to_owned()), "{:?}", site.casts());
    site.guests.get_mut(&("h".into(), instance.clone())).unwrap()["state"] = "active".into();
    site.carry(&instance, "h", "k");
    assert_eq!(site.casts().last().unwrap(), "12 suspend k");
    site.run_to(23);
    assert_eq!((site.lease("batch")["state"].clone(), site.host_of("batch")), (json!("active"), json!("k")));
    assert_eq!(site.guests[&("k".into(), instance)]["state"], "active");
}

#[test]
fn neither_a_resize_nor_a_move_of_a_suspended_instance_is_allowed() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(best_effort("batch", 4096, 100));
    site.run_to(3);
    let instance = site.instance_of("batch");
    let resize = json!({"instance_uuid": instance, "instance_type": {"memory_mb": 512}});
    site.refuses(admin("prep_resize", resize), "keeps the size that was booked");
    site.book(reserve("urgent", 4096, 10, 20));
    site.run_to(12);
    site.refuses(migrate(&instance), "its lease has suspended it");
}

#[test]
fn a_guest_that_leaves_before_it_is_listed_as_built_has_failed_only_if_its_source_says_so() {
    for has_failed in [false, true] {
        let mut site = Site { confirms_moves: true, ..Site::new(1, &[("h", 4096), ("k", 4096)]) };
        site.report();
        site.book(reserve("a", 4096, 1, 30));
        site.cloud.wait(1);
        site.settle();
        site.guests.values_mut().for_each(|guest| guest["state"] = "building".into());
        site.report();
        let instance = site.instance_of("a");
        site.book(migrate(&instance));
        let position = site.cloud.workers[0].ledger().moves().get(&instance).unwrap().position;
        let say = |site: &mut Site, method: &str, host: &str, args: Value| {
            let args = with(with(args, "instance_uuid", json!(instance)), "position", json!(position));
            site.cloud.serve(0, &admin(method, with(args, "host", json!(host))), false);
        };
        for host in ["h", "k"] {
            say(&mut site, "begin_move", host, json!({"live": true, "copy_disks": false}));
        }
        let guest = site.guests.remove(&("h".into(), instance.clone())).unwrap();
        site.report();
        assert!(site.cloud.workers[0].ledger().moves().get(&instance).unwrap().left_unbuilt);
        if has_failed {
            let failure = json!({"class": "driver_error", "message": "vg7 is full"});
            say(&mut site, "report_move", "h", json!({"step": {"stay": {"failure": failure}}}));
        } else {
            site.guests.insert(("k".into(), instance.clone()), with(guest, "state", json!("active")));
        }
        site.run_to(5);
        assert_eq!((site.host_of("a"), site.instance_of("a") != instance), (json!("k"), has_failed));
    }
}
