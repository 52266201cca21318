//! Nova's versioned objects. A newer minor version only adds fields, so no reader looks at the version.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

pub const DATA: &str = "nova_object.data";

/// The fields of an object.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Versioned<T> {
    #[serde(rename = "nova_object.data")]
    pub data: T,
}

/// The fields of each object in a list of them.
#[derive(Debug, Clone)]
pub struct List<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Objects<T> {
            objects: Vec<Versioned<T>>,
        }
        let objects = Versioned::<Objects<T>>::deserialize(deserializer)?.data.objects;
        Ok(Self(objects.into_iter().map(|object| object.data).collect()))
    }
}

/// Reads a field that may be null, as its default.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

pub fn wrap(name: &str, version: &str, data: impl Serialize) -> Value {
    json!({"nova_object.name": name, "nova_object.namespace": "nova", "nova_object.version": version, DATA: data})
}
