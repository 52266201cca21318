//! Commands on an instance, and who may send them.

use super::*;

/// One from the project `ours`.
pub fn command(method: &str, instance: &str) -> Value {
    by("ours", without_context(method, instance))
}

fn without_context(method: &str, instance: &str) -> Value {
    json!({"method": method, "args": {"instance_uuid": instance}})
}

pub fn by(project: &str, message: Value) -> Value {
    with(message, "_context_project_id", json!(project))
}

/// The project `ours` has the instance `a` on `h`, which has not listed it.
pub fn cloud_with_a(workers: u64) -> Cloud {
    let mut cloud = Cloud::new(workers, &[("h", 8192), ("k", 4096)]);
    cloud.ask(&by("ours", run_instance(&["a"], 2048)), false);
    cloud.sent.clear();
    cloud
}

#[test]
fn each_command_reaches_the_host_under_novas_name_with_its_context_and_arguments() {
    let regular = ["stop", "start", "pause", "unpause", "suspend", "resume", "rescue", "unrescue", "reboot"];
    let others = [("diagnostics", "get_diagnostics".into()), ("delete", "terminate_instance".into())];
    let (mut cloud, mut last_position) = (cloud_with_a(1), 0);
    for (name, method) in regular.map(|name| (name, format!("{name}_instance"))).into_iter().chain(others) {
        let call = json!({
            "method": name, "args": {"instance_id": "a", "topic": "compute", "how": "HARD"},
            "_context_project_id": "ours", "_context_auth_token": "secret", "_msg_id": "m",
        });
        assert_eq!(cloud.ask(&call, false)["placements"], json!([{"instance": "a", "host": "h"}]));
        let (cast, reply) = (&cloud.sent[0].1, &cloud.sent[2].1);
        assert_eq!((cloud.keys(), &cast["method"]), (vec!["compute.h".into()], &json!(method)));
        assert_eq!(cast["args"], json!({"instance_id": "a", "instance_uuid": "a", "how": "HARD"}));
        assert_eq!((&cast["_context_auth_token"], cast.get("_msg_id")), (&json!("secret"), None));
        assert_eq!(reply["result"], json!({"host": "h", "zone": cloud.workers[0].zone_name()}));
        let position = cast["zonecast"]["position"].as_u64().unwrap();
        assert!(std::mem::replace(&mut last_position, position) < position);
        cloud.sent.clear();
    }
}

#[test]
fn a_host_is_told_the_instance_whose_owner_was_checked() {
    let (mut cloud, mut request) = (cloud_with_a(1), by("ours", command("stop", "victim")));
    request["args"]["instance"] = json!({"uuid": "a"});
    cloud.ask(&request, false);
    assert_eq!(cloud.sent[0].1["args"]["instance_uuid"], "a");
}

#[test]
fn a_command_without_an_instance_is_rejected() {
    let mut cloud = cloud_with_a(1);
    let cause = cloud.rejection_of(&json!({"method": "delete"}));
    assert_eq!(cause, "args.instance_uuid: is missing");
}

#[test]
fn only_its_project_or_an_admin_may_act_on_an_instance() {
    let contexts = [
        (json!({}), false),
        (json!({"_context_project_id": "ours", "_context_is_admin": false}), true),
        (json!({"_context_project": "ours"}), true),
        (json!({"_context_project_id": "theirs", "_context_is_admin": true}), true),
        (json!({"_context_project_id": "theirs"}), false),
        (json!({"_context_is_admin": false}), false),
        (json!({"_context_user_id": "someone"}), false),
    ];
    for method in ["delete", "start_instance", "release_instance", "prep_resize", "live_migration"] {
        for (context, is_allowed) in &contexts {
            let (mut cloud, mut call) =
                (cloud_with_a(1), with(without_context(method, "a"), "_msg_id", json!("m")));
            call.as_object_mut().unwrap().extend(context.as_object().unwrap().clone());
            cloud.serve(0, &call, false);
            let failure = &cloud.sent.last().unwrap().1["failure"];
            assert_eq!(failure.is_null(), *is_allowed, "{call}: {failure}");
            if !is_allowed {
                assert!(failure.to_string().contains("InstanceNotFound"), "{call}: {failure}");
                assert_eq!((cloud.keys().len(), cloud.used_mb(["h", "k"])), (0, [2048, 0]), "{call}");
            }
        }
    }
}

