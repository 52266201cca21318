//! Resizes and live migrations.

use super::*;

pub fn resize(instance: &str, memory_mb: i64) -> Value {
    let args = json!({"instance": {"uuid": instance}, "instance_type": {"memory_mb": memory_mb}});
    json!({"method": "prep_resize", "version": "2.0", "args": args})
}

pub fn migrate(instance: &str, dest: Option<&str>) -> Value {
    let args = json!({"instance": {"uuid": instance}, "dest": dest, "block_migration": false});
    json!({"method": "live_migration", "version": "2.0", "args": args})
}

/// The instance `a` has 2048 MB on `source`.
fn cloud_with_a(workers: u64, others_mb: &[(&str, i64)]) -> Cloud {
    let mut cloud = Cloud::new(workers, &[("source", 65536)]);
    cloud.ask(&run_instance(&["a"], 2048), false);
    others_mb.iter().for_each(|(host, memory_mb)| cloud.report(host, *memory_mb));
    cloud.sent.clear();
    cloud
}

#[test]
fn a_resize_holds_room_at_both_ends_until_the_destination_lists_it() {
    let mut cloud = cloud_with_a(1, &[("k", 8192)]);
    cloud.ask(&resize("a", 4096), false);
    assert_eq!((cloud.keys(), cloud.used_mb(["source", "k"])), (vec!["compute.k".into()], [2048, 4096]));

    let again = cloud.ask(&with(run_instance(&["a"], 2048), "_unique_id", json!("2")), false);
    assert_eq!((&again["placements"][0]["host"], cloud.keys().len()), (&json!("source"), 1));

    cloud.list("k", 8192, json!(["a"]));
    cloud.settle();
    assert_eq!(cloud.used_mb(["source", "k"]), [0, 4096]);
}

#[test]
fn a_source_that_still_lists_a_moved_instance_is_not_its_home() {
    let mut cloud = cloud_with_a(1, &[("k", 8192)]);
    cloud.ask(&resize("a", 4096), false);
    for host in ["k", "source"] {
        cloud.list(host, 8192, json!(["a"]));
    }
    cloud.ask(&json!({"method": "start_instance", "args": {"topic": "compute", "instance_id": "a"}}), false);
    assert_eq!(cloud.keys(), ["compute.k", "compute.k"]);
}

#[test]
fn an_instance_is_not_resized_in_place_by_a_host_that_confirms_no_moves() {
    let result = cloud_with_a(1, &[]).ask(&resize("a", 4096), false);
    assert_eq!(result["reason"], "1 host: 1 holding the instance already");
}

#[test]
fn every_driver_starts_creates_volumes_and_resizes_away_from_the_source() {
    for driver in ["filter", "chance", "zone", "simple", "least_cost", "HostFilterScheduler"] {
        let mut cloud = cloud_with_a(1, &[]).under(json!({"DEFAULT": {"scheduler_driver": driver}}));
        cloud.describe("volume", "store", json!({"total_capacity_gb": 9, "free_capacity_gb": 9}));
        cloud.ask(&call("start_instance", json!({"instance_id": "a"})), false);
        cloud.ask(&call("create_volume", json!({"volume_id": 1, "size": 1})), false);
        assert_eq!(cloud.ask(&resize("a", 4096), false)["error"], "NoValidHost", "{driver}");
        cloud.report("k", 8192);
        cloud.ask(&resize("a", 4096), false);
        assert_eq!(cloud.keys(), ["compute.source", "volume.store", "compute.k"], "{driver}");
    }
}

#[test]
fn a_resize_that_omits_its_new_size_is_rejected() {
    for flavor in [json!(null), json!({"vcpus": 2})] {
        let (mut cloud, mut request) = (cloud_with_a(1, &[("k", 8192)]), resize("a", 1));
        request["args"]["instance_type"] = flavor;
        let cause = cloud.rejection_of(&request);
        assert_eq!(cause, "args.instance_type.memory_mb: is missing");
    }
}

