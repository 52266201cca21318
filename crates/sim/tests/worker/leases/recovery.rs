//! The loss of workers, and of the journal.

use super::*;

#[test]
fn a_successor_casts_what_the_leader_had_journalled_and_repeats_nothing_that_it_had_ticked_off() {
    let mut site = Site::new(2, &[("h", 4096)]);
    site.book(reserve("early", 1024, 1, 100));
    site.book(reserve("a", 1024, 3, 100));
    site.run_to(2);
    site.cloud.now += TICK;
    site.cloud.advance(0);
    site.cloud.read_journal();
    let lost: Value = serde_json::from_slice(&site.cloud.unconfirmed[0].1.body).unwrap();

    site.cloud.replace(0, Rules::default());
    let mut site = site.with(settings());
    site.run_to(10);

    let casts = site.cloud.casts();
    assert_eq!((casts.len(), casts[1].1), (2, &lost));
    assert_eq!(site.told("a"), ["started"]);
}

#[test]
fn a_worker_that_starts_from_a_snapshot_catches_up_on_what_all_had_missed() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.cloud.replace(0, Rules { snapshot_entries: 1, ..Rules::default() });
    site.book(reserve("overdue", 4096, 6, 20));
    site.book(reserve("missed", 4096, 20, 30));
    site.book(reserve("late", 4096, 30, 60));
    site.run_to(8);

    site.cloud.now = Duration::from_secs(40);
    let header = zonecast_core::ledger::Header::split(site.cloud.snapshot.as_ref().unwrap()).unwrap().0;
    site.cloud.trimmed = header.anchor.offset as usize;
    site.cloud.replace(0, Rules::default());
    site.run_to(61);

    let methods: Vec<_> = site.log.iter().map(|(_, method, _)| &**method).collect();
    assert_eq!((methods, site.log[3].0), (vec!["run", "terminate", "run", "terminate"], 60));
    assert_says(site.lease("missed")["reason"].as_str().unwrap(), "its time passed");
    assert_eq!(site.lease("late")["state"], "done");
}

/// A running lease on `k`, and a booked member of a group on `h`.
fn busy() -> Site {
    let mut site = Site::new(2, &[("unused", 1), ("h", 4096), ("k", 4096)]);
    site.book(of("red", filtered(reserve("running", 4096, 1, 20), json!({"force_hosts": ["k"]}))));
    let group = json!({"ignore_hosts": ["k"], "instance_group": {"uuid": "g", "policy": "anti-affinity"}});
    site.book(filtered(reserve("booked", 2048, 15, 25), group));
    site.run_to(3);
    site
}

#[track_caller]
fn assert_goes_on(site: &mut Site) {
    site.cloud.wait(5);
    site.run_to(10);
    assert_eq!(
        (site.cloud.used_mb(["h", "k"]), site.cloud.workers[0].ledger().usage("red").instances),
        ([2048, 4096], 1)
    );
    let member = json!({"ignore_hosts": ["unused"], "instance_group": {"uuid": "g"}});
    site.refuses(filtered(run_instance(&["vm"], 1), member), "1 at their limit of members");
    site.run_to(26);
    let casts = site.casts();
    assert_eq!(casts[casts.len() - 3..], ["15 run h", "20 terminate k", "25 terminate h"]);
    assert!(site.guests.is_empty());
}

#[test]
fn survivors_carry_the_leases_into_a_new_epoch() {
    let mut site = busy();
    site.cloud.read = vec![0, 0];
    site.cloud.lose_journal();
    site.settle();
    assert_eq!(site.cloud.workers[0].ledger().epoch(), 1);
    assert_goes_on(&mut site);
}

#[test]
fn an_export_carries_them_to_a_zone_that_numbers_its_hosts_otherwise() {
    let old = busy();
    let exported = Ledger::load(&old.cloud.workers[0].ledger().snapshot(Anchor::default())).unwrap();
    let mut site = Site::new(2, &[("k", 4096), ("h", 4096), ("unused", 1)]);
    (site.guests, site.cloud.now, site.cloud.last_tag) = (old.guests, old.cloud.now, old.cloud.last_tag);
    site.cloud.import(7, exported);
    site.cloud.wait(1);
    site.cloud.replace(1, Rules::default());
    assert_goes_on(&mut site);
}

fn export(site: &Site) -> Ledger {
    Ledger::load(&site.cloud.workers[0].ledger().snapshot(Anchor::default())).unwrap()
}

fn import(site: &mut Site, exported: Ledger) {
    site.cloud.import(7, exported);
    site.cloud.wait(1);
    site.cloud.replace(1, Rules::default());
}

/// The same hosts and guests, under a journal and workers that know nothing.
fn after_total_loss(old: Site) -> Site {
    let mut site = Site::new(2, &old.live).with(LeaseSettings { grace_time: 100, ..settings() });
    (site.guests, site.cloud.now, site.cloud.last_tag) = (old.guests, old.cloud.now, old.cloud.last_tag);
    site.keeps_lease_ends = old.keeps_lease_ends;
    site.report();
    site
}

