//! Checks that each refusal was true: at some moment while its request was in hand, too little may have fitted.

use std::collections::BTreeSet;

use super::history::{History, Request, Span};
use super::messages::{Kind, ScheduleResult, items};
use super::room::{Newcomer, Room};
use super::{Findings, Promise, evictions, quotas};
use crate::cluster::config::Config;
use crate::cluster::coverage::Outcome;
use crate::cluster::trace::Moment;

pub fn check(room: &Room, request: &Request, findings: &mut Findings) {
    let ask = &request.ask;
    if !(ask.kind == Kind::Build || ask.is_move()) {
        return;
    }
    for (at, (moment, result)) in request.results.iter().enumerate() {
        if result.unplaced.is_empty() || request.results[..at].iter().any(|(_, earlier)| earlier == result) {
            continue;
        }
        let about =
            || ask.instances.iter().flat_map(|id| room.history.about(id)).filter(|it| it.sent[0] < *moment);
        let has_cause = match result.error.as_deref() {
            // Room may be kept for those ahead of a request that waits, which is judged by itself.
            None | Some("NoValidHost" | "InstanceLimitExceeded") if request.may_have_waited() => continue,
            None | Some("NoValidHost" | "InstanceLimitExceeded") => {
                check_room(room, request, *moment, result, findings);
                continue;
            }
            // A move may be refused for the state of its instance, which is not a matter of room.
            _ if ask.is_move() => continue,
            Some("InstanceExists")
                if ask.instances.iter().any(|id| has_waited(room.history, id, *moment)) =>
            {
                true
            }
            Some("InstanceInvalidState") if ask.is_evacuation => {
                room.claims.origin_of(&ask.instances[0]).is_some_and(|it| it.ask.kind == Kind::CreateLease)
            }
            Some("InstanceExists") => {
                room.history.is_tree() || about().any(|it| matches!(it.ask.kind, Kind::Resize | Kind::Delete))
            }
            Some(_) => ask.instances.iter().any(|id| room.history.may_be_deleting(id, *moment)),
        };
        if !has_cause {
            findings.violate(Promise::TrueRefusal, *moment, format!("{} is told: {}", ask.id, result.reason));
        }
    }
}

fn has_waited(history: &History, instance: &str, by: Moment) -> bool {
    ["evacuating", "waiting"].iter().any(|kind| history.told_of(instance, kind).next().is_some())
        || was_evacuated(history, instance, by)
}

/// Whether the instance was lost with a host that an operator has evacuated. Its event may be lost with the journal.
fn was_evacuated(history: &History, instance: &str, by: Moment) -> bool {
    let calls = history.requests.iter().filter(|it| it.ask.kind == Kind::HostDown && it.sent[0] < by);
    let is_evacuated =
        |call: &&Request| calls.clone().any(|it| it.ask.is_evacuation && it.ask.host == call.ask.host);
    let replies = calls.clone().filter(is_evacuated).flat_map(|call| &call.replies);
    replies.flat_map(|(_, reply)| items(&reply["result"]["lost"])).any(|id| id == instance)
}

/// The hosts that have failed a request, that had sent its cast back by some moment, or whose victims did not leave.
pub fn barred_hosts<'a>(room: &Room<'a>, request: &'a Request, by: Moment) -> Vec<&'a str> {
    let returned = returned_hosts(room, request, by);
    let evictions = room.history.evictions_for(request).filter(|eviction| eviction.moment < by);
    let abandoned: BTreeSet<_> =
        evictions.flat_map(|it| evictions::abandoned_hosts(room.history, it)).collect();
    request.ask.tried.iter().map(|host| &**host).chain(returned).chain(abandoned).collect()
}

fn returned_hosts<'a>(room: &Room<'a>, request: &'a Request, by: Moment) -> impl Iterator<Item = &'a str> {
    let own =
        room.claims.all.iter().filter(|claim| claim.request.is_some_and(|it| it.ask.id == request.ask.id));
    own.filter(move |claim| claim.casts.iter().any(|cast| cast.is_returned && cast.moment < by))
        .map(|claim| claim.host)
}

/// An evacuee keeps to its zone and to the storage that may have its disk, and from the hosts that have failed it.
/// After three of those it waits for its own.
pub fn out_of_reach<'a>(history: &History<'a>, request: &Request) -> Vec<&'a str> {
    if !request.ask.is_evacuation {
        return Vec::new();
    }
    let failures = history.told_of(&request.ask.instances[0], "failed");
    let failed: BTreeSet<_> = failures.filter_map(|event| event.args["host"].as_str()).collect();
    let last = request.ask.tried.last().map(|last| history.hosts[&**last].layout);
    let hosts = history.hosts.iter().filter(|(name, host)| {
        let is_apart = last.is_some_and(|last| {
            host.layout.zone != last.zone || (last.storage.is_some() && host.layout.storage != last.storage)
        });
        is_apart || failed.contains(*name) || failed.len() >= 3
    });
    hosts.map(|(name, _)| *name).collect()
}

