//! The zone's account of its hosts, as a fold over the journal.
//!
//! Every worker applies the same reports and records in the same order, and so holds the same
//! ledger. For that to be true, nothing here may depend on a worker's settings, its clock or the
//! order of a hash map.

mod admin_changes;
mod availability;
mod build_failures;
pub mod calendar;
mod change_queue;
mod decide;
mod delegated;
mod delegations;
mod deletions;
mod draft;
mod ending;
mod epoch;
mod events;
pub mod fit;
mod fleet;
mod fleet_config;
mod groups;
mod homes;
mod host;
mod host_snapshot;
mod leader;
pub mod leases;
mod members;
mod outcomes;
mod precondition;
mod quota;
mod record;
mod redeliveries;
mod reports;
mod rules;
mod snapshot;
mod tenants;
mod ticks;
mod trials;
mod unpublished;
mod view;
mod whereabouts;

pub mod sabotage;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use admin_changes::{AdminChange, AdminRequest, Amendment};
pub use availability::ConfiguredZones;
pub use build_failures::ImageUse;
pub use change_queue::Change;
pub(crate) use change_queue::ChangeQueue;
pub use delegated::{Account, Delegated, HandBack, Handover, Reach, Remote, Share, Stage, Verb};
pub use delegations::{Answered, Delegation, Handed, Settlement, Spent, ZoneId};
pub use draft::Draft;
pub use ending::{Cause, Ending};
pub use epoch::{Carryover, Epoch};
pub use events::{Event, EventKind};
pub use fleet_config::Aggregate;
pub use groups::Peers;
pub use host::{Guest, Host, HostId, ReportMark};
pub use host_snapshot::{ClaimState, HostSnapshot, Restorer};
pub use leader::{Lead, Term};
pub use members::About;
pub use outcomes::{Outcome, Slot};
pub use precondition::Precondition;
pub use quota::{Quota, Usage};
pub use record::{Decision, FORMAT, Intent, Op, Placement, Record, Refused, Score, WorkerId, format_of};
pub use redeliveries::{DeliveryNote, RedeliveryCount};
pub use rules::Rules;
pub use snapshot::{Anchor, Header, Unloadable};
pub use ticks::Tick;
pub use unpublished::Unpublished;
pub use view::{HostView, View};

use crate::model::{GroupPolicy, Name, RequestId, RequestKey};
use build_failures::BuildFailures;
use delegations::Tree;
use fleet::Fleet;
use fleet_config::FleetConfig;
use groups::Groups;
use leader::Leadership;
use leases::Leases;
use outcomes::Outcomes;
use quota::Projects;
use redeliveries::Redeliveries;
use tenants::Tenants;

/// The epoch, and how many reports, records and operations have been folded in since it began. It
/// orders everything in the journal.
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

/// How a record relates to the ledger that it reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    Current,
    /// It belongs to an earlier epoch, and counts for nothing.
    Outdated,
    /// Its writer had folded entries that this ledger has not, so the journal has a break.
    Unforeseen,
}

/// A worker, as the journal knows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Writer {
    last_record: u64,
    seen_at: Tick,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    about: Option<About>,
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
    /// The tick from which decisions hold again, after a new epoch began.
    recovered_at: Tick,
    fleet: Fleet,
    fleet_config: FleetConfig,
    groups: Groups,
    projects: Projects,
    tenants: Tenants,
    outcomes: Outcomes,
    build_failures: BuildFailures,
    redeliveries: Redeliveries,
    tree: Tree,
    writers: BTreeMap<WorkerId, Writer>,
    leadership: Leadership,
    leases: Leases,
    unpublished: Unpublished,
}

impl Ledger {
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// By id. Those that were forgotten keep their places, and have no topic.
    pub fn hosts(&self) -> &[Host] {
        self.fleet.hosts()
    }

