//! `zonecast plan`: the worker's planner and ledger, on files instead of a broker.

mod joint;
mod output;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;

use super::input::Input;
use super::{ConfigArgs, ExitReason, render};
use crate::ledger::{Cause, Ledger, Op, Restorer, Verdict};
use crate::model::{ApiError, Request, RequestKey, plain_id};
use crate::plan::{Plan, Purpose, Sandbox};
use crate::policy::Registry;
use crate::wire::{self, Method, ReportReader};
use output::Printer;

const EXAMPLES: &str = "\
Examples:
  zonecast plan --hosts hosts.jsonl request.json
  zonecast plan --hosts hosts.jsonl request.json --host kvm-07
  zonecast plan --config zonecast.toml --hosts hosts.jsonl requests.jsonl --json
  zonecast plan --hosts hosts.jsonl requests.jsonl --joint --budget 1";

/// Plan requests offline, against hosts in a file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The hosts' update_service_capabilities messages, one a line, or the output of `hosts --json`
    #[arg(long, value_name = "FILE")]
    hosts: PathBuf,
    /// One message, or one a line, taken in turn; reports may come between them; - for standard input
    requests: PathBuf,
    /// Print one line of JSON for each request
    #[arg(long)]
    json: bool,
    /// Also rank every host that could take each request's first instance
    #[arg(long)]
    candidates: bool,
    /// Explain every request, and not only a sole or refused one; with --json, none is otherwise
    #[arg(long)]
    explain: bool,
    /// Explain, and say why this host was not chosen
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Solve the builds together, to place the most instances; any other message ends a batch
    #[arg(long, conflicts_with_all = ["candidates", "explain", "host"])]
    joint: bool,
    /// How long each batch may take [default: pulp_solver_timeout_seconds, which is 20]
    #[arg(long, value_name = "SECONDS", requires = "joint", value_parser = joint::budget)]
    budget: Option<Duration>,
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn run(args: Args, registry: &Registry) -> Result<(), ExitReason> {
    let settings = args.config.load()?;
    let mut planner = Sandbox::new(Ledger::default(), settings.build_policy(registry)?, fastrand::u64(..));
    planner.ledger_mut().apply(&Op::Rules(Box::new(settings.rules)));
    let requests = Input::read(&args.requests).map_err(ExitReason::BadInput)?;
    let mut reader = ReportReader::default();
    load_hosts(&mut planner, &mut reader, &Input::read(&args.hosts).map_err(ExitReason::BadInput)?)
        .map_err(ExitReason::BadInput)?;

    // Looking for colours to strip would slow JSON down.
    let out: Box<dyn Write> =
        if args.json { Box::new(io::stdout().lock()) } else { Box::new(anstream::stdout().lock()) };
    let mut printer = Printer { out: BufWriter::with_capacity(1 << 16, out), json: args.json };
    let ended = plan_all(&mut planner, &mut reader, &requests, &args, &mut printer);
    printer.out.flush().map_err(ExitReason::Output)?;
    // Freeing a large ledger piece by piece would take longer than planning did.
    std::mem::forget(planner);
    ended
}

pub(super) fn load_hosts(
    planner: &mut Sandbox,
    reader: &mut ReportReader,
    hosts: &Input,
) -> anyhow::Result<()> {
    let (ledger, mut restorer) = (planner.ledger_mut(), Restorer::default());
    for message in hosts.messages() {
        let loaded = match wire::fleet::read_host_snapshot(message) {
            Some(Ok(host_snapshot)) => restorer.restore(host_snapshot, ledger),
            Some(Err(fault)) => Err(fault.to_string()),
            None => reader.fold(message, ledger).map_err(|bad| bad.to_string()),
        };
        loaded.map_err(|problem| anyhow!("{}: {problem}", hosts.locate(message)))?;
    }
    planner.warm_up();
    Ok(())
}

