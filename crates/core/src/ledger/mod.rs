//! The zone's account of its hosts, as a fold over the journal.
//!
//! Every worker applies the same reports and records in the same order, and so holds the same
//! ledger. For that to be true, nothing here may depend on a worker's settings, its clock or the
//! order of a hash map.
//!
//! Each field of [`Ledger`] is a part that keeps its own fields private. `fold/` has the transitions
//! that span parts, and `queries.rs` what others may read.

mod action_log;
mod admin_changes;
mod availability;
mod build_failures;
pub mod calendar;
mod choice;
mod ending;
mod epoch;
mod events;
mod evictions;
mod failed_instances;
pub mod fit;
mod fleet;
mod fleet_config;
mod fold;
mod group_view;
mod host_snapshot;
mod launches;
mod leader;
pub mod leases;
mod mirror;
mod moves;
mod outcomes;
mod precondition;
mod queries;
mod quota;
mod record;
mod redeliveries;
mod rules;
pub mod sabotage;
mod snapshot;
mod time;
mod tree;
mod unpublished;
mod unreleased;
mod vacancy;
mod view;
mod waiting;
mod writers;

#[cfg(test)]
mod tests;

use xxhash_rust::xxh3::Xxh3;

pub use admin_changes::{AdminChange, AdminRequest, Amendment};
pub use availability::ConfiguredZones;
pub use build_failures::ImageUse;
pub use choice::{Choice, MAX_COUNTED, Manner, WeigherTag};
pub use ending::{Cause, Ending, Fencing, Meant};
pub use epoch::{Carryover, Epoch};
pub use events::{Event, EventKind};
pub use evictions::{Eviction, EvictionState, Evictions, LeaseEviction};
pub use failed_instances::FailedInstance;
pub(crate) use fleet::ChangeQueue;
pub use fleet::{Change, ClaimState, Draft, Guest, Host, HostId, HostView, Peers, ReportMark};
pub use fleet_config::Aggregate;
pub use fold::Obstacle;
pub use group_view::GroupView;
pub use host_snapshot::{HostSnapshot, Restorer};
pub use launches::KeptLaunch;
pub use leader::{Lead, Term};
pub use mirror::{ClaimRef, MirrorOp, MirroredNode, NodeUpdates};
pub use moves::{Move, MoveState, MoveStep, Moves, Resize};
pub use outcomes::{Outcome, Slot};
pub use precondition::Precondition;
pub use quota::{Excess, Quota, Usage, Usages};
pub use record::{Decision, FORMAT, Intent, Op, Placement, Record, Refused, WorkerId, format_of};
pub use redeliveries::{DeliveryNote, RedeliveryCount};
pub use rules::Rules;
pub use snapshot::{Anchor, Header, Rank, Unloadable};
pub use time::{Position, Tick};
pub use tree::{
    Account, Answered, ChildLocation, Delegated, Delegation, HandBack, Handed, Handover, Reach, Remote,
    Settlement, Share, Spent, Stage, Verb, ZoneId,
};
pub use unpublished::Unpublished;
pub use vacancy::Vacancy;
pub use view::View;
pub use waiting::{Turn, WaitQueue, WaitStep, Waited, WaitingRequest};
pub use writers::About;

use action_log::ActionLog;
use build_failures::BuildFailures;
use calendar::{Calendar, Mark};
use failed_instances::FailedInstances;
use fleet::{Fleet, FleetTrial};
use fleet_config::FleetConfig;
use launches::Launches;
use leader::Leadership;
use leases::Leases;
use outcomes::Outcomes;
use redeliveries::Redeliveries;
use time::Now;
use tree::Tree;
use unreleased::Unreleased;
use writers::Writers;

/// Debug builds check the invariants at each tick. A ledger that holds more than this many hosts,
/// instances and outcomes skips ticks, so that checking costs no more on average.
const CHECKED_PER_TICK: usize = 500;

/// How often the launch arguments of the instances that have ended are dropped.
const LAUNCH_SWEEP_TICKS: Tick = 60;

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
    outcomes: Outcomes,
    moves: Moves,
    build_failures: BuildFailures,
    failed: FailedInstances,
    launches: Launches,
    actions: ActionLog,
    unreleased: Unreleased,
    redeliveries: Redeliveries,
    tree: Tree,
    writers: Writers,
    leadership: Leadership,
    leases: Leases,
    wait_queue: WaitQueue,
    evictions: Evictions,
    unpublished: Unpublished,
}

