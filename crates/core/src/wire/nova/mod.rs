//! Today's Nova: the scheduler's API 4.5, the conductor's 3.0, and the objects that they carry.

mod conductor;
mod notification;
mod object;
mod request_spec;
mod rows;
mod selection;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub use conductor::{ConductorCall, ConductorReply, RemoteError};
pub use notification::Notification;
pub use object::{List, Versioned};
pub use rows::{CellMapping, ComputeNode, NodeReader, ServiceRow};
pub use selection::{ALLOCATION_VERSION, Selection, selections};

use super::caller::{Caller, Header, name_in};
use super::field_error::{FieldError, excerpt};
use super::message::{Message, Method, Unreadable, derived_request_id};
use super::{envelope, json};
use crate::model::{ApiError, ErrorClass, Name, RequestKey};
use crate::nova::Call;

/// A host that starts announces all its servers in one cast, of 9 kB for each.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// What a message on one of Nova's queues asks for or tells of. It holds no secret.
#[derive(Debug, Clone, PartialEq)]
pub enum NovaMessage {
    Select(Arc<Call>),
    Ping(Value),
    AggregatesChanged,
    /// A host has new servers. `all` lists every server of it, if the cast does.
    HostChanged {
        host: Name,
        all: Option<Vec<Name>>,
    },
    Deleted {
        instance: Name,
    },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body<'a> {
    #[serde(borrow)]
    args: Option<&'a RawValue>,
    _unique_id: Option<Name>,
    _context_user_id: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CastArgs {
    host_name: Option<Name>,
    instance_uuid: Option<Name>,
    instance_uuids: Option<Vec<Name>>,
    arg: Value,
}

/// Reads a message from one of Nova's queues.
#[expect(clippy::result_large_err, reason = "a message is larger still")]
pub fn read_message(body: &[u8]) -> Result<Message, Unreadable> {
    let outer = json::text(body, MAX_MESSAGE_BYTES);
    let inner = outer.as_ref().ok().and_then(|outer| envelope::peek(outer));
    let text = inner.as_deref().map_or(outer, Ok);
    let header = text.as_ref().ok().and_then(|text| Header::read(text)).unwrap_or_default();
    let request_id = name_in(header.request_id);
    let caller = header.caller(inner.is_some()).map(Caller::of_today);
    let read = || {
        let text = text?;
        json::check_depth(text)?;
        let body: Body<'_> = json::parse_object(text)?;
        let key = RequestKey::of(body._unique_id.as_deref().unwrap_or(text).as_bytes());
        Ok::<_, FieldError>((key, body._unique_id.is_some(), interpret(&header, &body)?))
    };
    match read() {
        Ok((key, has_unique_id, message)) => Ok(Message {
            key,
            has_unique_id,
            request_id: request_id.unwrap_or_else(|| derived_request_id(key)),
            caller,
            is_admin: false,
            method: Method::Nova(message),
        }),
        Err(error) => {
            let failure = ApiError::from(error);
            Err(Unreadable { cause: failure.reason.clone(), request_id, caller, failure })
        }
    }
}

fn interpret(header: &Header<'_>, body: &Body<'_>) -> Result<NovaMessage, FieldError> {
    let method = name_in(header.method).ok_or_else(|| FieldError::missing("method"))?;
    let args = body.args.map_or("{}", RawValue::get);
    let cast = || json::parse::<CastArgs>(args).map_err(|error| error.under("args"));
    if name_in(header.namespace).as_deref() == Some("baseapi") && *method == *"ping" {
        return Ok(NovaMessage::Ping(cast()?.arg));
    }
    if !name_in(header.version).is_some_and(|version| version.starts_with("4.")) {
        let problem = "must be 4.x on Nova's queues; zonecast's own commands use a queue of their own";
        return Err(FieldError::at("version", problem).with_class(ErrorClass::UnsupportedVersion));
    }
    let given = |name: Option<Name>, field| name.ok_or_else(|| FieldError::missing(field));
    Ok(match &*method {
        "select_destinations" => {
            let call = request_spec::read(args, body._context_user_id.as_ref());
            NovaMessage::Select(Arc::new(call.map_err(|error| error.under("args"))?))
        }
        "update_aggregates" | "delete_aggregate" => NovaMessage::AggregatesChanged,
        "update_instance_info" | "sync_instance_info" => {
            let CastArgs { host_name, instance_uuids: all, .. } = cast()?;
            NovaMessage::HostChanged { host: given(host_name, "args.host_name")?, all }
        }
        "delete_instance_info" => {
            NovaMessage::Deleted { instance: given(cast()?.instance_uuid, "args.instance_uuid")? }
        }
        other => {
            let problem = format!("`{}` is unknown", excerpt(other));
            return Err(FieldError::at("method", problem).with_class(ErrorClass::NoSuchMethod));
        }
    })
}
