//! Cells and devices: what is refused and why, and how claims, reports and later steps treat them.

use super::*;
use crate::ledger::{Anchor, Restorer};
use crate::model::hardware::Assignment;
use crate::model::{ErrorClass, Journey};

const PINNED: (&str, &str) = ("hw:cpu_policy", "dedicated");

fn settings() -> Value {
    let alias = |name, product, kind| json!({"name": name, "vendor_id": "10de", "product_id": product, "device_type": kind});
    let aliases =
        [alias("gpu", "20b5", "type-PCI"), alias("port", "1017", "type-PF"), alias("vf", "1018", "type-VF")];
    json!({"pci": {"alias": aliases}})
}

/// Each of its two cells has 2 shared and 6 dedicated CPUs, and two pages of 1 GB. Cell 1 has a GPU and a port.
fn machine() -> Value {
    let cell = |id: u32| {
        let cpus: Vec<u32> = (id * 8..id * 8 + 8).collect();
        let pages = json!([{"size_kb": 4, "total": 1 << 21}, {"size_kb": 1 << 20, "total": 2}]);
        let cores: Vec<_> = cpus.chunks(2).collect();
        json!({"id": id, "cpuset": cpus[..2], "pcpuset": cpus[2..], "siblings": cores, "memory": 10240, "mempages": pages})
    };
    let pool = |product, kind, address, count| json!({"vendor_id": "10de", "product_id": product, "dev_type": kind, "address": address, "numa_node": 1, "count": count});
    json!({
        "memory_mb": 20480, "vcpus": 4, "cpu_allocation_ratio": 1, "instances": [], "confirms_moves": true,
        "numa_topology": {"cells": [cell(0), cell(1)]},
        "pci_device_pools": [pool("20b5", "type-PCI", "a", 1), pool("1017", "type-PF", "b", 1), pool("1018", "type-VF", "b", 2)],
    })
}

fn guest(id: &str, vcpus: i64, extra_specs: &[(&str, &str)]) -> Request {
    let flavor = json!({"memory_mb": 1024, "vcpus": vcpus, "root_gb": 0, "extra_specs": Value::from_iter(extra_specs.iter().copied())});
    small(&json!({"request_spec": {"instance_type": flavor, "instance_uuids": [id]}}))
}

fn with_devices(id: &str, list: &str) -> Request {
    guest(id, 0, &[("pci_passthrough:alias", list)])
}

impl Sandbox {
    fn boot_assigned(&mut self, request: &Request) -> Arc<Assignment> {
        let plan = self.plan(request, Purpose::Build, None);
        assert_eq!(plan.shortfall, None);
        assert_eq!(self.commit(request, &plan), Verdict::Held);
        plan.picks[0].assignment.clone().unwrap()
    }

    fn free_cpus_and_devices(&self, host: usize) -> (i64, i64) {
        let vacancy = self.ledger.view().host(HostId::from_index(host)).vacancy();
        (vacancy.free_dedicated_cpus(), vacancy.free_devices_for(None))
    }
}

