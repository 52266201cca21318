//! The values that sources gave, each with its origin, and their conversion to the modules' types.

use std::collections::BTreeMap;
use std::fmt::Display;

use config::{Map, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{Error, Origin};
use super::lenient::Lenient;
use super::schema::{Key, Part};

/// One option as a source set it. A reader of any format has only to produce these: text is
/// converted later, to whatever type the option has.
#[derive(Clone)]
pub struct Assignment {
    pub key: Key,
    pub value: Value,
    pub origin: Origin,
    /// Each entry of a list that a `nova.conf` spreads over lines, with its own origin.
    pub entries: Vec<(String, Origin)>,
}

impl Assignment {
    pub fn new(key: Key, value: Value, origin: Origin) -> Self {
        Self { key, value, origin, entries: Vec::new() }
    }
}

/// The last value given for each option.
#[derive(Default)]
pub struct Layers {
    values: BTreeMap<Key, Value>,
    pub origins: Origins,
}

impl Layers {
    /// Lays one source over the earlier ones. A list or a table is replaced whole.
    pub fn overlay(&mut self, source: impl IntoIterator<Item = Assignment>) -> Result<(), Error> {
        let mut origins = BTreeMap::new();
        for Assignment { key, value, origin, entries } in source {
            match origins.insert(key.clone(), (origin.clone(), entries)) {
                None => self.values.insert(key, value),
                Some((first, _)) if first == origin => return Err(Error::at(&origin, key, "is set twice")),
                Some((first, _)) => return Err(Error::at(&origin, key, format!("is also set by {first}"))),
            };
        }
        self.origins.0.append(&mut origins);
        Ok(())
    }

    pub fn read<T: Default + Serialize + DeserializeOwned>(&self, part: Part) -> Result<T, Error> {
        let mut fields = Map::new();
        let mut sections: Map<String, Map<String, Value>> = Map::new();
        for (key, _) in part.values(&T::default()) {
            let Some(value) = self.values.get(&key) else { continue };
            let table = match key.section {
                Some(section) if part.within.is_none() => sections.entry(section).or_default(),
                _ => &mut fields,
            };
            table.insert(key.name, value.clone());
        }
        fields.extend(sections.into_iter().map(|(section, options)| (section, options.into())));

        serde_path_to_error::deserialize(Lenient::from(Value::from(fields))).map_err(|error| {
            let path = Key::new(part.within, &error.path().to_string()).to_string();
            self.origins.error_at(&path, error.inner())
        })
    }
}

/// Where each option that is not at its default came from, and its entries.
#[derive(Clone, Default)]
pub struct Origins(BTreeMap<Key, (Origin, Vec<(String, Origin)>)>);

impl Origins {
    /// The origin of an option, or of a place inside one, such as `aggregates[2].name`.
    pub fn of(&self, path: &str) -> &Origin {
        for (key, (origin, entries)) in &self.0 {
            let Some(rest) = path.strip_prefix(&key.to_string()) else { continue };
            if rest.is_empty() || rest.starts_with(['.', '[']) {
                let index =
                    rest.strip_prefix('[').and_then(|rest| rest.split(']').next()?.parse::<usize>().ok());
                return index.and_then(|index| entries.get(index)).map_or(origin, |(_, origin)| origin);
            }
        }
        &Origin::Default
    }

    /// Blames the entry of a list that has this text.
    pub fn error_at_entry(&self, path: &str, entry: &str, problem: impl Display) -> Error {
        let mut entries =
            self.0.iter().filter(|(key, _)| key.to_string() == path).flat_map(|(_, (_, entries))| entries);
        let origin = entries.find(|(text, _)| text == entry).map(|(_, origin)| origin);
        Error::at(origin.unwrap_or(self.of(path)), path, problem)
    }

    pub fn error_at(&self, path: &str, problem: impl Display) -> Error {
        Error::at(self.of(path), path, problem)
    }
}
