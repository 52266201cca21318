//! Checks that a lone worker chose the host that its weigher prefers.

use super::claims::{Claim, Purpose, by_instance, sum};
use super::history::{Span, Zone};
use super::refusals::{barred_hosts, out_of_reach};
use super::room::{Newcomer, Room};
use super::{Findings, Promise};
use crate::cluster::coverage::Outcome;

/// A worker is alone once it has appended this many ticks with no other session's record between.
const LONE_TICKS: usize = 4;

/// No other host may have been certainly fit and certainly better, in any ledger that the worker
/// could have planned on.
pub fn check(room: &Room, claim: &Claim, findings: &mut Findings) {
    let history = room.history;
    let (&[at], Some(request), Purpose::Build) = (&claim.bids[..], claim.request, claim.purpose) else {
        return;
    };
    // Hosts may be kept from a request that has waited, and one that evicts goes where that costs least.
    if request.may_have_waited() || history.eviction_with(at).is_some() {
        return;
    }
    let bid = &history.bids[at];
    let Some(delivery) = request.deliveries.iter().find(|delivery| delivery.session == bid.session) else {
        return;
    };
    // A worker counts a bid whose record was dropped for as long as its session lasts.
    let dropped = history.bids.iter().filter(|other| other.session == bid.session && !other.is_kept);
    let span = dropped.map(|other| other.moment).fold(delivery.informed_at, usize::min)..=bid.moment;
    let configs: Vec<_> = history.configs(bid.worker, span.clone()).collect();
    let &[config] = &configs[..] else { return };
    // A solver may pass over the best host for one request, for the sake of another. Zones compare costs.
    if config.solves || history.is_tree() || !is_alone(&history.zones[claim.zone], bid.session, &span) {
        return;
    }
    let peak = room.at_most(span.clone(), |possible| possible.bid < Some(at));
    let free_mb = |host: &str| {
        let certain = room.claims.beside(claim).filter(|other| {
            let is_known =
                other.made.end() <= span.start() || history.bids[other.bids[0]].session == bid.session;
            other.host == host && is_known && room.claims.excuse_for_room(other, claim).is_none()
        });
        let least_mb =
            sum(by_instance(certain.map(|it| (it.instance, it.spec().charge(it.held)))).into_values())[0];
        let total_mb = history.hosts[host].layout.shared()[0];
        (total_mb - sum(peak.sizes(host).into_iter())[0], total_mb - least_mb)
    };
    let new = Newcomer {
        instance: claim.instance,
        size: claim.size,
        spec: claim.spec(),
        barred: [barred_hosts(room, request, bid.moment), out_of_reach(history, request)].concat(),
        most_instances: config.max_instances_per_host,
    };
    let (chosen_least, chosen_most) = free_mb(claim.host);
    let rivals: Vec<_> =
        history.hosts.keys().filter(|&&it| it != claim.host && peak.room(it, &new) > 0).collect();
    // The weigher sees no difference between hosts unless one of them has memory free.
    let better = rivals.iter().find(|host| match (free_mb(host), config.packs) {
        ((_, most), true) => most < chosen_least && chosen_least > 0,
        ((least, _), false) => least > chosen_most.max(0),
    });
    match better {
        Some(host) => {
            let what = format!("{} goes to {}, though {host} weighs more", claim.instance, claim.host);
            findings.violate(Promise::BestChoice, bid.moment, what);
        }
        None => findings.coverage.count_if(Outcome::BestChoice, !rivals.is_empty()),
    }
}

fn is_alone(zone: &Zone, session: usize, span: &Span) -> bool {
    let earlier = zone.entries.iter().rev().skip_while(|entry| entry.moment > *span.end());
    let own = earlier.take_while(|entry| entry.session.is_none_or(|writer| writer == session));
    let first = own.clone().last().map(|entry| entry.moment);
    let is_all_there_is = first == zone.entries.first().map(|entry| entry.moment);
    is_all_there_is
        || own.filter(|entry| entry.has_tick && entry.moment < *span.start()).count() >= LONE_TICKS
}
