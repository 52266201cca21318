//! Takes, keeps and gives up the zone's lead. What only the leader does starts from [`Worker::lead`].

use super::Worker;
use super::scribe::Waiter;
use crate::ledger::{Lead, Op, Term, Tick};

/// An idle leader appends an empty record once it has been quiet for more than this, well before
/// it could be replaced.
const QUIET_TICKS: Tick = 1;

/// What this session has on its way, so that it says nothing twice.
#[derive(Debug, Default)]
pub struct Candidacy {
    /// The term that it last bid for, and when. A bid loses to a leader that spoke just before it.
    bid: Option<(Term, Tick)>,
    has_resigned: bool,
    spoke_at: Option<Tick>,
}

impl Worker {
    /// Does a leader's work if this worker leads, and bids for the lead if nobody does.
    pub(super) fn lead(&mut self) {
        let ledger = &self.ledger;
        let (term, tick) = (ledger.term(), ledger.tick());
        match ledger.leader() {
            None if self.is_ready() && !self.is_clerk => {
                let next = term.saturating_add(1);
                if self.candidacy.bid.replace((next, tick)) != Some((next, tick)) {
                    self.scribe.append(&Op::Lead { term: next, step: Lead::Take(self.id) }, Waiter::Nobody);
                }
            }
            Some(leader) if leader == self.id && !self.candidacy.has_resigned => {
                if !ledger.has_heard(self.id, QUIET_TICKS)
                    && self.candidacy.spoke_at.replace(tick) != Some(tick)
                {
                    self.scribe.mark(Waiter::Nobody);
                }
                self.tend_leases();
                self.run_errands();
                self.announce();
                if self.draining {
                    // Its successor then need not wait out its silence.
                    self.candidacy.has_resigned = true;
                    self.append_as_leader(Lead::Resign, Waiter::Nobody);
                }
            }
            _ => {}
        }
    }

    /// The step is lost if another worker has taken the lead by the time that it lands.
    pub(super) fn append_as_leader(&mut self, step: Lead, waiter: Waiter) {
        self.scribe.append(&Op::Lead { term: self.ledger.term(), step }, waiter);
    }
}
