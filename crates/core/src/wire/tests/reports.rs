use std::sync::Arc;

use super::*;
use crate::model::{Gauge, NodeReport, Report, Unit, UnitOverride};
use crate::wire::limits::MAX_DEPTH;
use crate::wire::report::{BadReport, Heard, ReportReader};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

pub fn report(capabilities: Value) -> Value {
    let args = json!({"service_name": "compute", "host": "h1", "capabilities": capabilities});
    json!({"method": "update_service_capabilities", "args": args})
}

fn read(body: &Value, units: &[UnitOverride]) -> Result<Report, BadReport> {
    ReportReader::default().read(body.to_string().as_bytes(), units, None).map(whole)
}

fn whole(heard: Heard) -> Report {
    let Heard::Report(report) = heard else { panic!("{heard:?} is no report") };
    report
}

fn node(capabilities: Value) -> NodeReport {
    read(&report(capabilities), &[]).unwrap().nodes.remove(0)
}

fn node_with(key: &str, value: Value) -> NodeReport {
    node(json!({"memory_mb": 1, key: value}))
}

fn pair(gauge: Option<Gauge>) -> Option<(i64, i64)> {
    gauge.map(|gauge| (gauge.total, gauge.used))
}

#[test]
fn every_drivers_units_become_mib_and_gib() {
    let old = |memory: i64, disk: i64, more: &[(&str, Value)]| {
        let figures = json!({
            "host_memory_total": 64 * memory, "host_memory_free": 48 * memory,
            "disk_total": 100 * disk, "disk_used": 25 * disk, "disk_available": 70 * disk,
        });
        changed(figures, more)
    };
    let cases = [
        ("Xen", old(MIB, GIB, &[("host_uuid", json!("u"))])),
        ("libvirt", old(1, 1, &[("hypervisor_type", json!("QEMU"))])),
        ("Hyper-V", old(1, 1, &[("host_memory_overhead", json!(1))])),
        ("VMware", old(1, 1024, &[("hypervisor_type", json!("VMware ESXi"))])),
        ("PowerVM", old(1, 1024, &[("hypervisor_type", json!("powervm"))])),
        ("used", json!({"memory_mb": "64", "memory_mb_used": 16.0, "local_gb": 100, "local_gb_used": 30})),
        ("free", json!({"memory_mb": 64, "free_ram_mb": 48, "local_gb": 100, "free_disk_gb": 70})),
    ];
    for (name, capabilities) in cases {
        let readings = node(capabilities).readings;
        let read = (pair(readings.memory_mb), pair(readings.disk_gb), readings.vcpus);
        assert_eq!(read, (Some((64, 16)), Some((100, 30)), None), "{name}");
    }
}

#[test]
fn size_tells_bytes_unless_the_operator_knows_better() {
    let total = |figure: i64, units: &[UnitOverride]| {
        read(&report(json!({"host_memory_total": figure})), units).unwrap().nodes[0]
            .readings
            .memory_mb
            .unwrap()
            .total
    };
    let bytes_on = |host: &str| UnitOverride {
        hosts: vec![host.into()],
        memory: Some(Unit::Bytes),
        ..UnitOverride::default()
    };
    assert_eq!(total(128 * MIB, &[]), 128);
    assert_eq!(total(128 * MIB - 1, &[]), 128 * MIB - 1);
    assert_eq!(total(64 * MIB, &[bytes_on("h1")]), 64);
    assert_eq!(total(64 * MIB, &[bytes_on("h2")]), 64 * MIB);
}

#[test]
fn free_memory_alone_will_do() {
    for (key, free, total, used) in
        [("free_ram_mb", 9, 9, 0), ("host_memory_free", 9, 9, 0), ("free_ram_mb", -9, 0, 9)]
    {
        let expected = Gauge { total, used, free_only: true, ..Gauge::default() };
        assert_eq!(node(json!({key: free})).readings.memory_mb, Some(expected));
    }
}

#[test]
fn other_topics_need_no_memory() {
    let disk = |capabilities| {
        let body = changed(report(capabilities), &[("args.service_name", json!("volume"))]);
        pair(read(&body, &[]).unwrap().nodes[0].readings.disk_gb)
    };
    assert_eq!(disk(json!({"total_capacity_gb": 100.5, "free_capacity_gb": 40.9})), Some((100, 60)));
    assert_eq!(disk(json!({"total_capacity_gb": "infinite", "free_capacity_gb": "infinite"})), None);
    assert_eq!(disk(json!(null)), None);
}

#[test]
fn a_list_has_one_entry_for_each_node() {
    let entry = |name| json!({"memory_mb": 1, "hypervisor_hostname": name});
    let body = changed(report(json!([entry("a"), entry("b")])), &[("version", json!("2.4"))]);
    let nodes = read(&enveloped(&body), &[]).unwrap().nodes;
    let seen: Vec<_> = nodes.iter().map(|node| (node.node.as_deref(), node.profile.accepts_node)).collect();
    assert_eq!(seen, [(Some("a"), true), (Some("b"), true)]);
    assert!(!node(entry("a")).profile.accepts_node);
}

