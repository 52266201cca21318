//! The numbers in the names of a boot's instances.

use super::evacuations::doomed;
use super::waiting::queued;
use super::*;

/// Calls a request's instances `web-1`, `web-2` and so on.
pub fn numbered(mut request: Value, count: u32) -> Value {
    request["args"]["filter_properties"]["zonecast_numbers"] = json!(Vec::from_iter(1..=count));
    in_spec(request, "instance_properties", json!({"display_name": "web"}))
}

impl Cloud {
    /// The name in each build that was cast, as its agent reads it.
    pub fn cast_names(&self) -> Vec<String> {
        let builds = self.sent.iter().filter(|(_, body)| body["method"] == "run_instance");
        let name = |args: &Value| {
            let name = &args["request_spec"]["instance_properties"]["display_name"];
            assert_eq!(*name, args["instance"]["display_name"]);
            name.as_str().unwrap().to_owned()
        };
        builds.map(|(_, cast)| name(&cast["args"])).collect()
    }

    /// The name of each instance that this name finds.
    pub fn called(&mut self, name: &str) -> Vec<String> {
        let page = self.reply_of(admin("get_all", json!({"name": name})));
        let servers = page["servers"].as_array().unwrap().iter();
        servers.map(|server| server["name"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn each_has_its_number_and_the_boots_name_finds_only_its_own() {
    let mut cloud = Cloud::new(1, &[("h", 8192)]);
    cloud.ask(&numbered(run_instance(&["a", "b"], 1024), 2), false);
    cloud.ask(
        &in_spec(run_instance(&["c"], 1024), "instance_properties", json!({"display_name": "web-7"})),
        false,
    );
    assert_eq!(cloud.cast_names(), ["web-1", "web-2", "web-7"]);
    cloud.restart_from_snapshot(0);
    assert_eq!(cloud.called("web"), ["web-1", "web-2"]);
    assert_eq!(cloud.called("web-2"), ["web-2"]);
    assert_eq!(cloud.reply_of(admin("show", json!({"id": "web-2"})))["id"], "b");
}

#[test]
fn a_reschedule_keeps_its_number() {
    let mut cloud = Cloud::new(1, &[("h", 8192), ("k", 8192)]);
    cloud.ask(&numbered(run_instance(&["a", "b"], 1024), 2), false);
    let failed = call("run_instance", cloud.casts()[1].1["args"].clone());
    cloud.ask(&failed, false);
    assert_eq!(cloud.cast_names(), ["web-1", "web-2", "web-2"]);
    assert_eq!(cloud.called("web"), ["web-1", "web-2"]);
}

#[test]
fn those_that_wait_keep_their_numbers_when_another_is_deleted() {
    let mut cloud = full_zone(1);
    cloud.ask(&queued(numbered(run_instance(&["b", "c", "d"], 512), 3), 50, 0), false);
    cloud.serve(0, &admin("delete", json!({"instance_uuid": "b"})), false);
    assert_eq!(cloud.called("web"), ["web-2", "web-3"]);
    assert_eq!(cloud.reply_of(admin("show", json!({"id": "web-3"})))["id"], "d");
    cloud.sent.clear();
    cloud.report("k", 4096);
    cloud.wait(3);
    assert_eq!(cloud.cast_names(), ["web-2", "web-3"]);
    assert_eq!(cloud.called("web"), ["web-2", "web-3"]);
}

#[test]
fn evacuees_keep_their_numbers_and_host_down_names_them() {
    let mut cloud = doomed(1, &[numbered(run_instance(&["a", "b"], 1024), 2)], &[("spare", 8192)]);
    cloud.serve(
        0,
        &with(
            with(admin("host_down", json!({"host": "dead", "evacuate": true})), "_msg_id", json!("m")),
            "_timeout",
            json!(null),
        ),
        false,
    );
    let (_, reply) = cloud.sent.iter().find(|(to, _)| matches!(to, Destination::Reply { .. })).unwrap();
    assert_eq!(reply["result"]["details"]["b"]["name"], "web-2");
    cloud.wait(2);
    let mut names = cloud.cast_names();
    names.sort();
    assert_eq!(names, ["web-1", "web-2"]);
    assert_eq!(cloud.called("web"), ["web-1", "web-2"]);
}

#[test]
fn numbers_that_do_not_match_the_instances_are_rejected() {
    let cause = Cloud::new(1, &[]).rejection_of(&numbered(run_instance(&["a", "b"], 1024), 3));
    assert!(cause.contains("zonecast_numbers: must have one number for each instance"), "{cause}");
}
