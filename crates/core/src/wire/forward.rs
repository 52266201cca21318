//! The messages that a request causes: a cast for each instance, and the result.
//!
//! Whatever the scheduler does not set is passed on byte for byte, never parsed and printed again.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::display_text::DisplayText;
use super::envelope::{self, Version};
use super::fields::Fields;
use super::json::{self, Members};
use crate::ledger::fit::STANDARD;
use crate::ledger::{Epoch, Position, Remote};
use crate::model::hardware::Assignment;
use crate::model::{ErrorClass, FailureClass, Name, Retry, numbered_name, plain_id};
use crate::policy::Host;

/// A host needs these to build, but whoever listens for results does not.
const CREDENTIALS: [&str; 2] = ["_context_auth_token", "_context_service_catalog"];

pub(super) const NUMBERS: &str = "zonecast_numbers";
pub(super) const BASE_NAME: &str = "zonecast_base_name";

/// One instance on its way to a host.
#[derive(Debug, Clone, Copy)]
pub struct Cast<'a> {
    pub instance: &'a str,
    /// Its position in the request.
    pub index: usize,
    pub host: &'a str,
    /// The hypervisor, for a host that accepts version 2.19.
    pub node: Option<&'a str>,
    pub limits: Limits,
    pub assignment: Option<&'a Assignment>,
    /// This attempt's number, and the hosts tried, this one last. `None` forbids a reschedule.
    pub retry: Option<&'a Retry>,
    /// The addresses of the zones that it came through, for a reschedule to go back by.
    pub parents: &'a [&'a str],
    /// Names the instances that it is spread among, for a reschedule to keep to.
    pub batch: Option<&'a str>,
    pub place: Place,
    pub unique_id: u128,
}

impl Cast<'_> {
    /// Adds zonecast's own keys. They lie outside `args`, where a node refuses any that it does not know.
    pub(super) fn head(&self, message: Fields) -> Fields {
        let message = message.with("zonecast", &self.place);
        self.assignment.into_iter().fold(message, |message, it| message.with("zonecast_assignment", it))
    }
}

/// A host's totals times its allocation ratios, for the node's own check.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<i64>,
    #[serde(rename = "vcpu", skip_serializing_if = "Option::is_none")]
    pub vcpus: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_gb: Option<i64>,
}

impl Limits {
    pub fn of(host: &Host) -> Self {
        let [memory_mb, vcpus, disk_gb] = STANDARD.each_ref().map(|resource| host.limit(resource));
        Self { memory_mb, vcpus, disk_gb }
    }
}

/// Where in the journal a cast was decided. Of two casts for an instance, the greater is the newer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub epoch: u32,
    pub position: u64,
}

impl Place {
    pub fn at(position: Position) -> Self {
        Self { epoch: Epoch::of(position), position }
    }
}

/// How a request ended.
#[derive(Debug, Clone, Default)]
pub struct Outcome<'a> {
    pub request_id: &'a str,
    pub reservation_id: Option<&'a str>,
    pub placements: &'a [Remote],
    pub unplaced: Vec<&'a str>,
    pub waiting: Vec<&'a str>,
    /// An exception's name, such as `NoValidHost`.
    pub error: Option<ErrorClass>,
    pub reason: Option<&'a str>,
    pub failure: Option<FailureClass>,
}

/// The parts of a request that its casts repeat. It holds secrets, and so has no `Debug`.
pub struct Forwarder {
    context: Fields,
    /// The context without its credentials.
    public_context: Fields,
    args: Fields,
    request_spec: Fields,
    /// `None` for generation A, which adds nothing.
    additions: Option<Additions>,
    /// The request's `instance_id` or `volume_id`, if that is an integer.
    integer_id: Option<Box<RawValue>>,
}

/// The objects that generation B's scheduler adds to.
struct Additions {
    instance_properties: Fields,
    instance: Fields,
    filter_properties: Fields,
    /// A rescheduled instance comes alone, and keeps its position in the original request.
    launch_index: Option<Box<RawValue>>,
    /// The name that the instances share and the number of each, if they are numbered.
    numbering: Option<(String, Vec<u32>)>,
}

impl Forwarder {
    /// Takes apart a body that [`read_request`](super::read_request) has accepted.
    pub fn new(body: &[u8]) -> Self {
        with_members(body, Self::from_members)
    }

