use super::*;

impl Rig {
    /// Takes the answers to commands, such as `reboot 2 done` or `stop 3 driver_error`.
    fn answers(&mut self) -> Vec<String> {
        let brief = |answer: Value| {
            let class = answer["failure"]["class"].as_str().unwrap_or("done");
            format!("{} {} {class}", answer["action"].as_str().unwrap(), answer["position"])
        };
        mem::take(&mut self.answers).into_iter().map(brief).collect()
    }
}

#[test]
fn each_command_is_answered_once_though_casts_repeat_and_the_agent_restarts() {
    let mut rig = Rig::with_guest();
    for (verb, position) in [("reboot", 2), ("reboot", 2), ("stop", 4), ("pause", 3), ("rescue", 5)] {
        rig.command(verb, "vm", position);
    }
    rig.command("start", "absent", 6);
    assert_eq!(rig.answers(), ["pause 3 invalid_state", "rescue 5 unsupported", "start 6 invalid_state"]);

    rig.restart();
    rig.fail("vm");
    assert_eq!(rig.answers[0]["failure"]["message"], "no luck");
    rig.succeed("vm");
    [("reboot", 2), ("pause", 3), ("stop", 4)].into_iter().for_each(|(verb, at)| rig.command(verb, "vm", at));
    assert_eq!(rig.answers(), ["reboot 2 driver_error", "stop 4 done"]);
}

#[test]
fn a_delete_cancels_the_commands_that_wait_and_tells_once_that_it_fails() {
    let mut rig = Rig::with_guest();
    for (verb, position) in [("stop", 2), ("start", 3), ("terminate", 4)] {
        rig.command(verb, "vm", position);
    }
    rig.succeed("vm");
    for _ in 0..2 {
        assert_eq!(rig.fail("vm"), Action::Destroy);
        rig.wait(10);
    }
    assert_eq!(rig.answers(), ["stop 2 done", "start 3 cancelled", "delete 4 driver_error"]);
}

#[test]
fn a_failed_build_gives_none_of_its_secrets_away() {
    let mut rig = Rig::new();
    let spec = json!({"instance_type": {"memory_mb": GUEST_MB}, "instance_uuids": ["vm"]});
    rig.cast("run_instance", 1, json!({"request_spec": spec, "admin_password": "hunter2"}));
    rig.in_hand.clear();
    rig.handle(Input::Performed {
        instance: "vm".into(),
        outcome: Err(Error::Failed("hunter2:\nno disk".into())),
    });
    rig.succeed("vm");
    assert_eq!(rig.sent_only("run_instance")["filter_properties"]["retry"]["exc"], json!(["***: no disk"]));
}
