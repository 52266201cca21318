//! The operator's end of the wire: the calls that commands make, and what they read.

use anyhow::Context;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::caller::{Header, name_in};
use super::lease::Moment;
use super::{ZoneMessage, envelope, json};
use crate::api::Call;
use crate::model::{ErrorClass, Name};

/// An admin's call. `reply_queue` must be new, since it also tells this call from all others.
pub fn admin_call(method: &str, args: &Value, reply_queue: &str) -> Bytes {
    let call = json!({
        "method": method, "args": args, "_context_is_admin": true, "_unique_id": reply_queue,
        // With `_timeout`, the result and the end of the call come as one message.
        "_msg_id": reply_queue, "_reply_q": reply_queue, "_timeout": null,
    });
    call.to_string().into()
}

/// Writes a typed call as an [`admin_call`].
pub fn write_call(call: &impl Call, reply_queue: &str) -> Bytes {
    admin_call(call.method(), &json!(call), reply_queue)
}

/// A worker's answer to a call that failed.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("the worker answered \"{class}\": {message:?}")]
pub struct Exception {
    pub class: ErrorClass,
    pub message: String,
    #[serde(default)]
    kwargs: Keywords,
}

#[derive(Debug, Default, Deserialize)]
struct Keywords {
    reason: Option<String>,
    could_start_at: Option<Moment>,
}

impl Exception {
    /// The class of the exception that an error is, if it is one.
    pub fn class_of(error: &anyhow::Error) -> Option<ErrorClass> {
        error.downcast_ref::<Self>().map(|exception| exception.class)
    }

    /// A later start at which a lease that was refused would fit.
    pub fn could_start_at(&self) -> Option<Moment> {
        self.kwargs.could_start_at
    }

    /// The message, without the preface that some classes have.
    pub fn into_reason(self) -> String {
        self.kwargs.reason.unwrap_or(self.message)
    }
}

/// The result in the reply to an [`admin_call`]. The error may be an [`Exception`].
pub fn read_reply<T: DeserializeOwned>(body: &[u8]) -> anyhow::Result<T> {
    #[derive(Deserialize)]
    struct Reply<'a> {
        #[serde(borrow)]
        result: Option<&'a RawValue>,
        failure: Option<String>,
    }
    let reply: Reply<'_> = serde_json::from_slice(body).context("cannot read the worker's reply")?;
    if let Some(failure) = reply.failure {
        let exception: Exception =
            serde_json::from_str(&failure).context("cannot read the worker's failure")?;
        return Err(exception.into());
    }
    serde_json::from_str(reply.result.unwrap_or(RawValue::NULL).get())
        .context("cannot read the worker's reply")
}

/// What may be shown of a message, whatever else it holds.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct MessageSummary {
    pub method: Option<Name>,
    pub request_id: Option<Name>,
    /// The message's sender waited for a reply.
    pub is_call: bool,
}

/// The methods that change nothing.
const READ_ONLY_METHODS: &[&str] = &[
    "check_instances",
    "diagnostics",
    "explain",
    "get",
    "get_all",
    "get_evacuation",
    "get_lease",
    "get_policy",
    "get_zone_capabilities",
    "get_zone_list",
    "inquire",
    "list_aggregates",
    "list_hosts",
    "list_leases",
    "list_quotas",
    "locate_instance",
    "ping",
    "probe_host",
    "select",
    "select_hosts",
    "show",
    "show_host",
    "show_host_resources",
    "status",
    "zone_offers",
    "zone_summary",
    "zone_tree",
];

/// The methods that change the fleet, and place nothing.
const FLEET_METHODS: &[&str] = &[
    "clear_leftovers",
    "create_aggregate",
    "delete_aggregate",
    "disable_hosts",
    "enable_hosts",
    "forget_hosts",
    "host_down",
    "update_aggregate",
];

pub fn is_read_only(method: &str) -> bool {
    READ_ONLY_METHODS.contains(&method)
}

impl MessageSummary {
    /// Whether an operator's call may overtake the requests that wait for a worker.
    pub fn is_urgent(&self) -> bool {
        self.is_read_only() || self.method.as_deref().is_some_and(|method| FLEET_METHODS.contains(&method))
    }

    pub fn is_read_only(&self) -> bool {
        self.method.as_deref().is_some_and(is_read_only)
    }
}

/// Reads only the header of a message. The arguments hold secrets, and may be what crashed a worker.
pub fn summarize(body: &[u8]) -> MessageSummary {
    let body = Bytes::copy_from_slice(body);
    let message = ZoneMessage::open(&body).map_or(body, |(_, message)| message);
    let text = String::from_utf8_lossy(&message);
    let text = json::trim(&text);
    let inner = envelope::peek(text);
    let header = Header::read(inner.as_deref().unwrap_or(text)).unwrap_or_default();
    MessageSummary {
        method: name_in(header.method),
        request_id: name_in(header.request_id),
        is_call: name_in(header._msg_id).is_some(),
    }
}
