//! Reports push every record out of the journal, and all that was accepted is still there.

use super::*;
use zonecast_core::ledger::sabotage::{self, Sabotage};

impl Cloud {
    /// Stops every worker, and has the hosts report until the journal holds nothing else.
    fn flood(&mut self, hosts: &[&str]) {
        (0..self.workers.len()).for_each(|worker| self.tell(worker, Input::Disconnected));
        self.report("trimmed", 1);
        self.trimmed = self.journal.len();
        hosts.iter().for_each(|host| self.report(host, 4096));
        self.read.fill(usize::MAX);
    }

    fn ledger(&self) -> &Ledger {
        self.workers[0].ledger()
    }

    fn has_claim(&self, instance: &str) -> bool {
        ["h", "k"].iter().any(|host| self.ledger().guest_on(instance, host).is_some())
    }
}

/// A zone that has accepted one thing of each kind since its last tick.
fn busy_zone(workers: u64, snapshot_entries: u32) -> Cloud {
    let mut cloud = Cloud::new(workers, &[("h", 4096), ("k", 4096), ("off", 4096)]);
    cloud.replace(0, Rules { snapshot_entries, ..Rules::default() });
    cloud.ask(&run_instance(&["early"], 512), false);
    cloud.wait(2);
    let last = workers as usize - 1;
    let spec = json!({"instance_type": {"memory_mb": 256}, "instance_uuids": ["leased"]});
    let lease = json!({"name": "class", "start": "1970-01-02T00:00:00Z", "duration": 3600});
    cloud.serve(last, &admin("disable_hosts", json!({"hosts": ["off"], "reason": "no power"})), false);
    cloud.serve(0, &admin("create_lease", json!({"lease": lease, "request_spec": spec})), false);
    cloud.serve(last, &run_instance(&["unlisted"], 2048), false);
    cloud.serve(last, &admin("create_aggregate", json!({"name": "rack", "hosts": ["h"]})), false);
    assert_eq!(cloud.acknowledged.len(), 5);
    cloud
}

#[track_caller]
fn assert_is_whole(cloud: &mut Cloud) {
    let ledger = cloud.ledger();
    assert!(cloud.workers[0].is_ready() && ledger.epoch() > 0);
    assert_eq!(ledger.leases().live().count(), 1);
    assert!(ledger.aggregate("rack").is_some() && cloud.has_claim("unlisted"));
    assert_eq!(ledger.host(ledger.hosts_named("off")[0]).disabled_for.as_deref(), Some("no power"));
    let first = cloud.results()[1].clone();
    assert_eq!(cloud.ask(&run_instance(&["unlisted"], 2048), true), first);
}

#[test]
fn an_outage_loses_nothing_with_or_without_a_snapshot() {
    for (workers, snapshot_entries) in [(1, 1), (1, 15_000), (2, 1), (2, 15_000)] {
        let mut cloud = busy_zone(workers, snapshot_entries);
        assert_eq!(cloud.snapshot.is_some(), snapshot_entries == 1);
        for _ in 0..3 {
            cloud.flood(&["h", "k"]);
            cloud.replace(0, Rules::default());
            cloud.wait(4);
            assert_is_whole(&mut cloud);
        }
    }
}

#[test]
fn without_the_archive_an_outage_loses_what_followed_the_snapshot() {
    let mut cloud = sabotage::with(Sabotage::Archive, || busy_zone(1, 1));
    cloud.flood(&["h", "k"]);
    cloud.replace(0, Rules::default());
    cloud.wait(4);
    assert!(cloud.ledger().aggregate("rack").is_none() && !cloud.has_claim("unlisted"));
    assert_eq!(cloud.ledger().view().homes("early").count(), 1, "the snapshot itself is kept");
}

