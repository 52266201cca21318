//! The exception that a caller raises.

use std::fmt::Write;

use serde_json::{Value, json};

/// Why a call failed, as a Python exception.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    class: String,
    reason: String,
    origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Origin {
    Nova,
    Dispatcher,
}

impl Failure {
    /// An exception of `nova.exception`, such as `NoValidHost`.
    pub fn nova(class: &str, reason: &str) -> Self {
        Self { class: class.into(), reason: reason.into(), origin: Origin::Nova }
    }

    /// An exception of oslo.messaging's dispatcher, such as `NoSuchMethod`.
    pub fn dispatcher(class: &str, reason: &str) -> Self {
        Self { class: class.into(), reason: reason.into(), origin: Origin::Dispatcher }
    }

    /// The exception's name.
    pub fn class(&self) -> &str {
        &self.class
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }

    fn message(&self) -> String {
        let preface = if self.class == "NoValidHost" { "No valid host was found. " } else { "" };
        format!("{preface}{}", self.reason)
    }

    /// Generation A's form: class, message and traceback.
    pub(super) fn as_triple(&self) -> Value {
        json!([self.class, self.message(), []])
    }

    /// The later form: a string of JSON, from which the caller rebuilds the exception.
    pub(super) fn as_serialized(&self) -> Value {
        let (module, kwargs) = match self.origin {
            Origin::Nova => ("nova.exception", json!({"reason": self.reason})),
            Origin::Dispatcher => ("oslo_messaging.rpc.dispatcher", json!({})),
        };
        let message = self.message();
        let exception = json!({
            "class": self.class, "module": module, "message": message,
            "tb": [], "args": [message], "kwargs": kwargs,
        });
        escape_to_ascii(&exception.to_string()).into()
    }
}

/// Generation B passes the JSON through Python 2's `str`, which fails on anything but ASCII.
fn escape_to_ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    ascii
}
