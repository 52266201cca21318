//! Reads the call `explain`.

use super::{Args, Origin};
use crate::model::ErrorClass;
use crate::wire::Method;
use crate::wire::field_error::FieldError;

impl Args<'_> {
    pub fn explain(mut self, origin: &Origin<'_>) -> Result<Method, FieldError> {
        if !origin.is_admin {
            return Err(FieldError::new("explain names hosts, so it needs an admin's context")
                .with_class(ErrorClass::AdminRequired));
        }
        let why_not = self.why_not.0.take();
        // The request is judged as its owner's, who cannot name a host in an availability zone.
        let request = self.request(&Origin { is_admin: false, ..*origin }, usize::MAX)?;
        Ok(Method::Explain { request, why_not })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::Explain;
    use crate::wire::{read_request, write_call};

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
            let call = write_call(&Explain::new(&request, Some("h9".into())), "replies");
            assert!(!str::from_utf8(&call).unwrap().contains("hunter2"));
            assert_eq!(
                read_request(&call).unwrap().method,
                Method::Explain { request, why_not: Some("h9".into()) }
            );
        }
    }
}
