//! Reading JSON within limits, and the shapes of its objects and lists.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::field_error::FieldError;
use super::limits::{MAX_DEPTH, MAX_TABLE_BYTES, MAX_TABLE_ENTRIES};
use crate::model::Properties;

/// The text of a body that is within the limits.
pub fn admit(body: &[u8], max_bytes: usize) -> Result<&str, FieldError> {
    let text = text(body, max_bytes)?;
    check_depth(text)?;
    Ok(trim(text))
}

/// The text of a body that is not too large.
pub fn text(body: &[u8], max_bytes: usize) -> Result<&str, FieldError> {
    if body.len() > max_bytes {
        return Err(FieldError::new(format!(
            "too large: {} bytes, and the limit is {max_bytes}",
            body.len()
        )));
    }
    str::from_utf8(body).map_err(|error| FieldError::new(format!("not JSON: {error}")))
}

/// Drops the byte-order mark and the line ending that an editor may have added.
pub fn trim(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_ascii()
}

/// serde limits only the depth of what it builds; skipped values would reach the hosts unchecked.
pub fn check_depth(text: &str) -> Result<(), FieldError> {
    // Most bodies have too few brackets to be deep. Sums of a byte's width vectorise well.
    let count = |chunk: &[u8]| chunk.iter().map(|byte| u8::from(matches!(byte, b'[' | b'{'))).sum::<u8>();
    if text.as_bytes().chunks(128).map(|chunk| usize::from(count(chunk))).sum::<usize>() <= MAX_DEPTH {
        return Ok(());
    }
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) if depth == MAX_DEPTH => {
                return Err(FieldError::new(format!("too deep: nested more than {MAX_DEPTH} levels")));
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Parses `text`. Tracking the path is slow, so only a failure is parsed again to find its field.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, FieldError> {
    serde_json::from_str(text).map_err(|error| {
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = traced.err().map(|traced| traced.path().to_string()).unwrap_or_default();
        FieldError::from_json(path.trim_end_matches(['.', '?']), &error)
    })
}

/// Parses a whole message.
pub fn parse_object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, FieldError> {
    if text.starts_with('[') {
        return Err(FieldError::new("must be an object, not a list of messages"));
    }
    parse::<Object<T>>(text)?.0.ok_or_else(|| FieldError::new("must be an object"))
}

/// Any value as text: a string's content, nothing for null, and otherwise its JSON.
pub fn text_of(value: &RawValue) -> Result<Option<Cow<'_, str>>, FieldError> {
    match value.get() {
        "null" => Ok(None),
        json if json.starts_with('"') => parse(json).map(|Text(text)| Some(text)),
        json => Ok(Some(json.into())),
    }
}

/// For `deserialize_with`, where a key that is null differs from one that is absent.
pub fn present<'de, D: Deserializer<'de>>(value: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

/// A string, borrowed unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object or null. A derived struct alone would also take an array, field by position.
#[derive(Default)]
pub struct Object<T>(pub Option<T>);

impl<T: Default> Object<T> {
    pub fn or_empty(self) -> T {
        self.0.unwrap_or_default()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Shape<T> {
            type Value = Option<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }
            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(None)
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(Some)
            }
        }
        deserializer.deserialize_any(Shape(PhantomData)).map(Self)
    }
}

/// A list, its only item, or null.
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Shape<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }
            fn visit_unit<E>(self) -> Result<Vec<T>, E> {
                Ok(Vec::new())
            }
            fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(StrDeserializer::new(text))?])
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(map))?])
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
                std::iter::from_fn(|| items.next_element().transpose()).collect()
            }
        }
        deserializer.deserialize_any(Shape(PhantomData)).map(Self)
    }
}

/// An object's members in their order, with the values unparsed. Null has none.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Members<'a> {
    /// The value of `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&'a RawValue> {
        let (_, value) = self.0.iter().rfind(|(name, _)| name == key)?;
        (value.get() != "null").then_some(*value)
    }

    /// The members of a table whose size is limited.
    pub fn entries(&self) -> Result<impl Iterator<Item = (&str, &'a RawValue)>, FieldError> {
        if self.0.len() > MAX_TABLE_ENTRIES {
            return Err(FieldError::new(format!("has more than {MAX_TABLE_ENTRIES} entries")));
        }
        Ok(self.0.iter().map(|(key, value)| (&**key, *value)))
    }

    /// The members as a table of text, without those that are null.
    pub fn to_properties(&self) -> Result<Properties, FieldError> {
        if self.0.iter().map(|(key, value)| key.len() + value.get().len()).sum::<usize>() > MAX_TABLE_BYTES {
            return Err(FieldError::new(format!("has more than {MAX_TABLE_BYTES} bytes")));
        }
        let mut properties = Properties::new();
        for (key, value) in self.entries()? {
            if let Some(text) = text_of(value).map_err(|error| error.under(key))? {
                properties.insert(key.into(), text.into());
            }
        }
        Ok(properties)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape;
        impl<'de> Visitor<'de> for Shape {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }
            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Members::default())
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::new();
                while let Some((Text(key), value)) = map.next_entry()? {
                    // An empty object costs nothing, and a usual one is not grown step by step.
                    members.reserve(if members.is_empty() { 16 } else { 0 });
                    members.push((key, value));
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_any(Shape)
    }
}
