//! Guests that return after a boot or a crash, and those that must not.

use super::*;
use crate::model::InstanceSpec;
use crate::wire::node::Arrival;

const INTERVAL_S: u64 = 20;

impl Rig {
    /// With these guests running, built from position 1 on.
    fn running(ids: &[&str]) -> Self {
        let mut rig = Self::with(|rig| {
            let interval = Duration::from_secs(INTERVAL_S);
            rig.agent.config.autostart =
                AutostartConfig { after_boot: true, max_crash_restarts: 3, interval };
            rig.agent.config.boot_id = Some("boot".into());
        });
        rig.restart();
        for (position, id) in (1..).zip(ids) {
            rig.build(id, position);
            rig.succeed(id);
        }
        rig
    }

    /// Cuts the machine's power, and boots it.
    fn reboot(&mut self) {
        let running = self.hypervisor.values_mut().filter(|found| found.state.is_running());
        running.for_each(|found| found.state = Power::Stopped);
        self.agent.config.boot_id = Some(format!("boot at {:?}", self.now).into());
        self.restart();
    }

    /// Changes a guest behind the agent's back, and waits for a survey.
    fn becomes(&mut self, id: &str, state: Power) {
        self.plant(id, state);
        self.wait(11);
    }

    /// What is begun in the next ten minutes.
    fn doing_later(&mut self) -> String {
        self.wait(600);
        self.doing()
    }

    /// Takes what the zone was told of restarts, such as `autostart vm`.
    fn restarts(&mut self) -> Vec<String> {
        let brief = |told: Value| {
            let words = [&told["action"], &told["instance_uuid"], &told["failure"]["message"]];
            words.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        };
        mem::take(&mut self.answers)
            .into_iter()
            .filter(|it| it["position"] == JOURNAL_END)
            .map(brief)
            .collect()
    }
}

#[test]
fn after_a_power_cut_the_guests_start_in_turn_once_a_worker_has_answered() {
    let mut rig = Rig::running(&["web", "db"]);
    rig.is_worker_down = true;
    rig.reboot();
    rig.wait(5);
    // A second cut loses nothing.
    rig.reboot();
    rig.wait(10);
    assert_eq!(rig.doing(), "");

    rig.is_worker_down = false;
    rig.wait(5);
    assert_eq!(rig.doing(), "start db");
    rig.succeed("db");
    rig.wait(INTERVAL_S - 6);
    assert_eq!(rig.doing(), "");
    rig.wait(4);
    assert_eq!(rig.finish("web"), ["start"]);

    assert_eq!(rig.listed(), "db active, web active");
    assert_eq!(rig.restarts(), ["autostart db", "autostart web"]);
}

#[test]
fn guests_that_were_not_running_stay_as_they_are() {
    let mut rig = Rig::running(&["told", "paused", "quit"]);
    rig.becomes("quit", Power::Stopped);
    for (verb, id, position) in [("stop", "told", 4), ("pause", "paused", 5)] {
        rig.command(verb, id, position);
        rig.succeed(id);
    }
    rig.reboot();
    assert_eq!([rig.doing_later(), rig.listed()], ["", "paused stopped, quit stopped, told stopped"]);
}

#[test]
fn guests_that_a_shutdown_stops_or_saves_under_the_agents_eyes_return_after_the_boot() {
    for (state, step) in
        [(Power::Stopped, "start vm"), (Power::Suspended, "resume vm"), (Power::Error, "start vm")]
    {
        let mut rig = Rig::running(&["vm", "quit"]);
        rig.becomes("quit", Power::Stopped);
        rig.platform.is_shutting_down = true;
        rig.becomes("vm", Power::Paused);
        rig.becomes("vm", state);
        assert_eq!(rig.doing_later(), "");
        rig.handle(Input::Stop);

        rig.platform.is_shutting_down = false;
        rig.reboot();
        assert_eq!(rig.doing_later(), step);
    }
}

#[test]
fn a_restart_of_the_agent_alone_starts_only_a_guest_that_crashed_meanwhile() {
    let mut rig = Rig::running(&["crashed", "quit", "well"]);
    rig.handle(Input::Stop);
    rig.plant("crashed", Power::Error);
    rig.plant("quit", Power::Stopped);
    rig.restart();
    assert_eq!(rig.doing_later(), "start crashed");
}

#[test]
fn a_guest_that_is_no_longer_the_hosts_to_run_never_starts() {
    let changes: [fn(&mut Rig); 4] = [
        |rig| rig.elsewhere = vec!["vm"],
        |rig| _ = rig.permits.insert("vm", Permit::Denied),
        |rig| rig.command("terminate", "vm", 2),
        |rig| rig.command("stop", "vm", 2),
    ];
    for change in changes {
        let mut rig = Rig::running(&["vm"]);
        rig.is_worker_down = true;
        rig.reboot();
        change(&mut rig);
        rig.is_worker_down = false;
        rig.wait(30);
        assert!(!rig.finish("vm").contains(&"start"));

        (rig.elsewhere, rig.permits) = Default::default();
        rig.reboot();
        assert_eq!(rig.doing_later(), "");
    }
}

