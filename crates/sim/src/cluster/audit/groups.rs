//! Checks each claim against the other members of its server group.

use std::collections::BTreeSet;

use super::claims::Claim;
use super::room::Room;
use super::{Findings, Promise};

pub fn check(room: &Room, claim: &Claim, findings: &mut Findings) {
    let claims = room.claims;
    let Some(group) = claim.spec().group.as_ref().filter(|_| claim.size_before.is_none()) else { return };
    let peers: Vec<_> = claims.beside(claim).filter(|it| it.spec().group.as_ref() == Some(group)).collect();
    let elsewhere = peers.iter().copied().filter(|peer| peer.host != claim.host);
    let abroad: Vec<_> = elsewhere.clone().filter(|peer| peer.zone != claim.zone).collect();
    let (promise, in_the_way) = match group.most_per_host {
        _ if !abroad.is_empty() => (Promise::GroupInOneZone, abroad),
        Some(most) => {
            let there: Vec<_> = peers.iter().copied().filter(|peer| peer.host == claim.host).collect();
            let is_full = there.iter().map(|peer| peer.instance).collect::<BTreeSet<_>>().len() >= most;
            (Promise::GroupRules, if is_full { there } else { Vec::new() })
        }
        None if elsewhere.clone().next().is_none() => return,
        None => {
            // The members move together, and a move that fails may leave them on two hosts.
            let peak = room.at_most(claim.made.clone(), |_| true);
            let is_joined = peak.on(claim.host).any(|other| {
                other.instance != claim.instance
                    && other.spec.is_some_and(|it| it.group.as_ref() == Some(group))
            });
            // A member that is being deleted does not go along.
            let stays = |peer: &&Claim| {
                !(claim.is_move() && room.history.may_be_deleting(peer.instance, *claim.made.end()))
            };
            (Promise::GroupRules, if is_joined { Vec::new() } else { elsewhere.filter(stays).collect() })
        }
    };
    let Some(peer) = in_the_way.first() else { return };
    let mut involved = in_the_way.iter().copied().chain([claim]);
    let excuse = involved.find_map(|member| claims.excuse_for_spec(member, *claim.made.end()));
    let what = format!(
        "{} on {} and {} on {} break the group `{}`",
        claim.instance, claim.host, peer.instance, peer.host, group.id
    );
    findings.violate_unless(excuse, promise, claim.cast_at(), what);
}
