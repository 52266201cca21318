//! A message on the scheduler's queue: which method it calls, and for whom.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::caller::{Caller, Header, name_in};
use super::command;
use super::display_text::DisplayText;
use super::envelope::{self, Version};
use super::field_error::{FieldError, excerpt};
use super::fleet::{self, FleetCall};
use super::json::{self, Object};
use super::lease::{self, LeaseCall};
use super::limits::MAX_REQUEST_BYTES;
use super::node::NodeCall;
use super::nova::NovaMessage;
use super::operator::write_call;
use super::relay;
use super::request::listing::Listing;
use super::request::offers::{OfferMode, read_offers_call};
use super::request::{Args, Origin, host, required};
use super::scalar::{Flag, Label, Word};
use crate::api::{
    Call, CancelMove, Explain, Get, GetAll, GetStatus, HostDown, Inquiry, LiveMigration, PrepResize,
    RunInstance, Show, ZoneTree,
};
use crate::ledger::Cause;
use crate::model::{Access, ApiError, COMPUTE, ErrorClass, Name, Request, RequestKey};
use crate::plan::Purpose;
use crate::policy::Policy;

/// A message that was understood. It holds no secret.
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub key: RequestKey,
    /// Without one, the key is of the body, and the same body may come again as a new request.
    pub has_unique_id: bool,
    /// The context's request id, or one derived from the key.
    pub request_id: Name,
    /// `None` for a cast.
    pub caller: Option<Caller>,
    /// The context says that the sender is an admin.
    pub is_admin: bool,
    pub method: Method,
}

/// What a message asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Method {
    RunInstance(Request),
    SelectHosts(Request),
    Select(Request),
    /// A parent's poll.
    ZoneSummary,
    Survey(Extent),
    Status,
    Get(Lookup),
    GetAll(Listing),
    ZoneOffers {
        mode: OfferMode,
        requests: Vec<Result<Request, ApiError>>,
    },
    Explain {
        request: Request,
        why_not: Option<Name>,
    },
    /// `prep_resize` or `live_migration`.
    Move(Request),
    /// A call to pass on to a host. Unless the method `is_known`, only the topic's hosts can tell whether it exists.
    Route {
        request: Request,
        is_known: bool,
        /// For a command, the method that its host gets.
        cast_as: Option<&'static str>,
    },
    Fleet(FleetCall),
    Lease {
        call: LeaseCall,
        access: Access,
    },
    ShowHostResources {
        host: Name,
    },
    /// An instance, a request or a reservation, with its history.
    Show {
        id: Name,
    },
    Inquire(Inquiry),
    /// `release_instance`, `instance_deleted`, `cancel_move` or `host_down`.
    End(Cause),
    Node(NodeCall),
    /// A message from one of Nova's own queues.
    Nova(NovaMessage),
    Ping {
        arg: Value,
    },
}

/// How much of a tree of zones a caller asks about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Capabilities,
    Children,
    Tree,
}

/// An instance, and who asks for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Lookup {
    pub instance: Name,
    pub project: Option<Name>,
    pub is_admin: bool,
    /// One that has finally failed, or was lost with its host, will do too.
    pub includes_failed: bool,
}

impl Method {
    /// The request of a method that ends in a decision, and in casts.
    pub fn placing(&self) -> Option<(&Request, Purpose)> {
        match self {
            Self::RunInstance(request) => Some((request, Purpose::Build)),
            Self::Move(request) => Some((request, Purpose::Move)),
            Self::Route { request, .. } => Some((request, Purpose::Route)),
            _ => None,
        }
    }
}

impl Message {
    /// Gives a routed call the size that its topic's rule reads from `body`.
    pub fn measure(&mut self, body: &[u8], policy: &Policy) -> Result<(), ApiError> {
        if let Method::Route { request, .. } = &mut self.method {
            request.size = relay::consumed(body, policy.consumption(&request.topic))?;
        }
        Ok(())
    }

    /// Turns a message that was read, and then found bad, into one for the rejected queue.
    pub fn turned_away(self, failure: ApiError) -> Unreadable {
        let (request_id, caller) = (Some(self.request_id), self.caller);
        Unreadable { cause: failure.reason.as_str().into(), request_id, caller, failure }
    }
}

/// A message that belongs in the rejected queue.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct Unreadable {
    /// One short line that names the field and quotes no value.
    pub cause: String,
    pub request_id: Option<Name>,
    /// Who is to be told, if it was a call.
    pub caller: Option<Caller>,
    pub failure: ApiError,
}

/// A body or its envelope. `args` has the arguments of all methods, since `method` may follow it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Body<'a> {
    #[serde(borrow)]
    method: Word<'a>,
    namespace: Word<'a>,
    version: Option<&'a RawValue>,
    args: Object<Args<'a>>,
    _msg_id: Word<'a>,
    _reply_q: Word<'a>,
    _unique_id: Word<'a>,
    _context_request_id: Label,
    _context_project_id: Word<'a>,
    _context_project: Word<'a>,
    _context_user_id: DisplayText<'a>,
    _context_user: DisplayText<'a>,
    _context_is_admin: Flag,
    #[serde(rename = "oslo.version")]
    envelope_version: Option<&'a RawValue>,
    #[serde(rename = "oslo.message")]
    envelope_message: Option<&'a RawValue>,
}

