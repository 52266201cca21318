//! What the hosts of topics other than compute hold, such as volumes.

use super::{COMPUTE, Name, Resource};

/// No name on the wire may hold a control character, so no instance's id can pass for a volume's.
const SEPARATOR: char = '\u{1f}';

/// The id under which the ledger knows something of a topic: volume 88 is not instance 88.
pub fn scoped_id(topic: &str, id: Name) -> Name {
    if topic == COMPUTE { id } else { format!("{topic}{SEPARATOR}{id}").into() }
}

/// Undoes [`scoped_id`].
pub fn plain_id(id: &str) -> &str {
    id.split_once(SEPARATOR).map_or(id, |(_, plain)| plain)
}

/// What a placement on a topic's host takes from it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Consumption {
    pub amounts: Vec<(Resource, Measure)>,
    /// The driver limits the number of placements, so even one without a size takes something.
    pub is_counted: bool,
}

/// Where an amount comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Measure {
    Constant(i64),
    /// The first of these arguments that a call has, each a dotted path.
    Arguments(Vec<String>),
}