    fn from_members(message: &Members<'_>) -> Self {
        let args = child(message, "args");
        let mut spec = child(&args, "request_spec");
        // A host has no use for a blob.
        spec.0.iter_mut().filter(|(key, _)| key == "blob").for_each(|(_, blob)| *blob = RawValue::NULL);
        let context = context(message);
        let public_context = public_context(message);
        let instance_id = args.get("instance_id");
        let id = instance_id.or_else(|| args.get("volume_id"));
        let integer_id = id.filter(|id| id.get().parse::<i128>().is_ok()).map(RawValue::to_owned);
        let versioned = Version::accept(message.get("version")).is_ok_and(|version| version >= Version(2, 0));
        if spec.get("instance_uuids").is_none() && (instance_id.is_some() || !versioned) {
            return Self {
                context,
                public_context,
                args: Fields::without(&args, &["topic", "instance_id", "request_spec"]),
                request_spec: Fields::without(&spec, &["num_instances"]).with("num_instances", &1),
                additions: None,
                integer_id,
            };
        }
        // A node binds these six to parameters that have no defaults, and refuses any other.
        let passed_on = Fields::default()
            .with("admin_password", &args.get("admin_password"))
            .with("injected_files", &args.get("injected_files"))
            .with("requested_networks", &args.get("requested_networks"))
            .with("is_first_time", args.get("is_first_time").unwrap_or(RawValue::TRUE));
        Self {
            context,
            public_context,
            args: passed_on,
            request_spec: Fields::without(&spec, &["instance_uuids", "instance_properties"]),
            additions: Some(Additions::new(&spec, &child(&args, "filter_properties"))),
            integer_id,
        }
    }

    /// The `run_instance` cast for one instance. The same inputs give the same bytes.
    pub fn run_instance(&self, cast: &Cast<'_>) -> Bytes {
        let message = cast.head(self.context.clone().with("method", "run_instance"));
        let Some(additions) = &self.additions else {
            let args = (self.args.clone())
                .with("instance_id", &self.id(cast.instance))
                .with_object("request_spec", &self.request_spec);
            return message.with_object("args", &args).into_body();
        };
        let name = additions.numbering.as_ref().map(|(base_name, numbers)| {
            numbers.get(cast.index).map_or_else(|| base_name.clone(), |&it| numbered_name(base_name, it))
        });
        let launched = |fields: &Fields| {
            let fields = name.iter().fold(fields.clone(), |fields, name| fields.with("display_name", name));
            match &additions.launch_index {
                Some(index) => fields.with("launch_index", index),
                None => fields.with("launch_index", &cast.index),
            }
        };
        let request_spec = (self.request_spec.clone())
            .with("instance_uuids", &[cast.instance])
            .with_object("instance_properties", &launched(&additions.instance_properties));
        let filter_properties = (additions.filter_properties.clone())
            .with("limits", &cast.limits)
            .with_object("request_spec", &request_spec);
        let mut filter_properties = with_retry(filter_properties, cast, cast.node.is_some());
        if !cast.parents.is_empty() {
            filter_properties = filter_properties.with("zonecast_parents", cast.parents);
        }
        if let Some((base_name, _)) = &additions.numbering {
            filter_properties = filter_properties.with(BASE_NAME, base_name);
        }
        if let Some(batch) = cast.batch {
            filter_properties = filter_properties.with("zonecast_batch", batch);
        }
        let mut args = (self.args.clone())
            .with_object("request_spec", &request_spec)
            .with_object("filter_properties", &filter_properties)
            .with_object(
                "instance",
                &launched(&additions.instance).with("uuid", cast.instance).with("host", cast.host),
            );
        if let Some(node) = cast.node {
            args = args.with("node", node);
        }
        message
            .with("version", if cast.node.is_some() { "2.19" } else { "2.0" })
            .with_unique_id(cast.unique_id)
            .with_object("args", &args)
            .into_body()
    }

    /// The `schedule_result` cast.
    pub fn result(&self, outcome: &Outcome<'_>, unique_id: u128) -> Bytes {
        (self.public_context.clone())
            .with("method", "schedule_result")
            .with("args", &self.result_args(outcome))
            .with_unique_id(unique_id)
            .into_body()
    }

    /// The arguments of `schedule_result`, which are also the reply to a call.
    pub fn result_args(&self, outcome: &Outcome<'_>) -> Box<RawValue> {
        let placements = outcome.placements.iter().map(|Remote { instance, host, path }| Placement {
            instance: self.id(plain_id(instance)),
            host,
            zone: path.last(),
            zone_path: path,
        });
        to_raw_value(&ResultArgs {
            request_id: outcome.request_id,
            reservation_id: outcome.reservation_id,
            placements: placements.collect(),
            unplaced: outcome.unplaced.iter().map(|instance| self.id(instance)).collect(),
            waiting: outcome.waiting.iter().map(|instance| self.id(instance)).collect(),
            error: outcome.error,
            reason: outcome.reason,
            failure: outcome.failure,
        })
        .expect("a result is plain JSON")
    }

    fn id<'a>(&'a self, instance: &'a str) -> InstanceId<'a> {
        match &self.integer_id {
            Some(id) if id.get() == instance => InstanceId::Integer(id),
            _ => InstanceId::Text(instance),
        }
    }
}

