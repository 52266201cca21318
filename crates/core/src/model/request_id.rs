//! The id by which people know a request.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use super::Name;

/// A request's `_context_request_id`. The ledger keeps one for each request, so Nova's usual form,
/// `req-<uuid>`, takes no allocation.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum RequestId {
    Usual(Uuid),
    Other(Name),
}

impl From<&str> for RequestId {
    fn from(text: &str) -> Self {
        let usual = text.strip_prefix("req-").and_then(|tail| {
            // Any other spelling would not come back as it was given.
            let is_spelled_so =
                |uuid: &Uuid| *uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == *tail;
            Uuid::try_parse(tail).ok().filter(is_spelled_so)
        });
        usual.map_or_else(|| Self::Other(text.into()), Self::Usual)
    }
}

impl From<String> for RequestId {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usual(uuid) => write!(f, "req-{uuid}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_comes_back_as_it_was_given_and_the_usual_form_is_packed() {
        let cases = [
            ("req-0a1b2c3d-0000-4000-8000-00000000abcd", true),
            ("req-0A1B2C3D-0000-4000-8000-00000000ABCD", false),
            ("req-0a1b2c3d00004000800000000000abcd", false),
            ("req-é", false),
            ("7", false),
        ];
        for (text, is_packed) in cases {
            let id = RequestId::from(text);
            assert_eq!((&*id.to_string(), matches!(id, RequestId::Usual(_))), (text, is_packed));
        }
    }
}
