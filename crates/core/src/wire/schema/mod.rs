//! JSON Schemas of the messages, for those who write a client or a node.

mod cast;
mod lease;
mod report;
mod values;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::command::COMMANDS;
use super::event::{self, SchedulerEvent};
use super::forward::ResultArgs;
use super::node::NodeCall;
use super::request::Args;
use super::scalar::{Flag, Label};
use crate::api::LeaseView;

/// A kind of message.
pub struct Kind {
    pub name: &'static str,
    pub description: &'static str,
    body: fn(&mut SchemaGenerator) -> Schema,
    /// zonecast writes it. What it reads may leave more out.
    is_sent: bool,
}

pub const KINDS: [Kind; 9] = [
    Kind {
        name: "report",
        description: "A node's state, on the exchange scheduler_fanout",
        body: report::report,
        is_sent: false,
    },
    Kind {
        name: "request",
        description: "A request for instances or hosts, with the key scheduler",
        body: |generator| message::<Args<'_>>(generator, &["run_instance", "select_hosts", "select"]),
        is_sent: false,
    },
    Kind {
        name: "command",
        description: "A command on one instance, or a node's word of a delete, with the key scheduler",
        body: command,
        is_sent: false,
    },
    Kind {
        name: "lease",
        description: "A call that books, changes, ends or asks about leases, with the key scheduler",
        body: lease::call,
        is_sent: false,
    },
    Kind {
        name: "lease-record",
        description: "A lease, as the result of such a call gives it",
        body: LeaseView::json_schema,
        is_sent: true,
    },
    Kind {
        name: "agent",
        description: "A node's call about its guests or a move, with the key scheduler",
        body: NodeCall::json_schema,
        is_sent: false,
    },
    Kind {
        name: "cast",
        description: "An order to a node, with the key compute.<host>",
        body: cast::cast,
        is_sent: true,
    },
    Kind {
        name: "result",
        description: "How a request or a command ended, with the key scheduler_results",
        body: |generator| message::<ResultArgs<'_>>(generator, &["schedule_result"]),
        is_sent: true,
    },
    Kind {
        name: "event",
        description: "What happened to an instance, a host or a lease, with the key scheduler_events",
        body: |generator| message::<SchedulerEvent>(generator, &[event::METHOD]),
        is_sent: true,
    },
];

impl Kind {
    pub fn schema(&self) -> Schema {
        let settings = SchemaSettings::draft2020_12();
        let dialect = settings.meta_schema.clone();
        let mut generator = if self.is_sent { settings.for_serialize() } else { settings }.into_generator();
        let mut schema = (self.body)(&mut generator);
        schema.insert("$schema".into(), json!(dialect));
        schema.insert("title".into(), format!("zonecast {}", self.name).into());
        schema.insert("description".into(), format!("{}.", self.description).into());
        schema.insert("$defs".into(), generator.take_definitions(true).into());
        // Rust's widths, such as `uint64`, are formats that strict validators refuse.
        RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format"))).transform(&mut schema);
        schema
    }
}

/// A body that calls one of these methods with the arguments `T`.
fn message<T: JsonSchema>(generator: &mut SchemaGenerator, methods: &[&str]) -> Schema {
    let mut schema = Header::json_schema(generator);
    let properties = &mut schema.ensure_object()["properties"];
    properties["method"] = json!({ "enum": methods });
    properties["args"] = generator.subschema_for::<T>().into();
    schema.insert("required".into(), json!(["method", "args"]));
    schema
}

/// Holds the arguments to `T` if the method is one of these.
fn when<T: JsonSchema>(generator: &mut SchemaGenerator, methods: &[&str]) -> Schema {
    json_schema!({
        "if": { "properties": { "method": { "enum": methods } } },
        "then": { "properties": { "args": generator.subschema_for::<T>() } },
    })
}

/// Makes these keys the only ones that are required, and forbids them the values that count as absent.
pub fn given(keys: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("required".into(), json!(keys));
        for key in keys {
            schema.ensure_object()["properties"][key]["not"] = json!({ "enum": [null, ""] });
        }
    }
}

/// Drops the defaults of an object's keys, which only say how Rust stands for a key that is absent.
pub fn without_defaults(schema: &mut Schema) {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(|keys| keys.values_mut()).filter_map(Value::as_object_mut)
    {
        property.remove("default");
    }
}

fn command(generator: &mut SchemaGenerator) -> Schema {
    let mut methods = COMMANDS.map(|(command, _)| command).to_vec();
    methods.extend(["cancel_move", "release_instance", "instance_deleted"]);
    let mut schema = message::<Subject>(generator, &methods);
    schema.insert("allOf".into(), json!([when::<Deleted>(generator, &["instance_deleted"])]));
    schema
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Header {
    /// 1.x or 2.x, if any.
    #[schemars(extend("pattern" = r"^([12](\.\d+)?)?$"))]
    version: Value,
    /// Messages that share it are repeats of one another.
    _unique_id: Label,
    /// Makes it a call, whose reply goes to the queue `_reply_q`, or else to one of this name.
    _msg_id: Label,
    _reply_q: Label,
    _context_request_id: Label,
    _context_project_id: Label,
    _context_is_admin: Flag,
}

#[derive(JsonSchema)]
#[schemars(transform = given(&["instance_uuid"]))]
#[expect(dead_code, reason = "only its schema is used")]
struct Subject {
    instance_uuid: Label,
}

#[derive(JsonSchema)]
#[schemars(transform = given(&["host", "position"]))]
#[expect(dead_code, reason = "only its schema is used")]
struct Deleted {
    host: Label,
    /// That of the cast `terminate_instance`.
    #[schemars(extend("minimum" = 0, "pattern" = r"^\d+$"))]
    position: Label,
}
