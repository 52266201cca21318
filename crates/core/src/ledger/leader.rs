//! The one worker that does what must not be done by all, chosen through the journal.
//!
//! The first bid for a vacant lead wins, and begins a term. A step holds only in the term that it
//! names, so a leader that was replaced without knowing it changes nothing.

use serde::{Deserialize, Serialize};

use super::writers::Writers;
use super::{Now, Position, Tick, WorkerId};

/// A leader that has appended nothing for more than this many ticks may be replaced.
const SILENT_TICKS: Tick = 3;

/// Counts the leaders of an epoch from 1.
pub type Term = u32;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Leadership {
    term: Term,
    /// `None` at first, and once it has resigned.
    leader: Option<WorkerId>,
}

/// What a worker does as the leader of a term.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lead {
    /// Bids to be that leader.
    Take(WorkerId),
    Resign,
    /// The broker has confirmed all events below this number.
    Published(u64),
    /// The broker has confirmed the casts of the leases' host commands at these positions.
    Cast(Vec<Position>),
}

impl Leadership {
    pub fn term(&self) -> Term {
        self.term
    }

    pub fn leader(&self, writers: &Writers, now: Now) -> Option<WorkerId> {
        self.leader.filter(|&leader| writers.has_heard(leader, SILENT_TICKS, now))
    }

    /// Returns whether the step holds.
    pub fn step(&mut self, term: Term, step: &Lead, writers: &Writers, now: Now) -> bool {
        match *step {
            Lead::Take(worker) => {
                if self.leader(writers, now).is_some() || term.checked_sub(1) != Some(self.term) {
                    return false;
                }
                *self = Self { term, leader: Some(worker) };
            }
            _ if term != self.term => return false,
            Lead::Resign => self.leader = None,
            Lead::Cast(_) | Lead::Published(_) => {}
        }
        true
    }
}
