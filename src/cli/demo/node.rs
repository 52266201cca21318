//! A simulated compute node. It takes every cast, whether or not it has room, and reports.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;

use super::scenario::Size;

pub struct Node {
    pub host: String,
    /// Its zone's place in the layout.
    pub site: usize,
    /// That zone's name, unless it is the root.
    pub zone: Option<&'static str>,
    pub capacity: Size,
    /// The instances that it was cast, with the sizes that the casts gave.
    pub guests: BTreeMap<String, Size>,
    sequence: u64,
    has_news: bool,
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
        Self { host, site: 0, zone: None, capacity, guests: BTreeMap::new(), sequence: 0, has_news: true }
    }

    pub fn in_zone(self, site: usize, zone: Option<&'static str>) -> Self {
        Self { site, zone, ..self }
    }

    /// A repeated cast changes nothing, as on a real node.
    pub fn boot(&mut self, cast: &[u8]) -> serde_json::Result<()> {
        let Message { args: RunInstance { request_spec } } = serde_json::from_slice(cast)?;
        let [instance] = request_spec.instance_uuids;
        self.guests.insert(instance, request_spec.instance_type);
        self.has_news = true;
        Ok(())
    }

    pub fn used(&self) -> Size {
        self.guests.values().fold(Size::default(), |sum, &size| sum + size)
    }

    /// The used and the total amount of each resource.
    pub fn gauges(&self) -> impl Iterator<Item = (u64, u64)> {
        self.used().amounts().into_iter().zip(self.capacity.amounts())
    }

    /// A report, unless nothing has changed since the last. Repeats at the demo's pace would bury
    /// workers that share a few busy cores.
    ///
    /// During a burst it is out of date before it arrives, since more casts are on their way.
    pub fn report(&mut self) -> Option<Bytes> {
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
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
        Some(message.to_string().into())
    }

    /// The host's name without the demo's domain.
    pub fn label(&self) -> &str {
        self.host.split_once('.').map_or(&self.host, |(label, _)| label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_reports_at_first_and_then_only_after_a_cast() {
        let mut node = Node::new("h1".into(), Size::new(8, 8, 80));
        assert_eq!([node.report().is_some(), node.report().is_some()], [true, false]);

        let flavor = json!({"memory_mb": 512, "vcpus": 1, "root_gb": 10});
        let cast = json!({"args": {"request_spec": {"instance_type": flavor, "instance_uuids": ["vm"]}}});
        node.boot(cast.to_string().as_bytes()).unwrap();
        let report: serde_json::Value = serde_json::from_slice(&node.report().unwrap()).unwrap();
        let capabilities = &report["args"]["capabilities"];
        assert_eq!([&capabilities["sequence"], &capabilities["memory_mb_used"]], [2, 512]);
        assert_eq!(capabilities["instances"], json!([{"uuid": "vm"}]));
    }
}
