//! The message of an attempt to start a request that has waited.

use bytes::Bytes;
use serde_json::json;

use super::fields::Fields;
use super::forward::{BASE_NAME, NUMBERS, child, with_members};
use super::launch::LaunchArguments;
use super::lease;
use crate::api::RunInstance;
use crate::ledger::WaitingRequest;
use crate::model::LabelsRef;

const REQUEUE: &str = "zonecast_requeue";

/// It is a cast, since the caller has had its reply. Every leader writes the same bytes.
pub fn attempt(request: &WaitingRequest, launch: &[u8]) -> Bytes {
    const COUNTS: [&str; 4] = ["instance_uuids", "num_instances", "min_count", "max_count"];
    const REQUEST_ID: &str = "_context_request_id";
    with_members(launch, |message| {
        let args = child(message, "args");
        let spec = Fields::without(&child(&args, "request_spec"), &COUNTS)
            .with("instance_uuids", &request.instances)
            .with("min_count", &request.min_count);
        let mut properties =
            Fields::without(&child(&args, "filter_properties"), &["zonecast_queue", REQUEUE, NUMBERS]);
        // Some of its instances may have been deleted, and the rest keep their numbers.
        let numbers: Vec<u32> = request.instances.iter().filter_map(|id| request.numbers.get(id)).collect();
        if !numbers.is_empty() {
            properties = properties.with(NUMBERS, &numbers);
        }
        if request.spec.requeue_seconds > 0 {
            properties = properties.with(REQUEUE, &request.spec.requeue_seconds);
        }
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

/// Like [`attempt`], for an instance that is built again from what the ledger keeps of it.
pub fn rebuild(request: &WaitingRequest, arguments: &LaunchArguments) -> Bytes {
    let (spec, labels) = (&request.spec, LabelsRef::of(request.labels.as_ref()));
    let mut call = RunInstance::like(&spec.to_request());
    call.request_spec.instance_uuids = request.instances.clone();
    call.request_spec.instance_type.name = labels.flavor.map(Into::into);
    let properties = &mut call.request_spec.instance_properties;
    properties.reservation_id = labels.reservation.map(Into::into);
    properties.display_name = labels.name.map(Into::into);
    properties.image_ref = spec.image.clone();

    let mut args = json!(call);
    arguments.add_to(&mut args);
    args["request_spec"]["instance_properties"]["user_id"] = json!(labels.user);
    let marks = [
        ("zonecast_evacuation", json!(request.evacuation)),
        ("zonecast_priority", json!(Some(spec.priority).filter(|&priority| priority != 0))),
        (REQUEUE, json!(Some(spec.requeue_seconds).filter(|&seconds| seconds > 0))),
        (BASE_NAME, json!(labels.base_name)),
        (lease::MARK, json!(spec.lease_id)),
    ];
    for (key, value) in marks.into_iter().filter(|(_, value)| !value.is_null()) {
        args["filter_properties"][key] = value;
    }
    Fields::default()
        .with("_context_request_id", &request.request_id)
        .with("_context_project_id", &spec.project)
        .with("_context_user_id", &labels.user)
        .with("_unique_id", &request.unique_id)
        .with("method", "run_instance")
        .with("args", &args)
        .into_body()
}
