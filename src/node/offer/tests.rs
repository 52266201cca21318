use serde_json::{Value, from_value, json};

use super::*;
use crate::model::Resources;

fn offer(shared: &str, dedicated: &str, nova: Value, device_spec: Value) -> Result<Offer, BadHardwareOption> {
    let list = |text: &str| (!text.is_empty()).then(|| CpuList(CpuSet::parse(text).unwrap()));
    let compute = ComputeSettings { cpu_shared_set: list(shared), cpu_dedicated_set: list(dedicated) };
    Offer::new(
        &compute,
        &PciSettings { device_spec: from_value(device_spec).unwrap() },
        &from_value(nova).unwrap(),
    )
}

/// Cell 0 has 3 GB in ordinary pages and 1 GB in huge ones, and cell 1 has 1 GB.
fn survey() -> Survey {
    let device = |address, product_id, dev_type, parent_address: Option<&str>, tags| {
        json!({"address": address, "vendor_id": "8086", "product_id": product_id, "dev_type": dev_type,
               "parent_address": parent_address, "tags": tags})
    };
    let survey = json!({
        "cells": [
            {"id": 0, "cpuset": [0, 1, 4, 5], "siblings": [[0, 4], [1, 5]], "memory": 4096,
             "mempages": [{"size_kb": 4, "total": 786_432}, {"size_kb": 2048, "total": 512}]},
            {"id": 1, "cpuset": [2, 3, 6, 7], "siblings": [[2, 6], [3, 7]], "memory": 1024,
             "mempages": [{"size_kb": 4, "total": 262_144}]},
        ],
        "pci_devices": [
            device("0000:00:1f.2", "2922", "type-PCI", None, json!({})),
            device("0000:3b:00.0", "1572", "type-PF", None, json!({"devname": "eth0,eth1"})),
            device("0000:3b:02.0", "154c", "type-VF", Some("0000:3b:00.0"), json!({"devname": "eth0v0"})),
            device("0000:3b:02.1", "154c", "type-VF", Some("0000:3b:00.0"), json!({})),
        ],
    });
    from_value(survey).unwrap()
}

fn offered(offer: Result<Offer, BadHardwareOption>, mut survey: Survey) -> Result<Survey, String> {
    offer.and_then(|offer| offer.apply(&mut survey)).map(|()| survey).map_err(|bad| bad.to_string())
}

#[test]
fn the_two_sets_divide_each_cell() {
    let cases = [
        ("", "", Ok("{0-1,4-5} {} [[0, 4], [1, 5]]; {2-3,6-7} {} [[2, 6], [3, 7]]")),
        ("0,4", "1-3,6", Ok("{0,4} {1} [[0, 4], [1]]; {} {2-3,6} [[2, 6], [3]]")),
        ("1-2", "", Ok("{1} {} [[1]]; {2} {} [[2]]")),
        ("", "7", Ok("{} {} []; {} {7} [[7]]")),
        ("0-3", "2-7", Err("compute.cpu_dedicated_set: has 2-3, which cpu_shared_set has too")),
        ("6-9", "", Err("compute.cpu_shared_set: has 8-9, but the host's CPUs are 0-7")),
        ("0", "12", Err("compute.cpu_dedicated_set: has 12, but the host's CPUs are 0-7")),
    ];
    for (shared, dedicated, expected) in cases {
        let show = |cell: &Cell| format!("{:?} {:?} {:?}", cell.cpuset, cell.pcpuset, cell.siblings);
        let survey = offered(offer(shared, dedicated, json!({}), Value::Null), survey());
        let shown = survey.map(|survey| Vec::from_iter(survey.cells.iter().map(show)).join("; "));
        assert_eq!(shown.as_deref().map_err(String::as_str), expected);
    }
}

#[test]
fn a_drivers_own_division_stands_unless_the_options_give_one() {
    let mut divided = survey();
    divided.cells[0].pcpuset = std::mem::take(&mut divided.cells[0].cpuset);
    for (dedicated, expected) in [("", ["0-1,4-5", ""]), ("1-2", ["1", "2"])] {
        let cells = offered(offer("", dedicated, json!({}), Value::Null), divided.clone()).unwrap().cells;
        assert_eq!(Vec::from_iter(cells.iter().map(|cell| cell.pcpuset.to_string())), expected);
    }
}

