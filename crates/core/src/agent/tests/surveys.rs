//! Surveys and reports.

use super::*;

#[test]
fn a_failed_survey_keeps_the_list_and_closes_the_host_until_one_succeeds() {
    let mut rig = Rig::with_guest();
    rig.is_hypervisor_down = true;
    rig.wait(60);
    assert_eq!((&*rig.listed(), &rig.report()["disabled"]), ("vm active", &json!(true)));
    assert_eq!(rig.report()["driver_error"], "it is down");

    rig.is_hypervisor_down = false;
    rig.wait(11);
    assert_eq!((&*rig.listed(), &rig.report()["disabled"]), ("vm active", &Value::Null));
}

#[test]
fn nothing_is_reported_before_a_survey_has_succeeded() {
    let mut rig = Rig::with(|rig| rig.is_hypervisor_down = true);
    rig.wait(60);
    assert!(!rig.agent.can_connect() && rig.reports.is_empty());
}

#[test]
fn a_guest_that_was_there_before_is_charged_and_takes_commands() {
    let mut rig = Rig::with(|rig| rig.plant("old", Power::Paused));
    assert_eq!(
        rig.reports[0]["instances"],
        json!([{"uuid": "old", "state": "paused", "memory_mb": GUEST_MB}])
    );
    assert_eq!(rig.reports[0]["memory_mb_used"], GUEST_MB);

    rig.command("unpause", "old", 1);
    assert_eq!(rig.doing(), "unpause old");
}

#[test]
fn a_guest_that_exits_keeps_its_room_and_one_that_is_removed_frees_it() {
    let mut rig = Rig::with_guest();
    rig.plant("vm", Power::Stopped);
    rig.wait(11);
    assert_eq!((&*rig.listed(), &rig.report()["memory_mb_used"]), ("vm stopped", &json!(GUEST_MB)));

    rig.hypervisor.clear();
    rig.wait(11);
    assert_eq!((&*rig.listed(), &rig.report()["memory_mb_used"]), ("", &json!(0)));
    assert_eq!(rig.sent_only("instance_deleted")["position"], 1, "the zone may have heard no report");
}

#[test]
fn a_survey_that_began_before_a_build_ended_does_not_lose_the_guest() {
    let mut rig = Rig::new();
    rig.build("vm", 1);
    rig.now += Duration::from_secs(10);
    let under_way = rig.poll();
    assert!(under_way.iter().any(|input| matches!(input, Input::Surveyed { .. })));
    rig.succeed("vm");
    rig.is_hypervisor_down = true;

    under_way.into_iter().for_each(|input| rig.handle(input));

    assert_eq!(rig.listed(), "vm active");
}

#[test]
fn an_idle_host_says_only_that_once_an_interval_until_it_is_asked() {
    let mut rig = Rig::with_guest();
    let since = rig.report()["sequence"].clone();
    (rig.reports, rig.heartbeats) = Default::default();
    rig.wait(60);
    assert_eq!((rig.reports.len(), rig.heartbeats.len()), (0, 6));
    assert!(rig.heartbeats.iter().all(|it| it["args"]["since"] == since && it.to_string().len() <= 200));

    rig.cast("publish_service_capabilities", 0, json!({}));
    assert_eq!(rig.reports.len(), 1);
}

#[test]
fn its_goodbye_lists_the_guests_and_it_ends_with_the_action_under_way() {
    let mut rig = Rig::new();
    rig.build("vm", 1);
    rig.command("stop", "vm", 2);

    rig.handle(Input::Stop);

    assert_eq!((&*rig.listed(), &rig.report()["forced_down"]), ("vm building", &json!(true)));
    assert!(!rig.agent.is_done());
    assert_eq!(rig.finish("vm"), ["build"]);
    assert!(rig.agent.is_done());
}

#[test]
fn shared_storage_is_reported_and_outlasts_a_survey_that_fails_or_gives_a_bad_name() {
    assert_eq!(Rig::new().report()["shared_storage"], json!(null));
    let mut rig = Rig::with(|rig| rig.platform.shared_storage = Some("nfs".into()));
    assert_eq!(rig.report()["shared_storage"], "nfs");

    rig.platform.shared_storage = Some("x".repeat(1000).into());
    rig.wait(11);
    assert_eq!((&rig.report()["shared_storage"], &rig.report()["disabled"]), (&json!("nfs"), &json!(true)));
}
