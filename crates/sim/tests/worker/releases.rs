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

#[test]
fn a_host_that_asks_hears_of_a_released_build_until_the_id_is_placed_there_again() {
    let released = |cloud: &mut Cloud| {
        let check = admin("check_instances", json!({"host": "h", "question": 1, "instances": ["a", "b"]}));
        cloud.serve(0, &check, false);
        cloud.sent.pop().unwrap().1["args"]["released"].take()
    };
    let mut cloud = full_zone(1);
    cloud.serve(0, &release("a"), false);
    cloud.lose_journal();
    cloud.wait(5);
    assert_eq!(released(&mut cloud), json!(["a"]));

    cloud.report("h", 2048);
    cloud.ask(&run_instance(&["a"], 2048), false);
    assert_eq!((released(&mut cloud), cloud.used_mb(["h"])), (json!(null), [2048]));
}
