//! `plan --joint`: solves each run of `run_instance` requests as one batch.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::claim;
use crate::ledger::Verdict;
use crate::model::{Request, RequestKey};
use crate::plan::{JointPlan, Plan, Purpose, Sandbox, Summary, solver};
use crate::policy::SolverKind;
use crate::solve::Timed;
use crate::wire::{self, Method, ReportReader};

/// Finding out why a batch does not fit gets a tenth of the budget, and at most this.
const LONGEST_INQUIRY: Duration = Duration::from_millis(250);

/// The plans of a batch, which are claimed already.
pub struct Batch {
    /// In the order of their requests.
    pub plans: VecDeque<Plan>,
    pub summary: Summary,
}

/// Reads the value of `--budget`.
pub fn budget(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|&seconds| seconds > 0.0 && seconds <= 86_400.0);
    seconds.map(Duration::from_secs_f64).ok_or("must be a number of seconds, above 0 and at most 86400")
}

/// Solves the builds with which `bodies` begin, the first of which is the request of this `number`.
pub fn solve<'a>(
    planner: &mut Sandbox,
    bodies: impl Iterator<Item = &'a [u8]>,
    number: u64,
    budget: Option<Duration>,
) -> Batch {
    let builds = leading_builds(planner, bodies, number);
    let requests: Vec<&Request> = builds.iter().map(|(_, request)| request).collect();

    let solving = planner.policy().solving;
    let (started, budget) = (Instant::now(), budget.unwrap_or(solving.offline_budget));
    let inquiry = (budget / 10).min(LONGEST_INQUIRY);
    let inquiry_began = std::cell::OnceCell::new();
    let JointPlan { mut plans, mut summary } = planner.plan_jointly(
        &requests,
        solver(solving.solver.unwrap_or(SolverKind::Exact)),
        &Timed(|| (budget - inquiry).saturating_sub(started.elapsed())),
        &Timed(|| inquiry.saturating_sub(inquiry_began.get_or_init(Instant::now).elapsed())),
    );
    summary.warning.iter().for_each(|warning| tracing::warn!("{warning}"));

    for (at, plan) in &mut plans {
        let (key, request) = &builds[*at];
        // A claim can teach the ledger something of a group that the later plans did not know.
        if claim(planner, *key, request, plan) != Verdict::Held {
            *plan = planner.plan(request, Purpose::Build, None);
            assert_eq!(claim(planner, *key, request, plan), Verdict::Held, "it was planned on this ledger");
            summary.is_cheapest = false;
        }
    }
    summary.placed = plans.iter().map(|(_, plan)| plan.picks.len()).sum();
    plans.sort_by_key(|&(at, _)| at);
    Batch { plans: plans.into_iter().map(|(_, plan)| plan).collect(), summary }
}

/// A report or another kind of request ends them. A line that cannot be read does not.
fn leading_builds<'a>(
    planner: &Sandbox,
    bodies: impl Iterator<Item = &'a [u8]>,
    number: u64,
) -> Vec<(RequestKey, Request)> {
    let mut builds = Vec::new();
    for (body, number) in bodies.zip(number..) {
        let Ok(mut message) = wire::read_numbered_request(body, number) else {
            match ReportReader::default().fold(body, &mut Default::default()) {
                Ok(()) => break,
                Err(_) => continue,
            }
        };
        if message.measure(body, planner.policy()).is_ok() {
            let Method::RunInstance(request) = message.method else { break };
            builds.push((message.key, request));
        }
    }
    builds
}

/// How good a batch's plan is, in one line.
pub fn account(&Summary { asked, placed, greedy, bound, is_cheapest, .. }: &Summary) -> String {
    let quality = match (placed >= bound, is_cheapest) {
        (true, true) => "proved optimal in count and cost".into(),
        (true, false) => "proved optimal in count, but not in cost".into(),
        (false, _) => format!("not proved optimal: the bound is {bound}, a gap of {}", bound - placed),
    };
    format!("placed {placed} of {asked} instances, where greedy places {greedy}; {quality}")
}
