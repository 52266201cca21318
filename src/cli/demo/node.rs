//! A simulated compute node. It takes every cast, whether or not it has room, and reports.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;

use super::scenario::Size;

pub struct Node {
    pub host: String,
    pub capacity: Size,
    /// The instances that it was cast, with the sizes that the casts gave.
    pub guests: BTreeMap<String, Size>,
    sequence: u64,
}

/// The part of a message that matters once its queue has told what it is.
#[derive(Deserialize)]
pub struct Message<Args> {
    pub args: Args,
}

#[derive(Deserialize)]
struct RunInstance {
    request_spec: RequestSpec,
}

#[derive(Deserialize)]
struct RequestSpec {
    instance_type: Size,
    instance_uuids: [String; 1],
}

impl Node {
    pub fn new(host: String, capacity: Size) -> Self {
        Self { host, capacity, guests: BTreeMap::new(), sequence: 0 }
    }

    /// A repeated cast changes nothing, as on a real node.
    pub fn boot(&mut self, cast: &[u8]) -> serde_json::Result<()> {
        let Message { args: RunInstance { request_spec } } = serde_json::from_slice(cast)?;
        let [instance] = request_spec.instance_uuids;
        self.guests.insert(instance, request_spec.instance_type);
        Ok(())
    }

    pub fn used(&self) -> Size {
        self.guests.values().fold(Size::default(), |sum, &size| sum + size)
    }

    /// The used and the total amount of each resource.
    pub fn gauges(&self) -> impl Iterator<Item = (u64, u64)> {
        self.used().amounts().into_iter().zip(self.capacity.amounts())
    }

    /// During a burst this is out of date before it arrives, since more casts are on their way.
    pub fn report(&mut self) -> Bytes {
        self.sequence += 1;
        let (total, used) = (self.capacity, self.used());
        let instances: Vec<_> = self.guests.keys().map(|uuid| json!({"uuid": uuid})).collect();
        let message = json!({
            "method": "update_service_capabilities",
            "args": {"service_name": "compute", "host": self.host, "capabilities": {
                "memory_mb": total.memory_mb, "memory_mb_used": used.memory_mb,
                "vcpus": total.vcpus, "vcpus_used": used.vcpus,
                "local_gb": total.disk_gb, "local_gb_used": used.disk_gb,
                "instances": instances,
                "sequence": self.sequence,
            }},
        });
        message.to_string().into()
    }

    /// The host's name without the demo's domain.
    pub fn label(&self) -> &str {
        self.host.split_once('.').map_or(&self.host, |(label, _)| label)
    }
}
