//! Migrations and resizes, at both ends.

use super::*;
use crate::agent::driver::{Migration, Recall};
use crate::ledger::MoveStep;
use crate::model::InstanceSpec;
use crate::wire::node::Arrival;

const RESIZED: Arrival = Arrival {
    live: false,
    resize: true,
    start: true,
    is_paused: false,
    is_unparked: false,
    is_one_way: false,
};

fn migrate(rig: &mut Rig, position: u64) {
    let args = json!({"instance": {"uuid": "vm"}, "dest": "h2", "block_migration": true});
    rig.cast("live_migration", position, args);
}

fn prepare_resize(rig: &mut Rig, memory_mb: i64) {
    let args = json!({
        "instance": {"uuid": "vm"}, "instance_type": {"memory_mb": memory_mb},
        "filter_properties": {"limits": {"memory_mb": LIMIT_MB}},
    });
    rig.cast("prep_resize", 2, args);
}

fn send_for_resize(rig: &mut Rig, position: u64, disk_gb: Option<i64>) {
    let (instance_uuid, dest) = ("vm".into(), "h2".into());
    rig.notify(
        position,
        &Notice::StartMove { instance_uuid, dest, live: false, copy_disks: true, disk_gb, assignment: None },
    );
}

fn stop_move(rig: &mut Rig, position: u64, is_destination_down: bool) {
    rig.notify(position, &Notice::StopMove { instance_uuid: "vm".into(), is_destination_down });
}

fn resize_in_place(rig: &mut Rig, size: Resources) {
    let spec = InstanceSpec { size, ..InstanceSpec::default() }.into();
    rig.notify(
        2,
        &Notice::ResizeInstance { instance_uuid: "vm".into(), spec, labels: None, assignment: None },
    );
}

/// The step in the one `report_move` that has been sent.
#[track_caller]
fn reported(rig: &mut Rig) -> MoveStep {
    serde_json::from_value(rig.sent_only("report_move")["step"].take()).unwrap()
}

#[track_caller]
fn assert_stayed(rig: &mut Rig, words: &str) {
    let step = reported(rig);
    assert!(matches!(&step, MoveStep::Stay { failure } if failure.message().contains(words)), "{step:?}");
}

fn announce_resized(rig: &mut Rig, position: u64, size: Resources) {
    let spec = InstanceSpec { size, ..InstanceSpec::default() }.into();
    let arrived = Notice::ReceiveInstance {
        instance_uuid: "vm".into(),
        spec,
        labels: None,
        assignment: None,
        arrival: RESIZED,
    };
    rig.notify(position, &arrived);
}

#[test]
fn a_guest_leaves_once_live_if_it_runs_and_cold_if_not() {
    for (power, live) in [(Power::Active, true), (Power::Stopped, false)] {
        let mut rig = Rig::with(|rig| rig.plant("vm", power));
        migrate(&mut rig, 2);
        migrate(&mut rig, 2);
        assert_eq!(rig.report()["memory_mb_used"], GUEST_MB);

        let action = rig.succeed("vm");
        migrate(&mut rig, 2);

        assert_eq!(
            action,
            Action::Migrate(Migration {
                destination: "h2".into(),
                live,
                copy_disks: true,
                recall: None,
                assignment: None
            })
        );
        assert_eq!(rig.sent_only("instance_moved")["arrival"], json!(Arrival { live, ..Arrival::default() }));
        assert_eq!([rig.doing(), rig.listed()], ["", ""]);
    }
}

#[test]
fn a_migration_that_ended_while_the_agent_was_away_is_announced() {
    let mut rig = Rig::with_guest();
    migrate(&mut rig, 2);
    rig.hypervisor.clear();

    rig.restart();

    assert_eq!(rig.sent_only("instance_moved")["host"], "h2");
    assert_eq!([rig.doing(), rig.listed()], ["", ""]);
}

#[test]
fn a_move_of_a_guest_that_is_not_here_frees_the_destination() {
    let mut rig = Rig::new();
    migrate(&mut rig, 2);
    assert!(matches!(reported(&mut rig), MoveStep::Cancel { .. }));
}

#[test]
fn a_guest_that_is_deleted_on_its_way_is_announced_so_that_the_destination_discards_it() {
    let mut rig = Rig::with_guest();
    migrate(&mut rig, 2);
    rig.command("terminate", "vm", 3);
    assert_eq!(rig.abort_count, 1);

    rig.succeed("vm");
    rig.sent_only("instance_moved");
    assert_eq!(rig.finish("vm"), ["destroy"]);
    rig.sent_only("instance_deleted");
}

