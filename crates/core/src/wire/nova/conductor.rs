//! Calls to a conductor, which runs the methods of Nova's objects for whoever is on its broker.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::object::wrap;
use crate::wire::{envelope, json};

/// The versions of Nova 34. A newer conductor needs those of an object's children too, or sends them as 1.0.
const VERSIONS: [(&str, &str); 27] = [
    ("Aggregate", "1.3"),
    ("AggregateList", "1.3"),
    ("CellMapping", "1.1"),
    ("CellMappingList", "1.1"),
    ("ComputeNode", "1.19"),
    ("ComputeNodeList", "1.17"),
    ("HVSpec", "1.2"),
    ("HostMapping", "1.0"),
    ("Instance", "2.8"),
    ("InstanceList", "2.6"),
    ("InstanceMapping", "1.2"),
    ("InstanceNUMACell", "1.6"),
    ("InstanceNUMATopology", "1.3"),
    ("InstancePCIRequest", "1.4"),
    ("InstancePCIRequests", "1.1"),
    ("MigrationContext", "1.2"),
    ("PciDevice", "1.7"),
    ("PciDeviceList", "1.3"),
    ("PciDevicePool", "1.1"),
    ("PciDevicePoolList", "1.1"),
    ("Resource", "1.0"),
    ("ResourceList", "1.0"),
    ("ResourceMetadata", "1.0"),
    ("Service", "1.22"),
    ("ServiceList", "1.19"),
    ("TagList", "1.1"),
    ("VirtCPUTopology", "1.0"),
];

pub struct ConductorCall {
    /// Such as `Service.save`, for the log.
    pub name: String,
    method: &'static str,
    args: Value,
}

/// An exception in the conductor. Its message is left out, since it may quote a cell's URL.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, thiserror::Error)]
#[error("it raised {class}")]
pub struct RemoteError {
    pub class: String,
}

#[derive(Deserialize)]
pub struct ConductorReply {
    #[serde(rename = "_msg_id")]
    pub call_id: String,
    result: Option<Box<RawValue>>,
    failure: Option<String>,
    #[serde(default)]
    pub ending: bool,
}

impl ConductorCall {
    /// Calls a method of a class.
    pub fn query(class: &str, method: &str, args: Value, kwargs: Value) -> Self {
        let versions = BTreeMap::from(VERSIONS);
        let args = json!({"objname": class, "objmethod": method, "object_versions": versions, "args": args, "kwargs": kwargs});
        Self { name: format!("{class}.{method}"), method: "object_class_action_versions", args }
    }

    /// Calls a method of an object that has these fields. Nova stores only those that are `changed`.
    pub fn action(class: &str, method: &str, fields: Value, changed: &[&str]) -> Self {
        let mut object = Self::object(class, fields);
        object["nova_object.changes"] = json!(changed);
        let args = json!({"objinst": object, "objmethod": method, "args": [], "kwargs": {}});
        Self { name: format!("{class}.{method}"), method: "object_action", args }
    }

    pub fn object(class: &str, fields: Value) -> Value {
        wrap(class, BTreeMap::from(VERSIONS).get(class).unwrap_or(&"1.0"), fields)
    }

    pub fn write(&self, call_id: &str, reply_queue: &str) -> Bytes {
        let message = json!({
            "method": self.method, "version": "3.0", "args": self.args,
            "_msg_id": call_id, "_unique_id": call_id, "_reply_q": reply_queue,
            "_context_user_id": null, "_context_project_id": null, "_context_is_admin": true,
        });
        envelope::wrap(&message.to_string())
    }
}

impl ConductorReply {
    pub fn read(body: &[u8]) -> Option<Self> {
        let text = str::from_utf8(body).ok()?;
        serde_json::from_str(envelope::peek(text).as_deref().unwrap_or(text)).ok()
    }

    pub fn failure(&self) -> Option<RemoteError> {
        let unnamed = |_| RemoteError { class: "an exception".into() };
        self.failure.as_ref().map(|failure| serde_json::from_str(failure).unwrap_or_else(unnamed))
    }

    /// The error names a field, and quotes no value.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, String> {
        json::parse(self.result.as_deref().map_or("null", RawValue::get)).map_err(|error| error.to_string())
    }
}
