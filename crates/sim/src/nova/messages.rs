//! Nova's names and messages.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::{Value, json};

use super::cloud::{Call, Cloud, Group, Kind, Operation, Shares};
use zonecast_core::model::Name;

/// It is in each token, and in each cell's URL.
pub const SECRET: &str = "s3cret";

pub const REPLY_QUEUE: &str = "reply_conductor";
pub const FAST: &str = "CUSTOM_FAST";
pub const CLASSES: [&str; 4] = ["MEMORY_MB", "VCPU", "PCPU", "VGPU"];

/// What a uuid names. It begins the uuid, and the thing's number ends it.
#[derive(Clone, Copy)]
pub enum Uuid {
    Server = 0x5e,
    Node = 0xc0,
    Nested = 0xc1,
    Cell = 0xce,
    Aggregate = 0xa9,
    Group = 0x96,
}

impl Uuid {
    pub fn of(self, number: usize) -> Name {
        format!("{:02x}000000-0000-4000-8000-{number:012}", self as u8).into()
    }
}

pub fn host_name(node: usize) -> String {
    format!("host-{node}")
}

pub fn node_name(node: usize) -> String {
    format!("node-{node}")
}

/// The number that ends a name or a uuid.
pub fn number_in(name: &str) -> usize {
    name.rsplit('-').next().and_then(|digits| digits.parse().ok()).expect("the cloud gave that name")
}

pub fn object(data: Value) -> Value {
    json!({"nova_object.data": data})
}

/// `cloud` is as the conductor reads it before it calls.
pub fn select_destinations(call: &Call, cloud: &Cloud) -> Bytes {
    let spec = call.spec;
    let mut extra_specs = json!({});
    let mut fields = json!({
        "project_id": "project", "user_id": "user", "scheduler_hints": {},
        "availability_zone": spec.zone.map(|zone| format!("zone-{zone}")),
        "ignore_hosts": call.source.map(|source| [host_name(source)]),
    });
    let topology = |cell| object(json!({"cells": [object(cell)]}));
    match spec.kind {
        Kind::Plain => {}
        Kind::Pinned => {
            extra_specs["hw:cpu_policy"] = json!("dedicated");
            let cell =
                json!({"cpuset": [], "pcpuset": [0, 1], "memory": spec.memory_mb, "cpu_policy": "dedicated"});
            fields["numa_topology"] = topology(cell);
        }
        Kind::Paged => {
            extra_specs["hw:mem_page_size"] = json!("2048");
            fields["numa_topology"] =
                topology(json!({"cpuset": [0], "pcpuset": [], "memory": spec.memory_mb, "pagesize": 2048}));
        }
        Kind::Device => {
            extra_specs["pci_passthrough:alias"] = json!("nic:1");
            let matches = [json!({"vendor_id": "1af4", "product_id": "10f0"})];
            let request = json!({"count": 1, "alias_name": "nic", "spec": matches});
            fields["pci_requests"] = object(json!({"requests": [object(request)]}));
        }
        Kind::Gpu => extra_specs["resources:VGPU"] = json!("1"),
    }
    if spec.wants_fast {
        extra_specs[format!("trait:{FAST}")] = json!("required");
    }
    let vcpus = if spec.kind == Kind::Pinned { 2 } else { 1 };
    fields["flavor"] =
        object(json!({"memory_mb": spec.memory_mb, "vcpus": vcpus, "extra_specs": extra_specs}));
    if let Some(group) = spec.group {
        fields["instance_group"] = instance_group(group, cloud);
    }
    let cell = call.source.map(|source| {
        let url = format!("rabbit://nova:{SECRET}@cell/");
        object(json!({"uuid": Uuid::Cell.of(cloud.nodes[source].cell), "transport_url": url}))
    });
    fields["requested_destination"] = object(json!({"host": call.target.map(host_name), "cell": cell}));
    let args = json!({
        "spec_obj": object(fields),
        "instance_uuids": Vec::from_iter(call.servers.iter().map(|&server| Uuid::Server.of(server))),
        "return_objects": true,
        "return_alternates": matches!(call.operation, Operation::Boot | Operation::Resize),
    });
    call_with(call.id, args)
}

fn instance_group(group: Group, cloud: &Cloud) -> Value {
    let all = cloud.servers.iter().enumerate();
    let members =
        all.filter(|(_, it)| it.spec.group == Some(group) && !it.row.is_some_and(|row| row.is_deleted));
    object(json!({
        "uuid": Uuid::Group.of(group as usize),
        "policy": if group == Group::Apart { "anti-affinity" } else { "affinity" },
        "members": Vec::from_iter(members.clone().map(|(at, _)| Uuid::Server.of(at))),
        "hosts": BTreeSet::from_iter(members.filter_map(|(_, it)| it.host()).map(host_name)),
    }))
}

pub fn call_with(id: usize, args: Value) -> Bytes {
    let message = json!({
        "method": "select_destinations", "version": "4.5", "args": args,
        "_msg_id": format!("call-{id}"), "_unique_id": format!("unique-{id}"), "_reply_q": REPLY_QUEUE,
        "_timeout": 60, "_context_request_id": format!("req-{id}"), "_context_auth_token": SECRET,
    });
    message.to_string().into()
}

/// The number of the call that a body is.
pub fn call_number(body: &[u8]) -> usize {
    let message: Value = serde_json::from_slice(body).expect("a call is JSON");
    number_in(message["_msg_id"].as_str().expect("a call has an id"))
}

pub fn cast(method: &str, args: Value) -> Bytes {
    json!({"method": method, "version": "4.2", "args": args, "_context_auth_token": SECRET})
        .to_string()
        .into()
}

/// A host, and the allocations that go with it.
pub type Selection = (usize, Shares);

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    /// For each server, its host and then its alternates.
    Hosts(Vec<Vec<Selection>>),
    Exception {
        class: String,
        message: String,
    },
}

/// Returns the number of the call too, and `None` for a heartbeat.
pub fn read_reply(body: &[u8]) -> Option<(usize, Reply)> {
    let parse = |text: &Value| serde_json::from_str::<Value>(text.as_str()?).ok();
    let message: Value = serde_json::from_slice(body).expect("a reply is JSON");
    if message["ending"] != true {
        return None;
    }
    let text = |value: &Value| value.as_str().expect("Nova needs that field").to_owned();
    let list = |value: &Value| value.as_array().expect("Nova needs a list").clone();
    let selection = |object: &Value| {
        let fields = &object["nova_object.data"];
        let request = parse(&fields["allocation_request"]).expect("a selection has allocations");
        let allocations =
            serde_json::from_value(request["allocations"].clone()).expect("they are Placement's");
        (number_in(&text(&fields["service_host"])), super::placement::shares_of(&allocations))
    };
    let reply = match parse(&message["failure"]) {
        Some(failure) => {
            Reply::Exception { class: text(&failure["class"]), message: text(&failure["message"]) }
        }
        None => Reply::Hosts(
            list(&message["result"]).iter().map(|it| list(it).iter().map(selection).collect()).collect(),
        ),
    };
    Some((number_in(&text(&message["_msg_id"])), reply))
}
