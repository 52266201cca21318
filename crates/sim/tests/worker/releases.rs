//! Which build of an id a `release_instance` frees.

use super::*;

/// The first build of `a` has come and gone by its host's reports, and the second is not listed yet.
fn rebuilt() -> Cloud {
    let mut cloud = full_zone(2);
    cloud.list("h", 2048, json!(["a"]));
    cloud.report("h", 2048);
    cloud.settle();
    cloud.ask(&run_instance(&["a"], 2048), false);
    assert_eq!(cloud.cast_hosts(), ["h", "h"]);
    cloud
}

fn release_at(position: &Value) -> Value {
    call("release_instance", json!({"instance_uuid": "a", "position": position}))
}

#[test]
fn a_late_release_frees_no_later_build_whatever_the_workers_have_been_through() {
    let upsets: [fn(&mut Cloud); 3] = [
        |_| {},
        |cloud| cloud.restart_from_snapshot(0),
        |cloud| {
            cloud.lose_journal();
            cloud.wait(5);
            assert_eq!(cloud.workers[0].ledger().epoch(), 1);
        },
    ];
    for (upset, redelivered) in upsets.into_iter().flat_map(|upset| [(upset, false), (upset, true)]) {
        let mut cloud = rebuilt();
        upset(&mut cloud);
        let refusal = cloud.ask(&release("a"), redelivered);
        assert_eq!((&refusal["error"], cloud.used_mb(["h"])), (&json!("InstanceInvalidState"), [2048]));
    }
}

#[test]
fn a_late_release_leaves_a_listed_guest_to_its_hosts_reports() {
    let mut cloud = rebuilt();
    cloud.list("h", 2048, json!(["a"]));
    cloud.serve(0, &release("a"), false);
    assert_eq!((cloud.refused().len(), cloud.used_mb(["h"])), (0, [2048]));
}

#[test]
fn a_position_names_the_build_to_free() {
    let mut cloud = rebuilt();
    let [first, second] = [0, 1].map(|at| cloud.casts()[at].1["zonecast"]["position"].clone());
    cloud.order("get", json!({"instance_uuid": "a"}));
    assert!(cloud.sent.iter().any(|(_, reply)| reply["result"]["server"]["position"] == second));
    for (position, used_mb) in [(first, 2048), (second, 0)] {
        cloud.serve(0, &release_at(&position), false);
        assert_eq!(cloud.used_mb(["h"]), [used_mb]);
    }
    cloud.sent.clear();
    assert!(cloud.rejection_of(&release_at(&json!("soon"))).starts_with("args.position"));
}

#[test]
fn a_caller_that_releases_each_build_need_name_none() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    for ends_by_report in [false, true, false, false] {
        cloud.ask(&run_instance(&["a"], 2048), false);
        if ends_by_report {
            cloud.list("h", 2048, json!(["a"]));
            cloud.report("h", 2048);
        }
        cloud.serve(0, &release("a"), false);
        assert_eq!(cloud.used_mb(["h"]), [0]);
    }
    assert_eq!((cloud.casts().len(), cloud.refused().len()), (4, 0));
}

/// The host `h` confirms deletes, and lists these guests.
fn report_as_agent(cloud: &mut Cloud, instances: Value) {
    cloud.describe(
        "compute",
        "h",
        json!({"memory_mb": 2048, "instances": instances, "confirms_deletes": true}),
    );
    cloud.settle();
}

#[test]
fn a_zone_that_has_forgotten_an_earlier_build_does_not_free_a_later_one_for_its_release() {
    let mut cloud = full_zone(1);
    cloud.journal.clear();
    cloud.archive = Archive::default();
    cloud.replace(0, Rules::default());
    report_as_agent(&mut cloud, json!([]));
    cloud.ask(&run_instance(&["a"], 2048), false);
    assert_eq!((cloud.casts().len(), cloud.workers[0].ledger().awaits_release("a")), (2, false));

    cloud.serve(0, &release("a"), false);

    assert_eq!((cloud.refused().len(), cloud.used_mb(["h"])), (1, [2048]));
}

#[test]
fn a_release_leaves_an_adopted_guest_to_its_hosts_reports() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    report_as_agent(&mut cloud, json!([{"uuid": "a", "memory_mb": 2048, "project_id": "ours"}]));
    let instances = |cloud: &Cloud| cloud.workers[0].ledger().usage("ours").instances;

    cloud.serve(0, &admin("release_instance", json!({"instance_uuid": "a"})), false);
    assert_eq!((cloud.refused().len(), instances(&cloud)), (0, 1));

    report_as_agent(&mut cloud, json!([]));
    assert_eq!(instances(&cloud), 0);
}

#[test]
fn a_build_that_its_host_may_repeat_keeps_its_claim_until_it_is_built() {
    let listed = |state| json!([{"uuid": "a", "state": state}]);
    for (instances, loses_journal) in
        [(json!([]), false), (listed("building"), false), (listed("building"), true)]
    {
        let mut cloud = full_zone(1);
        let position = cloud.casts()[0].1["zonecast"]["position"].clone();
        report_as_agent(&mut cloud, instances);
        cloud.serve(
            0,
            &admin("check_instances", json!({"host": "h", "question": 1, "instances": ["a"]})),
            false,
        );
        if loses_journal {
            cloud.lose_journal();
            cloud.wait(5);
        }
        for release in [release("a"), release_at(&position)] {
            cloud.sent.clear();
            cloud.serve(0, &release, false);
            assert_eq!(cloud.used_mb(["h"]), [2048]);
            assert_eq!(cloud.results()[0]["error"], "InstanceInvalidState");
        }

        report_as_agent(&mut cloud, listed("active"));
        cloud.serve(0, &release("a"), false);
        assert_eq!(cloud.used_mb(["h"]), [0]);
    }
}
