//! Which child has an instance or a server group, so that neither goes to a second zone.
//!
//! A parent never hears that an instance has ended, and could not hold all that a large tree runs.
//! So it knows for certain only what is under way, and remembers the latest placements.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::ledger::Position;
use crate::model::Name;

/// How many placements are remembered.
const PLACED_KEPT: usize = 100_000;

/// Where one instance or group is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChildLocation {
    pub zone: Name,
    /// How many shares that name it the child has not finished with.
    open: u32,
    /// Where the child last said that it had placed it.
    placed_at: Option<Position>,
}

impl ChildLocation {
    /// Whether the child may be about to place it.
    pub fn is_under_way(&self) -> bool {
        self.open > 0
    }

    pub fn was_placed(&self) -> bool {
        self.placed_at.is_some()
    }

    /// Whether all that this zone has handed over was settled by `position`, so that what the child
    /// said after that is the whole truth.
    pub fn was_settled_by(&self, position: Position) -> bool {
        !self.is_under_way() && self.placed_at <= Some(position)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Whereabouts {
    by_id: HashMap<Name, ChildLocation>,
    /// Oldest first.
    placed: VecDeque<(Name, Position)>,
}

/// In an order that does not depend on a hash.
#[derive(Serialize, Deserialize)]
struct Stored(Vec<(Name, ChildLocation)>, VecDeque<(Name, Position)>);

impl Whereabouts {
    pub fn get(&self, id: &str) -> Option<&ChildLocation> {
        self.by_id.get(id)
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Whether it may go to this child, or with `None`, to a host of this zone.
    pub fn allows(&self, id: &str, zone: Option<&Name>) -> bool {
        self.get(id).is_none_or(|location| Some(&location.zone) == zone)
    }

    pub fn open(&mut self, id: &Name, zone: &Name) {
        self.entry(id, zone).open += 1;
    }

    /// Undoes an [`Self::open`].
    pub fn close(&mut self, id: &str) {
        self.change(id, |location| location.open = location.open.saturating_sub(1));
    }

    pub fn note_placed(&mut self, id: &Name, zone: &Name, position: Position) {
        self.entry(id, zone).placed_at = Some(position);
        self.placed.push_back((id.clone(), position));
        if self.placed.len() > PLACED_KEPT
            && let Some((oldest, position)) = self.placed.pop_front()
        {
            self.forget(&oldest, position);
        }
    }

    /// Forgets that it was placed, unless that was heard after `position`.
    pub fn forget(&mut self, id: &str, position: Position) {
        self.change(id, |location| location.placed_at = location.placed_at.filter(|&at| at > position));
    }

    /// What was placed, oldest first, and in which child.
    pub fn placed(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.placed.iter().filter_map(|(id, position)| {
            self.get(id)
                .filter(|location| location.placed_at == Some(*position))
                .map(|location| (id, &location.zone))
        })
    }

    fn entry(&mut self, id: &Name, zone: &Name) -> &mut ChildLocation {
        self.by_id.entry(id.clone()).or_insert_with(|| ChildLocation {
            zone: zone.clone(),
            open: 0,
            placed_at: None,
        })
    }

    fn change(&mut self, id: &str, change: impl FnOnce(&mut ChildLocation)) {
        let Some(location) = self.by_id.get_mut(id) else { return };
        change(location);
        if !location.is_under_way() && location.placed_at.is_none() {
            self.by_id.remove(id);
        }
    }
}

impl From<Whereabouts> for Stored {
    fn from(Whereabouts { by_id, placed }: Whereabouts) -> Self {
        let mut locations: Vec<_> = by_id.into_iter().collect();
        locations.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Self(locations, placed)
    }
}

impl From<Stored> for Whereabouts {
    fn from(Stored(locations, placed): Stored) -> Self {
        Self { by_id: locations.into_iter().collect(), placed }
    }
}
