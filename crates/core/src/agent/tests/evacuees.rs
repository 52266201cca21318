//! Evacuated instances at their new hosts, and their leftovers at the old ones.

use super::*;

impl Rig {
    fn on_storage() -> Self {
        Self::with(|rig| rig.platform.shared_storage = Some("nfs".into()))
    }

    /// With the guest `vm` powered off, since the zone has it elsewhere.
    fn with_leftover() -> Self {
        let mut rig = Self::with_guest();
        rig.elsewhere = vec!["vm"];
        rig.restart();
        assert_eq!(rig.finish("vm"), ["power off"]);
        rig.elsewhere.clear();
        assert_eq!(rig.leftovers(), ["vm"]);
        rig
    }

    fn evacuate(&mut self, position: u64, evacuation: Value) {
        self.cast("run_instance", position, evacuee(evacuation));
    }

    fn clear(&mut self, position: u64, is_deleted: bool) {
        self.notify(position, &Notice::ClearLeftover { instance_uuid: "vm".into(), is_deleted });
    }

    fn leftovers(&self) -> Vec<&str> {
        self.report()["leftovers"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    }
}

/// The host has room for just one guest and its disk.
fn evacuee(evacuation: Value) -> Value {
    json!({
        "request_spec": {"instance_type": {"memory_mb": GUEST_MB}, "instance_uuids": ["vm"]},
        "filter_properties": {"limits": {"memory_mb": GUEST_MB}, "zonecast_evacuation": evacuation},
    })
}

#[test]
fn the_driver_is_told_of_the_evacuation_and_a_stopped_evacuee_stays_off() {
    let mut rig = Rig::on_storage();
    let facts = json!({"from": "h2", "storage": "nfs", "stopped": true});
    rig.evacuate(1, facts.clone());
    assert_eq!(json!(rig.succeed("vm"))["evacuation"], facts);
    assert_eq!([rig.doing(), rig.listed()], ["", "vm stopped"]);
    assert_eq!(rig.agent.guests_to_run().count(), 0);
}

#[test]
fn an_evacuee_whose_disk_is_on_other_storage_is_sent_back_untouched() {
    for mut rig in [Rig::new(), Rig::on_storage()] {
        let facts = json!({"from": "h2", "storage": "ceph"});
        rig.evacuate(1, facts.clone());
        let sent_back = &rig.sent_only("run_instance")["filter_properties"];
        assert!(sent_back["retry"]["exc"][0].as_str().unwrap().contains("shared storage ceph"));
        assert_eq!((&sent_back["zonecast_evacuation"], &*rig.doing()), (&facts, ""));
    }
}

#[test]
fn a_failed_build_destroys_only_a_disk_that_it_made_and_is_sent_back_once_nothing_runs() {
    let cases = [
        (Rig::on_storage(), json!({"from": "h2"}), "destroy"),
        (Rig::on_storage(), json!({"from": "h2", "storage": "nfs"}), "power off"),
        (Rig::with_leftover(), json!({"from": "h1"}), "power off"),
    ];
    for (mut rig, facts, cleanup) in cases {
        rig.evacuate(5, facts);
        if rig.doing() == "power off vm" {
            rig.succeed("vm");
        }
        rig.restart();
        assert_eq!(rig.fail("vm").verb(), "build");
        assert!(rig.sent.is_empty());
        assert_eq!(rig.finish("vm"), [cleanup]);
        rig.sent_only("run_instance");
        assert_eq!((&*rig.listed(), rig.leftovers().len()), ("", usize::from(cleanup == "power off")));
    }
}

#[test]
fn an_evacuee_that_comes_back_takes_the_place_of_its_leftover() {
    for (mut rig, from) in
        [(Rig::with_leftover(), "h1"), (Rig::with_leftover(), "h2"), (Rig::with_guest(), "h1")]
    {
        rig.evacuate(5, json!({"from": from}));
        assert_eq!(rig.finish("vm"), ["power off", "build"]);
        rig.evacuate(5, json!({"from": from}));
        assert_eq!([rig.doing(), rig.listed()], ["", "vm active"]);
        assert!(rig.leftovers().is_empty() && rig.sent.is_empty());
    }
}

#[test]
fn a_leftover_serves_no_other_project_and_outlasts_a_refusal() {
    let mut foreign = evacuee(json!({"from": "h1"}));
    foreign["request_spec"]["instance_properties"] = json!({"project_id": "another"});
    for args in [foreign, evacuee(json!({"from": "h1", "storage": "nfs"}))] {
        let mut rig = Rig::with_leftover();
        rig.cast("run_instance", 5, args);
        rig.sent_only("run_instance");
        assert_eq!((&*rig.doing(), rig.leftovers()), ("", vec!["vm"]));
    }
}

#[test]
fn an_answer_about_the_leftover_does_not_stop_the_evacuee_that_overtook_it() {
    let mut rig = Rig::with_leftover();
    rig.elsewhere = vec!["vm"];
    rig.agent.ownership.recheck("vm".into());
    let mut inputs = rig.poll();
    let Some(answer @ Input::Cast(_)) = inputs.pop() else { panic!("the worker has answered") };
    inputs.into_iter().for_each(|input| rig.handle(input));
    rig.evacuate(JOURNAL_END + 1, json!({"from": "h1"}));
    rig.elsewhere.clear();

    rig.handle(answer);

    assert_eq!(rig.finish("vm"), ["power off", "build"]);
}

#[test]
fn a_host_that_was_declared_down_meanwhile_does_not_go_on_taking_a_disk() {
    let mut rig = Rig::on_storage();
    rig.evacuate(1, json!({"from": "h2", "storage": "nfs"}));
    rig.plant("vm", Power::Stopped);
    rig.fence = fence(5, &[]);
    rig.restart();
    assert_eq!((rig.finish("vm"), rig.leftovers()), (vec!["power off"], vec!["vm"]));
}

#[test]
fn a_leftover_is_destroyed_only_if_its_instance_is_deleted_and_is_listed_until_it_has_gone() {
    for (is_deleted, step) in [(true, Action::Destroy), (false, Action::ClearLeftover)] {
        let mut rig = Rig::with_leftover();
        rig.clear(5, is_deleted);
        assert_eq!(rig.fail("vm"), step);
        assert_eq!((&*rig.doing(), rig.leftovers()), ("", vec!["vm"]));

        (0..2).for_each(|_| rig.clear(6, is_deleted));
        assert_eq!(rig.finish("vm"), [step.verb()]);
        assert!(rig.leftovers().is_empty() && rig.sent.is_empty());
    }
}

#[test]
fn an_order_to_clear_touches_no_instance_and_does_not_outlast_a_host_down() {
    let mut rig = Rig::with_guest();
    rig.clear(5, true);
    assert_eq!(rig.doing(), "");

    let mut rig = Rig::with_leftover();
    rig.is_worker_down = true;
    rig.restart();
    rig.clear(5, true);
    (rig.is_worker_down, rig.fence) = (false, fence(9, &[]));
    rig.wait(30);
    assert_eq!((&*rig.doing(), rig.leftovers()), ("", vec!["vm"]));
}

#[test]
fn an_evacuee_that_comes_back_while_its_lost_build_is_under_way_is_built_after_that() {
    let mut rig = Rig::new();
    rig.cast("run_instance", 1, evacuee(Value::Null));
    assert_eq!(rig.doing(), "build vm");
    rig.evacuate(5, json!({"from": "h1"}));
    assert_eq!(rig.finish("vm"), ["build", "power off", "build"]);
    assert_eq!(rig.listed(), "vm active");
}
