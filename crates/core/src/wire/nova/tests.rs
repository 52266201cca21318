use std::time::Duration;

use serde_json::{Value, json};

use super::object::DATA;
use super::testing::{SERVER, call, object, read, select};
use super::*;
use crate::ledger::{Ledger, MirrorOp, MirroredNode, NodeUpdates, Op};
use crate::model::hardware::{DeviceKind, DeviceType, Lack, PageSize};
use crate::model::{GroupPolicy, Mirrored};
use crate::nova::{Allocation, Node, Phase};

fn moving() -> Value {
    let cell = object(
        json!({"uuid": "c1", "transport_url": "rabbit://a:hunter2@b/", "database_connection": "hunter2"}),
    );
    json!({"requested_destination": object(json!({"host": "h", "cell": cell, "aggregates": ["a,b"]}))})
}

#[test]
fn a_call_keeps_its_caller_and_none_of_its_secrets() {
    let body = envelope::wrap(&select(&moving()).to_string());
    let message = read_message(&body).unwrap();
    assert_eq!(message.caller.as_ref().unwrap().heartbeat_every(), Some(Duration::from_secs(30)));
    let destination = call(&moving()).destination;
    assert_eq!((destination.cell.as_deref(), destination.aggregates[0].len()), (Some("c1"), 2));

    let notification = Notification::of(Phase::Start, &body).unwrap();
    let [legacy, versioned] =
        [false, true].map(|is_versioned| notification.message(is_versioned, "s1", "now", 1));
    assert_eq!(legacy["payload"]["request_spec"]["instance_properties"]["uuid"], SERVER);
    assert_eq!(versioned["payload"][DATA]["requested_destination"][DATA]["cell"][DATA]["uuid"], "c1");
    assert!(!format!("{message:?}{legacy}{versioned}").contains("hunter2"));
}

#[test]
fn a_call_without_a_timeout_gets_its_result_in_the_message_that_ends_it() {
    let mut call = select(&json!({}));
    assert!(call.as_object_mut().unwrap().remove("_timeout").is_some());
    let caller = read_message(&envelope::wrap(&call.to_string())).unwrap().caller.unwrap();
    assert_eq!(caller.success(&[1], 0).len(), 1);
}

#[test]
fn a_bad_call_names_its_field_and_its_caller_is_told() {
    let mut old = select(&json!({}));
    old["version"] = "2.0".into();
    let mut twice = select(&json!({}));
    twice["args"]["instance_uuids"] = json!([SERVER, SERVER]);
    let mut path = select(&json!({}));
    path["args"]["instance_uuids"] = json!(["../resource_providers"]);
    let cell = json!({"cells": [object(json!({"cpuset": [4_000_000_000_u32]}))]});
    for (message, field) in [
        (old, "version"),
        (twice, "args.instance_uuids"),
        (path, "args.instance_uuids"),
        (select(&json!({"flavor": null})), "args.spec_obj.flavor"),
        (select(&json!({"flavor": object(json!({"vcpus": "hunter2"}))})), "vcpus"),
        (select(&json!({"numa_topology": object(cell)})), "numa_topology"),
        (
            select(&json!({"instance_group": object(json!({"uuid": "g", "policy": "odd"}))})),
            "instance_group.policy",
        ),
    ] {
        let unreadable = read_message(&envelope::wrap(&message.to_string())).unwrap_err();
        assert!(
            unreadable.cause.contains(field) && !unreadable.cause.contains("hunter2"),
            "{}",
            unreadable.cause
        );
        assert!(unreadable.caller.is_some());
    }
}