#[test]
fn a_merge_keeps_the_leases_of_both_sides_whichever_changed_last() {
    for own_count in [1, 40] {
        let mut old = busy();
        for number in 0..10 {
            old.book(update("booked", json!({"name": "booked", "end": at(34 - number)})));
        }
        let exported = export(&old);
        let mut site = after_total_loss(old);
        for number in 0..own_count {
            site.book(reserve(&format!("own {number}"), 4096, 100 + number, 101 + number));
        }
        let zone = site.cloud.workers[0].ledger();
        assert_eq!(zone.leases().revised_at() > exported.leases().revised_at(), own_count > 1);
        assert_eq!(zone.lease_conflicts(&exported, 3), []);
        import(&mut site, exported);
        site.run_to(26);
        assert_eq!(site.casts(), ["15 run h", "20 terminate k", "25 terminate h"]);
        assert_eq!(site.cloud.workers[0].ledger().leases().live().count(), own_count as usize);
        site.run_to(100);
        assert_eq!(site.lease("own 0")["state"], "active");
    }
}

#[test]
fn an_older_export_of_the_same_zone_undoes_no_change() {
    let mut site = busy();
    let exported = export(&site);
    site.book(of("red", update("running", json!({"end": at(40)}))));
    site.book(about("cancel_lease", "booked"));
    assert_eq!(site.cloud.workers[0].ledger().lease_conflicts(&exported, 3), []);
    import(&mut site, exported);
    site.run_to(45);
    assert_eq!(site.casts()[1..], ["40 terminate k"]);
}

#[test]
fn a_merge_names_the_leases_that_a_host_cannot_keep_together() {
    let group = json!({"instance_group": {"uuid": "g", "policy": "anti-affinity"}});
    for (own, words) in [
        (reserve("own", 4096, 20, 30), "host \"h\" has too little RAM"),
        (filtered(reserve("own", 1024, 20, 30), group), "a server group's rule"),
    ] {
        let exported = export(&busy());
        let mut site = Site::new(1, &[("h", 4096)]);
        site.cloud.last_tag = 1000;
        site.book(own);
        let zone = site.cloud.workers[0].ledger();
        let [conflict] = &zone.lease_conflicts(&exported, 3)[..] else { panic!("one conflict") };
        [words, "\"own\"", "\"booked\""].iter().for_each(|part| assert_says(&conflict.to_string(), part));
        assert_eq!(zone.lease_conflicts(&exported, 25), []);
    }
}

/// A lease that was booked until 20 and extended to 60.
fn extended(keeps_lease_ends: bool) -> Site {
    let mut site = Site { keeps_lease_ends, ..Site::new(2, &[("h", 4096)]) };
    site.report();
    site.book(reserve("a", 1024, 1, 20));
    site.run_to(3);
    site.book(update("a", json!({"end": at(60)})));
    site.run_to(5);
    site
}

#[test]
fn a_lost_leases_guest_is_stopped_at_its_extended_end_and_destroyed_after_the_grace_period() {
    let mut site = after_total_loss(extended(true));
    site.run_to(60);
    assert_eq!((site.casts().len(), site.guests.len()), (0, 1));
    site.run_to(159);
    assert_eq!((site.log.len(), &*site.log[0].1, site.log[0].0 <= 85), (1, "stop", true));
    site.run_to(185);
    assert!(site.guests.is_empty(), "{:?}", site.casts());
}

#[test]
fn a_lost_leases_guest_whose_end_nobody_knows_is_only_stopped() {
    let mut site = after_total_loss(extended(false));
    site.run_to(100);
    assert!(site.log.is_empty());
    site.run_to(400);
    assert_eq!((site.log.len(), &*site.log[0].1, site.guests.len()), (1, "stop", 1));
}

#[test]
fn a_lease_that_is_imported_late_finds_its_guest_untouched() {
    let old = extended(true);
    let exported = export(&old);
    let mut site = after_total_loss(old);
    site.run_to(45);
    assert_eq!(site.cloud.workers[0].ledger().leases().guests_of_lost_leases().count(), 1);
    import(&mut site, exported);
    site.run_to(100);
    assert_eq!(site.casts(), ["60 terminate h"]);
}

#[test]
fn a_backup_that_is_older_than_an_extension_does_not_cut_the_lease_short() {
    for imported_at in [10, 70] {
        let mut old = extended(true);
        let exported = export(&old);
        old.book(update("a", json!({"end": at(120)})));
        let mut site = after_total_loss(old);
        site.run_to(imported_at);
        import(&mut site, exported);
        site.report();
        site.run_to(125);
        assert_eq!(
            site.casts().iter().filter(|it| !it.contains("set_lease_end")).collect::<Vec<_>>(),
            ["120 terminate h"]
        );
    }
}
