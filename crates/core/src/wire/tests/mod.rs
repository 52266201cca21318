//! The module as its callers see it: bytes in and bytes out.

mod casts;
mod mutations;
mod replies;
mod reports;
mod requests;

use serde_json::{Value, json};

use super::{Message, Method, Unreadable, read_request};
use crate::model::Request;

const SECRET: &str = "hunter2";

/// A whole generation B request, with each value set at its dotted path.
fn boot(changes: &[(&str, Value)]) -> Value {
    let spec = json!({"instance_type": {"memory_mb": 512}, "instance_uuids": ["vm-1"]});
    changed(json!({"method": "run_instance", "args": {"request_spec": spec}}), changes)
}

fn changed(mut message: Value, changes: &[(&str, Value)]) -> Value {
    for (path, value) in changes {
        *path.split('.').fold(&mut message, |parent, key| &mut parent[key]) = value.clone();
    }
    message
}

fn enveloped(message: &Value) -> Value {
    json!({"oslo.version": "2.0", "oslo.message": message.to_string()})
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(0), |inner, _| json!([inner]))
}

fn message(body: &Value) -> Message {
    read_request(body.to_string().as_bytes()).unwrap()
}

fn unreadable(body: &Value) -> Unreadable {
    read_request(body.to_string().as_bytes()).unwrap_err()
}

fn request(body: &Value) -> Request {
    match message(body).method {
        Method::RunInstance(request) | Method::SelectHosts(request) => request,
        other => panic!("not a request: {other:?}"),
    }
}

fn decode(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap()
}
