//! Replies, in the form that each generation of caller waits for.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::envelope;
use super::json::{self, present};
use super::scalar::{Label, Number};
use crate::model::{ApiError, ErrorClass, Name};

/// Whatever a caller's `_timeout`, heartbeats are neither a flood nor beyond a clock's range.
const HEARTBEAT_SECONDS: (f64, f64) = (0.25, 3600.0);

/// The sender of a call, who waits for a reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    queue: Name,
    msg_id: Name,
    generation_a: bool,
    wrapped: bool,
    /// The call had a `_timeout` key, so its sender reads a result that also ends the call.
    single_reply: bool,
    heartbeat_every: Option<Duration>,
}

/// The keys that say who sent a message and what for. Any value will do, so that they can be read
/// from a message that is otherwise unreadable.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Header<'a> {
    #[serde(borrow)]
    pub method: Option<&'a RawValue>,
    pub namespace: Option<&'a RawValue>,
    pub version: Option<&'a RawValue>,
    #[serde(rename = "_context_request_id")]
    pub request_id: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
    pub _msg_id: Option<&'a RawValue>,
    _reply_q: Option<&'a RawValue>,
    #[serde(deserialize_with = "present")]
    _timeout: Option<&'a RawValue>,
    _unique_id: Option<&'a RawValue>,
    #[serde(deserialize_with = "present")]
    _context_user_id: Option<&'a RawValue>,
    #[serde(deserialize_with = "present")]
    _context_project_id: Option<&'a RawValue>,
    #[serde(deserialize_with = "present")]
    _context_roles: Option<&'a RawValue>,
    #[serde(deserialize_with = "present")]
    _context_auth_token: Option<&'a RawValue>,
}

/// The name in a header's value, if it is one.
pub(super) fn name_in(value: Option<&RawValue>) -> Option<Name> {
    serde_json::from_str::<Label>(value?.get()).ok()?.0
}

impl<'a> Header<'a> {
    pub fn read(text: &'a str) -> Option<Self> {
        serde_json::from_str::<json::Object<Self>>(text).ok()?.0
    }

    /// Who waits for a reply, if the message is a call that can be answered.
    pub fn caller(&self, wrapped: bool) -> Option<Caller> {
        let msg_id = name_in(self._msg_id)?;
        let timeout = self._timeout.and_then(|timeout| json::parse::<Number>(timeout.get()).ok()?.0);
        let (shortest, longest) = HEARTBEAT_SECONDS;
        Some(Caller {
            queue: name_in(self._reply_q).unwrap_or_else(|| msg_id.clone()),
            msg_id,
            generation_a: !wrapped && self.could_be_generation_a(),
            wrapped,
            single_reply: self._timeout.is_some(),
            heartbeat_every: timeout
                .filter(|seconds| *seconds > 0.0)
                .map(|seconds| Duration::from_secs_f64((seconds / 2.0).clamp(shortest, longest))),
        })
    }

    /// Whether it is generation A's way to reach any method of a topic's hosts.
    pub fn asks_for_routing(&self) -> bool {
        let args = self.args.and_then(|args| json::parse::<json::Members<'a>>(args.get()).ok());
        args.is_some_and(|args| args.get("topic").is_some()) && self.could_be_generation_a()
    }

    fn could_be_generation_a(&self) -> bool {
        let member =
            |object: &'a RawValue, key| json::parse::<json::Members<'a>>(object.get()).ok()?.get(key);
        let instance_uuids = || member(member(self.args?, "request_spec")?, "instance_uuids");
        let later_keys = [
            self.version,
            self._reply_q,
            self._timeout,
            self._unique_id,
            self._context_user_id,
            self._context_project_id,
            self._context_roles,
            self._context_auth_token,
        ];
        later_keys.iter().all(Option::is_none) && instance_uuids().is_none()
    }
}

#[derive(Serialize)]
struct Reply<'a> {
    result: &'a RawValue,
    failure: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    ending: Option<bool>,
    _msg_id: &'a str,
    _unique_id: String,
}

impl Caller {
    /// The routing key of replies, on the default exchange.
    pub fn queue(&self) -> &Name {
        &self.queue
    }

    /// Today's callers read only the message that ends the call, whether or not they gave a `_timeout`.
    pub(super) fn of_today(self) -> Self {
        Self { single_reply: true, ..self }
    }

    pub(super) fn is_generation_a(&self) -> bool {
        self.generation_a
    }

    /// The messages that return `result`, in order.
    pub fn success(&self, result: &impl Serialize, unique_id: u128) -> Vec<Bytes> {
        let result = match to_raw_value(result) {
            Ok(result) => result,
            Err(error) => {
                return vec![
                    self.failure(&ApiError::new(ErrorClass::NovaException, error.to_string()), unique_id),
                ];
            }
        };
        // A null that does not end the call is a heartbeat to C, and A stops reading at it.
        if self.single_reply || result.get() == "null" {
            return vec![self.reply(&result, json!(null), Some(true), unique_id)];
        }
        vec![
            self.reply(&result, json!(null), None, unique_id),
            self.reply(RawValue::NULL, json!(null), Some(true), !unique_id),
        ]
    }

    /// The message that ends the call with an exception.
    pub fn failure(&self, failure: &ApiError, unique_id: u128) -> Bytes {
        let failure = if self.generation_a { failure.as_triple() } else { failure.as_serialized() };
        self.reply(RawValue::NULL, failure, Some(true), unique_id)
    }

    /// How often the caller must hear that its call is alive. One that did not ask must hear nothing.
    pub fn heartbeat_every(&self) -> Option<Duration> {
        self.heartbeat_every
    }

    pub fn heartbeat(&self, unique_id: u128) -> Bytes {
        self.reply(RawValue::NULL, json!(null), Some(false), unique_id)
    }

    fn reply(&self, result: &RawValue, failure: Value, ending: Option<bool>, unique_id: u128) -> Bytes {
        let _unique_id = format!("{unique_id:032x}");
        let reply = Reply { result, failure, ending, _msg_id: &self.msg_id, _unique_id };
        let body = serde_json::to_string(&reply).expect("a reply is plain JSON");
        if self.wrapped { envelope::wrap(&body) } else { body.into() }
    }
}