#[test]
fn of_two_moves_of_one_instance_the_second_is_refused() {
    let mut cloud = cloud_with_a(2, &[("k", 8192), ("l", 4096)]);
    cloud.deliver(0, &resize("a", 4096), false);
    cloud.serve(1, &migrate("a", Some("l")), false);
    let errors: Vec<Value> = cloud.results().iter().map(|result| result["error"].clone()).collect();
    assert!(errors.contains(&json!("MigrationError")) && errors.contains(&json!(null)), "{errors:?}");
    assert_eq!(cloud.used_mb(["source", "k", "l"]), [2048, 4096, 0]);
}

#[test]
fn a_move_that_fails_frees_only_its_destination() {
    let rescheduled =
        filtered(resize("a", 4096), json!({"retry": {"num_attempts": 1, "hosts": [["k", "k"]]}}));
    let release = json!({"method": "release_instance", "args": {"instance_uuid": "a", "host": "k"}});
    let cases = [
        ("rescheduled", vec![], Some(rescheduled), [2048, 0, 4096]),
        ("released there", vec![], Some(release), [2048, 0, 0]),
        ("its cast came back", vec!["k"], None, [2048, 0, 4096]),
    ];
    for (name, without_queue, notice, expected) in cases {
        let mut cloud = cloud_with_a(1, &[("k", 8192), ("l", 4096)]);
        cloud.without_queue = without_queue;
        cloud.ask(&resize("a", 4096), false);
        notice.iter().for_each(|notice| cloud.deliver(0, notice, false));
        cloud.settle();
        assert_eq!(cloud.used_mb(["source", "k", "l"]), expected, "{name}");
    }
}

#[test]
fn a_redelivered_move_repeats_its_cast_only_until_the_instance_arrives() {
    let mut cloud = cloud_with_a(1, &[("k", 8192)]);
    let first = cloud.ask(&migrate("a", None), false);
    cloud.ask(&migrate("a", None), true);
    assert_eq!(cloud.sent[..2], cloud.sent[2..]);
    cloud.list("k", 8192, json!(["a"]));
    assert_eq!((cloud.ask(&migrate("a", None), true), cloud.keys().len()), (first, 2));
}

#[test]
fn each_generations_move_is_cast_in_its_own_form() {
    let cases = [
        (
            call("prep_resize", json!({"topic": "compute", "instance_id": "a", "flavor_id": 3})),
            "compute.k",
            json!({"instance_id": "a", "flavor_id": 3}),
        ),
        (
            call("live_migration", json!({"topic": "compute", "instance_id": "a", "dest": "k"})),
            "compute.source",
            json!({"instance_id": "a", "dest": "k"}),
        ),
        (
            resize("a", 2048),
            "compute.k",
            json!({"instance": {"uuid": "a"}, "instance_type": {"memory_mb": 2048}, "image": null, "reservations": null}),
        ),
        (
            migrate("a", None),
            "compute.source",
            json!({"instance": {"uuid": "a"}, "dest": "k", "block_migration": false, "migrate_data": null}),
        ),
    ];
    for (request, key, args) in cases {
        let mut cloud = cloud_with_a(1, &[("k", 8192)]);
        cloud.ask(&with(request.clone(), "_msg_id", json!("m")), false);
        let (cast, reply) = (&cloud.sent[0].1, &cloud.sent[2].1);
        assert_eq!((cloud.keys(), &cast["args"]), (vec![key.into()], &args));
        assert_eq!((&cast["method"], &cast["version"]), (&request["method"], &request["version"]));
        assert_eq!((&reply["result"], &reply["failure"]), (&json!(null), &json!(null)));
        assert_eq!(cloud.used_mb(["source", "k"]), [2048, 2048]);
    }
}