#[test]
fn the_source_of_a_resize_stops_the_guest_and_sends_it() {
    let mut rig = Rig::with_guest();
    send_for_resize(&mut rig, 2, None);
    assert_eq!(rig.finish("vm"), ["stop", "migrate"]);
    assert_eq!(rig.sent_only("instance_moved")["arrival"], json!(RESIZED));
}

#[test]
fn a_resize_that_fails_frees_the_destination_and_leaves_the_guest_running() {
    // The steps are a reboot that was asked for earlier, the stop and the migration.
    for (failing_step, aftermath) in [(0, vec![]), (1, vec!["start"]), (2, vec!["start"])] {
        let mut rig = Rig::with_guest();
        rig.command("reboot", "vm", 2);
        send_for_resize(&mut rig, 3, None);
        (0..failing_step).for_each(|_| _ = rig.succeed("vm"));

        rig.fail("vm");

        assert_stayed(&mut rig, "no luck");
        assert_eq!((rig.finish("vm"), &*rig.listed()), (aftermath, "vm active"), "step {failing_step}");
    }
}

#[test]
fn the_destination_of_a_resize_checks_its_limits_before_it_asks_for_the_guest() {
    for (memory_mb, expected) in [(LIMIT_MB, "fetch_instance"), (LIMIT_MB + 1, "prep_resize")] {
        let mut rig = Rig::new();
        prepare_resize(&mut rig, memory_mb);
        rig.sent_only(expected);
    }
}

#[test]
fn a_destination_that_has_asked_for_a_guest_does_not_refuse_a_repeat_with_lower_limits() {
    let mut rig = Rig::new();
    prepare_resize(&mut rig, LIMIT_MB);
    rig.sent_only("fetch_instance");
    let args = json!({
        "instance": {"uuid": "vm"}, "instance_type": {"memory_mb": LIMIT_MB},
        "filter_properties": {"limits": {"memory_mb": LIMIT_MB - 1}},
    });
    rig.cast("prep_resize", 2, args);
    rig.sent_only("fetch_instance");

    rig.plant("vm", Power::Stopped);
    announce_resized(&mut rig, 2, guests(1));
    assert_eq!(rig.finish("vm"), ["receive", "resize", "start"]);
}

#[test]
fn a_resized_guest_gets_its_new_size_once_whether_or_not_a_survey_saw_it_arrive() {
    for seconds_until_notice in [0, 11] {
        let mut rig = Rig::new();
        rig.plant("vm", Power::Arriving);
        rig.wait(11);
        assert_eq!(rig.listed(), "");
        rig.plant("vm", Power::Stopped);
        rig.wait(seconds_until_notice);

        announce_resized(&mut rig, 2, guests(2));
        announce_resized(&mut rig, 2, guests(2));

        assert_eq!(rig.finish("vm"), ["receive", "resize", "start"]);
        assert_eq!(rig.hypervisor["vm"].guest.size, guests(2));
        assert_eq!((&*rig.listed(), &rig.report()["memory_mb_used"]), ("vm active", &json!(2 * GUEST_MB)));
    }
}

#[test]
fn an_undecided_migration_keeps_both_rooms_and_is_repeated() {
    let mut rig = Rig::with_guest();
    migrate(&mut rig, 2);
    rig.in_hand.clear();
    let outcome = Err(Error::Undecided(Box::new(Error::Failed("h2 does not answer".into()))));

    rig.handle(Input::Performed { instance: "vm".into(), outcome });

    assert_eq!([rig.doing(), rig.listed()], ["", "vm active"]);
    rig.wait(10);
    assert!(rig.sent.is_empty());
    assert_eq!(rig.finish("vm"), ["migrate"]);
    rig.sent_only("instance_moved");
}

#[test]
fn a_migration_is_taken_up_again_though_the_destination_lists_the_guest_or_it_was_deleted() {
    for is_deleted in [false, true] {
        let mut rig = Rig::with_guest();
        migrate(&mut rig, 2);
        if is_deleted {
            rig.command("terminate", "vm", 3);
        } else {
            rig.elsewhere.push("vm");
        }

        rig.restart();

        assert_eq!(rig.succeed("vm").verb(), "migrate");
        rig.sent_only("instance_moved");
        assert_eq!(rig.doing(), if is_deleted { "destroy vm" } else { "" });
    }
}

