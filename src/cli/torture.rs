//! `zonecast torture`: runs the cluster simulator over many seeds.

use std::fmt::Display;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use clap::builder::PossibleValuesParser;
use serde_json::{Map, Value, json};

use super::ExitReason;
use zonecast_sim::cluster::{self, Coverage};
use zonecast_sim::nova;

const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// A campaign stops once this many seeds have failed.
const MAX_FAILURES: usize = 20;

/// Test the promises on simulated zones, under crashes and other faults. Needs no broker
#[derive(clap::Args)]
#[command(after_help = "Examples:
  zonecast torture --seeds 0..1000
  zonecast torture --seeds 0..5000 --with leases --with migrations
  zonecast torture --seeds 0..5000 --nova
  zonecast torture --seeds 62 --trace")]
pub struct Args {
    /// One seed, or those from A up to but not including B
    #[arg(long, value_name = "A..B", default_value = "0..1000", value_parser = seeds)]
    seeds: Range<u64>,
    /// Of those seeds, run only the ones that draw this feature. May be repeated
    #[arg(long, value_name = "FEATURE", value_parser = PossibleValuesParser::new(cluster::feature_names()))]
    with: Vec<String>,
    /// The same as `--with tree`
    #[arg(long)]
    trees: bool,
    /// Test `zonecast nova-scheduler` instead, among a simulated Nova and Placement
    #[arg(long, conflicts_with_all = ["with", "trees"])]
    nova: bool,
    /// How many seeds to run at once [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// Print every message and fault of each run, in place of the summary
    #[arg(long, conflicts_with = "json")]
    trace: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Campaign {
    runs: u64,
    coverage: Coverage,
    /// Each failing seed, with its first violation.
    failures: Vec<(u64, String)>,
}

/// What a seed came to, in either mode.
struct Run {
    trace: Box<dyn Display + Send>,
    coverage: Coverage,
    violations: Vec<String>,
}

type Sections = [(&'static str, Vec<(&'static str, u64)>); 4];

impl Run {
    fn new(trace: impl Display + Send + 'static, coverage: Coverage, violations: &[impl Display]) -> Self {
        Self {
            trace: Box::new(trace),
            coverage,
            violations: violations.iter().map(ToString::to_string).collect(),
        }
    }

    fn of(seed: u64, args: &Args) -> Self {
        if args.nova {
            let run = nova::run(seed);
            Self::new(run.trace, run.coverage, &run.violations)
        } else {
            let run = cluster::run(seed);
            Self::new(run.trace, run.coverage, &run.violations)
        }
    }
}

pub fn run(args: Args) -> Result<(), ExitReason> {
    let mut out = io::stdout().lock();
    let campaign = conduct(&args, &mut out).map_err(ExitReason::Output)?;
    let sections = if args.nova { nova::sections(&campaign.coverage) } else { campaign.coverage.sections() };
    let mode = if args.nova { " --nova" } else { "" };
    match (args.json, args.trace) {
        (true, _) => write_json(&mut out, &campaign, sections),
        (_, true) => Ok(()),
        _ => write_text(&mut out, &campaign, sections),
    }
    .map_err(ExitReason::Output)?;
    match campaign.failures.first() {
        None => Ok(()),
        Some((seed, _)) => Err(ExitReason::Failed(anyhow!(
            "{} of {} seeds failed; replay one with `zonecast torture{mode} --seeds {seed} --trace`",
            campaign.failures.len(),
            campaign.runs
        ))),
    }
}

fn conduct(args: &Args, out: &mut impl Write) -> io::Result<Campaign> {
    let threads = args.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from);
    let features = args.with.iter().map(String::as_str).chain(args.trees.then_some("tree"));
    let seeds = args.seeds.clone().filter(|&seed| features.clone().all(|it| cluster::draws(seed, it)));
    let seeds = Mutex::new(seeds);
    let next_seed = || seeds.lock().expect("taking a seed does not panic").next();
    thread::scope(|scope| {
        let (sender, runs) = mpsc::sync_channel::<(u64, Run)>(threads);
        for sender in vec![sender; threads] {
            // Each ends when the seeds do, or when nobody is listening.
            let runs = std::iter::from_fn(next_seed).map(|seed| (seed, Run::of(seed, args)));
            scope.spawn(move || runs.into_iter().try_for_each(|run| sender.send(run).ok()));
        }
        let (mut campaign, mut shown_at) = (Campaign::default(), Instant::now());
        for (seed, run) in runs {
            if args.trace {
                writeln!(out, "seed {seed}\n{}", run.trace)?;
            }
            let shown = if args.trace { usize::MAX } else { usize::from(!args.json) };
            for violation in run.violations.iter().take(shown) {
                writeln!(out, "seed {seed} fails {violation}")?;
            }
            campaign.runs += 1;
            campaign.coverage.add(&run.coverage);
            campaign.failures.extend(run.violations.into_iter().next().map(|violation| (seed, violation)));
            if campaign.failures.len() == MAX_FAILURES {
                break;
            }
            if shown_at.elapsed() >= PROGRESS_EVERY {
                shown_at = Instant::now();
                let (end, failed) = (args.seeds.end, campaign.failures.len());
                writeln!(io::stderr(), "at seed {seed} of {end}: {} run, {failed} failed", campaign.runs)?;
            }
        }
        campaign.failures.sort_by_key(|(seed, _)| *seed);
        Ok(campaign)
    })
}

fn write_text(out: &mut impl Write, campaign: &Campaign, sections: Sections) -> io::Result<()> {
    let headings = ["Features", "Faults", "Outcomes", "Excused, because a run broke the assumption"];
    for (heading, (_, counts)) in headings.into_iter().zip(sections) {
        writeln!(out, "{heading}")?;
        counts.into_iter().try_for_each(|(label, times)| writeln!(out, "{times:>11}  {label}"))?;
    }
    writeln!(out, "Seeds: {} run, {} failed", campaign.runs, campaign.failures.len())
}

fn write_json(
    out: &mut impl Write,
    Campaign { runs, failures, .. }: &Campaign,
    sections: Sections,
) -> io::Result<()> {
    let entry = |(label, times): (&str, u64)| (label.to_owned(), Value::from(times));
    let failure = |(seed, violation): &(u64, String)| json!({"seed": seed, "violation": violation});
    let mut summary = json!({"seeds": runs, "failures": failures.iter().map(failure).collect::<Vec<_>>()});
    for (key, counts) in sections {
        summary[key] = counts.into_iter().map(entry).collect::<Map<_, _>>().into();
    }
    writeln!(out, "{summary}")
}

fn seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let range = match text.split_once("..") {
        Some((first, end)) => number(first).zip(number(end)),
        None => number(text).and_then(|seed| Some((seed, seed.checked_add(1)?))),
    };
    let range = range.map(|(first, end)| first..end).filter(|range| !range.is_empty());
    range.ok_or("give a seed such as 7, or a rising range such as 0..1000")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_one_number_or_a_rising_range() {
        let cases = [("7", Some(7..8)), ("0..10", Some(0..10)), ("5..5", None), ("1..", None), ("-1", None)];
        for (text, expected) in cases {
            assert_eq!(seeds(text).ok(), expected, "{text}");
        }
    }
}