#[test]
fn an_outage_at_any_step_of_the_recovery_loses_nothing() {
    let mut was_interrupted = false;
    for steps in 0..30 {
        let mut cloud = busy_zone(1, 15_000);
        cloud.flood(&["h", "k"]);
        let policy = cloud.workers[0].view().policy().clone();
        cloud.workers[0] =
            Worker::new(77, "scheduler", Rules { snapshot_entries: 1, ..<_>::default() }, policy);
        cloud.restart_session(0);
        for _ in 0..steps {
            cloud.now += TICK / 2;
            cloud.advance(0);
            if cloud.read[0] < cloud.journal.len() {
                cloud.read_entry(0);
            }
        }
        was_interrupted |= cloud.ledger().is_recovering();
        cloud.flood(&["h", "k"]);
        cloud.replace(0, Rules::default());
        cloud.wait(4);
        assert_is_whole(&mut cloud);
    }
    assert!(was_interrupted);
}

#[test]
fn a_worker_that_was_frozen_learns_what_another_accepted_before_it_died() {
    let mut cloud = busy_zone(2, 15_000);
    cloud.tell(0, Input::Disconnected);
    cloud.serve(1, &run_instance(&["unseen"], 512), false);
    cloud.flood(&["h", "k"]);
    cloud.reconnect(0);
    cloud.wait(4);
    assert!(cloud.has_claim("unseen"));
    assert_is_whole(&mut cloud);
}

#[test]
fn the_reports_that_are_left_open_their_hosts_and_no_others() {
    let mut cloud = busy_zone(1, 15_000);
    cloud.flood(&["h", "new"]);
    cloud.list("new", 65536, json!([{"uuid": "adopted", "memory_mb": 100}]));
    cloud.replace(0, Rules::default());
    cloud.wait(4);
    let ledger = cloud.ledger();
    assert_eq!(["h", "k"].map(|name| ledger.host(ledger.hosts_named(name)[0]).closed), [false, true]);
    assert!(ledger.guest_on("adopted", "new").is_some());
    assert_eq!(cloud.ask(&run_instance(&["large"], 60_000), false)["placements"][0]["host"], "new");
}

#[test]
fn a_journal_that_reaches_back_to_the_archive_needs_no_new_epoch() {
    let mut cloud = busy_zone(1, 15_000);
    cloud.trimmed = cloud.journal.len() - 3;
    cloud.replace(0, Rules::default());
    assert_eq!((cloud.ledger().epoch(), cloud.has_claim("unlisted")), (0, true));
}

#[test]
fn a_snapshot_stands_in_for_more_reports_than_a_worker_keeps() {
    let mut cloud = busy_zone(1, u32::MAX);
    for _ in 0..40 {
        cloud.describe("compute", "bulky", json!({"memory_mb": 1, "bulk": "x".repeat(500_000)}));
    }
    let stale = Bytes::from(cloud.workers[0].snapshot());
    cloud.ask(&run_instance(&["late"], 512), false);
    assert!(cloud.snapshot.is_some());
    // A slow worker's snapshot arrives last.
    cloud.snapshot = Some(stale);
    cloud.flood(&["h", "k"]);
    cloud.replace(0, Rules::default());
    cloud.wait(4);
    assert!(cloud.has_claim("late"));
}

#[test]
fn an_import_outlives_an_outage_that_follows_at_once() {
    let mut cloud = Cloud::new(2, &[]);
    cloud.tell(0, Input::Disconnected);
    cloud.import(7, full_zone(1).workers[0].ledger().clone());
    assert!(cloud.workers[1].is_ready());
    cloud.flood(&["h"]);
    cloud.replace(0, Rules::default());
    cloud.wait(4);
    assert!(cloud.has_claim("a"));
}

