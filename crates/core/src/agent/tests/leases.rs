//! Leases' guests, which pass their room to one another.

use super::*;
use crate::agent::driver::Migration;
use crate::model::InstanceSpec;
use crate::wire::lease::Moment;
use crate::wire::node::Arrival;

impl Rig {
    /// With a lease's guest `old` that fills the host.
    fn leased_out() -> Self {
        let mut rig = Self::new();
        rig.start_lease("old", 1);
        rig.succeed("old");
        rig
    }

    fn lease_cast(&mut self, method: &str, position: u64, args: &Value) {
        let cast = json!({"method": method, "lease_id": "l", "args": args, "zonecast": Place::at(position)});
        self.handle(Input::Cast(cast.to_string().into()));
    }

    fn start_lease(&mut self, id: &str, position: u64) {
        self.start_lease_of(id, LIMIT_MB, position);
    }

    fn start_lease_of(&mut self, id: &str, memory_mb: i64, position: u64) {
        let args = json!({
            "request_spec": {"instance_type": {"memory_mb": memory_mb}, "instance_uuids": [id]},
            "filter_properties": {"limits": {"memory_mb": LIMIT_MB}, "zonecast_lease": "l"},
        });
        self.lease_cast("run_instance", position, &args);
    }

    fn step(&mut self, verb: &str, id: &str, position: u64) {
        self.lease_cast(&format!("{verb}_instance"), position, &json!({"instance_uuid": id}));
    }

    fn lack(&mut self, id: &str) -> &'static str {
        let verb = self.in_hand.remove(id).expect("an action is in hand").1.verb();
        let outcome = Err(Error::Unsupported { driver: "test", verb });
        self.handle(Input::Performed { instance: id.into(), outcome });
        verb
    }
}

#[test]
fn a_start_is_not_refused_for_a_guest_that_has_gone_since_the_last_survey() {
    let mut rig = Rig::leased_out();
    rig.wait(2);
    rig.hypervisor.remove("old");
    assert_eq!(rig.listed(), "old active");
    rig.start_lease("new", 3);
    assert_eq!(rig.doing(), "build new");
}

#[test]
fn a_start_waits_for_a_slow_stop_or_suspension_even_across_a_restart() {
    for (verb, doing, after) in
        [("terminate", "destroy old", "new active"), ("suspend", "suspend old", "new active, old suspended")]
    {
        let mut rig = Rig::leased_out();
        rig.step(verb, "old", 2);
        rig.start_lease("new", 3);
        rig.wait(25);
        rig.restart();
        assert_eq!([rig.doing(), rig.listed()], [doing, "new building, old active"]);

        rig.succeed("old");

        assert_eq!((rig.finish("new"), &*rig.listed()), (vec!["build"], after));
        assert_eq!(rig.report()["instances"][0]["lease_id"], "l");
        assert_eq!(rig.report()["memory_mb_used"], LIMIT_MB);
        assert!(rig.sent.iter().all(|message| message["method"] == "instance_deleted"));
    }
}

#[test]
fn a_start_that_seems_to_fit_waits_for_a_stop_while_a_guest_is_moving_in() {
    for (is_moving_in, doing) in [(false, "build new, destroy old"), (true, "destroy old")] {
        let mut rig = Rig::new();
        rig.start_lease_of("old", LIMIT_MB / 2, 1);
        rig.succeed("old");
        if is_moving_in {
            let notice = Notice::PrepareMove { instance_uuid: "incoming".into(), copy_disks: false };
            rig.handle(Input::Cast(notice.cast_at(Place::at(2))));
        }
        rig.step("terminate", "old", 3);
        rig.start_lease_of("new", LIMIT_MB / 2, 4);
        assert_eq!(rig.doing(), doing);

        rig.succeed("old");
        assert_eq!(rig.doing(), "build new");
    }
}

#[test]
fn a_start_is_sent_back_when_the_room_does_not_come() {
    let mut rig = Rig::leased_out();
    rig.start_lease("at-once", 2);
    assert_eq!(rig.sent_only("run_instance")["filter_properties"]["zonecast_lease"], "l");
    assert_eq!(rig.doing(), "");

    rig.step("terminate", "old", 3);
    rig.start_lease("later", 4);
    rig.fail("old");
    assert_eq!(rig.sent_only("run_instance")["request_spec"]["instance_uuids"], json!(["later"]));
    assert_eq!(rig.listed(), "old active");
}

#[test]
fn of_two_starts_that_wait_for_one_room_the_first_gets_it() {
    let mut rig = Rig::leased_out();
    rig.step("suspend", "old", 2);
    rig.start_lease("z-first", 3);
    rig.start_lease("second", 4);

    rig.succeed("old");

    assert_eq!(rig.doing(), "build z-first");
    assert_eq!(rig.sent_only("run_instance")["request_spec"]["instance_uuids"], json!(["second"]));
}

#[test]
fn a_resumption_waits_for_the_stop_and_then_holds_its_room_again() {
    let mut rig = Rig::leased_out();
    rig.step("suspend", "old", 2);
    rig.succeed("old");
    rig.start_lease("new", 3);
    rig.succeed("new");
    rig.command("resume", "old", 4);
    assert_eq!(rig.doing(), "", "only its lease may wake it");

    rig.step("terminate", "new", 5);
    rig.step("resume", "old", 6);
    rig.step("suspend", "old", 2);
    assert_eq!(rig.doing(), "destroy new");
    rig.succeed("new");
    rig.sent_only("instance_deleted");
    rig.build("plain", 7);

    rig.sent_only("run_instance");
    assert_eq!((rig.finish("old"), &*rig.listed()), (vec!["resume"], "old active"));
}

