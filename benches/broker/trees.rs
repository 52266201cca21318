//! A tree of zones beside a single zone: on the broker, and at a far larger size on the memory bus.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use futures_util::StreamExt;
use serde_json::Value;
use zonecast::bench::MemoryZone;

use crate::harness::{Message, Process, Zone, broker, unwrapped};
use crate::measures::{Row, SLOTS, Sizes, percentile, serve};
use crate::usage::{cpu_us, megabytes};
use crate::workload::{host, host_name, request, requests};

const CHILDREN: usize = 4;
/// Long enough for a parent to have a fresh summary of each child.
const SUMMARY_DELAY: Duration = Duration::from_secs(2);

/// How many messages the broker has taken in. The counter is RabbitMQ's own.
fn messages_published() -> f64 {
    let query = "maps:get(messages_received_total, maps:get([{protocol, amqp091}], rabbit_global_counters:overview())).";
    broker::ctl(&["eval", query]).trim().parse().expect("a count")
}

/// The rate of a burst, and for each request the CPU time of the workers and of the broker, and the messages.
fn round(sizes: &Sizes, children: usize) -> [f64; 4] {
    let leaves: Vec<_> = (0..children).map(|_| Zone::new()).collect();
    let links: String = leaves.iter().map(|leaf| leaf.as_child(&leaf.topic)).collect();
    let root = Zone::with_settings(&links);
    let workers: Vec<Process> = leaves.iter().chain([&root]).map(Zone::worker).collect();
    let homes = if leaves.is_empty() { std::slice::from_ref(&root) } else { &leaves };
    for (index, zone) in homes.iter().enumerate() {
        root.client.bind(&root.name(".observed"), &zone.exchange, "compute.#");
        zone.fan_out((index..sizes.hosts).step_by(homes.len()).map(|number| host(number, SLOTS).bytes()));
        zone.catch_up();
    }
    thread::sleep(SUMMARY_DELAY);

    let pid_file = format!("{}/rabbitmq.pid", broker::from_runner("TEST_BROKER_DIR"));
    let broker_id = fs::read_to_string(pid_file).unwrap().trim().parse().unwrap();
    let cpu = || [workers.iter().map(|worker| cpu_us(worker.id())).sum(), cpu_us(broker_id)];
    let bodies: Vec<_> = requests(sizes.burst).iter().map(Message::bytes).collect();
    let (published, before, start) = (messages_published(), cpu(), Instant::now());
    serve(&root, &bodies);
    let (elapsed, after, count) = (start.elapsed(), cpu(), sizes.burst as f64);
    let messages = messages_published() - published;
    [
        count / elapsed.as_secs_f64(),
        (after[0] - before[0]) / count,
        (after[1] - before[1]) / count,
        messages / count,
    ]
}

/// The two sides take turns, and have the same number of hosts in all.
pub fn tree(sizes: &Sizes) -> Vec<Row> {
    let both = |_| {
        let [single, tree] = [0, CHILDREN].map(|children| round(sizes, children));
        eprintln!("rate, µs of workers, µs of broker, messages: single {single:.1?}, tree {tree:.1?}");
        [single, tree]
    };
    let rounds: Vec<_> = (0..sizes.rounds).map(both).collect();
    let names = [
        "requests a second",
        "workers' µs of CPU a request",
        "broker's µs of CPU a request",
        "messages a request",
    ];
    let row = |(n, name)| {
        let [single, tree] = [0, 1].map(|side| percentile(rounds.iter().map(|round| round[side][n]), 50));
        Row {
            measure: format!("Root with {CHILDREN} children, {name}"),
            baseline: format!("{single:.1}"),
            worker: format!("{tree:.1} ({:.0}%)", 100.0 * tree / single),
            target: if n == 0 { "a third of one zone" } else { "" },
            is_met: n > 0 || 3.0 * tree >= single,
        }
    };
    names.into_iter().enumerate().map(row).collect()
}

/// Each size has a process of its own, so that its memory and CPU time are its alone.
pub fn million(sizes: &Sizes) -> Vec<Row> {
    let row = |zones: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        let output = command
            .arg("--in-memory")
            .args([zones, sizes.fleet, sizes.burst].map(|n| n.to_string()))
            .output();
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let [cost_us, rate, idle_percent, memory_mb]: [f64; 4] =
            serde_json::from_slice(&output.stdout).unwrap();
        let figures = [
            ("CPU a placement", format!("{cost_us:.0} µs")),
            ("placements a second", format!("{rate:.0}")),
            ("CPU when idle", format!("{idle_percent:.0}% of a core")),
            ("memory", format!("{memory_mb:.0} MB")),
        ];
        figures.map(|(name, worker)| {
            Row::alone(format!("{} hosts in {zones} zones, {name}", zones * sizes.fleet), worker, "", true)
        })
    };
    [10, 100].into_iter().flat_map(row).collect()
}

/// Sends a burst to a root with this many children, and prints the figures that [`million`] reads.
pub async fn in_memory(zones: usize, hosts_each: usize, burst: usize) -> anyhow::Result<()> {
    let mut leaves = Vec::new();
    for zone in 0..zones {
        let leaf = MemoryZone::start(&format!("zone-{zone}"), &[]).await?;
        for number in zone * hosts_each..(zone + 1) * hosts_each {
            leaf.add_host(&host_name(number), host(number, SLOTS).bytes()).await?;
        }
        // A refusal shows that the worker has read every report.
        let mut results = leaf.results().await?;
        leaf.cast(request().flavor("memory_mb", 10_000_000).bytes()).await?;
        let refusal = unwrapped(&results.next().await.expect("a result"))["args"]["reason"].to_string();
        anyhow::ensure!(refusal.contains(&hosts_each.to_string()), "it did not count every host: {refusal}");
        leaves.push(leaf);
    }
    let root = MemoryZone::start("root", &leaves).await?;
    let (results, bodies) =
        (root.results().await?, requests(burst).iter().map(Message::bytes).collect::<Vec<_>>());
    let (process, mut marks) = (std::process::id(), Vec::new());
    for _ in 0..2 {
        tokio::time::sleep(SUMMARY_DELAY).await;
        marks.push(cpu_us(process));
    }

    let start = Instant::now();
    for body in bodies {
        root.cast(body).await?;
    }
    let results: Vec<_> = results.take(burst).collect().await;
    let (elapsed, cost_us) = (start.elapsed(), (cpu_us(process) - marks[1]) / burst as f64);

    let placed = |result: &bytes::Bytes| {
        unwrapped(result)["args"]["placements"][0]["instance"].as_str().map(str::to_owned)
    };
    anyhow::ensure!(
        results.iter().filter_map(placed).collect::<BTreeSet<_>>().len() == burst,
        "not all were placed"
    );
    let idle_percent = 100.0 * (marks[1] - marks[0]) / SUMMARY_DELAY.as_micros() as f64;
    let figures = [cost_us, burst as f64 / elapsed.as_secs_f64(), idle_percent, megabytes(process, "VmRSS:")];
    println!("{}", Value::from(figures.to_vec()));
    Ok(())
}
