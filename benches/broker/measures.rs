//! The measures. Each round has a fresh zone and process, and a figure is the median of its rounds.
//!
//! One private queue stands for all the hosts' queues and the results queue, for relay and worker alike.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};

use crate::harness::{Message, Process, Zone, json_properties, queue_type, unwrapped};
use crate::usage::{cpu_us, megabytes};
use crate::workload::{host, host_name, request, requests};

pub struct Sizes {
    pub rounds: usize,
    pub hosts: usize,
    /// Requests in a burst.
    pub burst: usize,
    /// Requests timed one by one, in each round.
    probes: usize,
    /// Hosts for the measures of memory and of startup, each of which gets ten instances.
    pub fleet: usize,
    /// Instances that come and go, in the measure of churn.
    pub cycles: usize,
}

impl Sizes {
    pub const FULL: Self =
        Self { rounds: 5, hosts: 1000, burst: 20_000, probes: 1000, fleet: 10_000, cycles: 1_000_000 };
    pub const SMALL: Self =
        Self { rounds: 1, hosts: 50, burst: 1000, probes: 100, fleet: 100, cycles: 10_000 };
}

/// A burst fills five eighths of the cloud.
pub const SLOTS: usize = 32;
/// The instances of each host in a full fleet.
pub const GUESTS: usize = 10;
/// Enough for the last request's confirms and acknowledgement to be over.
const IDLE_GAP: Duration = Duration::from_millis(5);

const PACKING: &str = "[filter_scheduler]
weight_classes = ['nova.scheduler.weights.ram.RAMWeigher']
ram_weight_multiplier = -1.0";

/// A line of the table.
pub struct Row {
    pub measure: String,
    /// The relay's figure or, beside a tree, a single zone's.
    pub baseline: String,
    pub worker: String,
    pub target: &'static str,
    pub is_met: bool,
}

impl Row {
    /// A row that has no baseline.
    pub fn alone(measure: String, worker: String, target: &'static str, is_met: bool) -> Self {
        Self { measure, baseline: String::new(), worker, target, is_met }
    }
}

/// Sends requests back to back, and returns the size of all their casts and results.
pub fn serve(zone: &Zone, bodies: &[Vec<u8>]) -> usize {
    for body in bodies {
        zone.client.send(&zone.exchange, &zone.topic, body, json_properties());
    }
    // A refusal has no cast, so one would end this in a timeout rather than in a good figure.
    (0..2 * bodies.len()).map(|_| zone.observed().data.len()).sum()
}

pub fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

fn start_relay(zone: &Zone) -> Process {
    let durable = ExchangeDeclareOptions { durable: true, ..<_>::default() };
    zone.client.declare_exchange(&zone.exchange, ExchangeKind::Topic, durable);
    zone.client.declare_queue(&zone.topic, QueueDeclareOptions::durable(), &[queue_type("quorum")]);
    zone.client.bind(&zone.topic, &zone.exchange, &zone.topic);
    zone.observe(&zone.name("_results"));
    zone.observe("compute.#");
    let program = env::current_exe().unwrap();
    let mut relay = Process::spawn(Command::new(program).args(["--relay", &zone.exchange, &zone.topic]));
    relay.logged(&["ready"]);
    relay
}

pub fn start_workers(zone: &Zone, count: usize, hosts: usize, slots: usize) -> Vec<Process> {
    let workers = zone.workers(count);
    zone.observe("compute.#");
    zone.fan_out((0..hosts).map(|number| host(number, slots).bytes()));
    zone.catch_up();
    workers
}

/// The medians of the relay's figures and of the worker's. They take turns, so that a change in
/// the machine's load falls on both.
fn compare<const N: usize>(sizes: &Sizes, what: &str, round: impl Fn(&Zone) -> [f64; N]) -> [[f64; N]; 2] {
    let (mut relays, mut workers) = (Vec::new(), Vec::new());
    for _ in 0..sizes.rounds {
        let relay = {
            let zone = Zone::new();
            let _relay = start_relay(&zone);
            round(&zone)
        };
        let worker = {
            let zone = Zone::new();
            let _worker = start_workers(&zone, 1, sizes.hosts, SLOTS);
            round(&zone)
        };
        eprintln!("{what}: relay {relay:.2?}, worker {worker:.2?}");
        relays.push(relay);
        workers.push(worker);
    }
    [relays, workers]
        .map(|rounds| std::array::from_fn(|n| percentile(rounds.iter().map(|round| round[n]), 50)))
}

