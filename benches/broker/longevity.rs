//! The measures of a zone that has run for long: a new worker's start, and an old one's memory.

use std::collections::BTreeMap;
use std::time::Instant;

use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;

use crate::harness::{Process, Zone, boot, release, report, unique_id, wait_until};
use crate::measures::{GUESTS, Row, SLOTS, Sizes, fill_fleet, percentile};
use crate::usage::megabytes;
use crate::workload::host_name;

/// How often each host has reported before the last snapshot.
const OLD_REPORTS: usize = 20;

/// From the start of the process until `/readyz` answers 200, at the worst moment: just before the
/// next snapshot is due.
pub fn startup(sizes: &Sizes) -> Vec<Row> {
    // At full size this is the default.
    let snapshot_entries = sizes.fleet * 3 / 2;
    let zone = Zone::with_settings(&format!("snapshot_entries = {snapshot_entries}"));
    let (mut worker, reports) = fill_fleet(&zone, sizes.fleet);
    for _ in 0..OLD_REPORTS {
        zone.fan_out(reports.clone());
    }
    zone.catch_up();
    worker.terminate();

    let mut command = zone.command(&["worker", "--log-level=debug"]);
    let mut eager = Process::spawn(command.env("ZONECAST_SNAPSHOT_ENTRIES", "1"));
    // The second shows that the first has gone out.
    wait_until("two snapshots", || eager.log().matches("took a snapshot").count() >= 2);
    eager.terminate();
    zone.fan_out(reports.iter().cycle().take(snapshot_entries * 97 / 100).cloned());

    let round = |_| {
        let start = Instant::now();
        let mut worker = zone.worker();
        let seconds = start.elapsed().as_secs_f64();
        worker.logged(&["loaded a snapshot", &sizes.fleet.to_string()]);
        worker.terminate();
        eprintln!("startup: {seconds:.2} s");
        seconds
    };
    let seconds = percentile((0..sizes.rounds).map(round), 50);
    let measure = format!("Start to ready, {} hosts, {} instances", sizes.fleet, sizes.fleet * GUESTS);
    vec![Row::alone(measure, format!("{seconds:.2} s"), "at most 3 s", seconds <= 3.0)]
}

const CHURN_ROUNDS: usize = 40;
const INSTANCES_PER_REQUEST: usize = 5;
/// One instance in this many ends by `release_instance`. The rest are listed, and then no longer.
const RELEASED_EVERY: usize = 50;

/// A worker's memory while instances come and go. It grows until the ledger has its 100,000 ended
/// outcomes, which at full size is half way, so only the second half is judged.
pub fn churn(sizes: &Sizes) -> Vec<Row> {
    let zone = Zone::new();
    let worker = zone.worker();
    // The results say where the instances went, so the broker may drop the casts.
    let sink = zone.name(".sink");
    zone.client.declare_queue(
        &sink,
        QueueDeclareOptions::exclusive(),
        &[("x-max-length", AMQPValue::LongInt(0))],
    );
    zone.client.bind(&sink, &zone.exchange, "compute.#");
    let empty = || (0..sizes.hosts).map(|number| report(&host_name(number), SLOTS).bytes());
    zone.fan_out(empty());

    let per_round = sizes.cycles / CHURN_ROUNDS;
    let round = |round: usize| {
        let ids: Vec<_> = std::iter::repeat_with(unique_id).take(per_round).collect();
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        let tally = zone.burst(&ids.chunks(INSTANCES_PER_REQUEST).map(boot).collect::<Vec<_>>());
        assert_eq!(tally.refusals(), 0, "earlier instances have not ended");

        let (mut listed, mut releases) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (at, placement) in tally.results.values().flat_map(|result| &result.placements).enumerate() {
            let instance = placement.instance.as_str().unwrap();
            match at % RELEASED_EVERY {
                0 => releases.push(release(instance)),
                _ => listed.entry(&placement.host).or_default().push(instance),
            }
        }
        zone.cast(&releases);
        zone.fan_out(listed.iter().map(|(host, guests)| report(host, SLOTS).running(guests).bytes()));
        zone.fan_out(empty());
        zone.catch_up();
        let used = megabytes(worker.id(), "VmRSS:");
        eprintln!("churn: {used:.0} MB after {} cycles", (round + 1) * per_round);
        used
    };
    let samples: Vec<_> = (0..CHURN_ROUNDS).map(round).collect();
    // Medians, since a snapshot that is being written shows in some samples.
    let around = |percent: usize| percentile(samples[CHURN_ROUNDS * percent / 100..][..6].to_vec(), 50);
    let (middle, end) = (around(55), around(85));
    let measure = format!("Memory, last half of {} place-and-end cycles", sizes.cycles);
    vec![Row::alone(measure, format!("{middle:.0} to {end:.0} MB"), "flat, within 5%", end <= 1.05 * middle)]
}
