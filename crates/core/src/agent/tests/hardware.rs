//! Cells and devices: what the agent reports of them, and what it gives each guest.

use std::sync::Arc;

use super::*;
use crate::model::InstanceSpec;
use crate::model::hardware::Assignment;
use crate::wire::node::Arrival;

/// One cell, with CPU 0 shared and 1 to 3 dedicated, and a port with two virtual functions.
fn rig() -> Rig {
    let device = |address, parent: Option<&str>| {
        let kind = if parent.is_some() { "type-VF" } else { "type-PF" };
        json!({"address": address, "parent_address": parent, "vendor_id": "15b3", "product_id": kind, "dev_type": kind})
    };
    let survey = json!({
        "cells": [{"id": 0, "cpuset": [0], "pcpuset": [1, 2, 3], "memory": 4096}],
        "pci_devices": [device("p", None), device("v1", Some("p")), device("v2", Some("p"))],
    });
    Rig::with(|rig| rig.platform = serde_json::from_value(survey).unwrap())
}

fn assignment(cpu: u32, functions: u32) -> Arc<Assignment> {
    let node = json!({"host_cell": 0, "vcpus": [0], "memory_mb": GUEST_MB, "pinning": {"0": cpu}});
    let pool = json!({"address": "p", "vendor_id": "15b3", "product_id": "type-VF", "dev_type": "type-VF", "count": functions});
    serde_json::from_value(json!({"numa": [node], "pci": [pool]})).unwrap()
}

fn spec() -> Arc<InstanceSpec> {
    InstanceSpec { size: Resources { vcpus: 1, pinned_vcpus: 1, ..guests(1) }, ..InstanceSpec::default() }
        .into()
}

fn build(rig: &mut Rig, id: &str, position: u64, assignment: &Assignment) {
    let args = json!({"request_spec": {"instance_type": {"memory_mb": GUEST_MB, "vcpus": 1}, "instance_uuids": [id]}});
    let mut cast =
        json!({"method": "run_instance", "version": "2.0", "args": args, "zonecast": Place::at(position)});
    cast["zonecast_assignment"] = json!(assignment);
    rig.handle(Input::Cast(cast.to_string().into()));
}

/// The pinned CPUs, and how many of the port and of its functions are free.
fn in_use(rig: &Rig) -> Value {
    let (report, pools) = (rig.report(), &rig.report()["pci_device_pools"]);
    json!([report["numa_topology"]["cells"][0]["pinned_cpus"], pools[0]["count"], pools[1]["count"]])
}

#[test]
fn each_guest_gets_devices_of_its_own_and_a_clash_is_sent_back() {
    let mut rig = rig();
    assert_eq!(in_use(&rig), json!([[], 1, 2]));
    build(&mut rig, "a", 1, &assignment(1, 1));
    build(&mut rig, "b", 2, &assignment(2, 1));
    let given = ["a", "b"].map(|id| json!([rig.in_hand[id].0.pci_addresses, rig.in_hand[id].0.shared_cpus]));
    assert_eq!(given, [json!([["v1"], {"0": [0]}]), json!([["v2"], {"0": [0]}])]);
    assert_eq!(in_use(&rig), json!([[1, 2], 0, 0]));
    assert_eq!(["vcpus", "vcpus_used", "vcpus_pinned"].map(|key| &rig.report()[key]), [1, 0, 2]);

    for (position, clashing, words) in
        [(3, assignment(2, 0), "CPU 2 is not"), (4, assignment(3, 1), "short of devices")]
    {
        build(&mut rig, "c", position, &clashing);
        assert!(rig.sent_only("run_instance").to_string().contains(words), "{words}");
    }
}

#[test]
fn guests_outside_huge_pages_have_only_the_ordinary_memory() {
    let pages = json!([{"size_kb": 4, "total": LIMIT_MB * 256}, {"size_kb": 1 << 20, "total": 2}]);
    let cell = json!({"id": 0, "cpuset": [0], "memory": LIMIT_MB + 2048, "mempages": pages});
    let survey = json!({"capacity": {"memory_mb": LIMIT_MB + 2048, "vcpus": 1}, "cells": [cell]});
    let mut rig = Rig::with(|rig| rig.platform = serde_json::from_value(survey).unwrap());
    let build_in_huge_pages = |rig: &mut Rig, id: &str, position| {
        let args = json!({
            "request_spec": {"instance_type": {"memory_mb": GUEST_MB}, "instance_uuids": [id]},
            "filter_properties": {"limits": {"memory_mb": LIMIT_MB}},
        });
        let node = json!({"host_cell": 0, "vcpus": [0], "memory_mb": GUEST_MB, "page_size_kb": 1 << 20});
        let cast = json!({"method": "run_instance", "version": "2.0", "args": args,
                          "zonecast": Place::at(position), "zonecast_assignment": {"numa": [node]}});
        rig.handle(Input::Cast(cast.to_string().into()));
    };
    build_in_huge_pages(&mut rig, "first", 1);
    (2..).zip(["a", "b", "c"]).for_each(|(position, id)| rig.build(id, position));
    build_in_huge_pages(&mut rig, "second", 5);
    assert_eq!(rig.in_hand.len(), 5);
    let memory = ["memory_mb", "memory_mb_used", "memory_excludes_huge_pages"].map(|key| &rig.report()[key]);
    assert_eq!(json!(memory), json!([LIMIT_MB, LIMIT_MB, true]));

    rig.build("d", 6);
    assert!(rig.sent_only("run_instance").to_string().contains("short of RAM"));
    build_in_huge_pages(&mut rig, "third", 7);
    assert!(rig.sent_only("run_instance").to_string().contains("cell 0 is short of huge pages"));
}

