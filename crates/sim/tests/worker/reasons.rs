//! A host's words on a failure, from its message to those who ask.

use super::commands::{by, cloud_with_a};
use super::*;
use zonecast_core::model::{Failure, FailureClass};

pub const FULL: &str = "volume group vg7 is full";

/// What the agent sends when its driver fails the build of this cast.
pub fn sent_back(cast: &Value) -> Value {
    let host = cast["args"]["instance"]["host"].as_str().unwrap();
    let failure = Failure::new(FailureClass::DriverError, FULL);
    serde_json::from_str(&wire::node::send_back(&cast.to_string(), host, &failure)).unwrap()
}

pub fn action_ended(host: &str, position: &Value, message: &str) -> Value {
    let failure = json!({"class": "driver_error", "message": message});
    let args = json!({"instance_uuid": "a", "host": host, "action": "reboot", "position": position, "failure": failure});
    call("action_ended", args)
}

impl Cloud {
    /// Fails the last build, and returns the reschedule's result.
    fn fail_build(&mut self) -> Value {
        let reschedule = sent_back(self.casts().last().unwrap().1);
        self.ask(&reschedule, false)
    }

    /// The result of a call; null if it failed.
    fn result_of(&mut self, message: Value) -> Value {
        self.serve(0, &with(with(message, "_msg_id", json!("m")), "_timeout", json!(null)), false);
        self.sent.last().unwrap().1["result"].clone()
    }

    fn shown_as_failed(&mut self, id: &str) -> Value {
        self.result_of(admin("show", json!({"id": id})))["failed"][0].clone()
    }

    fn reasons(&self, kind: &str) -> Vec<&str> {
        let events = self.events.iter().filter(|(_, event)| event.kind == kind);
        events.map(|(_, event)| event.reason.as_deref().unwrap()).collect()
    }
}

fn get_failed() -> Value {
    call("get", json!({"instance_uuid": "a", "include_failed": true}))
}

#[test]
fn a_drivers_words_reach_an_admins_result_the_events_and_show() {
    let mut cloud = Cloud::new(1, &[("h", 4096), ("k", 2048)]);
    let named = in_spec(run_instance(&["a"], 1024), "instance_properties", json!({"display_name": "web"}));
    cloud.ask(&with(named, "_context_is_admin", json!(true)), false);
    assert_eq!((cloud.fail_build().get("failure"), cloud.shown_as_failed("a")), (None, json!(null)));

    let result = cloud.fail_build();
    assert!(
        result["reason"].as_str().unwrap().ends_with(FULL) && result["failure"] == "driver_error",
        "{result}"
    );
    assert_eq!((cloud.reasons("failed"), cloud.reasons("given_up")), (vec![FULL; 2], vec![FULL]));
    for id in ["a", "web", result["request_id"].as_str().unwrap()] {
        let shown = cloud.shown_as_failed(id);
        assert_eq!([&shown["state"], &shown["host"], &shown["failure"]["message"]], ["error", "k", FULL]);
    }
}

#[test]
fn a_tenant_gets_the_class_and_nothing_of_the_host() {
    let mut cloud = Cloud::new(1, &[("kvm-7", 4096)]);
    cloud.ask(&by("ours", run_instance(&["a"], 1024)), false);
    let (result, found) = (cloud.fail_build(), cloud.result_of(by("ours", get_failed())));
    assert_eq!([&result["failure"], &found["server"]["failure"]["class"]], ["driver_error"; 2]);
    let told = format!("{result} {found}");
    assert!(!told.contains("vg7") && !told.contains("kvm-7"), "{told}");
    let plain_get = admin("get", json!({"instance_uuid": "a"}));
    assert!(cloud.result_of(by("theirs", get_failed())).is_null() && cloud.result_of(plain_get).is_null());
}

#[test]
fn another_nodes_words_are_cleared_of_the_requests_secrets() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    let mut request = with(run_instance(&["a"], 1024), "_context_auth_token", json!("gAAAAB"));
    request["args"]["admin_password"] = json!("hunter2");
    cloud.ask(&request, false);
    let mut reschedule = sent_back(cloud.casts()[0].1);
    let traceback = ["Traceback", "\x1b[2Jhunter2 gAAAAB\nhttp://me:pa55@images: 507"];
    reschedule["args"]["filter_properties"]["retry"]["exc"] = json!(traceback);
    cloud.ask(&reschedule, false);
    assert_eq!(cloud.reasons("given_up"), ["[2J*** *** http://me:***@images: 507"]);
}

#[test]
fn a_failed_or_lost_instance_is_kept_with_its_spec_until_its_id_is_used_again() {
    let mut cloud = Cloud::new(2, &[("h", 4096)]);
    for id in ["lost", "deleted", "failed"] {
        cloud.ask(&in_flavor(run_instance(&[id], 1024), "name", json!("small")), false);
    }
    cloud.fail_build();
    cloud.order("delete", json!({"instance_uuid": "deleted"}));
    cloud.order("host_down", json!({"host": "h"}));
    let kept = |cloud: &Cloud| {
        let failed = cloud.workers[0].ledger().failed_instances();
        let flavor =
            |it: &zonecast_core::ledger::FailedInstance| it.spec.as_ref()?.flavor.as_ref()?.name.clone();
        failed.map(|it| format!("{} {}: {}", it.id, flavor(it).unwrap(), it.failure)).collect::<Vec<_>>()
    };
    let both = [format!("failed small: {FULL}"), "lost small: its host was declared down".into()];
    assert_eq!(kept(&cloud), both);
    cloud.restart_from_snapshot(0);
    assert_eq!(cloud.shown_as_failed("lost")["state"], "lost");
    (cloud.trimmed, cloud.snapshot) = (0, None);
    cloud.lose_journal();
    cloud.wait(5);
    assert_eq!((cloud.workers[0].ledger().epoch(), kept(&cloud)), (1, both.to_vec()));

    cloud.list("h", 4096, json!(["lost"]));
    cloud.ask(&run_instance(&["failed"], 1024), false);
    cloud.list("h", 4096, json!([{"uuid": "failed", "state": "active"}]));
    cloud.report("h", 4096);
    cloud.settle();
    assert_eq!((kept(&cloud).len(), cloud.used_mb(["h"])), (0, [0]));
}

#[test]
fn a_commands_failure_is_told_once_and_only_by_the_instances_host() {
    let mut cloud = cloud_with_a(1);
    let capabilities =
        json!({"memory_mb": 8192, "memory_mb_used": 0, "instances": ["a"], "confirms_commands": true});
    cloud.describe("compute", "h", capabilities);
    let position = cloud.result_of(admin("reboot", json!({"instance_uuid": "a"})))["position"].clone();
    for (host, message) in [("k", "forged"), ("h", "no vg7;\npassword=hunter2"), ("h", "repeated")] {
        let delivery = cloud.delivery(action_ended(host, &position, message), false, Role::Node(host.into()));
        cloud.tell(0, delivery);
        cloud.settle();
    }
    assert_eq!(cloud.reasons("command_failed"), ["reboot failed: no vg7; password=***"]);
    let failure = json!({"class": "driver_error", "message": "the hypervisor reported an error"});
    let told = cloud.result_of(by("ours", get_failed()))["server"]["actions"].clone();
    assert_eq!(told, json!([{"action": "reboot", "position": position, "failure": failure}]));
}
