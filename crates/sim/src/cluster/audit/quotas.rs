//! Checks quotas: a claim by the least that its project used, and a refusal by the most.

use super::claims::{Claim, Purpose, by_instance};
use super::room::{Newcomer, Peak, Room};
use super::{Findings, Promise};
use crate::cluster::coverage::Excuse;
use crate::cluster::trace::Size;

/// Instances, memory in MB, and vCPUs.
type Amounts = [i64; 3];

const UNITS: [&str; 3] = ["instances", "MB", "vCPUs"];

pub fn check(room: &Room, claim: &Claim, findings: &mut Findings) {
    let (claims, project) = (room.claims, &claim.spec().project);
    let quotas: Option<Vec<Amounts>> =
        claims.configs_behind(claim).iter().map(|config| config.quota).collect();
    let is_exempt = claim.purpose == Purpose::Migrate || claim.is_evacuation();
    let Some(quotas) = quotas.filter(|_| project.is_some() && !is_exempt) else {
        return;
    };
    let own = claims.beside(claim).filter(|it| it.zone == claim.zone && it.spec().project == *project);
    // A lease was booked before, perhaps while an evacuee held no room.
    let own = own.filter(|other| other.held != [0; 2] && !(claim.is_leased() && other.is_evacuation()));
    let excess = |others: &mut dyn Iterator<Item = &Claim>| {
        let others = by_instance(others.map(|other| (other.instance, other.held)));
        let used = total(others.into_values().chain([claim.size]));
        let most = |part: usize| quotas.iter().map(|quota| quota[part]).max().unwrap_or(i64::MAX);
        let part = (0..3).find(|&part| used[part] > most(part) && adds(room, claim, part))?;
        Some(format!(
            "{} brings its project to {} {} of {}",
            claim.instance,
            used[part],
            UNITS[part],
            most(part)
        ))
    };
    if let Some(what) = excess(&mut own.clone()) {
        let is_proven =
            excess(&mut own.filter(|other| claims.excuse_for_room(other, claim).is_none())).is_some();
        let booked_blind =
            room.history.lapse_in(claim.zone, 0..=*claim.made.end()).filter(|_| claim.is_leased());
        let excuse = booked_blind.or((!is_proven).then_some(Excuse::JournalLost));
        findings.violate_unless(excuse, Promise::WithinQuota, claim.cast_at(), what);
    }
}

/// A claim that may have added nothing is allowed even to a project that is over.
fn adds(room: &Room, claim: &Claim, part: usize) -> bool {
    let peak = room.at_most(claim.made.clone(), |it| !it.is_draft && it.bid != claim.bids.first().copied());
    let before = peak.possible.iter().filter(|it| it.instance == claim.instance);
    let before = by_instance(before.map(|it| (it.instance, it.size)));
    total([claim.size].into_iter())[part] > total(before.into_values())[part]
}

/// How many instances like this one a zone's quota would certainly have admitted.
pub fn room(room: &Room, peak: &Peak, zone: usize, new: &Newcomer, quota: Amounts, is_resize: bool) -> usize {
    let project = &new.spec.project;
    if project.is_none() {
        return usize::MAX;
    }
    let others = peak.possible.iter().filter(|it| {
        it.instance != new.instance
            && room.history.zone_of(it.host) == zone
            && it.spec.is_none_or(|spec| spec.project == *project)
    });
    let leases = peak.leases(zone).map(|lease| &lease.ask).filter(|ask| ask.spec.project == *project);
    let booked = leases.flat_map(|ask| std::iter::repeat_n(ask.spec.size, ask.count));
    let used = total(by_instance(others.map(|it| (it.instance, it.size))).into_values().chain(booked));
    let each = total([new.size].into_iter());
    // A resize is not held to the limit of instances.
    let rooms = (usize::from(is_resize)..3).map(|part| (quota[part] - used[part]).max(0) / each[part].max(1));
    rooms.min().unwrap_or(0) as usize
}

fn total(sizes: impl Iterator<Item = Size>) -> Amounts {
    sizes.fold([0; 3], |sum, [memory_mb, vcpus]| [sum[0] + 1, sum[1] + memory_mb, sum[2] + vcpus])
}
