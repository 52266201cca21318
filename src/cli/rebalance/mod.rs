//! `zonecast rebalance`: proposes live migrations, and with `--apply` carries them out.

mod print;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;

use super::client::ZoneClient;
use super::flavor::FlavorArgs;
use super::input::Input;
use super::mover::{Move, MoveOutcome, MoveProblem, Mover};
use super::render::{Plain, counted, progress};
use super::{ExitReason, client, plan, request};
use crate::ledger::{Ledger, Op};
use crate::plan::{Aim, Proposal, Sandbox};
use crate::policy::Registry;
use crate::settings::Settings;
use crate::solve::Timed;
use crate::wire::ReportReader;

const HELP: &str = "\
It plans on a copy of the zone, and changes nothing without --apply. It says whether the plan is proved
best, or else how much better one could be. It neither reserves the room nor disables the emptied hosts.

Examples:
  zonecast rebalance --flavor m1.xlarge
  zonecast rebalance --memory 64G --vcpus 16 --count 2 --apply
  zonecast rebalance --empty --max-moves 20
  zonecast rebalance --empty --hosts hosts.jsonl --json

Exit codes:
  0  there is a plan, or no need of one; with --apply, it was carried out
  1  a move failed, or no broker or worker answered
  2  bad usage, input or settings
  3  no plan was found that makes all the room, or a move was refused
  4  time ran out for a move, which may still happen";

/// Propose the fewest live migrations that make room for a size, or that empty hosts
#[derive(clap::Args)]
#[command(after_help = HELP)]
#[command(group = clap::ArgGroup::new("aim").required(true).multiple(true).args(["flavor", "memory", "empty"]))]
pub struct Args {
    #[command(flatten)]
    flavor: FlavorArgs,
    /// Make room for this many
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// Make it for this owner, under its quota and on the hosts that are open to it
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    project: Option<String>,
    /// Make it in this availability zone
    #[arg(long, alias = "availability-zone", value_name = "NAME")]
    zone: Option<String>,
    /// Instead, empty as many hosts as possible
    #[arg(long, conflicts_with_all = ["flavor", "memory", "vcpus", "disk", "spec", "count", "project", "zone"])]
    empty: bool,
    /// Propose no more moves than this [default: no limit]
    #[arg(long, value_name = "N")]
    max_moves: Option<usize>,
    /// How long to search for a better plan, or for the proof that there is none
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = client::seconds)]
    search_time: Duration,
    /// Plan offline, on the hosts' reports or the output of `hosts --json`; - for standard input
    #[arg(long, value_name = "FILE")]
    hosts: Option<PathBuf>,
    /// Carry the plan out
    #[arg(long, conflicts_with = "hosts")]
    apply: bool,
    #[command(flatten)]
    mover: Mover,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: &Args, registry: &Registry) -> Result<(), ExitReason> {
    let settings = args.ask.or_outcome(args.ask.broker.load())?;
    let call =
        || request::call_for_one(&args.flavor, args.project.as_deref(), args.zone.as_deref(), &settings);
    let request = if args.empty { None } else { Some(request::to_request(&call()?)?) };
    let count = args.count as usize;
    let aim = request.as_ref().map_or(Aim::Empty, |request| Aim::Room { request, count });

    let mut planner = match &args.hosts {
        Some(path) => from_file(path, &settings, registry)?,
        None => {
            let copy = args.ask.connect_with(&settings, async |client| client.copy_zone(registry).await);
            let (ledger, policy) = args.ask.or_outcome(copy)?;
            Sandbox::rehearsal(ledger, policy)
        }
    };
    request.iter().try_for_each(|request| request::check(&planner, request))?;
    let deadline = Instant::now() + args.search_time;
    let budget = Timed(|| deadline.saturating_duration_since(Instant::now()));
    let proposal =
        planner.rebalance(aim, args.max_moves.unwrap_or(usize::MAX), &budget).map_err(ExitReason::RefusedFor);
    let proposal = args.ask.or_outcome(proposal)?;

    let out = &mut anstream::stdout();
    let printed = match args.ask.json {
        true => print::json(out, aim, &proposal),
        false => print::text(out, aim, &proposal, args.max_moves),
    };
    printed.map_err(ExitReason::Output)?;
    if request.is_some() && proposal.after < count {
        let nothing = if args.apply { ", so nothing was moved" } else { "" };
        return Err(ExitReason::RefusedFor(format!(
            "no plan was found that makes room for {count}{nothing}"
        )));
    }
    if proposal.moves.is_empty() {
        return Ok(());
    }
    if args.apply {
        args.ask.connect_with(&settings, async |client| args.carry_out(client, &proposal).await)?;
    }
    match (args.ask.json, args.apply) {
        (true, _) => Ok(()),
        (false, true) => writeln!(out, "The plan is carried out."),
        (false, false) => writeln!(out, "Nothing has moved: that takes --apply."),
    }
    .map_err(ExitReason::Output)
}

fn from_file(path: &Path, settings: &Settings, registry: &Registry) -> Result<Sandbox, ExitReason> {
    let mut planner = Sandbox::rehearsal(Ledger::default(), settings.build_policy(registry)?);
    planner.ledger_mut().apply(&Op::Rules(Box::new(settings.rules.clone())));
    let hosts = Input::read(path).map_err(ExitReason::BadInput)?;
    plan::load_hosts(&mut planner, &mut ReportReader::default(), &hosts).map_err(ExitReason::BadInput)?;
    if planner.ledger().hosts().is_empty() {
        return Err(ExitReason::BadInput(anyhow!("{}: there is no host in it", hosts.name())));
    }
    Ok(planner)
}

impl Args {
    async fn carry_out(&self, client: ZoneClient<'_>, proposal: &Proposal) -> Result<(), ExitReason> {
        let moves: Vec<Move> = proposal.moves.iter().map(Move::from).collect();
        let bar = progress::bar("moving", moves.len());
        let (mut done, mut problems, mut worst) = (0, String::new(), MoveProblem::default());
        let report = |step: &Move, outcome: MoveOutcome| {
            bar.inc(1);
            match outcome.problem() {
                None => done += 1,
                Some((problem, reason)) => {
                    worst = worst.max(problem);
                    problems += &format!("\n  {}: {}", Plain(&step.instance), Plain(reason));
                }
            }
            // A reader that has gone must not end the plan halfway, as if in success.
            let _ = bar.suspend(|| step.print(&outcome, self.ask.json));
        };
        self.mover.follow_plan(client, &moves, report).await;
        if done == moves.len() {
            return Ok(());
        }
        let problem = format!(
            "stopped after {done} of {}; run it again for a new plan{problems}",
            counted(moves.len(), "move")
        );
        Err(worst.exit_reason(problem))
    }
}
