//! Reads the messages, as the protocol describes them.

use serde_json::Value;

use crate::cluster::trace::Size;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub project: Option<String>,
    pub id: String,
    /// The most members that a host may have; `None` for a group that must stay on one host.
    pub most_per_host: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    Build,
    /// The leader's own request, to build an instance again.
    Rebuild,
    Migrate,
    Resize,
    Delete,
    /// It changes what a guest is doing.
    Command,
    Release,
    HostDown,
    Disable,
    Enable,
    ShowHost,
    CreateLease,
    ChangeLease,
    /// Any other request, such as a node's word to a worker.
    Other,
    #[default]
    Unreadable,
}

/// What an instance asked of its place.
#[derive(Debug, Default)]
pub struct Spec {
    pub size: Size,
    pub needs: Needs,
    pub project: Option<String>,
    pub group: Option<Group>,
    /// Each trait, and whether it is required or else forbidden.
    pub traits: Vec<(String, bool)>,
    /// What its host's aggregate must have, its availability zone included.
    pub metadata: Vec<(String, String)>,
    pub different_host: Vec<String>,
    pub same_rack: Vec<String>,
    /// The most instances of its request that one rack may have.
    pub most_per_rack: Option<usize>,
    pub is_spot: bool,
    pub priority: i64,
}

/// What an instance asked of cells and devices.
#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    pub nodes: u32,
    pub is_pinned: bool,
    pub has_huge_pages: bool,
    /// It wants one device of this alias.
    pub alias: Option<String>,
}

/// What a request asks for.
#[derive(Debug, Default)]
pub struct Ask {
    pub id: String,
    pub method: String,
    pub kind: Kind,
    pub instances: Vec<String>,
    /// How many instances it is for. A lease does not name its own.
    pub count: usize,
    pub min_count: usize,
    /// How long it may wait for room.
    pub queue_seconds: u32,
    pub spec: Spec,
    /// The host that it names.
    pub host: Option<String>,
    /// The name of its lease.
    pub lease: Option<String>,
    /// The hosts of failed attempts, the latest last, and how many attempts those were.
    pub tried: Vec<String>,
    pub attempts: usize,
    /// The position of the cast that it answers.
    pub position: Option<u64>,
    pub has_unique_id: bool,
    pub is_call: bool,
    /// It orders an evacuation, or builds an instance for one.
    pub is_evacuation: bool,
}

impl Ask {
    pub fn read(body: &[u8]) -> Self {
        let message = parse(body);
        let args = &message["args"];
        let (spec, filters) = (&args["request_spec"], &args["filter_properties"]);
        let method = text(&message["method"]);
        let flavor = args.get("instance_type").unwrap_or(&spec["instance_type"]);
        let is_evacuation = args["evacuate"] == true || filters["zonecast_evacuation"].is_object();
        let kind = match method.as_str() {
            "run_instance" if filters["zonecast_lease"].is_string() && !is_evacuation => Kind::Other,
            "run_instance" if flavor["memory_mb"].is_number() => Kind::Build,
            "run_instance" | "" => Kind::Unreadable,
            "live_migration" => Kind::Migrate,
            "prep_resize" => Kind::Resize,
            "delete" => Kind::Delete,
            "stop" | "start" | "pause" | "suspend" | "reboot" => Kind::Command,
            "release_instance" => Kind::Release,
            "host_down" => Kind::HostDown,
            "disable_hosts" => Kind::Disable,
            "enable_hosts" => Kind::Enable,
            "show_host" => Kind::ShowHost,
            "create_lease" => Kind::CreateLease,
            "update_lease" | "cancel_lease" => Kind::ChangeLease,
            _ => Kind::Other,
        };
        let instances = instance_of(args).map_or_else(|| texts(&spec["instance_uuids"]), |id| vec![id]);
        let asked = count(&spec["num_instances"]).filter(|_| instances.is_empty()).unwrap_or(instances.len());
        let tried = items(&filters["retry"]["hosts"]).map(|host| text(host.get(0).unwrap_or(host)));
        Self {
            id: text(&message["_context_request_id"]),
            method,
            kind,
            count: asked,
            min_count: count(&spec["min_count"]).unwrap_or(usize::MAX).min(asked),
            queue_seconds: count(&filters["zonecast_queue"]).unwrap_or(0) as u32,
            instances,
            spec: Spec::read(flavor, &spec["instance_properties"], filters),
            host: first_text([&args["host"], &args["hosts"][0], &args["dest"]]),
            lease: first_text([&args["lease"]["name"], &args["lease_id"]]),
            tried: tried.collect(),
            attempts: count(&filters["retry"]["num_attempts"]).unwrap_or(0),
            position: filters["zonecast_position"].as_u64().or(args["position"].as_u64()),
            has_unique_id: message["_unique_id"].is_string(),
            is_call: message["_msg_id"].is_string(),
            is_evacuation,
        }
    }

