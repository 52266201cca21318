//! What the top of a cloud knows: its cells and its aggregates.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use crate::model::{AVAILABILITY_ZONE, Name, Properties};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Catalog {
    /// Oldest first.
    pub cells: Vec<Cell>,
    pub aggregates: Vec<Aggregate>,
    /// Those that Placement defines. It may be empty if no pre-filter needs them.
    pub standard_traits: Arc<BTreeSet<Name>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cell {
    pub uuid: Name,
    pub is_disabled: bool,
    /// Its conductor is the one that calls the scheduler.
    pub shares_conductor: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Aggregate {
    pub uuid: Name,
    pub name: Name,
    pub hosts: BTreeSet<Name>,
    pub metadata: Properties,
}

impl Catalog {
    pub fn zone_of(&self, host: &str) -> Option<&Name> {
        let mut own = self.aggregates.iter().filter(|aggregate| aggregate.hosts.contains(host));
        own.find_map(|aggregate| aggregate.metadata.get(AVAILABILITY_ZONE))
    }

    /// The uuids of the aggregates that have such a key and value.
    pub fn uuids_where(&self, is_it: impl Fn(&str, &str) -> bool) -> BTreeSet<Name> {
        let has_it = |aggregate: &&Aggregate| aggregate.metadata.iter().any(|(key, value)| is_it(key, value));
        self.aggregates.iter().filter(has_it).map(|aggregate| aggregate.uuid.clone()).collect()
    }

    pub fn names_of(&self, uuids: &BTreeSet<Name>) -> BTreeSet<Name> {
        let named = self.aggregates.iter().filter(|aggregate| uuids.contains(&aggregate.uuid));
        named.map(|aggregate| aggregate.name.clone()).collect()
    }
}
