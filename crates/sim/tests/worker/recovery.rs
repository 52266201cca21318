//! Records that go missing, and what must outlive a break in the journal.

use super::*;

impl Cloud {
    fn list_numbered(&mut self, host: &str, sequence: u64, instances: &[&str]) {
        let report =
            json!({"memory_mb": 2048, "memory_mb_used": 0, "sequence": sequence, "instances": instances});
        self.describe("compute", host, report);
        self.settle();
    }

    /// Deletes the journal, and waits until these workers have recovered from the break.
    fn survive(&mut self, survivors: &[usize]) {
        self.journal.clear();
        self.read.fill(usize::MAX);
        survivors.iter().for_each(|&worker| self.reconnect(worker));
        self.wait(4);
    }

    fn has_room(&mut self) -> bool {
        let id = format!("probe-{}", self.last_tag);
        self.ask(&run_instance(&[&id], 2048), false)["error"].is_null()
    }
}

#[test]
fn the_record_that_shows_an_earlier_one_lost_is_itself_folded() {
    let mut cloud = Cloud::new(2, &[("h", 4096)]);
    cloud.deliver(0, &run_instance(&["lost"], 1024), false);
    cloud.journal.pop();
    cloud.deliver(0, &run_instance(&["kept"], 2048), false);
    cloud.wait(2);
    assert_eq!((cloud.used_mb(["h"]), cloud.workers[0].ledger().epoch()), ([2048], 0));
}

#[test]
fn a_lost_record_is_noticed_though_reports_keep_coming() {
    let mut worker = Cloud::new(1, &[]).workers.remove(0);
    let [Command::Publish(tick)] = &worker.advance(TICK)[..] else { panic!("a tick is due") };
    worker.handle(Input::Confirmed { id: tick.id, returned: false }, TICK);
    let deadline = worker.deadline().unwrap();
    let entry = |offset, origin, body| Input::Journal(Entry { offset, origin, stamp_s: None, body });
    worker.handle(entry(90, Origin::Fanout, "{}".into()), deadline);
    let [Command::Publish(probe)] = &worker.advance(deadline)[..] else { panic!("a probe is due") };
    worker.handle(entry(91, Origin::Worker, probe.body.clone()), deadline);
    assert!(matches!(&worker.advance(deadline)[..], [Command::Reconnect(_)]));
}

#[test]
fn a_cast_repeats_unchanged_while_its_host_is_closed() {
    let mut cloud = full_zone(1);
    cloud.survive(&[0]);
    cloud.ask(&run_instance(&["a"], 2048), true);
    assert_eq!(cloud.casts()[0], cloud.casts()[1]);
}

#[test]
fn a_report_from_before_a_break_ends_no_claim_after_it() {
    let mut cloud = full_zone(1);
    cloud.list_numbered("h", 5, &["a"]);
    cloud.survive(&[0]);
    cloud.list_numbered("h", 4, &[]);
    let ledger = cloud.workers[0].ledger();
    assert!(ledger.awaits_reports() && ledger.guest_on("a", "h").is_some());
    cloud.list_numbered("h", 6, &[]);
    assert!(cloud.has_room());
}

#[test]
fn a_claim_that_one_survivor_saw_listed_can_still_end() {
    for order in [[0, 1], [1, 0]] {
        let mut cloud = full_zone(2);
        cloud.tell(1, Input::Disconnected);
        cloud.list_numbered("h", 1, &["a"]);
        cloud.survive(&order);
        cloud.list_numbered("h", 2, &[]);
        assert!(cloud.has_room(), "{order:?}");
    }
}

#[test]
fn a_survivor_that_comes_back_to_a_snapshot_of_the_new_epoch_still_bequeaths() {
    let mut cloud = Cloud::new(2, &[("h", 2048)]);
    cloud.tell(0, Input::Disconnected);
    cloud.serve(1, &run_instance(&["a"], 2048), false);
    cloud.tell(1, Input::Disconnected);
    cloud.survive(&[0]);
    assert!(cloud.snapshot.is_some());
    cloud.reconnect(1);
    cloud.report("h", 2048);
    assert!(!cloud.has_room());
}

#[test]
fn a_copy_sent_afresh_does_not_inherit_a_refusal_that_room_has_overtaken() {
    let mut cloud = Cloud::new(2, &[("h", 1024)]);
    let request = run_instance(&["a"], 2048);
    // A redelivery's refusal is firm. It is planned before the report, and lands after it.
    cloud.deliver(0, &request, true);
    cloud.report("k", 4096);
    cloud.read_entry(0);
    cloud.serve(1, &request, false);
    assert_eq!(cloud.cast_hosts(), ["k"]);
}

#[test]
fn a_host_that_was_declared_down_is_not_awaited_after_a_break() {
    let mut cloud = full_zone(1);
    cloud.survive(&[0]);
    assert!(cloud.workers[0].ledger().awaits_reports());
    cloud.order("host_down", json!({"host": "h"}));
    assert!(!cloud.workers[0].ledger().awaits_reports());
    cloud.survive(&[0]);
    assert!(!cloud.workers[0].ledger().awaits_reports());
    cloud.list_numbered("h", 1, &[]);
    cloud.survive(&[0]);
    assert!(cloud.workers[0].ledger().awaits_reports());
}

#[test]
fn a_host_that_returns_hears_of_its_fence_even_after_a_break() {
    let mut cloud = full_zone(1);
    let built_at = cloud.workers[0].ledger().position();
    cloud.order("host_down", json!({"host": "h"}));
    cloud.survive(&[0]);
    cloud.list_numbered("other", 1, &["a"]);
    let check = admin("check_instances", json!({"host": "h", "question": 1, "instances": ["a", "b"]}));
    cloud.serve(0, &check, false);
    let (_, answer) = cloud.sent.iter().rfind(|(_, cast)| cast["method"] == "instances_checked").unwrap();
    let fence = &answer["args"]["fence"];
    assert!(fence["position"].as_u64().unwrap() > built_at);
    assert_eq!((&fence["adopted_elsewhere"], &fence["is_closed"]), (&json!({"a": "other"}), &json!(true)));
}
