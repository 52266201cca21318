//! Checks that each step of an instance's life takes it to a host that its spec allows, and that the specs
//! of others allow.

use std::collections::BTreeSet;

use super::claims::{Claim, Purpose};
use super::messages::Spec;
use super::room::Room;
use super::{Findings, Promise};
use crate::cluster::coverage::Outcome;
use crate::cluster::layout::Host;

/// What a host lacks of a spec, whatever else it has.
pub fn objection<'a>(spec: &'a Spec, host: &Host) -> Option<&'a str> {
    let traits = spec.traits.iter().filter(|(name, is_required)| host.traits.contains(name) != *is_required);
    let metadata = spec.metadata.iter().filter(|(key, value)| host.metadata.get(key) != Some(value));
    traits.map(|(name, _)| &**name).chain(metadata.map(|(key, _)| &**key)).next()
}

pub fn check(room: &Room, claim: &Claim, findings: &mut Findings) {
    let (claims, history, spec) = (room.claims, room.history, claim.spec());
    if claim.size_before.is_some() || claim.purpose == Purpose::Resume {
        return;
    }
    let rack = |host: &str| history.hosts[host].layout.metadata.get("rack");
    let names = |ids: &[String], other: &Claim| ids.iter().any(|id| id == other.instance);
    // A hint binds the instance that it names only when that moves.
    let is_tied = |other: &Claim, hint: fn(&Spec) -> &[String]| {
        names(hint(spec), other) || (claim.is_move() && names(hint(other.spec()), claim))
    };
    let may_share_rack = |other: &Claim| {
        let peak = room.at_most(claim.made.clone(), |_| true);
        peak.possible.iter().any(|it| it.instance == other.instance && rack(it.host) == rack(claim.host))
    };
    let mut violate = |rule: &str, others: &[&Claim]| {
        let mut involved = others.iter().copied().chain([claim]);
        let excuse = involved.find_map(|it| claims.excuse_for_spec(it, *claim.made.end()));
        let others: Vec<_> = others.iter().map(|other| (other.instance, other.host)).collect();
        let what = format!("{} goes to {}, against {rule} {others:?}", claim.instance, claim.host);
        findings.violate_unless(excuse, Promise::SpecHolds, claim.cast_at(), what);
    };
    if let Some(rule) = objection(spec, history.hosts[claim.host].layout) {
        violate(rule, &[]);
    }
    let mut has_tie = false;
    for other in claims.beside(claim) {
        let (is_apart, is_near) =
            (is_tied(other, |it| &it.different_host), is_tied(other, |it| &it.same_rack));
        has_tie |= is_apart || is_near;
        if is_apart && other.host == claim.host {
            violate("different_host", &[other]);
        }
        // Two that are in different racks already have nothing left to break.
        let mut homes = claims.of_instance(claim.instance).filter(|own| claim.is_beside(own));
        let was_kept = !claim.is_move() || homes.any(|own| rack(own.host) == rack(other.host));
        if is_near && was_kept && rack(other.host) != rack(claim.host) && !may_share_rack(other) {
            violate("same_rack", &[other]);
        }
    }
    if let Some(most) = spec.most_per_rack {
        let asked_together =
            |other: &Claim| claim.origin.ask.names(other.instance) && is_first_life(room, other);
        let siblings = claims
            .beside(claim)
            .filter(|other| asked_together(other) && rack(other.host) == rack(claim.host));
        let siblings: Vec<_> = siblings.collect();
        has_tie = true;
        if is_first_life(room, claim)
            && siblings.iter().map(|it| it.instance).collect::<BTreeSet<_>>().len() >= most
        {
            violate("spread_by", &siblings);
        }
    }
    let has_spec = !spec.traits.is_empty() || !spec.metadata.is_empty();
    findings.coverage.count_if(Outcome::MovedWithSpec, claim.is_move() && has_spec);
    findings.coverage.count_if(Outcome::MovedWithHint, claim.is_move() && has_tie);
}

/// An instance that an operator has asked for again is a request of its own, with nothing to spread.
fn is_first_life(room: &Room, claim: &Claim) -> bool {
    let mut asked = room.history.about(claim.instance).filter(|it| it.ask.kind == claim.origin.ask.kind);
    asked.all(|it| it.sender.is_some() || it.ask.id == claim.origin.ask.id || it.sent[0] > *claim.made.end())
}
