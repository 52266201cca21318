//! Messages of Nova's, for tests.

use serde_json::{Value, json};

use super::{NovaMessage, read_message};
use crate::nova::Call;
use crate::wire::{Method, envelope};

pub const SERVER: &str = "68fab8b9-ecc7-4629-b287-caa95bb27014";

/// An object of a version that is newer than any.
pub fn object(fields: Value) -> Value {
    super::object::wrap("Object", "1.99", fields)
}

/// A `select_destinations` for a tiny server, whose spec has these fields too.
pub fn select(more: &Value) -> Value {
    let flavor = object(json!({"memory_mb": 512, "vcpus": 1, "root_gb": 1, "name": "tiny"}));
    let mut spec =
        json!({"project_id": "p", "user_id": "u", "instance_uuid": SERVER, "flavor": flavor, "novelty": 1});
    more.as_object().into_iter().flatten().for_each(|(key, value)| spec[key] = value.clone());
    let args = json!({"spec_obj": object(spec), "instance_uuids": [SERVER], "return_objects": true, "return_alternates": true});
    json!({
        "method": "select_destinations", "version": "4.5", "args": args,
        "_msg_id": "m", "_reply_q": "reply", "_timeout": 60, "_unique_id": "1", "_context_auth_token": "hunter2",
    })
}

pub fn read(message: &Value) -> Result<NovaMessage, String> {
    match read_message(&envelope::wrap(&message.to_string())).map_err(|unreadable| unreadable.cause)?.method {
        Method::Nova(message) => Ok(message),
        other => panic!("{other:?}"),
    }
}

pub fn call(spec: &Value) -> Call {
    let NovaMessage::Select(call) = read(&select(spec)).unwrap() else { panic!("it is no call") };
    Call::clone(&call)
}