#[test]
fn fields_are_read_in_each_of_their_forms() {
    for version in [json!(5_001_000), json!("5001000"), json!("5.1"), json!(5.1), json!("5.1.0-build7")] {
        assert_eq!(node_with("hypervisor_version", version).profile.platform.hypervisor_version, 5_001_000);
    }
    for cpu_info in [json!({"arch": "x"}), json!(r#"{"arch": "x"}"#)] {
        assert_eq!(node_with("cpu_info", cpu_info).profile.platform.cpu_info, json!({"arch": "x"}));
    }
    for metrics in [json!({"load": 2}), json!(r#"[{"name": "load", "value": 2}, {"name": "other"}]"#)] {
        assert_eq!(json!(node_with("metrics", metrics).readings.metrics), json!({"load": 2.0}));
    }
    assert!(node_with("enabled", json!("False")).profile.disabled);
    assert!(!node_with("enabled", json!(true)).profile.disabled);
    assert_eq!(node_with("current_workload", json!(3)).readings.num_io_ops, 3);
    assert_eq!(node_with("stats", json!({"io_workload": "3"})).readings.num_io_ops, 0);
    let resources = json!({"A": 2, "B": {"total": 4, "used": 1, "allocation_ratio": 2}});
    assert_eq!(
        json!(node_with("resources", resources).readings.custom),
        json!({"A": {"total": 2, "used": 0}, "B": {"total": 4, "used": 1, "ratio": 2.0}})
    );
}

#[test]
fn sequences_keep_their_order_whatever_their_form() {
    let rising = [
        "0",
        "0.5",
        "\"7\"",
        "1800000000",
        "1800000000.25",
        "1800000001",
        "1800000000000",
        "1800000000000000000",
        "1800000000000000001",
    ];
    let read = rising.map(|text| node_with("sequence", decode(text.as_bytes())).sequence.unwrap());
    assert!(read.is_sorted_by(|a, b| a < b), "{read:?}");
}

#[test]
fn instances_are_sorted_and_keep_their_details() {
    assert_eq!(node_with("instances", json!(null)).instances, None);
    assert_eq!(node_with("instances", json!([])).instances, Some(vec![]));
    let detailed =
        json!({"uuid": "b", "memory_mb": 5, "root_gb": 1, "ephemeral_gb": 2, "swap": 1, "group": "g"});
    let listed =
        node_with("instances", json!(["b", detailed, {"uuid": "a", "state": "up"}])).instances.unwrap();
    let seen: Vec<_> = listed.iter().map(|guest| json!([guest.id, guest.spec])).collect();
    let spec = json!({"size": {"memory_mb": 5, "vcpus": 0, "disk_gb": 3, "swap_gb": 1}, "group": "g"});
    assert_eq!(seen, [json!(["a", null]), json!(["b", spec])]);
}

#[test]
fn usage_leaves_the_profile_alone_and_like_hosts_share_a_platform() {
    let mut reader = ReportReader::default();
    let mut profile = |used: i64, vendor: &str| {
        let body = report(json!({
            "memory_mb": 9, "memory_mb_used": used, "free_ram_mb": 9 - used, "running_vms": used,
            "sequence": used, "instances": [used], "cpu_info": {"vendor": vendor}, "rack": 4,
        }));
        whole(reader.read(body.to_string().as_bytes(), &[], None).unwrap()).nodes.remove(0).profile
    };
    let (before, after, unlike) = (profile(1, "a"), profile(2, "a"), profile(1, "b"));
    assert_eq!(before, after);
    assert_eq!(json!(before.other), json!({"rack": 4}));
    assert!(Arc::ptr_eq(&before.platform, &after.platform));
    assert_eq!(unlike.platform.cpu_info["vendor"], "b");
}

#[test]
fn a_bad_report_names_its_host_and_field() {
    let deep_text = json!(json!({"a": nested(MAX_DEPTH)}).to_string());
    let cases = [
        ("args.capabilities.memory_mb", json!(null)),
        ("args.capabilities.memory_mb", json!(-1)),
        ("args.capabilities.vcpus", json!(SECRET)),
        ("args.capabilities.ram_allocation_ratio", json!("inf")),
        ("args.capabilities.ram_allocation_ratio", json!(-1)),
        ("args.capabilities.disk_total", json!(1e30)),
        ("args.capabilities.sequence", json!(-1)),
        ("args.capabilities.instances", json!(["a", {"id": "b"}])),
        ("args.capabilities.instances", json!(["a", null])),
        ("args.capabilities.resources.VGPU", json!({"used": 1})),
        ("args.capabilities.traits", json!(SECRET)),
        ("args.capabilities.cpu_info", deep_text),
        ("args.capabilities", json!(null)),
        ("args.capabilities", json!(SECRET)),
        ("args.capabilities", json!([{"memory_mb": 1}, {"memory_mb": 1}])),
        ("args.service_name", json!("t".repeat(55))),
        ("method", json!("update_aggregates")),
        ("version", json!("4.0")),
    ];
    for (field, value) in cases {
        let body = changed(report(json!({"memory_mb": 1})), &[(field, value)]);
        for body in [enveloped(&body), body] {
            let cause = read(&body, &[]).unwrap_err().to_string();
            assert!(
                cause.starts_with(&format!("host h1: {field}")) && !cause.contains(SECRET),
                "{field}: {cause}"
            );
        }
    }
}
