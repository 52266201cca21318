//! Checks the promises against a trace.
//!
//! It reads plain JSON, and uses nothing of the ledger, the planner or the wire, so that it cannot
//! share their mistakes. Nor does it work out which claims held: a cast shows that, and the guests show
//! how long each had to last. Between messages it knows only bounds. A placement is judged by what was
//! certainly there ([`claims`]), and a refusal by what possibly was ([`room`]).
//!
//! A broken promise passes only with an [`Excuse`], and each one is counted.

mod accounts;
mod answers;
mod assignments;
mod capacity;
mod casts;
mod choice;
mod claims;
mod disks;
mod evacuations;
mod events;
mod evictions;
mod fates;
mod groups;
mod history;
mod leases;
mod messages;
mod quotas;
mod refusals;
mod restarts;
mod room;
mod specs;
mod waits;

use std::fmt;

use super::coverage::{Coverage, Excuse, labelled};
use super::trace::{Moment, Trace};
use claims::Claims;
use history::History;
use room::Room;

labelled! {
    Promise {
        NoOverbooking: "no host is overbooked",
        NoDoubleAssignment: "no dedicated CPU, huge page or device is given twice",
        GroupRules: "no group rule is broken",
        GroupInOneZone: "a server group stays within one zone",
        SpecHolds: "an instance stands where its spec allows",
        WithinQuota: "no project exceeds its quota",
        NoLostRequest: "no request is lost",
        NoLostInstance: "no instance or command is lost",
        NoLostEvent: "each event is published at least once, and repeats are unchanged",
        NoSecondHost: "no instance goes to a second host, and repeats are unchanged",
        BoundedAttempts: "no instance has more than max_attempts",
        TrueRefusal: "a refusal is true",
        BestChoice: "a lone worker makes the best choice",
        TrueResult: "a result names each instance's host and zone",
        AllOrNone: "nothing is built for a request that falls short of its minimum",
        TrueAccount: "every move ends, and room is held just where a guest is",
        ReservationKept: "an accepted reservation keeps its room",
        LeaseEnds: "every lease ends, and leaves no guest",
        GuestsReturn: "a guest that was running returns after a boot or a crash, and no other does",
        DisksKept: "a shared disk lasts as long as its instance, and an evacuee starts from it",
        SpotOnly: "only spot instances are evicted, each after its notice",
        NoNeedlessEviction: "no eviction is needless",
        NoLostWait: "a waiting request has its time, and is told how that ends",
        WaitTurn: "no waiting request is passed over",
        Soundness: "workers agree, and all work ends",
    }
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
        write!(out, "at #{}, against \"{}\": {}", self.moment, self.promise.label(), self.what)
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

    fn violate_unless(&mut self, excuse: Option<Excuse>, promise: Promise, moment: Moment, what: String) {
        match excuse {
            Some(excuse) => self.coverage.count_excuse(excuse),
            None => self.violate(promise, moment, what),
        }
    }
}

pub fn audit(trace: &Trace, coverage: &mut Coverage) -> Vec<Violation> {
    let findings = &mut Findings { violations: Vec::new(), coverage };
    let history = &History::read(trace, findings);
    let claims = &Claims::of(history);
    let room = &Room::of(claims);
    for request in &history.requests {
        answers::check(claims, request, findings);
        refusals::check(room, request, findings);
    }
    for claim in &claims.all {
        casts::check(claims, claim, findings);
        capacity::check(claims, claim, findings);
        assignments::check(claims, claim, findings);
        groups::check(room, claim, findings);
        specs::check(room, claim, findings);
        quotas::check(room, claim, findings);
        choice::check(room, claim, findings);
        evacuations::check_claim(claims, claim, findings);
    }
    capacity::check_guests(claims, findings);
    assignments::check_guests(claims, findings);
    disks::check(claims, findings);
    events::check(history, findings);
    evictions::check(room, findings);
    if history.is_at_rest {
        accounts::check(claims, findings);
        evacuations::check_at_rest(room, findings);
        fates::check(claims, findings);
        leases::check(claims, findings);
        restarts::check(claims, findings);
        waits::check_at_rest(room, findings);
    }
    findings.violations.sort_by_key(|violation| violation.moment);
    std::mem::take(&mut findings.violations)
}
