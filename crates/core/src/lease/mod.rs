//! Chooses hosts and times for leases. The same code serves the simulator and the workers.
//!
//! A [`Scheduler`] is settings and policies; all state is in the [`Calendar`]. Work happens in a
//! [`Moment`], which gathers the steps that it causes:
//!
//! ```text
//! let mut moment = scheduler.at(now, &mut calendar, &AnyHost);
//! moment.end_early(id)           // Result<(), Denial>; so are cancel(id) and fail(id, failure)
//! moment.catch_up();             // planned ends and starts, without the queue
//! moment.submit(id, terms)       // Result<Accepted, Denial>; a refusal leaves no lease behind
//! moment.update(id, revision)    // Result<Accepted, Denial>
//! moment.relocate(id)            // off hosts that the rules no longer allow
//! moment.rewind(back_s, ..)      // after the calendar was turned back
//! moment.expected_starts()       // of the queued leases, by id; changes nothing
//! moment.advance();              // catch_up, a pass over the queue, and what that made due
//! let steps = moment.finish();
//! ```
//!
//! Only `catch_up` and `advance` make planned transitions, but any call may cause steps: a new
//! reservation may kill a victim, and a cancellation stops VMs.

mod answer;
mod binding;
mod costs;
mod deadline;
mod images;
mod mapper;
mod migration;
mod policies;
mod preemption;
mod pricing;
mod queue;
mod quota;
mod repair;
mod requests;
mod rewind;
mod search;
mod settings;
mod step;
mod transitions;
mod update;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use answer::{Accepted, Denial, Price, Revision};
pub use policies::Policies;
pub use pricing::USER_RATE;
pub use quota::OverQuota;
pub use rewind::Revival;
pub use settings::{AdmissionPolicy, Binding, Exclusion, Mechanism, Rebooking};
pub use settings::{
    Backfilling, BadSetting, HostSelectionPolicy, KillVictims, MigrationMode, PreemptionPolicy, Preparation,
    PricingPolicy, Reuse, Settings, Suspension,
};
pub use step::{Action, Step};

use crate::ledger::calendar::{Calendar, Entry, Lease, PendingWork};
use crate::model::lease::{HostNumber, LeaseId, MAX_SECONDS, Seconds};

/// What filters, server groups and quotas allow, beyond capacity.
pub trait HostRules {
    /// How many of a lease's VMs may be on a host during `window`.
    fn most_vms(&self, calendar: &Calendar, lease: &Lease, host: HostNumber, window: &Range<Seconds>) -> u32;

    /// How many of them fit there beside its spot instances, which the calendar does not count.
    fn room_beside_spot(&self, _: &Calendar, _: &Lease, _: HostNumber, _: &Range<Seconds>) -> u32 {
        u32::MAX
    }

    /// Whether spot instances would leave in time for a run of a lease that begins at `start`.
    fn may_evict(&self, _lease: &Lease, _start: Seconds) -> bool {
        false
    }

    /// Orders hosts by what it would cost to evict for so many VMs. The lowest is first.
    fn eviction_rank(
        &self,
        _: &Calendar,
        _: &Lease,
        _: HostNumber,
        _: &Range<Seconds>,
        _vms: u32,
    ) -> (u32, i32) {
        (0, 0)
    }

    /// How many of `count` VMs each host should evict for. Each comes with the VMs that it has, and the most.
    fn cheapest_evictions(
        &self,
        _: &Calendar,
        _: &Lease,
        _hosts: &[(HostNumber, Range<u32>)],
        _: &Range<Seconds>,
        _count: usize,
    ) -> BTreeMap<HostNumber, u32> {
        BTreeMap::new()
    }

    /// When the spot instances would be gone that had their notice now.
    fn soonest_after_eviction(&self) -> Seconds {
        0
    }

    /// Whether all of a lease's VMs must share a host.
    fn needs_one_host(&self, _lease: &Lease) -> bool {
        false
    }

