//! `zone_offers`: a parent asks what a child could offer for several requests at once.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::{Args, Origin};
use crate::api::RunInstance;
use crate::model::{ApiError, Request};
use crate::wire::field_error::FieldError;
use crate::wire::json::{self, Object};
use crate::wire::limits::MAX_INSTANCES;
use crate::wire::message::Method;
use crate::wire::scalar::Amount;

/// How a child is to answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OfferMode {
    /// It answers at once, from what it knows and from its likeliest children. About a server group it
    /// reads all of its journal first.
    #[serde(rename = "hasty")]
    Cached,
    /// It reads all of its journal and asks all its live children, so that a refusal can rest on the answer.
    #[serde(rename = "firm")]
    Synced,
    /// It answers as for `Synced`, and adds a blob to each offer.
    Sealed,
}

#[derive(Serialize, Deserialize)]
struct Call<'a> {
    method: &'a str,
    args: OfferArgs<'a>,
}

#[derive(Serialize, Deserialize)]
struct OfferArgs<'a> {
    #[serde(rename = "terms")]
    mode: OfferMode,
    /// Each request comes with its number of instances.
    #[serde(borrow, rename = "wishes")]
    requests: Vec<(&'a RawValue, u16)>,
}

/// The arguments of a `select_hosts` for instances like a request's.
pub fn offer_request(request: &Request, mode: OfferMode) -> Box<RawValue> {
    let mut args = json!(RunInstance::like(request));
    if mode == OfferMode::Sealed {
        // A blob is tied to the reservation. In the other modes it would only keep like requests apart.
        args["request_spec"]["instance_properties"]["reservation_id"] = json!(request.reservation_id);
    }
    if let Some(batch) = request.spread_batch() {
        // The child counts an earlier share when it places, so it must not offer that room again.
        args["filter_properties"]["zonecast_batch"] = json!(batch);
    }
    to_raw_value(&args).expect("a request is plain JSON")
}

/// Writes the call. Its requests may come to [`MAX_INSTANCES`] instances in all.
pub fn offers_call<'a>(mode: OfferMode, requests: impl Iterator<Item = (&'a RawValue, usize)>) -> Bytes {
    let requests =
        requests.map(|(request, count)| (request, u16::try_from(count).unwrap_or(u16::MAX))).collect();
    serde_json::to_vec(&Call { method: "zone_offers", args: OfferArgs { mode, requests } })
        .expect("a call is plain JSON")
        .into()
}

/// Reads the call. A request that cannot be read fails alone, since the others have other callers.
pub fn read_offers_call(origin: &Origin<'_>) -> Result<Method, FieldError> {
    let OfferArgs { mode, requests } = json::parse::<Call<'_>>(origin.text)?.args;
    if requests.iter().map(|&(_, count)| usize::from(count)).sum::<usize>() > MAX_INSTANCES {
        return Err(FieldError::at("args.wishes", format!("come to more than {MAX_INSTANCES} instances")));
    }
    let read = |(text, count): (&RawValue, u16)| {
        let mut args: Args<'_> = json::parse_object(text.get())?;
        if let Object(Some(spec)) = &mut args.request_spec {
            (spec.num_instances, spec.instance_uuids) = (Amount(Some(count.into())), None);
        }
        args.select_hosts(&Origin { text: "", project: None, is_admin: false, ..*origin })
            .map_err(ApiError::from)
    };
    Ok(Method::ZoneOffers { mode, requests: requests.into_iter().map(read).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::read_request;

    #[test]
    fn a_child_plans_an_offer_request_as_its_parent_would_the_request() {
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
            OfferMode::Sealed,
            [(RawValue::TRUE, 1), (&*offer_request(&request, OfferMode::Sealed), 2)].into_iter(),
        );
        let Method::ZoneOffers { mut requests, .. } = read_request(&call).unwrap().method else { panic!() };
        let read = requests.pop().unwrap().unwrap();
        assert_eq!((read.instances.len(), requests[0].is_err()), (2, true));
        assert_eq!(Request { instances: request.instances.clone(), ..read }, request);
    }
}
