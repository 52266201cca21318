//! The arguments of `select_destinations`. No type here has a field for a token, or for a cell's URLs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::object::{DATA, List, Versioned, or_default};
use crate::model::hardware::{
    CpuPolicy, CpuSet, DeviceMatch, DeviceRequest, DeviceType, EmulatorPolicy, MAX_CELLS, MAX_CPUS, Needs,
    Node, NumaPolicy, PageSize, ThreadPolicy,
};
use crate::model::{self, COMPUTE, GroupPolicy, LabelsRef, Name, Properties, Request, flag};
use crate::nova::{self, Call, Network, Traits};
use crate::wire::field_error::FieldError;
use crate::wire::json;
use crate::wire::limits::{MAX_INSTANCES, MAX_NAME_BYTES};
use crate::wire::scalar::{check_name, first_repeat};

/// The planner has a bit for each of a guest's requests for devices.
const MAX_PCI_REQUESTS: usize = 64;

#[derive(Deserialize)]
struct Args {
    spec_obj: Versioned<RequestSpec>,
    instance_uuids: Option<Vec<Name>>,
    #[serde(default)]
    return_objects: bool,
    #[serde(default)]
    return_alternates: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestSpec {
    instance_uuid: Option<Name>,
    project_id: Option<Name>,
    user_id: Option<Name>,
    availability_zone: Option<Name>,
    flavor: Option<Versioned<Flavor>>,
    image: Option<Versioned<Image>>,
    numa_topology: Option<Versioned<NumaTopology>>,
    pci_requests: Option<Versioned<PciRequests>>,
    ignore_hosts: Option<Vec<Name>>,
    force_hosts: Option<Vec<Name>>,
    force_nodes: Option<Vec<Name>>,
    requested_destination: Option<Versioned<Destination>>,
    instance_group: Option<Versioned<InstanceGroup>>,
    scheduler_hints: Option<BTreeMap<Name, Vec<Name>>>,
    is_bfv: Option<bool>,
    requested_resources: Option<Vec<Versioned<RequestGroup>>>,
    request_level_params: Option<Versioned<LevelParams>>,
    requested_networks: Option<List<NetworkRequest>>,
    network_metadata: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Flavor {
    name: Option<Name>,
    memory_mb: u32,
    vcpus: u32,
    root_gb: Option<u32>,
    ephemeral_gb: Option<u32>,
    swap: Option<u32>,
    extra_specs: Option<Properties>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Image {
    id: Option<Name>,
    disk_format: Option<Name>,
    properties: Option<Versioned<BTreeMap<Name, Value>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NumaTopology {
    cells: Vec<Versioned<NumaCell>>,
    emulator_threads_policy: Option<EmulatorPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NumaCell {
    cpuset: Option<Vec<u32>>,
    pcpuset: Option<Vec<u32>>,
    memory: u32,
    pagesize: Option<i32>,
    cpu_policy: Option<CpuPolicy>,
    cpu_thread_policy: Option<ThreadPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PciRequests {
    requests: Vec<Versioned<PciRequest>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PciRequest {
    count: u32,
    spec: Vec<BTreeMap<Name, Option<Name>>>,
    alias_name: Option<Name>,
    request_id: Option<Name>,
    numa_policy: Option<NumaPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Destination {
    host: Option<Name>,
    node: Option<Name>,
    cell: Option<Versioned<Cell>>,
    aggregates: Option<Vec<Name>>,
    forbidden_aggregates: Option<BTreeSet<Name>>,
    allow_cross_cell_move: bool,
}

#[derive(Deserialize)]
struct Cell {
    uuid: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InstanceGroup {
    uuid: Name,
    policy: Option<Name>,
    policies: Option<Vec<Name>>,
    members: Option<Vec<Name>>,
    hosts: Option<BTreeSet<Name>>,
    _rules: Option<Properties>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestGroup {
    requester_id: Option<Name>,
    resources: BTreeMap<Name, u32>,
    required_traits: BTreeSet<Name>,
    forbidden_traits: BTreeSet<Name>,
    aggregates: Vec<BTreeSet<Name>>,
    forbidden_aggregates: BTreeSet<Name>,
    in_tree: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LevelParams {
    root_required: BTreeSet<Name>,
    root_forbidden: BTreeSet<Name>,
    #[serde(deserialize_with = "or_default")]
    same_subtree: Vec<Vec<Name>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NetworkRequest {
    network_id: Option<Name>,
    port_id: Option<Name>,
}

fn fields<T: Default>(object: Option<Versioned<T>>) -> T {
    object.unwrap_or_default().data
}

pub fn read(args: &str, context_user: Option<&Name>) -> Result<Call, FieldError> {
    let Args { spec_obj, instance_uuids, return_objects, return_alternates } = json::parse(args)?;
    let spec = spec_obj.data;
    let instances = instance_uuids.unwrap_or_else(|| spec.instance_uuid.into_iter().collect());
    check_instances(&instances).map_err(|problem| FieldError::at("instance_uuids", problem))?;
    let name = |name: Option<Name>, field| {
        let name = name.ok_or_else(|| FieldError::missing(field))?;
        check_name(&name, MAX_NAME_BYTES).map_err(|problem| FieldError::at(field, problem))?;
        Ok::<_, FieldError>(name)
    };
    let project_id = name(spec.project_id, "spec_obj.project_id")?;
    let user_id = name(spec.user_id.or(context_user.cloned()), "spec_obj.user_id")?;
    let flavor = spec.flavor.ok_or_else(|| FieldError::missing("spec_obj.flavor"))?.data.read();
    let (image, levels) = (fields(spec.image), fields(spec.request_level_params));
    let pci_requests: Vec<_> = fields(spec.pci_requests).requests.into_iter().map(|it| it.data).collect();
    let of_aliases = pci_requests.iter().filter(|request| request.alias_name.is_some());
    let alias_request_ids = of_aliases.filter_map(|request| request.request_id.clone()).collect();
    let needs = needs(fields(spec.numa_topology), pci_requests, spec.network_metadata.as_ref())?;
    let (group, group_hosts) =
        spec.instance_group.map(|group| group.data.read(&project_id)).transpose()?.unzip();
    let hints = spec.scheduler_hints.unwrap_or_default();
    let groups = spec.requested_resources.into_iter().flatten().map(|group| group.data.read());
    let networks = spec.requested_networks.into_iter().flat_map(|list| list.0);
    Ok(Call {
        is_rebuild: hints
            .get("_nova_check_type")
            .is_some_and(|kinds| kinds.iter().any(|it| **it == *"rebuild")),
        request: Request {
            topic: COMPUTE.into(),
            min_count: instances.len(),
            instances,
            labels: LabelsRef {
                user: Some(&user_id),
                flavor: flavor.name.as_deref(),
                ..LabelsRef::default()
            }
            .pack(),
            flavor,
            image: model::Image { id: image.id, properties: image_properties(fields(image.properties)) },
            project_id: Some(project_id),
            availability_zone: spec.availability_zone.filter(|zone| !zone.is_empty()),
            hints,
            ignore_hosts: spec.ignore_hosts.unwrap_or_default(),
            force_hosts: spec.force_hosts.unwrap_or_default(),
            force_nodes: spec.force_nodes.unwrap_or_default(),
            group,
            needs,
            ..Request::default()
        },
        user_id,
        destination: fields(spec.requested_destination).read(),
        groups: groups.collect::<Result<_, _>>()?,
        root_traits: Traits { required: levels.root_required, forbidden: levels.root_forbidden },
        same_subtree: levels.same_subtree,
        alias_request_ids,
        disk_format: image.disk_format,
        is_root_on_volume: spec.is_bfv == Some(true),
        networks: networks.filter_map(NetworkRequest::read).collect(),
        network_metadata: spec.network_metadata,
        group_hosts: group_hosts.unwrap_or_default(),
        returns_objects: return_objects,
        returns_alternates: return_alternates && return_objects,
    })
}

fn check_instances(instances: &[Name]) -> Result<(), String> {
    if instances.is_empty() || instances.len() > MAX_INSTANCES {
        return Err(format!("must have from 1 to {MAX_INSTANCES} servers"));
    }
    if instances.iter().any(|id| uuid::Uuid::try_parse(id).is_err()) {
        return Err("must be uuids".into());
    }
    first_repeat(instances.iter()).map_or(Ok(()), |_| Err("names a server twice".into()))
}

/// Each property as Python would print it, which is what an aggregate's metadata is compared with.
fn image_properties(given: BTreeMap<Name, Value>) -> Properties {
    let mut properties = Properties::new();
    for (key, value) in given {
        match value {
            Value::Array(names) if *key == *"traits_required" => {
                let keys = names.iter().filter_map(Value::as_str).map(|name| format!("trait:{name}"));
                properties.extend(keys.map(|key| (key.into(), "required".into())));
            }
            Value::String(text) => drop(properties.insert(key, text.into())),
            Value::Bool(is_on) => drop(properties.insert(key, if is_on { "True" } else { "False" }.into())),
            Value::Number(number) => drop(properties.insert(key, number.to_string().into())),
            Value::Null | Value::Array(_) | Value::Object(_) => {}
        }
    }
    properties
}

fn needs(
    topology: NumaTopology,
    pci_requests: Vec<PciRequest>,
    network_metadata: Option<&Value>,
) -> Result<Option<Arc<Needs>>, FieldError> {
    if topology.cells.len() > MAX_CELLS {
        return Err(FieldError::at("spec_obj.numa_topology", format!("has more than {MAX_CELLS} cells")));
    }
    if pci_requests.len() > MAX_PCI_REQUESTS {
        return Err(FieldError::at("spec_obj.pci_requests", format!("has more than {MAX_PCI_REQUESTS}")));
    }
    let first = topology.cells.first().map(|cell| &cell.data);
    let cpu_policy = first.and_then(|cell| cell.cpu_policy).unwrap_or_default();
    let needs = Needs {
        cpu_policy,
        thread_policy: first.and_then(|cell| cell.cpu_thread_policy).unwrap_or_default(),
        emulator_threads: topology.emulator_threads_policy,
        needs_divided_host: cpu_policy == CpuPolicy::Mixed,
        networks: first
            .and(network_metadata)
            .map_or_else(Vec::new, |it| model::hardware::networks_in(&it[DATA])),
        nodes: topology.cells.into_iter().map(|cell| cell.data.read()).collect::<Result<_, _>>()?,
        devices: pci_requests.into_iter().filter(|request| request.count > 0).map(PciRequest::read).collect(),
    };
    Ok((!needs.nodes.is_empty() || !needs.devices.is_empty()).then(|| Arc::new(needs)))
}

impl Flavor {
    fn read(self) -> model::Flavor {
        model::Flavor {
            name: self.name,
            memory_mb: self.memory_mb.into(),
            vcpus: self.vcpus.into(),
            root_gb: self.root_gb.unwrap_or(0).into(),
            ephemeral_gb: self.ephemeral_gb.unwrap_or(0).into(),
            swap_mb: self.swap.unwrap_or(0).into(),
            extra_specs: self.extra_specs.unwrap_or_default(),
        }
    }
}

impl NumaCell {
    fn read(self) -> Result<Node, FieldError> {
        let (shared, pinned) = (self.cpuset.unwrap_or_default(), self.pcpuset.unwrap_or_default());
        if shared.iter().chain(&pinned).any(|&cpu| cpu >= MAX_CPUS) {
            return Err(FieldError::at("spec_obj.numa_topology", format!("has a vCPU past {MAX_CPUS}")));
        }
        let vcpus: CpuSet = shared.iter().chain(&pinned).copied().collect();
        // An object from before `pcpuset` has its pinned vCPUs in `cpuset`.
        let is_dedicated = self.cpu_policy == Some(CpuPolicy::Dedicated);
        let page_size = match self.pagesize.unwrap_or(0) {
            -1 => Some(PageSize::Small),
            -2 => Some(PageSize::Large),
            -3 => Some(PageSize::Any),
            size_kb @ 1.. => Some(PageSize::Kb(size_kb.into())),
            _ => None,
        };
        let pinned = if is_dedicated { vcpus.clone() } else { pinned.into_iter().collect() };
        Ok(Node { vcpus, pinned, memory_mb: self.memory.into(), page_size, ..Node::default() })
    }
}

impl PciRequest {
    fn read(self) -> DeviceRequest {
        let read_match = |spec: BTreeMap<Name, Option<Name>>| {
            let mut found = DeviceMatch::default();
            for (key, value) in spec {
                let value = value.unwrap_or_default();
                match &*key {
                    "vendor_id" => found.vendor_id = value,
                    "product_id" => found.product_id = value,
                    "dev_type" => found.device_type = DeviceType::named(&value),
                    "live_migratable" => found.live_migratable = flag(&value),
                    // These are for Placement.
                    "resource_class" | "traits" | "rp_uuids" => {}
                    _ => drop(found.tags.insert(key, value)),
                }
            }
            found
        };
        DeviceRequest {
            alias: self.alias_name.unwrap_or_else(|| "for a port".into()),
            count: self.count,
            matches: self.spec.into_iter().map(read_match).collect(),
            numa_policy: self.numa_policy.unwrap_or_default(),
        }
    }
}

impl Destination {
    fn read(self) -> nova::Destination {
        let any_of = |uuids: Name| uuids.split(',').map(Name::from).collect();
        nova::Destination {
            host: self.host,
            node: self.node,
            cell: self.cell.map(|cell| cell.data.uuid),
            allows_other_cells: self.allow_cross_cell_move,
            aggregates: self.aggregates.into_iter().flatten().map(any_of).collect(),
            forbidden_aggregates: self.forbidden_aggregates.unwrap_or_default(),
        }
    }
}

impl InstanceGroup {
    fn read(self, project: &Name) -> Result<(model::Group, BTreeSet<Name>), FieldError> {
        let bad = |field, problem: &str| FieldError::at(field, problem).under("spec_obj.instance_group");
        check_name(&self.uuid, MAX_NAME_BYTES).map_err(|problem| bad("uuid", &problem))?;
        let name = self.policy.or(self.policies.into_iter().flatten().next()).unwrap_or_default();
        let mut policy = GroupPolicy::named(&name).ok_or_else(|| bad("policy", GroupPolicy::CHOICES))?;
        if let GroupPolicy::AntiAffinity { max_server_per_host } = &mut policy
            && let Some(given) = self._rules.unwrap_or_default().get("max_server_per_host")
        {
            *max_server_per_host = given.parse().map_err(|_| bad("_rules", "must give a whole number"))?;
        }
        let (members, owner) = (self.members.unwrap_or_default(), Some(project.clone()));
        Ok((
            model::Group { id: self.uuid, policy: Some(policy), members, owner },
            self.hosts.unwrap_or_default(),
        ))
    }
}

impl RequestGroup {
    fn read(self) -> Result<(Name, nova::Group), FieldError> {
        let suffix = self.requester_id.filter(|id| !id.is_empty());
        let group = nova::Group {
            resources: self.resources.into_iter().map(|(class, amount)| (class, amount.into())).collect(),
            traits: Traits { required: self.required_traits, forbidden: self.forbidden_traits },
            member_of: self.aggregates,
            not_member_of: self.forbidden_aggregates,
            in_tree: self.in_tree,
        };
        Ok((suffix.ok_or_else(|| FieldError::missing("spec_obj.requested_resources.requester_id"))?, group))
    }
}

impl NetworkRequest {
    /// A network's id may also be `auto` or `none`.
    fn read(self) -> Option<Network> {
        let is_uuid = |id: &Name| uuid::Uuid::try_parse(id).is_ok();
        self.port_id
            .filter(is_uuid)
            .map(Network::Port)
            .or(self.network_id.filter(is_uuid).map(Network::Network))
    }
}
