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
pub struct Ruling<T>(Position, Option<T>);

/// One entry of the charter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Article {
    /// A host's name in lower case, and why it is disabled.
    Disabled(Name, Ruling<Name>),
    Aggregate(Name, Ruling<Aggregate>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    disabled: BTreeMap<Name, Ruling<Name>>,
    aggregates: BTreeMap<Name, Ruling<Aggregate>>,
    regrouped_at: Position,
}

impl Charter {
    pub fn articles(&self) -> impl Iterator<Item = Article> + '_ {
        let disabled = self.disabled.clone().into_iter().map(|(host, it)| Article::Disabled(host, it));
        disabled.chain(self.aggregates.clone().into_iter().map(|(name, it)| Article::Aggregate(name, it)))
    }
}

impl Ledger {
    /// The live aggregates, by name.
    pub fn aggregates(&self) -> impl Iterator<Item = (&Name, &Aggregate)> {
        self.charter.aggregates.iter().filter_map(|(name, Ruling(_, it))| Some((name, it.as_ref()?)))
    }

    pub fn aggregate(&self, name: &str) -> Option<&Aggregate> {
        self.charter.aggregates.get(name)?.1.as_ref()
    }

    /// Where one of them last changed; 0 if it never has.
    pub(super) fn aggregate_changed_at(&self, name: &str) -> Position {
        self.charter.aggregates.get(name).map_or(0, |Ruling(position, _)| *position)
    }

    /// Where the live aggregates last changed; 0 if they never have.
    pub fn regrouped_at(&self) -> Position {
        self.charter.regrouped_at
    }

    /// A new node of a disabled host is disabled too.
    pub(super) fn add_host(&mut self, host: Host) -> HostId {
        let ruling = self.charter.disabled.get(&*lower_case(&host.name));
        let disabled_for = ruling.and_then(|Ruling(_, reason)| reason.clone());
        self.fleet.add_host(Host { disabled_for, ..host })
    }

    /// `None` enables the host.
    pub(super) fn set_disabled(&mut self, host: &str, reason: Option<Name>) {
        self.enact(Article::Disabled(lower_case(host).into(), Ruling(self.position, reason)));
    }

    /// `None` deletes the aggregate.
    pub(super) fn set_aggregate(&mut self, name: &Name, aggregate: Option<Aggregate>) {
        if aggregate.is_none() && self.charter.aggregates.len() > self.aggregates().count() + DELETED_KEPT {
            self.charter.aggregates.retain(|_, Ruling(_, aggregate)| aggregate.is_some());
        }
        self.enact(Article::Aggregate(name.clone(), Ruling(self.position, aggregate)));
    }

    /// Lets the caller change an aggregate in place. One that does not exist is made.
    pub(super) fn open_aggregate(&mut self, name: &Name) -> &mut Aggregate {
        (self.charter.regrouped_at, self.loosened_at) = (self.position, self.position);
        let ruling = self.charter.aggregates.entry(name.clone()).or_insert(Ruling(0, None));
        ruling.0 = self.position;
        ruling.1.get_or_insert_default()
    }

    /// Takes in an article, unless there is a later word on its name.
    pub(super) fn enact(&mut self, article: Article) {
        match article {
            Article::Disabled(host, ruling) => {
                let reason = ruling.1.clone();
                if supersede(&mut self.charter.disabled, &host, ruling) {
                    for id in HostIds::from_slice(self.hosts_named(&host)) {
                        self.fleet.host_mut(id).disabled_for = reason.clone();
                        self.fleet.touch(id, Change::Profile);
                    }
                }
            }
            Article::Aggregate(name, ruling) => {
                if supersede(&mut self.charter.aggregates, &name, ruling) {
                    self.charter.regrouped_at = self.position;
                }
            }
        }
        self.loosened_at = self.position;
    }
}

fn supersede<T>(rulings: &mut BTreeMap<Name, Ruling<T>>, name: &Name, ruling: Ruling<T>) -> bool {
    let is_later = rulings.get(name).is_none_or(|Ruling(position, _)| *position < ruling.0);
    if is_later {
        rulings.insert(name.clone(), ruling);
    }
    is_later
}
