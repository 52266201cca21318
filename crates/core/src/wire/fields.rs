//! Writing a JSON object from members that are copied and members that are new.

use bytes::Bytes;
use serde::Serialize;

use super::json::Members;

/// The text between an object's braces.
#[derive(Clone)]
pub struct Fields(Vec<u8>);

impl Default for Fields {
    /// Most objects fit in this, and growing one from nothing costs more than writing it.
    fn default() -> Self {
        Self(Vec::with_capacity(1024))
    }
}

impl Fields {
    /// The members whose keys pass, with their values as they came.
    pub fn copy(members: &Members<'_>, keep: impl Fn(&str) -> bool) -> Self {
        let kept = members.0.iter().filter(|(key, _)| keep(key));
        kept.fold(Self::default(), |fields, (key, value)| fields.with(key, value))
    }

    pub fn without(members: &Members<'_>, keys: &[&str]) -> Self {
        Self::copy(members, |key| !keys.contains(&key))
    }

    pub fn with(mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.key(key);
        self.write(value);
        self
    }

    pub fn with_object(mut self, key: &str, object: &Self) -> Self {
        self.0.reserve(key.len() + object.0.len() + r#","":{}"#.len());
        self.key(key);
        self.0.push(b'{');
        self.0.extend_from_slice(&object.0);
        self.0.push(b'}');
        self
    }

    pub fn with_unique_id(self, unique_id: u128) -> Self {
        self.with("_unique_id", &format_args!("{unique_id:032x}"))
    }

    /// The object, as a whole message.
    pub fn into_body(self) -> Bytes {
        [b"{", &self.0[..], b"}"].concat().into()
    }

    fn key(&mut self, key: &str) {
        if !self.0.is_empty() {
            self.0.push(b',');
        }
        self.write(key);
        self.0.push(b':');
    }

    fn write(&mut self, value: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(&mut self.0, value).expect("a member is plain JSON");
    }
}
