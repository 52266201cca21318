//! When a host that was down may clear the guests that it lost.

use super::waiting::queued;
use super::*;

const LOST: [&str; 5] = ["building", "deleted", "lost", "moved", "waiting"];

impl Cloud {
    /// The reply as `id fate`, and the casts as `id is_deleted`.
    fn clear_leftovers(&mut self, dry_run: bool) -> [Vec<String>; 2] {
        self.sent.clear();
        let call = admin("clear_leftovers", json!({"host": "old", "dry_run": dry_run}));
        self.serve(0, &with(with(call, "_msg_id", json!("m")), "_timeout", json!(null)), false);
        let (_, reply) = self.sent.pop().unwrap();
        let brief = |first: &Value, second: &Value| format!("{first} {second}").replace('"', "");
        let fates = reply["result"].as_array().into_iter().flatten().map(|it| brief(&it["id"], &it["fate"]));
        let casts = self.sent.iter().map(|(_, cast)| &cast["args"]);
        [fates.collect(), casts.map(|args| brief(&args["instance_uuid"], &args["is_deleted"])).collect()]
    }
}

/// The host `old` is down, and each instance that it lost has met the fate in its name.
fn after_the_loss() -> Cloud {
    let mut cloud = Cloud::new(1, &[("old", 5 * 1024)]);
    cloud.ask(&run_instance(&LOST, 1024), false);
    cloud.serve(0, &admin("host_down", json!({"host": "old"})), false);
    cloud.report("new", 3 * 1024);
    cloud.ask(&run_instance(&["building", "deleted", "moved"], 1024), false);
    cloud.list("new", 3 * 1024, json!([{"uuid": "deleted"}]));
    cloud.serve(0, &admin("delete", json!({"instance_uuid": "deleted"})), false);
    cloud.list("new", 3 * 1024, json!([{"uuid": "building", "state": "building"}, {"uuid": "moved"}]));
    cloud.ask(&queued(run_instance(&["waiting"], 4096), 500, 0), false);
    assert!(cloud.workers[0].ledger().waiting_for("waiting").is_some());
    cloud
}

#[test]
fn only_the_leftovers_that_no_instance_can_need_are_cleared() {
    let mut cloud = after_the_loss();
    let come_back = |cloud: &mut Cloud| {
        cloud.describe("compute", "old", json!({"memory_mb": 1024, "instances": [], "leftovers": LOST}));
    };
    come_back(&mut cloud);
    let fates = ["building unsettled", "deleted deleted", "lost lost", "moved elsewhere", "waiting waiting"];
    assert_eq!(cloud.clear_leftovers(true), [fates.to_vec(), vec![]]);
    assert_eq!(cloud.clear_leftovers(false), [fates.to_vec(), vec!["deleted true", "moved false"]]);

    cloud.wait(Rules::default().service_down_time + 2);
    assert!(cloud.clear_leftovers(false).iter().all(Vec::is_empty), "a silent host is told nothing");
    come_back(&mut cloud);
    assert_eq!(cloud.clear_leftovers(false)[1], ["deleted true"], "the other copy's host is silent");
}

#[test]
fn a_host_without_a_queue_does_not_get_the_call_rejected() {
    let mut cloud = after_the_loss();
    cloud.describe("compute", "old", json!({"memory_mb": 1024, "instances": [], "leftovers": ["deleted"]}));
    cloud.without_queue = vec!["old"];
    assert_eq!(cloud.clear_leftovers(false), [vec!["deleted deleted"], vec![]]);
    assert_eq!(cloud.workers[0].stats().rejected, 0);
}

#[test]
fn an_instance_does_not_count_as_deleted_because_a_request_for_its_id_has_expired() {
    let mut cloud = after_the_loss();
    cloud.ask(&queued(run_instance(&["lost"], 4096), 2, 0), false);
    cloud.wait(5);
    assert!(cloud.events.iter().any(|(_, it)| it.kind == "wait_expired"));
    cloud.describe("compute", "old", json!({"memory_mb": 1024, "instances": [], "leftovers": ["lost"]}));
    assert_eq!(cloud.clear_leftovers(false), [vec!["lost lost"], vec![]]);
}

#[test]
fn the_shared_disk_of_an_instance_that_was_only_released_stays() {
    let mut cloud = after_the_loss();
    cloud.serve(
        0,
        &admin("release_instance", json!({"instance_uuid": "moved", "position": u32::MAX})),
        false,
    );
    cloud.describe("compute", "old", json!({"memory_mb": 1024, "instances": [], "leftovers": ["moved"]}));
    assert_eq!(cloud.clear_leftovers(false), [vec!["moved released"], vec!["moved false"]]);
}

#[test]
fn a_declaration_that_is_sent_again_still_lists_what_has_no_host() {
    let mut cloud = after_the_loss();
    let call = with(admin("host_down", json!({"host": "new"})), "_msg_id", json!("m"));
    for _ in 0..2 {
        cloud.sent.clear();
        cloud.serve(0, &call, false);
        let mut lists = cloud.sent.iter().map(|(_, reply)| &reply["result"]["lost"]);
        assert_eq!(lists.find(|lost| lost.is_array()), Some(&json!(["building", "moved"])));
    }
}

#[test]
fn an_evacuee_is_said_to_start_from_the_disk_that_its_new_host_has_kept() {
    let mut cloud = after_the_loss();
    cloud.describe("compute", "old", json!({"memory_mb": 1024, "instances": [], "leftovers": ["moved"]}));
    cloud.serve(0, &admin("delete", json!({"instance_uuid": "building"})), false);
    let source = |cloud: &mut Cloud, dry_run: bool| {
        let call = admin("get_evacuation", json!({"host": "new", "dry_run": dry_run}));
        cloud.serve(0, &with(with(call, "_msg_id", json!("m")), "_timeout", json!(null)), false);
        cloud.sent.pop().unwrap().1["result"]["instances"][0]["starts_from"].clone()
    };
    assert_eq!(source(&mut cloud, true), "old_disk");
    cloud.serve(0, &admin("host_down", json!({"host": "new", "evacuate": true})), false);
    cloud.wait(2);
    assert_eq!(source(&mut cloud, false), "old_disk");
}
