//! Which options exist, as read off the serialised defaults of each module's type.

use std::collections::BTreeSet;
use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde_json::Value;

use super::error::{advice, nearest, quoted};

/// The section of the options that have no other.
pub const DEFAULT: &str = "DEFAULT";

/// An option's full name. Lists and tables that users fill, such as `aggregates`, have no section.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: Option<String>,
    pub name: String,
}

impl Key {
    pub fn new(section: Option<&str>, name: &str) -> Self {
        Self { section: section.map(str::to_owned), name: name.to_owned() }
    }

    fn place(&self) -> String {
        self.section.as_ref().map_or("at the top level".into(), |section| format!("in section [{section}]"))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.section {
            Some(section) => write!(f, "{section}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A module's settings type, and where in a file it lies. Parts may share a section.
pub struct Part<T> {
    /// The section that holds the type's fields, unless they are sections themselves.
    pub within: Option<&'static str>,
    settings: PhantomData<T>,
}

impl<T: Default + Serialize> Part<T> {
    pub const fn within(section: &'static str) -> Self {
        Self { within: Some(section), settings: PhantomData }
    }

    pub const fn of_sections() -> Self {
        Self { within: None, settings: PhantomData }
    }

    pub fn keys(&self) -> Vec<Key> {
        let Ok(Value::Object(fields)) = serde_json::to_value(T::default()) else {
            unreachable!("a settings type is a struct")
        };
        let keys_of = |(field, default): (&String, &Value)| match default {
            Value::Object(options) if self.within.is_none() && !options.is_empty() => {
                options.keys().map(|name| Key::new(Some(field), name)).collect()
            }
            _ => vec![Key::new(self.within, field)],
        };
        fields.iter().flat_map(keys_of).collect()
    }
}

/// Every option. Names are found whatever their letter case.
pub struct Schema(BTreeSet<Key>);

impl FromIterator<Key> for Schema {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        Self(keys.into_iter().collect())
    }
}

impl Schema {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.iter()
    }

    /// The proper spelling of a section.
    pub fn section(&self, typed: &str) -> Option<&str> {
        self.keys().filter_map(|key| key.section.as_deref()).find(|name| name.eq_ignore_ascii_case(typed))
    }

    pub fn key(&self, section: Option<&str>, typed: &str) -> Option<&Key> {
        self.keys().find(|key| key.section.as_deref() == section && key.name.eq_ignore_ascii_case(typed))
    }

    /// Says what was probably meant by an option that `section` does not have.
    pub fn unknown_option(&self, section: Option<&str>, typed: &str) -> String {
        let unknown = match section {
            Some(section) => format!("unknown option {} in section [{section}]", quoted(typed)),
            None => format!("unknown option {} outside any section", quoted(typed)),
        };
        match nearest(typed, self.keys().map(|key| (key, key.name.clone()))) {
            Some(key) if key.section.as_deref() == section => {
                format!("{unknown}; did you mean `{}`?", key.name)
            }
            Some(key) if key.name.eq_ignore_ascii_case(typed) => {
                format!("{unknown}; it belongs {}", key.place())
            }
            Some(key) => format!("{unknown}; did you mean `{}` {}?", key.name, key.place()),
            None => unknown,
        }
    }

    pub fn unknown_section(&self, typed: &str) -> String {
        let top_level: BTreeSet<&str> =
            self.keys().map(|key| key.section.as_deref().unwrap_or(&key.name)).collect();
        format!("unknown section {}; {}", quoted(typed), advice(typed, &Vec::from_iter(top_level)))
    }
}