#[test]
fn a_bad_flavor_or_image_gets_novas_error_with_the_key_and_what_would_be_right() {
    use ErrorClass::*;
    let mut planner = fleet(settings(), &[machine()]);
    let cases = [
        (
            specs(json!({"hw:cpu_policy": "pinned"})),
            InvalidCPUAllocationPolicy,
            "hw:cpu_policy must be one of: shared,",
        ),
        (image(json!({"hw_cpu_policy": "pinned"})), InvalidRequest, "hw_cpu_policy must be one of"),
        (
            specs(json!({"hw:numa_nodes": "two"})),
            InvalidNUMANodesNumber,
            "hw:numa_nodes must be a whole number from 1",
        ),
        (
            specs(json!({"hw:numa_nodes": "2"})),
            ImageNUMATopologyAsymmetric,
            "1 vCPUs and 512 MB do not divide",
        ),
        (specs(json!({"hw:mem_page_size": "2M"})), MemoryPageSizeInvalid, "such as 2MB or 1GB"),
        (
            specs(json!({"hw:cpu_thread_policy": "prefer"})),
            CPUThreadPolicyConfigurationInvalid,
            "needs hw:cpu_policy=",
        ),
        (specs(json!({"resources:PCPU": "2"})), InvalidRequest, "resources:PCPU must be 1"),
        (
            specs(json!({"hw:numa_nodes": 1, "hw:numa_cpus.0": "0-x", "hw:numa_mem.0": 512})),
            Invalid,
            "the item \"0-x\"",
        ),
        (
            specs(json!({"hw:numa_nodes": 1, "hw:numa_cpus.0": "0", "hw:numa_mem.0": "all"})),
            InvalidRequest,
            "hw:numa_mem.0",
        ),
        (specs(json!({"pci_passthrough:alias": "gpus:1"})), PciRequestAliasNotDefined, "the nearest is gpu"),
        (specs(json!({"pci_passthrough:alias": "gpu:many"})), InvalidRequest, "such as a100:1"),
        (specs(json!({"hw:pmem": "4GB"})), NoValidHost, "does not support hw:pmem"),
        (specs(json!({"hw:numa_nodes": 1, "hw:locked_memory": "yes"})), NoValidHost, "hw:locked_memory"),
        (specs(json!({"hw:numa_nodes": 1, "hw:mem_encryption": "true"})), NoValidHost, "hw:mem_encryption"),
    ];
    for (args, class, words) in cases {
        let error = planner.shortfall(&small(&args));
        assert!(error.class == class && error.reason.contains(words), "{args}: {error:?}");
    }
    let typed = guest(
        "a",
        2,
        &[("hw:cpu_policy", " Dedicated"), ("hw:mem_page_size", "1gb"), ("hw:numa_nodes", "1.0")],
    );
    assert_eq!(
        planner.boot_assigned(&typed).numa[0].to_string(),
        "cell 0: vCPUs 0-1, 1024 MB in 1 GB pages, pinned 0:2 1:3"
    );
}

#[test]
fn a_refusal_says_what_is_short() {
    let mut planner = fleet(settings(), &[machine(), json!({})]);
    let reason = |planner: &mut Sandbox, request| planner.shortfall(&request).reason;
    assert_eq!(
        reason(&mut planner, guest("a", 8, &[PINNED])),
        "2 hosts: 1 with too few NUMA cells (the host has 0, and the guest wants 1), \
         1 short of dedicated CPUs (2 cells have 6 free dedicated CPUs, and node 0 wants 8)"
    );
    assert_eq!(
        reason(&mut planner, with_devices("a", "gpu:2")),
        "2 hosts: 2 short of the PCI device gpu (at best 1 free, and the guest wants 2)"
    );
    planner.boot_assigned(&guest("a", 4, &[PINNED, ("pci_passthrough:alias", "vf:1")]));
    let contested = reason(&mut planner, guest("b", 8, &[PINNED, ("hw:numa_nodes", "2")]));
    assert!(
        contested.contains("the one cell with room, 1 cell has 2 free dedicated CPUs, and node 1 wants 4"),
        "{contested}"
    );
    let far = planner.shortfall(&guest("b", 4, &[PINNED, ("pci_passthrough:alias", "gpu:1")]));
    assert!(
        far.reason.contains("gpu near its cells (0 free near") && far.cause == RefusalCause::Devices,
        "{far:?}"
    );
}

#[test]
fn the_first_devices_of_a_fleet_turn_other_guests_away_from_their_host() {
    let plain = |memory_mb| json!({"memory_mb": memory_mb, "instances": []});
    let mut planner = fleet(settings(), &[plain(20480), plain(20000)]);
    let choice =
        |planner: &mut Sandbox| planner.plan(&guest("a", 0, &[]), Purpose::Build, None).picks[0].host.index();
    assert_eq!(choice(&mut planner), 0);
    planner.hear("h1", &patched(plain(20480), &json!({"pci_device_pools": machine()["pci_device_pools"]})));
    assert_eq!(choice(&mut planner), 1);
}

#[test]
fn a_forced_host_must_fit_too() {
    let mut planner = fleet(settings(), &[machine()]);
    let forced = |id, vcpus| Request { force_hosts: vec!["h1".into()], ..guest(id, vcpus, &[PINNED]) };
    assert_eq!(planner.boot_assigned(&forced("a", 6)).pinned_vcpus(), 6);
    assert_eq!(planner.shortfall(&forced("b", 7)).cause, RefusalCause::Cells);
}

