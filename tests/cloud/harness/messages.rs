//! Builds what the API tier and the compute nodes send.
//!
//! Room is counted in slots: a default instance takes one, and only memory ever runs out.

use serde_json::{Value, json};

/// The memory of a default instance.
pub const SLOT_MB: usize = 1024;

/// 32 random hex digits.
pub fn unique_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// A report from an empty host, with an empty list of instances.
pub fn report(host: &str, slots: usize) -> Message {
    Message(json!({
        "method": "update_service_capabilities",
        "args": {"service_name": "compute", "host": host, "capabilities": {
            "memory_mb": slots * SLOT_MB, "memory_mb_used": 0,
            "vcpus": 1000, "vcpus_used": 0,
            "local_gb": 10_000, "local_gb_used": 0,
            "instances": [],
        }},
    }))
}

/// A `run_instance` for instances of one slot each.
pub fn boot(instances: &[&str]) -> Message {
    let spec = json!({
        "instance_type": {"memory_mb": SLOT_MB, "vcpus": 1, "root_gb": 10},
        "instance_uuids": instances,
    });
    Message::request("run_instance", json!({"request_spec": spec}))
}

/// A `select_hosts` for this many instances of one slot each.
pub fn select_hosts(count: usize) -> Message {
    let instances: Vec<_> = (0..count).map(|_| unique_id()).collect();
    boot(&[]).spec("instance_uuids", instances).with("method", "select_hosts").with("version", "2.6")
}

pub fn release(instance: &str) -> Message {
    Message::request("release_instance", json!({"instance_uuid": instance}))
}

/// A body's JSON, taken out of oslo.messaging's envelope if it has one.
pub fn unwrapped(body: &[u8]) -> Value {
    let outer: Value = serde_json::from_slice(body).expect("a JSON body");
    match outer["oslo.message"].as_str() {
        Some(inner) => serde_json::from_str(inner).expect("JSON inside the envelope"),
        None => outer,
    }
}

/// The three generations of RPC client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Nova2011,
    Nova2013,
    Oslo,
}

/// The JSON of a message.
#[derive(Debug, Clone, PartialEq)]
pub struct Message(pub Value);

impl Message {
    pub fn request(method: &str, args: Value) -> Self {
        Self(json!({
            "method": method,
            "args": args,
            "_unique_id": unique_id(),
            "_context_request_id": format!("req-{}", unique_id()),
        }))
    }

    /// Sets the value at a dotted path, making the objects on the way.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.0, |object, key| &mut object[key]) = value.into();
        self
    }

    /// Removes the value at a dotted path.
    pub fn without(mut self, path: &str) -> Self {
        let mut keys = path.split('.');
        let last = keys.next_back().unwrap();
        keys.fold(&mut self.0, |object, key| &mut object[key]).as_object_mut().unwrap().remove(last);
        self
    }

    pub fn spec(self, key: &str, value: impl Into<Value>) -> Self {
        self.with(&format!("args.request_spec.{key}"), value)
    }

    pub fn flavor(self, key: &str, value: impl Into<Value>) -> Self {
        self.spec(&format!("instance_type.{key}"), value)
    }

    pub fn capability(self, key: &str, value: impl Into<Value>) -> Self {
        self.with(&format!("args.capabilities.{key}"), value)
    }

    /// Makes a report list these instances, and count a slot as used for each.
    pub fn running(self, instances: &[impl AsRef<str>]) -> Self {
        let listed: Vec<_> = instances.iter().map(|id| json!({"uuid": id.as_ref()})).collect();
        self.capability("memory_mb_used", listed.len() * SLOT_MB).capability("instances", listed)
    }

    /// Makes a request a call, as this generation would, whose replies go to `queue`.
    pub fn called_by(self, caller: Caller, queue: &str) -> Self {
        match caller {
            Caller::Nova2011 => self.with("_msg_id", queue).without("_unique_id").without("version"),
            Caller::Nova2013 if self.0["version"].is_null() => {
                self.with("_msg_id", queue).with("version", "2.0")
            }
            Caller::Nova2013 => self.with("_msg_id", queue),
            Caller::Oslo => self
                .with("_msg_id", unique_id())
                .with("_reply_q", queue)
                .with("_timeout", Value::Null)
                .enveloped(),
        }
    }

    pub fn enveloped(self) -> Self {
        Self(json!({"oslo.version": "2.0", "oslo.message": self.0.to_string()}))
    }

    pub fn request_id(&self) -> String {
        let inner = self.0.get("oslo.message").map(|_| unwrapped(&self.bytes()));
        inner.as_ref().unwrap_or(&self.0)["_context_request_id"].as_str().expect("a request id").to_owned()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.to_string().into_bytes()
    }
}