fn plan_all(
    planner: &mut Sandbox,
    reader: &mut ReportReader,
    requests: &Input,
    args: &Args,
    printer: &mut Printer<impl Write>,
) -> Result<(), ExitReason> {
    let (mut count, mut unreadable, mut any_refused) = (0, Vec::new(), false);
    let is_sole = requests.messages().nth(1).is_none();
    let explains_all = args.explain || args.host.is_some() || (is_sole && !args.json);
    let report_methods =
        ["update_service_capabilities", wire::HEARTBEAT_METHOD].map(memchr::memmem::Finder::new);
    let bodies: Vec<&[u8]> = requests.messages().collect();
    let mut batch = None;
    for (at, &body) in bodies.iter().enumerate() {
        let as_report = report_methods
            .iter()
            .find_map(|method| method.find(body))
            .map(|_| reader.fold(body, planner.ledger_mut()));
        if let Some(Ok(())) = as_report {
            continue;
        }
        count += 1;
        let mut message = match wire::read_numbered_request(body, count) {
            Ok(message) => message,
            Err(problem) => {
                printer.unreadable(&problem.failure).map_err(ExitReason::Output)?;
                unreadable.push((
                    body,
                    as_report.and_then(Result::err).map_or(problem.cause, |bad| bad.to_string()),
                ));
                continue;
            }
        };
        if let Err(failure) = message.measure(body, planner.policy()) {
            printer.unreadable(&failure).map_err(ExitReason::Output)?;
            unreadable.push((body, failure.reason.as_str().into()));
            continue;
        }
        let (request, purpose) = match &message.method {
            Method::RunInstance(request) if args.joint => {
                let solve = || joint::solve(planner, bodies[at..].iter().copied(), count, args.budget);
                let plan = batch.get_or_insert_with(solve).plans.pop_front().expect("each build has a plan");
                any_refused |= plan.picks.len() < request.min_count;
                printer.plan(planner.ledger(), request, &plan, None, None).map_err(ExitReason::Output)?;
                if let Some(ended) = batch.take_if(|batch| batch.plans.is_empty()) {
                    printer.account(&joint::account(&ended.summary)).map_err(ExitReason::Output)?;
                }
                continue;
            }
            Method::RunInstance(request) => (request, Purpose::Build),
            Method::SelectHosts(request) => (request, Purpose::Advice),
            Method::Move(request) => (request, Purpose::Move),
            Method::Route { request, .. } => (request, Purpose::Route),
            Method::End(Cause::Release { instance, host, .. }) => {
                let was_held = planner.ledger_mut().release(instance, host.as_deref());
                printer.released(plain_id(instance), was_held).map_err(ExitReason::Output)?;
                continue;
            }
            _ => {
                let failure = ApiError::invalid("method: only a worker can answer it");
                printer.unreadable(&failure).map_err(ExitReason::Output)?;
                unreadable.push((body, failure.reason.as_str().into()));
                continue;
            }
        };
        // A move or a routed call has checks of its own, which a ranking or a funnel would leave out.
        let is_explicable = matches!(purpose, Purpose::Build | Purpose::Advice);
        let candidates = (args.candidates && is_explicable).then(|| planner.view().candidates(request));
        let unexplained = (!explains_all || !is_explicable).then(|| planner.plan_as_worker(request, purpose));
        let (plan, explanation) =
            match unexplained.filter(|plan| args.json || !is_explicable || plan.shortfall.is_none()) {
                Some(plan) => (plan, None),
                None => {
                    let (plan, explanation) = planner.explain(request, purpose, args.host.as_deref());
                    render::check_host(&explanation)?;
                    (plan, Some(explanation))
                }
            };
        any_refused |= plan.picks.len() < request.min_count;
        printer
            .plan(planner.ledger(), request, &plan, candidates.as_deref(), explanation.as_ref())
            .map_err(ExitReason::Output)?;
        if purpose != Purpose::Advice {
            let verdict = claim(planner, message.key, request, &plan);
            assert_eq!(verdict, Verdict::Held, "the planner and the ledger share one fit check");
        }
    }
    match unreadable.as_slice() {
        [] if count == 0 => {
            tracing::warn!("{}: there is no request in it", requests.name());
            Ok(())
        }
        [] if any_refused => Err(ExitReason::Refused),
        [] => Ok(()),
        [(body, cause)] => Err(ExitReason::BadInput(anyhow!("{}: {cause}", requests.locate(body)))),
        [(body, cause), rest @ ..] => {
            let (place, more) = (requests.locate(body), rest.len());
            Err(ExitReason::BadInput(anyhow!("{place}: {cause} (and {more} more that cannot be read)")))
        }
    }
}

fn claim(planner: &mut Sandbox, key: RequestKey, request: &Request, plan: &Plan) -> Verdict {
    if plan.picks.is_empty() {
        return Verdict::Held;
    }
    let decision = planner.view().decision(key, request, plan);
    planner.ledger_mut().apply(&Op::Decide(Box::new(decision)))
}
