//! How a delete ends a claim.

use super::commands::{by, cloud_with_a, command};
use super::*;

/// Returns the position of its cast.
fn delete_a(cloud: &mut Cloud) -> Value {
    cloud.sent.clear();
    assert_eq!(cloud.ask(&command("delete", "a"), false)["error"], json!(null));
    cloud.sent[0].1["zonecast"]["position"].clone()
}

fn confirm(cloud: &mut Cloud, host: &str, position: &Value) {
    let args = json!({"instance_uuid": "a", "host": host, "position": position});
    cloud.serve(0, &json!({"method": "instance_deleted", "args": args}), false);
}

fn list(cloud: &mut Cloud, instances: &[&str], confirms_deletes: bool) {
    let report = json!({
        "memory_mb": 8192, "memory_mb_used": 0, "instances": instances, "confirms_deletes": confirms_deletes,
    });
    cloud.describe("compute", "h", report);
    cloud.settle();
}

/// The host reports no instances, every half minute.
fn pass_minutes(cloud: &mut Cloud, minutes: u32, confirms_deletes: bool) {
    for _ in 0..minutes * 2 {
        cloud.wait(30);
        list(cloud, &[], confirms_deletes);
    }
}

#[test]
fn a_listed_instance_holds_its_room_until_it_is_no_longer_listed() {
    let mut cloud = cloud_with_a(1);
    list(&mut cloud, &["a"], false);
    delete_a(&mut cloud);
    list(&mut cloud, &["a"], false);
    assert_eq!(cloud.used_mb(["h"]), [2048]);
    list(&mut cloud, &[], false);
    assert_eq!(cloud.used_mb(["h"]), [0]);
}

#[test]
fn an_unlisted_instance_holds_its_room_until_its_host_confirms_the_delete() {
    let mut cloud = cloud_with_a(1);
    confirm(&mut cloud, "h", &json!(1_u64 << 50));
    let position = delete_a(&mut cloud);
    confirm(&mut cloud, "k", &position);
    pass_minutes(&mut cloud, 11, true);
    assert_eq!(cloud.used_mb(["h"]), [2048]);
    confirm(&mut cloud, "h", &position);
    assert_eq!(cloud.used_mb(["h"]), [0]);

    cloud.ask(&by("ours", run_instance(&["a"], 512)), false);
    delete_a(&mut cloud);
    confirm(&mut cloud, "h", &position);
    assert_eq!(cloud.used_mb(["h"]), [512], "a late word is of the earlier instance");
}

#[test]
fn a_guest_that_vanishes_before_any_report_of_it_is_heard_is_freed_on_its_hosts_word() {
    let mut cloud = cloud_with_a(1);
    let built_at = cloud.workers[0].ledger().guest_on("a", "h").unwrap().claim.unwrap().position;
    pass_minutes(&mut cloud, 1, true);
    confirm(&mut cloud, "h", &json!(built_at - 1));
    confirm(&mut cloud, "k", &json!(built_at));
    assert_eq!(cloud.used_mb(["h"]), [2048]);

    confirm(&mut cloud, "h", &json!(built_at));

    assert_eq!(cloud.used_mb(["h"]), [0]);
}

#[test]
fn on_a_host_that_confirms_nothing_the_claim_lapses_but_not_while_it_is_silent() {
    let mut cloud = cloud_with_a(1);
    let terminate = json!({"method": "terminate_instance", "args": {"topic": "compute", "instance_id": "a"}});
    cloud.ask(&by("ours", terminate), false);
    cloud.wait(200);
    pass_minutes(&mut cloud, 3, false);
    assert_eq!(cloud.used_mb(["h"]), [2048]);
    pass_minutes(&mut cloud, 1, false);
    assert_eq!(cloud.used_mb(["h"]), [0]);
}

#[test]
fn an_instance_in_mid_move_is_deleted_at_both_ends_even_if_the_move_wins_a_race() {
    let mut cloud = cloud_with_a(2);
    cloud.deliver(0, &command("prep_resize", "a"), true);
    cloud.serve(1, &command("delete", "a"), true);
    let is_delete = |(_, body): &(Destination, Value)| body["method"] == "terminate_instance";
    assert_eq!(cloud.results().last().unwrap()["placements"], json!([{"instance": "a", "host": "h"}]));
    cloud.sent.retain(is_delete);
    assert_eq!(cloud.keys(), ["compute.h", "compute.k"]);

    let position = cloud.sent[0].1["zonecast"]["position"].clone();
    confirm(&mut cloud, "h", &position);
    assert_eq!(cloud.used_mb(["h", "k"]), [0, 2048]);
    confirm(&mut cloud, "k", &position);
    assert_eq!(cloud.used_mb(["h", "k"]), [0, 0]);
}