/// Reads a message from the scheduler's queue.
#[expect(clippy::result_large_err, reason = "a message is larger still")]
pub fn read_request(body: &[u8]) -> Result<Message, Unreadable> {
    read_within(body, MAX_REQUEST_BYTES, None).map_err(|failure| salvage(body, failure))
}

/// Reads one of the messages of a file. Its key is of its number alone, so that a line that is
/// repeated asks for more instances rather than for the same ones again.
#[expect(clippy::result_large_err, reason = "a message is larger still")]
pub fn read_numbered_request(body: &[u8], number: u64) -> Result<Message, Unreadable> {
    let key = RequestKey::of(&number.to_le_bytes());
    read_within(body, MAX_REQUEST_BYTES, Some(key)).map_err(|failure| salvage(body, failure))
}

/// Finds what a worker would reject in a call, so that its sender can keep it out of the rejected queue.
pub fn check_call(call: &impl Call) -> Result<Method, FieldError> {
    read_within(&write_call(call, "reply"), MAX_REQUEST_BYTES, None).map(|message| message.method)
}

pub(super) fn read_within(
    body: &[u8],
    max_bytes: usize,
    key: Option<RequestKey>,
) -> Result<Message, FieldError> {
    let text = json::admit(body, max_bytes)?;
    let outer: Body<'_> = json::parse_object(text)?;
    match envelope::open(outer.envelope_version, outer.envelope_message)? {
        None => interpret(outer, text, false, key),
        Some(inner) => interpret(json::parse_object(&inner)?, &inner, true, key),
    }
}

fn interpret(
    body: Body<'_>,
    text: &str,
    wrapped: bool,
    key: Option<RequestKey>,
) -> Result<Message, FieldError> {
    let is_routed = || !wrapped && Header::read(text).is_some_and(|header| header.asks_for_routing());
    let read_method = dispatch(body.version, body.namespace.get(), body.method.get(), is_routed)?;
    let key = key.unwrap_or_else(|| RequestKey::of(body._unique_id.get().unwrap_or(text).as_bytes()));
    let project = body._context_project_id.get().or(body._context_project.get());
    let is_admin = body._context_is_admin.0 == Some(true);
    let user = body._context_user_id.get().or_else(|| body._context_user.get());
    let access = &match (body._context_is_admin.0, project.or(user.as_deref())) {
        (Some(true), _) => Access::All,
        (None, None) => Access::Unowned,
        _ => Access::Tenant { project: project.map(Name::from) },
    };
    let method = body.method.get().unwrap_or_default();
    let origin = Origin { method, key, project, user: user.as_deref(), is_admin, access, text };
    let method = read_method(body.args.or_empty(), &origin)?;
    let caller = match body._msg_id.get() {
        // Reading the header again costs only calls, and leaves one way to find a caller.
        Some(_) => json::parse_object::<Header<'_>>(text)?.caller(wrapped),
        None => None,
    };
    Ok(Message {
        key,
        has_unique_id: body._unique_id.get().is_some(),
        request_id: body._context_request_id.0.unwrap_or_else(|| derived_request_id(key)),
        caller,
        is_admin,
        method,
    })
}

type ReadMethod = for<'a> fn(Args<'a>, &Origin<'a>) -> Result<Method, FieldError>;

