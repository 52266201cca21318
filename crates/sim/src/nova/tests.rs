use std::sync::Arc;

use super::audit::Promise;
use super::messages::{Reply, SECRET};
use super::*;
use zonecast_core::ledger::sabotage::{self, Sabotage};

/// As many as take about ten seconds in a debug build.
const QUICK_SEEDS: u64 = 100;

/// A test searches for its situation, and ends at its first find.
const MOST_TO_SEARCH: u64 = 3000;

fn passing_run(seed: u64) -> Run {
    let run = run(seed);
    if let Some(violation) = run.violations.first() {
        panic!(
            "seed {seed} fails {violation}\nreplay it with `zonecast torture --nova --seeds {seed} --trace`"
        );
    }
    run
}

#[test]
fn the_promises_hold_through_every_feature_fault_and_outcome() {
    let missed = |coverage: &Coverage| {
        let [features, faults, outcomes, _] = sections(coverage);
        let counts = [features, faults, outcomes].into_iter().flat_map(|(_, counts)| counts);
        counts.filter(|(_, times)| *times == 0).collect::<Vec<_>>()
    };
    let mut coverage = Coverage::default();
    for seed in 0..MOST_TO_SEARCH {
        if seed >= QUICK_SEEDS && missed(&coverage).is_empty() {
            break;
        }
        coverage.add(&passing_run(seed).coverage);
    }
    assert_eq!(missed(&coverage), []);
}

/// Each hash table is seeded afresh, so this fails if anything depends on the order of one.
#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert!(run(seed).trace == run(seed).trace, "seed {seed}");
    }
    assert!(run(0).trace != run(1).trace);
}

fn breaks(violations: &[Violation], promise: Promise) -> bool {
    violations.iter().any(|violation| violation.promise == promise)
}

const SABOTAGES: [(Sabotage, Promise); 2] =
    [(Sabotage::ClaimCheck, Promise::NoGroupClash), (Sabotage::ClaimCheck, Promise::NoHardwareClash)];

#[test]
fn a_journal_that_lets_any_claim_hold_is_caught() {
    for (harm, promise) in SABOTAGES {
        let is_caught = |&seed: &u64| breaks(&sabotage::with(harm, || run(seed).violations), promise);
        passing_run((0..MOST_TO_SEARCH).find(is_caught).unwrap_or_else(|| panic!("{promise:?} never trips")));
    }
}

#[test]
fn each_other_promise_trips_on_a_trace_that_is_forged_to_break_it() {
    fn exception(class: &str, message: &str) -> Reply {
        Reply::Exception { class: class.into(), message: message.into() }
    }
    fn forge(promise: Promise, fact: &mut Fact) {
        match (promise, &mut *fact) {
            (Promise::Answered, Fact::Replied(..)) => *fact = Fact::Acted,
            (Promise::Allocations, Fact::State(cloud)) => Arc::make_mut(cloud).consumers.clear(),
            (Promise::AllowedHost, Fact::State(cloud)) => {
                Arc::make_mut(cloud).nodes.iter_mut().for_each(|node| node.is_disabled = true);
            }
            (Promise::TrueRefusal, Fact::Replied(_, reply)) => *reply = exception("NoValidHost", ""),
            (Promise::TrueFailure, Fact::Replied(_, reply)) => *reply = exception("NovaException", "Neutron"),
            (Promise::Discreet, Fact::Replied(_, reply)) => {
                *reply = exception("NoValidHost", "host-1 is full")
            }
            (Promise::TrueMirror, Fact::AtRest(accounts)) => accounts[0].claims = 1,
            (Promise::NoSecret, Fact::Stored(body)) => *body = SECRET.into(),
            (Promise::SilentShadow, Fact::Log(_)) => *fact = Fact::Shadowing,
            (Promise::Soundness, Fact::Log(line)) => *fact = Fact::Alarm(line.clone()),
            _ => {}
        }
    }
    let traces = Vec::from_iter((0..3).map(|seed| passing_run(seed).trace));
    for &promise in Promise::ALL.iter().filter(|it| SABOTAGES.iter().all(|(_, other)| other != *it)) {
        let trips = |mut trace: Trace| {
            trace.0.iter_mut().for_each(|(_, fact)| forge(promise, fact));
            breaks(&audit::audit(&trace, &mut Coverage::default()), promise)
        };
        assert!(traces.iter().cloned().any(trips), "{promise:?} never trips");
    }
}
