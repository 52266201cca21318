//! Checks the promises against a trace.
//!
//! It reads plain JSON, and uses nothing of the ledger, the planner or the wire, so that it cannot
//! share their mistakes. Nor does it work out which claims held: a cast shows that. Between
//! messages it knows only [`bounds`], and it reports a violation only if a promise is broken at every point
//! within them.

mod answers;
mod bounds;
mod events;
mod history;
mod leases;
mod messages;
mod placements;
mod quotas;
mod tree;

use std::fmt;

use super::coverage::Coverage;
use super::trace::{Moment, Trace};
use bounds::Bounds;
use history::History;
pub use leases::audit_leases;
pub use tree::audit_tree;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    NoOverbooking,
    NoLostRequest,
    NoSecondHost,
    TrueRefusal,
    BestChoice,
    WithinQuota,
    TrueResult,
    AllOrNone,
    GroupInOneZone,
    BoundedAttempts,
    NoLostEvent,
    ReservationKept,
    LeaseEnds,
    /// Workers agree and all work ends, which the other promises rest on.
    Soundness,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub promise: Promise,
    /// Where in the trace it shows.
    pub moment: Moment,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let promise = match self.promise {
            Promise::NoOverbooking => "no host is overbooked and no group rule broken",
            Promise::NoLostRequest => "no request is lost",
            Promise::NoSecondHost => "no instance goes to a second host, and repeats are unchanged",
            Promise::TrueRefusal => "a refusal is true",
            Promise::BestChoice => "a lone worker makes the best choice",
            Promise::WithinQuota => "no project exceeds its quota",
            Promise::TrueResult => "one result names each instance's host and zone",
            Promise::AllOrNone => "nothing is built for a request that falls short of its minimum",
            Promise::GroupInOneZone => "a server group stays within one zone",
            Promise::BoundedAttempts => "no instance has more than max_attempts",
            Promise::NoLostEvent => "each event is published at least once, and repeats are unchanged",
            Promise::ReservationKept => "an accepted reservation keeps its room",
            Promise::LeaseEnds => "every lease ends, and leaves no guest",
            Promise::Soundness => "workers agree, and all work ends",
        };
        write!(out, "at #{}, against \"{promise}\": {}", self.moment, self.what)
    }
}

/// What the checks find.
struct Findings<'a> {
    violations: Vec<Violation>,
    coverage: &'a mut Coverage,
}

impl Findings<'_> {
    fn violate(&mut self, promise: Promise, moment: Moment, what: String) {
        self.violations.push(Violation { promise, moment, what });
    }
}

pub fn audit(trace: &Trace, coverage: &mut Coverage) -> Vec<Violation> {
    let mut findings = Findings { violations: Vec::new(), coverage };
    let history = History::read(trace, &mut findings);
    let bounds = Bounds::of(&history);
    for request in &history.requests {
        answers::check(&bounds, request, &mut findings);
    }
    for claim in &bounds.claims {
        placements::check(&bounds, claim, &mut findings);
    }
    events::check(trace, |moment| history.has_lapse(moment..=history::NEVER), &mut findings);
    findings.violations.sort_by_key(|violation| violation.moment);
    findings.violations
}
