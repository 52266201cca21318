//! Checks that each lease that was accepted ran when it was due, ended, and left no guest.

use serde_json::Value;

use super::accounts::Account;
use super::claims::{Claims, Purpose};
use super::history::{Event, History, NEVER, Request};
use super::messages::{Kind, items};
use super::{Findings, Promise};
use crate::cluster::config::START_S;
use crate::cluster::coverage::{Excuse, Fault, Outcome};
use crate::cluster::trace::{Millis, Moment, Power};

/// The leader looks at the leases once a second, and workers' clocks differ by up to half of one.
const LATE_MS: Millis = 2500;
const EARLY_MS: Millis = 600;

pub fn check(claims: &Claims, findings: &mut Findings) {
    let history = claims.history;
    for request in history.requests.iter().filter(|request| request.ask.kind == Kind::CreateLease) {
        let views = request.replies.iter().map(|(moment, reply)| (*moment, &reply["result"]));
        if let Some((moment, view)) = views.into_iter().find(|(_, view)| view["id"].is_string()) {
            check_lease(claims, request, moment, view, findings);
        }
    }
    for (name, host) in &history.hosts {
        let is_down = Account::of(history, name).is_none_or(|account| account.is_down);
        for stay in host.stays.iter().filter(|_| !is_down) {
            let origin =
                claims.origin_of(stay.instance).filter(|origin| origin.ask.kind == Kind::CreateLease);
            let (Some(origin), Some(state)) = (origin, stay.last_state()) else { continue };
            // A guest whose lease was lost is stopped, and is kept if its host was never told of its end.
            let excuse =
                history.lapse_in(origin.zone, origin.sent[0]..=NEVER).filter(|_| state.power == Power::Off);
            let what = format!("{name} is left with {}, which is {:?}", stay.instance, state.power);
            findings.violate_unless(excuse, Promise::LeaseEnds, stay.from(), what);
        }
    }
}

fn check_lease(
    claims: &Claims,
    request: &Request,
    accepted_at: Moment,
    view: &Value,
    findings: &mut Findings,
) {
    let (history, id) = (claims.history, &view["id"]);
    let told: Vec<&Event> = history.events.iter().filter(|event| event.args["lease_id"] == *id).collect();
    findings.coverage.count_if(Outcome::LeaseMoved, told.iter().any(|event| event.kind == "lease_moved"));
    let lapse = history.lapse_in(request.zone, request.sent[0]..=NEVER);
    let Some(end) = told.iter().rfind(|event| event.kind == "lease_ended" || event.kind == "lease_failed")
    else {
        return findings.violate_unless(lapse, Promise::LeaseEnds, accepted_at, format!("{id} never ends"));
    };
    findings.coverage.count_if(Outcome::LeaseEnded, end.kind == "lease_ended");
    let is_changed = history
        .requests
        .iter()
        .any(|it| it.ask.kind == Kind::ChangeLease && it.ask.lease == request.ask.lease);
    if view["kind"] != "reservation" || is_changed {
        return;
    }
    let mut builds =
        claims.all.iter().filter(|it| it.purpose == Purpose::Build && it.origin.ask.id == request.ask.id);
    let started_ms = builds.next().map(|claim| history.time(*claim.made.end()));
    let due_ms = millis(&view["start"]);
    let what = match started_ms {
        _ if end.kind == "lease_failed" => format!("{id} fails: {}", end.args["reason"]),
        Some(at) if (due_ms.saturating_sub(EARLY_MS)..=due_ms + LATE_MS).contains(&at) => {
            return findings.coverage.count(Outcome::LeaseOnTime);
        }
        _ => format!("{id} is due at {due_ms} ms, and starts at {started_ms:?}"),
    };
    let is_early = started_ms.is_some_and(|at| at < due_ms) && end.kind != "lease_failed";
    let booked = items(&view["periods"]).flat_map(|run| items(&run["hosts"])).filter_map(Value::as_str);
    let used = claims.all.iter().filter(|it| it.origin.ask.id == request.ask.id).map(|it| it.host);
    let hosts: Vec<&str> = booked.chain(used).collect();
    let excuse = lapse.or(hindrance(history, request.zone, &hosts, end.moment, is_early));
    findings.violate_unless(excuse, Promise::ReservationKept, end.moment, what);
}

/// What has befallen a zone's workers, or a reservation's `hosts`, by some moment that may keep it from its time.
fn hindrance(history: &History, zone: usize, hosts: &[&str], by: Moment, is_early: bool) -> Option<Excuse> {
    use Fault::*;
    let is_other_host = |victim: &str| history.hosts.contains_key(victim) && !hosts.contains(&victim);
    let faults = || {
        history.faults.iter().filter(|it| it.0 < by && it.1 == zone && !is_other_host(it.3)).map(|it| it.2)
    };
    let is_harmless =
        |fault| matches!(fault, Unreadable | Retention | SlowLink | RepeatingLink | LossyLink | FailingMoves);
    let is_disabled =
        hosts.iter().any(|host| history.calls_on(Kind::Disable, host).any(|it| it.sent[0] < by));
    let is_poisoned = !history.poisoned_sessions.is_empty();
    if !is_early
        && (is_disabled || is_poisoned || faults().any(|fault| fault != WrongClock && !is_harmless(fault)))
    {
        return Some(Excuse::Unavailable);
    }
    faults().any(|fault| fault == WrongClock).then_some(Excuse::WrongClocks)
}

/// The run's time at a moment such as `2027-01-15T08:00:07Z`. A run begins on the hour.
fn millis(moment: &Value) -> Millis {
    const _: () = assert!(START_S.is_multiple_of(3600));
    let part = |at: usize| {
        moment.as_str().and_then(|text| text.get(at..at + 2)?.parse::<Millis>().ok()).unwrap_or(0)
    };
    (part(14) * 60 + part(17)) * 1000
}