#[test]
fn a_host_whose_cpus_are_all_shared_pins_no_guest() {
    for pcpuset in [json!([]), json!([0, 1, 2, 3])] {
        let cell = json!({"id": 0, "cpuset": [0, 1, 2, 3], "pcpuset": pcpuset, "memory": 4096});
        // The host keeps one CPU's worth for itself.
        let survey = json!({"capacity": {"memory_mb": 4096, "vcpus": 3}, "cells": [cell]});
        let mut rig = Rig::with(|rig| rig.platform = serde_json::from_value(survey).unwrap());
        let report = rig.report();
        assert_eq!(json!([report["vcpus"], report["numa_topology"]["cells"][0]["pcpuset"]]), json!([3, []]));
        rig.build("shared", 1);
        assert!(rig.in_hand["shared"].0.shared_cpus.is_empty());
        build(&mut rig, "pinned", 2, &assignment(1, 0));
        assert!(rig.sent_only("run_instance").to_string().contains("CPU 1 is not a free dedicated one"));
    }
}

#[test]
fn a_driver_that_moves_no_device_live_has_that_reported() {
    assert_eq!(rig().report()["moves_devices_cold"], json!(null));
    assert_eq!(Rig::with(|rig| rig.platform.moves_devices_cold = true).report()["moves_devices_cold"], true);
}

#[test]
fn the_pins_and_devices_of_a_guest_that_zonecast_did_not_build_are_reported() {
    let mut rig = rig();
    rig.plant("theirs", Power::Active);
    let guest = &mut rig.hypervisor.get_mut("theirs").unwrap().guest;
    guest.assignment = Assignment { pci: Vec::new(), ..Assignment::clone(&assignment(3, 0)) }.shared();
    guest.pci_addresses = vec!["p".into()];
    rig.wait(12);
    assert_eq!(in_use(&rig), json!([[3], 0, 0]));
    assert_eq!(rig.report()["instances"][0]["pci"][0]["dev_type"], "type-PF");
}

#[test]
fn a_resize_in_place_holds_both_assignments_and_keeps_the_old_one_if_it_fails() {
    for succeeds in [true, false] {
        let mut rig = rig();
        build(&mut rig, "vm", 1, &assignment(1, 1));
        rig.succeed("vm");
        let assignment = Some(assignment(2, 2));
        rig.notify(
            2,
            &Notice::ResizeInstance { instance_uuid: "vm".into(), spec: spec(), labels: None, assignment },
        );
        assert_eq!((rig.succeed("vm"), in_use(&rig)), (Action::Stop, json!([[1, 2], 0, 0])));
        assert_eq!(if succeeds { rig.succeed("vm") } else { rig.fail("vm") }, Action::Resize);
        assert_eq!(rig.finish("vm"), ["start"]);
        assert_eq!(in_use(&rig), if succeeds { json!([[2], 0, 0]) } else { json!([[1], 0, 1]) });
    }
}

#[test]
fn a_guest_whose_resize_fails_away_from_its_old_cpus_runs_only_once_it_has_its_new_ones() {
    let mut rig = rig();
    rig.plant("vm", Power::Stopped);
    let arrival = Arrival { resize: true, start: true, is_one_way: true, ..Arrival::default() };
    let assignment = Some(assignment(2, 1));
    rig.notify(
        2,
        &Notice::ReceiveInstance {
            instance_uuid: "vm".into(),
            spec: spec(),
            labels: None,
            assignment,
            arrival,
        },
    );
    rig.succeed("vm");
    assert_eq!((rig.fail("vm"), rig.doing(), rig.listed()), (Action::Resize, "".into(), "vm stopped".into()));
    assert_eq!(rig.sent_only("report_move")["step"]["finish"]["kept_size"], json!(null));
    assert_eq!(in_use(&rig), json!([[2], 0, 1]));

    rig.restart();
    rig.command("start", "vm", 3);
    assert_eq!(rig.finish("vm"), ["resize", "start"]);
    assert_eq!(rig.hypervisor["vm"].guest.pci_addresses, ["v1".into()]);
}