/// The table of methods.
fn dispatch(
    version: Option<&RawValue>,
    namespace: Option<&str>,
    method: Option<&str>,
    is_routed: impl FnOnce() -> bool,
) -> Result<ReadMethod, FieldError> {
    let unsupported = |error: FieldError| error.with_class(ErrorClass::UnsupportedVersion);
    let no_such_method =
        |problem: &str| FieldError::at("method", problem).with_class(ErrorClass::NoSuchMethod);
    Version::accept(version).map_err(unsupported)?;
    match (namespace, method.ok_or_else(|| FieldError::missing("method"))?) {
        (None, RunInstance::METHOD) => Ok(|args, origin| args.run_instance(origin).map(Method::RunInstance)),
        (None, "select_hosts") => Ok(|args, origin| args.select_hosts(origin).map(Method::SelectHosts)),
        (None, "select") => Ok(|args, origin| args.select_hosts(origin).map(Method::Select)),
        (None, "zone_summary") => Ok(|_, _| Ok(Method::ZoneSummary)),
        (None, "get_zone_capabilities") => Ok(|_, _| Ok(Method::Survey(Extent::Capabilities))),
        (None, "get_zone_list") => Ok(|_, _| Ok(Method::Survey(Extent::Children))),
        (None, ZoneTree::METHOD) => Ok(|_, _| Ok(Method::Survey(Extent::Tree))),
        (None, GetStatus::METHOD) => {
            Ok(|_, origin| origin.require_admin(origin.method).map(|()| Method::Status))
        }
        (None, "zone_offers") => Ok(|_, origin| read_offers_call(origin)),
        (None, Explain::METHOD) => Ok(|args, origin| args.explain(origin)),
        (None, PrepResize::METHOD) => Ok(|args, origin| args.moved(origin, false).map(Method::Move)),
        (None, LiveMigration::METHOD) => Ok(|args, origin| args.moved(origin, true).map(Method::Move)),
        (None, "create_volume") => Ok(|args, origin| {
            Ok(Method::Route { request: args.routed(origin, "volume")?, is_known: true, cast_as: None })
        }),
        (None, method) if command::find(method).is_some() => Ok(command::read),
        (None, method) if fleet::find(method).is_some() => Ok(fleet::read),
        (None, method) if lease::METHODS.contains(&method) => Ok(lease::read),
        (None, "show_host_resources") => {
            Ok(|_, origin| Ok(Method::ShowHostResources { host: host(origin)? }))
        }
        (None, Get::METHOD) => Ok(|args, origin| {
            let (instance, _) = args.released(origin)?;
            Ok(Method::Get(Lookup {
                instance,
                project: origin.project.map(Name::from),
                is_admin: origin.is_admin,
                includes_failed: origin.args::<Get>()?.include_failed,
            }))
        }),
        (None, GetAll::METHOD) => Ok(|_, origin| Listing::read(origin).map(Method::GetAll)),
        (None, Show::METHOD) => Ok(|_, origin| {
            origin.require_admin(origin.method)?;
            Ok(Method::Show { id: required(origin.args::<Show>()?.id, "id")? })
        }),
        (None, Inquiry::METHOD) => Ok(|_, origin| {
            origin.require_admin(origin.method)?;
            Ok(Method::Inquire(origin.args()?))
        }),
        (None, "release_instance") => Ok(|args, origin| Ok(Method::End(args.release(origin)?))),
        (None, CancelMove::METHOD) => Ok(|args, origin| {
            let (instance, _) = args.released(origin)?;
            Ok(Method::End(Cause::CancelMove { instance, access: origin.access.clone() }))
        }),
        (None, "instance_deleted") => Ok(|args, origin| Ok(Method::End(args.deleted(origin)?))),
        (
            None,
            "action_ended" | "check_instances" | "fetch_instance" | "begin_move" | "report_move"
            | "instance_moved",
        ) => Ok(|_, origin| NodeCall::read(origin)),
        (None, HostDown::METHOD) => Ok(|_, origin| {
            origin.require_admin(origin.method)?;
            Ok(Method::End(Cause::HostDown {
                host: host(origin)?,
                evacuate: origin.args::<HostDown>()?.evacuate,
            }))
        }),
        (Some("baseapi"), "ping") => Ok(|args, _| Ok(Method::Ping { arg: args.ping_arg()? })),
        (None, "update_service_capabilities") => Err(no_such_method(
            "update_service_capabilities goes to the scheduler's fanout exchange, not to its queue",
        )),
        (None, _) if is_routed() => Ok(|args, origin| {
            Ok(Method::Route { request: args.routed(origin, COMPUTE)?, is_known: false, cast_as: None })
        }),
        (None | Some("baseapi"), other) => Err(no_such_method(&format!("`{}` is unknown", excerpt(other)))),
        (Some(other), _) => {
            Err(unsupported(FieldError::at("namespace", format!("`{}` is unknown", excerpt(other)))))
        }
    }
}

pub(super) fn derived_request_id(key: RequestKey) -> Name {
    let mut id = *b"req-00000000-0000-0000-0000-000000000000";
    Uuid::from_u128(key.as_u128()).hyphenated().encode_lower(&mut id["req-".len()..]);
    str::from_utf8(&id).expect("a uuid is ASCII").into()
}

/// Recovers what it can of an unreadable message, so that its caller does not wait in vain.
#[cold]
fn salvage(body: &[u8], mut error: FieldError) -> Unreadable {
    let text = String::from_utf8_lossy(body);
    let text = json::trim(&text);
    let inner = envelope::peek(text);
    let header = Header::read(inner.as_deref().unwrap_or(text)).unwrap_or_default();
    let is_routed = || inner.is_none() && header.asks_for_routing();
    // The arguments of a method or a version that is not served need not look like ours.
    if let Some(method) = name_in(header.method)
        && let Err(unserved) =
            dispatch(header.version, name_in(header.namespace).as_deref(), Some(&method), is_routed)
    {
        error = unserved;
    }
    let failure = ApiError::from(error);
    Unreadable {
        cause: failure.reason.as_str().into(),
        request_id: name_in(header.request_id),
        caller: header.caller(inner.is_some()),
        failure,
    }
}
