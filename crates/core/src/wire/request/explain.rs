//! The call `explain`, from both ends.

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Args, Origin};
use crate::model::{ApiError, ErrorClass, Group, GroupPolicy, Request};
use crate::wire::{Method, admin_call};

impl Args<'_> {
    pub fn explain(mut self, origin: &Origin<'_>) -> Result<Method, ApiError> {
        if !origin.is_admin {
            return Err(ApiError::new(
                ErrorClass::AdminRequired,
                "explain names hosts, so it needs an admin's context",
            ));
        }
        let why_not = self.why_not.0.take();
        // The request is judged as its owner's, who cannot name a host in an availability zone.
        let request = self.request(&Origin { is_admin: false, ..*origin }, usize::MAX)?;
        Ok(Method::Explain { request, why_not })
    }
}

/// The call that asks about a request. It is written from the model, so it can hold no secret.
pub fn explain_call(request: &Request, why_not: Option<&str>, reply_queue: &str) -> Bytes {
    let Request { flavor, image, retry, .. } = request;
    let tried: Vec<_> = retry.hosts.iter().map(|tried| (&tried.host, &tried.node)).collect();
    let args = json!({
        "why_not": why_not,
        "topic": request.topic,
        "request_spec": {
            "instance_uuids": request.instances,
            "min_count": request.min_count,
            "instance_type": {
                "name": flavor.name, "memory_mb": flavor.memory_mb, "vcpus": flavor.vcpus,
                "root_gb": flavor.root_gb, "ephemeral_gb": flavor.ephemeral_gb, "swap": flavor.swap_mb,
                "extra_specs": flavor.extra_specs,
            },
            "is_bfv": request.size.disk_gb < flavor.root_gb + flavor.ephemeral_gb,
            "image": {"id": image.id, "properties": image.properties},
            "instance_properties": {
                "project_id": request.project_id,
                "availability_zone": request.availability_zone,
            },
            "filter": request.host_filter,
            "numa_topology": request.has_numa_topology.then(|| json!([{}])),
            "pci_requests": request.has_pci_requests.then(|| json!([{}])),
        },
        "filter_properties": {
            "scheduler_hints": request.hints,
            "ignore_hosts": request.ignore_hosts,
            "force_hosts": request.force_hosts, "force_nodes": request.force_nodes,
            "retry": {"num_attempts": retry.attempts, "hosts": tried},
            "zonecast_strict": request.is_strict,
            "instance_group": request.group.as_ref().map(instance_group),
        },
    });
    admin_call("explain", &args, reply_queue)
}

fn instance_group(Group { id, policy, members }: &Group) -> Value {
    let (policy, most) = match policy {
        Some(GroupPolicy::AntiAffinity { max_server_per_host }) => {
            (json!("anti-affinity"), Some(max_server_per_host))
        }
        other => (json!(other), None),
    };
    json!({"uuid": id, "members": members, "policy": policy, "rules": {"max_server_per_host": most}})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::read_request;

    #[test]
    fn the_call_carries_all_of_a_request_but_its_secrets() {
        let flavor = json!({
            "name": "large", "memory_mb": 512, "vcpus": 2, "root_gb": 10, "ephemeral_gb": 5, "swap": 100,
            "extra_specs": {"resources:VGPU": 1},
        });
        let bare = json!({"request_spec": {"instance_type": flavor}});
        let full = |group: Value| {
            json!({
                "admin_password": "hunter2",
                "request_spec": {
                    "instance_type": flavor, "num_instances": 3, "min_count": 2, "is_bfv": true,
                    "image": {"id": "img", "properties": {"architecture": "amd64"}},
                    "instance_properties": {"project_id": "p", "availability_zone": "a:h", "user_data": "hunter2"},
                    "filter": "JsonFilter", "numa_topology": {"cells": [1]}, "pci_requests": [1],
                },
                "filter_properties": {
                    "scheduler_hints": {"query": ["=", "$host", "h"], "different_host": ["x", "y"]},
                    "ignore_hosts": ["h1"], "force_hosts": ["h2"], "instance_group": group,
                    "zonecast_strict": true,
                    "retry": {"num_attempts": 2, "hosts": ["h3", ["h4", "node"]], "exc": "hunter2"},
                },
            })
        };
        let cases = [
            bare,
            full(json!({"uuid": "g"})),
            full(json!({"uuid": "g", "policy": "soft-affinity", "members": ["m"]})),
            full(json!({"uuid": "g", "policy": "anti-affinity", "rules": {"max_server_per_host": 3}})),
        ];
        for args in cases {
            let body = json!({"method": "run_instance", "args": args, "_context_auth_token": "hunter2"});
            let method = read_request(body.to_string().as_bytes()).unwrap().method;
            let Method::RunInstance(request) = method else { panic!("{method:?}") };
            let call = explain_call(&request, Some("h9"), "replies");
            assert!(!str::from_utf8(&call).unwrap().contains("hunter2"));
            assert_eq!(
                read_request(&call).unwrap().method,
                Method::Explain { request, why_not: Some("h9".into()) }
            );
        }
    }
}