#[test]
fn of_two_plans_for_the_same_cpus_pages_or_devices_one_loses() {
    let pages = |id| Request {
        force_hosts: vec!["h1".into()],
        ..guest(id, 1, &[("hw:mem_page_size", "1GB"), ("hw:numa_nodes", "1")])
    };
    let mut short_of_pages = machine();
    short_of_pages["numa_topology"]["cells"][0]["mempages"][1]["used"] = json!(1);
    let rivals = [
        (guest("a", 2, &[PINNED]), guest("b", 2, &[PINNED])),
        (pages("a"), pages("b")),
        (with_devices("a", "gpu:1"), with_devices("b", "gpu:1")),
        (with_devices("a", "port:1"), with_devices("b", "vf:1")),
        (with_devices("a", "vf:1"), with_devices("b", "port:1")),
    ];
    for (first, second) in rivals {
        let mut planner = fleet(settings(), &[short_of_pages.clone()]);
        let plans = [&first, &second].map(|request| planner.plan(request, Purpose::Build, None));
        assert_eq!(planner.commit(&first, &plans[0]), Verdict::Held);
        assert_eq!(planner.commit(&second, &plans[1]), Verdict::Lost, "{:?}", second.flavor);
        planner.ledger.release("a", None);
        assert_eq!(planner.commit(&second, &plans[1]), Verdict::Held);
    }
    assert_eq!(
        fleet(settings(), &[machine()]).shortfall(&with_devices("a", "vf:1, port:1")).cause,
        RefusalCause::Devices
    );
}

#[test]
fn an_assignment_counts_once_and_only_evidence_frees_it() {
    let mut planner = fleet(settings(), &[machine()]);
    planner.boot_assigned(&guest("a", 2, &[PINNED, ("pci_passthrough:alias", "vf:1")]));
    let report = |listed: &[&str], pinned: &[u32], free_functions: u32| {
        let mut report = patched(machine(), &json!({"instances": listed}));
        report["numa_topology"]["cells"][1]["pinned_cpus"] = json!(pinned);
        report["pci_device_pools"][2]["count"] = json!(free_functions);
        report
    };
    let steps = [
        ("an old report", report(&[], &[], 2), (10, 2)),
        ("one that lists the guest, and does not count it", report(&["a"], &[], 2), (10, 2)),
        ("one that counts it", report(&["a"], &[10, 11], 1), (10, 2)),
        ("a guest that zonecast did not place", report(&["a", "x"], &[10, 11, 15], 0), (9, 1)),
        ("that guest's end", report(&["a"], &[10, 11], 1), (10, 2)),
        ("its own end", report(&[], &[], 2), (12, 4)),
    ];
    for (what, report, free) in steps {
        planner.hear("h1", &report);
        assert_eq!(planner.free_cpus_and_devices(0), free, "after {what}");
    }
}

#[test]
fn a_port_and_its_functions_exclude_each_other_whoever_placed_the_guest() {
    for (taken, count, total, other) in [(2, 1, 2, "port:1"), (1, 0, 1, "vf:1")] {
        let mut report = machine();
        let pool = &mut report["pci_device_pools"][taken];
        (pool["count"], pool["total"]) = (json!(count), json!(total));
        assert_eq!(
            fleet(settings(), &[report]).shortfall(&with_devices("a", other)).cause,
            RefusalCause::Devices
        );
    }
}

#[test]
fn a_device_stays_claimed_when_its_tags_change() {
    let mut planner = fleet(settings(), &[machine()]);
    planner.boot_assigned(&with_devices("a", "gpu:1"));
    let mut report = machine();
    report["pci_device_pools"][0]["live_migratable"] = json!("true");
    planner.hear("h1", &report);
    assert_eq!(planner.shortfall(&with_devices("b", "gpu:1")).cause, RefusalCause::Devices);
}

