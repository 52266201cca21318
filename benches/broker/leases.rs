//! What future reservations cost plain placement.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::json;

use crate::harness::{Message, Zone, boot};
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

/// A burst's time from its first request to its last result, and the worker's CPU time in it.
fn round(sizes: &Sizes, reservations: usize) -> [f64; 2] {
    let zone = Zone::new();
    let workers = start_workers(&zone, 1, sizes.hosts, SLOTS);
    reserve(&zone, reservations);
    let bodies: Vec<_> = requests(sizes.burst).iter().map(Message::bytes).collect();
    let (start, cpu_before) = (Instant::now(), cpu_us(workers[0].id()));
    serve(&zone, &bodies);
    [start.elapsed().as_secs_f64() * 1e6, cpu_us(workers[0].id()) - cpu_before]
        .map(|us| us / sizes.burst as f64)
}

pub fn leases(sizes: &Sizes) -> Vec<Row> {
    let rounds: Vec<_> = (0..sizes.rounds).map(|_| [round(sizes, 0), round(sizes, sizes.hosts)]).collect();
    let row = |(at, what)| {
        let [without, with] = [0, 1].map(|side| percentile(rounds.iter().map(|round| round[side][at]), 50));
        Row {
            measure: format!("{what} for a placement, {} reservations", sizes.hosts),
            baseline: format!("{without:.0}"),
            worker: format!("{with:.0} ({:.2}x)", with / without),
            target: "at most twice without",
            is_met: with <= 2.0 * without,
        }
    };
    [(0, "Microseconds"), (1, "CPU microseconds")].map(row).into()
}