impl Additions {
    fn new(spec: &Members<'_>, filter_properties: &Members<'_>) -> Self {
        const SET_HERE: [&str; 10] = [
            "retry",
            "limits",
            "request_spec",
            "instance_type",
            "os_type",
            "config_options",
            "zonecast_batch",
            "zonecast_parents",
            "zonecast_position",
            NUMBERS,
        ];
        let mut properties = child(spec, "instance_properties");
        let numbering = filter_properties.get(NUMBERS).and_then(|numbers| {
            let name: DisplayText<'_> = json::parse(properties.get("display_name")?.get()).ok()?;
            Some((name.get()?.into_owned(), json::parse(numbers.get()).ok()?))
        });
        if numbering.is_some() {
            properties.0.retain(|(key, _)| key != "display_name");
        }
        let project = properties.get("project_id").or(filter_properties.get("project_id"));
        let rescheduled =
            child(filter_properties, "retry").get("num_attempts").is_some_and(|n| n.get() != "0");

        let mut instance = Fields::without(&properties, &["launch_index", "uuid", "host"]);
        let flavor = child(spec, "instance_type");
        for size in ["memory_mb", "vcpus", "root_gb", "ephemeral_gb"] {
            if let Some(amount) = flavor.get(size).filter(|_| properties.0.iter().all(|(key, _)| key != size))
            {
                instance = instance.with(size, amount);
            }
        }
        Self {
            instance_properties: Fields::without(&properties, &["launch_index"]),
            instance,
            filter_properties: Fields::copy(filter_properties, |key| {
                key != "project_id" && !SET_HERE.contains(&key) && (key != BASE_NAME || numbering.is_none())
            })
            .with("project_id", &project)
            .with("os_type", &properties.get("os_type"))
            .with("instance_type", &spec.get("instance_type"))
            .with_object("config_options", &Fields::default()),
            launch_index: properties.get("launch_index").filter(|_| rescheduled).map(RawValue::to_owned),
            numbering,
        }
    }
}

pub(super) const PUBLISH_CAPABILITIES: &str = "publish_service_capabilities";

/// The cast that asks a node to repeat its last report.
pub fn publish_service_capabilities(unique_id: u128) -> Bytes {
    Fields::default()
        .with("method", PUBLISH_CAPABILITIES)
        .with("version", "2.0")
        .with_object("args", &Fields::default())
        .with_unique_id(unique_id)
        // Nova's scheduler sends this as an administrator with no user.
        .with("_context_user_id", &())
        .with("_context_project_id", &())
        .with("_context_is_admin", &true)
        .into_body()
}

/// Calls `read` with the members of a body that has been accepted, out of its envelope.
pub(super) fn with_members<T>(body: &[u8], read: impl FnOnce(&Members<'_>) -> T) -> T {
    let text = json::trim(str::from_utf8(body).unwrap_or_default());
    let outer: Members<'_> = json::parse(text).unwrap_or_default();
    match envelope::open(outer.get("oslo.version"), outer.get("oslo.message")) {
        Ok(Some(inner)) => read(&json::parse(&inner).unwrap_or_default()),
        _ => read(&outer),
    }
}

pub(super) fn context(message: &Members<'_>) -> Fields {
    Fields::copy(message, |key| key.starts_with("_context_"))
}

pub(super) fn public_context(message: &Members<'_>) -> Fields {
    Fields::copy(message, |key| key.starts_with("_context_") && !CREDENTIALS.contains(&key))
}

pub(super) fn child<'a>(parent: &Members<'a>, key: &str) -> Members<'a> {
    parent.get(key).and_then(|value| json::parse(value.get()).ok()).unwrap_or_default()
}

/// Adds to `filter_properties` what tells a reschedule's worker which cast has failed.
pub(super) fn with_retry(properties: Fields, cast: &Cast<'_>, with_nodes: bool) -> Fields {
    let Some(retry) = cast.retry else { return properties };
    properties
        .with_object("retry", &retry_fields(retry, with_nodes))
        .with("zonecast_position", &cast.place.position)
}

fn retry_fields(retry: &Retry, with_nodes: bool) -> Fields {
    let fields = Fields::default().with("num_attempts", &retry.attempts);
    let hosts = retry.hosts.iter();
    if with_nodes {
        fields.with("hosts", &hosts.map(|tried| (&tried.host, &tried.node)).collect::<Vec<_>>())
    } else {
        fields.with("hosts", &hosts.map(|tried| &tried.host).collect::<Vec<_>>())
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum InstanceId<'a> {
    Integer(#[schemars(with = "i128")] &'a RawValue),
    Text(&'a str),
}

#[derive(Serialize, JsonSchema)]
struct Placement<'a> {
    instance: InstanceId<'a>,
    host: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<&'a Name>,
    /// The child zones on the way down to the host.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    zone_path: &'a [Name],
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ResultArgs<'a> {
    request_id: &'a str,
    reservation_id: Option<&'a str>,
    placements: Vec<Placement<'a>>,
    unplaced: Vec<InstanceId<'a>>,
    /// The instances that wait for room. Another result will tell what became of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<InstanceId<'a>>,
    /// The name of a refusal, such as `NoValidHost`.
    #[schemars(with = "Option<String>")]
    error: Option<ErrorClass>,
    reason: Option<&'a str>,
    /// If an instance is unplaced after a host has failed it, the class of that failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<FailureClass>,
}