    pub fn names(&self, instance: &str) -> bool {
        self.instances.iter().any(|id| id == instance)
    }

    pub fn is_move(&self) -> bool {
        matches!(self.kind, Kind::Migrate | Kind::Resize)
    }
}

impl Spec {
    /// What an instance of some size takes of its host's totals, which leave out huge pages and dedicated CPUs.
    pub fn charge(&self, [memory_mb, vcpus]: Size) -> Size {
        [if self.needs.has_huge_pages { 0 } else { memory_mb }, if self.needs.is_pinned { 0 } else { vcpus }]
    }

    fn read(flavor: &Value, properties: &Value, filters: &Value) -> Self {
        let (group, hints) = (&filters["instance_group"], &filters["scheduler_hints"]);
        let project = first_text([&properties["project_id"]]);
        let extra_specs = |prefix: &'static str| {
            let all = flavor["extra_specs"].as_object().into_iter().flatten();
            all.filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), text(value))))
        };
        let zone =
            first_text([&properties["availability_zone"]]).map(|zone| ("availability_zone".into(), zone));
        let given = |key: &str| &flavor["extra_specs"][key];
        let (is_pinned, has_huge_pages) =
            (given("hw:cpu_policy").is_string(), given("hw:mem_page_size").is_string());
        let nodes = given("hw:numa_nodes")
            .as_u64()
            .map_or((is_pinned || has_huge_pages).into(), |count| count as u32);
        let alias =
            given("pci_passthrough:alias").as_str().map(|list| list.trim_end_matches(":1").to_owned());
        Self {
            size: size(flavor),
            needs: Needs { nodes, is_pinned, has_huge_pages, alias },
            group: group.is_object().then(|| Group {
                project: project.clone(),
                id: text(&group["uuid"]),
                most_per_host: (group["policy"] == "anti-affinity")
                    .then(|| count(&group["rules"]["max_server_per_host"]).unwrap_or(1)),
            }),
            project,
            traits: extra_specs("trait:").map(|(name, rule)| (name, rule == "required")).collect(),
            metadata: extra_specs("aggregate_instance_extra_specs:").chain(zone).collect(),
            different_host: texts(&hints["different_host"]),
            same_rack: texts(&hints["same_rack"]),
            most_per_rack: text(&hints["spread_max"]).parse().ok(),
            is_spot: filters["zonecast_preemptible"] == true,
            priority: filters["zonecast_priority"].as_i64().unwrap_or(0),
        }
    }
}

/// What a result says.
#[derive(Debug, PartialEq, Eq)]
pub struct ScheduleResult {
    pub unique_id: String,
    pub placements: Vec<Placed>,
    pub unplaced: Vec<String>,
    pub error: Option<String>,
    pub reason: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Placed {
    pub instance: String,
    pub host: String,
    pub zone_path: Vec<String>,
}

impl ScheduleResult {
    pub fn read(message: &Value) -> Self {
        let args = &message["args"];
        let placed = |it: &Value| Placed {
            instance: text(&it["instance"]),
            host: text(&it["host"]),
            zone_path: texts(&it["zone_path"]),
        };
        Self {
            unique_id: text(&message["_unique_id"]),
            placements: items(&args["placements"]).map(placed).collect(),
            unplaced: texts(&args["unplaced"]),
            error: first_text([&args["error"]]),
            reason: text(&args["reason"]),
        }
    }

    pub fn names(&self, instance: &str) -> bool {
        self.placements.iter().map(|it| &it.instance).chain(&self.unplaced).any(|id| id == instance)
    }

    pub fn places(&self, instance: &str, host: &str) -> bool {
        self.placements.iter().any(|it| it.instance == instance && it.host == host)
    }
}

/// The one instance that the arguments of a call or a cast are about.
pub fn instance_of(args: &Value) -> Option<String> {
    first_text([&args["instance"]["uuid"], &args["instance_uuid"]])
}

/// Returns null if the body is not JSON.
pub fn parse(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}

pub fn size(parent: &Value) -> Size {
    ["memory_mb", "vcpus"].map(|key| parent[key].as_i64().unwrap_or(0))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn first_text<const N: usize>(values: [&Value; N]) -> Option<String> {
    values.into_iter().find_map(Value::as_str).map(String::from)
}

pub fn texts(list: &Value) -> Vec<String> {
    items(list).map(text).collect()
}

fn count(value: &Value) -> Option<usize> {
    value.as_u64().map(|count| count as usize)
}