/// From the first request sent to the last cast or result received.
pub fn throughput(sizes: &Sizes) -> Vec<Row> {
    let [[relay, relay_bytes], [worker, worker_bytes]] =
        compare(sizes, "requests a second, bytes out for each", |zone| {
            let bodies: Vec<_> = requests(sizes.burst).iter().map(Message::bytes).collect();
            let start = Instant::now();
            let bytes = serve(zone, &bodies);
            [sizes.burst as f64 / start.elapsed().as_secs_f64(), (bytes / sizes.burst) as f64]
        });
    assert!((relay_bytes / worker_bytes - 1.0).abs() < 0.05, "the relay no longer sends what a worker does");
    vec![Row {
        measure: format!("Requests a second, end to end, {} hosts", sizes.hosts),
        baseline: format!("{relay:.0}"),
        worker: format!("{worker:.0} ({:.0}%)", 100.0 * worker / relay),
        target: "at least 90% of relay",
        is_met: worker >= 0.9 * relay,
    }]
}

pub fn latency(sizes: &Sizes) -> Vec<Row> {
    let [relay, worker] = compare(sizes, "p50 and p99 in ms", |zone| {
        let probe = |_| {
            let body = request().bytes();
            thread::sleep(IDLE_GAP);
            let start = Instant::now();
            zone.client.send(&zone.exchange, &zone.topic, &body, json_properties());
            let cast = zone.observed();
            let elapsed = start.elapsed();
            assert_eq!(unwrapped(&cast.data)["method"], "run_instance");
            zone.observed();
            elapsed.as_secs_f64() * 1000.0
        };
        let times_ms: Vec<_> = (0..sizes.probes).map(probe).collect();
        [percentile(times_ms.clone(), 50), percentile(times_ms, 99)]
    });
    let row = |(name, (relay, worker)): (&str, (f64, f64))| Row {
        measure: format!("Request to cast when idle, {name}"),
        baseline: format!("{relay:.2} ms"),
        worker: format!("{worker:.2} ms ({:.1}x)", worker / relay),
        target: "at most 3x relay",
        is_met: worker <= 3.0 * relay,
    };
    ["p50", "p99"].into_iter().zip(relay.into_iter().zip(worker)).map(row).collect()
}

pub fn races(sizes: &Sizes) -> Vec<Row> {
    let round = |_| {
        let zone = Zone::with_settings(&format!("use_json = true\n{PACKING}"));
        let mut workers = start_workers(&zone, 4, sizes.hosts, SLOTS);
        let tally = zone.burst(&requests(sizes.burst));
        assert_eq!(tally.audit(SLOTS).values().flatten().count(), sizes.burst);
        workers.iter_mut().for_each(Process::terminate);
        let total = |counter| workers.iter().map(|worker| worker.final_count(counter)).sum::<u64>();
        eprintln!("races: {} of {} claims lost", total("claims_lost"), total("claims"));
        100.0 * total("claims_lost") as f64 / total("claims") as f64
    };
    let lost = percentile((0..sizes.rounds).map(round), 50);
    let measure = "Claims lost to races, 4 workers, packing".to_owned();
    vec![Row::alone(measure, format!("{lost:.1}%"), "under 5%", lost < 5.0)]
}

/// Starts a worker, and fills a fleet. Returns it, and the reports in which the hosts list their guests.
/// Each instance has a request of its own, which gives the ledger the most outcomes to keep.
pub fn fill_fleet(zone: &Zone, hosts: usize) -> (Process, Vec<Vec<u8>>) {
    let worker = start_workers(zone, 1, hosts, GUESTS).remove(0);
    let mut guests = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..GUESTS {
        for cast in zone.burst(&requests(hosts)).casts {
            guests.entry(cast.host.clone()).or_default().push(cast.instance());
        }
    }
    assert_eq!(guests.values().flatten().count(), hosts * GUESTS);
    (worker, (0..hosts).map(|n| host(n, GUESTS).running(&guests[&host_name(n)]).bytes()).collect())
}

/// Waits for five seconds in which a process uses under 2% of a core.
fn wait_for_rest(process: &Process) {
    loop {
        let before_us = cpu_us(process.id());
        thread::sleep(Duration::from_secs(5));
        if cpu_us(process.id()) - before_us < 100_000.0 {
            return;
        }
    }
}

pub fn memory(sizes: &Sizes) -> Vec<Row> {
    let zone = Zone::new();
    let (worker, reports) = fill_fleet(&zone, sizes.fleet);
    zone.fan_out(reports);
    zone.catch_up();
    // Each instance that a report has listed is now an event to publish.
    wait_for_rest(&worker);

    let row = |(name, field, target, most): (&str, &str, _, f64)| {
        let megabytes = megabytes(worker.id(), field);
        let measure = format!("Memory, {} hosts, {} instances, {name}", sizes.fleet, sizes.fleet * GUESTS);
        Row::alone(measure, format!("{megabytes:.0} MB"), target, megabytes <= most)
    };
    [("at rest", "VmRSS:", "at most 80 MB", 80.0), ("peak", "VmHWM:", "at most 120 MB", 120.0)]
        .map(row)
        .into()
}
