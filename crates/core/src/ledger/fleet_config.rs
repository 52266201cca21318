//! What operators have laid down: which hosts are disabled, and the live aggregates.
//!
//! No report can bring these back, so each is bequeathed to a new epoch. Survivors may differ, and
//! so every entry carries its position, and an enable or a delete leaves an entry too.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fleet::HostIds;
use super::{Change, Host, HostId, Ledger, Position};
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

/// The last word on one name. `None` undoes the word before.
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
}

impl Ledger {
    /// The live aggregates, by name.
    pub fn aggregates(&self) -> impl Iterator<Item = (&Name, &Aggregate)> {
        self.fleet_config.aggregates.iter().filter_map(|(name, Versioned(_, it))| Some((name, it.as_ref()?)))
    }

    pub fn aggregate(&self, name: &str) -> Option<&Aggregate> {
        self.fleet_config.aggregates.get(name)?.1.as_ref()
    }

    /// Where one of them last changed; 0 if it never has.
    pub(super) fn aggregate_changed_at(&self, name: &str) -> Position {
        self.fleet_config.aggregates.get(name).map_or(0, |Versioned(position, _)| *position)
    }

    /// Where the live aggregates last changed; 0 if they never have.
    pub fn regrouped_at(&self) -> Position {
        self.fleet_config.regrouped_at
    }

    /// A new node of a disabled host is disabled too.
    pub(super) fn add_host(&mut self, host: Host) -> HostId {
        let versioned = self.fleet_config.disabled.get(&*lower_case(&host.name));
        let disabled_for = versioned.and_then(|Versioned(_, reason)| reason.clone());
        self.fleet.add_host(Host { disabled_for, ..host })
    }

    /// `None` enables the host.
    pub(super) fn set_disabled(&mut self, host: &str, reason: Option<Name>) {
        self.enact(ConfigEntry::Disabled(lower_case(host).into(), Versioned(self.position, reason)));
    }

    /// `None` deletes the aggregate.
    pub(super) fn set_aggregate(&mut self, name: &Name, aggregate: Option<Aggregate>) {
        if aggregate.is_none()
            && self.fleet_config.aggregates.len() > self.aggregates().count() + DELETED_KEPT
        {
            self.fleet_config.aggregates.retain(|_, Versioned(_, aggregate)| aggregate.is_some());
        }
        self.enact(ConfigEntry::Aggregate(name.clone(), Versioned(self.position, aggregate)));
    }

    /// Lets the caller change an aggregate in place. One that does not exist is made.
    pub(super) fn open_aggregate(&mut self, name: &Name) -> &mut Aggregate {
        (self.fleet_config.regrouped_at, self.loosened_at) = (self.position, self.position);
        let versioned = self.fleet_config.aggregates.entry(name.clone()).or_insert(Versioned(0, None));
        versioned.0 = self.position;
        versioned.1.get_or_insert_default()
    }

    /// Takes in a config entry, unless there is a later word on its name.
    pub(super) fn enact(&mut self, config_entry: ConfigEntry) {
        match config_entry {
            ConfigEntry::Disabled(host, versioned) => {
                let reason = versioned.1.clone();
                if supersede(&mut self.fleet_config.disabled, &host, versioned) {
                    for id in HostIds::from_slice(self.hosts_named(&host)) {
                        self.fleet.host_mut(id).disabled_for = reason.clone();
                        self.fleet.touch(id, Change::Profile);
                    }
                }
            }
            ConfigEntry::Aggregate(name, versioned) => {
                if supersede(&mut self.fleet_config.aggregates, &name, versioned) {
                    self.fleet_config.regrouped_at = self.position;
                }
            }
        }
        self.loosened_at = self.position;
    }
}

fn supersede<T>(
    versioned_values: &mut BTreeMap<Name, Versioned<T>>,
    name: &Name,
    versioned: Versioned<T>,
) -> bool {
    let is_later = versioned_values.get(name).is_none_or(|Versioned(position, _)| *position < versioned.0);
    if is_later {
        versioned_values.insert(name.clone(), versioned);
    }
    is_later
}
