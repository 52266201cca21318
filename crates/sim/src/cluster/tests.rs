use super::audit::Promise;
use super::*;
use zonecast_core::ledger::sabotage::{self, Sabotage};

/// As many as take about 15 seconds in a debug build.
const QUICK_SEEDS: u64 = 120;
const QUICK_TREES: usize = 40;
const QUICK_LEASE_RUNS: usize = 40;

/// Any change to what workers send deals the seeds anew, so a rare harm needs room. The search ends at its first catch.
const MOST_TO_CATCH: usize = 1000;

/// The first seeds that run trees.
fn tree_seeds(count: usize) -> impl Iterator<Item = u64> {
    (0..).filter(|&seed| is_tree(seed)).take(count)
}

fn lease_seeds(count: usize) -> impl Iterator<Item = u64> {
    (0..).filter(|&seed| has_leases(seed)).take(count)
}

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let mut coverage = Coverage::default();
    let plain = (0..QUICK_SEEDS).filter(|&seed| !is_tree(seed) && !has_leases(seed));
    for seed in plain.chain(tree_seeds(QUICK_TREES)).chain(lease_seeds(QUICK_LEASE_RUNS)) {
        let run = run(seed);
        if let Some(violation) = run.violations.first() {
            panic!("seed {seed} fails {violation}\nreplay it with `zonecast torture --seeds {seed} --trace`");
        }
        coverage.add(&run.coverage);
    }
    let missed: Vec<_> =
        coverage.faults().chain(coverage.outcomes()).filter(|(_, times)| *times == 0).collect();
    assert_eq!(missed, []);
}

#[test]
fn the_promises_hold_for_seeds_that_reach_rare_cases() {
    let cases: [(&str, &[u64]); 9] = [
        ("a break has no survivor", &[2951, 5149, 9219, 21691, 30705, 33886, 45225, 62077, 64366]),
        ("a request that is placed in part has claims of its own", &[37789, 53234, 58838, 67052]),
        ("an instance that was resized is not built again at its old size", &[38261]),
        ("casts come back after a refusal", &[47174]),
        ("the rejecting worker is poisoned later, and every trial still counts", &[62301]),
        ("a worker still counts a claim whose record was dropped", &[7344]),
        ("a batch that is sent again finds only some of its instances left", &[499]),
        ("a hand-over outlives its session, and its request has been answered since", &[3439]),
        (
            "a break leaves guests of leases behind",
            &[482, 2154, 3331, 4222, 4453, 5080, 5344, 5597, 6191, 6433, 6565],
        ),
    ];
    for (case, seeds) in cases {
        for &seed in seeds {
            assert_eq!(run(seed).violations, [], "seed {seed}, in which {case}");
        }
    }
}

#[test]
fn a_hand_over_whose_order_was_rejected_ends_once_the_order_is_sent_again() {
    let mut runs = tree_seeds(10).map(|seed| run_tree(Tree::new(seed).with_crashing_child()));
    let run = runs.find(|run| run.trace.to_string().contains("alone in a worker"));
    let Run { violations, .. } = run.expect("an order is rejected");
    assert_eq!(violations.first().map(ToString::to_string), None);
}

/// Each hash table is seeded afresh, so this fails if anything depends on the order of one.
#[test]
fn a_seed_replays_exactly() {
    for seed in 0..15 {
        assert!(run(seed).trace == run(seed).trace, "seed {seed}");
    }
    assert!(run(0).trace != run(1).trace);
}

/// Prints how many seeds it took, for `--nocapture`.
fn assert_caught(promise: Promise, harm: &str, violations: impl Fn(u64) -> Vec<Violation>) {
    let takes_trees = promise == Promise::GroupInOneZone;
    let mut seeds =
        (0..).filter(|&seed| is_tree(seed) == takes_trees && !has_leases(seed)).take(MOST_TO_CATCH);
    let caught = seeds.find_map(|seed| {
        let violation = violations(seed).into_iter().find(|violation| violation.promise == promise)?;
        Some(format!("{harm} is caught by seed {seed}, {violation}"))
    });
    println!("{}", caught.unwrap_or_else(|| panic!("{harm} goes unnoticed")));
}

#[test]
fn each_sabotage_is_caught_as_the_promise_that_it_breaks() {
    let cases = [
        (Sabotage::ClaimCheck, Promise::NoOverbooking),
        (Sabotage::QuotaCheck, Promise::WithinQuota),
        (Sabotage::Redelivery, Promise::NoSecondHost),
        (Sabotage::StaleReports, Promise::NoOverbooking),
        (Sabotage::WaitForConfirms, Promise::NoLostRequest),
        (Sabotage::RefusalCheck, Promise::TrueRefusal),
        (Sabotage::ZoneCheck, Promise::GroupInOneZone),
    ];
    for (harm, promise) in cases {
        assert_caught(promise, &format!("{harm:?}"), |seed| sabotage::with(harm, || run(seed).violations));
    }
}

#[test]
fn an_event_that_never_reaches_the_broker_is_caught() {
    assert_caught(Promise::NoLostEvent, "a lost event", |seed| {
        let Run { mut trace, mut coverage, .. } = run(seed);
        trace.0.retain(|(_, fact)| !matches!(fact, Fact::Event(_)));
        audit::audit(&trace, &mut coverage)
    });
}

#[test]
fn a_worker_that_spreads_when_told_to_pack_is_caught() {
    assert_caught(Promise::BestChoice, "the wrong weigher", |seed| {
        let Run { mut trace, mut coverage, .. } = run(seed);
        for (_, fact) in &mut trace.0 {
            if let Fact::Configured { config, .. } = fact {
                config.packs = true;
            }
        }
        audit::audit(&trace, &mut coverage)
    });
}

#[test]
fn plain_instances_that_take_reserved_room_are_caught() {
    let violations = |seed| sabotage::with(Sabotage::ReservedRoom, || run(seed).violations);
    let mut found = lease_seeds(MOST_TO_CATCH).flat_map(violations);
    assert!(found.any(|violation| violation.promise == Promise::NoOverbooking));
}

#[test]
fn a_lease_whose_end_is_never_told_or_whose_guest_stays_is_caught() {
    let is_caught = |is_hidden: fn(&Fact) -> bool| {
        lease_seeds(10).any(|seed| {
            let Run { mut trace, mut coverage, .. } = run(seed);
            trace.0.retain(|(_, fact)| !is_hidden(fact));
            audit::audit_leases(&trace, &mut coverage).iter().any(|found| found.promise == Promise::LeaseEnds)
        })
    };
    assert!(is_caught(|fact| fact.to_string().contains("\"kind\":\"lease_ended\"")));
    assert!(is_caught(|fact| matches!(fact, Fact::Hosting { .. }) && !fact.to_string().contains("lease_id")));
}
