//! `zonecast simulate`: the lease scheduler, on a trace instead of a clock.

mod output;
mod variants;

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::ExitReason;
use super::render::{Plain, remark};
use crate::replay::{self, Run, Setup, chart, values};

const EXAMPLES: &str = "\
Examples:
  zonecast simulate --config examples/leases.conf --chart leases.html
  zonecast simulate examples/leases.lwf --compare backfilling=off,aggressive,conservative
  zonecast simulate jobs.swf --hosts 144 --set override-memory=1024 --csv leases.csv

docs/simulating.md describes the traces, the options and the figures.";

/// Replay a trace of leases or jobs, and compare scheduling policies on it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An LWF or SWF file, plain or as *.gz, in place of the config's tracefile
    #[arg(required_unless_present = "config")]
    trace: Option<String>,
    /// A Haizea config. Repeat it to compare several
    #[arg(long, short, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The site: N hosts with one core and 1024 MB each, or as in '16 CPU:400,Memory:8192'
    #[arg(long, value_name = "N")]
    hosts: Option<String>,
    /// Set one of the config's options, such as suspension=all
    #[arg(long, value_name = "OPTION=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Run once with each of an option's values. Repeat it for every combination
    #[arg(long, value_name = "OPTION=A,B", value_parser = assignment)]
    compare: Vec<(String, String)>,
    /// Print one line of JSON for each run, with its leases and its summary
    #[arg(long)]
    json: bool,
    /// Add to the JSON when each lease ran, was suspended or was moved, and on which hosts
    #[arg(long, requires = "json")]
    steps: bool,
    /// Write a row for each lease
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Draw CPU use, the queue and a Gantt chart, as *.svg, or as *.html with the summary
    #[arg(long, value_name = "FILE", value_parser = chart_file)]
    chart: Option<(PathBuf, Draw)>,
    /// Draw only this time, in seconds or [DD:]HH:MM:SS, such as 2:00:00:00..3:00:00:00
    #[arg(long, value_name = "FROM..TO", requires = "chart", value_parser = values::window)]
    zoom: Option<Range<i64>>,
}

type Draw = fn(&[Run], &Range<i64>) -> Result<String, std::fmt::Error>;

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (option, value) = text.split_once('=').ok_or("expected an option, `=` and a value")?;
    Ok((option.trim().into(), value.into()))
}

fn chart_file(path: &str) -> Result<(PathBuf, Draw), &'static str> {
    match Path::new(path).extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("svg") => Ok((path.into(), chart::svg)),
        Some("html" | "htm") => Ok((path.into(), chart::html)),
        _ => Err("the name must end in .svg or .html"),
    }
}

pub fn run(args: &Args) -> Result<(), ExitReason> {
    // A slip in the last run's options shows before the first has taken its time.
    let setups = variants::setups(args)?;
    check_outputs(args, &setups).map_err(ExitReason::BadInput)?;
    let keeps_hosts = args.steps || args.chart.is_some();
    let runs = setups.iter().map(|setup| replay(setup, keeps_hosts)).collect::<Result<Vec<_>, _>>()?;

    if let Some(path) = &args.csv {
        output::csv(path, &runs).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Some((path, draw)) = &args.chart {
        let chart = draw(&runs, args.zoom.as_ref().unwrap_or(&(0..i64::MAX))).context("cannot draw")?;
        std::fs::write(path, chart).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let printed = if args.json {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        output::json(&mut out, &runs, args.steps).and_then(|()| out.flush())
    } else {
        output::summary(&mut anstream::stdout().lock(), &runs)
    };
    printed.map_err(ExitReason::Output)
}

fn check_outputs(args: &Args, setups: &[Setup]) -> anyhow::Result<()> {
    let inputs = args.config.iter().chain(setups.iter().flat_map(|setup| setup.workload.files()));
    let inputs: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
    for path in args.csv.iter().chain(args.chart.iter().map(|(path, _)| path)) {
        if path.canonicalize().is_ok_and(|path| inputs.contains(&path)) {
            return Err(anyhow!("{} is an input, and would be overwritten", path.display()));
        }
        if path.parent().is_some_and(|folder| !Path::new(".").join(folder).is_dir()) {
            return Err(anyhow!("cannot write {}: there is no such folder", path.display()));
        }
    }
    Ok(())
}

fn replay(setup: &Setup, keeps_hosts: bool) -> Result<Run, ExitReason> {
    let workload = setup.workload.load()?;
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} leases, {eta} left");
    // It shows only on a terminal.
    let bar = ProgressBar::new(workload.jobs.len() as u64)
        .with_style(style.context("cannot show progress")?)
        .with_prefix(Plain(&setup.name).to_string())
        .with_finish(ProgressFinish::AndClear);
    let mut next_status = setup.status_every_s;
    let run = replay::replay(setup, workload, keeps_hosts, |progress| {
        if progress.finished as u64 >= bar.position() + 32 {
            bar.set_position(progress.finished as u64);
        }
        if next_status.is_some_and(|due| progress.now >= due) {
            next_status = setup.status_every_s.map(|every| (progress.now / every + 1) * every);
            bar.suspend(|| remark(&progress));
        }
    });
    Ok(run?)
}
