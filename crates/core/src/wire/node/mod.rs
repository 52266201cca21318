//! The node's end of the wire: the casts that it reads, and what it sends.

mod calls;
mod casts;

use bytes::Bytes;
use serde_json::{Value, json};

use super::Place;
use super::field_error::FieldError;
use crate::model::COMPUTE;
pub use calls::{Arrival, Fence, MAX_CHECKED, NodeCall, Notice, Permit, Rival};
pub use casts::{Order, Wanted, read_order, send_back};

/// A whole report. From version 2.4 on, a host's resizes come with their limits.
pub fn report(host: &str, capabilities: &Value) -> Bytes {
    let args = json!({"service_name": COMPUTE, "host": host, "capabilities": capabilities});
    json!({"method": "update_service_capabilities", "version": "2.4", "args": args}).to_string().into()
}

/// Stands for the report whose `sequence` is `since`.
pub fn heartbeat(host: &str, sequence: u64, since: u64, metrics: Option<Value>) -> Bytes {
    let args = json!({"host": host, "sequence": sequence, "since": since, "metrics": metrics});
    json!({"method": super::report::HEARTBEAT_METHOD, "args": args}).to_string().into()
}

/// Checks a report's `instances`, of which one bad entry would void the whole report.
pub fn check_instances(instances: &Value) -> Result<(), FieldError> {
    super::report::read_instances(&instances.to_string()).map(drop)
}

/// Checks a report's `shared_storage`, for the same reason.
pub fn check_storage_name(name: &str) -> Result<(), String> {
    super::scalar::check_name(name, super::limits::MAX_NAME_BYTES)
}

/// Says that the delete which was cast at `place` is done.
pub fn instance_deleted(instance: &str, host: &str, place: Place) -> String {
    let args = json!({"instance_uuid": instance, "host": host, "position": place.position});
    json!({"method": "instance_deleted", "args": args}).to_string()
}