    /// When a lease may run on no host at all, given the other leases of its project.
    fn over_quota(&self, _calendar: &Calendar, _lease: &Lease) -> OverQuota {
        OverQuota::default()
    }

    /// Whether the answers never change, so that what did not fit need not be tried again.
    fn are_fixed(&self) -> bool {
        false
    }
}

/// Lets any VM go anywhere.
pub struct AnyHost;

impl HostRules for AnyHost {
    fn most_vms(&self, _: &Calendar, _: &Lease, _: HostNumber, _: &Range<Seconds>) -> u32 {
        u32::MAX
    }

    fn are_fixed(&self) -> bool {
        true
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    /// Nothing is planned sooner than `non_schedulable_interval`.
    Real,
    /// Work can start at the current instant.
    Simulated,
}

#[derive(Debug, Clone)]
pub struct Scheduler {
    settings: Settings,
    /// Those that the settings name, unless they are replaced.
    pub policies: Policies,
    lead_s: Seconds,
}

impl Scheduler {
    pub fn new(settings: Settings, clock: Clock) -> Result<Self, BadSetting> {
        settings.check()?;
        let lead_s = if clock == Clock::Real { settings.non_schedulable_interval } else { 0 };
        Ok(Self { policies: Policies::named_in(&settings), settings, lead_s })
    }

    /// A clock that is behind the calendar's counts as standing still.
    pub fn at<'a>(
        &'a self,
        now: Seconds,
        calendar: &'a mut Calendar,
        rules: &'a dyn HostRules,
    ) -> Moment<'a> {
        let now = now.min(MAX_SECONDS << 8).max(calendar.now());
        Moment {
            settings: &self.settings,
            policies: &self.policies,
            calendar,
            rules,
            now,
            soonest: now + self.lead_s,
            steps: Vec::new(),
        }
    }
}

/// The scheduler at work on a calendar, at one instant.
pub struct Moment<'a> {
    settings: &'a Settings,
    policies: &'a Policies,
    calendar: &'a mut Calendar,
    rules: &'a dyn HostRules,
    now: Seconds,
    /// The earliest time for which anything may be planned.
    soonest: Seconds,
    steps: Vec<Step>,
}

impl Moment<'_> {
    /// What happened, in order.
    #[must_use]
    pub fn finish(self) -> Vec<Step> {
        self.steps
    }

    /// Keeps what `work` did only if it succeeds.
    fn attempt<T, E>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let (mark, step_count) = (self.calendar.mark(), self.steps.len());
        let outcome = work(self);
        if outcome.is_ok() {
            self.calendar.commit(mark);
        } else {
            self.calendar.roll_back(mark);
            self.steps.truncate(step_count);
        }
        outcome
    }

    /// Like [`Self::attempt`], for work that has only one way to fail.
    fn succeeds(&mut self, work: impl FnOnce(&mut Self) -> Option<()>) -> bool {
        self.attempt(|moment| work(moment).ok_or(())).is_ok()
    }

    /// Returns what `work` found, and undoes what it did.
    fn suppose<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let Err(found) = self.attempt(|moment| Err::<std::convert::Infallible, T>(work(moment)));
        found
    }

    /// A lease that is known to exist.
    fn entry(&self, id: LeaseId) -> Entry {
        self.calendar.entry(id).expect("the id came from the calendar").clone()
    }

    fn lease(&self, id: LeaseId) -> Arc<Lease> {
        self.entry(id).lease
    }

    fn edit(&mut self, id: LeaseId, change: impl FnOnce(&mut Lease)) {
        let mut lease = Lease::clone(&self.lease(id));
        change(&mut lease);
        self.calendar.put_lease(lease, self.now);
    }

    fn record(&mut self, lease: LeaseId, action: Action) {
        self.steps.push(Step { at: self.now, lease, action });
    }

    fn schedule_work(&mut self, pending_work: PendingWork) {
        self.calendar.set_pending_work(pending_work.max(self.calendar.pending_work()));
    }
}
