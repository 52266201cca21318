use super::audit::Promise;
use super::coverage::{Excuse, Fault, Outcome};
use super::*;
use zonecast_core::ledger::sabotage::{self, Sabotage};

/// As many as take about half a minute in a debug build.
const QUICK_SEEDS: u64 = 300;

/// Any change to what workers send deals the seeds anew, so a test searches for its situation. The search
/// ends at its first find.
const MOST_TO_SEARCH: usize = 3000;

fn seeds_with(features: &[&str]) -> impl Iterator<Item = u64> {
    (0..).filter(|&seed| features.iter().all(|name| draws(seed, name))).take(MOST_TO_SEARCH)
}

fn passing_run(seed: u64) -> Run {
    let run = run(seed);
    if let Some(violation) = run.violations.first() {
        panic!("seed {seed} fails {violation}\nreplay it with `zonecast torture --seeds {seed} --trace`");
    }
    run
}

#[test]
fn the_promises_hold_through_every_feature_fault_and_outcome() {
    let missed = |coverage: &Coverage| {
        let [features, faults, outcomes, _] = coverage.sections();
        let counts = [features, faults, outcomes].into_iter().flat_map(|(_, counts)| counts);
        counts.filter(|(_, times)| *times == 0).collect::<Vec<_>>()
    };
    let mut coverage = Coverage::default();
    (0..QUICK_SEEDS).for_each(|seed| coverage.add(&passing_run(seed).coverage));
    // The rarest outcomes are those of trees.
    for seed in seeds_with(&["tree"]).skip_while(|&seed| seed < QUICK_SEEDS).take(QUICK_SEEDS as usize) {
        if missed(&coverage).is_empty() {
            break;
        }
        coverage.add(&passing_run(seed).coverage);
    }
    assert_eq!(missed(&coverage), []);
}

#[test]
fn the_promises_hold_where_features_and_faults_meet() {
    let cases: [(&[&str], &[&str]); 9] = [
        (&["tree", "migrations"], &[Outcome::Migrated.label(), Outcome::Rescued.label()]),
        (&["tree", "projects"], &[Outcome::OverQuota.label(), Outcome::PlacedInChild.label()]),
        (&["leases", "resizes"], &[Outcome::LeaseStarted.label(), Outcome::Resized.label()]),
        (&["migrations"], &[Outcome::MoveFailed.label(), Outcome::HostReturned.label()]),
        (&["spot", "leases"], &[Outcome::EvictedForLease.label(), Outcome::LeaseOnTime.label()]),
        (&["spot", "tree"], &[Outcome::EvictedInChild.label()]),
        (&["spot", "waiting", "migrations"], &[Outcome::WaitedAgain.label(), Outcome::Migrated.label()]),
        (&["waiting", "projects"], &[Outcome::StartedAfterWait.label(), Outcome::OverQuota.label()]),
        (&["leases"], &[Outcome::LeaseEnded.label(), Fault::WrongClock.label()]),
    ];
    for (features, situation) in cases {
        let mut runs = seeds_with(features).map(passing_run);
        assert!(runs.any(|run| situation.iter().all(|label| run.coverage.times(label) > 0)), "{situation:?}");
    }
}

/// Each hash table is seeded afresh, so this fails if anything depends on the order of one.
#[test]
fn a_seed_replays_exactly() {
    for seed in 0..15 {
        assert!(run(seed).trace == run(seed).trace, "seed {seed}");
    }
    assert!(run(0).trace != run(1).trace);
}