#[test]
fn the_segment_goes_first_and_a_bare_acknowledgement_waits_for_its_confirm() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.deliver(0, &run_instance(&["a"], 512), false);
    cloud.deliver(0, &admin("disable_hosts", json!({"hosts": ["h"], "reason": "test"})), false);
    let mut worker = cloud.workers.remove(0);
    let mut commands = Vec::new();
    // The test plays the broker, which delivers records and confirms nothing.
    let mut unread = cloud.journal.split_off(cloud.read[0]);
    while !unread.is_empty() {
        let entry = unread.remove(0);
        let offset = unread.last().unwrap_or(&entry).offset + 1;
        worker.handle(Input::Journal(entry), cloud.now);
        for command in worker.advance(cloud.now) {
            match command {
                Command::Publish(Publication { to: Destination::Journal, body, .. }) => {
                    unread.push(Entry { offset, origin: Origin::Worker, stamp_s: None, body })
                }
                Command::Publish(publication) => commands.push(publication),
                other => panic!("{other:?} did not wait"),
            }
        }
    }
    assert_eq!(commands[0].to, Destination::Archive);
    assert!(matches!(commands[1].to, Destination::Host { .. }));
    for segment in commands.iter().filter(|it| it.to == Destination::Archive) {
        worker.handle(Input::Confirmed { id: segment.id, returned: false }, cloud.now);
    }
    assert!(worker.advance(cloud.now).contains(&Command::Acknowledge(2)));
}

#[test]
fn a_damaged_segment_is_skipped_and_a_newer_one_stops_the_worker() {
    let mut cloud = busy_zone(1, 15_000);
    let whole = cloud.archive.segments.pop().unwrap();
    cloud.archive.segments.extend((0..whole.len()).map(|end| whole.slice(..end)));
    cloud.flood(&["h"]);
    cloud.replace(0, Rules::default());
    cloud.wait(4);
    assert!(cloud.has_claim("unlisted"));

    let mut cloud = Cloud::new(1, &[]);
    cloud.archive.segments.push("{\"format\": 99}\n".into());
    cloud.replace(0, Rules::default());
    assert!(cloud.workers[0].fault().is_some_and(|fault| fault.contains("archive") && fault.contains("99")));
}

#[test]
fn a_worker_that_slept_from_the_zones_first_moment_keeps_what_a_later_one_accepted() {
    let mut cloud = Cloud::new(2, &[]);
    cloud.flood(&["h"]);
    cloud.replace(1, Rules::default());
    cloud.wait(4);
    cloud.serve(1, &run_instance(&["a"], 512), false);
    cloud.flood(&["h"]);
    cloud.reconnect(0);
    cloud.wait(4);
    assert!(cloud.has_claim("a"));
}

#[test]
fn a_worker_that_freezes_at_any_step_of_its_recovery_keeps_what_another_accepts_meanwhile() {
    let mut was_forked = false;
    let many: Vec<_> = (0..40).map(|n| format!("other-{n}")).collect();
    for steps in 0..50 {
        let mut cloud = busy_zone(2, 15_000);
        // With more reports to carry over, the first worker's position outruns the second's.
        cloud.flood(&many.iter().map(String::as_str).collect::<Vec<_>>());
        cloud.restart_session(0);
        for _ in 0..steps {
            if cloud.read[0] < cloud.journal.len() {
                cloud.read_entry(0);
            }
        }
        // What it has sent to the snapshots arrives only when it wakes.
        let late = cloud.snapshot.take();
        cloud.archive = late.as_ref().map_or(cloud.archive.clone(), |_| busy_zone(2, 15_000).archive);
        cloud.flood(&["h", "k"]);
        cloud.replace(1, Rules::default());
        cloud.wait(4);
        cloud.serve(1, &run_instance(&["meanwhile"], 512), false);
        let [first, second] = [0, 1].map(|worker| cloud.workers[worker].ledger());
        was_forked |= first.epoch() == second.epoch() && first.position() > second.position();
        cloud.flood(&["h", "k"]);
        late.into_iter().for_each(|snapshot| cloud.archive.offer_snapshot(snapshot));
        cloud.reconnect(0);
        cloud.wait(4);
        assert!(cloud.has_claim("meanwhile"), "{steps}");
        assert_is_whole(&mut cloud);
    }
    assert!(was_forked);
}
