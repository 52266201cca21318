//! Reads the casts on a host's queue, and sends back those that the host has failed.
//!
//! A cast has the form of the request that caused it, so the scheduler's own reader does the work,
//! and both agree on an instance's size.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::calls::{NAMESPACE, Notice};
use crate::model::hardware::Assignment;
use crate::model::{Failure, Name, Request, RequestKey};
use crate::wire::caller::name_in;
use crate::wire::field_error::{FieldError, excerpt};
use crate::wire::fields::Fields;
use crate::wire::forward::{PUBLISH_CAPABILITIES, child, context, with_members};
use crate::wire::json::{self, Members, Object};
use crate::wire::lease::CACHE_IMAGE;
use crate::wire::limits::MAX_REQUEST_BYTES;
use crate::wire::message::read_within;
use crate::wire::scalar::{Flag, Word};
use crate::wire::{Limits, Method, Place};

/// A cast repeats parts of its request up to three times.
const MAX_CAST_BYTES: usize = 4 * MAX_REQUEST_BYTES;

/// What a host is to do. It may hold secrets, and so has no `Debug`.
pub enum Order {
    Build(Box<Wanted>),
    /// `prep_resize`, at the destination.
    Resize(Box<Wanted>),
    /// `live_migration`, at the source.
    Migrate {
        instance: Name,
        copy_disks: bool,
    },
    /// `terminate_instance`, `stop_instance` or the like.
    Command {
        instance: Name,
        method: String,
    },
    /// `suspend_instance` or `resume_instance`, from the instance's lease.
    Park {
        instance: Name,
        is_parked: bool,
    },
    /// `cache_image`: a lease's instances are soon to boot from it.
    CacheImage {
        image: Name,
    },
    Notice(Notice),
    /// `publish_service_capabilities`: report now.
    Report,
}

impl Order {
    /// The one instance that it is about, if there is one.
    pub fn instance(&self) -> Option<&Name> {
        match self {
            Self::Build(wanted) | Self::Resize(wanted) => Some(&wanted.instance),
            Self::Migrate { instance, .. } | Self::Command { instance, .. } | Self::Park { instance, .. } => {
                Some(instance)
            }
            Self::Notice(
                Notice::SetLeaseEnd { instance_uuid, .. }
                | Notice::SendInstance { instance_uuid, .. }
                | Notice::PrepareMove { instance_uuid, .. }
                | Notice::StartMove { instance_uuid, .. }
                | Notice::ResizeInstance { instance_uuid, .. }
                | Notice::StopMove { instance_uuid, .. }
                | Notice::FindInstance { instance_uuid, .. }
                | Notice::ReceiveInstance { instance_uuid, .. }
                | Notice::ClearLeftover { instance_uuid, .. }
                | Notice::DiscardInstance { instance_uuid },
            ) => Some(instance_uuid),
            Self::Notice(Notice::InstancesChecked { .. }) | Self::CacheImage { .. } | Self::Report => None,
        }
    }
}

