//! Nova's translation of a request into a query for Placement, with its fourteen pre-filters.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Call, Catalog, NetworkNeeds, Query, Settings, Traits};
use crate::model::hardware::{CpuPolicy, ThreadPolicy};
use crate::model::{
    AVAILABILITY_ZONE, ApiError, Confinement, ErrorClass, Name, Narrowing, Request, Resources,
};

/// The classes that need no `CUSTOM_` before them. Nova ignores an extra spec that names another.
const STANDARD_CLASSES: &str = "VCPU MEMORY_MB DISK_GB PCI_DEVICE SRIOV_NET_VF NUMA_SOCKET NUMA_CORE NUMA_THREAD \
    NUMA_MEMORY_MB IPV4_ADDRESS VGPU VGPU_DISPLAY_HEAD NET_BW_EGR_KILOBIT_PER_SEC NET_BW_IGR_KILOBIT_PER_SEC PCPU \
    MEM_ENCRYPTION_CONTEXT FPGA PGPU NET_PACKET_RATE_KILOPACKET_PER_SEC NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC \
    NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC";

/// The traits of features that a pre-filter asks of the root. They open no isolated aggregate.
const ROOT_TRAIT_PREFIXES: [&str; 5] = [
    "COMPUTE_ACCELERATORS",
    "COMPUTE_EPHEMERAL_ENCRYPTION",
    "COMPUTE_NET_VIRTIO_PACKED",
    "COMPUTE_SECURITY_TPM_SECRET",
    "COMPUTE_SOUND_MODEL",
];

/// The image properties that `image_metadata_prefilter` reads, each with the start of its traits.
const IMAGE_TRAITS: [(&str, &str); 7] = [
    ("hw_cdrom_bus", "COMPUTE_STORAGE_BUS"),
    ("hw_disk_bus", "COMPUTE_STORAGE_BUS"),
    ("hw_video_model", "COMPUTE_GRAPHICS_MODEL"),
    ("hw_vif_model", "COMPUTE_NET_VIF_MODEL"),
    ("hw_architecture", "HW_ARCH"),
    ("hw_emulation_architecture", "COMPUTE_ARCH"),
    ("hw_viommu_model", "COMPUTE_VIOMMU"),
];

const OWNER_TRAIT: &str = "OWNER_NOVA";

/// From this version of its service on, a node has [`OWNER_TRAIT`].
const OWNER_TRAIT_SINCE: u32 = 73;

/// All that a call asks of a host, for Placement and for the planner.
#[derive(Debug, Clone, PartialEq)]
pub struct Demand {
    pub query: Arc<Query>,
    pub size: Resources,
    pub narrowing: Narrowing,
}

impl Demand {
    /// `oldest_service` is the lowest version of any compute service.
    pub fn new(
        call: &Call,
        networks: &NetworkNeeds,
        catalog: &Catalog,
        oldest_service: u32,
        settings: &Settings,
    ) -> Result<Self, ApiError> {
        let mut narrowing = narrowing(call, catalog);
        if call.is_rebuild {
            return Ok(Self { query: Arc::default(), size: Resources::default(), narrowing });
        }
        let mut query = translate(call, true)?;
        let confinements = confinements(call, &query, networks, catalog, settings)?;
        let mut root_traits = image_traits(call, catalog, settings);
        root_traits.forbidden.insert("COMPUTE_STATUS_DISABLED".into());
        if networks.has_remote_managed_port {
            root_traits.require("COMPUTE_REMOTE_MANAGED_PORTS");
        }
        let narrow = |query: &mut Query| {
            query.root_traits.add(&root_traits);
            if oldest_service >= OWNER_TRAIT_SINCE {
                require_owner(call, query);
            }
            for Confinement { names: uuids, is_forbidden, .. } in &confinements {
                match is_forbidden {
                    true => query.main_group().not_member_of.extend(uuids.iter().cloned()),
                    false => query.main_group().member_of.push(uuids.clone()),
                }
            }
        };
        narrow(&mut query);
        if pinning_policy(&call.request) == CpuPolicy::Dedicated && !settings.disable_fallback_pcpu_query {
            narrow(query.fallback.insert(Box::new(translate(call, false)?)));
        }

        let by_name = |it: Confinement| Confinement { names: catalog.names_of(&it.names), ..it };
        narrowing.aggregates = confinements.into_iter().map(by_name).collect();
        // The mirror has a tree's traits together, so it cannot tell which provider a group would get.
        for traits in query.groups.get("").map(|main| &main.traits).into_iter().chain([&query.root_traits]) {
            narrowing.traits.extend(traits.forbidden.iter().map(|name| (name.clone(), false)));
        }
        for traits in query.groups.values().map(|group| &group.traits).chain([&query.root_traits]) {
            narrowing.traits.extend(traits.required.iter().map(|name| (name.clone(), true)));
        }
        Ok(Self { size: size(&call.request, &query), query: Arc::new(query), narrowing })
    }
}

