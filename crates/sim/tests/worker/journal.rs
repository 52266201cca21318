//! Snapshots, breaks in the journal, and formats.

use super::*;
use zonecast_core::ledger::{FORMAT, Header, Unloadable};

fn eager() -> Rules {
    Rules { snapshot_entries: 1, ..Rules::default() }
}

fn reason_for_more(cloud: &mut Cloud) -> Value {
    let id = format!("more-{}", cloud.last_tag);
    cloud.ask(&run_instance(&[&id], 1), false)["reason"].clone()
}

const FULL: &str = "1 host: 1 short of RAM (wanted 1 MB, most free 0)";

#[test]
fn a_new_worker_starts_from_a_snapshot_and_agrees_with_the_rest() {
    let mut cloud = full_zone(2);
    cloud.replace(1, eager());
    cloud.wait(1);
    cloud.trimmed = Header::split(cloud.snapshot.as_ref().unwrap()).unwrap().0.anchor.offset as usize;
    cloud.replace(0, eager());
    cloud.wait(3);
    assert_eq!(reason_for_more(&mut cloud), FULL);
    assert_eq!(cloud.ask(&run_instance(&["a"], 2048), true), cloud.results()[0]);
    assert!(
        cloud.workers.iter().all(|worker| (worker.ledger().epoch(), worker.stats().disagreements) == (0, 0))
    );
}

#[test]
fn a_worker_that_was_away_past_retention_catches_up_without_a_new_epoch() {
    let mut cloud = Cloud::new(2, &[("h", 2048)]);
    cloud.replace(1, eager());
    cloud.tell(0, Input::Disconnected);
    cloud.deliver(1, &run_instance(&["a"], 2048), false);
    cloud.wait(3);
    cloud.trimmed = Header::split(cloud.snapshot.as_ref().unwrap()).unwrap().0.anchor.offset as usize;
    cloud.reconnect(0);
    assert_eq!((reason_for_more(&mut cloud), cloud.workers[0].ledger().epoch()), (json!(FULL), 0));
}

#[test]
fn a_break_keeps_every_claim_and_closes_each_host_until_it_reports() {
    type Break = fn(&mut Cloud);
    let cases: [(&str, Break); 4] = [
        ("the journal is deleted", |cloud| {
            cloud.lose_journal();
        }),
        ("its tail is lost", |cloud| {
            cloud.journal.pop();
            (0..2).for_each(|worker| cloud.restart_session(worker));
        }),
        ("it is deleted, and a new worker comes first", |cloud| {
            cloud.journal.clear();
            cloud.tell(1, Input::Disconnected);
            cloud.replace(0, Rules::default());
            cloud.restart_session(1);
        }),
        ("its head is trimmed, and a new worker finds no snapshot or archive", |cloud| {
            cloud.archive = Archive::default();
            cloud.trimmed = cloud.journal.len() - 1;
            cloud.replace(0, Rules::default());
        }),
    ];
    for (name, happen) in cases {
        let mut cloud = full_zone(2);
        happen(&mut cloud);
        cloud.settle();
        assert!(cloud.workers.iter().all(|worker| !worker.is_ready()), "{name}");
        cloud.wait(3);
        cloud.deliver(0, &run_instance(&["more"], 1), false);
        cloud.wait(1);
        assert_eq!(cloud.results().len(), 1, "{name}: the request waits for the host");
        cloud.report("h", 2048);
        cloud.wait(2);
        assert_eq!(cloud.results()[1]["reason"], FULL, "{name}");
        cloud.ask(&run_instance(&["a"], 2048), true);
        assert_eq!(cloud.casts()[0], cloud.casts()[1], "{name}");
        cloud.replace(1, Rules::default());
        cloud.wait(2);
        let state =
            |worker: &Worker| (worker.is_ready(), worker.ledger().epoch(), worker.stats().disagreements);
        assert!(cloud.workers.iter().all(|worker| state(worker) == (true, 1, 0)), "{name}");
    }
}

