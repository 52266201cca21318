//! Reads the messages, as the protocol describes them.

use serde_json::Value;

use crate::cluster::config::POISON_PROJECT;

/// Memory in MB, and vCPUs.
pub type Size = [i64; 2];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub id: String,
    /// The most members that a host may have; `None` for a group that must stay on one host.
    pub most_per_host: Option<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Kind {
    Build,
    Move,
    Release,
    HostDown(String),
    #[default]
    Unreadable,
}

/// What a request asks for.
#[derive(Debug, Default)]
pub struct RequestSpec {
    pub id: String,
    pub kind: Kind,
    pub instances: Vec<String>,
    pub size: Size,
    pub min_count: usize,
    pub group: Option<Group>,
    /// The hosts of failed attempts, the latest last, and how many attempts those were.
    pub tried: Vec<String>,
    pub attempts: usize,
    /// The host that a move leaves.
    pub source: Option<String>,
    pub is_live_migration: bool,
    pub project: Option<String>,
    pub has_unique_id: bool,
    pub is_call: bool,
    pub is_poison: bool,
}

impl RequestSpec {
    pub fn read(body: &[u8]) -> Self {
        let message = parse(body);
        let args = &message["args"];
        let (spec, filters) = (&args["request_spec"], &args["filter_properties"]);
        let (kind, instances, flavor) = match message["method"].as_str().unwrap_or_default() {
            "run_instance" if spec["instance_type"]["memory_mb"].is_number() => {
                (Kind::Build, texts(&spec["instance_uuids"]), &spec["instance_type"])
            }
            "prep_resize" => (Kind::Move, vec![text(&args["instance"]["uuid"])], &args["instance_type"]),
            "live_migration" => (Kind::Move, vec![text(&args["instance"]["uuid"])], &args["instance"]),
            "release_instance" => (Kind::Release, vec![text(&args["instance_uuid"])], &Value::Null),
            "host_down" => (Kind::HostDown(text(&args["host"])), Vec::new(), &Value::Null),
            _ => (Kind::Unreadable, Vec::new(), &Value::Null),
        };
        let group = &filters["instance_group"];
        Self {
            id: text(&message["_context_request_id"]),
            kind,
            size: size(flavor),
            min_count: count(&spec["min_count"]).unwrap_or(usize::MAX).min(instances.len()),
            instances,
            group: group.is_object().then(|| Group {
                id: text(&group["uuid"]),
                most_per_host: (group["policy"] == "anti-affinity")
                    .then(|| count(&group["rules"]["max_server_per_host"]).unwrap_or(1)),
            }),
            tried: texts(&filters["retry"]["hosts"]),
            attempts: count(&filters["retry"]["num_attempts"]).unwrap_or(0),
            source: args["instance"]["host"].as_str().map(String::from),
            is_live_migration: message["method"] == "live_migration",
            project: spec["instance_properties"]["project_id"].as_str().map(String::from),
            has_unique_id: message["_unique_id"].is_string(),
            is_call: message["_msg_id"].is_string(),
            is_poison: spec["instance_properties"]["project_id"] == POISON_PROJECT,
        }
    }
}

/// What a result says.
#[derive(Debug, PartialEq, Eq)]
pub struct ScheduleResult {
    pub request_id: String,
    pub unique_id: String,
    /// Pairs of instance and host.
    pub placements: Vec<(String, String)>,
    pub unplaced: Vec<String>,
    pub error: Option<String>,
    pub reason: String,
}

impl ScheduleResult {
    pub fn read(body: &[u8]) -> Self {
        let message = parse(body);
        let args = &message["args"];
        Self {
            request_id: text(&args["request_id"]),
            unique_id: text(&message["_unique_id"]),
            placements: placements(args).collect(),
            unplaced: texts(&args["unplaced"]),
            error: args["error"].as_str().map(String::from),
            reason: text(&args["reason"]),
        }
    }
}

/// The pairs of instance and host in a result, or in a record's decision.
pub fn placements(parent: &Value) -> impl Iterator<Item = (String, String)> {
    items(&parent["placements"]).map(|placement| (text(&placement["instance"]), text(&placement["host"])))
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

fn texts(list: &Value) -> Vec<String> {
    items(list).map(text).collect()
}

fn count(value: &Value) -> Option<usize> {
    value.as_u64().map(|count| count as usize)
}