fn narrowing(call: &Call, catalog: &Catalog) -> Narrowing {
    let destination = &call.destination;
    let cells = match &destination.cell {
        Some(cell) if !destination.allows_other_cells => vec![cell.clone()],
        _ => catalog.cells.iter().filter(|cell| !cell.is_disabled).map(|cell| cell.uuid.clone()).collect(),
    };
    Narrowing {
        cells,
        home_cell: destination.cell.clone().filter(|_| destination.allows_other_cells),
        host: destination.host.clone(),
        node: destination.node.clone(),
        gives_needs: true,
        is_rebuild: call.is_rebuild,
        ..Narrowing::default()
    }
}

/// The policy that is to be turned into PCPU. A flavor that names PCPU itself has none.
fn pinning_policy(request: &Request) -> CpuPolicy {
    let names_pcpus = request
        .flavor
        .extra_specs
        .keys()
        .any(|key| spec_key(key, "resources").is_some_and(|(_, class)| class == "PCPU"));
    request.needs.as_ref().filter(|_| !names_pcpus).map_or(CpuPolicy::Shared, |needs| needs.cpu_policy)
}

/// Splits a key such as `resources1:VGPU` into its suffix and its name.
fn spec_key<'a>(key: &'a str, prefix: &str) -> Option<(&'a str, &'a str)> {
    let (suffix, name) = key.strip_prefix(prefix)?.split_once(':')?;
    let is_plain = suffix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    (is_plain && suffix.len() <= 64).then_some((suffix, name))
}

/// The query that the flavor, the image and the ports make.
fn translate(call: &Call, with_pinning: bool) -> Result<Query, ApiError> {
    let request = &call.request;
    let mut query = from_specs(request);
    let flavor_groups = query.groups.keys().filter(|suffix| !suffix.is_empty()).count();
    (query.root_traits, query.same_subtree) = (call.root_traits.clone(), call.same_subtree.clone());
    if with_pinning {
        add_pinning(request, &mut query);
    }
    for (suffix, group) in &call.groups {
        if query.groups.insert(suffix.clone(), group.clone()).is_some() {
            return Err(ApiError::new(ErrorClass::Invalid, "two of its request groups have one suffix"));
        }
    }
    add_flavor(call, &mut query);
    add_features(request, &mut query)?;
    query.groups.retain(|_, group| {
        group.resources.retain(|_, amount| *amount > 0);
        *group != super::Group::default()
    });
    if flavor_groups <= 1 && query.groups.keys().filter(|suffix| !suffix.is_empty()).count() > 1 {
        query.group_policy.get_or_insert("none".into());
    }
    Ok(query)
}

