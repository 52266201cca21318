//! However many workers race, a cloud takes exactly what it has room for.

use crate::harness::{Message, Tally, Zone, boot, report};

const SPREAD: &str = "";
const PACK: &str = "[filter_scheduler]
weight_classes = ['nova.scheduler.weights.ram.RAMWeigher']
ram_weight_multiplier = -1.0";

/// Sends the requests to a cloud of `hosts` with four slots each.
fn race(settings: &str, workers: usize, hosts: usize, requests: &[Message]) -> Tally {
    let zone = Zone::with_settings(&format!("use_json = true\n{settings}"));
    let mut workers = zone.workers(workers);
    zone.report((0..hosts).map(|n| report(&format!("host-{n}"), 4)));

    let tally = zone.burst(requests);

    for worker in &mut workers {
        worker.terminate();
    }
    assert_eq!(zone.unfinished_requests(), 0);
    let racers = workers.iter().filter(|worker| worker.final_count("claims") > 0).count();
    assert!(racers >= workers.len().min(2), "one worker did it all, so nothing raced");
    tally
}

fn overfill(settings: &str, workers: usize) {
    let requests: Vec<_> = (0..900).map(|n| boot(&[&format!("vm-{n}")])).collect();

    let tally = race(settings, workers, 200, &requests);

    assert_eq!(tally.audit(4).values().flatten().count(), 800);
    assert_eq!(tally.casts.len(), 800, "with no fault, no cast repeats");
    assert_eq!(tally.refusals(), 100);
}

#[test]
fn one_four_or_eight_workers_spreading_place_800_of_900() {
    [1, 4, 8].into_iter().for_each(|workers| overfill(SPREAD, workers));
}

#[test]
fn one_four_or_eight_workers_packing_place_800_of_900() {
    [1, 4, 8].into_iter().for_each(|workers| overfill(PACK, workers));
}

#[test]
fn racing_requests_for_three_instances_get_all_or_none() {
    let trio = |n| boot(&[&format!("{n}-a"), &format!("{n}-b"), &format!("{n}-c")]);
    let requests: Vec<_> = (0..100).map(trio).collect();

    let tally = race(PACK, 4, 50, &requests);

    assert!(tally.results.values().all(|result| [0, 3].contains(&result.placements.len())));
    assert_eq!(tally.audit(4).values().flatten().count(), 198);
    assert_eq!(tally.refusals(), 34);
}

#[test]
fn copies_of_a_request_that_reach_several_workers_have_one_outcome() {
    let requests: Vec<_> = (0..100).flat_map(|n| vec![boot(&[&format!("vm-{n}")]); 4]).collect();

    let tally = race(SPREAD, 4, 20, &requests);

    assert_eq!(tally.audit(4).values().flatten().count(), 80);
    assert_eq!(tally.refusals(), 20);
}
