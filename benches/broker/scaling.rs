//! What every worker pays for what the others decide and the hosts report, which bounds what adding workers can give.

use serde_json::json;

use crate::harness::{Message, Process, Zone, broker};
use crate::measures::{GUESTS, Row, SLOTS, Sizes, percentile, serve, start_workers};
use crate::usage::cpu_us;
use crate::workload::{host, host_name, requests};

const WORKERS: [usize; 4] = [1, 2, 4, 8];
const REPORTS_EACH: usize = 50;

/// The rate that workers would have with a core each. It comes from their CPU time, since they share the cores here.
pub fn workers(sizes: &Sizes) -> Vec<Row> {
    let broker = broker::ctl(&["eval", "list_to_integer(os:getpid())."]).trim().parse().unwrap();
    let round = |count| {
        let zone = Zone::new();
        let workers = start_workers(&zone, count, sizes.hosts, SLOTS);
        let bodies: Vec<_> = requests(sizes.burst).iter().map(Message::bytes).collect();
        let used_us = || [workers.iter().map(Process::id).map(cpu_us).sum(), cpu_us(broker)];
        let before = used_us();
        serve(&zone, &bodies);
        zone.catch_up();
        let after = used_us();
        [0, 1].map(|at| (after[at] - before[at]) / sizes.burst as f64)
    };
    let costs_us = WORKERS.map(|count| {
        let rounds: Vec<_> = (0..sizes.rounds).map(|_| round(count)).collect();
        eprintln!("{count} workers: µs of theirs and of the broker's for a request: {rounds:.0?}");
        [0, 1].map(|at| percentile(rounds.iter().map(|round| round[at]), 50))
    });
    let row = |(count, [own_us, broker_us]): (usize, [f64; 2])| Row {
        measure: format!("Requests a CPU second, broker and {count} workers"),
        baseline: format!("{:.0}", 1e6 / broker_us),
        worker: format!("{:.0} ({own_us:.0} µs)", 1e6 * count as f64 / own_us),
        target: "",
        is_met: true,
    };
    let ([alone_us, _], [most_us, _]) = (costs_us[0], costs_us[WORKERS.len() - 1]);
    let fold_us = (most_us - alone_us) / (WORKERS[WORKERS.len() - 1] - 1) as f64;
    let share = format!("{fold_us:.0} µs ({:.0}%)", 100.0 * fold_us / alone_us);
    let fold = Row::alone(
        "What one more worker adds to a request".into(),
        share,
        "at most 5%",
        fold_us <= 0.05 * alone_us,
    );
    WORKERS.into_iter().zip(costs_us).map(row).chain([fold]).collect()
}

/// What a worker spends on a host that has nothing new, if it says so in full or with a heartbeat.
pub fn reports(sizes: &Sizes) -> Vec<Row> {
    let zone = Zone::new();
    let worker = zone.worker();
    let whole = |number: usize, sequence: usize| {
        let guests: Vec<_> = (0..GUESTS).map(|guest| format!("{:036}", number * GUESTS + guest)).collect();
        host(number, SLOTS).running(&guests).capability("sequence", sequence).bytes()
    };
    let heartbeat = |number: usize, sequence: usize| {
        let args = json!({"host": host_name(number), "sequence": sequence, "since": 2 * REPORTS_EACH - 1});
        json!({"method": "service_unchanged", "args": args}).to_string().into_bytes()
    };
    let cost_us = |round: usize, body: &dyn Fn(usize, usize) -> Vec<u8>| {
        let before_us = cpu_us(worker.id());
        for sequence in round * REPORTS_EACH..(round + 1) * REPORTS_EACH {
            zone.fan_out((0..sizes.hosts).map(|number| body(number, sequence)));
        }
        zone.catch_up();
        (cpu_us(worker.id()) - before_us) / (REPORTS_EACH * sizes.hosts) as f64
    };
    // The first reports bring the hosts and their guests.
    cost_us(0, &whole);
    let costs_us = [("an unchanged report", cost_us(1, &whole)), ("a heartbeat", cost_us(2, &heartbeat))];
    costs_us
        .map(|(what, us)| Row::alone(format!("A worker's CPU for {what}"), format!("{us:.1} µs"), "", true))
        .into()
}
