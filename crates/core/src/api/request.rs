//! The one encoder of a request for instances, and the calls that carry one.
//!
//! `wire::request` reads these arguments with types of its own, which borrow, and accept every dialect.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::model::{Blob, Flavor, Group, GroupPolicy, Name, Properties, Request, Retry, is_default};

/// The arguments of `run_instance`. They may hold user data, and so have no `Debug`.
#[derive(Default, Serialize)]
pub struct RunInstance {
    #[serde(skip_serializing_if = "is_default")]
    pub topic: Option<Name>,
    pub request_spec: RequestSpec,
    pub filter_properties: FilterProperties,
}

#[derive(Default, Serialize)]
pub struct RequestSpec {
    pub instance_type: InstanceType,
    pub instance_properties: InstanceProperties,
    pub image: ImageSpec,
    #[serde(skip_serializing_if = "is_default")]
    pub instance_uuids: Vec<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub num_instances: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub min_count: Option<usize>,
    /// The root device is on a volume.
    #[serde(skip_serializing_if = "is_default")]
    pub is_bfv: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub numa_topology: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub filter: Option<Name>,
}

/// A flavor, as a message gives it.
#[derive(Default, Serialize)]
pub struct InstanceType {
    pub name: Option<Name>,
    pub memory_mb: i64,
    pub vcpus: i64,
    pub root_gb: i64,
    pub ephemeral_gb: i64,
    #[serde(rename = "swap")]
    pub swap_mb: i64,
    pub extra_specs: Properties,
}

#[derive(Default, Serialize)]
pub struct InstanceProperties {
    pub project_id: Option<Name>,
    pub availability_zone: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub reservation_id: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub display_name: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub image_ref: Option<Name>,
    /// The data for cloud-init, in base64.
    #[serde(skip_serializing_if = "is_default")]
    pub user_data: Option<String>,
    /// Public SSH keys, one a line.
    #[serde(skip_serializing_if = "is_default")]
    pub key_data: Option<String>,
}

#[derive(Default, Serialize)]
pub struct ImageSpec {
    pub id: Option<Name>,
    pub properties: Properties,
}

#[derive(Default, Serialize)]
pub struct FilterProperties {
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler_hints: BTreeMap<Name, Vec<Name>>,
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_hosts: Vec<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub force_hosts: Vec<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub force_nodes: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_group: Option<InstanceGroup>,
    #[serde(skip_serializing_if = "is_default")]
    pub pci_requests: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry: Option<Value>,
    /// Refuse the request if any of it would be ignored.
    #[serde(skip_serializing_if = "is_default")]
    pub zonecast_strict: bool,
    /// The seconds for which the request may wait for room.
    #[serde(skip_serializing_if = "is_default")]
    pub zonecast_queue: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub zonecast_priority: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub zonecast_preemptible: bool,
    /// The number in each instance's name.
    #[serde(skip_serializing_if = "is_default")]
    pub zonecast_numbers: Vec<u32>,
}

/// A server group, as a message gives it.
#[derive(Default, Serialize)]
pub struct InstanceGroup {
    pub uuid: Name,
    pub policy: Option<Name>,
    pub rules: GroupRules,
    pub members: Vec<Name>,
}

#[derive(Default, Serialize)]
pub struct GroupRules {
    pub max_server_per_host: Option<u32>,
}

impl RunInstance {
    /// Encodes what the planner reads of a request, apart from its instances. So the result holds no
    /// secret, and is the same for like requests.
    pub fn like(request: &Request) -> Self {
        // The model knows only whether these lists had an item.
        let list_if = |is_given: bool| is_given.then(|| json!([{}]));
        let request_spec = RequestSpec {
            instance_type: request.flavor.clone().into(),
            instance_properties: InstanceProperties {
                project_id: request.project_id.clone(),
                availability_zone: request.availability_zone.clone(),
                ..InstanceProperties::default()
            },
            image: ImageSpec { id: request.image.id.clone(), properties: request.image.properties.clone() },
            is_bfv: request.is_root_on_volume(),
            numa_topology: list_if(request.has_numa_topology),
            filter: request.host_filter.clone(),
            ..RequestSpec::default()
        };
        let filter_properties = FilterProperties {
            scheduler_hints: request.hints.clone(),
            ignore_hosts: request.ignore_hosts.clone(),
            force_hosts: request.force_hosts.clone(),
            force_nodes: request.force_nodes.clone(),
            instance_group: request.group.as_ref().map(InstanceGroup::from),
            pci_requests: list_if(request.has_pci_requests),
            retry: (!is_default(&request.retry)).then(|| encode_retry(&request.retry)),
            zonecast_strict: request.is_strict,
            zonecast_preemptible: request.is_preemptible,
            ..FilterProperties::default()
        };
        Self { topic: Some(request.topic.clone()), request_spec, filter_properties }
    }
}

impl From<RequestSpec> for RunInstance {
    fn from(request_spec: RequestSpec) -> Self {
        Self { request_spec, ..Self::default() }
    }
}

impl From<Flavor> for InstanceType {
    fn from(flavor: Flavor) -> Self {
        let Flavor { name, memory_mb, vcpus, root_gb, ephemeral_gb, swap_mb, extra_specs } = flavor;
        Self { name, memory_mb, vcpus, root_gb, ephemeral_gb, swap_mb, extra_specs }
    }
}

impl From<&Group> for InstanceGroup {
    fn from(group: &Group) -> Self {
        let (policy, max_server_per_host) = match group.policy {
            Some(GroupPolicy::AntiAffinity { max_server_per_host }) => {
                (Some("anti-affinity".into()), Some(max_server_per_host))
            }
            other => (json!(other).as_str().map(Name::from), None),
        };
        let rules = GroupRules { max_server_per_host };
        Self { uuid: group.id.clone(), policy, rules, members: group.members.clone() }
    }
}

fn encode_retry(retry: &Retry) -> Value {
    let hosts: Vec<_> = retry.hosts.iter().map(|tried| (&tried.host, &tried.node)).collect();
    json!({"num_attempts": retry.attempts, "hosts": hosts})
}

/// The part of a `schedule_result` that commands read. It is also the reply to `run_instance`.
#[derive(Deserialize)]
pub struct RunInstanceReply {
    pub placements: Vec<Placement>,
    pub unplaced: Vec<Name>,
    #[serde(default)]
    pub waiting: Vec<Name>,
    pub reason: Option<String>,
}

#[derive(Deserialize)]
pub struct Placement {
    pub instance: Name,
    pub host: Name,
}

/// Asks where a request would go, and why.
#[derive(Serialize)]
pub struct Explain {
    #[serde(flatten)]
    request: RunInstance,
    /// A host whose rejection is also to be explained.
    why_not: Option<Name>,
}

impl Explain {
    pub fn new(request: &Request, why_not: Option<Name>) -> Self {
        let mut args = RunInstance::like(request);
        args.request_spec.instance_uuids = request.instances.clone();
        args.request_spec.min_count = Some(request.min_count);
        Self { request: args, why_not }
    }
}

/// An item of the reply to `select`. `blob` lets a later `run_instance` take the offer.
#[derive(Serialize)]
#[serde(untagged)]
pub enum SelectItem {
    Host { blob: Option<Blob>, capabilities: Map<String, Value>, hostname: Name, weight: f64 },
    Child { blob: Option<Blob>, child_blob: Option<Blob>, child_zone: Name, weight: f64 },
}
