//! The broker trims the streams, and workers still find all that the zone knows.

use lapin::message::Delivery;

use crate::harness::{Message, Proxy, Zone, boot, report, wait_until};

fn header(entry: &Delivery, name: &str) -> Option<i64> {
    entry.properties.headers().as_ref()?.inner().get(name)?.as_long_long_int()
}

/// The offset of a stream's oldest entry, and its size.
fn extent(zone: &Zone, suffix: &str) -> (i64, usize) {
    let entries = zone.client.read_stream(&zone.name(suffix));
    let first = entries.first().and_then(|entry| header(entry, "x-stream-offset"));
    (first.expect("an entry"), entries.iter().map(|entry| entry.data.len()).sum())
}

/// A report from a full host, with bytes that no snapshot can drop or compress.
fn bulky_report(host: &str, bytes: usize) -> Message {
    let bulk: String = std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect();
    report(host, 0).capability("bulk", bulk)
}

/// Goes on reporting, no faster than a worker reads, until the stream has lost all that it now holds.
fn outgrow(zone: &Zone, suffix: &str) {
    let entries = zone.client.read_stream(&zone.name(suffix));
    let last = entries.last().and_then(|entry| header(entry, "x-stream-offset")).expect("an entry");
    wait_until("the stream to be trimmed", || {
        zone.report([bulky_report("bulky", 300_000)]);
        zone.catch_up();
        // A snapshot is taken at most once a second, and the journal must reach back to it.
        std::thread::sleep(std::time::Duration::from_millis(500));
        extent(zone, suffix).0 > last
    });
}

const SMALL: &str = "snapshot_entries = 1\njournal_max_mb = 2\nsnapshots_max_mb = 1";

#[test]
fn both_streams_are_trimmed_and_a_new_worker_still_starts_whole() {
    let (zone, first) = Zone::serving(SMALL);
    zone.report([report("h1", 3)]);
    assert_eq!(zone.ask(&boot(&["vm"])).hosts(), ["h1"]);

    outgrow(&zone, ".journal");
    wait_until("the snapshots to be trimmed", || extent(&zone, ".snapshots").0 > 0);
    assert!(extent(&zone, ".journal").1 < 3 << 20);
    drop(first);
    let second = zone.worker();

    // After a break in the journal, the host would be closed.
    assert_eq!(zone.fill(), ["h1"; 2], "{}", second.log());
}

#[test]
fn a_worker_that_was_away_past_retention_catches_up_from_a_snapshot() {
    let (zone, link) = (Zone::with_settings(SMALL), Proxy::start());
    let (other, mut paused) = (zone.worker(), zone.ready(zone.spawn_worker(link.url())));
    // As the broker does to a worker that misses its heartbeats.
    paused.signal("STOP");
    link.cut();
    wait_until("the broker to see it go", || zone.client.inspect(&zone.topic).consumer_count() == 1);
    zone.report([report("h1", 3)]);
    assert_eq!(zone.ask(&boot(&["vm"])).hosts(), ["h1"]);
    outgrow(&zone, ".journal");

    drop(other);
    link.mend();
    paused.signal("CONT");

    paused.logged(&["the journal has a break"]);
    assert_eq!(zone.fill(), ["h1"; 2], "{}", paused.log());
}

#[test]
fn a_snapshot_of_several_parts_is_found() {
    let (zone, first) = Zone::serving("snapshot_entries = 100");
    zone.report([report("h1", 3)]);
    assert_eq!(zone.ask(&boot(&["vm"])).hosts(), ["h1"]);
    zone.report((0..10).map(|n| bulky_report(&format!("bulky-{n}"), 1 << 20)));
    wait_until("a snapshot's second part", || {
        let entries = zone.client.read_stream(&zone.name(".snapshots"));
        entries.iter().any(|entry| header(entry, "x-zonecast-part") == Some(1))
    });

    drop(first);
    let mut second = zone.worker();

    let hosts = second.logged(&["loaded a snapshot"]);
    assert!(["hosts=9", "hosts=10", "hosts=11"].iter().any(|count| hosts.contains(count)), "{hosts}");
    assert_eq!(zone.fill(), ["h1"; 2]);
}

const EIGHT_MB: &str = "journal_max_mb = 8";

/// Has the zone accept one thing of each kind.
fn accept_things(zone: &Zone, name: &str) {
    zone.report([report(name, 3), report(&format!("{name}-off"), 3)]);
    zone.says(0, &format!("host disable {name}-off --reason unplugged"));
    zone.says(0, &format!("aggregate create {name}-rack"));
    assert_eq!(zone.ask(&boot(&[&format!("{name}-vm")])).hosts(), [name]);
    zone.says(0, &format!("lease create {name}-class --memory 1G --start +2h --duration 1h"));
}

#[track_caller]
fn assert_things_are_kept(zone: &Zone, name: &str) {
    assert!(zone.says(0, "lease list").contains(&format!("{name}-class")));
    assert!(zone.says(0, "aggregate list").contains(&format!("{name}-rack")));
    assert!(zone.says(0, &format!("host show {name}-off")).contains("unplugged"));
    assert!(zone.says(0, &format!("host show {name}")).contains(&format!("{name}-vm")));
}

/// Sends 12 MB of reports or more, until the journal has no record. They are more than a worker's prefetch.
fn flood(zone: &Zone) {
    wait_until("the records to be trimmed", || {
        zone.fan_out((0..3000).map(|n| bulky_report(&format!("full-{}", n % 7), 4000).bytes()));
        let journal = zone.name(".journal");
        zone.client.read_stream(&journal).iter().all(|entry| entry.exchange.as_str() != journal)
    });
}

#[test]
fn reports_push_out_nothing_that_was_accepted_before_one_outage_after_another() {
    let (zone, mut worker) = Zone::serving(EIGHT_MB);
    let names = ["first", "second"];
    for (done, name) in names.iter().enumerate() {
        accept_things(&zone, name);
        // The next round's instance must not go here.
        zone.says(0, &format!("host disable {name} --reason full"));
        drop(worker);
        flood(&zone);
        zone.report([report(&format!("after-{name}"), 1)]);

        worker = zone.worker();

        worker.logged(&["a new epoch begins"]);
        names[..=done].iter().for_each(|name| assert_things_are_kept(&zone, name));
        assert_eq!(zone.ask(&boot(&[&format!("late-{name}")])).hosts(), [format!("after-{name}")]);
    }
}

#[test]
fn a_frozen_worker_does_not_skip_what_another_accepted_before_the_journal_was_trimmed() {
    let (zone, mut frozen) = Zone::serving(EIGHT_MB);
    frozen.signal("STOP");
    flood(&zone);
    // The frozen worker still takes requests from the queue, and an import does not need that.
    let (other, _worker) = Zone::serving("");
    accept_things(&other, "imported");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("zone.state");
    other.says(0, &format!("state export {}", file.display()));
    zone.says(0, &format!("state import {}", file.display()));
    flood(&zone);

    frozen.signal("CONT");

    frozen.logged(&["the journal has a break"]);
    assert_things_are_kept(&zone, "imported");
}
