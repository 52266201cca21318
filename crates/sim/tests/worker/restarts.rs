//! The zone's part in restarting guests: its permit, and the events.

use super::commands::cloud_with_a;
use super::*;

impl Cloud {
    /// The permit for a guest of `host`, and its position.
    pub fn permit(&mut self, host: &str, id: &str) -> (Value, Value) {
        self.serve(
            0,
            &admin("check_instances", json!({"host": host, "question": 1, "instances": [id]})),
            false,
        );
        let (_, answer) = self.sent.iter().rfind(|(_, cast)| cast["method"] == "instances_checked").unwrap();
        (answer["args"]["permits"][id].clone(), answer["zonecast"]["position"].clone())
    }
}

#[test]
fn a_host_may_start_only_a_guest_that_the_zone_has_there() {
    let mut cloud = cloud_with_a(1);
    assert_eq!([cloud.permit("h", "a").0, cloud.permit("h", "unheard-of").0], ["granted", "deferred"]);
    assert_ne!(cloud.permit("k", "a").0, "granted");

    for (method, args) in [("delete", json!({"instance_uuid": "a"})), ("host_down", json!({"host": "h"}))] {
        let mut cloud = cloud_with_a(1);
        cloud.order(method, args);
        assert_eq!(cloud.permit("h", "a").0, "denied", "{method}");
    }
}

#[test]
fn a_guest_of_a_lease_that_the_zone_does_not_know_may_not_start() {
    let mut cloud = Cloud::new(1, &[("h", 8192)]);
    cloud.list("h", 8192, json!([{"uuid": "plain"}, {"uuid": "leased", "lease_id": "ended"}]));
    cloud.settle();
    assert_eq!([cloud.permit("h", "plain").0, cloud.permit("h", "leased").0], ["granted", "denied"]);
}

#[test]
fn each_restart_and_giving_up_is_one_event_and_only_the_instances_host_is_believed() {
    let mut cloud = cloud_with_a(1);
    let failure = json!({"class": "driver_error", "message": "after attempt 5: it crashed again"});
    for (action, failure) in
        [("autostart", json!(null)), ("crash_restart", json!(null)), ("crash_restart", failure)]
    {
        let (_, position) = cloud.permit("h", "a");
        for host in ["k", "h", "h"] {
            let action = if host == "k" { "autostart" } else { action };
            let args = json!({"instance_uuid": "a", "host": host, "action": action, "position": position, "failure": failure});
            let delivery = cloud.delivery(call("action_ended", args), false, Role::Node(host.into()));
            cloud.tell(0, delivery);
            cloud.settle();
        }
    }
    let events =
        cloud.events.iter().map(|(_, event)| event).filter(|event| event.kind.starts_with("restart"));
    let told: Vec<_> = events.map(|event| (&*event.kind, event.reason.as_deref().unwrap())).collect();
    let expected = [
        ("restarted", "it had stopped with its host"),
        ("restarted", "it had crashed"),
        ("restart_given_up", "it had crashed, and stays down after attempt 5: it crashed again"),
    ];
    assert_eq!(told, expected);
    assert!(cloud.workers[0].ledger().actions_of("a").is_empty(), "a restart answers no command");
}