#[test]
fn casts_and_pings_are_read() {
    let cast = |method: &str, args: Value| read(&json!({"method": method, "version": "4.2", "args": args}));
    assert_eq!(cast("delete_aggregate", json!({"aggregate": {}})), Ok(NovaMessage::AggregatesChanged));
    assert_eq!(
        cast("delete_instance_info", json!({"instance_uuid": "i"})),
        Ok(NovaMessage::Deleted { instance: "i".into() })
    );
    let synced = cast("sync_instance_info", json!({"host_name": "h", "instance_uuids": []}));
    assert_eq!(synced, Ok(NovaMessage::HostChanged { host: "h".into(), all: Some(Vec::new()) }));
    assert!(cast("run_instance", json!({})).unwrap_err().contains("unknown"));
    let ping = json!({"method": "ping", "namespace": "baseapi", "version": "1.0", "args": {"arg": 7}});
    assert_eq!(read(&ping), Ok(NovaMessage::Ping(7.into())));
}

#[test]
fn a_group_a_guests_cells_and_a_ports_device_are_novas() {
    let group = json!({"uuid": "g", "policies": ["anti-affinity"], "_rules": {"max_server_per_host": "2"}, "hosts": ["h"]});
    let port = json!({"count": 1, "spec": [{"physical_network": "Net1", "remote_managed": "False"}]});
    let cell = json!({"cpuset": [0, 1], "memory": 512, "pagesize": -2, "cpu_policy": "dedicated"});
    let call = call(&json!({
        "instance_group": object(group),
        "pci_requests": object(json!({"requests": [object(port)]})),
        "numa_topology": object(json!({"cells": [object(cell)]})),
    }));
    assert_eq!(
        call.request.group.unwrap().policy,
        Some(GroupPolicy::AntiAffinity { max_server_per_host: 2 })
    );
    let needs = call.request.needs.unwrap();
    assert_eq!((needs.pinned_vcpus(), needs.nodes[0].page_size), (2, Some(PageSize::Large)));
    let accepts = |dev_type, tags: &[(&str, &str)]| {
        let tags = tags.iter().map(|&(tag, value)| (tag.into(), value.into())).collect();
        needs.devices[0].accepts(&DeviceKind {
            vendor_id: "8086".into(),
            dev_type: Some(dev_type),
            tags,
            ..DeviceKind::default()
        })
    };
    assert!(accepts(DeviceType::Virtual, &[("physical_network", "net1")]));
    assert!(!accepts(DeviceType::Virtual, &[("physical_network", "net2")]));
    assert!(!accepts(DeviceType::Virtual, &[("physical_network", "net1"), ("remote_managed", "true")]));
    assert!(!accepts(DeviceType::Physical, &[("physical_network", "net1")]));
}

/// A node of two cells, the second of which serves `net1`.
fn node(pinned: &[u32], last_seen_up: &str) -> Node {
    let cell = |id: u32, physnets: &[&str]| {
        let own: Vec<_> = pinned.iter().filter(|&&cpu| cpu / 2 == id || cpu > 3).collect();
        let networks = object(json!({"physnets": physnets, "tunneled": false}));
        object(
            json!({"id": id, "memory": 4096, "cpuset": [], "pcpuset": [id * 2, id * 2 + 1], "pinned_cpus": own, "network_metadata": networks}),
        )
    };
    let pool = object(
        json!({"vendor_id": "1af4", "product_id": "10f0", "count": 2, "tags": {"dev_type": "type-PCI"}}),
    );
    let row = json!({
        "id": 1, "uuid": "n1", "host": "h", "hypervisor_hostname": "h.test", "memory_mb": 8192, "memory_mb_used": 512,
        "vcpus": 0, "stats": {"io_workload": "3", "num_instances": "2"}, "cpu_info": "{\"arch\": \"x86_64\"}",
        "numa_topology": object(json!({"cells": [cell(0, &[]), cell(1, &["net1"])]})).to_string(),
        "pci_device_pools": object(json!({"objects": [pool]})),
        "supported_hv_specs": [object(json!({"arch": "x86_64", "hv_type": "kvm", "vm_mode": "hvm"}))],
    });
    let service = ServiceRow {
        host: "h".into(),
        version: 74,
        last_seen_up: Some(last_seen_up.into()),
        ..ServiceRow::default()
    };
    let now = "2026-01-01T00:01:00Z".parse().unwrap();
    NodeReader::new("c1".into(), 60)
        .read(&serde_json::from_value(row).unwrap(), &service, now, Arc::default())
        .unwrap()
}