#[test]
fn a_guest_of_which_the_zone_cannot_tell_waits_and_holds_up_no_other() {
    let mut rig = Rig::running(&["a", "b"]);
    rig.permits.insert("a", Permit::Deferred);
    rig.reboot();
    assert_eq!(rig.doing_later(), "start b");
    rig.permits.clear();
    assert_eq!(rig.doing_later(), "start a, start b");
}

#[test]
fn a_permit_does_not_outlive_the_agent_but_a_start_that_took_effect_is_told() {
    let mut rig = Rig::running(&["vm"]);
    rig.reboot();
    assert_eq!(rig.doing(), "start vm");
    rig.plant("vm", Power::Active);
    rig.restart();
    assert_eq!((&*rig.doing(), rig.restarts()), ("", vec!["autostart vm".to_owned()]));

    rig.reboot();
    assert_eq!(rig.doing(), "start vm");
    rig.permits.insert("vm", Permit::Denied);
    rig.restart();
    assert_eq!(rig.doing_later(), "");
}

#[test]
fn the_options_turn_each_kind_of_start_off() {
    let mut rig = Rig::running(&["vm"]);
    rig.agent.config.autostart.after_boot = false;
    // A hook may not know a power cut from a crash.
    rig.plant("vm", Power::Error);
    rig.reboot();
    assert_eq!(rig.doing_later(), "");

    let mut rig = Rig::running(&["vm"]);
    rig.agent.config.autostart.max_crash_restarts = 0;
    rig.becomes("vm", Power::Error);
    assert_eq!(rig.doing_later(), "");
}

#[test]
fn a_guest_that_keeps_crashing_waits_ever_longer_and_is_given_up_until_a_command_starts_it() {
    let mut rig = Rig::running(&["vm"]);
    rig.agent.config.autostart = AutostartConfig { max_crash_restarts: 5, ..AutostartConfig::default() };
    let mut started_at = Vec::new();
    for _ in 0..5 {
        rig.plant("vm", Power::Error);
        // The count outlives the agent.
        rig.restart();
        for _ in 0..60 {
            rig.wait(rig.in_hand.is_empty().into());
        }
        started_at.push(rig.now.as_secs());
        assert_eq!(rig.succeed("vm"), Action::Start);
    }
    let gaps: Vec<_> = started_at.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps.iter().zip([5, 10, 20, 40]).all(|(gap, backoff)| gap.abs_diff(backoff) <= 2), "{gaps:?}");
    assert_eq!(rig.restarts(), ["crash_restart vm"; 5]);

    rig.becomes("vm", Power::Error);
    assert_eq!([rig.doing_later(), rig.listed()], ["", "vm error"]);
    assert_eq!(rig.restarts(), ["crash_restart vm after attempt 5: it crashed again"]);

    rig.command("start", "vm", 2);
    rig.succeed("vm");
    rig.becomes("vm", Power::Error);
    assert_eq!(rig.doing(), "start vm");
}

#[test]
fn a_guest_that_crashes_seldom_is_never_given_up() {
    let mut rig = Rig::running(&["vm"]);
    for _ in 0..5 {
        rig.becomes("vm", Power::Error);
        assert_eq!(rig.finish("vm"), ["start"]);
        rig.wait(600);
    }
}

#[test]
fn a_start_that_fails_is_tried_again_and_given_up_with_the_drivers_words() {
    let mut rig = Rig::running(&["vm"]);
    rig.reboot();
    for _ in 0..3 {
        assert_eq!(rig.fail("vm"), Action::Start);
        rig.wait(INTERVAL_S);
    }
    assert_eq!(rig.doing_later(), "");
    assert_eq!(rig.restarts(), ["autostart vm after attempt 3: no luck"]);
}

#[test]
fn a_guest_that_moves_before_its_turn_is_started_by_its_destination() {
    let mut rig = Rig::running(&["vm"]);
    rig.permits.insert("vm", Permit::Deferred);
    rig.reboot();
    rig.cast("live_migration", 2, json!({"instance": {"uuid": "vm"}, "dest": "h2"}));
    assert_eq!(rig.finish("vm"), ["migrate"]);
    assert_eq!(
        rig.sent_only("instance_moved")["arrival"],
        json!({"live": false, "resize": false, "start": true})
    );
}

#[test]
fn a_guest_that_came_alive_just_before_a_power_cut_returns() {
    let mut rig = Rig::running(&[]);
    rig.plant("vm", Power::Active);
    rig.reboot();
    let receive = Notice::ReceiveInstance {
        instance_uuid: "vm".into(),
        spec: InstanceSpec { size: guests(1), ..InstanceSpec::default() }.into(),
        labels: None,
        assignment: None,
        arrival: Arrival { live: true, ..Arrival::default() },
    };
    rig.notify(1, &receive);
    rig.in_hand.clear();
    rig.handle(Input::Performed { instance: "vm".into(), outcome: Ok(()) });
    assert_eq!(rig.doing(), "start vm");
}

