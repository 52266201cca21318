//! Writes an error as the Python exception that a caller raises.

use std::fmt::Write;

use serde_json::{Value, json};

use super::lease::Moment;
use crate::model::{ApiError, ErrorClass};

impl ApiError {
    fn message(&self) -> String {
        let preface = if self.class == ErrorClass::NoValidHost { "No valid host was found. " } else { "" };
        format!("{preface}{}", self.reason)
    }

    /// Generation A's form: class, message and traceback.
    pub(super) fn as_triple(&self) -> Value {
        json!([self.class, self.message(), []])
    }

    /// The later form: a string of JSON, from which the caller rebuilds the exception.
    pub(super) fn as_serialized(&self) -> Value {
        let (module, mut kwargs) = match self.class {
            ErrorClass::NoSuchMethod | ErrorClass::UnsupportedVersion => {
                ("oslo_messaging.rpc.dispatcher", json!({}))
            }
            _ => ("nova.exception", json!({"reason": self.reason})),
        };
        if let Some(start) = self.could_start_at {
            kwargs["could_start_at"] = json!(Moment(start));
        }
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
