//! Checks each claim: that it fitted, that it was its instance's only one, and that it was the best.

use serde_json::Value;

use super::bounds::{Bounds, Claim, limit, sum};
use super::history::{Cast, Span};
use super::messages::Kind;
use super::{Findings, Promise, quotas};
use crate::cluster::coverage::Outcome;

/// A worker is alone once it has appended this many ticks with no other session's record between.
const LONE_TICKS: usize = 4;

pub fn check(bounds: &Bounds, claim: &Claim, findings: &mut Findings) {
    let spec = &claim.request.spec;
    let outcomes = [
        (Outcome::Placed, 1),
        (Outcome::PlacedInGroup, usize::from(spec.group.is_some())),
        (Outcome::Rescheduled, usize::from(spec.attempts > 0)),
        (Outcome::Moved, usize::from(spec.kind == Kind::Move)),
        (Outcome::RepeatedCast, claim.casts.len() - 1),
        (Outcome::ReturnedCast, claim.casts.iter().filter(|cast| cast.is_returned).count()),
    ];
    outcomes.into_iter().for_each(|(outcome, times)| findings.coverage.count_times(outcome, times as u64));

    if claim.bids.is_empty() {
        let what = format!("{} is cast to {} with no claim in the journal", claim.instance, claim.host);
        return findings.violate(Promise::Soundness, claim.casts[0].moment, what);
    }
    check_fit(bounds, claim, findings);
    check_group(bounds, claim, findings);
    quotas::check(bounds, claim, findings);
    check_only_host(bounds, claim, findings);
    check_repeats(bounds, claim, findings);
    check_choice(bounds, claim, findings);
}

fn check_fit(bounds: &Bounds, claim: &Claim, findings: &mut Findings) {
    let (history, Claim { instance, host, .. }) = (bounds.history, claim);
    let there: Vec<&Claim> =
        bounds.certain_beside(claim).filter(|other| other.host == *host).chain([claim]).collect();
    let mut violate = |excess: String| {
        let names: Vec<&str> = there.iter().map(|claim| claim.instance).collect();
        let what = format!("{instance} brings {host} to {excess}, with {}", names.join(", "));
        findings.violate(Promise::NoOverbooking, claim.casts[0].moment, what);
    };
    let used = sum(there.iter().map(|claim| claim.request.spec.size));
    let (_, ratio) = history.ratios(claim.made.clone());
    for ((used, total), unit) in used.into_iter().zip(bounds.total(host)).zip(["MB", "vCPUs"]) {
        if used > limit(total, ratio) {
            violate(format!("{used} {unit} of {}", limit(total, ratio)));
        }
    }
    let configs = bounds.configs_behind(claim);
    let most = configs.map(|config| config.max_instances_per_host.unwrap_or(u32::MAX)).max().unwrap_or(0);
    if there.len() > most as usize {
        violate(format!("{} instances of {most}", there.len()));
    }
}

fn check_group(bounds: &Bounds, claim: &Claim, findings: &mut Findings) {
    // A move takes its group from the ledger, so that too can be forgotten.
    let group_of = |claim: &Claim| {
        let is_forgotten = claim.request.spec.kind == Kind::Move
            && bounds.may_have_forgotten(claim.instance, *claim.made.end());
        bounds.group_of(claim.instance).filter(|_| !is_forgotten)
    };
    let Some(group) = group_of(claim) else { return };
    let mut peers = bounds.certain_beside(claim).filter(|other| group_of(other) == Some(group));
    let in_the_way = match group.most_per_host {
        Some(most) => peers.filter(|peer| peer.host == claim.host).nth(most - 1),
        // Members that the zone had forgotten may have split the group already.
        None if bounds.history.has_lapse(0..=*claim.made.end()) => None,
        None => peers.find(|peer| peer.host != claim.host),
    };
    if let Some(peer) = in_the_way {
        let (ours, theirs) = ((claim.instance, claim.host), (peer.instance, peer.host));
        let what = format!(
            "{} on {} and {} on {} break the group `{}`",
            ours.0, ours.1, theirs.0, theirs.1, group.id
        );
        findings.violate(Promise::NoOverbooking, claim.casts[0].moment, what);
    }
}