#[test]
fn devices_count_once_in_reports_that_give_no_total() {
    let functions = |free: i64, listed: Value| {
        let mut pool = machine()["pci_device_pools"][2].take();
        pool["count"] = json!(free);
        json!({"instances": listed, "pci_device_pools": Vec::from_iter((free > 0).then_some(pool)), "numa_topology": null})
    };
    let mut planner = fleet(settings(), &[patched(machine(), &functions(2, json!([])))]);
    ["a", "b"].iter().for_each(|id| _ = planner.boot_assigned(&with_devices(id, "vf:1")));
    planner.hear("h1", &patched(machine(), &functions(0, json!(["a", "b"]))));
    planner.hear("h1", &patched(machine(), &functions(1, json!(["a"]))));
    assert_eq!(planner.free_cpus_and_devices(0).1, 1);

    let adopted = json!([{"uuid": "x", "memory_mb": 512, "pci": [machine()["pci_device_pools"][2]]}]);
    let planner = fleet(settings(), &[patched(machine(), &functions(2, adopted))]);
    assert!(planner.ledger.hosts()[0].guests()[0].assignment.is_some());
    assert_eq!(planner.free_cpus_and_devices(0).1, 2);
}

#[test]
fn a_host_that_passes_the_filter_gets_an_assignment_though_novas_order_would_take_too_long() {
    let cell = |id: u32| json!({"id": id, "cpuset": [id], "memory": 4096});
    let pool = |id: u32, product, count| json!({"vendor_id": "10de", "product_id": product, "dev_type": "type-PCI", "numa_node": id, "count": count});
    // Nova tries first the cells with the most devices, and no eight of those have eight of each kind.
    let pools = (0..28).flat_map(|id| match id {
        0..8 => vec![pool(id, "20b5", 1), pool(id, "20b6", 1)],
        _ if id % 2 == 0 => vec![pool(id, "20b5", 1), pool(id, "20b7", 9)],
        _ => vec![pool(id, "20b6", 1), pool(id, "20b7", 9)],
    });
    let report = json!({"vcpus": 28, "numa_topology": {"cells": Value::from_iter((0..28).map(cell))}, "pci_device_pools": Value::from_iter(pools)});
    let alias =
        |name| json!({"name": name, "vendor_id": "10de", "product_id": name, "numa_policy": "required"});
    let mut planner = fleet(json!({"pci": {"alias": [alias("20b5"), alias("20b6")]}}), &[report]);
    let request = guest("a", 8, &[("hw:numa_nodes", "8"), ("pci_passthrough:alias", "20b5:8,20b6:8")]);
    assert!(planner.boot_assigned(&request).numa.iter().all(|node| node.host_cell < 8));
}

#[test]
fn snapshots_dossiers_carryovers_and_the_digest_have_the_assignment() {
    let booted = |vcpus| {
        let mut planner = fleet(settings(), &[machine()]);
        planner.boot_assigned(&guest("a", vcpus, &[PINNED, ("pci_passthrough:alias", "gpu:1")]));
        planner
    };
    let planner = booted(2);
    let (ledger, host) = (&planner.ledger, HostId::from_index(0));
    let (mut heir, mut restored) = (Ledger::default(), Ledger::default());
    let stored =
        |carryover| serde_json::from_str(&json!(Op::Carryover(Box::new(carryover))).to_string()).unwrap();
    ledger.carryovers().for_each(|carryover| _ = heir.apply(&stored(carryover)));
    let dossier = json!(planner.view().host_snapshot(host)).to_string();
    Restorer::default().restore(serde_json::from_str(&dossier).unwrap(), &mut restored).unwrap();
    for copy in [Ledger::load(&ledger.snapshot(Anchor::default())).unwrap(), heir, restored] {
        assert_eq!(copy.host(host).guests()[0].assignment, ledger.host(host).guests()[0].assignment);
        assert_eq!(
            copy.view().host(host).vacancy().as_topology(),
            ledger.view().host(host).vacancy().as_topology()
        );
    }

    let digest = |cell: u32| {
        let (mut planner, request) =
            (fleet(settings(), &[machine()]), guest("a", 1, &[("hw:numa_nodes", "1")]));
        let mut plan = planner.plan(&request, Purpose::Build, None);
        Arc::make_mut(plan.picks[0].assignment.as_mut().unwrap()).numa[0].host_cell = cell;
        assert_eq!(planner.commit(&request, &plan), Verdict::Held);
        planner.ledger.apply(&planner.ledger.next_tick());
        planner.ledger.next_tick()
    };
    assert!(digest(0) == digest(0) && digest(0) != digest(1));
}

