//! Checks how each request ended: that it did, that it did so once, and that its result is so.

use super::claims::{Claims, Purpose};
use super::history::{History, Request};
use super::messages::{Kind, Placed, ScheduleResult};
use super::{Findings, Promise, evictions};
use crate::cluster::config::POISON_PROJECT;
use crate::cluster::coverage::{Fault, Outcome};
use crate::cluster::trace::{DRIVERS_WORDS, Moment};

/// A request must have been alone in a worker this often, in vain, before it is rejected.
const TRIALS: usize = 3;

pub fn check(claims: &Claims, request: &Request, findings: &mut Findings) {
    let (history, ask) = (claims.history, &request.ask);
    findings.coverage.count_if(Outcome::SentTwice, request.sent.len() > 1);
    findings.coverage.count_if(Outcome::Replied, !request.replies.is_empty());
    findings.coverage.count_if(Outcome::Released, ask.kind == Kind::Release && request.sender.is_none());
    if !request.is_leaders {
        check_ending(history, request, findings);
    }
    if let Some(moment) = request.rejected {
        check_rejection(history, request, moment, findings);
    }
    if !(matches!(ask.kind, Kind::Build | Kind::Rebuild) || ask.is_move()) {
        return;
    }
    let mut outcomes = 0;
    for (at, (moment, result)) in request.results.iter().enumerate() {
        if request.results[..at].iter().any(|(_, earlier)| earlier == result) {
            findings.coverage.count(Outcome::RepeatedResult);
            continue;
        }
        outcomes += 1;
        // Without an id, each copy that its sender made may be a request of its own.
        if outcomes > 1 && (ask.has_unique_id || outcomes > request.sent.len()) {
            let what = format!("{} has a result that differs from its first", ask.id);
            findings.violate_unless(
                history.lapse(request.sent[0]..=*moment),
                Promise::NoSecondHost,
                *moment,
                what,
            );
        }
        check_result(claims, request, *moment, result, findings);
    }
    check_all_told(claims, request, findings);
}

/// The broker may let go of a request only once its answer is safe, or another zone has the request.
fn check_ending(history: &History, request: &Request, findings: &mut Findings) {
    let ask = &request.ask;
    let Some(&acknowledged) = request.acknowledged.first() else {
        // One that came just as the run ended never reached a worker.
        if request.sender.is_none() && history.is_at_rest {
            findings.violate(Promise::NoLostRequest, request.sent[0], format!("{} never ends", ask.id));
        }
        return;
    };
    let is_in_time = |moment: Option<Moment>| moment.is_some_and(|at| at < acknowledged || request.is_posted);
    let has_result = match ask.kind {
        Kind::Build | Kind::Migrate | Kind::Resize | Kind::Delete | Kind::Command => {
            let failure = request
                .replies
                .iter()
                .find(|(_, reply)| !reply["failure"].is_null() && ask.kind != Kind::Build);
            is_in_time(request.results.first().map(|(moment, _)| *moment))
                || is_in_time(request.waits.first().map(|(moment, _)| *moment))
                || is_in_time(failure.map(|it| it.0))
        }
        Kind::Unreadable => false,
        _ => true,
    };
    let has_reply = !ask.is_call || is_in_time(request.replies.first().map(|(moment, _)| *moment));
    // An operator sends a rejected order again, so its build must still get its result.
    let is_rejected = is_in_time(request.rejected) || (request.is_rejected_below && ask.kind != Kind::Build);
    if !(is_rejected || (has_result && has_reply)) {
        let excuse = history.lapse(request.sent[0]..=Moment::MAX).filter(|_| request.is_posted);
        let what = format!("{} is acknowledged unanswered", ask.id);
        findings.violate_unless(excuse, Promise::NoLostRequest, acknowledged, what);
    }
}

fn check_rejection(history: &History, request: &Request, moment: Moment, findings: &mut Findings) {
    let ask = &request.ask;
    // A call about an instance is turned away if a silent child may have that.
    let is_sought =
        history.is_tree() && request.sender.is_none() && ask.kind != Kind::Build && ask.count == 1;
    if ask.kind == Kind::Unreadable || is_sought {
        return;
    }
    // The last delivery is the one that was rejected. A crash that another request caused is no
    // trial of this one.
    let is_poison = ask.spec.project.as_deref() == Some(POISON_PROJECT);
    let may_be_cause = is_poison || history.faults.iter().any(|it| it.2 == Fault::CrashingZone);
    let earlier = request.deliveries.iter().filter(|delivery| delivery.moment < moment).rev().skip(1);
    let trials =
        earlier.filter(|it| may_be_cause || !history.poisoned_sessions.contains(&it.session)).count();
    if trials < TRIALS {
        let what = format!("{} is rejected after only {trials} trials", ask.id);
        findings.violate(Promise::NoLostRequest, moment, what);
    }
    findings.coverage.count_if(Outcome::PoisonRejected, is_poison);
}

