//! Checks that no dedicated CPU, huge page or device is given twice, and that each instance gets those that it
//! asked for: in its claims, and whenever its guest runs.

use super::claims::{Claim, Claims, Purpose, sum};
use super::messages::{Needs, Spec};
use super::room::{Newcomer, Possible};
use super::{Findings, Promise, capacity};
use crate::cluster::coverage::{Excuse, Outcome};
use crate::cluster::hardware::{Hardware, Holding};
use crate::cluster::layout::Host;
use crate::cluster::trace::Power;

fn holding(claim: &Claim) -> Holding {
    Holding::read(&claim.casts[0].message["zonecast_assignment"])
}

/// After a lost journal a build may be cast again, with other CPUs. A host that has the guest leaves it as it is.
fn kept(claims: &Claims, claim: &Claim) -> Holding {
    let mut stays = claims.history.hosts[claim.host].stays.iter().filter(|it| it.instance == claim.instance);
    let earlier = stays.find_map(|stay| stay.state_at(claim.cast_at()));
    match earlier {
        Some(state) if claim.purpose == Purpose::Build && claim.stay.is_none() => state.holding,
        _ => holding(claim),
    }
}

fn excess(host: &Host, mut holdings: impl Iterator<Item = Holding>) -> Option<&'static str> {
    match host.hardware {
        Some(hardware) => hardware.excess(holdings),
        None => holdings.any(|it| it != Holding::default()).then_some("what the host lacks"),
    }
}

/// What a holding lacks of a guest's needs, whatever its size.
fn lack(needs: &Needs, holding: Holding) -> Option<&'static str> {
    let is_far = |cell: usize| holding.gpus[cell] > 0 && needs.nodes > 0 && holding.cells & 1 << cell == 0;
    let lacks = [
        (holding.cells.count_ones() != needs.nodes, "its cells"),
        (needs.is_pinned != (holding.cpus != 0), "its pinned CPUs"),
        (needs.has_huge_pages != (holding.huge_mb != [0; 2]), "its huge pages"),
        (needs.alias.as_ref().is_some_and(|alias| holding.count_of(alias) != 1), "its device"),
        (is_far(0) || is_far(1), "a GPU in its own cells"),
    ];
    lacks.into_iter().find_map(|(is_lacking, what)| is_lacking.then_some(what))
}

pub fn check(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    if claim.purpose == Purpose::Resume {
        return;
    }
    let (own, host) = (holding(claim), claims.history.hosts[claim.host].layout);
    if let Some(what) = lack(&claim.spec().needs, own) {
        let excuse = claims.excuse_for_spec(claim, *claim.made.end());
        let what = format!("{} goes to {} without {what}", claim.instance, claim.host);
        findings.violate_unless(excuse, Promise::SpecHolds, claim.cast_at(), what);
    }
    if own == Holding::default() {
        return;
    }
    findings.coverage.count(Outcome::Assigned);
    findings.coverage.count_if(Outcome::MovedWithAssignment, claim.is_move());
    let with_own = |others: &mut dyn Iterator<Item = &Claim>| {
        let mut others: Vec<_> = others.collect();
        // Each instance counts once, by its last claim.
        others.sort_by_key(|other| (other.instance, std::cmp::Reverse(other.position())));
        others.dedup_by_key(|other| other.instance);
        let others =
            others.into_iter().map(|other| kept(claims, other)).filter(|other| other.contends_with(&own));
        excess(host, others.chain([own]))
    };
    for rivals in claims.rivals(claim) {
        // A resize in place may have failed, and left its guest with what it had.
        let there = rivals.into_iter().filter(|it| it.size_before.is_none() && it.purpose != Purpose::Resume);
        let Some(what) = with_own(&mut there.clone()) else { continue };
        let is_proven =
            with_own(&mut there.filter(|other| claims.excuse_for_room(other, claim).is_none())).is_some();
        let what = format!("{} is given {what} of {} that is not free", claim.instance, claim.host);
        let excuse = (!is_proven).then_some(Excuse::JournalLost);
        findings.violate_unless(excuse, Promise::NoDoubleAssignment, claim.cast_at(), what);
    }
}

/// Looks at each host whenever a guest of its has come to run.
pub fn check_guests(claims: &Claims, findings: &mut Findings) {
    for (name, host) in &claims.history.hosts {
        for stay in &host.stays {
            for &(moment, state) in stay.states.iter().filter(|(_, state)| state.power != Power::Off) {
                let states = host.stays.iter().filter_map(|stay| stay.state_at(moment));
                let running = states.filter(|other| other.power != Power::Off).map(|other| other.holding);
                if let Some(what) = excess(host.layout, running) {
                    let what = format!("{name} runs {} with {what} that is not free", stay.instance);
                    findings.violate_unless(
                        capacity::excuse(claims, name, moment),
                        Promise::NoDoubleAssignment,
                        moment,
                        what,
                    );
                }
                let Some(claim) = claims.of_instance(stay.instance).rfind(|claim| claim.cast_at() < moment)
                else {
                    continue;
                };
                if let Some(what) = lack(&claim.spec().needs, state.holding) {
                    let what = format!("{name} runs {} without {what}", stay.instance);
                    findings.violate_unless(
                        claims.excuse_for_spec(claim, moment),
                        Promise::SpecHolds,
                        moment,
                        what,
                    );
                }
            }
        }
    }
}

/// Whether a host's cells and devices could certainly take one more instance, wherever `others` are in them.
pub fn has_room<'a>(
    host: &Host,
    new: &Newcomer,
    others: impl Iterator<Item = &'a Possible<'a>> + Clone,
) -> bool {
    let (needs, Some(hardware)) = (&new.spec.needs, host.hardware) else { return false };
    let may = |has: fn(&Needs) -> bool| {
        others.clone().filter(move |it| it.spec.is_none_or(|spec: &Spec| has(&spec.needs)))
    };
    let [memory_mb, vcpus] = sum(may(|it| it.nodes > 0).map(|it| it.size).chain([new.size]));
    let has_cell = |cell| {
        let pages_mb =
            if needs.has_huge_pages { hardware.huge_mb } else { host.total[0] / 2 - hardware.huge_mb };
        let cpus = if needs.is_pinned {
            hardware.dedicated_cpus.into()
        } else {
            Hardware::shared_cpus(host.total, cell)
        };
        memory_mb <= pages_mb && vcpus <= cpus
    };
    let has_device = match needs.alias.as_deref() {
        None => true,
        Some("gpu") => may(|it| it.alias.as_deref() == Some("gpu")).count() < hardware.gpus as usize,
        Some(_) => may(|it| it.alias.as_deref().is_some_and(|alias| alias != "gpu")).count() == 0,
    };
    has_device && (needs.nodes == 0 || (0..2).all(has_cell))
}