#[test]
fn a_topology_that_makes_no_sense_is_refused_by_field_and_the_last_good_one_stays() {
    let mut planner = fleet(settings(), &[machine()]);
    let cases = [
        ("/numa_topology/cells/1/cpuset", json!([0]), "numa_topology.cells[1].cpuset: CPU 0 is in two cells"),
        ("/numa_topology/cells/0/cpuset", json!([0, 2]), "cells[0].pcpuset: CPU 2 is in cpuset too"),
        (
            "/numa_topology/cells/0/cpuset",
            json!([99_999]),
            "cells[0].cpuset: has a CPU whose id is not below 16384",
        ),
        ("/numa_topology/cells/1/pcpuset", json!([8, 9]), "cells[1].pcpuset: is the same as cpuset"),
        ("/numa_topology/cells/1/id", json!(0), "cells[1].id: two cells have the id 0"),
        ("/numa_topology/cells/0/siblings", json!([[2, 3], [3]]), "cells[0].siblings: CPU 3 is listed twice"),
        (
            "/numa_topology/cells/0/mempages/1",
            json!({"size_kb": 2048, "total": 2, "used": 3}),
            "mempages[1].used: is 3, of 2",
        ),
        ("/numa_topology/cells/0/mempages/0/size_kb", json!(0), "mempages[0].size_kb: must be at least 1"),
        (
            "/numa_topology/cells",
            (0..129).map(|id| json!({"id": id, "memory": 1})).collect(),
            "cells: has more than 128",
        ),
        ("/pci_device_pools/1/count", json!(-1), "pci_device_pools[1].count: must be between 0"),
        ("/pci_device_pools/0/dev_type", json!("gpu"), "pci_device_pools[0].dev_type: must be type-PCI,"),
    ];
    for (path, value, words) in cases {
        let mut report = machine();
        *report.pointer_mut(path).unwrap() = value;
        let body =
            json!({"method": "update_service_capabilities", "args": {"host": "h1", "capabilities": report}});
        let error =
            ReportReader::default().fold(body.to_string().as_bytes(), &mut planner.ledger).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(planner.free_cpus_and_devices(0), (12, 4));
    }
}

#[test]
fn novas_objects_are_read_as_the_plain_form_is() {
    let object = |data: Value| json!({"nova_object.name": "Any", "nova_object.data": data});
    let objects = |list: &Value| list.as_array().unwrap().iter().cloned().map(object).collect::<Value>();
    let mut wrapped = machine();
    wrapped["numa_topology"] =
        json!(object(json!({"cells": objects(&machine()["numa_topology"]["cells"])})).to_string());
    wrapped["pci_device_pools"][0]["tags"] =
        json!({"dev_type": wrapped["pci_device_pools"][0]["dev_type"].take()});
    wrapped["pci_device_pools"] = object(json!({"objects": objects(&wrapped["pci_device_pools"])}));
    let planner = fleet(settings(), &[machine(), wrapped]);
    let [plain, wrapped] = [0, 1].map(|at| planner.ledger.hosts()[at].readings.topology.clone().unwrap());
    assert_eq!(plain, wrapped);
}

fn moving(id: &str, journey: Journey, request: Request) -> Request {
    Request { instances: vec![id.into()], journey: Some(Box::new(journey)), ..request }
}

