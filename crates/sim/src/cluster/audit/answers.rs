//! Checks how each request ended: that it did, that it did so once, and that a refusal was true.

use super::bounds::Bounds;
use super::history::{NEVER, Request};
use super::messages::{Kind, ScheduleResult};
use super::{Findings, Promise, quotas};
use crate::cluster::coverage::Outcome;
use crate::cluster::trace::Moment;

/// A request must have been alone in a worker this often, in vain, before it is rejected.
const TRIALS: usize = 3;

pub fn check(bounds: &Bounds, request: &Request, findings: &mut Findings) {
    findings.coverage.count_if(Outcome::SentTwice, request.sent.len() > 1);
    check_ending(request, findings);
    if let Some(moment) = request.rejected {
        check_rejection(bounds, request, moment, findings);
    }
    let mut outcomes = 0;
    for (at, (moment, outcome)) in request.results.iter().enumerate() {
        if request.results[..at].iter().any(|(_, earlier)| earlier == outcome) {
            findings.coverage.count(Outcome::RepeatedResult);
            continue;
        }
        outcomes += 1;
        // Without an id, each copy that is sent may be a request of its own.
        let allowed = if request.spec.has_unique_id { 1 } else { request.sent.len() };
        if outcomes > allowed && !bounds.history.has_lapse(request.sent[0]..=*moment) {
            let what = format!("{} has a result that differs from its first", request.spec.id);
            findings.violate(Promise::NoSecondHost, *moment, what);
        }
        check_result(bounds, request, *moment, outcome, findings);
        if outcome.error.as_deref() == Some("InstanceExists") {
            check_clash(bounds, request, *moment, findings);
        } else if !outcome.unplaced.is_empty() {
            check_refusal(bounds, request, *moment, outcome, findings);
        }
    }
}

/// The broker may let go of a request only once its answer is safe.
fn check_ending(request: &Request, findings: &mut Findings) {
    let spec = &request.spec;
    let Some(&acknowledged) = request.acknowledged.first() else {
        // One that came just as the run ended never reached a worker.
        if !request.deliveries.is_empty() {
            findings.violate(Promise::NoLostRequest, request.sent[0], format!("{} never ends", spec.id));
        }
        return;
    };
    let is_in_time = |moment: Option<Moment>| moment.is_some_and(|moment| moment < acknowledged);
    let has_result = match spec.kind {
        Kind::Build | Kind::Move => is_in_time(request.results.first().map(|(moment, _)| *moment)),
        Kind::Release | Kind::HostDown(_) => true,
        Kind::Unreadable => false,
    };
    if !(is_in_time(request.rejected) || has_result && (!spec.is_call || is_in_time(request.replied))) {
        findings.violate(
            Promise::NoLostRequest,
            acknowledged,
            format!("{} is acknowledged unanswered", spec.id),
        );
    }
    findings.coverage.count_if(Outcome::Replied, request.replied.is_some());
    findings.coverage.count_if(Outcome::Released, spec.kind == Kind::Release);
}

fn check_rejection(bounds: &Bounds, request: &Request, moment: Moment, findings: &mut Findings) {
    if request.spec.kind == Kind::Unreadable {
        return findings.coverage.count(Outcome::Unreadable);
    }
    // The last delivery is the one that was rejected. A crash that another request caused is no
    // trial of this one.
    let earlier = request.deliveries.iter().filter(|delivery| delivery.moment < moment).rev().skip(1);
    let is_trial = |session| request.spec.is_poison || !bounds.history.poisoned_sessions.contains(session);
    let failures = earlier.filter(|delivery| is_trial(&delivery.session)).count();
    if failures < TRIALS {
        let what = format!("{} is rejected after only {failures} trials", request.spec.id);
        findings.violate(Promise::NoLostRequest, moment, what);
    }
    findings.coverage.count_if(Outcome::PoisonRejected, request.spec.is_poison);
}

/// A result accounts for every instance, and a cast stands behind each placement.
fn check_result(
    bounds: &Bounds,
    request: &Request,
    moment: Moment,
    outcome: &ScheduleResult,
    findings: &mut Findings,
) {
    let spec = &request.spec;
    let mut violate = |what: String| findings.violate(Promise::NoLostRequest, moment, what);
    let mut named: Vec<_> =
        outcome.placements.iter().map(|(instance, _)| instance).chain(&outcome.unplaced).collect();
    named.sort_by_key(|&instance| spec.instances.iter().position(|id| id == instance));
    if !named.into_iter().eq(&spec.instances) {
        violate(format!("the result of {} does not name each of its instances once", spec.id));
    }
    let placed = outcome.placements.len();
    if outcome.error.is_some() != (placed < spec.min_count)
        || outcome.unplaced.is_empty() != outcome.reason.is_empty()
    {
        violate(format!("{} places {placed} instances, yet its error is {:?}", spec.id, outcome.error));
    }
    let is_forgotten = spec.instances.iter().any(|instance| bounds.may_have_forgotten(instance, moment));
    if (1..spec.min_count).contains(&placed)
        && !request.casts.iter().any(|cast| cast.is_returned)
        && !is_forgotten
    {
        violate(format!("{} places {placed} instances, and needs {}", spec.id, spec.min_count));
    }
    for (instance, host) in &outcome.placements {
        let claims = bounds.claims.iter().filter(|claim| claim.instance == instance && claim.host == host);
        let is_backed = claims.clone().any(|claim| {
            // A repeat that comes back stays with its host, since the first may have got through.
            let may_repeat = claim.request.deliveries.len() > 1;
            let is_sent =
                claim.casts.iter().any(|cast| cast.moment < moment && (!cast.is_returned || may_repeat));
            is_sent || claim.request.spec.id != spec.id
        });
        if !is_backed && bounds.declared_down(host) > moment && !is_forgotten {
            violate(format!("{} is said to be on {host}, which was sent no cast for it", instance));
        }
    }
    findings.coverage.count_if(Outcome::PlacedInPart, placed > 0 && placed < spec.instances.len());
}

