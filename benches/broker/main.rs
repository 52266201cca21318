//! A worker on a real broker, beside a bare relay that plans nothing. `benches/run` runs it.

mod burdens;
#[path = "../../tests/cloud/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod harness;
mod longevity;
mod measures;
mod relay;
mod scaling;
mod trees;
mod usage;
mod workload;

use std::num::NonZeroUsize;

use clap::{Parser, ValueEnum};

use measures::{Row, Sizes};

// The relay gets the same allocator as the worker.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    Throughput,
    Latency,
    Races,
    Workers,
    Reports,
    Leases,
    Revisions,
    Waiting,
    Backlog,
    Memory,
    Startup,
    Churn,
    Tree,
    Million,
}

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: all]
    measures: Vec<Measure>,
    /// Use sizes that only show that the benchmark runs
    #[arg(long)]
    small: bool,
    /// Take the median of this many rounds [default: 5]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// Be the relay of a zone
    #[arg(long, hide = true, num_args = 2, value_names = ["EXCHANGE", "TOPIC"])]
    relay: Vec<String>,
    /// Be a whole tree on the memory bus
    #[arg(long, hide = true, num_args = 3, value_names = ["ZONES", "HOSTS", "BURST"])]
    in_memory: Vec<usize>,
    /// Cargo passes this, unless it is only testing all targets
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    if let [exchange, topic] = arguments.relay.as_slice() {
        return relay::run(&harness::broker::url(), exchange, topic);
    }
    if let &[zones, hosts_each, burst] = arguments.in_memory.as_slice() {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(trees::in_memory(zones, hosts_each, burst));
        // The workers are still running, and need their timers until the process ends.
        std::mem::forget(runtime);
        return outcome;
    }
    if !arguments.bench {
        return Ok(());
    }
    let mut sizes = if arguments.small { Sizes::SMALL } else { Sizes::FULL };
    sizes.rounds = arguments.rounds.map_or(sizes.rounds, NonZeroUsize::get);
    let chosen = if arguments.measures.is_empty() { Measure::value_variants() } else { &arguments.measures };
    let measure = |measure: &Measure| match measure {
        Measure::Throughput => measures::throughput(&sizes),
        Measure::Latency => measures::latency(&sizes),
        Measure::Races => measures::races(&sizes),
        Measure::Workers => scaling::workers(&sizes),
        Measure::Reports => scaling::reports(&sizes),
        Measure::Leases => burdens::leases(&sizes),
        Measure::Revisions => burdens::revisions(&sizes),
        Measure::Waiting => burdens::waiting(&sizes),
        Measure::Backlog => burdens::backlog(&sizes),
        Measure::Memory => measures::memory(&sizes),
        Measure::Startup => longevity::startup(&sizes),
        Measure::Churn => longevity::churn(&sizes),
        Measure::Tree => trees::tree(&sizes),
        Measure::Million => trees::million(&sizes),
    };
    let rows: Vec<_> = chosen.iter().flat_map(measure).collect();

    println!("\n| {:52} | {:>9} | {:>17} | {:22} | Met |", "Measure", "Baseline", "Worker", "Target");
    println!("|{:-<54}|{:-<11}|{:-<19}|{:-<24}|-----|", "", "", "", "");
    for Row { measure, baseline, worker, target, is_met } in rows {
        let met = if target.is_empty() {
            ""
        } else if is_met {
            "yes"
        } else {
            "NO"
        };
        println!("| {measure:52} | {baseline:>9} | {worker:>17} | {target:22} | {met:3} |");
    }
    Ok(())
}