#[test]
fn a_live_migration_names_the_check_that_failed() {
    let host = |changes: Value| {
        let mut all = json!({"memory_mb": 8192, "memory_mb_used": 0, "hypervisor_type": "QEMU", "hypervisor_version": 5});
        all.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        all
    };
    let (down, unavailable) = (json!({"forced_down": true}), Some("ComputeServiceUnavailable"));
    let cases = [
        // instance, dest, the source's report, the report of k, error
        ("a", Some("k"), json!({}), json!({"hypervisor_version": 6}), None),
        ("b", Some("k"), json!({}), json!({}), Some("InstanceNotFound")),
        ("a", Some("k"), down.clone(), json!({}), unavailable),
        ("a", Some("k"), json!({}), down, unavailable),
        ("a", Some("nowhere"), json!({}), json!({}), unavailable),
        ("a", Some("source"), json!({}), json!({}), Some("UnableToMigrateToSelf")),
        ("a", Some("k"), json!({}), json!({"hypervisor_type": "Xen"}), Some("InvalidHypervisorType")),
        ("a", Some("k"), json!({}), json!({"hypervisor_version": 4}), Some("DestinationHypervisorTooOld")),
        ("a", Some("k"), json!({}), json!({"memory_mb": 2047}), Some("MigrationError")),
        ("a", Some("k"), json!({}), json!({"disabled": true}), Some("MigrationError")),
        ("a", None, json!({}), json!({"hypervisor_version": 4}), Some("NoValidHost")),
        ("sizeless", None, json!({"instances": ["sizeless"]}), json!({}), Some("MigrationError")),
    ];
    for (row, (instance, dest, source, other, error)) in cases.into_iter().enumerate() {
        let mut cloud = cloud_with_a(1, &[]);
        cloud.describe("compute", "source", host(source));
        cloud.describe("compute", "k", host(other));
        assert_eq!(cloud.ask(&migrate(instance, dest), false)["error"].as_str(), error, "row {row}");
    }
}

#[test]
fn a_live_migration_whose_source_has_no_queue_holds_nothing() {
    let mut cloud = cloud_with_a(1, &[("k", 8192), ("l", 8192)]);
    cloud.without_queue = vec!["source"];
    assert_eq!(cloud.ask(&migrate("a", None), false)["error"], "ComputeServiceUnavailable");
    assert_eq!(cloud.used_mb(["source", "k", "l"]), [2048, 0, 0]);
}

#[test]
fn an_instance_that_only_the_caller_knows_can_move() {
    let mut cloud = Cloud::new(1, &[("k", 8192)]);
    cloud.describe("compute", "source", json!({"memory_mb": 65536, "memory_mb_used": 512}));
    let mut request = migrate("a", None);
    request["args"]["instance"] = json!({"uuid": "a", "host": "source", "memory_mb": 512});
    cloud.ask(&request, false);
    assert_eq!((cloud.keys(), cloud.used_mb(["k"])), (vec!["compute.source".into()], [512]));
}

#[test]
fn anti_affine_members_that_move_at_once_stay_apart() {
    let mut cloud = Cloud::new(2, &[("h", 4096), ("i", 4096)]);
    cloud.ask(&in_group(run_instance(&["a", "b"], 1024), "anti-affinity"), false);
    cloud.report("big", 65536);
    cloud.report("small", 2048);
    cloud.deliver(0, &migrate("a", None), false);
    cloud.serve(1, &migrate("b", None), false);
    assert_eq!((cloud.used_mb(["big", "small"]), cloud.workers[1].stats().claims_lost), ([1024, 1024], 1));
}

#[test]
fn a_live_migration_needs_what_the_instance_really_takes_and_what_its_flavor_asks() {
    let cases = [
        // name, additions to its request, additions to its record, the error
        ("plain", json!({}), json!({}), json!(null)),
        (
            "swap",
            json!({"instance_type": {"memory_mb": 512, "root_gb": 10, "swap": 1}}),
            json!({}),
            json!("MigrationError"),
        ),
        (
            "on a volume",
            json!({"instance_type": {"memory_mb": 512, "root_gb": 500}, "is_bfv": true}),
            json!({"root_gb": 500}),
            json!(null),
        ),
        (
            "a trait",
            json!({}),
            json!({"instance_type": {"memory_mb": 512, "extra_specs": {"trait:X": "required"}}}),
            json!("MigrationError"),
        ),
    ];
    let add = |object: &mut Value, additions: Value| {
        object.as_object_mut().unwrap().extend(additions.as_object().unwrap().clone())
    };
    for (name, spec, record, expected) in cases {
        let (mut cloud, mut boot, mut request) =
            (Cloud::new(1, &[("source", 8192)]), run_instance(&["a"], 512), migrate("a", Some("k")));
        add(&mut boot["args"]["request_spec"], spec);
        cloud.ask(&boot, false);
        cloud.describe("compute", "k", json!({"memory_mb": 8192, "local_gb": 10, "instances": []}));
        add(&mut request["args"]["instance"], json!({"memory_mb": 512, "root_gb": 10}));
        add(&mut request["args"]["instance"], record);
        assert_eq!(cloud.ask(&request, false)["error"], expected, "{name}");
    }
}