/// A build may be refused, whatever the room, if one of its instances has been resized.
fn check_clash(bounds: &Bounds, request: &Request, moment: Moment, findings: &mut Findings) {
    let spec = &request.spec;
    let resized = bounds.at_most(request.sent[0]..=moment, |possible| {
        spec.instances.iter().any(|id| id == possible.instance) && possible.size != spec.size
    });
    if resized.sizes().next().is_none() {
        let what = format!("{} is told of another size, which none of its instances had", spec.id);
        findings.violate(Promise::TrueRefusal, moment, what);
    }
}

/// A refusal is true if, at some moment while the request was in hand, too little may have fitted.
fn check_refusal(
    bounds: &Bounds,
    request: &Request,
    moment: Moment,
    outcome: &ScheduleResult,
    findings: &mut Findings,
) {
    let (history, spec, instance) = (bounds.history, &request.spec, &outcome.unplaced[0]);
    let span = request.deliveries.first().map_or(NEVER, |delivery| delivery.moment)..=moment;
    let configs =
        request.deliveries.iter().flat_map(|delivery| history.configs(delivery.worker, span.clone()));
    let configs: Vec<_> = configs.collect();

    // After a lapse it may be decided again, and those later casts say nothing of this result.
    let earlier = request.casts.iter().filter(|cast| cast.moment < moment);
    let mut returned: Vec<u64> = earlier.filter(|cast| cast.is_returned).map(|cast| cast.position).collect();
    returned.sort_unstable();
    returned.dedup();
    let is_out_of_attempts =
        configs.iter().any(|config| spec.attempts + returned.len() >= config.max_attempts as usize);
    let is_for_quota = outcome.reason.contains("quota");
    // A move may be refused for the state of its source, which is not a matter of room.
    let is_for_source =
        spec.kind == Kind::Move && outcome.error.as_deref() != Some("NoValidHost") && !is_for_quota;
    if is_out_of_attempts || is_for_source {
        return;
    }

    // What is left after a cast came back is placed as far as it fits, unless the cast was another copy's.
    let is_remainder = !returned.is_empty() && (spec.has_unique_id || request.sent.len() == 1);
    let needed = if outcome.placements.is_empty() && !is_remainder { spec.min_count } else { 1 };
    // The first member of an affinity group goes to the best host, though the rest may not fit there.
    let is_greedy =
        !is_for_quota && bounds.group_of(instance).is_some_and(|group| group.most_per_host.is_none());
    let most_instances = configs.iter().filter_map(|config| config.max_instances_per_host).min();
    let room_at = |moment: Moment| {
        if is_for_quota {
            let room = |quota| quotas::room(bounds, spec, instance, quota, moment..=moment);
            return configs.iter().filter_map(|config| config.quota).map(room).min().unwrap_or(usize::MAX);
        }
        let peak = bounds.at_most(moment..=moment, |possible| !possible.is_draft);
        let rooms = history.reports.keys().map(|host| peak.room(host, request, instance, most_instances));
        rooms.sum::<usize>().min(if is_greedy { 1 } else { usize::MAX })
    };
    // Until they are claimed, the instances that it did place need room too.
    let own_claims = bounds.claims.iter().filter(|claim| {
        let is_placed = |(id, host): &(String, String)| id == claim.instance && host == claim.host;
        !is_greedy && std::ptr::eq(claim.request, request) && outcome.placements.iter().any(is_placed)
    });
    let claimed_at: Vec<Moment> = own_claims.map(|claim| *claim.made.start()).collect();
    let is_full_at =
        |moment: Moment| room_at(moment) < needed + claimed_at.iter().filter(|&&at| at > moment).count();
    let changes = history.entries.iter().map(|entry| entry.moment).filter(|moment| span.contains(moment));
    if [moment]
        .into_iter()
        .chain(changes)
        .chain(request.deliveries.first().map(|first| first.moment))
        .any(is_full_at)
    {
        findings.coverage.count(if is_for_quota { Outcome::OverQuota } else { Outcome::Refused });
    } else {
        let what = format!("{} had room from #{} on, and is told: {}", spec.id, span.start(), outcome.reason);
        findings.violate(Promise::TrueRefusal, moment, what);
    }
}
