//! `zone_offers`: a parent asks what a child could do for several wishes at once.
//!
//! A wish is written afresh from what the planner reads of a request. So it holds no secret, and like
//! requests give the same text.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::{Args, Origin};
use crate::model::{ApiError, Flavor, GroupPolicy, Request};
use crate::wire::fault::Fault;
use crate::wire::json::{self, Object};
use crate::wire::limits::MAX_INSTANCES;
use crate::wire::message::Method;
use crate::wire::scalar::Amount;

/// How a child is to answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Terms {
    /// At once, from what it knows and from its likeliest children.
    #[serde(rename = "hasty")]
    Cached,
    /// Well enough for a refusal to rest on: after all that is in its journal, from all its live children.
    #[serde(rename = "firm")]
    Synced,
    /// Firmly, and with a blob for each offer.
    Sealed,
}

#[derive(Serialize, Deserialize)]
struct Call<'a> {
    method: &'a str,
    args: Wishes<'a>,
}

#[derive(Serialize, Deserialize)]
struct Wishes<'a> {
    terms: Terms,
    /// Each with its number of instances.
    #[serde(borrow)]
    wishes: Vec<(&'a RawValue, u16)>,
}

/// A flavor, as a message gives it.
pub fn instance_type(flavor: &Flavor) -> Value {
    let Flavor { name, memory_mb, vcpus, root_gb, ephemeral_gb, swap_mb, extra_specs } = flavor;
    json!({
        "name": name, "memory_mb": memory_mb, "vcpus": vcpus, "root_gb": root_gb,
        "ephemeral_gb": ephemeral_gb, "swap": swap_mb, "extra_specs": extra_specs,
    })
}

/// The arguments of a `select_hosts` for instances like a request's.
pub fn wish(request: &Request, terms: Terms) -> Box<RawValue> {
    let mut spec = json!({
        "instance_type": instance_type(&request.flavor),
        "instance_properties": {"project_id": request.project_id, "availability_zone": request.availability_zone},
        "image": {"id": request.image.id, "properties": request.image.properties},
    });
    let mut properties = Map::new();
    // Few requests have these, and a wish is written for each.
    let mut add = |key: &str, is_given: bool, value: &dyn Fn() -> Value| {
        properties.extend(is_given.then(|| (key.to_owned(), value())));
    };
    add("scheduler_hints", !request.hints.is_empty(), &|| json!(request.hints));
    add("ignore_hosts", !request.ignore_hosts.is_empty(), &|| json!(request.ignore_hosts));
    add("force_hosts", !request.force_hosts.is_empty(), &|| json!(request.force_hosts));
    add("force_nodes", !request.force_nodes.is_empty(), &|| json!(request.force_nodes));
    add("zonecast_strict", request.is_strict, &|| json!(true));
    add("pci_requests", request.has_pci_requests, &|| json!([{}]));
    add("retry", request.retry != Default::default(), &|| {
        let hosts: Vec<_> = request.retry.hosts.iter().map(|tried| (&tried.host, &tried.node)).collect();
        json!({"num_attempts": request.retry.attempts, "hosts": hosts})
    });
    if let Some(group) = &request.group {
        let (policy, most) = match group.policy {
            Some(GroupPolicy::AntiAffinity { max_server_per_host }) => {
                (json!("anti-affinity"), Some(max_server_per_host))
            }
            other => (json!(other), None),
        };
        let rules = json!({"max_server_per_host": most});
        add(
            "instance_group",
            true,
            &|| json!({"uuid": group.id, "policy": policy, "rules": rules, "members": group.members}),
        );
    }
    if request.is_root_on_volume() {
        spec["is_bfv"] = true.into();
    }
    if request.has_numa_topology {
        spec["numa_topology"] = json!([{}]);
    }
    if let Some(filter) = &request.host_filter {
        spec["filter"] = json!(filter);
    }
    if terms == Terms::Sealed {
        // A blob is tied to it. Otherwise it would only keep like requests apart.
        spec["instance_properties"]["reservation_id"] = json!(request.reservation_id);
    }
    to_raw_value(&json!({"topic": request.topic, "request_spec": spec, "filter_properties": properties}))
        .expect("a wish is plain JSON")
}

/// The call. Its wishes may come to [`MAX_INSTANCES`] instances in all.
pub fn offers_call<'a>(terms: Terms, wishes: impl Iterator<Item = (&'a RawValue, usize)>) -> Bytes {
    let wishes = wishes.map(|(wish, count)| (wish, u16::try_from(count).unwrap_or(u16::MAX))).collect();
    serde_json::to_vec(&Call { method: "zone_offers", args: Wishes { terms, wishes } })
        .expect("a call is plain JSON")
        .into()
}

/// Reads the call. A wish that cannot be read fails alone, since the others are for other requests.
pub fn read_offers_call(origin: &Origin<'_>) -> Result<Method, ApiError> {
    let Wishes { terms, wishes } = json::parse::<Call<'_>>(origin.text)?.args;
    if wishes.iter().map(|&(_, count)| usize::from(count)).sum::<usize>() > MAX_INSTANCES {
        return Err(Fault::at("args.wishes", format!("come to more than {MAX_INSTANCES} instances")).into());
    }
    let read = |(wish, count): (&RawValue, u16)| {
        let mut args: Args<'_> = json::parse_object(wish.get())?;
        if let Object(Some(spec)) = &mut args.request_spec {
            (spec.num_instances, spec.instance_uuids) = (Amount(Some(count.into())), None);
        }
        args.select_hosts(&Origin { text: "", project: None, is_admin: false, ..*origin })
    };
    Ok(Method::ZoneOffers { terms, wishes: wishes.into_iter().map(read).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::read_request;

    #[test]
    fn a_child_plans_a_wish_as_its_parent_would_the_request() {
        let flavor = json!({
            "name": "m1", "memory_mb": 512, "vcpus": 2, "root_gb": 10, "ephemeral_gb": 5, "swap": 100,
            "extra_specs": {"resources:VGPU": "1"},
        });
        let spec = json!({
            "instance_type": flavor, "num_instances": 2, "is_bfv": true, "filter": "JsonFilter",
            "instance_properties": {"availability_zone": "east:h1", "reservation_id": "r-1"},
            "image": {"id": "i", "properties": {"architecture": "amd64"}},
            "numa_topology": {"cells": [1]}, "pci_requests": [1],
        });
        let properties = json!({
            "scheduler_hints": {"query": [">", "$free_ram_mb", 1], "different_host": ["a", "b"]},
            "ignore_hosts": ["h2"], "force_nodes": ["n"], "retry": {"num_attempts": 2, "hosts": ["h3", ["h4", "n"]]},
            "instance_group": {"uuid": "g", "policy": "anti-affinity", "rules": {"max_server_per_host": 2}, "members": ["m"]},
        });
        let args = json!({"request_spec": spec, "filter_properties": properties});
        let body =
            json!({"method": "select", "args": args, "_context_project_id": "p", "_context_is_admin": true});
        let Method::Select(request) = read_request(body.to_string().as_bytes()).unwrap().method else {
            panic!()
        };

        let call = offers_call(
            Terms::Sealed,
            [(RawValue::TRUE, 1), (&*wish(&request, Terms::Sealed), 2)].into_iter(),
        );
        let Method::ZoneOffers { mut wishes, .. } = read_request(&call).unwrap().method else { panic!() };
        let wished = wishes.pop().unwrap().unwrap();
        assert_eq!((wished.instances.len(), wishes[0].is_err()), (2, true));
        assert_eq!(Request { instances: request.instances.clone(), ..wished }, request);
    }
}
