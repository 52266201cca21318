//! Checks that only spot instances are evicted, each after its notice, and none that could have been spared.

use super::claims::{Claim, Claims, limit, sum};
use super::history::{Cast, Event, Eviction, History, NEVER, Request, Step};
use super::messages::Kind;
use super::refusals::barred_hosts;
use super::room::{Newcomer, Peak, Room};
use super::{Findings, Promise};
use crate::cluster::config::{PREEMPTION_NOTICE_SECONDS, SETTLE_SECONDS};
use crate::cluster::coverage::Outcome;
use crate::cluster::trace::Moment;

pub fn check(room: &Room, findings: &mut Findings) {
    let history = room.history;
    for event in history.events.iter().filter(|event| event.kind == "evicting") {
        check_notice(room, event, findings);
    }
    let is_unasked = |cast: &&Cast| cast.request.is_none() && cast.lease_id.is_none();
    for cast in history.casts.iter().filter(|cast| cast.method == "terminate_instance").filter(is_unasked) {
        check_delete(room.claims, cast, findings);
    }
}

fn is_spot(claims: &Claims, instance: &str) -> bool {
    claims.origin_of(instance).is_some_and(|origin| origin.ask.spec.is_spot)
}

fn check_notice(room: &Room, event: &Event, findings: &mut Findings) -> Option<()> {
    let (history, victim) = (room.history, event.args["instance"].as_str()?);
    if !is_spot(room.claims, victim) {
        findings.violate(Promise::SpotOnly, event.moment, format!("{victim} is ordinary, and is evicted"));
    }
    // One of these bids held, and nothing tells which.
    let bids: Vec<_> = history.evictions_of(victim).filter(|it| it.moment < event.moment).collect();
    let host = event.args["host"].as_str()?;
    let lapse = history.lapse(0..=NEVER);
    if bids.iter().all(|bid| is_needless(room, bid, victim, host)) {
        let what = format!("{victim} is evicted, though there was room without that");
        findings.violate_unless(lapse, Promise::NoNeedlessEviction, event.moment, what);
    } else if history.is_at_rest && bids.iter().all(|bid| is_in_vain(room.claims, bid)) {
        let what = format!("{victim} is evicted for a request that is never built");
        findings.violate_unless(lapse, Promise::NoNeedlessEviction, event.moment, what);
    }
    let is_for_lease = bids.last()?.request.is_none();
    findings.coverage.count(if is_for_lease { Outcome::EvictedForLease } else { Outcome::Evicted });
    findings.coverage.count_if(Outcome::EvictedInChild, history.trace.0[event.moment].zone != 0);
    Some(())
}

/// Judges a delete that no request and no lease stands behind.
fn check_delete(claims: &Claims, cast: &Cast, findings: &mut Findings) {
    let (history, victim) = (claims.history, &*cast.instance);
    let Some(first) = history.evictions_of(victim).next().filter(|_| is_spot(claims, victim)) else {
        return findings.violate(Promise::SpotOnly, cast.moment, format!("{victim} is deleted unasked"));
    };
    let is_unwanted =
        history.about(victim).any(|request| matches!(request.ask.kind, Kind::Delete | Kind::Release));
    let has_had_time = history.ticks_in(first.zone, first.moment..=cast.moment) > PREEMPTION_NOTICE_SECONDS;
    let is_told = !history.is_at_rest || history.told_of(victim, "evicting").next().is_some();
    if !(is_unwanted || (has_had_time && is_told)) {
        let what = format!("{victim} is deleted without its notice");
        findings.violate_unless(history.lapse(first.moment..=NEVER), Promise::SpotOnly, cast.moment, what);
    }
}

/// Whether all that a bid was for would certainly have fitted with one of its victims spared.
fn is_needless(room: &Room, bid: &Eviction, spared: &str, host: &str) -> bool {
    let history = room.history;
    let request = bid.request.map(|at| &history.requests[at]);
    // The leader evicts for a lease on the ledger that its last tick left.
    let since = request.map_or_else(|| history.zones[bid.zone].before_last_tick(bid.moment), |it| it.sent[0]);
    let mut peak = room.at_most(since..=bid.moment, |it| it.bid.is_none_or(|at| at < bid.bids.start));
    peak.vacate(|it| it.instance != spared && bid.names(it.instance));
    match request {
        Some(request) => has_room_for(room, &peak, bid, request),
        None => {
            let (used, total) = (sum(peak.sizes(host).into_iter()), history.hosts[host].layout.shared());
            let ratio = history.ratios(bid.zone, 0..=bid.moment).0;
            (0..2).all(|part| used[part] <= limit(total[part], ratio))
        }
    }
}

