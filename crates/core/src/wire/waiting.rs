//! The message of an attempt to start a request that has waited.

use bytes::Bytes;

use super::fields::Fields;
use super::forward::{child, with_members};
use crate::ledger::WaitingRequest;

/// It is a cast, since the caller has had its reply. Every leader writes the same bytes.
pub fn attempt(request: &WaitingRequest, launch: &[u8]) -> Bytes {
    const COUNTS: [&str; 4] = ["instance_uuids", "num_instances", "min_count", "max_count"];
    const REQUEST_ID: &str = "_context_request_id";
    with_members(launch, |message| {
        let args = child(message, "args");
        let spec = Fields::without(&child(&args, "request_spec"), &COUNTS)
            .with("instance_uuids", &request.instances)
            .with("min_count", &request.min_count);
        let properties = Fields::without(&child(&args, "filter_properties"), &["zonecast_queue"]);
        let args = Fields::without(&args, &["request_spec", "filter_properties", "min_count", "max_count"])
            .with_object("request_spec", &spec)
            .with_object("filter_properties", &properties);
        Fields::copy(message, |key| key.starts_with("_context_") && key != REQUEST_ID)
            .with(REQUEST_ID, &request.request_id)
            .with("_unique_id", &request.unique_id)
            .with("method", "run_instance")
            .with_object("args", &args)
            .into_body()
    })
}
