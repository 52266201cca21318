//! Migrations and resizes, at both ends.

use super::*;
use crate::model::Details;
use crate::node::drivers::Migration;
use crate::wire::node::Arrival;

const RESIZED: Arrival = Arrival { live: false, resize: true, start: true };

fn migrate(rig: &mut Rig, position: u64) {
    let args = json!({"instance": {"uuid": "vm"}, "dest": "h2", "block_migration": true});
    rig.cast("live_migration", position, args);
}

fn send_for_resize(rig: &mut Rig, position: u64) {
    rig.notify(position, &Notice::SendInstance { instance_uuid: "vm".into(), dest: "h2".into() });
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

        assert_eq!(action, Action::Migrate(Migration { destination: "h2".into(), live, copy_disks: true }));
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
    assert_eq!(rig.sent_only("release_instance"), json!({"instance_uuid": "vm", "host": "h2"}));
}

#[test]
fn a_guest_that_is_deleted_on_its_way_is_announced_so_that_the_destination_discards_it() {
    let mut rig = Rig::with_guest();
    migrate(&mut rig, 2);
    rig.command("terminate", "vm", 3);

    rig.succeed("vm");
    rig.sent_only("instance_moved");
    assert_eq!(rig.finish("vm"), ["destroy"]);
    rig.sent_only("instance_deleted");
}

#[test]
fn the_source_of_a_resize_stops_the_guest_and_sends_it() {
    let mut rig = Rig::with_guest();
    send_for_resize(&mut rig, 2);
    assert_eq!(rig.finish("vm"), ["stop", "migrate"]);
    assert_eq!(rig.sent_only("instance_moved")["arrival"], json!(RESIZED));
}

#[test]
fn a_resize_that_fails_frees_the_destination_and_leaves_the_guest_running() {
    // The steps are a reboot that was asked for earlier, the stop and the migration.
    for (failing_step, aftermath) in [(0, vec![]), (1, vec!["start"]), (2, vec!["start"])] {
        let mut rig = Rig::with_guest();
        rig.command("reboot", "vm", 2);
        send_for_resize(&mut rig, 3);
        (0..failing_step).for_each(|_| _ = rig.succeed("vm"));

        rig.fail("vm");

        assert_eq!(rig.sent_only("release_instance")["host"], "h2");
        assert_eq!((rig.finish("vm"), &*rig.listed()), (aftermath, "vm active"), "step {failing_step}");
    }
}

#[test]
fn the_destination_of_a_resize_checks_its_limits_before_it_asks_for_the_guest() {
    for (memory_mb, expected) in [(LIMIT_MB, "fetch_instance"), (LIMIT_MB + 1, "prep_resize")] {
        let mut rig = Rig::new();
        let args = json!({
            "instance": {"uuid": "vm"}, "instance_type": {"memory_mb": memory_mb},
            "filter_properties": {"limits": {"memory_mb": LIMIT_MB}},
        });
        rig.cast("prep_resize", 2, args);
        rig.sent_only(expected);
    }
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

        let details = Details { size: guests(2), ..Details::default() };
        let arrived =
            Notice::ReceiveInstance { instance_uuid: "vm".into(), details, booking: None, arrival: RESIZED };
        rig.notify(2, &arrived);
        rig.notify(2, &arrived);

        assert_eq!(rig.finish("vm"), ["receive", "resize", "start"]);
        assert_eq!(rig.hypervisor["vm"].guest.size, guests(2));
        assert_eq!((&*rig.listed(), &rig.report()["memory_mb_used"]), ("vm active", &json!(2 * GUEST_MB)));
    }
}
