//! The broker trims both streams, and workers still find all that the zone knows.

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