#[test]
fn a_start_is_handed_on_though_the_move_ends_while_the_agent_is_away() {
    let mut rig = Rig::running(&["vm"]);
    rig.permits.insert("vm", Permit::Deferred);
    rig.reboot();
    rig.cast("live_migration", 2, json!({"instance": {"uuid": "vm"}, "dest": "h2"}));
    assert_eq!(rig.doing(), "migrate vm");
    rig.hypervisor.clear();
    rig.restart();
    assert_eq!(rig.sent_only("instance_moved")["arrival"]["start"], true);
}

#[test]
fn a_paused_guest_that_stops_on_its_way_is_not_started_by_its_destination() {
    for (is_paused, expected) in [(true, ""), (false, "start vm")] {
        let mut source = Rig::running(&["vm"]);
        if is_paused {
            source.command("pause", "vm", 2);
            source.succeed("vm");
        }
        source.cast("live_migration", 3, json!({"instance": {"uuid": "vm"}, "dest": "h2"}));
        source.plant("vm", Power::Stopped);
        assert_eq!(source.finish("vm"), ["migrate"]);
        let arrival: Arrival =
            serde_json::from_value(source.sent_only("instance_moved")["arrival"].take()).unwrap();
        assert!(arrival.live, "the source has not seen it stop");

        let mut destination = Rig::running(&[]);
        destination.plant("vm", Power::Stopped);
        let spec = InstanceSpec { size: guests(1), ..InstanceSpec::default() }.into();
        let instance_uuid = "vm".into();
        destination.notify(
            3,
            &Notice::ReceiveInstance { instance_uuid, spec, labels: None, assignment: None, arrival },
        );
        assert_eq!(destination.in_hand.remove("vm").unwrap().1, Action::Receive { live: true });
        destination.handle(Input::Performed { instance: "vm".into(), outcome: Ok(()) });
        assert_eq!([destination.doing_later(), destination.listed()], [expected, "vm stopped"]);
    }
}

#[test]
fn a_start_that_is_under_way_is_called_off_when_its_permit_lapses() {
    let lapses: [fn(&mut Rig); 3] = [
        |rig| rig.handle(Input::Disconnected),
        |rig| rig.now += Duration::from_secs(31),
        |rig| rig.agent.ownership.recheck("vm".into()),
    ];
    for lapse in lapses {
        let mut rig = Rig::running(&["vm"]);
        rig.reboot();
        assert_eq!(rig.doing(), "start vm");
        rig.permits.insert("vm", Permit::Denied);

        lapse(&mut rig);
        rig.wait(2);

        assert_eq!(rig.cancelled, [Action::Start]);
        rig.handle(Input::Connected);
        assert_eq!([rig.doing_later(), rig.listed()], ["", "vm stopped"]);
    }
}

#[test]
fn starts_that_outages_call_off_use_up_no_attempts() {
    let mut rig = Rig::running(&["vm"]);
    rig.reboot();
    for _ in 0..5 {
        [Input::Disconnected, Input::Connected].into_iter().for_each(|input| rig.handle(input));
        assert_eq!(rig.doing_later(), "start vm");
    }
    rig.succeed("vm");
    assert_eq!((rig.cancelled.len(), rig.restarts()), (5, vec!["autostart vm".to_owned()]));
}

#[test]
fn a_report_tells_a_guest_that_is_yet_to_start_from_one_that_was_stopped() {
    let mut rig = Rig::running(&["off", "on"]);
    rig.command("stop", "off", 3);
    rig.succeed("off");
    rig.reboot();
    rig.wait(1);
    assert_eq!((rig.listed(), &rig.report()["to_start"]), ("off stopped, on stopped".into(), &json!(["on"])));
}

#[test]
fn a_crash_that_is_seen_only_after_the_zone_has_denied_the_guest_is_not_undone() {
    let mut rig = Rig::running(&["vm"]);
    rig.permits.insert("vm", Permit::Denied);
    [Input::Disconnected, Input::Connected].into_iter().for_each(|it| rig.handle(it));
    rig.permits.clear();
    rig.becomes("vm", Power::Error);
    assert_eq!(rig.doing_later(), "");
}

#[test]
fn a_start_that_is_denied_while_it_is_under_way_is_not_asked_for_again() {
    let mut rig = Rig::running(&["vm"]);
    rig.reboot();
    assert_eq!(rig.doing(), "start vm");
    rig.agent.on_permit(&"vm".into(), Permit::Denied, Place::at(JOURNAL_END), rig.now);
    rig.wait(2);
    assert_eq!((rig.doing_later(), &rig.cancelled[..]), (String::new(), &[Action::Start][..]));
}
