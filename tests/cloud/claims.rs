//! What frees the room that a placement took, and what must not.

use crate::harness::{SLOT_MB, Zone, boot, release, report};

const NOBODY: &[&str] = &[];

#[test]
fn stale_reports_free_nothing_even_after_all_workers_are_replaced() {
    let zone = Zone::new();
    let old_workers = zone.workers(2);
    let measured_when_empty = || (0..10).map(|n| report(&format!("host-{n}"), 2));
    zone.report(measured_when_empty());
    assert_eq!(zone.fill().len(), 20);

    zone.report(measured_when_empty());
    assert!(zone.fill().is_empty());

    for mut worker in old_workers {
        worker.terminate();
    }
    zone.report(measured_when_empty());
    let _new_workers = zone.workers(2);
    zone.report(measured_when_empty().chain([report("added", 1)]));
    assert_eq!(zone.fill(), ["added"]);
}

#[test]
fn a_release_frees_exactly_its_instance() {
    let zone = Zone::new();
    let _workers = zone.workers(2);
    zone.report([report("h1", 5)]);
    assert_eq!(zone.ask(&boot(&["double"]).flavor("memory_mb", 2 * SLOT_MB)).hosts(), ["h1"]);
    assert_eq!(zone.fill().len(), 3);

    zone.call(release("double")).unwrap();
    assert_eq!(zone.fill().len(), 2);

    zone.call(release("double")).unwrap();
    zone.call(release("never-placed")).unwrap();
    assert!(zone.fill().is_empty());
}

#[test]
fn a_release_may_be_a_cast() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 2)]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).hosts(), ["h1"; 2]);

    zone.cast([&release("a")]);
    zone.catch_up();

    assert_eq!(zone.fill(), ["h1"]);
}

#[test]
fn a_released_instance_that_its_host_still_counts_holds_its_room_until_the_next_report() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 2)]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).hosts(), ["h1"; 2]);
    zone.report([report("h1", 2).running(&["a", "b"])]);

    zone.call(release("a")).unwrap();
    assert!(zone.fill().is_empty());

    zone.report([report("h1", 2).running(&["b"])]);
    assert_eq!(zone.fill(), ["h1"]);
}

#[test]
fn a_report_that_stops_listing_an_instance_frees_exactly_its_room() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 4)]);
    assert_eq!(zone.ask(&boot(&["stays", "goes", "goes-later", "never-listed"])).hosts(), ["h1"; 4]);
    zone.report([report("h1", 4).running(&["stays", "goes", "goes-later"])]);
    assert!(zone.fill().is_empty());

    zone.report([report("h1", 4).running(&["stays", "goes-later"])]);
    assert_eq!(zone.fill().len(), 1);

    zone.report([report("h1", 4).running(NOBODY)]);
    assert_eq!(zone.fill().len(), 2, "an empty list is a list");
}

#[test]
fn a_report_that_understates_a_listed_instance_frees_nothing() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 2)]);
    assert_eq!(zone.ask(&boot(&["a", "b"])).hosts(), ["h1"; 2]);

    zone.report([report("h1", 2).running(&["a", "b"]).capability("memory_mb_used", 1)]);

    assert!(zone.fill().is_empty());
}

#[test]
fn a_listed_instance_is_not_counted_twice() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 5)]);
    assert_eq!(zone.ask(&boot(&["a", "b", "not-yet-listed"])).hosts(), ["h1"; 3]);

    zone.report([report("h1", 5).running(&["a", "b"])]);

    assert_eq!(zone.fill().len(), 2);
}

#[test]
fn a_report_with_a_lower_sequence_is_ignored() {
    let (zone, _worker) = Zone::serving("");
    let numbered =
        |sequence: u32, instances| report("h1", 1).running(instances).capability("sequence", sequence);
    zone.report([numbered(1, NOBODY)]);
    assert_eq!(zone.ask(&boot(&["vm"])).hosts(), ["h1"]);

    zone.report([numbered(3, &["vm"]), numbered(2, NOBODY)]);
    assert!(zone.fill().is_empty());

    zone.report([numbered(4, NOBODY)]);
    assert_eq!(zone.fill(), ["h1"]);
}
