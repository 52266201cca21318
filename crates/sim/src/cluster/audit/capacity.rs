//! Checks that each claim fitted its host, and that what the hypervisors ran did too.

use super::claims::{Claim, Claims, Purpose, by_instance, limit, sum};
use super::history::Request;
use super::messages::Kind;
use super::{Findings, Promise};
use crate::cluster::coverage::Excuse;
use crate::cluster::trace::{Moment, Power};

const UNITS: [&str; 2] = ["MB", "vCPUs"];

pub fn check(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    let history = claims.history;
    let span = if claim.is_leased() { claim.planned() } else { claim.made.clone() };
    let total = history.hosts[claim.host].layout.shared();
    let configs = claims.configs_behind(claim).into_iter();
    let most =
        configs.map(|config| config.max_instances_per_host.unwrap_or(u32::MAX)).max().unwrap_or(u32::MAX);
    let excess = |others: &mut dyn Iterator<Item = &Claim>, ratio: f64| {
        let others = by_instance(others.map(|other| (other.instance, other.spec().charge(other.held))));
        let size = claim.spec().charge(claim.size);
        let used = sum(others.values().copied().chain([size]));
        let grows = |&part: &usize| size[part] > claim.size_before.unwrap_or_default()[part];
        let over = (0..2).filter(grows).find(|&part| used[part] > limit(total[part], ratio));
        let excess =
            over.map(|part| format!("{} {} of {}", used[part], UNITS[part], limit(total[part], ratio)));
        // That filter speaks when a lease is planned, and the calendar books no count.
        let is_crowded = others.len() >= most as usize && claim.size_before.is_none() && !claim.is_leased();
        let excess = excess.or(is_crowded.then(|| format!("more than {most} instances")))?;
        Some(format!("{} brings {} to {excess}, with {:?}", claim.instance, claim.host, others.keys()))
    };
    // The ratio may be raised between a claim and its cast.
    for (until, rivals) in [*span.end(), claim.cast_at()].into_iter().zip(claims.rivals(claim)) {
        let ratio = history.ratios(claim.zone, *span.start()..=until).1;
        let there = rivals.into_iter().filter(|other| other.held != [0; 2]);
        let Some(what) = excess(&mut there.clone(), ratio) else { continue };
        let is_proven =
            excess(&mut there.filter(|other| claims.excuse_for_room(other, claim).is_none()), ratio)
                .is_some();
        // A lease's room was booked before the zone heard again of what it had forgotten.
        let booked_blind = history.lapse_in(claim.zone, 0..=*claim.made.end()).filter(|_| claim.is_leased());
        let excuse = booked_blind.or((!is_proven).then_some(Excuse::JournalLost));
        findings.violate_unless(excuse, Promise::NoOverbooking, claim.cast_at(), what);
    }
    check_enabled(claims, claim, findings);
}

fn check_enabled(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    if claim.is_leased() || claim.purpose == Purpose::Resume || claim.size_before.is_some() {
        return;
    }
    let history = claims.history;
    let is_in_force = |disable: &&Request| {
        let mut enables = history.calls_on(Kind::Enable, claim.host);
        disable
            .replies
            .first()
            .is_some_and(|(at, reply)| at < claim.made.start() && reply["failure"].is_null())
            && enables.all(|enable| enable.last_seen < disable.sent[0] || enable.sent[0] > *claim.made.end())
    };
    if let Some(disable) = history.calls_on(Kind::Disable, claim.host).filter(is_in_force).last() {
        let excuse = history.lapse_in(claim.zone, disable.sent[0]..=*claim.made.end());
        let what = format!("{} goes to {}, which is disabled", claim.instance, claim.host);
        findings.violate_unless(excuse, Promise::SpecHolds, claim.cast_at(), what);
    }
}

/// Looks at each host whenever a guest of its has come to take memory.
pub fn check_guests(claims: &Claims, findings: &mut Findings) {
    let history = claims.history;
    for (name, host) in &history.hosts {
        let changes = host.stays.iter().flat_map(|stay| &stay.states);
        for &(moment, _) in changes.filter(|(_, state)| state.power != Power::Off) {
            let states = host.stays.iter().filter_map(|stay| stay.state_at(moment));
            let used = sum(states.filter(|state| state.power != Power::Off).map(|state| {
                let huge_mb: i64 = state.holding.huge_mb.iter().sum();
                [state.size[0] - huge_mb, state.size[1] - i64::from(state.holding.cpus.count_ones())]
            }));
            let (zone, total) = (host.layout.zone, host.layout.shared());
            let limits = total.map(|total| limit(total, history.ratios(zone, 0..=moment).1));
            if let Some(part) = (0..2).find(|&part| used[part] > limits[part]) {
                let what = format!("{name} runs {} {} of {}", used[part], UNITS[part], limits[part]);
                findings.violate_unless(excuse(claims, name, moment), Promise::NoOverbooking, moment, what);
            }
        }
    }
}

pub fn excuse(claims: &Claims, host: &str, moment: Moment) -> Option<Excuse> {
    let history = claims.history;
    let mut present = history.hosts[host].stays.iter().filter(|stay| stay.state_at(moment).is_some());
    let lapse = history.lapse_in(history.zone_of(host), 0..=moment);
    lapse.or_else(|| present.find_map(|stay| history.lost_cast(stay.instance)))
}