fn check_only_host(bounds: &Bounds, claim: &Claim, findings: &mut Findings) {
    let is_move = |claim: &Claim| claim.request.spec.kind == Kind::Move;
    let rival = bounds.claims.iter().find(|earlier| {
        earlier.instance == claim.instance
            && earlier.position < claim.position
            && earlier.failed_from > *claim.made.end()
            && (!is_move(claim) || is_move(earlier))
    });
    if let Some(rival) = rival
        && !bounds.may_have_forgotten(claim.instance, *claim.made.end().max(rival.made.end()))
    {
        let what =
            format!("{} goes to {}, though {} has not failed it", claim.instance, claim.host, rival.host);
        findings.violate(Promise::NoSecondHost, claim.casts[0].moment, what);
    }
}

fn check_repeats(bounds: &Bounds, claim: &Claim, findings: &mut Findings) {
    for repeat in bounds.remembered_casts(claim, *claim.made.start()).skip(1) {
        // A cast tells its host the limits that stand when it is sent.
        let (least, greatest) = bounds.history.ratios(*claim.made.start()..=repeat.moment);
        let essence = |cast: &Cast| {
            let mut message = cast.message.clone();
            if least != greatest {
                message.pointer_mut("/args/filter_properties/limits").map(Value::take);
            }
            (cast.host.clone(), message)
        };
        if essence(repeat) != essence(claim.casts[0]) {
            let what =
                format!("the cast of {} differs from that at #{}", claim.instance, claim.casts[0].moment);
            findings.violate(Promise::NoSecondHost, repeat.moment, what);
        }
    }
}

/// No other host may have been certainly fit and certainly better, in any ledger that the worker
/// could have planned on.
fn check_choice(bounds: &Bounds, claim: &Claim, findings: &mut Findings) {
    let (history, &[at]) = (bounds.history, &claim.bids[..]) else { return };
    let bid = &history.bids[at];
    let Some(delivery) = claim.request.deliveries.iter().find(|delivery| delivery.session == bid.session)
    else {
        return;
    };
    // A worker counts a bid whose record was dropped for as long as its session lasts.
    let dropped = history.bids.iter().filter(|other| other.session == bid.session && !other.is_kept);
    let span = dropped.map(|other| other.moment).fold(delivery.informed_at, usize::min)..=bid.moment;
    let configs: Vec<_> = history.configs(bid.worker, span.clone()).collect();
    let &[config] = &configs[..] else { return };
    // A solver may pass over the best host for one request, for the sake of another.
    if config.solves || !is_alone(bounds, bid.session, &span) {
        return;
    }
    let peak = bounds.at_most(span, |possible| possible.bid < at);
    let free_mb = |host: &str| {
        let certain = bounds.certain_beside(claim).filter(|other| other.host == host);
        let total_mb = bounds.total(host)[0];
        (total_mb - peak.used(host)[0], total_mb - sum(certain.map(|other| other.request.spec.size))[0])
    };
    let (chosen_least, chosen_most) = free_mb(claim.host);
    let mut rivals = history.reports.keys().filter(|&host| {
        host != claim.host
            && peak.room(host, claim.request, claim.instance, config.max_instances_per_host) > 0
    });
    let has_rivals = rivals.clone().next().is_some();
    // The weigher sees no difference between hosts unless one of them has memory free.
    let better = rivals.find(|host| match (free_mb(host), config.packs) {
        ((_, most), true) => most < chosen_least && chosen_least > 0,
        ((least, _), false) => least > chosen_most.max(0),
    });
    match better {
        Some(host) => {
            let what = format!("{} goes to {}, though {host} weighs more", claim.instance, claim.host);
            findings.violate(Promise::BestChoice, bid.moment, what);
        }
        None => findings.coverage.count_if(Outcome::BestChoice, has_rivals),
    }
}

fn is_alone(bounds: &Bounds, session: usize, span: &Span) -> bool {
    let earlier = bounds.history.entries.iter().rev().skip_while(|entry| entry.moment > *span.end());
    let own = earlier.take_while(|entry| entry.session.is_none_or(|writer| writer == session));
    let first = own.clone().last().map(|entry| entry.moment);
    let is_all_there_is = first == bounds.history.entries.first().map(|entry| entry.moment);
    is_all_there_is
        || own.filter(|entry| entry.has_tick && entry.moment < *span.start()).count() >= LONE_TICKS
}
