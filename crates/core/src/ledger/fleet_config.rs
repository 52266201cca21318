//! What operators have set: which hosts are disabled, and the live aggregates.
//!
//! No report can bring these back, so each is carried over to a new epoch. Survivors may differ, and
//! so every entry carries its position, and an enable or a delete leaves an entry too.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Position;
use crate::model::{Name, Properties, lower_case};

/// How many deleted aggregates are remembered, against a survivor that missed the delete.
const DELETED_KEPT: usize = 10_000;

/// A set of hosts, with metadata for the rules to read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregate {
    /// In lower case.
    pub hosts: BTreeSet<Name>,
    pub metadata: Properties,
}

/// A value and the position at which it was set. `None` means that it was removed there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versioned<T>(Position, Option<T>);

/// One entry of the fleet config.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigEntry {
    /// A host's name in lower case, and why it is disabled.
    Disabled(Name, Versioned<Name>),
    Aggregate(Name, Versioned<Aggregate>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetConfig {
    disabled: BTreeMap<Name, Versioned<Name>>,
    aggregates: BTreeMap<Name, Versioned<Aggregate>>,
    regrouped_at: Position,
}

impl FleetConfig {
    pub fn config_entries(&self) -> impl Iterator<Item = ConfigEntry> + '_ {
        let disabled = self.disabled.clone().into_iter().map(|(host, it)| ConfigEntry::Disabled(host, it));
        disabled.chain(self.aggregates.clone().into_iter().map(|(name, it)| ConfigEntry::Aggregate(name, it)))
    }

    /// The live aggregates, by name.
    pub fn aggregates(&self) -> impl Iterator<Item = (&Name, &Aggregate)> {
        self.aggregates.iter().filter_map(|(name, Versioned(_, it))| Some((name, it.as_ref()?)))
    }

    pub fn aggregate(&self, name: &str) -> Option<&Aggregate> {
        self.aggregates.get(name)?.1.as_ref()
    }

    /// Where an aggregate last changed; 0 if it never has.
    pub fn aggregate_changed_at(&self, name: &str) -> Position {
        self.aggregates.get(name).map_or(0, |Versioned(position, _)| *position)
    }

    /// Where the live aggregates last changed; 0 if they never have.
    pub fn regrouped_at(&self) -> Position {
        self.regrouped_at
    }

    pub fn disabled_for(&self, host: &str) -> Option<&Name> {
        self.disabled.get(&*lower_case(host))?.1.as_ref()
    }

    /// `None` enables the host.
    pub fn set_disabled(&mut self, host: &str, reason: Option<Name>, position: Position) {
        supersede(&mut self.disabled, &lower_case(host).into(), Versioned(position, reason));
    }

    /// `None` deletes the aggregate.
    pub fn set_aggregate(&mut self, name: &Name, aggregate: Option<Aggregate>, position: Position) {
        if aggregate.is_none() && self.aggregates.len() > self.aggregates().count() + DELETED_KEPT {
            self.aggregates.retain(|_, Versioned(_, aggregate)| aggregate.is_some());
        }
        self.merge(ConfigEntry::Aggregate(name.clone(), Versioned(position, aggregate)), position);
    }

    /// Lets the caller change an aggregate in place. One that does not exist is made.
    pub fn aggregate_mut(&mut self, name: &Name, position: Position) -> &mut Aggregate {
        self.regrouped_at = position;
        let versioned = self.aggregates.entry(name.clone()).or_insert(Versioned(0, None));
        versioned.0 = position;
        versioned.1.get_or_insert_default()
    }

    pub fn remove_from_aggregates(&mut self, host: &str, position: Position) {
        let host = &*lower_case(host);
        for Versioned(changed_at, aggregate) in self.aggregates.values_mut() {
            if aggregate.as_mut().is_some_and(|aggregate| aggregate.hosts.remove(host)) {
                (*changed_at, self.regrouped_at) = (position, position);
            }
        }
    }

    /// Takes in an entry, unless its name has a later one.
    pub fn merge(&mut self, entry: ConfigEntry, position: Position) {
        match entry {
            ConfigEntry::Disabled(host, versioned) => _ = supersede(&mut self.disabled, &host, versioned),
            ConfigEntry::Aggregate(name, versioned) => {
                if supersede(&mut self.aggregates, &name, versioned) {
                    self.regrouped_at = position;
                }
            }
        }
    }
}

fn supersede<T>(entries: &mut BTreeMap<Name, Versioned<T>>, name: &Name, versioned: Versioned<T>) -> bool {
    let is_later = entries.get(name).is_none_or(|Versioned(position, _)| *position < versioned.0);
    if is_later {
        entries.insert(name.clone(), versioned);
    }
    is_later
}