#[test]
fn after_a_break_requests_wait_for_the_hosts_but_only_within_service_down_time() {
    let mut cloud = Cloud::new(1, &[("slow", 8192), ("dead", 65536), ("prompt", 1024)]);
    cloud.ask(&run_instance(&["a"], 60_000), false);
    cloud.ask(&run_instance(&["b"], 8192 - 2048), false);
    cloud.sent.clear();
    cloud.lose_journal();
    cloud.wait(4);
    cloud.report("prompt", 1024);
    let stop = json!({"method": "stop", "args": {"instance_uuid": "b"}});
    for request in [run_instance(&["c"], 2048), stop, run_instance(&["d"], 4096), run_instance(&["e"], 1024)]
    {
        cloud.deliver(0, &request, false);
    }
    cloud.wait(20);
    assert_eq!((cloud.workers[0].ledger().epoch(), cloud.keys()), (1, vec!["compute.prompt".into()]));
    cloud.report("slow", 8192);
    cloud.wait(30);
    assert_eq!((cloud.keys().len(), cloud.results().len()), (3, 3));
    cloud.wait(12);
    let refused = cloud.results().pop().unwrap();
    assert_eq!(refused["unplaced"], json!(["d"]));
    assert!(refused["reason"].as_str().unwrap().contains("1 closed until they report again"), "{refused}");
}

#[test]
fn a_release_that_one_survivor_saw_outlives_the_break() {
    for behind in 0..2 {
        let mut cloud = full_zone(2);
        cloud.tell(behind, Input::Disconnected);
        cloud.serve(1 - behind, &release("a"), false);
        cloud.lose_journal();
        cloud.wait(4);
        cloud.report("h", 2048);
        assert_eq!(reason_for_more(&mut cloud), json!(null));
    }
}

#[test]
fn an_imported_ledger_holds_its_room_in_another_zone() {
    let backup = full_zone(1).workers[0].ledger().snapshot(Anchor::default());
    let mut cloud = Cloud::new(2, &[]);
    cloud.import(7, Ledger::load(&backup).unwrap());
    assert!(cloud.workers[1].is_ready());
    cloud.wait(3);
    cloud.report("h", 2048);
    assert_eq!(reason_for_more(&mut cloud), FULL);
}

#[test]
fn a_record_that_was_confirmed_but_never_comes_back_ends_the_session() {
    let mut worker = Cloud::new(1, &[]).workers.remove(0);
    let [Command::Publish(tick)] = &worker.advance(TICK)[..] else { panic!("a tick is due") };
    worker.handle(Input::Confirmed { id: tick.id, returned: false }, TICK);
    let deadline = worker.deadline().unwrap();
    assert!(worker.advance(deadline - TICK).is_empty());
    assert!(matches!(&worker.advance(deadline)[..], [Command::Reconnect(_)]));
}

#[test]
fn a_newer_format_stops_the_worker() {
    let newer = json!({"format": FORMAT + 1, "shape": "unknown"});
    let stops_with = |cloud: &Cloud, word: &str| {
        let fault = cloud.workers[0].fault().unwrap();
        fault.contains(&format!("format {}", FORMAT + 1)) && fault.contains(word)
    };
    let mut cloud = Cloud::new(1, &[]);
    cloud.append(Origin::Worker, newer.to_string().into());
    cloud.settle();
    assert!(stops_with(&cloud, "upgrade"));

    let mut cloud = Cloud::new(1, &[]);
    cloud.snapshot = Some(format!("{newer}\n").into());
    cloud.replace(0, Rules::default());
    assert!(stops_with(&cloud, "snapshot"));
}

#[test]
fn an_idle_worker_keeps_saying_that_it_runs() {
    let mut cloud = Cloud::new(2, &[]);
    for _ in 0..100 {
        cloud.now += TICK;
        cloud.advance(0);
        cloud.settle();
        assert!(cloud.workers[0].ledger().has_heard(1, 31));
    }
}

#[test]
fn no_damage_to_a_snapshot_goes_unnoticed_or_panics() {
    let whole = full_zone(1).workers[0].ledger().snapshot(Anchor::default());
    let body = whole.len() - Header::split(&whole).unwrap().1.len();
    for at in body..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x10;
        // A flip may leave the content as it was, by pointing at an equal run of bytes.
        if let Ok(ledger) = Ledger::load(&flipped) {
            assert_eq!(ledger.snapshot(Anchor::default()), whole, "a flip at {at}");
        }
    }
    assert!(matches!(Ledger::load(&whole[..whole.len() / 2]), Err(Unloadable::Damaged(_))));

    let mut cloud = full_zone(1);
    cloud.snapshot = Some(Bytes::copy_from_slice(&whole[..body + 9]));
    cloud.replace(0, Rules::default());
    assert_eq!(reason_for_more(&mut cloud), FULL);
}
