//! Restarts, outages and `host down`.

use super::*;

#[test]
fn a_restart_repeats_the_action_under_way_and_keeps_the_sequence_rising_though_the_clock_went_back() {
    let mut rig = Rig::with_guest();
    rig.build("new", 2);
    rig.command("stop", "new", 3);
    rig.now = Duration::from_secs(1);

    rig.restart();

    assert_eq!([rig.doing(), rig.listed()], ["build new", "new building, vm active"]);
    assert_eq!(rig.finish("new"), ["build", "stop"]);
    assert!(rig.reports.is_sorted_by(|a, b| a["sequence"].as_u64() < b["sequence"].as_u64()));
}

#[test]
fn what_the_broker_has_not_confirmed_is_sent_again_after_a_restart() {
    let mut rig = Rig::with_guest();
    rig.command("terminate", "vm", 2);
    rig.hypervisor.clear();
    rig.agent.handle(Input::Performed { instance: "vm".into(), outcome: Ok(()) }, rig.now);
    drop(rig.poll());
    let unconfirmed = rig.sent_only("instance_deleted");

    rig.restart();
    rig.restart();

    assert_eq!(rig.sent_only("instance_deleted"), unconfirmed);
}

#[test]
fn a_state_that_is_damaged_or_too_new_is_refused_without_quoting_it() {
    let error = |text: &str| State::read(text.as_bytes()).err().unwrap().to_string();
    assert!(error(r#"{"format": 2}"#).contains("upgrade"));
    let damaged = error(r#"{"format": 1, "sequence_ceiling": "hunter2"}"#);
    assert!(damaged.contains("damaged") && !damaged.contains("hunter2"), "{damaged}");
}

#[test]
fn a_host_that_returns_cuts_the_power_of_a_double_and_never_lists_or_destroys_it() {
    type Absence = fn(&mut Rig);
    let absences: [(&str, Absence); 4] = [
        ("a restart", Rig::restart),
        ("an outage", |rig| {
            [Input::Disconnected, Input::Connected].into_iter().for_each(|it| rig.handle(it))
        }),
        ("a freeze", |rig| {
            rig.now += Duration::from_secs(31);
            rig.wait(2);
        }),
        ("a lost state", |rig| {
            rig.agent.state = State::default();
            rig.restart();
        }),
    ];
    for (name, be_away) in absences {
        let mut rig = Rig::with_guest();
        rig.build("kept", 2);
        rig.succeed("kept");
        (rig.elsewhere, rig.reports) = (vec!["vm"], Vec::new());

        be_away(&mut rig);

        assert_eq!(rig.report()["memory_mb_used"], 2 * GUEST_MB, "{name}: it still runs");
        assert_eq!(rig.finish("vm"), ["power off"], "{name}");
        rig.command("start", "vm", 3);
        rig.command("terminate", "vm", 4);
        assert_eq!([rig.doing(), rig.listed()], ["", "kept active"], "{name}");
        assert_eq!(rig.report()["memory_mb_used"], GUEST_MB, "{name}");
        assert!(
            rig.reports.iter().all(|report| report["instances"].as_array().unwrap().len() == 1),
            "{name}"
        );
    }
}

#[test]
fn a_cast_that_waited_in_the_queue_is_built_only_once_a_worker_has_vouched_for_it() {
    let mut rig = Rig::with(|rig| (rig.is_worker_down, rig.elsewhere) = (true, vec!["stale"]));
    rig.build("stale", 1);
    rig.build("fresh", 2);
    rig.wait(60);
    assert_eq!(rig.doing(), "");

    rig.is_worker_down = false;
    rig.wait(60);

    assert_eq!([rig.doing(), rig.listed()], ["build fresh", "fresh building"]);
}

#[test]
fn a_build_that_was_given_up_while_its_host_was_down_is_dropped_unless_its_guest_is_there() {
    let mut rig = Rig::with(|rig| {
        (rig.is_worker_down, rig.fence) = (true, fence(5, &[]));
    });
    rig.build("begun", 1);
    rig.build("stale", 2);
    rig.plant("begun", Power::Active);
    rig.wait(20);

    rig.is_worker_down = false;
    rig.wait(60);

    assert_eq!([rig.doing(), rig.listed()], ["build begun", "begun building"]);
}

#[test]
fn an_answer_that_waited_out_a_freeze_does_not_hide_it() {
    let mut rig = Rig::with_guest();
    rig.agent.ownership.recheck("vm".into());
    let before_the_freeze = rig.poll();
    rig.now += Duration::from_secs(600);
    rig.elsewhere = vec!["vm"];

    before_the_freeze.into_iter().for_each(|input| rig.agent.handle(input, rig.now));
    rig.wait(2);

    assert_eq!(rig.doing(), "power off vm");
}

#[test]
fn a_double_that_is_started_by_hand_runs_only_once_its_rival_has_gone() {
    let mut rig = Rig::with_guest();
    rig.destination = Some("h3");
    rig.cast("live_migration", 2, json!({"instance": {"uuid": "vm"}, "dest": "h3"}));
    rig.elsewhere = vec!["vm"];
    rig.restart();
    rig.finish("vm");
    assert_eq!(rig.report()["num_io_ops"], 0, "its move has lapsed");

    rig.plant("vm", Power::Active);
    rig.wait(11);
    assert_eq!(rig.finish("vm"), ["power off"]);

    rig.elsewhere.clear();
    rig.plant("vm", Power::Active);
    rig.wait(11);
    assert_eq!([rig.doing(), rig.listed()], ["", "vm active"]);
    rig.cast("live_migration", 3, json!({"instance": {"uuid": "vm"}, "dest": "h3"}));
    assert_eq!(rig.doing(), "migrate vm");
}

#[test]
fn casts_of_a_journal_that_began_anew_are_not_taken_for_old_ones() {
    let mut rig = Rig::new();
    rig.build("vm", JOURNAL_END + 1);
    rig.succeed("vm");

    rig.restart();
    rig.command("stop", "vm", 1);

    assert_eq!(rig.doing(), "stop vm");
}

#[test]
fn casts_of_a_new_journal_that_come_before_the_answer_keep_their_places() {
    let mut rig = Rig::new();
    rig.build("old", JOURNAL_END + 9);
    rig.succeed("old");
    rig.is_worker_down = true;
    rig.restart();
    rig.build("vm", 3);
    rig.command("stop", "vm", 4);
    // This one has overtaken the answer.
    rig.build("failing", JOURNAL_END + 1);
    rig.is_worker_down = false;
    rig.wait(60);
    assert_eq!(rig.agent.state.guests["old"].since, Some(Place::default()));

    rig.command("stop", "vm", 4);
    assert_eq!(rig.finish("vm"), ["build", "stop"]);
    rig.fail("failing");
    rig.finish("failing");
    assert_eq!(rig.sent_only("run_instance")["filter_properties"]["zonecast_position"], JOURNAL_END + 1);
}

#[test]
fn a_build_from_before_the_host_was_declared_down_is_dropped_however_late_it_comes() {
    let mut rig = Rig::with(|rig| (rig.is_worker_down, rig.fence) = (true, fence(5, &[])));
    rig.build("queued", 1);
    rig.build("fresh", 6);
    rig.is_worker_down = false;
    rig.wait(60);
    rig.build("late", 2);
    assert_eq!([rig.doing(), rig.listed()], ["build fresh", "fresh building"]);

    // The journal has begun anew.
    rig.fence = None;
    rig.build("new", 3);
    assert_eq!(rig.listed(), "fresh building, new building");
}

#[test]
fn an_agent_that_stayed_connected_asks_before_it_takes_a_cast_for_an_old_one() {
    let mut rig = Rig::new();
    rig.build("vm", JOURNAL_END + 1);
    rig.succeed("vm");
    rig.is_worker_down = true;
    rig.command("terminate", "vm", 1);
    assert!(rig.sent.is_empty() && rig.in_hand.is_empty());

    rig.is_worker_down = false;
    rig.wait(60);

    assert_eq!(rig.finish("vm"), ["destroy"]);
    assert_eq!(rig.sent_only("instance_deleted")["position"], 1);
}

#[test]
fn a_host_that_returns_asks_about_its_guests_until_a_report_has_reached_the_zone() {
    let mut rig = Rig::with_guest();
    rig.fence = fence(5, &[]).map(|fence| Fence { is_closed: true, ..fence });
    rig.restart();
    rig.wait(30);
    assert_eq!([rig.doing(), rig.listed()], ["", "vm active"]);

    (rig.fence, rig.elsewhere) = (fence(5, &[]), vec!["vm"]);
    rig.wait(30);
    assert_eq!(rig.succeed("vm"), Action::PowerOff);
}

#[test]
fn a_move_from_before_the_host_was_declared_down_is_refused() {
    let mut rig = Rig::with_guest();
    rig.fence = fence(5, &[]);
    rig.restart();
    rig.cast("live_migration", 2, json!({"instance": {"uuid": "vm"}, "dest": "h2"}));
    assert_eq!([rig.doing(), rig.listed()], ["", "vm active"]);
    assert_eq!(rig.sent_only("report_move")["step"]["stay"]["failure"]["class"], "cancelled");
}

#[test]
fn a_guest_that_was_lost_with_its_host_yields_to_one_that_another_has_brought_back() {
    for (declared_down_at, expected) in [(5, "power off vm"), (0, "")] {
        let mut rig = Rig::with_guest();
        rig.fence = fence(declared_down_at, &["vm"]);
        rig.restart();
        assert_eq!(rig.doing(), expected);
    }
}