#[test]
fn the_source_refuses_a_smaller_disk_before_it_stops_the_guest() {
    let mut rig = Rig::with_guest();
    rig.hypervisor.get_mut("vm").unwrap().guest.size.disk_gb = 20;
    rig.wait(11);

    send_for_resize(&mut rig, 2, Some(19));
    send_for_resize(&mut rig, 2, Some(19));

    assert_stayed(&mut rig, "cannot shrink");
    assert_eq!(rig.doing(), "");
    send_for_resize(&mut rig, 3, Some(20));
    assert_eq!(rig.doing(), "stop vm");
}

#[test]
fn a_guest_that_cannot_be_resized_is_reported_as_it_is_and_starts_only_if_that_fits() {
    for (old_guests, seconds_until_notice) in [(3, 0), (3, 11), (4, 0), (4, 11)] {
        let mut rig = Rig::new();
        prepare_resize(&mut rig, GUEST_MB);
        rig.plant("vm", Power::Stopped);
        rig.hypervisor.get_mut("vm").unwrap().guest.size = guests(old_guests);
        rig.wait(seconds_until_notice);
        announce_resized(&mut rig, 2, guests(1));
        rig.in_hand.clear();
        rig.handle(Input::Performed { instance: "vm".into(), outcome: Ok(()) });

        assert_eq!(rig.fail("vm"), Action::Resize);

        let fits = old_guests * GUEST_MB <= LIMIT_MB;
        assert_eq!(rig.finish("vm"), Vec::from_iter(fits.then_some("start")));
        assert_eq!(rig.listed(), if fits { "vm active" } else { "vm stopped" });
        for report in rig.reports.iter().filter(|report| report["instances"] != json!([])) {
            assert_eq!(report["instances"][0]["memory_mb"], old_guests * GUEST_MB);
            assert_eq!(report["memory_mb_used"], old_guests * GUEST_MB);
        }
        assert_eq!(rig.report()["instances"][0]["resize_failed"], true);
        rig.command("start", "vm", 3);
        assert_eq!(rig.finish("vm").is_empty(), !fits, "its owner cannot start it in room that others have");
    }
}

#[test]
fn a_guest_is_stopped_here_if_a_migration_that_seemed_to_fail_has_brought_it_elsewhere() {
    let mut rig = Rig::with_guest();
    migrate(&mut rig, 2);
    rig.elsewhere.push("vm");

    rig.fail("vm");

    assert_eq!(rig.succeed("vm"), Action::PowerOff);
    assert_eq!(rig.listed(), "");
}

#[test]
fn nothing_is_done_for_a_move_before_a_worker_lets_it_begin() {
    let mut rig = Rig::with_guest();
    rig.destination = None;
    migrate(&mut rig, 2);
    assert_eq!(rig.sent_only("begin_move")["position"], 2);
    prepare_resize(&mut rig, LIMIT_MB);
    assert_eq!(rig.sent_only("begin_move")["live"], false);
    prepare_resize(&mut rig, LIMIT_MB + 1);
    assert!(matches!(reported(&mut rig), MoveStep::Cancel { .. }));
    assert_eq!(rig.doing(), "");
}

#[test]
fn a_cancel_that_overtakes_its_move_keeps_the_guest_here() {
    let mut rig = Rig::with_guest();
    stop_move(&mut rig, 2, false);
    assert_stayed(&mut rig, "never began");
    send_for_resize(&mut rig, 2, None);
    assert_eq!([rig.doing(), rig.listed()], ["", "vm active"]);
}

#[test]
fn a_resize_that_is_cancelled_while_the_guest_stops_starts_it_again() {
    let mut rig = Rig::with_guest();
    send_for_resize(&mut rig, 2, None);
    stop_move(&mut rig, 2, false);
    assert_stayed(&mut rig, "cancelled");
    assert_eq!(rig.finish("vm"), ["stop", "start"]);
}

#[test]
fn only_the_end_of_a_migration_answers_a_cancel() {
    for is_too_late in [false, true] {
        let mut rig = Rig::with_guest();
        migrate(&mut rig, 2);
        stop_move(&mut rig, 2, false);
        assert_eq!((rig.abort_count, rig.sent.len()), (1, 0));
        if is_too_late {
            rig.succeed("vm");
            rig.sent_only("instance_moved");
            stop_move(&mut rig, 2, false);
            assert_eq!(rig.sent_only("instance_deleted")["position"], 2);
        } else {
            rig.fail("vm");
            assert_stayed(&mut rig, "no luck");
        }
        assert_eq!(rig.doing(), "");
    }
}