#[test]
fn a_rule_with_several_causes_counts_each_apart() {
    let mut cloud = cloud_with_a(1, &[]);
    cloud.describe("compute", "k", json!({"memory_mb": 8192, "hypervisor_type": "xen"}));
    let reason = "2 hosts: 1 holding the instance already, 1 on another type of hypervisor";
    assert_eq!(cloud.ask(&migrate("a", None), false)["reason"], reason);
}

#[test]
fn a_resize_to_a_smaller_disk_is_refused() {
    let with_disk = |mut request: Value, path: &str, root_gb: i64| {
        request.pointer_mut(path).unwrap()["root_gb"] = root_gb.into();
        request
    };
    let mut cloud = Cloud::new(1, &[("source", 65536), ("k", 8192)]);
    cloud.ask(&with_disk(run_instance(&["a"], 4096), "/args/request_spec/instance_type", 20), false);
    for (root_gb, error) in
        [(19, json!("CannotResizeDisk")), (0, json!("CannotResizeDisk")), (20, json!(null))]
    {
        let result = cloud.ask(&with_disk(resize("a", 2048), "/args/instance_type", root_gb), false);
        assert_eq!(result["error"], error, "{root_gb}");
        assert_eq!(cloud.used_mb(["k"]), [if error.is_null() { 2048 } else { 0 }]);
    }
}

#[test]
fn a_resize_from_a_host_that_is_down_or_silent_is_refused() {
    for has_said_so in [true, false] {
        let mut cloud = cloud_with_a(1, &[]);
        let report =
            json!({"memory_mb": 65536, "memory_mb_used": 0, "instances": ["a"], "forced_down": has_said_so});
        cloud.describe("compute", "source", report);
        cloud.wait(if has_said_so { 1 } else { 62 });
        cloud.report("k", 8192);
        assert_eq!(cloud.ask(&resize("a", 4096), false)["error"], "ComputeServiceUnavailable");
        assert_eq!(cloud.used_mb(["source", "k"]), [2048, 0]);
    }
}

#[test]
fn a_move_of_an_instance_that_was_deleted_holds_no_room() {
    for lists_instances in [true, false] {
        let mut cloud = cloud_with_a(1, &[("k", 8192)]);
        if !lists_instances {
            cloud.describe("compute", "source", json!({"memory_mb": 65536, "memory_mb_used": 0}));
        }
        cloud.ask(&json!({"method": "delete", "args": {"instance_uuid": "a"}}), false);
        let done =
            json!({"instance_uuid": "a", "host": "source", "position": cloud.workers[0].ledger().position()});
        cloud.deliver(0, &json!({"method": "instance_deleted", "args": done}), false);
        for (mut request, host) in [
            (resize("a", 4096), None),
            (resize("a", 4096), Some("source")),
            (migrate("a", None), Some("source")),
        ] {
            request["args"]["instance"] = json!({"uuid": "a", "host": host, "memory_mb": 2048});
            let result = cloud.ask(&with(request, "_context_is_admin", json!(true)), false);
            assert_eq!(
                (&result["error"], cloud.used_mb(["source", "k"])),
                (&json!("InstanceNotFound"), [0, 0])
            );
        }
    }
}

#[test]
fn a_guest_that_keeps_its_old_size_is_charged_that_and_moves_with_it() {
    let mut cloud = cloud_with_a(1, &[("k", 8192)]);
    cloud.ask(&resize("a", 512), false);
    assert_eq!(cloud.used_mb(["k"]), [512]);
    let listed = json!([{"uuid": "a", "memory_mb": 2048, "resize_failed": true}]);
    cloud.list("k", 8192, listed);
    cloud.ask(&migrate("a", None), false);
    assert_eq!(cloud.used_mb(["source", "k"]), [2048, 2048]);
}
