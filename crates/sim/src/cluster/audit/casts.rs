//! Checks each claim's casts: that a bid stands behind them, that they repeat unchanged, and that their
//! instance had no other host.

use serde_json::Value;

use super::claims::{Claim, Claims, Purpose};
use super::history::Cast;
use super::messages::Kind;
use super::{Findings, Promise};
use crate::cluster::coverage::Outcome;

pub fn check(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    count(claims, claim, findings);
    if claim.bids.is_empty() {
        let what = format!("{} is cast to {} with no claim in the journal", claim.instance, claim.host);
        return findings.violate(Promise::Soundness, claim.cast_at(), what);
    }
    check_repeats(claims, claim, findings);
    if claim.purpose == Purpose::Build {
        check_only_host(claims, claim, findings);
        check_attempts(claims, claim, findings);
    }
}

fn count(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    let (is_build, depth) = (claim.purpose == Purpose::Build, claims.history.zones[claim.zone].path.len());
    let mut states = claim.stay.iter().flat_map(|stay| &stay.states);
    let has_arrived = states.any(|(at, it)| *at > claim.cast_at() && !it.is_arriving);
    let is_retry = claim.request.is_some_and(|request| request.ask.attempts > 0);
    let outcomes = [
        (Outcome::Placed, is_build),
        (Outcome::PlacedInGroup, is_build && claim.spec().group.is_some()),
        (Outcome::Rescheduled, is_build && is_retry),
        (
            Outcome::ChangedZone,
            is_retry && claims.of_instance(claim.instance).any(|it| it.zone != claim.zone),
        ),
        (Outcome::PlacedInChild, is_build && depth == 1),
        (Outcome::PlacedInGrandchild, is_build && depth == 2),
        (Outcome::Migrated, claim.purpose == Purpose::Migrate && has_arrived),
        (Outcome::Resized, claim.purpose == Purpose::Resize && has_arrived),
        (Outcome::MoveFailed, claim.is_move() && !has_arrived),
        (Outcome::LeaseStarted, is_build && claim.is_leased()),
        (Outcome::LeaseResumed, claim.purpose == Purpose::Resume),
        (Outcome::RepeatedCast, claim.casts.len() > 1),
        (Outcome::ReturnedCast, claim.casts.iter().any(|cast| cast.is_returned)),
    ];
    outcomes.into_iter().for_each(|(outcome, is_seen)| findings.coverage.count_if(outcome, is_seen));
}

fn check_repeats(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    for repeat in &claim.casts[1..] {
        let span = *claim.made.start()..=repeat.moment;
        // A cast tells its host the limits that stand when it is sent.
        let (least, greatest) = claims.history.ratios(claim.zone, span.clone());
        let essence = |cast: &Cast| {
            let mut message = cast.message.clone();
            if least != greatest {
                message.pointer_mut("/args/filter_properties/limits").map(Value::take);
            }
            (cast.host.clone(), message)
        };
        if essence(repeat) != essence(claim.casts[0]) {
            let what = format!("the cast of {} differs from that at #{}", claim.instance, claim.cast_at());
            findings.violate_unless(claims.history.lapse(span), Promise::NoSecondHost, repeat.moment, what);
        }
    }
}

fn check_only_host(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    if let Some(rival) = claims.of_instance(claim.instance).find(|other| claim.is_beside(other)) {
        let what =
            format!("{} goes to {}, though {} has not failed it", claim.instance, claim.host, rival.host);
        let excuse = claims.history.lapse(claim.origin.sent[0]..=*claim.made.end());
        findings.violate_unless(excuse, Promise::NoSecondHost, claim.cast_at(), what);
    }
}

fn check_attempts(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    let history = claims.history;
    let most = history.all_configs(claim.cast_at()).map(|config| config.max_attempts).max().unwrap_or(0);
    let stated = claim.casts[0].message["args"]["filter_properties"]["retry"]["num_attempts"].as_u64();
    if stated.is_none_or(|attempt| attempt > most.into()) {
        let what = format!("{} has attempt {stated:?} of {most}", claim.instance);
        return findings.violate(Promise::BoundedAttempts, claim.cast_at(), what);
    }
    // A body that is sent again may be a new request, with attempts of its own.
    let asked = history.about(claim.instance).filter(|it| it.sender.is_none());
    let asked = asked.filter(|it| matches!(it.ask.kind, Kind::Build | Kind::Rebuild)).map(|it| it.sent.len());
    let allowed = (asked.sum::<usize>() + usize::from(claim.is_leased())) * most as usize;
    let builds = claims.of_instance(claim.instance).filter(|other| other.purpose == Purpose::Build);
    if builds.filter(|other| other.cast_at() <= claim.cast_at()).count() > allowed {
        let excuse = history.lapse(claim.origin.sent[0]..=claim.cast_at());
        let what = format!("{} is sent to more than {allowed} hosts", claim.instance);
        findings.violate_unless(excuse, Promise::BoundedAttempts, claim.cast_at(), what);
    }
}