#[test]
fn each_promise_has_a_sabotage_that_is_caught_as_breaking_it() {
    let cases: &[(Sabotage, &[&str], Promise)] = &[
        (Sabotage::Autostart, &[Fault::PowerCut.label()], Promise::GuestsReturn),
        (Sabotage::Ownership, &[Fault::Fence.label()], Promise::GuestsReturn),
        (Sabotage::Ownership, &[Fault::Fence.label()], Promise::NoSecondHost),
        (Sabotage::SharedDisks, &["storage", Fault::Fence.label()], Promise::DisksKept),
        (Sabotage::ClaimCheck, &[], Promise::NoOverbooking),
        (Sabotage::StaleReports, &[Fault::LateReports.label()], Promise::NoOverbooking),
        (Sabotage::ReservedRoom, &["leases"], Promise::NoOverbooking),
        (Sabotage::OrdinaryMemory, &["hardware"], Promise::NoOverbooking),
        (Sabotage::AssignmentCheck, &["hardware"], Promise::NoDoubleAssignment),
        (Sabotage::ClaimCheck, &["groups"], Promise::GroupRules),
        (Sabotage::ZoneCheck, &["tree", "groups"], Promise::GroupInOneZone),
        (Sabotage::KeptSpec, &["specs", "migrations"], Promise::SpecHolds),
        (Sabotage::OthersRules, &["hints", "migrations"], Promise::SpecHolds),
        (Sabotage::QuotaCheck, &["projects"], Promise::WithinQuota),
        (Sabotage::WaitForConfirms, &[], Promise::NoLostRequest),
        (Sabotage::LostList, &[], Promise::NoLostInstance),
        (Sabotage::MoveEnd, &["migrations"], Promise::TrueAccount),
        (Sabotage::Archive, &["leases", Fault::Overflow.label(), Fault::Outage.label()], Promise::LeaseEnds),
        (Sabotage::Events, &[], Promise::NoLostEvent),
        (Sabotage::Redelivery, &[], Promise::NoSecondHost),
        (Sabotage::MaxAttempts, &[Fault::FailingBuilds.label()], Promise::BoundedAttempts),
        (Sabotage::RefusalCheck, &["deletes", Fault::Stall.label()], Promise::TrueRefusal),
        (Sabotage::Weights, &[], Promise::BestChoice),
        (Sabotage::ZonePath, &["tree"], Promise::TrueResult),
        (Sabotage::MinCount, &[], Promise::AllOrNone),
        (Sabotage::ReservedRoom, &["leases"], Promise::ReservationKept),
        (Sabotage::LeaseStop, &["leases"], Promise::LeaseEnds),
        (Sabotage::Fence, &["evacuations"], Promise::NoSecondHost),
        (Sabotage::Evacuation, &["evacuations"], Promise::NoLostInstance),
        (Sabotage::SpotOnly, &["spot"], Promise::SpotOnly),
        (Sabotage::FewestVictims, &["spot"], Promise::NoNeedlessEviction),
        (Sabotage::AwaitVictims, &["spot"], Promise::NoOverbooking),
        (Sabotage::LeaveInTime, &["spot", "leases"], Promise::ReservationKept),
        (Sabotage::WaitEnd, &["waiting"], Promise::NoLostWait),
        (Sabotage::WaitTurn, &["waiting"], Promise::WaitTurn),
        (Sabotage::SameLedger, &[], Promise::Soundness),
    ];
    for &(harm, features, promise) in cases {
        let caught = seeds_with(features).find_map(|seed| {
            let violations = sabotage::with(harm, || run(seed).violations);
            Some((seed, violations.into_iter().find(|violation| violation.promise == promise)?))
        });
        let (seed, violation) = caught.unwrap_or_else(|| panic!("{harm:?} goes unnoticed as {promise:?}"));
        println!("{harm:?} is caught by seed {seed}, {violation}");
        passing_run(seed);
    }
    let is_spared = |promise: &&Promise| cases.iter().all(|case| case.2 != **promise);
    assert_eq!(Promise::ALL.iter().find(is_spared), None);
}

#[test]
fn each_excuse_is_an_assumption_of_the_manual() {
    let page = include_str!("../../../../docs/guarantees.md");
    let (_, assumptions) = page.split_once("## What they assume").expect("the page has that heading");
    let listed = |excuse: &&Excuse| assumptions.contains(&format!("**{}", excuse.label()));
    assert_eq!(Excuse::ALL.iter().find(|excuse| !listed(excuse)), None);
}