/// A result accounts for every instance, and a cast stands behind each placement.
fn check_result(
    claims: &Claims,
    request: &Request,
    moment: Moment,
    result: &ScheduleResult,
    findings: &mut Findings,
) {
    let (history, ask, id) = (claims.history, &request.ask, &request.ask.id);
    let origin = ask.instances.first().and_then(|instance| claims.origin_of(instance));
    let lapse = history.lapse(origin.unwrap_or(request).sent[0]..=moment);
    let mut named: Vec<_> = result.placements.iter().map(|it| &it.instance).chain(&result.unplaced).collect();
    // A move may take others along.
    named.retain(|instance| !ask.is_move() || ask.names(instance));
    named.sort_by_key(|&instance| ask.instances.iter().position(|id| id == instance));
    let placed = result.placements.len();
    // An instance that is deleted while it waits leaves its request.
    let has_left =
        |id: &str| request.may_have_waited() && !result.names(id) && history.may_be_deleting(id, moment);
    let asked: Vec<_> = ask.instances.iter().filter(|id| !has_left(id)).collect();
    let min_count = ask.min_count.min(asked.len());
    if named != asked
        || result.error.is_some() != (placed < min_count)
        || result.unplaced.is_empty() != result.reason.is_empty()
        || result.reason.contains(DRIVERS_WORDS)
    {
        findings.violate(Promise::TrueResult, moment, format!("{id} is told {result:?}"));
    }
    let own = || claims.all.iter().filter(|claim| claim.request.is_some_and(|it| it.ask.id == *id));
    // All or none covers placing, and not what befalls the casts or the instances.
    let has_lost_some = own().any(|claim| {
        claim.casts.iter().any(|cast| cast.is_returned)
            || (request.sent.len() > 1 && claim.may_end_at < moment)
    });
    // In a tree, the rest may be building in other zones by then.
    let has_given_up = history.is_tree()
        && history.evictions_for(request).any(|it| evictions::abandoned_hosts(history, it).next().is_some());
    // Room that a child holds may go down with its host, unknown to the parent that commits.
    let is_lost = |instance: &&String| {
        let mut ends = history.told_of(instance, "gone");
        ends.any(|it| it.args["request_id"] == **id && it.args["failure"] == "host_lost")
    };
    let lost = result.unplaced.iter().filter(is_lost).count();
    // A refusal still names the instances that another request built, or an earlier sending of this one.
    let first_told = request.results[0].0;
    let builds_nothing = own().all(|claim| first_told < moment && claim.cast_at() < first_told);
    if placed > 0 && placed + lost < min_count && !has_lost_some && !has_given_up && !builds_nothing {
        let what = format!("{id} places {placed} instances, and needs {min_count}");
        findings.violate_unless(lapse, Promise::AllOrNone, moment, what);
    }
    for Placed { instance, host, zone_path } in &result.placements {
        let is_backed = claims.of_instance(instance).filter(|claim| claim.host == host).any(|claim| {
            // A repeat that comes back stays with its host, since the first may have got through.
            let may_repeat = request.deliveries.len() > 1 || request.is_posted || request.may_have_waited();
            let is_sent =
                claim.casts.iter().any(|cast| cast.moment < moment && (!cast.is_returned || may_repeat));
            is_sent || claim.request.is_none_or(|it| it.ask.id != *id)
        });
        // A claim that has ended is cast no more.
        let may_have_ended = history.declared_down(host, request.sent[0]) < moment
            || history.evictions_of(instance).any(|eviction| eviction.moment < moment)
            || (ask.is_move()
                && history.told_of(instance, "failed").any(|event| event.args["host"] == **host))
            || history
                .about(instance)
                .any(|it| it.sent[0] < moment && matches!(it.ask.kind, Kind::Delete | Kind::Release));
        let path = &history.zones[history.zone_of(host)].path;
        let is_path_right = zone_path == path || (request.zone != 0 && path.ends_with(zone_path));
        if !(is_backed || may_have_ended) || !is_path_right {
            let what = format!("{instance} is said to be on {host} in {zone_path:?}, which is not so");
            findings.violate_unless(lapse, Promise::TrueResult, moment, what);
        }
    }
    findings.coverage.count_if(Outcome::PlacedInPart, placed > 0 && placed < ask.count);
    let paths = || result.placements.iter().map(|it| &it.zone_path);
    findings.coverage.count_if(Outcome::Spanning, paths().min() != paths().max());
}

/// Whatever a host was sent for a request, one of its results tells.
fn check_all_told(claims: &Claims, request: &Request, findings: &mut Findings) {
    let id = &request.ask.id;
    let builds =
        claims.all.iter().filter(|claim| claim.purpose == Purpose::Build && claims.history.is_at_rest);
    for claim in builds.filter(|claim| claim.request.is_some_and(|it| it.ask.id == *id)) {
        let is_told = request.results.iter().any(|(_, result)| result.places(claim.instance, claim.host));
        if !is_told && claim.casts.iter().any(|cast| !cast.is_returned) {
            let is_refused = request.results.iter().all(|(_, result)| result.placements.is_empty());
            let promise = if is_refused { Promise::AllOrNone } else { Promise::TrueResult };
            let what = format!("no result of {id} tells that {} went to {}", claim.instance, claim.host);
            findings.violate_unless(
                claims.history.lapse(request.sent[0]..=Moment::MAX),
                promise,
                claim.cast_at(),
                what,
            );
        }
    }
}
