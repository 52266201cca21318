//! The zone's account of its hosts, as a fold over the journal.
//!
//! Every worker applies the same reports and records in the same order, and so holds the same
//! ledger. For that to be true, nothing here may depend on a worker's settings, its clock or the
//! order of a hash map.

mod decide;
mod draft;
pub mod fit;
mod fleet;
mod groups;
mod host;
mod outcomes;
mod record;
mod reports;
mod rules;
mod ticks;
mod view;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use draft::Draft;
pub use fleet::Change;
pub use groups::Peers;
pub use host::{Host, HostId};
pub use outcomes::{Outcome, Slot};
pub use record::{Decision, Intent, Op, Placement, Record, Refused, WorkerId};
pub use rules::Rules;
pub use ticks::Tick;
pub use view::{HostView, View};

use crate::model::{Details, GroupPolicy, Name, RequestKey};
use fleet::Fleet;
use groups::Groups;
use host::{Claim, Guest};
use outcomes::Outcomes;

/// How many reports and operations have been folded in. It orders everything in the journal.
pub type Position = u64;

/// What became of an operation at its place in the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Held,
    /// The ledger had moved on since it was planned, and it changed nothing.
    Lost,
    /// The request already has an outcome, which stands.
    Repeat,
    /// A tick whose writer has a different ledger from this one.
    Diverged,
}

/// A worker, as the journal knows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Writer {
    last_record: u64,
    seen_at: Tick,
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    rules: Rules,
    position: Position,
    /// The last position at which something that did not fit may have come to fit.
    loosened_at: Position,
    tick: Tick,
    /// The digest of the ledger as it stood at the last tick.
    digest: u64,
    fleet: Fleet,
    groups: Groups,
    outcomes: Outcomes,
    writers: BTreeMap<WorkerId, Writer>,
}

impl Ledger {
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn hosts(&self) -> &[Host] {
        self.fleet.hosts()
    }

    pub fn host(&self, id: HostId) -> &Host {
        self.fleet.host(id)
    }

    /// The nodes of every topic that go by this host name, in any letter case.
    pub fn hosts_named(&self, name: &str) -> &[HostId] {
        self.fleet.named(name)
    }

    /// The policy that the last request to state one gave a server group.
    pub fn group_policy(&self, group: &str) -> Option<GroupPolicy> {
        self.groups.policy(group)
    }

    pub fn outcome(&self, request: RequestKey) -> Option<&Outcome> {
        self.outcomes.get(request)
    }

    /// Whether nothing has happened since `position` that could make room.
    pub fn is_no_looser_than(&self, position: Position) -> bool {
        self.loosened_at <= position
    }

    /// Whether a slot's cast may still be sent. A claim that has ended gives no right to build.
    pub fn warrants(&self, outcome: &Outcome, slot: &Slot) -> bool {
        let guest = self.host(slot.host).guest(&slot.instance);
        let claimed = guest.filter(|guest| guest.claim.is_some_and(|claim| claim.position == slot.position));
        match outcome.intent {
            Intent::Build => claimed.is_some(),
            Intent::Move => claimed.is_some_and(Guest::is_arriving),
            Intent::Visit => guest.is_some(),
            Intent::Errand => true,
        }
    }

    /// Whether an instance holds room at a destination that has not listed it yet.
    pub fn is_moving(&self, instance: &str) -> bool {
        self.fleet
            .homes(instance)
            .iter()
            .any(|&id| self.host(id).guest(instance).is_some_and(Guest::is_arriving))
    }

    /// Takes one host that changed since it was last taken, for an index to follow.
    pub fn pop_change(&mut self) -> Option<(HostId, Change)> {
        self.fleet.pop_change()
    }

    /// Counts a host as changed, because a draft over it did.
    pub fn touch(&mut self, host: HostId) {
        self.fleet.touch(host, Change::Usage);
    }

    /// Notes a record's arrival. Its operations follow, through [`Self::apply`].
    pub fn open_record(&mut self, record: &Record) {
        self.position += 1;
        let writer = self.writers.entry(record.worker).or_default();
        if record.number != writer.last_record + 1 {
            // A refusal in this record may have counted on claims in one that never arrived.
            self.loosened_at = self.position;
        }
        *writer = Writer { last_record: record.number, seen_at: self.tick };
    }

    pub fn apply(&mut self, op: &Op) -> Verdict {
        self.position += 1;
        match op {
            Op::Decide(decision) => self.decide(decision),
            Op::Repeat { request } => self.repeat(*request),
            Op::Returned { request, instance } => self.take_back(*request, instance),
            Op::Failed { instance, host, attempt, of_move } => self.fail(instance, host, *attempt, *of_move),
            Op::Release { instance, host } => self.release(instance, host.as_deref()),
            Op::Tick { number, digest } => self.advance_tick(*number, *digest),
            Op::Rules(rules) => self.adopt_rules(rules),
        }
    }

    fn adopt_rules(&mut self, rules: &Rules) -> Verdict {
        if self.rules != *rules {
            self.rules = rules.clone();
            self.loosened_at = self.position;
            self.fleet.touch_all();
        }
        Verdict::Held
    }

    fn add_guest(&mut self, host: HostId, id: &Name, details: Option<Arc<Details>>, claim: Option<Claim>) {
        // A guest without a claim is known only because a report lists it.
        let guest = Guest::new(id.clone(), details, claim, claim.is_none());
        if let Some(group) = guest.group() {
            self.groups.count(group, host, 1);
        }
        self.fleet.add_guest(host, guest);
    }

    /// Frees an instance's room on one host. Every claim ends here.
    fn remove_guest(&mut self, host: HostId, id: &str) {
        let Some(guest) = self.fleet.remove_guest(host, id) else { return };
        if let Some(group) = guest.group() {
            self.groups.count(group, host, -1);
        }
        if let Some(claim) = guest.claim {
            self.outcomes.claim_ended(claim.request);
        }
        self.loosened_at = self.position;
    }
}