#[test]
fn a_cast_cannot_tell_an_unknown_instance_from_anothers_or_from_nobodys() {
    let mut cloud = cloud_with_a(1);
    cloud.describe("compute", "k", json!({"memory_mb": 4096, "instances": ["ownerless"]}));
    for method in ["delete", "release_instance"] {
        for instance in ["unknown", "a", "ownerless"] {
            let result = cloud.ask(&by("theirs", command(method, instance)), false);
            assert_eq!(
                [&result["error"], &result["reason"], &result["unplaced"][0]],
                ["InstanceNotFound", "no host is known to have the instance", instance]
            );
        }
    }
    assert_eq!((cloud.keys().len(), cloud.results().len()), (0, 6));
}

#[test]
fn a_redelivered_command_repeats_its_bytes_and_spares_a_new_instance_of_that_id() {
    for method in ["stop", "delete"] {
        let mut cloud = cloud_with_a(2);
        let first = cloud.ask(&command(method, "a"), false);
        cloud.serve(1, &command(method, "a"), true);
        assert_eq!(cloud.sent[..2], cloud.sent[2..]);

        cloud.serve(0, &command("release_instance", "a"), false);
        assert_eq!(cloud.ask(&run_instance(&["a"], 512), false)["placements"][0]["host"], "h");
        assert_eq!((cloud.ask(&command(method, "a"), true), cloud.keys().len()), (first, 3));
    }
}

#[test]
fn a_redelivered_command_that_a_move_has_overtaken_fails_unless_its_host_has_answered() {
    for has_answered in [false, true] {
        let mut cloud = cloud_with_a(2);
        cloud.describe(
            "compute",
            "h",
            json!({"memory_mb": 8192, "instances": ["a"], "confirms_commands": true}),
        );
        cloud.ask(&command("pause", "a"), false);
        let position = cloud.sent[0].1["zonecast"]["position"].clone();
        if has_answered {
            let args = json!({"instance_uuid": "a", "host": "h", "action": "pause", "position": position});
            cloud.serve(0, &json!({"method": "action_ended", "args": args}), false);
        }
        cloud.ask(&by("ours", super::moves::resize("a", 1024)), false);
        cloud.list("k", 4096, json!(["a"]));
        cloud.settle();
        assert_eq!(cloud.used_mb(["k"]), [1024]);
        cloud.sent.clear();

        cloud.deliver(1, &command("pause", "a"), true);
        while cloud.unconfirmed.is_empty() {
            cloud.read_entry(1);
        }
        assert_eq!(cloud.workers[1].ledger().actions_of("a").len(), 1, "the journal has it before the reply");
        cloud.settle();

        let [result] = cloud.workers[0].ledger().actions_of("a") else { panic!("it has one result") };
        assert_eq!((&*result.action, json!(result.position)), ("pause", position));
        assert_eq!((result.failure.is_none(), cloud.keys().len()), (has_answered, 0));
    }
}

#[test]
fn a_message_with_no_context_acts_on_what_has_no_project_and_frees_no_other_guest() {
    let mut cloud = cloud_with_a(1);
    let release = json!({"method": "release_instance", "args": {"instance_uuid": "a", "host": "h"}});
    assert_eq!(cloud.ask(&release, false)["error"], "InstanceNotFound");
    assert_eq!(cloud.used_mb(["h"]), [2048]);
    cloud.ask(&run_instance(&["unowned"], 512), false);
    assert_eq!(cloud.ask(&without_context("delete", "unowned"), false)["error"], json!(null));
    assert_eq!(cloud.sent[cloud.sent.len() - 2].1["method"], "terminate_instance");
}

#[test]
fn a_request_for_the_id_of_anothers_instance_learns_nothing_of_it() {
    let mut cloud = cloud_with_a(1);
    for request in [run_instance(&["a"], 2048), by("theirs", run_instance(&["a"], 2048))] {
        let result = cloud.ask(&request, false);
        assert_eq!((&result["error"], &result["placements"]), (&json!("InstanceExists"), &json!([])));
    }
}
