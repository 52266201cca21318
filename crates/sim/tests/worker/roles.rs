//! What nodes, API tiers and child zones may ask, where accounts have roles.

use super::commands::{by, cloud_with_a, command};
use super::*;

fn node(host: &str) -> Role {
    Role::Node(host.into())
}

fn sent_back(instance: &str, host: &str) -> Value {
    failed_on(host, by("ours", run_instance(&[instance], 2048)))
}

impl Cloud {
    /// Returns why the message was rejected, if it was.
    fn send_as(&mut self, role: Role, body: impl ToString) -> Option<String> {
        self.sent.clear();
        let delivery = self.delivery(body, false, role);
        self.tell(0, delivery);
        self.settle();
        assert_eq!(self.acknowledged.last(), Some(&self.last_tag));
        self.sent.iter().find_map(|(to, _)| match to {
            Destination::Rejected { cause, .. } => Some(cause.clone()),
            _ => None,
        })
    }

    #[track_caller]
    fn assert_denied(&mut self, role: Role, message: impl ToString, words: &str) {
        let (message, used_mb) = (message.to_string(), self.used_mb(["h", "k"]));
        let cause = self.send_as(role, &message).unwrap_or_default();
        assert!(cause.contains(words), "{message}: {cause:?}");
        assert_eq!((self.sent.len(), self.used_mb(["h", "k"])), (1, used_mb), "{message}");
    }
}

#[test]
fn a_node_speaks_only_for_its_own_host() {
    let mut cloud = cloud_with_a(1);
    let arrival = json!({"live": true, "resize": false, "start": false});
    let a = json!({"instance_uuid": "a", "host": "h", "position": 999, "arrival": arrival});
    let about_a = |method| admin(method, a.clone());
    let messages = [
        admin("delete", json!({"instance_uuid": "a"})),
        admin("release_instance", json!({"instance_uuid": "a"})),
        admin("host_down", json!({"host": "h"})),
        admin("disable_hosts", json!({"hosts": ["h"]})),
        admin("get_all", json!({})),
        admin("check_instances", json!({"host": "h", "question": 1, "instances": []})),
        admin("live_migration", json!({"instance": {"uuid": "a"}, "dest": "k"})),
        about_a("release_instance"),
        about_a("instance_deleted"),
        about_a("fetch_instance"),
        about_a("instance_moved"),
        run_instance(&["new"], 1),
        sent_back("a", "h"),
        sent_back("a", "k"),
        sent_back("new", "k"),
    ];
    for message in messages {
        cloud.assert_denied(node("k"), message, "only of its own host");
    }
    assert_eq!(cloud.send_as(node("h"), sent_back("a", "h")), None);
    assert_eq!(cloud.cast_hosts(), ["k"]);
}

#[test]
fn a_build_may_be_sent_back_after_a_report_has_ended_its_claim() {
    let mut cloud = cloud_with_a(1);
    let listed = json!([{"uuid": "a", "state": "building"}]);
    cloud.list("h", 8192, listed);
    cloud.report("h", 8192);
    cloud.settle();
    assert_eq!(cloud.used_mb(["h", "k"]), [0, 0]);
    assert_eq!(cloud.send_as(node("h"), sent_back("a", "h")), None);
    assert_eq!(cloud.cast_hosts(), ["k"]);
}

#[test]
fn only_the_source_of_a_move_frees_its_destination_and_only_until_the_guest_arrives() {
    let migration = admin("live_migration", json!({"instance": {"uuid": "a"}, "dest": "k"}));
    let migrate = |id| with(migration.clone(), "_unique_id", json!(id));
    let release = json!({"method": "release_instance", "args": {"instance_uuid": "a", "host": "k"}});
    let mut cloud = cloud_with_a(1);
    cloud.ask(&migrate("1"), false);
    cloud.assert_denied(node("other"), &release, "only of its own host");
    assert_eq!(cloud.used_mb(["h", "k"]), [2048, 2048]);
    assert_eq!((cloud.send_as(node("h"), &release), cloud.used_mb(["h", "k"])), (None, [2048, 0]));

    cloud.ask(&migrate("2"), false);
    cloud.list("k", 4096, json!(["a"]));
    cloud.settle();
    cloud.assert_denied(node("h"), &release, "only of its own host");
}

#[test]
fn a_node_reports_only_as_itself() {
    let mut cloud = cloud_with_a(1);
    for (account, host) in [("k", "h"), ("k", "invented"), ("k", "k")] {
        let args = json!({"host": host, "capabilities": {"memory_mb": 9000, "memory_mb_used": 7000}});
        let report = json!({"method": "update_service_capabilities", "args": args});
        cloud.append(Origin::Node(account.into()), report.to_string().into());
    }
    cloud.settle();
    let stats = cloud.workers[0].stats();
    assert_eq!((cloud.used_mb(["h", "k"]), stats.hosts, stats.bad_reports), ([2048, 7000], 2, 2));
}

#[test]
fn an_api_tier_serves_tenants_and_makes_no_call_of_an_operator() {
    let mut cloud = cloud_with_a(1);
    let for_operators = [
        admin("host_down", json!({"host": "h"})),
        admin("disable_hosts", json!({"hosts": ["h"]})),
        admin("create_aggregate", json!({"name": "r1"})),
        admin("list_hosts", json!({})),
        admin("status", json!({})),
    ];
    for message in for_operators {
        cloud.assert_denied(Role::Api, message, "for operators");
    }
    assert_eq!(cloud.send_as(Role::Api, by("ours", command("stop", "a"))), None);
    assert_eq!(cloud.keys(), ["compute.h"]);
}

#[test]
fn only_a_zone_sends_a_post_and_a_child_sends_nothing_else() {
    let mut cloud = cloud_with_a(1);
    let trail = json!([{"zone": 1, "address": "nova.top", "child": "east"}]);
    let note = json!({"echo": {"trail": trail, "results": [{"method": "schedule_result"}], "replies": []}});
    let echo = format!(r#"{{"zonecast_post":{note},"message":{}}}"#, command("stop", "a"));
    for role in [Role::Api, node("h")] {
        cloud.assert_denied(role, &echo, "only a linked zone");
    }
    cloud.assert_denied(Role::Unknown, &echo, "may not use");
    cloud.assert_denied(Role::Child, by("ours", command("delete", "a")), "may only answer");
    assert_eq!((cloud.send_as(Role::Child, &echo), cloud.results().len()), (None, 1));
}

#[test]
fn a_source_may_announce_a_deleted_guest_that_its_destination_has_adopted() {
    let mut cloud = cloud_with_a(1);
    cloud.ask(&admin("live_migration", json!({"instance": {"uuid": "a"}, "dest": "k"})), false);
    cloud.sent.clear();
    cloud.ask(&command("delete", "a"), false);
    let position = cloud.sent[0].1["zonecast"]["position"].clone();
    let deleted = json!({"instance_uuid": "a", "host": "k", "position": position});
    assert_eq!(cloud.send_as(node("k"), json!({"method": "instance_deleted", "args": deleted})), None);
    cloud.list("k", 4096, json!(["a"]));
    cloud.settle();
    assert!(cloud.workers[0].ledger().guest_on("a", "k").unwrap().claim.is_none());

    let arrival = json!({"live": true, "resize": false, "start": false});
    let moved = json!({"instance_uuid": "a", "host": "k", "arrival": arrival});
    assert_eq!(cloud.send_as(node("h"), json!({"method": "instance_moved", "args": moved})), None);
    assert_eq!(cloud.sent[0].1["method"], "discard_instance");
}
