//! What narrows the choice of a host under Nova, beside the filters and in place of zonecast's own zones and traits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::Name;

/// For each node that Placement offers, by its uuid, how many of the request's instances it has room for.
pub type Offered = HashMap<Name, usize>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Narrowing {
    /// The uuids of the cells that may be used, oldest first.
    pub cells: Vec<Name>,
    /// Those of them that do not answer.
    pub unreachable_cells: BTreeSet<Name>,
    /// The cell that a move would rather not leave.
    pub home_cell: Option<Name>,
    /// The host that was asked for. Unlike a forced one, it must pass the filters.
    pub host: Option<Name>,
    pub node: Option<Name>,
    /// Each trait, and whether a host must have it or else must lack it.
    pub traits: BTreeMap<Name, bool>,
    pub aggregates: Vec<Confinement>,
    /// Placement's answer. Without it, the traits, the aggregates and the ledger's room stand for a guess at it.
    pub offered: Option<Arc<Offered>>,
    /// Placement alone says whether there is room.
    pub skips_capacity: bool,
    /// The request's needs are those of Nova's request, and are not to be read from the flavor.
    pub gives_needs: bool,
    /// The instance stays where it is, with a new image.
    pub is_rebuild: bool,
}

/// Aggregates that a host must be in one of, or in none of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Confinement {
    /// Words that can follow a count of the hosts that fail it.
    pub cause: &'static str,
    pub names: BTreeSet<Name>,
    pub is_forbidden: bool,
}
