//! Builds, commands and deletes.

use super::*;

#[test]
fn a_guest_is_listed_and_charged_from_its_cast_until_its_delete_is_done() {
    let mut rig = Rig::new();
    rig.build("vm", 1);
    assert_eq!([rig.doing(), rig.listed()], ["build vm", "vm building"]);
    rig.succeed("vm");
    rig.command("stop", "vm", 2);
    rig.succeed("vm");
    rig.command("terminate", "vm", 3);
    assert_eq!([rig.doing(), rig.listed()], ["destroy vm", "vm stopped"]);
    assert_eq!(rig.report()["memory_mb_used"], GUEST_MB);

    rig.succeed("vm");

    assert_eq!(
        rig.sent_only("instance_deleted"),
        json!({"instance_uuid": "vm", "host": "h1", "position": 3})
    );
    assert_eq!((&*rig.listed(), &rig.report()["memory_mb_used"]), ("", &json!(0)));
}

#[test]
fn a_repeated_cast_builds_nothing_at_any_stage() {
    let mut rig = Rig::new();
    rig.build("vm", 1);
    rig.build("vm", 1);
    assert_eq!(rig.finish("vm"), ["build"]);
    rig.build("vm", 1);
    rig.command("terminate", "vm", 2);
    rig.build("vm", 1);
    assert_eq!(rig.finish("vm"), ["destroy"]);
    rig.restart();
    rig.build("vm", 1);
    assert_eq!(rig.doing(), "");
    rig.sent_only("instance_deleted");
}

#[test]
fn of_a_build_and_a_delete_the_newer_wins_whichever_comes_first() {
    let mut rig = Rig::new();
    rig.command("terminate", "vm", 2);
    rig.finish("vm");
    rig.build("vm", 1);
    assert_eq!(rig.doing(), "");

    rig.build("vm", 3);
    rig.command("terminate", "vm", 2);
    assert_eq!((rig.finish("vm"), &*rig.listed()), (vec!["build"], "vm active"));
}

#[test]
fn a_build_past_its_limits_is_sent_back_once() {
    let mut rig = Rig::with(|rig| rig.plant("old", Power::Stopped));
    for (id, position) in [("a", 1), ("exact-fit", 2), ("too-many", 3), ("too-many", 3)] {
        rig.build(id, position);
    }

    assert_eq!(rig.doing(), "build a, build exact-fit");
    let retry = rig.sent_only("run_instance")["filter_properties"]["retry"].take();
    assert!(retry["exc"][0].as_str().unwrap().ends_with("1024 MB wanted, 0 MB free"), "{retry}");
}

#[test]
fn builds_take_turns_in_the_journals_order_and_hold_up_no_command() {
    let mut rig = Rig::with(|rig| rig.agent.config.max_concurrent_builds = 1);
    for (id, position) in [("c", 1), ("a", 3), ("b", 2)] {
        rig.build(id, position);
    }
    assert_eq!([rig.doing(), rig.listed()], ["build c", "a building, b building, c building"]);

    rig.succeed("c");
    rig.command("pause", "c", 4);
    assert_eq!(rig.doing(), "build b, pause c");
}

#[test]
fn a_failed_build_is_cleared_away_and_rescheduled_even_if_clearing_fails() {
    for clear_away in [Rig::succeed, Rig::fail] {
        let mut rig = Rig::new();
        rig.build("vm", 7);
        rig.fail("vm");
        assert_eq!((&*rig.listed(), rig.sent.len()), ("vm building", 0));

        assert_eq!(clear_away(&mut rig, "vm"), Action::Destroy);

        rig.build("vm", 7);
        let retry = json!({"num_attempts": 1, "hosts": ["h1"], "exc": ["no luck"], "zonecast_failure": "driver_error"});
        let properties = &rig.sent_only("run_instance")["filter_properties"];
        assert_eq!([&properties["retry"], &properties["zonecast_position"]], [&retry, &json!(7)]);
        assert_eq!(rig.listed(), "");
        assert!(!rig.finish("vm").contains(&"build"));
    }
}

#[test]
fn the_remains_of_a_failed_build_are_powered_off_if_they_cannot_be_destroyed() {
    let mut rig = Rig::new();
    rig.build("vm", 1);
    rig.plant("vm", Power::Active);
    rig.fail("vm");
    assert_eq!(rig.fail("vm"), Action::Destroy);

    rig.restart();
    assert_eq!(rig.succeed("vm"), Action::PowerOff);
    rig.wait(30);
    assert_eq!([rig.doing(), rig.listed()], ["", ""]);
}

#[test]
fn commands_wait_their_turn_and_an_overtaken_one_is_dropped() {
    let mut rig = Rig::new();
    rig.build("vm", 1);
    for (verb, position) in [("suspend", 2), ("resume", 4), ("stop", 3), ("resume", 4), ("rescue", 5)] {
        rig.command(verb, "vm", position);
    }
    assert_eq!(rig.finish("vm"), ["build", "suspend", "resume"]);

    rig.command("stop", "vm", 6);
    rig.fail("vm");
    assert_eq!([rig.doing(), rig.listed()], ["", "vm active"]);
}

#[test]
fn a_delete_waits_for_the_build_under_way_and_a_failure_of_that_is_not_rescheduled() {
    let mut rig = Rig::new();
    rig.build("vm", 1);
    rig.command("terminate", "vm", 2);

    assert_eq!(rig.fail("vm").verb(), "build");

    assert_eq!(rig.finish("vm"), ["destroy"]);
    rig.sent_only("instance_deleted");
}

#[test]
fn a_delete_that_fails_keeps_the_room_and_is_tried_again() {
    let mut rig = Rig::with_guest();
    rig.command("terminate", "vm", 2);
    rig.fail("vm");
    assert_eq!((&*rig.doing(), &*rig.listed(), rig.sent.len()), ("", "vm active", 0));

    rig.wait(10);

    assert_eq!(rig.finish("vm"), ["destroy"]);
    rig.sent_only("instance_deleted");
}

#[test]
fn a_cast_that_cannot_be_read_changes_nothing() {
    let mut rig = Rig::with_guest();
    for body in ["", "[]", r#"{"method": "terminate_instance", "args": {"instance_uuid": "vm"}}"#] {
        rig.handle(Input::Cast(body.into()));
    }
    rig.cast("run_instance", 2, json!({}));
    assert_eq!((&*rig.doing(), &*rig.listed(), rig.sent.len()), ("", "vm active", 0));
}

#[test]
fn a_new_build_of_a_guest_is_carried_out_only_if_the_guest_has_vanished_since_the_last_survey() {
    let mut rig = Rig::with_guest();
    rig.build("vm", 2);
    assert_eq!([rig.doing(), rig.listed()], ["", "vm active"]);

    rig.hypervisor.clear();
    rig.build("vm", 3);

    assert_eq!([rig.doing(), rig.listed()], ["build vm", "vm building"]);
}
