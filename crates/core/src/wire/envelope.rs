//! What surrounds a method in every message: oslo.messaging's envelope, and the version.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::field_error::FieldError;
use super::json;

/// The body inside an envelope, given the values of its two keys; `None` for a bare body.
pub fn open(version: Option<&RawValue>, message: Option<&RawValue>) -> Result<Option<String>, FieldError> {
    let (Some(version), Some(message)) = (version, message) else { return Ok(None) };
    if json::text_of(version)?.as_deref() != Some("2.0") {
        return Err(FieldError::at("oslo.version", "must be 2.0"));
    }
    let inside = |error: FieldError| error.under("oslo.message");
    let body: String = json::parse(message.get()).map_err(inside)?;
    json::check_depth(&body).map_err(inside)?;
    Ok(Some(body))
}

/// The body inside an envelope of any version and depth, if `text` is one.
pub fn peek(text: &str) -> Option<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(rename = "oslo.version", borrow)]
        _version: &'a RawValue,
        #[serde(rename = "oslo.message", borrow)]
        message: Cow<'a, str>,
    }
    serde_json::from_str::<json::Object<Envelope<'_>>>(text).ok()?.0.map(|envelope| envelope.message)
}

pub fn wrap(body: &str) -> Bytes {
    json!({"oslo.version": "2.0", "oslo.message": body}).to_string().into()
}

/// The version of the scheduler's API that a message was written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// Reads a message's `version`. Later majors carry objects that only Nova can read.
    pub fn accept(version: Option<&RawValue>) -> Result<Self, FieldError> {
        let text = version.map(json::text_of).transpose()?.flatten();
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(Self(1, 0)) };
        let (major, minor) = text.split_once('.').unwrap_or((&text, "0"));
        match (major.parse(), minor.parse()) {
            (Ok(major @ (1 | 2)), Ok(minor)) => Ok(Self(major, minor)),
            (Ok(major), Ok(minor)) => {
                Err(FieldError::at("version", format!("{major}.{minor} is not supported; 1.x and 2.x are")))
            }
            _ => Err(FieldError::at("version", "must be major.minor, such as 2.0")),
        }
    }
}