fn from_specs(request: &Request) -> Query {
    let mut query = Query::default();
    for (key, value) in &request.flavor.extra_specs {
        if let Some((suffix, class)) = spec_key(key, "resources") {
            let is_class = class.starts_with("CUSTOM_") || STANDARD_CLASSES.split(' ').any(|it| it == class);
            if let (true, Ok(amount)) = (is_class, value.trim().parse::<u32>()) {
                query.groups.entry(suffix.into()).or_default().resources.insert(class.into(), amount.into());
            }
        } else if let Some((suffix, name)) = spec_key(key, "trait") {
            let traits = &mut query.groups.entry(suffix.into()).or_default().traits;
            match &**value {
                "required" => traits.require(name),
                "forbidden" => drop(traits.forbidden.insert(name.into())),
                _ => {}
            }
        } else if **key == *"group_policy" && ["none", "isolate"].contains(&&**value) {
            query.group_policy = Some(value.clone());
        }
    }
    for (key, value) in &request.image.properties {
        if let (Some(name), "required") = (key.strip_prefix("trait:"), &**value) {
            query.main_group().traits.require(name);
        }
    }
    query
}

fn add_pinning(request: &Request, query: &mut Query) {
    let Some(needs) = &request.needs else { return };
    let main = query.main_group();
    if pinning_policy(request) != CpuPolicy::Shared {
        main.resources.insert("PCPU".into(), needs.dedicated_cpus());
    }
    if pinning_policy(request) == CpuPolicy::Mixed {
        main.resources.insert("VCPU".into(), request.flavor.vcpus - needs.pinned_vcpus());
    }
    match needs.thread_policy {
        ThreadPolicy::Prefer => {}
        ThreadPolicy::Require => main.traits.require("HW_CPU_HYPERTHREADING"),
        ThreadPolicy::Isolate => drop(main.traits.forbidden.insert("HW_CPU_HYPERTHREADING".into())),
    }
}

/// Adds the flavor's own figures, for the classes that no group names.
fn add_flavor(call: &Call, query: &mut Query) {
    let flavor = &call.request.flavor;
    let root_gb = if call.is_root_on_volume { 0 } else { flavor.root_gb };
    let disk_gb = root_gb + flavor.ephemeral_gb + (flavor.swap_mb + 1023) / 1024;
    let vcpus = if query.amount("PCPU").is_some() { 0 } else { flavor.vcpus };
    for (class, amount) in [("VCPU", vcpus), ("MEMORY_MB", flavor.memory_mb), ("DISK_GB", disk_gb)] {
        if query.amount(class).is_none() {
            query.main_group().resources.insert(class.into(), amount);
        }
    }
}

fn add_features(request: &Request, query: &mut Query) -> Result<(), ApiError> {
    let invalid = |reason| ApiError::new(ErrorClass::Invalid, reason);
    for name in request.implied_traits().map_err(invalid)? {
        match ROOT_TRAIT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            true => query.root_traits.require(name),
            false => query.main_group().traits.require(name),
        }
    }
    let (specs, main) = (&request.flavor.extra_specs, query.main_group());
    if request.encrypts_memory().map_err(invalid)? {
        main.resources.insert("MEM_ENCRYPTION_CONTEXT".into(), 1);
    }
    let pci_policy = specs.get("hw:pci_numa_affinity_policy");
    let pci_policy = pci_policy.or(request.image.properties.get("hw_pci_numa_affinity_policy"));
    if pci_policy.is_some_and(|policy| **policy == *"socket") {
        main.traits.require("COMPUTE_SOCKET_PCI_NUMA_AFFINITY");
    }
    let labels = specs.get("hw:pmem").into_iter().flat_map(|labels| labels.split(',')).map(str::trim);
    for label in labels.filter(|label| !label.is_empty()) {
        let name = format!("CUSTOM_PMEM_NAMESPACE_{}", label.to_ascii_uppercase());
        let mut words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
        words.dedup_by(|word, _| word.is_empty());
        *main.resources.entry(words.join("_").into()).or_default() += 1;
    }
    Ok(())
}