#[test]
fn a_live_migration_gets_an_assignment_of_its_own_with_the_same_size_of_page() {
    let mut small_pages_only = machine();
    for cell in small_pages_only["numa_topology"]["cells"].as_array_mut().unwrap() {
        cell["mempages"][1]["used"] = json!(2);
    }
    let mut planner = fleet(settings(), &[machine()]);
    planner.boot_assigned(&guest("a", 2, &[PINNED, ("hw:mem_page_size", "any")]));
    planner.hear("h1", &patched(machine(), &json!({"instances": ["a"]})));
    planner.hear("h2", &small_pages_only);
    let migration =
        moving("a", Journey { is_live: true, ignores_spec: true, ..Journey::default() }, instances(1, 0));
    let migration = Request { access: crate::model::Access::All, ..migration };
    assert!(planner.shortfall(&migration).reason.contains("short of 1 GB pages"));

    let mut busy = machine();
    busy["numa_topology"]["cells"][0]["pinned_cpus"] = json!([2, 3]);
    planner.hear("h2", &busy);
    let plan = planner.plan(&migration, Purpose::Move, None);
    assert_eq!(plan.picks[0].assignment.as_ref().unwrap().numa[0].pinning, [(0, 4), (1, 5)].into());
}

#[test]
fn a_guest_with_a_device_migrates_only_once_it_is_stopped() {
    let mut planner = fleet(settings(), &[machine()]);
    planner.boot_assigned(&with_devices("a", "gpu:1"));
    planner.hear("h2", &machine());
    let listed = |state| patched(machine(), &json!({"instances": [{"uuid": "a", "state": state}]}));
    let migration = moving("a", Journey { is_live: true, ..Journey::default() }, instances(1, 0));
    planner.hear("h1", &listed("active"));
    assert!(planner.shortfall(&migration).reason.contains("gpu, which is not live_migratable; stop"));
    planner.hear("h1", &listed("stopped"));
    assert_eq!(planner.plan(&migration, Purpose::Move, None).picks[0].host.index(), 1);
}

#[test]
fn a_live_migratable_device_moves_live_only_from_a_host_that_can_do_that() {
    let mut settings = settings();
    settings["pci"]["alias"][0]["live_migratable"] = json!("true");
    let mut machine = machine();
    machine["pci_device_pools"][0]["live_migratable"] = json!("true");
    let mut planner = fleet(settings, &[machine.clone()]);
    planner.boot_assigned(&with_devices("a", "gpu:1"));
    planner.hear("h2", &machine);
    let migration = moving("a", Journey { is_live: true, ..Journey::default() }, instances(1, 0));
    for (is_cold, state, moves) in [(false, "active", true), (true, "active", false), (true, "stopped", true)]
    {
        let report = json!({"moves_devices_cold": is_cold, "instances": [{"uuid": "a", "state": state}]});
        planner.hear("h1", &patched(machine.clone(), &report));
        let refusal = planner.plan(&migration, Purpose::Move, None).shortfall.map(|error| error.reason);
        let words = "a has the PCI device gpu, which its host cannot move with a running guest; stop the instance first";
        assert_eq!(refusal.as_deref(), (!moves).then_some(words));
    }
}

/// As the agent reports it, with 2 GB of ordinary memory beside the four huge pages.
fn machine_with_ordinary_memory_apart() -> Value {
    let memory = json!({"memory_mb": 2048, "ram_allocation_ratio": 1, "memory_excludes_huge_pages": true});
    patched(machine(), &patched(memory, &json!({"cpu_allocation_ratio": 16})))
}

#[test]
fn ordinary_memory_and_huge_pages_each_fill_exactly_in_either_order() {
    let paged =
        |id: &str, size: Option<&str>| guest(id, 1, size.map(|it| ("hw:mem_page_size", it)).as_slice());
    let orders: [&[(Option<&str>, usize)]; 4] = [
        &[(None, 2), (Some("1GB"), 4), (Some("any"), 0)],
        &[(Some("1GB"), 4), (None, 2), (Some("small"), 0)],
        &[(None, 2), (Some("any"), 4)],
        &[(Some("any"), 6), (None, 0)],
    ];
    for order in orders {
        let mut planner = fleet(settings(), &[machine_with_ordinary_memory_apart()]);
        let mut ids = Vec::new();
        for &(size, count) in order {
            assert_eq!(planner.headroom(&paged("x", size)).unwrap().fit, count as i64, "{order:?}");
            // A rival has planned before any of them was claimed.
            let rival = paged("rival", size);
            let stale = planner.plan(&rival, Purpose::Build, None);
            for _ in 0..count {
                ids.push(format!("vm{}", ids.len()));
                let request = paged(&ids[ids.len() - 1], size);
                let plan = planner.plan(&request, Purpose::Build, None);
                assert_eq!(
                    (plan.picks.len(), planner.commit(&request, &plan)),
                    (1, Verdict::Held),
                    "{order:?}"
                );
            }
            assert!(count == 0 || planner.commit(&rival, &stale) == Verdict::Lost, "{order:?}");
            assert_eq!(planner.shortfall(&rival).class, ErrorClass::NoValidHost);
            planner.hear("h1", &patched(machine_with_ordinary_memory_apart(), &json!({"instances": ids})));
        }
    }
}