/// An instance that is to take room on the host.
pub struct Wanted {
    pub instance: Name,
    pub request: Request,
    pub limits: Limits,
    pub assignment: Option<Arc<Assignment>>,
    pub args: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Head<'a> {
    #[serde(borrow)]
    method: Word<'a>,
    namespace: Word<'a>,
    lease_id: Word<'a>,
    zonecast: Option<Place>,
    zonecast_assignment: Option<Arc<Assignment>>,
    args: Object<Args>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Args {
    image_id: Option<Box<RawValue>>,
    block_migration: Option<Box<RawValue>>,
    filter_properties: Object<FilterProperties>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FilterProperties {
    limits: Object<Limits>,
}

/// The order in a cast, and where it was decided. The error names a field, and quotes no secret.
pub fn read_order(body: &[u8]) -> Result<(Place, Order), FieldError> {
    let text = json::admit(body, MAX_CAST_BYTES)?;
    let head: Head<'_> = json::parse_object(text)?;
    if head.method.get() == Some(PUBLISH_CAPABILITIES) {
        return Ok((Place::default(), Order::Report));
    }
    let place = head.zonecast.ok_or_else(|| FieldError::missing("zonecast"))?;
    if head.namespace.get() == Some(NAMESPACE) {
        return Ok((place, Order::Notice(json::parse(text)?)));
    }
    let (method, args) = (head.method.get().unwrap_or_default(), head.args.or_empty());
    if method == CACHE_IMAGE {
        let image = name_in(args.image_id.as_deref()).ok_or_else(|| FieldError::missing("args.image_id"))?;
        return Ok((place, Order::CacheImage { image }));
    }
    let unknown = || FieldError::at("method", format!("`{}` is not for a node", excerpt(method)));
    let message = read_within(body, MAX_CAST_BYTES, None)?;
    let (request, _) = message.method.placing().ok_or_else(unknown)?;
    let instance = request.instances.first().ok_or_else(unknown)?.clone();
    let wanted = |instance| {
        let limits = args.filter_properties.or_empty().limits.or_empty();
        let args = json::parse::<Value>(text)?["args"].take();
        let (mut request, assignment) = (request.clone(), head.zonecast_assignment);
        request.size.pinned_vcpus =
            assignment.as_ref().map_or(0, |it| it.pinned_vcpus()).min(request.size.vcpus);
        Ok::<_, FieldError>(Box::new(Wanted { instance, request, limits, assignment, args }))
    };
    let order = match (&message.method, request.journey.as_deref()) {
        (Method::RunInstance(_), _) => Order::Build(wanted(instance)?),
        (_, Some(journey)) if journey.is_live => {
            // Nova's `auto` is no flag, and leaves it to the hosts.
            let flag = args.block_migration.and_then(|flag| json::parse::<Flag>(flag.get()).ok());
            Order::Migrate { instance, copy_disks: flag.is_some_and(|Flag(flag)| flag == Some(true)) }
        }
        (_, Some(_)) => Order::Resize(wanted(instance)?),
        _ if head.lease_id.get().is_some() && matches!(method, "suspend_instance" | "resume_instance") => {
            Order::Park { instance, is_parked: method == "suspend_instance" }
        }
        (Method::Route { is_known: true, .. }, _) => Order::Command { instance, method: method.to_owned() },
        _ => return Err(unknown()),
    };
    Ok((place, order))
}

/// The request by which `host` gives up a build or a resize that [`read_order`] has read.
pub fn send_back(cast: &str, host: &str, failure: &Failure) -> String {
    let body = with_members(cast.as_bytes(), |message| {
        let args = child(message, "args");
        let properties = child(&args, "filter_properties");
        let retry = retry_after(&child(&properties, "retry"), host)
            .with("exc", &[failure.message()])
            .with("zonecast_failure", &failure.class);
        // The scheduler adds its copy of `request_spec` again, and a request has less room than a cast.
        let properties = Fields::without(&properties, &["retry", "zonecast_position", "request_spec"])
            .with_object("retry", &retry)
            .with("zonecast_position", &child(message, "zonecast").get("position"));
        let args =
            Fields::without(&args, &["filter_properties"]).with_object("filter_properties", &properties);
        (context(message).with("method", &message.get("method")).with("version", &message.get("version")))
            .with_unique_id(RequestKey::of(cast.as_bytes()).as_u128())
            .with_object("args", &args)
            .into_body()
    });
    String::from_utf8_lossy(&body).into_owned()
}

/// A cast of generation A, or under `max_attempts = 1`, does not count the attempt that it is. The
/// scheduler must still hear of the failure, to free the room and tell the caller.
fn retry_after(retry: &Members<'_>, host: &str) -> Fields {
    let value =
        |key| retry.get(key).and_then(|value| json::parse::<Value>(value.get()).ok()).unwrap_or_default();
    let mut attempts = value("num_attempts").as_u64().unwrap_or(0);
    let mut hosts = value("hosts").as_array().cloned().unwrap_or_default();
    if hosts.last().is_none_or(|last| *last != *host && last[0] != *host) {
        hosts.push(host.into());
        attempts = attempts.saturating_add(1);
    }
    Fields::default().with("num_attempts", &attempts).with("hosts", &hosts)
}