/// The aggregates that the request is kept in, or out of, by their uuids.
fn confinements(
    call: &Call,
    query: &Query,
    networks: &NetworkNeeds,
    catalog: &Catalog,
    settings: &Settings,
) -> Result<Vec<Confinement>, ApiError> {
    let refusal = |reason| ApiError::new(ErrorClass::NoValidHost, format!("Scheduling failed: {reason}"));
    let mut all = Vec::new();
    let mut confine = |cause, names: BTreeSet<Name>, is_forbidden| {
        if !names.is_empty() {
            all.push(Confinement { cause, names, is_forbidden });
        }
    };
    if let Some(zone) = &call.request.availability_zone {
        let in_zone = catalog.uuids_where(|key, value| key == AVAILABILITY_ZONE && *value == **zone);
        confine("outside the availability zone", in_zone, false);
    }
    if settings.limit_tenants_to_placement_aggregate {
        let project = call.request.project_id.as_deref();
        let own =
            catalog.uuids_where(|key, value| key.starts_with("filter_tenant_id") && Some(value) == project);
        if own.is_empty() && settings.placement_aggregate_required_for_tenants {
            return Err(refusal("No hosts available for tenant"));
        }
        confine("outside the project's aggregates", own, false);
    }
    if settings.enable_isolated_aggregate_filtering {
        let is_required =
            |name: &str| query.groups.values().any(|group| group.traits.required.contains(name));
        let isolated = catalog.uuids_where(|key, value| {
            value == "required" && key.strip_prefix("trait:").is_some_and(|name| !is_required(name))
        });
        confine("in an isolated aggregate", isolated, true);
    }
    for segments in &networks.segments {
        if segments.is_empty() {
            return Err(refusal("a segment of its routed network has no aggregate"));
        }
        confine("outside the segments of its network", segments.clone(), false);
    }
    for uuids in &call.destination.aggregates {
        confine("outside the requested aggregates", uuids.clone(), false);
    }
    confine("in a forbidden aggregate", call.destination.forbidden_aggregates.clone(), true);
    Ok(all)
}

/// As in Nova, a value that has no standard trait turns its whole pre-filter off.
fn image_traits(call: &Call, catalog: &Catalog, settings: &Settings) -> Traits {
    let mut traits = Traits::default();
    let mut require = |names: Vec<String>| {
        if names.iter().all(|name| catalog.standard_traits.contains(name.as_str())) {
            names.iter().for_each(|name| traits.require(name));
        }
    };
    let name = |prefix, value: &str| format!("{prefix}_{}", value.replace('-', "_").to_ascii_uppercase());
    if settings.query_placement_for_image_type_support && !call.is_root_on_volume {
        require(call.disk_format.iter().map(|format| name("COMPUTE_IMAGE_TYPE", format)).collect());
    }
    if settings.image_metadata_prefilter {
        let properties = &call.request.image.properties;
        require(
            IMAGE_TRAITS
                .iter()
                .filter_map(|&(key, prefix)| Some(name(prefix, properties.get(key)?)))
                .collect(),
        );
    }
    traits
}

/// Keeps a request off the providers of other services.
fn require_owner(call: &Call, query: &mut Query) {
    query.root_traits.require(OWNER_TRAIT);
    for (suffix, group) in &mut query.groups {
        if suffix.rsplit_once('-').is_some_and(|(request_id, _)| call.alias_request_ids.contains(request_id))
        {
            group.traits.require(OWNER_TRAIT);
        }
    }
}

/// What the ledger charges a claim. Dedicated CPUs are claimed in cells.
fn size(request: &Request, query: &Query) -> Resources {
    let amount = |class| query.amount(class).unwrap_or(0);
    let pinned_vcpus = request.needs.as_ref().map_or(0, |needs| needs.pinned_vcpus());
    let classes = query.groups.values().flat_map(|group| group.resources.keys());
    let custom = classes.filter(|class| !["VCPU", "PCPU", "MEMORY_MB", "DISK_GB"].contains(&&***class));
    Resources {
        memory_mb: amount("MEMORY_MB"),
        vcpus: amount("VCPU") + pinned_vcpus,
        pinned_vcpus,
        disk_gb: amount("DISK_GB"),
        swap_gb: 0,
        custom: custom.map(|class| (class.clone(), amount(class))).collect(),
    }
}