#[test]
fn shared_guests_with_nodes_do_not_overbook_the_ordinary_pages_of_a_cell() {
    let mut machine = patched(machine_with_ordinary_memory_apart(), &json!({"memory_mb": 1 << 20}));
    for (is_apart, fit) in [(true, 16), (false, 20)] {
        machine["memory_excludes_huge_pages"] = json!(is_apart);
        let mut planner = fleet(settings(), &[machine.clone()]);
        assert_eq!(planner.headroom(&guest("a", 1, &[("hw:numa_nodes", "1")])).unwrap().fit, fit);
    }
}

#[test]
fn an_adopted_guest_moves_with_what_its_host_lists() {
    let node = json!({"host_cell": 1, "vcpus": [0, 1], "memory_mb": 1024, "pinning": {"0": 10, "1": 11}});
    let listed = json!({"instances": [{"uuid": "a", "memory_mb": 1024, "vcpus": 2, "numa": [node]}]});
    let mut planner =
        fleet(settings(), &[patched(machine(), &listed), json!({"memory_mb": 1 << 20}), machine()]);
    assert_eq!(planner.free_cpus_and_devices(0), (10, 4));
    let plan = planner.plan(
        &moving("a", Journey { is_live: true, ..Journey::default() }, instances(1, 0)),
        Purpose::Move,
        None,
    );
    assert_eq!(
        (plan.picks[0].host.index(), plan.picks[0].assignment.as_ref().unwrap().pinned_vcpus()),
        (2, 2)
    );
}

#[test]
fn capacity_losses_and_leases_heed_cells() {
    let mut planner = fleet(settings(), &[machine(), machine()]);
    let headroom = planner.headroom(&guest("a", 4, &[PINNED])).unwrap();
    assert_eq!((headroom.fit, &*headroom.stops[0].cause), (4, "short of dedicated CPUs"));
    for id in ["a", "b", "c"] {
        planner.boot_assigned(&guest(id, 4, &[PINNED]));
    }
    let fuller = (0..2).map(HostId::from_index).find(|&host| planner.ledger.host(host).guests().len() == 2);
    assert_eq!(planner.try_loss(&[fuller.unwrap()]).stranded, 1);
    let error = planner.view().accept_lease(&with_devices("d", "gpu:1")).unwrap_err();
    assert!(error.reason.starts_with("a lease cannot book NUMA nodes"), "{error:?}");
}

#[test]
fn an_eviction_takes_the_spot_instance_that_has_the_device_or_the_cpus() {
    let mut planner = fleet(settings(), &[machine()]);
    let spot = [
        with_devices("gpu", "gpu:1"),
        guest("pinned", 6, &[PINNED]),
        guest("too", 6, &[PINNED]),
        guest("plain", 1, &[]),
    ];
    spot.into_iter().for_each(|request| planner.put("h1", Request { is_preemptible: true, ..request }));
    assert_eq!(planner.evict_for(&with_devices("a", "gpu:1")), ["gpu"]);
    assert_eq!(planner.evict_for(&guest("b", 4, &[PINNED])), ["too"]);
    assert_eq!(planner.evict_for(&guest("c", 2, &[PINNED])), [""; 0]);
    assert_eq!(planner.evict_for(&guest("d", 2, &[PINNED])), ["pinned"]);
    assert!(planner.plan_as_worker(&with_devices("e", "gpu:1"), Purpose::Build).picks.is_empty());
    ["gpu", "too", "pinned"].into_iter().for_each(|id| assert!(planner.ledger.release(id, None)));
    assert_eq!(planner.free_cpus_and_devices(0).0, 4);
}