    /// The hosts that have not been forgotten.
    pub fn known_ids(&self) -> impl Iterator<Item = HostId> + '_ {
        (0..self.hosts().len()).map(HostId::from_index).filter(|&id| !self.host(id).is_forgotten())
    }

    /// How many of them there are.
    pub fn host_count(&self) -> usize {
        self.hosts().len() - self.forgotten_count()
    }

    pub fn forgotten_count(&self) -> usize {
        self.fleet.forgotten_count()
    }

    pub fn host(&self, id: HostId) -> &Host {
        self.fleet.host(id)
    }

    /// The nodes of every topic that go by this host name, in any letter case.
    pub fn hosts_named(&self, name: &str) -> &[HostId] {
        self.fleet.named(name)
    }

    /// The policy under which a server group's members were placed.
    pub fn group_policy(&self, group: &str) -> Option<GroupPolicy> {
        self.groups.policy(group)
    }

    pub fn outcome(&self, request: RequestKey) -> Option<&Outcome> {
        self.outcomes.get(request)
    }

    /// The outcomes of the requests with this id, oldest first. It reads every outcome.
    pub fn outcomes_of(&self, id: &RequestId) -> Vec<&Outcome> {
        let all = self.outcomes.by_request.values().map(Box::as_ref);
        let mut found: Vec<_> = all.filter(|outcome| outcome.request_id.as_ref() == Some(id)).collect();
        found.sort_by_key(|outcome| outcome.position);
        found
    }

    /// Whether nothing has happened since `position` that could make room.
    pub fn is_no_looser_than(&self, position: Position) -> bool {
        self.loosened_at <= position
    }

    /// Whether a slot's cast may still be sent. A claim that has ended gives no right to build.
    pub fn warrants(&self, outcome: &Outcome, slot: &Slot) -> bool {
        let wanted = || self.claimed(slot).filter(|guest| !self.host(slot.host).is_deleting(guest));
        match outcome.intent {
            _ if outcome.stage() == Stage::Holding => false,
            Intent::Build => wanted().is_some(),
            Intent::Move => wanted().is_some_and(Guest::is_arriving),
            Intent::Visit | Intent::Delete => {
                self.host(slot.host).guest(&slot.instance).is_some_and(|guest| guest.predates(slot.position))
            }
            Intent::Errand => true,
        }
    }

    /// The guest behind a slot, unless its claim has ended.
    fn claimed(&self, slot: &Slot) -> Option<&Guest> {
        let guest = self.host(slot.host).guest(&slot.instance)?;
        guest.claim.is_some_and(|claim| claim.position == slot.position).then_some(guest)
    }

    /// How often a message with this body has come back without being dealt with.
    pub fn redelivery_count(&self, body: RequestKey) -> RedeliveryCount {
        self.redeliveries.get(body)
    }

    /// Whether an instance holds room at a destination that has not listed it yet.
    pub fn is_moving(&self, instance: &str) -> bool {
        self.destination_of(instance).is_some()
    }

    pub fn destination_of(&self, instance: &str) -> Option<&Host> {
        self.guests_named(instance).find(|(_, guest)| guest.is_arriving()).map(|(host, _)| host)
    }

    /// An instance's project, if that is known.
    pub fn project_of(&self, instance: &str) -> Option<&Name> {
        // What it was placed for outweighs what a host says of it.
        let known = self.guests_named(instance).filter(|(_, guest)| guest.project().is_some());
        known.min_by_key(|(_, guest)| guest.claim.is_none())?.1.project()
    }

    /// An instance on each host on which it holds room.
    fn guests_named(&self, instance: &str) -> impl Iterator<Item = (&Host, &Guest)> {
        let hosts = self.fleet.homes(instance).iter().map(|&id| self.host(id));
        hosts.filter_map(move |host| Some((host, host.guest(instance)?)))
    }

    /// The hosts that have changed since the last call, for [`crate::plan::Planner::note_changes`].
    pub fn take_changes(&mut self) -> impl Iterator<Item = (HostId, Change)> + '_ {
        self.fleet.take_changes()
    }

    /// Notes a record's arrival. If it is current, its operations follow, through [`Self::apply`].
    pub fn open_record(&mut self, record: &Record) -> Admission {
        if Epoch::of(record.after) < self.epoch() {
            return Admission::Outdated;
        }
        if record.after > self.position {
            return Admission::Unforeseen;
        }
        self.position += 1;
        self.tree.id.get_or_insert(record.worker);
        let writer = self.writers.entry(record.worker).or_default();
        if record.number != writer.last_record.wrapping_add(1) {
            // A refusal in this record may have counted on claims in one that never arrived.
            self.loosened_at = self.position;
        }
        (writer.last_record, writer.seen_at) = (record.number, self.tick);
        Admission::Current
    }

    pub fn apply(&mut self, op: &Op) -> Verdict {
        self.position += 1;
        match op {
            Op::Decide(decision) => self.decide(decision),
            Op::Repeat { request } => self.retell(*request),
            Op::Returned { request, position, instance } => self.take_back(*request, *position, instance),
            Op::Failed { instance, host, attempt, image, of_move, position } => {
                self.fail(instance, host, image, (*attempt, *of_move), *position)
            }
            Op::Answered(answered) => self.take_answer(answered),
            Op::Settle { request, follows, how } => self.settle(*request, *follows, *how),
            Op::End(ending) => self.end(ending),
            Op::AdminRequest(admin_request) => self.admin_request(admin_request),
            Op::Lease(revision) => self.revise(revision),
            Op::Clock(op) => self.apply_clock(op),
            Op::Carryover(carryover) => self.inherit(carryover),
            Op::Redelivery(body, remark) => {
                self.redeliveries.note(*body, *remark);
                Verdict::Held
            }
            Op::Lead { term, step } => self.lead(*term, step),
            Op::Snapshot => Verdict::Held,
            Op::Register { worker, about } => {
                self.register(*worker, about.as_ref());
                Verdict::Held
            }
            Op::Tick { number, digest } => self.advance_tick(*number, *digest),
            Op::Rules(rules) => self.adopt_rules(rules),
        }
    }

    fn adopt_rules(&mut self, rules: &Rules) -> Verdict {
        if self.rules != *rules {
            self.rules = rules.clone();
            self.loosened_at = self.position;
            self.fleet.touch_all();
            self.note_silence();
        }
        Verdict::Held
    }

    fn add_guest(&mut self, host: HostId, guest: Guest) {
        if let Some(group) = guest.group() {
            self.groups.count(group, host, 1);
        }
        self.charge_project(host, &guest);
        self.fleet.add_guest(host, guest);
    }

    /// Frees an instance's room on one host. Every claim ends here.
    fn remove_guest(&mut self, host: HostId, id: &str) {
        let Some(guest) = self.fleet.remove_guest(host, id) else { return };
        self.refund_project(host, &guest);
        if let Some(group) = guest.group() {
            self.groups.count(group, host, -1);
        }
        if let Some(claim) = guest.claim {
            self.outcomes.claim_ended(claim.request);
        }
        self.loosened_at = self.position;
    }
}
