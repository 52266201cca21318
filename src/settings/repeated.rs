//! The options that a `nova.conf` repeats, each time with a value that has a syntax of its own.

use serde_json::{Value, from_value};

use super::error::{Error, Origin};
use super::layers::Assignment;
use super::schema::{Key, Schema};
use crate::model::hardware::JsonObjects;
use crate::node::ReservedPages;

/// Checks one value, and returns the number of entries in it.
type Counter = fn(Value) -> serde_json::Result<usize>;

/// `None` unless this is such an option, by any of its names.
pub fn counter(key: &Key, schema: &Schema) -> Option<Counter> {
    match schema.aliases.get(key).unwrap_or(key).to_string().as_str() {
        "pci.alias" | "pci.device_spec" => Some(|value| Ok(from_value::<JsonObjects>(value)?.0.len())),
        "DEFAULT.reserved_huge_pages" => Some(|value| Ok(from_value::<ReservedPages>(value)?.0.len())),
        _ => None,
    }
}

/// Makes one list of the values, of which there is at least one. Each entry keeps its own line.
pub fn gather(key: Key, values: Vec<(String, Origin)>, count: Counter) -> Result<Assignment, Error> {
    let mut entries = Vec::new();
    for (text, origin) in &values {
        let count = count(text.as_str().into()).map_err(|problem| Error::at(origin, &key, problem))?;
        entries.extend(std::iter::repeat_n((String::new(), origin.clone()), count));
    }
    let origin = values[0].1.clone();
    Ok(Assignment {
        key,
        value: Vec::from_iter(values.into_iter().map(|(text, _)| text)).into(),
        origin,
        entries,
    })
}