#[test]
fn the_driver_learns_that_the_destination_of_an_undecided_migration_is_down() {
    let mut rig = Rig::with_guest();
    migrate(&mut rig, 2);
    stop_move(&mut rig, 2, true);
    stop_move(&mut rig, 2, false);
    rig.restart();
    let action = rig.fail("vm");
    assert!(matches!(action, Action::Migrate(Migration { recall: Some(Recall::DestinationDown), .. })));
    assert_stayed(&mut rig, "no luck");
}

#[test]
fn a_destination_says_whether_a_guest_has_come_only_once_that_is_certain() {
    let find = |rig: &mut Rig| {
        rig.notify(2, &Notice::FindInstance { instance_uuid: "vm".into(), is_one_way: false })
    };
    let mut rig = Rig::new();
    rig.plant("vm", Power::Arriving);
    find(&mut rig);
    assert!(rig.sent.is_empty());
    rig.plant("vm", Power::Active);
    find(&mut rig);
    assert_eq!(
        reported(&mut rig),
        MoveStep::Finish { kept_size: Some(guests(1)), kept_assignment: None, failure: None }
    );

    let mut rig = Rig::new();
    find(&mut rig);
    assert_eq!(reported(&mut rig), MoveStep::Miss);
    announce_resized(&mut rig, 2, guests(1));
    assert_eq!(rig.doing(), "", "its room is free by now");
}

#[test]
fn a_guest_that_was_found_before_its_source_spoke_is_started_then_unless_it_has_had_a_command() {
    for (is_stopped, steps) in [(false, vec!["start"]), (true, vec![])] {
        let mut rig = Rig::new();
        rig.plant("vm", Power::Stopped);
        rig.notify(2, &Notice::FindInstance { instance_uuid: "vm".into(), is_one_way: false });
        assert_eq!(
            reported(&mut rig),
            MoveStep::Finish { kept_size: Some(guests(1)), kept_assignment: None, failure: None }
        );
        if is_stopped {
            rig.command("stop", "vm", 3);
        }
        rig.finish("vm");
        announce_resized(&mut rig, 2, guests(2));
        announce_resized(&mut rig, 2, guests(2));
        assert_eq!(rig.finish("vm"), steps);
    }
}

#[test]
fn a_resize_in_place_is_reported_after_its_last_step_even_across_a_restart() {
    let mut rig = Rig::with_guest();
    resize_in_place(&mut rig, guests(3));
    resize_in_place(&mut rig, guests(3));
    assert_eq!(rig.report()["memory_mb_used"], LIMIT_MB);
    assert_eq!([rig.succeed("vm"), rig.succeed("vm")], [Action::Stop, Action::Resize]);
    rig.restart();
    assert!(rig.sent.is_empty());

    assert_eq!(rig.finish("vm"), ["start"]);

    assert_eq!(
        reported(&mut rig),
        MoveStep::Finish { kept_size: None, kept_assignment: None, failure: None }
    );
    assert_eq!((&*rig.listed(), &rig.report()["instances"][0]["memory_mb"]), ("vm active", &json!(LIMIT_MB)));
}

#[test]
fn a_resize_in_place_that_fails_leaves_the_guest_running_with_its_old_size() {
    for has_stopped in [false, true] {
        let mut rig = Rig::with_guest();
        resize_in_place(&mut rig, guests(2));
        if has_stopped {
            rig.succeed("vm");
        }
        rig.fail("vm");

        assert_eq!(rig.finish("vm"), ["start"]);

        let MoveStep::Finish { kept_size, failure: Some(failure), .. } = reported(&mut rig) else { panic!() };
        assert_eq!((kept_size, &**failure.message()), (Some(guests(1)), "no luck"));
        assert_eq!((&*rig.listed(), &rig.report()["memory_mb_used"]), ("vm active", &json!(GUEST_MB)));
    }
}

#[test]
fn a_move_that_the_zone_gave_up_while_its_source_was_away_is_recalled() {
    for (moving, expected) in [(vec![], Some(Recall::Cancelled)), (vec!["vm".into()], None)] {
        let mut rig = Rig::with_guest();
        migrate(&mut rig, 2);
        rig.moving = Some(moving);
        rig.restart();
        let Action::Migrate(migration) = rig.fail("vm") else { panic!("the migration is not taken up") };
        assert_eq!(migration.recall, expected);
    }
}

#[test]
fn a_command_that_a_move_has_overtaken_is_refused() {
    let mut rig = Rig::with_guest();
    migrate(&mut rig, 3);
    assert_eq!(rig.finish("vm"), ["migrate"]);
    rig.command("stop", "vm", 2);
    assert_eq!(rig.answers.last().unwrap()["failure"]["class"], "invalid_state");
}
