//! What future reservations and waiting requests cost plain placement, what a change of a lease costs in a large
//! zone, and what a backlog costs an operator.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::json;

use crate::harness::{Message, SLOT_MB, Zone, boot, json_properties};
use crate::measures::{Row, SLOTS, Sizes, percentile, serve, start_workers};
use crate::usage::cpu_us;
use crate::workload::{host_name, requests};

/// One reservation to a host, each with its own start, from tomorrow on.
fn reserve(zone: &Zone, hosts: usize) {
    let tomorrow = Timestamp::now().as_second() + 86_400;
    for number in 0..hosts {
        let start = Timestamp::from_second(tomorrow + 600 * number as i64).unwrap();
        let lease = boot(&[&format!("leased-{number}")])
            .with("method", "create_lease")
            .with("args.lease", json!({"start": start.to_string(), "duration": 3600}))
            .with("args.filter_properties.force_hosts", json!([host_name(number)]));
        zone.call(lease).unwrap();
    }
}

/// Gives each host a guest, so that none has room for a request that wants all of it.
fn occupy(zone: &Zone, hosts: usize) {
    let forced = |number| {
        boot(&[&format!("first-{number}")])
            .with("args.filter_properties.force_hosts", json!([host_name(number)]))
    };
    serve(zone, &(0..hosts).map(|number| forced(number).bytes()).collect::<Vec<_>>());
}

/// Requests of 500 kinds, from 100 projects, that each want a whole host.
fn enqueue(zone: &Zone, count: usize) {
    for number in 0..count {
        let request = boot(&[&format!("patient-{number}")])
            .flavor("memory_mb", SLOTS * SLOT_MB)
            .flavor("vcpus", 1 + number / 100 % 5)
            .spec("instance_properties", json!({"project_id": format!("project-{}", number % 100)}))
            .with("args.filter_properties.zonecast_queue", 3600);
        zone.client.send(&zone.exchange, &zone.topic, &request.bytes(), json_properties());
    }
    let waits =
        |_: &usize| String::from_utf8_lossy(&zone.observed().data).contains(r#""waiting":["patient-"#);
    assert_eq!((0..count).filter(waits).count(), count);
}

/// A burst's time from its first request to its last result, and the worker's CPU time in it.
fn round(sizes: &Sizes, prepare: impl FnOnce(&Zone)) -> [f64; 2] {
    let zone = Zone::new();
    let workers = start_workers(&zone, 1, sizes.hosts, SLOTS);
    prepare(&zone);
    let bodies: Vec<_> = requests(sizes.burst).iter().map(Message::bytes).collect();
    let (start, cpu_before) = (Instant::now(), cpu_us(workers[0].id()));
    serve(&zone, &bodies);
    [start.elapsed().as_secs_f64() * 1e6, cpu_us(workers[0].id()) - cpu_before]
        .map(|us| us / sizes.burst as f64)
}

/// Takes turns with none of a burden and with `count`. The target is that it slows a placement by `most_factor`.
fn compare(
    sizes: &Sizes,
    (count, burden): (usize, &str),
    (most_factor, target): (f64, &'static str),
    prepare: impl Fn(&Zone, usize),
) -> Vec<Row> {
    let both = |_| [0, count].map(|count| round(sizes, |zone| prepare(zone, count)));
    let rounds: Vec<_> =
        (0..sizes.rounds).map(both).inspect(|round| eprintln!("{burden}: {round:.0?}")).collect();
    let row = |(at, what)| {
        let [without, with] = [0, 1].map(|side| percentile(rounds.iter().map(|round| round[side][at]), 50));
        Row {
            measure: format!("{what} for a placement, {count} {burden}"),
            baseline: format!("{without:.0}"),
            worker: format!("{with:.0} ({:.2}x)", with / without),
            target,
            is_met: with <= most_factor * without,
        }
    };
    [(0, "Microseconds"), (1, "CPU microseconds")].map(row).into()
}

pub fn leases(sizes: &Sizes) -> Vec<Row> {
    compare(sizes, (sizes.hosts, "reservations"), (2.0, "at most twice without"), reserve)
}

/// The worker's CPU time for booking a lease that may go anywhere, in a usual zone and in one of ten times the hosts.
pub fn revisions(sizes: &Sizes) -> Vec<Row> {
    let (tomorrow, count) = (Timestamp::now().as_second() + 86_400, sizes.hosts.min(300));
    let row = |hosts: usize| {
        let zone = Zone::new();
        let workers = start_workers(&zone, 1, hosts, SLOTS);
        let book = |number: usize| {
            let start = Timestamp::from_second(tomorrow + 600 * number as i64).unwrap();
            let lease = boot(&[&format!("leased-{number}")])
                .with("method", "create_lease")
                .with("args.lease", json!({"start": start.to_string(), "duration": 3600}));
            zone.call(lease).unwrap();
        };
        // The first measures every host.
        book(0);
        let before = cpu_us(workers[0].id());
        (1..=count).for_each(book);
        let each = (cpu_us(workers[0].id()) - before) / count as f64;
        Row::alone(format!("CPU microseconds for a new lease, {hosts} hosts"), format!("{each:.0}"), "", true)
    };
    [sizes.hosts, 10 * sizes.hosts].map(row).into()
}

pub fn waiting(sizes: &Sizes) -> Vec<Row> {
    compare(sizes, (10 * sizes.hosts, "waiting"), (1.1, "at most 10% more"), |zone, count| {
        occupy(zone, sizes.hosts);
        enqueue(zone, count);
    })
}

/// How long an operator's commands take, from their start to their exit, while a worker works off a backlog.
pub fn backlog(sizes: &Sizes) -> Vec<Row> {
    let (count, disable) = (2 * sizes.burst, format!("host disable {}", host_name(0)));
    let lines = ["status", "hosts", "doctor", &disable];
    let round = |_| {
        let zone = Zone::new();
        let worker = start_workers(&zone, 1, 2 * sizes.hosts, SLOTS).remove(0);
        worker.signal("STOP");
        zone.client.publish_all(&zone.exchange, &zone.topic, requests(count).iter().map(Message::bytes));
        worker.signal("CONT");
        let seconds = lines.map(|line| {
            let start = Instant::now();
            let (code, text) = zone.operate(&Vec::from_iter(line.split(' ')));
            // The hosts have no queues of their own, which `doctor` finds.
            assert!(matches!(code, Some(0 | 5)) && !text.contains("answered within"), "{text}");
            start.elapsed().as_secs_f64()
        });
        let left = zone.client.inspect(&zone.topic).message_count();
        eprintln!("backlog: {seconds:.2?} s, and then {left} requests were still waiting");
        seconds
    };
    let rounds: Vec<_> = (0..sizes.rounds).map(round).collect();
    let row = |(at, line): (usize, &str)| {
        let seconds = percentile(rounds.iter().map(|round| round[at]), 50);
        let measure = format!("Seconds for `{line}`, {count} requests behind");
        Row::alone(measure, format!("{seconds:.2}"), "at most 1", seconds <= 1.0)
    };
    lines.into_iter().enumerate().map(row).collect()
}
