//! A worker's place in the journal.
//!
//! Offsets prove nothing: the broker accepts one that was trimmed or never written, and after a
//! crash it may give an old offset to a new entry. So a worker resumes only by finding its last
//! record again, followed by the very entries that followed it before.

use crate::ledger::Anchor;
use crate::worker::{Entry, Origin};

#[derive(Debug, Default)]
pub struct Cursor {
    /// The last record that was folded, and the entries since. Records are unique; reports are not.
    trail: Vec<Anchor>,
    /// How much of the trail this session has found again.
    found: usize,
}

/// What an entry is to a worker that resumes.
#[derive(Debug, PartialEq, Eq)]
pub enum Familiarity {
    /// It was folded before.
    Folded,
    New,
    /// It is not what was there before.
    Changed,
}

impl Cursor {
    /// Makes a cursor that stands just after this entry.
    pub fn at(anchor: Anchor) -> Self {
        Self { trail: vec![anchor], found: 0 }
    }

    /// Makes a cursor that takes the next entry for the one after this.
    pub fn after(anchor: Anchor) -> Self {
        Self { trail: vec![anchor], found: 1 }
    }

    /// Starts a session, and returns the offset to read from.
    pub fn rewind(&mut self) -> Option<u64> {
        self.found = 0;
        self.trail.first().map(|anchor| anchor.offset)
    }

    /// The last entry that was folded.
    pub fn anchor(&self) -> Anchor {
        self.trail.last().copied().unwrap_or_default()
    }

    /// Whether nothing has been folded yet, and the journal has lost what came before this entry.
    pub fn misses_start(&self, entry: &Entry) -> bool {
        self.trail.is_empty() && entry.offset > 0
    }

    pub fn advance(&mut self, entry: &Entry) -> Familiarity {
        // Snapshots store these hashes, so the seeds must never change.
        let seed = match entry.origin {
            Origin::Fanout => 0,
            Origin::Worker => 1,
            Origin::Unknown => 2,
            Origin::Node(_) => 3,
        };
        let hash = xxhash_rust::xxh3::xxh3_64_with_seed(&entry.body, seed);
        let anchor = Anchor { offset: entry.offset, hash };
        if let Some(expected) = self.trail.get(self.found) {
            self.found += 1;
            return if *expected == anchor { Familiarity::Folded } else { Familiarity::Changed };
        }
        if entry.origin == Origin::Worker {
            self.trail.clear();
        }
        self.trail.push(anchor);
        self.found = self.trail.len();
        Familiarity::New
    }
}