fn check_room(
    room: &Room,
    request: &Request,
    moment: Moment,
    result: &ScheduleResult,
    findings: &mut Findings,
) {
    let (history, claims, ask, instance) = (room.history, room.claims, &request.ask, &result.unplaced[0]);
    let (Some(origin), Some(first)) = (claims.origin_of(instance), request.deliveries.first()) else {
        return;
    };
    let span = first.moment..=moment;
    let configs: Vec<Config> = match history.is_tree() {
        true => history.all_configs(moment).collect(),
        false => request.deliveries.iter().flat_map(|it| history.configs(it.worker, span.clone())).collect(),
    };
    let barred = barred_hosts(room, request, moment);
    let returned = barred.len() - ask.tried.len();
    let barred = [barred, out_of_reach(history, request)].concat();
    let is_together = origin.ask.spec.group.as_ref().is_some_and(|group| group.most_per_host.is_none());
    // A move to a named host, of a whole group or within a booking has more to meet than room.
    let is_bound = (ask.is_move() || ask.is_evacuation)
        && (ask.host.is_some() || is_together || origin.ask.kind == Kind::CreateLease);
    if is_bound || configs.iter().any(|config| ask.attempts + returned >= config.max_attempts as usize) {
        return;
    }
    let new = Newcomer {
        instance,
        size: if ask.is_move() { room.greatest_size(instance, moment) } else { ask.spec.size },
        spec: &origin.ask.spec,
        barred,
        most_instances: configs.iter().filter_map(|config| config.max_instances_per_host).min(),
    };
    // What is left after a cast came back is placed as far as it fits, unless the cast was another copy's.
    let has_cast = history.is_tree() || returned_hosts(room, request, moment).next().is_some();
    let is_remainder = returned > 0 && has_cast && (ask.has_unique_id || request.sent.len() == 1);
    let needed = if result.placements.is_empty() && !is_remainder { ask.min_count } else { 1 };
    // Until they are claimed, the instances that it did place need room too.
    let own = claims.all.iter().filter(|claim| {
        claim.request.is_some_and(|it| it.ask.id == ask.id) && result.places(claim.instance, claim.host)
    });
    let claimed_at: Vec<Moment> = own.map(|claim| *claim.made.start()).collect();
    // In a tree, a spot instance may be only held, and cannot then be evicted.
    let must_evict = !(ask.is_move() || new.spec.is_spot || history.is_tree())
        && result.placements.is_empty()
        && returned == 0;

    let room_in = |zone: usize, span: Span| {
        let mut peak = room.at_most(span, |possible| history.is_tree() || !possible.is_draft);
        let quotas = configs
            .iter()
            .filter_map(|config| config.quota)
            .filter(|_| ask.kind != Kind::Migrate && !ask.is_evacuation);
        let within_quota = quotas.map(|it| quotas::room(room, &peak, zone, &new, it, ask.is_move())).min();
        peak.vacate(|it| must_evict && evictions::is_evictable(claims, it.instance, moment));
        let hosts = history.hosts.iter().filter(|(_, host)| host.layout.zone == zone);
        let fits = hosts.fold(0, |fits: usize, (name, _)| fits.saturating_add(peak.room(name, &new)));
        // The first member of an affinity group goes to the best host, though the rest may not fit there.
        let fits = if is_together { fits.min(1) } else { fits };
        fits.min(within_quota.unwrap_or(fits))
    };
    let is_true = if history.is_tree() {
        // Each zone is looked at in its own time. An instance moves only within its zone.
        let may_serve = |&zone: &usize| match ask.is_move() {
            true => claims.of_instance(instance).all(|claim| claim.zone == zone),
            false => request.zone == 0 && has_answered(history, zone, moment),
        };
        (0..history.zones.len()).filter(may_serve).map(|zone| room_in(zone, span.clone())).sum::<usize>()
            < needed
    } else {
        let is_full_at =
            |at: Moment| room_in(0, at..=at) < needed + claimed_at.iter().filter(|&&it| it > at).count();
        let changes =
            history.zones[0].entries.iter().map(|entry| entry.moment).filter(|at| span.contains(at));
        [moment, first.moment].into_iter().chain(changes).any(is_full_at)
    };
    if !is_true {
        let what = format!("{} had room from #{} on, and is told: {}", ask.id, span.start(), result.reason);
        return findings.violate(Promise::TrueRefusal, moment, what);
    }
    findings.coverage.count(match result.error.as_deref() {
        Some("InstanceLimitExceeded") => Outcome::OverQuota,
        _ if history.is_tree() => Outcome::RefusedByTree,
        _ => Outcome::Refused,
    });
}

/// A refusal speaks only for the children that answer. This says whether nothing can have kept one from it.
fn has_answered(history: &History, zone: usize, by: Moment) -> bool {
    let path = &history.zones[zone].path;
    let above = (0..history.zones.len()).filter(|&index| path.starts_with(&history.zones[index].path));
    path.is_empty()
        || above.into_iter().all(|index| {
            history
                .faults
                .iter()
                .all(|&(at, there, fault, _)| at > by || there != index || fault.spares_workers())
        })
}