#[test]
fn a_move_that_loses_its_race_with_a_delete_is_refused() {
    let mut cloud = cloud_with_a(2);
    cloud.deliver(0, &command("delete", "a"), true);
    cloud.serve(1, &command("prep_resize", "a"), true);
    assert!(cloud.results().iter().any(|result| result["reason"] == "the instance is being deleted"));
    assert_eq!((cloud.keys(), cloud.used_mb(["k"])), (vec!["compute.h".into()], [0]));
}

#[test]
fn nothing_brings_back_a_deleted_instance() {
    let mut cloud = cloud_with_a(1);
    let position = delete_a(&mut cloud);
    cloud.ask(&by("ours", run_instance(&["a"], 2048)), true);
    assert_eq!(cloud.ask(&run_instance(&["a"], 2048), false)["error"], "InstanceExists");

    confirm(&mut cloud, "h", &position);
    let reschedule = failed_on("h", run_instance(&["a"], 2048));
    assert_eq!(cloud.ask(&reschedule, false)["reason"], "the instance was deleted");
    assert_eq!((cloud.keys().len(), cloud.used_mb(["h", "k"])), (1, [0, 0]));

    let anew = filtered(run_instance(&["a"], 2048), json!({"ignore_hosts": ["k"]}));
    assert_eq!(cloud.ask(&anew, false)["placements"][0]["host"], "h");
    assert_eq!(cloud.ask(&reschedule, false)["placements"][0]["host"], "k", "a new one may be rescheduled");
}

#[test]
fn a_delete_that_cannot_reach_every_end_fails_and_frees_only_the_end_that_it_reached() {
    for (without_queue, used_mb) in
        [(vec!["h"], [2048, 0]), (vec!["k"], [0, 2048]), (vec!["h", "k"], [2048, 2048])]
    {
        let mut cloud = cloud_with_a(1);
        cloud.ask(&command("prep_resize", "a"), false);
        cloud.without_queue = without_queue;
        assert_eq!(cloud.ask(&command("delete", "a"), false)["reason"], "its host has no queue");
        let position = json!(cloud.workers[0].ledger().position());
        ["h", "k"].iter().for_each(|host| confirm(&mut cloud, host, &position));
        assert!(!cloud.workers[0].ledger().is_deleting("a"));
        assert_eq!(cloud.used_mb(["h", "k"]), used_mb);
    }
}

#[test]
fn a_delete_is_remembered_by_a_snapshot_and_by_the_next_epoch() {
    let mut cloud = cloud_with_a(1);
    delete_a(&mut cloud);
    let ledger = cloud.workers[0].ledger();
    assert!(Ledger::load(&ledger.snapshot(Anchor::default())).unwrap().is_deleting("a"));
    assert!(carried_over(ledger, Ledger::default()).is_deleting("a"));
}

#[test]
fn a_delete_waits_for_a_silent_host_or_for_its_being_declared_down() {
    for comes_back in [true, false] {
        let mut cloud = cloud_with_a(1);
        list(&mut cloud, &["a"], true);
        cloud.wait(62);
        let position = delete_a(&mut cloud);
        cloud.wait(700);
        assert_eq!((cloud.keys(), cloud.used_mb(["h"])), (vec!["compute.h".into()], [2048]));
        if comes_back {
            confirm(&mut cloud, "h", &position);
        } else {
            cloud.serve(0, &with(admin("host_down", json!({"host": "h"})), "_msg_id", json!("m")), false);
            assert!(cloud.sent.iter().any(|(_, reply)| reply["result"]["lost"] == json!([])));
        }
        assert_eq!(cloud.used_mb(["h"]), [0]);
    }
}

#[test]
fn a_delete_that_comes_back_does_not_void_an_earlier_one() {
    let mut cloud = cloud_with_a(1);
    let position = delete_a(&mut cloud);
    cloud.without_queue = vec!["h"];
    let again = with(command("delete", "a"), "_unique_id", json!("again"));
    assert_eq!(cloud.ask(&again, false)["reason"], "its host has no queue");
    confirm(&mut cloud, "h", &position);
    assert_eq!(cloud.used_mb(["h"]), [0]);
}