fn has_room_for(room: &Room, peak: &Peak, bid: &Eviction, request: &Request) -> bool {
    let (history, placed) = (room.history, &room.history.bids[bid.bids.clone()]);
    let Some((first, origin)) =
        placed.first().and_then(|it| Some((it, room.claims.origin_of(&it.instance)?)))
    else {
        return false;
    };
    let is_own =
        |name: &str| placed.iter().any(|it| matches!(&it.step, Step::Place { host, .. } if host == name));
    // Other hosts may be kept from a request that has waited, or be out of an evacuee's reach.
    let is_free_to_choose = !request.may_have_waited() && !request.ask.is_evacuation;
    let new = Newcomer {
        instance: &first.instance,
        size: room.greatest_size(&first.instance, bid.moment),
        spec: &origin.ask.spec,
        barred: barred_hosts(room, request, bid.moment),
        most_instances: history.all_configs(bid.moment).filter_map(|it| it.max_instances_per_host).min(),
    };
    let hosts = history.hosts.keys().filter(|&&it| history.zone_of(it) == bid.zone);
    let rooms = hosts.filter(|&&it| is_free_to_choose || is_own(it)).map(|host| peak.room(host, &new));
    let is_together = new.spec.group.as_ref().is_some_and(|group| group.most_per_host.is_none());
    // Evacuees of one group are planned together, and bid for one by one.
    if is_together && request.ask.is_evacuation {
        return false;
    }
    let fits = rooms.fold(0, if is_together { usize::max } else { usize::saturating_add });
    // A share of a tree's request, or what is left of one, has a minimum that the audit does not know.
    let is_whole = !history.is_tree() && new.barred.len() == request.ask.tried.len();
    fits >= if is_whole { request.ask.min_count.min(placed.len()) } else { placed.len() }
}

/// Whether nothing that a bid placed was ever cast, though nobody called that off.
fn is_in_vain(claims: &Claims, bid: &Eviction) -> bool {
    let history = claims.history;
    let Some(request) = bid.request.map(|at| &history.requests[at]) else { return false };
    let is_called_off = |instance: &str| {
        history.about(instance).any(|request| matches!(request.ask.kind, Kind::Delete | Kind::Release))
    };
    let is_cast = |claim: &Claim| claim.bids.iter().any(|at| bid.bids.contains(at));
    !(claims.all.iter().any(is_cast)
        || request.rejected.is_some()
        || request.is_rejected_below
        || history.bids[bid.bids.clone()].iter().any(|it| is_called_off(&it.instance))
        || abandoned_hosts(history, bid).next().is_some())
}

/// The hosts on which a bid may have given up waiting for its victims.
pub fn abandoned_hosts<'a>(history: &'a History, bid: &'a Eviction) -> impl Iterator<Item = &'a str> {
    let is_stuck = move |&(victim, host): &(&str, &str)| {
        let told = history.events.iter().filter(|it| it.moment > bid.moment && it.args["host"] == host);
        let gone = told.clone().find(|it| it.kind == "gone" && it.args["instance"] == victim);
        let mut meanwhile = told.filter(|it| gone.is_none_or(|gone| it.position <= gone.position));
        let since = history.evictions_of(victim).next().unwrap_or(bid).moment;
        let ticks = history.ticks_in(bid.zone, since..=gone.map_or(NEVER, |gone| gone.moment));
        meanwhile.any(|it| it.kind == "host_silent")
            || history.declared_down(host, bid.moment) != NEVER
            || ticks >= SETTLE_SECONDS
    };
    let victims = bid.victims.iter().filter_map(|(victim, host)| Some((&**victim, host.as_deref()?)));
    victims.filter(is_stuck).map(|(_, host)| host)
}

/// Whether an ordinary request could certainly have evicted an instance up to some moment. Once its claim has ended,
/// only its host's next report frees its room.
pub fn is_evictable(claims: &Claims, instance: &str, until: Moment) -> bool {
    let history = claims.history;
    let is_plain = |request: &Request| !request.ask.is_move() && request.ask.kind != Kind::Release;
    let mut own = claims.of_instance(instance);
    let (Some(claim), None) = (own.next(), own.next()) else { return false };
    // A move of another member takes it along.
    claim.spec().is_spot
        && claim.spec().group.is_none()
        && claim.may_end_at > until
        && history.about(instance).all(is_plain)
        && history.declared_down(claim.host, 0) == NEVER
        && history.lapse(0..=NEVER).is_none()
}