#[test]
fn what_the_host_keeps_comes_out_of_its_cells() {
    let keeping = |pages: &str| offer("", "", json!({"reserved_huge_pages": pages}), Value::Null);
    let memory = |survey: &Survey| {
        let reserved = |cell: &Cell| Vec::from_iter(cell.pages.iter().map(|pages| pages.reserved));
        Vec::from_iter(survey.cells.iter().map(|cell| (cell.memory_mb, reserved(cell))))
    };
    let of_machine = offered(keeping("node:0,size:2MB,count:64"), survey()).unwrap();
    assert_eq!(memory(&of_machine), [(4096 - 384 - 128, vec![384 * 256, 64]), (1024 - 128, vec![128 * 256])]);

    let capacity = Some(Resources { memory_mb: 5120, ..Resources::default() });
    let own = offered(keeping("node:0,size:2048,count:64"), Survey { capacity, ..survey() }).unwrap();
    assert_eq!(memory(&own), [(4096 - 128, vec![0, 64]), (1024, vec![0])]);
    assert_eq!(own.capacity.unwrap().memory_mb, 5120 - 128);

    for (pages, expected) in [
        ("node:0,size:2MB,count:513", "keeps 513 pages of 2 MB in cell 0, which has 512"),
        ("node:1,size:1GB,count:1", "keeps 1 pages of 1 GB in cell 1, which has 0"),
        ("node:2,size:2MB,count:1", "keeps 1 pages of 2 MB in cell 2, which the host lacks"),
    ] {
        assert_eq!(
            offered(keeping(pages), survey()),
            Err(format!("DEFAULT.reserved_huge_pages: {expected}"))
        );
    }
}

#[test]
fn a_device_spec_selects_as_novas_does() {
    let all = "00:1f.2 3b:00.0 3b:02.0 3b:02.1";
    let cases = [
        (Value::Null, all),
        (json!({"vendor_id": "8086", "product_id": "*"}), all),
        (json!({"vendor_id": "10de"}), ""),
        (json!({"Product_ID": "154C"}), "3b:02.0 3b:02.1"),
        (json!({"address": "*:3B:02.*"}), "3b:02.0 3b:02.1"),
        (json!({"address": ":2.1"}), "3b:02.1"),
        (json!([{"address": "1f"}, {"address": ".1"}]), "00:1f.2 3b:02.1"),
        (json!({"address": {"bus": "3", "slot": "0[1-9]", "function": "[0]"}}), "3b:02.0"),
        // A port stands for its functions only if it is named in full.
        (json!({"address": "0000:3b:00.0"}), "3b:00.0 3b:02.0 3b:02.1"),
        (json!({"address": "0000:3b:00.0", "product_id": 1572}), "3b:00.0"),
        (json!({"address": "3b:00.0"}), "3b:00.0"),
        (json!({"devname": "eth1"}), "3b:00.0 3b:02.0 3b:02.1"),
        (json!({"devname": "eth0v0"}), "3b:02.0"),
        (json!({"devname": "eth"}), ""),
    ];
    for (spec, expected) in cases {
        let devices = offered(offer("", "", json!({}), spec.clone()), survey()).unwrap().pci_devices;
        assert_eq!(
            Vec::from_iter(devices.iter().map(|device| &device.address[5..])).join(" "),
            expected,
            "{spec}"
        );
        assert!(devices.iter().all(|device| device.tags.is_empty()), "{spec}");
    }
}

#[test]
fn a_device_has_the_tags_of_the_first_entry_that_selects_it() {
    let spec = json!([
        {"devname": "eth0v0", "physical_network": "Net1", "live_migratable": "Yes", "resource_class": "NIC"},
        {"product_id": "154c", "physical_network": null, "managed": false},
    ]);
    let devices = offered(offer("", "", json!({}), spec), survey()).unwrap().pci_devices;
    assert_eq!(
        json!(Vec::from_iter(devices.iter().map(|device| &device.tags))),
        json!([{"physical_network": "Net1", "live_migratable": "true"}, {"managed": "false"}])
    );
}
