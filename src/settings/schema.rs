//! Which options exist, as read off the serialised defaults of each module's type.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::error::{advice, quoted};
use super::{nova_conf::is_cost_weight, nova_names, older};
use crate::model::{Tolerance, suggest};

/// The section of the options that have no other.
pub const DEFAULT: &str = "DEFAULT";

pub const RABBIT_SECTION: &str = "oslo_messaging_rabbit";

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

/// Where in a file a module's settings type lies. Parts may share a section.
#[derive(Clone, Copy)]
pub struct Part {
    /// The section that holds the type's fields, unless they are sections themselves.
    pub within: Option<&'static str>,
    /// A running worker cannot follow a change to these options.
    pub needs_restart: bool,
}

impl Part {
    pub fn within(section: &'static str) -> Self {
        Self { within: Some(section), needs_restart: false }
    }

    pub fn of_sections() -> Self {
        Self { within: None, needs_restart: false }
    }

    pub fn needing_restart(self) -> Self {
        Self { needs_restart: true, ..self }
    }

    /// Each option's value in `settings`.
    pub fn values<T: Default + Serialize>(self, settings: &T) -> Vec<(Key, Value)> {
        let fields = |settings| match serde_json::to_value(settings) {
            Ok(Value::Object(fields)) => fields,
            _ => unreachable!("a settings type is a struct"),
        };
        let default = T::default();
        let defaults = fields(&default);
        // A table that users fill is empty by default, and is one option.
        let is_section = |field: &str| {
            self.within.is_none() && defaults[field].as_object().is_some_and(|options| !options.is_empty())
        };
        let options_of = |(field, value): (String, Value)| match value {
            Value::Object(options) if is_section(&field) => {
                options.into_iter().map(|(name, value)| (Key::new(Some(&field), &name), value)).collect()
            }
            value => vec![(Key::new(self.within, &field), value)],
        };
        fields(settings).into_iter().flat_map(options_of).collect()
    }
}

/// Every option. Names are found whatever their letter case.
pub struct Schema {
    defaults: BTreeMap<Key, Value>,
    /// Today's option for each older name.
    pub aliases: BTreeMap<Key, Key>,
}

impl Schema {
    pub fn new(defaults: Vec<(Key, Value)>) -> Self {
        Self { defaults: defaults.into_iter().collect(), aliases: older::aliases() }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.defaults.keys()
    }

    /// The default of an option, under any of its names.
    pub fn default_of(&self, key: &Key) -> Option<&Value> {
        // A part of the broker's URL has no default of its own.
        let today = self.aliases.get(key).filter(|today| today.name != "transport_url");
        self.defaults.get(today.unwrap_or(key))
    }

    /// The proper spelling of an option, or of an older name for one.
    pub fn key_or_older(&self, section: Option<&str>, typed: &str) -> Option<Key> {
        let older =
            || Some(Key::new(section, &typed.to_lowercase())).filter(|key| self.aliases.contains_key(key));
        self.key(section, typed).cloned().or_else(older)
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
        if is_cost_weight(typed) && self.key(Some(DEFAULT), typed).is_none() {
            let known = "`noop_cost_fn` and `compute_fill_first_cost_fn`";
            return format!("{unknown}; the only cost functions with a weight to set are {known}");
        }
        match self.meant_by(section, typed) {
            None => unknown,
            Some(key) if !self.reads(key) && key.name.eq_ignore_ascii_case(typed) => {
                format!("{unknown}; it is Nova's, and is not read")
            }
            Some(key) if !self.reads(key) => format!("{unknown}; Nova has `{}`, which is not read", key.name),
            Some(key) if key.section.as_deref() == section => {
                format!("{unknown}; did you mean `{}`?", key.name)
            }
            Some(key) if key.name.eq_ignore_ascii_case(typed) => {
                let homes = self.keys().chain(self.aliases.keys()).filter(|other| other.name == key.name);
                // An older name in `[DEFAULT]` is no place to send anyone.
                let homes = homes.filter(|home| *home == key || home.section.as_deref() != Some(DEFAULT));
                format!("{unknown}; it belongs {}", Vec::from_iter(homes.map(Key::place)).join(" or "))
            }
            Some(key) => format!("{unknown}; did you mean `{}` {}?", key.name, key.place()),
        }
    }

    /// The option that is most like `typed`, which may be one that only Nova reads.
    pub fn meant_by(&self, section: Option<&str>, typed: &str) -> Option<&Key> {
        let mut all: Vec<&Key> = nova_names::options().collect();
        all.extend(self.aliases.keys().chain(self.keys()));
        // In a tie, an option of this section wins, and then one of ours over one of Nova's.
        all.sort_by_key(|key| key.section.as_deref() == section);
        suggest(typed, all.into_iter().rev().map(|key| (key, &key.name)), Tolerance::Similar)
    }

    /// Whether a key names an option, by today's name or an older one.
    pub fn reads(&self, key: &Key) -> bool {
        self.defaults.contains_key(key) || self.aliases.contains_key(key)
    }

    pub fn unknown_section(&self, typed: &str) -> String {
        if nova_names::has_section(typed) {
            return format!("unknown section {}; it is Nova's, and is not read", quoted(typed));
        }
        let top_level: BTreeSet<&str> =
            self.keys().map(|key| key.section.as_deref().unwrap_or(&key.name)).collect();
        format!("unknown section {}; {}", quoted(typed), advice(typed, &Vec::from_iter(top_level)))
    }
}