#[test]
fn a_guest_that_its_owner_suspends_keeps_its_room() {
    let mut rig = Rig::leased_out();
    rig.command("suspend", "old", 2);
    rig.succeed("old");
    rig.build("plain", 3);
    rig.sent_only("run_instance");
}

#[test]
fn a_driver_that_cannot_suspend_cuts_the_power_and_boots_afresh() {
    let mut rig = Rig::leased_out();
    rig.step("suspend", "old", 2);
    rig.start_lease("new", 3);

    assert_eq!([rig.lack("old"), &rig.doing()], ["suspend", "power off old"]);
    rig.succeed("old");
    assert_eq!((rig.finish("new"), &*rig.listed()), (vec!["build"], "new active, old suspended"));
    rig.step("terminate", "new", 4);
    rig.step("resume", "old", 5);
    rig.succeed("new");
    assert_eq!((rig.lack("old"), rig.finish("old")), ("resume", vec!["start"]));
}

#[test]
fn a_suspended_guest_stays_if_the_driver_cannot_carry_its_memory() {
    let mut rig = Rig::leased_out();
    rig.step("suspend", "old", 2);
    rig.lease_cast("live_migration", 3, &json!({"instance_uuid": "old", "dest": "h2"}));
    rig.succeed("old");
    let cold = Migration {
        destination: "h2".into(),
        live: false,
        copy_disks: false,
        recall: None,
        assignment: None,
    };
    assert_eq!(rig.in_hand["old"].1, Action::Migrate(cold));

    rig.lack("old");

    assert_eq!([rig.doing(), rig.listed()], ["", "old suspended"]);
    assert!(rig.sent_only("report_move")["step"]["stay"].is_object());
}

#[test]
fn the_newest_end_of_a_guests_lease_is_listed_even_after_a_restart() {
    let mut rig = Rig::leased_out();
    for (position, end) in [(3, 60), (2, 20)] {
        rig.notify(position, &Notice::SetLeaseEnd { instance_uuid: "old".into(), ends_at: Moment(end) });
    }
    rig.restart();
    rig.wait(11);
    assert_eq!(rig.report()["instances"][0]["lease_ends_at"], json!(Moment(60)));
}

#[test]
fn a_stopped_guest_that_an_operator_has_moved_can_be_started_by_its_owner() {
    let spec = InstanceSpec { size: guests(3), lease_id: Some("l".into()), ..InstanceSpec::default() }.into();
    let arrival = Arrival { is_unparked: true, ..Arrival::default() };
    let mut rig = Rig::new();
    rig.notify(
        2,
        &Notice::ReceiveInstance {
            instance_uuid: "vm".into(),
            spec,
            labels: None,
            assignment: None,
            arrival,
        },
    );
    rig.succeed("vm");
    assert_eq!(rig.listed(), "vm stopped");

    rig.command("start", "vm", 3);

    assert_eq!(rig.finish("vm"), ["start"]);
}

#[test]
fn a_guest_that_arrives_takes_no_memory_until_it_is_resumed() {
    let spec = InstanceSpec { size: guests(3), lease_id: Some("l".into()), ..InstanceSpec::default() }.into();
    let arrival = Arrival::default();
    let arrived =
        Notice::ReceiveInstance { instance_uuid: "vm".into(), spec, labels: None, assignment: None, arrival };
    let mut rig = Rig::new();
    rig.notify(2, &arrived);
    rig.succeed("vm");
    assert_eq!((&*rig.listed(), &rig.report()["memory_mb_used"]), ("vm suspended", &json!(0)));

    rig.step("resume", "vm", 3);

    assert_eq!((rig.finish("vm"), &*rig.listed()), (vec!["resume"], "vm active"));
}

#[test]
fn images_are_fetched_one_at_a_time_and_a_failure_holds_nothing_up() {
    let mut rig = Rig::new();
    for image in ["a", "b", "a"] {
        rig.lease_cast("cache_image", 1, &json!({"image_id": image}));
    }
    for image in ["a", "b"] {
        assert_eq!(rig.in_hand[""].0.image_ref.as_deref(), Some(image));
        assert_eq!(rig.fail(""), Action::FetchImage);
    }
    assert_eq!([rig.doing(), rig.listed()], ["", ""]);
}

#[test]
fn the_remains_of_a_leases_failed_build_are_destroyed_once_the_driver_can() {
    let mut rig = Rig::new();
    rig.start_lease("vm", 1);
    rig.fail("vm");
    assert_eq!(rig.fail("vm"), Action::Destroy);
    assert_eq!(rig.doing(), "");
    rig.wait(10);
    assert_eq!(rig.finish("vm"), ["destroy"]);
}

#[test]
fn a_start_waits_for_the_delete_of_a_guest_that_no_survey_has_found_yet() {
    let mut rig = Rig::new();
    rig.plant("arrived", Power::Active);
    rig.step("terminate", "arrived", 1);
    rig.start_lease("new", 2);
    assert_eq!(rig.doing(), "destroy arrived");
    rig.succeed("arrived");
    assert_eq!(rig.doing(), "build new");
}

#[test]
fn a_resume_waits_for_a_guest_whose_delete_has_failed() {
    let mut rig = Rig::leased_out();
    rig.step("suspend", "old", 2);
    rig.succeed("old");
    rig.start_lease("new", 3);
    rig.succeed("new");
    rig.step("terminate", "new", 4);
    rig.step("resume", "old", 5);
    rig.fail("new");
    assert_eq!(rig.doing(), "");
    rig.wait(11);
    rig.succeed("new");
    assert_eq!(rig.doing(), "resume old");
}