impl Ledger {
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
        self.tree.note_writer(record.worker);
        if record.format > 1 {
            self.unreleased.start_keeping();
        }
        if !self.writers.note_record(record.worker, record.number, self.tick) {
            // A refusal in this record may have counted on claims in one that never arrived.
            self.loosen();
        }
        Admission::Current
    }

    pub fn apply(&mut self, op: &Op) -> Verdict {
        self.position += 1;
        let verdict = self.fold(op);
        self.follow_moves_of_leases();
        verdict
    }

    fn fold(&mut self, op: &Op) -> Verdict {
        let now = self.now();
        match op {
            Op::Decide(decision) => self.decide(decision),
            Op::Repeat { request } => self.outcomes.retell(*request, self.position),
            Op::Returned { request, position, instance, reached } => {
                self.take_back(*request, *position, instance, reached.as_deref())
            }
            Op::Unclaim { request, follows } => self.unclaim(*request, *follows),
            Op::Failed { instance, host, attempt, image, of_move, position, failure } => {
                self.fail(instance, host, image, (*attempt, *of_move), *position, failure)
            }
            Op::ActionEnded { instance, host, result } => self.end_action(instance, host, result),
            Op::Answered(answered) => self.take_answer(answered),
            Op::Relay { request, follows, zone } => {
                self.outcomes.record_relay(*request, *follows, zone, self.position)
            }
            Op::Settle { request, follows, how } => self.settle(*request, *follows, *how),
            Op::Move { instance, position, step } => self.step_move(instance, *position, step),
            Op::End(ending) => self.end(ending),
            Op::Fence(fencing) => self.fence(fencing),
            Op::AdminRequest(admin_request) => self.apply_admin_request(admin_request),
            Op::Lease(revision) => self.revise(revision),
            Op::Clock(op) => self.leases.apply_clock(op, now),
            Op::WaitEnded(key) => self.end_wait(*key),
            Op::Evict(eviction) => self.evict_for_leases(eviction),
            Op::Mirror(op) => self.mirror(op),
            Op::Carryover(carryover) => self.inherit(carryover),
            Op::Redelivery(body, note) => {
                self.redeliveries.note(*body, *note);
                Verdict::Held
            }
            Op::Lead { term, step } => self.lead(*term, step),
            Op::Snapshot => Verdict::Held,
            Op::Register { worker, about } => {
                self.writers.register(*worker, about.as_ref());
                Verdict::Held
            }
            Op::Tick { number, digest } => self.advance_tick(*number, *digest),
            Op::Rules(rules) => self.adopt_rules(rules),
        }
    }

    fn adopt_rules(&mut self, rules: &Rules) -> Verdict {
        if self.rules != *rules {
            self.rules = rules.clone();
            self.loosen();
            self.fleet.mark_all_changed();
            self.note_silence();
        }
        Verdict::Held
    }

    fn lead(&mut self, term: Term, step: &Lead) -> Verdict {
        let now = self.now();
        if !self.leadership.step(term, step, &self.writers, now) {
            return Verdict::Lost;
        }
        match step {
            Lead::Cast(positions) => self.leases.forget_commands(positions),
            Lead::Published(end) => self.unpublished.forget_below(*end),
            Lead::Take(_) | Lead::Resign => {}
        }
        Verdict::Held
    }

    fn advance_tick(&mut self, number: Tick, digest: u64) -> Verdict {
        if number != self.tick + 1 {
            return Verdict::Lost;
        }
        let agrees = digest == self.digest;
        self.tick = number;
        let now = self.now();
        self.writers.forget_silent(now);
        self.note_silence();
        self.fleet
            .set_penalties(self.build_failures.forget_older_than(self.rules.build_failure_penalty_time, now));
        self.tree.forget_expired(number);
        self.actions.forget_old(|instance| !self.fleet.homes(instance).is_empty(), now);
        self.moves.forget_old(now);
        if self.is_newly_recovered() {
            self.match_moves_to_claims();
        }
        self.leases.look_ahead(number, self.rules.preemption_notice_time, &mut self.fleet);
        if !self.is_recovering() {
            self.expire_waits();
            self.advance_evictions();
            if number.is_multiple_of(LAUNCH_SWEEP_TICKS) {
                self.forget_ended_launches();
            }
        }
        self.digest = self.summarise();
        let size = self.hosts().len() + self.fleet.instance_count() + self.outcomes.len();
        if cfg!(debug_assertions) && (number as usize).is_multiple_of(1 + size / CHECKED_PER_TICK) {
            self.assert_invariants();
        }
        if agrees { Verdict::Held } else { Verdict::Diverged }
    }

    /// Hashes the sums that verdicts rest on. Any differing verdict soon shows in them.
    fn summarise(&self) -> u64 {
        let mut hasher = Xxh3::new();
        let mut write =
            |figures: &[i64]| figures.iter().for_each(|figure| hasher.update(&figure.to_le_bytes()));
        write(&[self.position as i64, self.outcomes.len() as i64, self.unpublished.end() as i64]);
        write(&[self.leases.revised_at() as i64, self.leases.host_commands().len() as i64]);
        self.fleet.summarise(write);
        hasher.digest()
    }

    /// Panics on a flaw in the fold. No record, however damaged, can make it panic.
    fn assert_invariants(&mut self) {
        self.fleet.assert_invariants();
        self.outcomes.assert_invariants(&self.fleet);
    }

    /// Lends the calendar out to plan on, and rolls back whatever `work` changes.
    /// The ledger that `work` sees has an empty calendar meanwhile.
    pub fn with_trial_calendar<T>(&mut self, work: impl FnOnce(&Ledger, &mut Calendar, &Mark) -> T) -> T {
        let mut calendar = self.leases.swap_calendar(Calendar::default());
        let mark = calendar.mark();
        let result = work(self, &mut calendar, &mark);
        calendar.roll_back(mark);
        self.leases.swap_calendar(calendar);
        result
    }

    /// Lets an offline command try changes to the hosts, which it must undo.
    pub(crate) fn trial(&mut self) -> FleetTrial<'_> {
        FleetTrial(&mut self.fleet)
    }

    fn now(&self) -> Now {
        Now { position: self.position, tick: self.tick }
    }

    /// Notes that something which did not fit may fit now, so that refusals in flight are void.
    fn loosen(&mut self) {
        self.loosened_at = self.position;
    }
}
