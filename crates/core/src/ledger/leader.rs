//! The one worker that does what must not be done by all, chosen through the journal.
//!
//! The first bid for a vacant lead wins, and begins a term. A step holds only in the term that it
//! names, so a leader that was replaced without knowing it changes nothing.

use serde::{Deserialize, Serialize};

use super::{Ledger, Position, Tick, Verdict, WorkerId};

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
    /// It has confirmed the casts of the leases' errands at these positions.
    Cast(Vec<Position>),
}

impl Ledger {
    pub fn term(&self) -> Term {
        self.leadership.term
    }

    /// `None` while the lead is there for the taking.
    pub fn leader(&self) -> Option<WorkerId> {
        self.leadership.leader.filter(|&leader| self.has_heard(leader, SILENT_TICKS))
    }

    pub(super) fn lead(&mut self, term: Term, step: &Lead) -> Verdict {
        match *step {
            Lead::Take(worker) if self.leader().is_none() && term.checked_sub(1) == Some(self.term()) => {
                self.leadership = Leadership { term, leader: Some(worker) };
            }
            Lead::Take(_) => return Verdict::Lost,
            _ if term != self.term() => return Verdict::Lost,
            Lead::Resign => self.leadership.leader = None,
            Lead::Cast(ref host_commands) => self.leases.tick_off(host_commands),
            Lead::Published(end) => self.unpublished.forget_below(end),
        }
        Verdict::Held
    }
}
