//! What a node receives. Casts are spliced from the bytes of requests, so these types only describe them.
#![expect(dead_code, reason = "only their schemas are used")]

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::{Subject, when};
use crate::wire::command::COMMANDS;
use crate::wire::forward::{Limits, Place};
use crate::wire::lease::CACHE_IMAGE;
use crate::wire::node::Notice;
use crate::wire::scalar::{Amount, Id};

pub fn cast(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "required": ["method", "args", "zonecast"],
        "properties": {
            "method": { "type": "string" },
            "args": { "type": "object" },
            "lease_id": { "description": "Marks a step of a lease.", "type": "string" },
            "zonecast": generator.subschema_for::<Place>(),
        },
        "dependentSchemas": {
            // Generation A's builds and routed calls have none, and carry their sender's arguments.
            "_unique_id": { "allOf": [
                when::<Build>(generator, &["run_instance"]),
                when::<Fetch>(generator, &[CACHE_IMAGE]),
                when::<Subject>(generator, &COMMANDS.map(|(_, method)| method)),
            ]},
            "namespace": generator.subschema_for::<Notice>(),
        },
    })
}

/// A node whose build fails sends these back as a `run_instance` request.
#[derive(JsonSchema)]
struct Build {
    instance: Instance,
    request_spec: Spec,
    filter_properties: Properties,
    /// The hypervisor, if the host reports at version 2.4 or later.
    #[schemars(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    admin_password: Value,
    injected_files: Value,
    requested_networks: Value,
}

/// A lease's instances are soon to boot from this image.
#[derive(JsonSchema)]
struct Fetch {
    image_id: Id,
}

/// It also has the request's `instance_properties`.
#[derive(JsonSchema)]
struct Instance {
    uuid: Id,
    host: Id,
    /// Its position in the request.
    launch_index: Amount,
}

/// The request's own, narrowed to one instance.
#[derive(JsonSchema)]
struct Spec {
    instance_uuids: [Id; 1],
    instance_type: serde_json::Map<String, Value>,
}

#[derive(JsonSchema)]
struct Properties {
    limits: Limits,
    /// Absent if the build may not be sent back.
    #[schemars(skip_serializing_if = "Option::is_none")]
    retry: Option<Retry>,
    #[schemars(skip_serializing_if = "Option::is_none")]
    zonecast_position: Option<u64>,
    /// The lease whose instance it is. A report lists it as `lease_id`.
    #[schemars(skip_serializing_if = "Option::is_none")]
    zonecast_lease: Option<String>,
}

#[derive(JsonSchema)]
struct Retry {
    num_attempts: u32,
    /// Those tried, this one last. Each is a name, or a pair of host and hypervisor.
    hosts: Vec<Value>,
}
