//! `scheduler.select_destinations.start` and `.end`, in both of Nova's formats. Each copies only the fields that
//! it names, so that no token and no cell's URL goes along.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::object::{DATA, wrap};
use crate::nova::Phase;
use crate::wire::envelope;

/// The keys of a call's context that say who asked.
const CONTEXT: &str = "request_id global_request_id user_id user_name project_id project_name user_domain \
    project_domain is_admin roles remote_address timestamp";

const FLAVOR: &str = "flavorid memory_mb vcpus root_gb ephemeral_gb name swap rxtx_factor vcpu_weight disabled \
    is_public extra_specs projects description";
const IMAGE: &str = "id name status visibility protected checksum owner size virtual_size container_format \
    disk_format created_at updated_at tags direct_url min_ram min_disk";
const NUMA_CELL: &str = "id cpuset pcpuset cpuset_reserved memory pagesize cpu_pinning_raw cpu_policy cpu_thread_policy cpu_topology";

/// One event of one call.
pub struct Notification {
    event_type: &'static str,
    call: Value,
}

/// The named fields of an object, with null for those that it lacks.
fn pick(object: &Value, names: &str) -> Value {
    Value::Object(names.split(' ').map(|name| (name.into(), object[DATA][name].clone())).collect())
}

/// Null for a null object, and otherwise a payload with these fields.
fn payload(object: &Value, name: &str, version: &str, fields: impl FnOnce() -> Value) -> Value {
    if object.is_null() { Value::Null } else { wrap(name, version, fields()) }
}

fn each(list: &Value, convert: impl FnMut(&Value) -> Value) -> Value {
    list.as_array().into_iter().flatten().map(convert).collect()
}

fn with<const N: usize>(mut fields: Value, more: [(&str, Value); N]) -> Value {
    more.into_iter().for_each(|(name, value)| fields[name] = value);
    fields
}

impl Notification {
    pub fn of(phase: Phase, call: &[u8]) -> Option<Self> {
        let text = str::from_utf8(call).ok()?;
        let call = serde_json::from_str(envelope::peek(text).as_deref().unwrap_or(text)).ok()?;
        let event_type = match phase {
            Phase::Start => "scheduler.select_destinations.start",
            Phase::End => "scheduler.select_destinations.end",
        };
        Some(Self { event_type, call })
    }

    /// `timestamp` is as Python prints one. `id` is random.
    pub fn message(&self, is_versioned: bool, host: &str, timestamp: &str, id: u128) -> Value {
        let (publisher_id, payload) = match is_versioned {
            true => (format!("nova-scheduler:{host}"), self.versioned()),
            false => (format!("scheduler.{host}"), json!({"request_spec": self.legacy()})),
        };
        let mut message = json!({
            "message_id": uuid::Builder::from_random_bytes(id.to_le_bytes()).into_uuid().to_string(),
            "_unique_id": format!("{id:032x}"),
            "publisher_id": publisher_id,
            "event_type": self.event_type,
            "priority": "INFO",
            "timestamp": timestamp,
            "payload": payload,
        });
        for key in CONTEXT.split(' ').map(|key| format!("_context_{key}")) {
            message[&key] = self.call[&key].clone();
        }
        message
    }

    /// The body for the driver `messagingv2`, or without the envelope, for `messaging`.
    pub fn body(message: &Value, has_envelope: bool) -> Bytes {
        if has_envelope { envelope::wrap(&message.to_string()) } else { message.to_string().into() }
    }

    fn spec(&self) -> &Value {
        &self.call["args"]["spec_obj"]
    }

    fn legacy(&self) -> Value {
        let (spec, fields) = (self.spec(), &self.spec()[DATA]);
        let mut image = fields["image"][DATA].as_object().cloned().unwrap_or_default();
        if let Some(properties) = image.get_mut("properties") {
            *properties = properties[DATA].clone();
        }
        let parts = [
            pick(spec, "numa_topology pci_requests project_id user_id availability_zone"),
            pick(&fields["flavor"], "root_gb ephemeral_gb memory_mb vcpus"),
            json!({"uuid": fields["instance_uuid"]}),
        ];
        let properties: Map<_, _> = parts
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        json!({
            "num_instances": fields["num_instances"].as_u64().unwrap_or(1),
            "image": image,
            "instance_properties": properties,
            "instance_type": fields["flavor"],
        })
    }

    fn versioned(&self) -> Value {
        let fields = &self.spec()[DATA];
        let [flavor, image, numa, pci, group] =
            ["flavor", "image", "numa_topology", "pci_requests", "instance_group"].map(|name| &fields[name]);
        let instance = || ("instance_uuid", fields["instance_uuid"].clone());
        let image_fields = || {
            let properties = wrap("ImageMetaPropsPayload", "1.20", &image[DATA]["properties"][DATA]);
            with(pick(image, IMAGE), [("properties", properties)])
        };
        let numa_fields = || {
            let cells =
                each(&numa[DATA]["cells"], |it| wrap("InstanceNUMACellPayload", "1.2", pick(it, NUMA_CELL)));
            with(pick(numa, "emulator_threads_policy"), [("cells", cells), instance()])
        };
        let pci_fields = || {
            let names = "count spec alias_name request_id numa_policy";
            let requests =
                each(&pci[DATA]["requests"], |it| wrap("InstancePCIRequestPayload", "1.1", pick(it, names)));
            with(json!({"requests": requests}), [instance()])
        };
        let group_fields = || {
            let names = "uuid name user_id project_id policies members hosts policy";
            with(pick(group, names), [("rules", group[DATA]["_rules"].clone())])
        };
        let identifier = |it: &Value| {
            if it[DATA]["uuid"].is_null() { &it[DATA]["name"] } else { &it[DATA]["uuid"] }.clone()
        };
        let own =
            "ignore_hosts instance_uuid project_id user_id availability_zone num_instances scheduler_hints";
        let more = [
            ("flavor", payload(flavor, "FlavorPayload", "1.4", || pick(flavor, FLAVOR))),
            ("image", payload(image, "ImageMetaPayload", "1.0", image_fields)),
            ("numa_topology", payload(numa, "InstanceNUMATopologyPayload", "1.0", numa_fields)),
            ("pci_requests", payload(pci, "InstancePCIRequestsPayload", "1.0", pci_fields)),
            ("instance_group", payload(group, "ServerGroupPayload", "1.1", group_fields)),
            ("requested_destination", destination(&fields["requested_destination"])),
            ("security_groups", each(&fields["security_groups"][DATA]["objects"], identifier)),
            ("force_hosts", fields["force_hosts"][0].clone()),
            ("force_nodes", fields["force_nodes"][0].clone()),
            ("retry", Value::Null),
        ];
        wrap("RequestSpecPayload", "1.1", with(pick(self.spec(), own), more))
    }
}

fn destination(object: &Value) -> Value {
    let cell = &object[DATA]["cell"];
    let cell = payload(cell, "CellMappingPayload", "2.0", || pick(cell, "uuid name disabled"));
    payload(object, "DestinationPayload", "1.0", || {
        with(pick(object, "host node aggregates"), [("cell", cell)])
    })
}
