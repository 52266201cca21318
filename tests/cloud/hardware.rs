//! Dedicated CPUs and GPUs on a real broker.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{Message, Zone, boot, report};

const HOSTS: u32 = 12;

const SETTINGS: &str = "use_json = true
[filter_scheduler]
weight_classes = ['RAMWeigher']
ram_weight_multiplier = -1.0
[pci]
alias = [{ name = 'gpu', vendor_id = '10de', product_id = '20b5', numa_policy = 'required' }]";

/// Each of its two cells has eight dedicated CPUs and two GPUs.
fn machine(number: u32) -> Message {
    let cell = |id: u32| json!({"id": id, "cpuset": [], "pcpuset": Vec::from_iter(id * 8..id * 8 + 8), "memory": 1 << 16});
    let gpu = |at: u32| json!({"vendor_id": "10de", "product_id": "20b5", "address": format!("0000:0{at}:00.0"), "numa_node": at / 2, "count": 1});
    report(&format!("host-{number}"), 64)
        .capability("numa_topology", json!({"cells": [cell(0), cell(1)]}))
        .capability("pci_device_pools", (0..4).map(gpu).collect::<Value>())
}

fn pinned(id: &str) -> Message {
    let extra_specs = json!({"hw:cpu_policy": "dedicated", "pci_passthrough:alias": "gpu:1"});
    boot(&[id]).flavor("vcpus", 4).flavor("extra_specs", extra_specs)
}

#[test]
fn four_workers_that_race_for_the_last_dedicated_cpus_and_gpus_fill_the_fleet_exactly() {
    let zone = Zone::with_settings(SETTINGS);
    let mut workers = zone.workers(4);
    zone.report((0..HOSTS).map(machine));
    let requests: Vec<_> = (0..HOSTS * 4 + 20).map(|n| pinned(&format!("vm-{n}"))).collect();

    let tally = zone.burst(&requests);

    let (mut cpus, mut gpus) = (BTreeSet::new(), BTreeSet::new());
    for cast in &tally.casts {
        let assignment = &cast.body["zonecast_assignment"];
        let (node, gpu) = (&assignment["numa"][0], &assignment["pci"][0]);
        assert_eq!(node["host_cell"], gpu["numa_node"]);
        assert!(gpus.insert((&cast.host, gpu["address"].to_string())), "{assignment}");
        for cpu in node["pinning"].as_object().unwrap().values() {
            assert!(cpus.insert((&cast.host, cpu.as_u64())), "{assignment}");
        }
    }
    assert_eq!((cpus.len() as u32, gpus.len() as u32, tally.refusals()), (HOSTS * 16, HOSTS * 4, 20));
    let shown = zone.says(0, "host show host-0");
    assert!(shown.contains("8-15 (0 of 8 free)") && shown.contains("0000:03:00.0"), "{shown}");
    let shown = zone.says(0, &format!("show {}", tally.casts[0].instance()));
    assert!(shown.contains(", pinned 0:") && shown.contains("1 of 10de:20b5 at"), "{shown}");
    workers.iter_mut().for_each(|worker| worker.terminate());
    let racers = workers.iter().filter(|worker| worker.final_count("claims") > 0).count();
    assert!(racers >= 2, "one worker did it all, so nothing raced");
}