#[test]
fn rows_make_a_node_even_if_its_cells_make_no_sense() {
    let Node { name, profile, readings, is_silent, .. } = node(&[], "2026-01-01T00:00:00Z");
    assert_eq!((&*name, is_silent, readings.num_io_ops, readings.running_vms), ("h.test", false, 3, 2));
    assert_eq!(
        (profile.platform.cpu_info["arch"].as_str(), profile.platform.supported_instances.len()),
        (Some("x86_64"), 1)
    );
    assert_eq!(readings.topology.unwrap().pools()[0].count, 2);
    assert!(node(&[], "2025-12-31T23:59:59Z").is_silent && node(&[], "2026-01-01T00:02:01Z").is_silent);
    let odd = node(&[9], "2026-01-01T00:00:00Z").readings;
    assert_eq!((odd.topology, odd.memory_mb.unwrap().used), (None, 512));
}

#[test]
fn a_guest_goes_to_the_cell_that_serves_its_network() {
    let assign = |pinned: &[u32], physnet: &str| {
        let Node { host, name, profile, readings, .. } = node(pinned, "2026-01-01T00:00:00Z");
        let platforms = vec![profile.platform.clone()];
        let nodes = vec![MirroredNode { host, node: name, profile, readings, ..MirroredNode::default() }];
        let mut ledger = Ledger::default();
        ledger.apply(&Op::Mirror(Box::new(MirrorOp::Nodes(NodeUpdates {
            platforms,
            nodes,
            ..NodeUpdates::default()
        }))));
        let cell = object(json!({"pcpuset": [0, 1], "memory": 512, "cpu_policy": "dedicated"}));
        let spec = json!({"numa_topology": object(json!({"cells": [cell]})), "network_metadata": object(json!({"physnets": [physnet]}))});
        let (needs, vacancy) = (
            call(&spec).request.needs.unwrap(),
            ledger.view().host(ledger.node("h", "h.test").unwrap()).vacancy(),
        );
        let assigned = vacancy.assign(&needs, false);
        assert_eq!(vacancy.has_cells(&needs).is_ok(), assigned.is_ok());
        assigned.map(|it| it.numa[0].host_cell).map_err(|misfit| misfit.lack)
    };
    assert_eq!(
        [assign(&[], "net1"), assign(&[2], "net1"), assign(&[2], "other")],
        [Ok(1), Err(Lack::Networks), Ok(0)]
    );
}

#[test]
fn a_selection_has_its_allocation_as_text_and_a_rebuild_has_none() {
    let (mirrored, allocation) =
        (Mirrored { uuid: "n1".into(), cell: "c1".into(), service_version: None }, Allocation::default());
    let written = |allocation, numa_ratios| {
        let selection = Selection {
            host: "h",
            node: "n",
            mirrored: &mirrored,
            availability_zone: "z",
            allocation,
            numa_ratios,
        };
        selections(&[vec![selection]], &call(&json!({})))[0][0][DATA].clone()
    };
    let boot = written(Some(&allocation), Some([4.0, 1.0]));
    assert_eq!(boot["allocation_request"], r#"{"allocations":{},"mappings":{}}"#);
    assert_eq!(boot["limits"][DATA]["numa_topology"][DATA]["cpu_allocation_ratio"], 4.0);
    let rebuild = written(None, None);
    assert_eq!(
        (&rebuild["allocation_request"], &rebuild["limits"][DATA]["numa_topology"]),
        (&json!("null"), &Value::Null)
    );
}

#[test]
fn a_conductors_exception_gives_its_class_and_not_its_words() {
    let failure = json!({"class": "DBError", "message": "mysql://a:hunter2@b"}).to_string();
    let body = envelope::wrap(&json!({"_msg_id": "m", "failure": failure, "ending": true}).to_string());
    assert_eq!(ConductorReply::read(&body).unwrap().failure().unwrap().to_string(), "it raised DBError");
}
