//! Checks that each instance that waits for room is told how that ends, and is not passed over meanwhile.

use super::claims::{Claim, Claims, Purpose};
use super::history::{Event, History, NEVER, Request, Step};
use super::messages::{Kind, Needs, Spec};
use super::room::{Newcomer, Room};
use super::{Findings, Promise, specs};
use crate::cluster::coverage::Outcome;
use crate::cluster::trace::{Millis, Moment};

/// An untroubled leader has gone through the queue several times within this time.
const LOOK_MS: Millis = 2000;

pub fn check_at_rest(room: &Room, findings: &mut Findings) {
    let (history, claims) = (room.history, room.claims);
    for request in &history.requests {
        for (moment, instance) in
            request.waits.iter().flat_map(|(at, ids)| ids.iter().map(move |id| (*at, id)))
        {
            check_end(history, &request.ask.id, instance, moment, findings);
        }
    }
    for event in &history.events {
        let (Some(instance), id) = (event.args["instance"].as_str(), event.args["request_id"].as_str())
        else {
            continue;
        };
        match (&*event.kind, id) {
            ("waiting", Some(id)) => {
                findings.coverage.count(Outcome::Waited);
                check_end(history, id, instance, event.moment, findings);
            }
            ("wait_expired", Some(id)) => check_expiry(room, id, instance, event, findings),
            ("evicting", _) => check_victim(claims, instance, event, findings),
            _ => {}
        }
    }
    claims.all.iter().for_each(|claim| _ = check_turn(room, claim, findings));
}

fn is_deleted(history: &History, instance: &str) -> bool {
    history.about(instance).any(|request| request.ask.kind == Kind::Delete)
}

fn check_end(history: &History, request_id: &str, instance: &str, since: Moment, findings: &mut Findings) {
    let is_told = history.results_of(request_id).any(|result| result.names(instance));
    if !is_told && !is_deleted(history, instance) {
        let what = format!("{instance} waits in {request_id}, and is never told how that ends");
        findings.violate_unless(history.lapse(0..=NEVER), Promise::NoLostWait, since, what);
    }
}

/// A victim that was booted to wait does so again, once its host has deleted it.
fn check_victim(claims: &Claims, victim: &str, notice: &Event, findings: &mut Findings) {
    let history = claims.history;
    let is_later = |event: &Event| event.position >= notice.position;
    if history.told_of(victim, "waiting").any(is_later) {
        return findings.coverage.count(Outcome::WaitedAgain);
    }
    let has_left_otherwise = history.about(victim).any(|it| it.ask.kind == Kind::Release)
        || is_deleted(history, victim)
        || history.told_of(victim, "failed").any(is_later)
        || history.told_of(victim, "gone").filter(|it| is_later(it)).any(|it| it.args["failure"].is_string());
    if claims.origin_of(victim).is_some_and(|origin| origin.ask.queue_seconds > 0) && !has_left_otherwise {
        let what = format!("{victim} is evicted, and does not wait again");
        findings.violate_unless(history.lapse(0..=NEVER), Promise::NoLostWait, notice.moment, what);
    }
}

fn check_expiry(room: &Room, request_id: &str, instance: &str, event: &Event, findings: &mut Findings) {
    let history = room.history;
    findings.coverage.count(Outcome::WaitExpired);
    let Some(request) = history.about(instance).find(|it| it.ask.id == request_id && !it.is_leaders) else {
        return;
    };
    let (ask, lapse) = (&request.ask, history.lapse(0..=NEVER));
    if history.ticks_in(request.zone, request.sent[0]..=event.moment) <= ask.queue_seconds {
        let what = format!("{instance} is given up before its {} s are over", ask.queue_seconds);
        findings.violate_unless(lapse, Promise::NoLostWait, event.moment, what);
    }
    let has_company = history.events.iter().any(|other| {
        matches!(&*other.kind, "waiting" | "evacuating")
            && other.position < event.position
            && other.args["request_id"] != request_id
    });
    let is_troubled = history.faults.iter().any(|it| it.0 < event.moment && !it.2.spares_workers());
    let since = history.trace.0.partition_point(|entry| entry.at + LOOK_MS < history.time(event.moment));
    if has_company
        || is_troubled
        || !is_plain(history, request)
        || request.waits.iter().all(|it| it.0 > since)
    {
        return;
    }
    let new = Newcomer {
        instance,
        size: ask.spec.size,
        spec: &ask.spec,
        barred: Vec::new(),
        most_instances: history.all_configs(event.moment).filter_map(|it| it.max_instances_per_host).min(),
    };
    let peak = room.at_most(since..=event.moment, |_| true);
    if history.hosts.keys().map(|host| peak.room(host, &new)).sum::<usize>() >= ask.min_count {
        let what = format!("{instance} waits in vain, though it had room from #{since} on");
        findings.violate_unless(lapse, Promise::WaitTurn, event.moment, what);
    }
}

/// Whether a request can lack nothing but room, in the one zone that there is.
fn is_plain(history: &History, request: &Request) -> bool {
    let spec = &request.ask.spec;
    !history.is_tree()
        && request.sent.len() == 1
        && history.all_configs(NEVER).all(|config| config.quota.is_none())
        && (spec.group.is_none() && spec.most_per_rack.is_none() && spec.needs == Needs::default())
        && (spec.different_host.is_empty() && spec.same_rack.is_empty())
}

/// A request that may wait takes no host that could serve one that is ahead of it.
fn check_turn(room: &Room, claim: &Claim, findings: &mut Findings) -> Option<()> {
    let history = room.history;
    let request = claim.request.filter(|_| claim.purpose == Purpose::Build)?;
    findings.coverage.count_if(Outcome::StartedAfterWait, !request.waits.is_empty());
    let first_bid = |request: &Request| {
        let is_its = |at: usize| history.requests[at].ask.id == request.ask.id;
        let mut bids = history.bids.iter();
        let first = bids.find(|it| matches!(it.step, Step::Place { request: Some(at), .. } if is_its(at)));
        first.map_or(NEVER, |bid| bid.moment)
    };
    // A build that has begun goes on as any other.
    let is_start = request.sender.is_none()
        && request.sent.len() == 1
        && claim.made == (first_bid(request)..=first_bid(request));
    if request.ask.queue_seconds == 0 || !is_start {
        return None;
    }
    let informed_at = request.deliveries.iter().map(|delivery| delivery.informed_at).min()?;
    let (layout, precedence) = (history.hosts[claim.host].layout, |it: &Spec| (it.is_spot, -it.priority));
    let is_ahead = |other: &&Request| {
        let (spec, Some(&(joined_by, _))) = (&other.ask.spec, other.waits.first()) else { return false };
        let has_ended = |it: &Event| {
            it.args["request_id"] == *other.ask.id && it.kind != "waiting" && it.position <= claim.position()
        };
        joined_by < informed_at
            && precedence(spec) <= precedence(claim.spec())
            && is_plain(history, other)
            && first_bid(other) > *claim.made.end()
            && !history.events.iter().any(has_ended)
            && (0..2).all(|part| spec.size[part] <= layout.shared()[part])
            && specs::objection(spec, layout).is_none()
            && room.is_open(claim.host, &(joined_by..=*claim.made.end()))
    };
    let ahead = history.requests.iter().find(is_ahead)?;
    let what = format!("{} goes to {}, for which {} waits", claim.instance, claim.host, ahead.ask.id);
    findings.violate_unless(history.lapse(0..=NEVER), Promise::WaitTurn, claim.cast_at(), what);
    Some(())
}
