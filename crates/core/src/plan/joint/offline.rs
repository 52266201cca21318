//! A joint plan from start to finish, for the most instances, with an account of how good it is.

use std::collections::{BTreeMap, BTreeSet};

use super::{Aim, Model, Part};
use crate::ledger::Ledger;
use crate::model::{ErrorClass, GroupKey, GroupPolicy, Name, Request};
use crate::plan::{Plan, Planner, Purpose, Sandbox};
use crate::solve::{self, Budget, Conflict, Solver};

/// Checking the solver's answer takes up to this many times as long as the greedy plan did.
const REPLAY_COST: u32 = 2;

pub struct JointPlan {
    /// In the order in which to claim them, each with its request's place in the batch.
    pub plans: Vec<(usize, Plan)>,
    pub summary: Summary,
}

/// Counts of instances, and what is known of them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Summary {
    pub asked: usize,
    pub placed: usize,
    /// What the requests get when each is planned in its turn.
    pub greedy: usize,
    /// No plan places more.
    pub bound: usize,
    /// No plan that places as many costs less.
    pub is_cheapest: bool,
    /// Why the solver that was asked for did not give the answer.
    pub warning: Option<String>,
}

impl Sandbox {
    /// Leaves everything as it was. `inquiry` is the budget for finding out why some are left out.
    /// The greedy plan is charged to `budget`, but is always finished.
    pub fn plan_jointly(
        &mut self,
        requests: &[&Request],
        solver: &'static dyn Solver,
        budget: &dyn Budget,
        inquiry: &dyn Budget,
    ) -> JointPlan {
        let ((planner, ledger), at_first) = (self.parts(), budget.left(0));
        let requests = planner.with_groups_in_common(ledger, requests);
        let requests: Vec<&Request> = requests.iter().collect();
        let greedy = planner.plan_in_turn(ledger, &requests);
        let budget = &solve::Part::keeping(budget, at_first.saturating_sub(budget.left(0)) * REPLAY_COST);
        let model = planner.model(ledger, &requests, &greedy, Aim::Most, budget);

        let asked = requests.iter().map(|request| request.instances.len()).sum();
        let mut plans: Vec<_> = greedy.into_iter().enumerate().collect();
        let mut summary = Summary { asked, greedy: placed(&plans), bound: asked, ..Summary::default() };
        let Some(model) = model else {
            let warning = Some("the budget is too short for this batch, so the greedy plan stands".into());
            return JointPlan { plans, summary: Summary { placed: summary.greedy, warning, ..summary } };
        };
        match model.task(solver).run(budget) {
            Err(failure) => summary.warning = Some(format!("{failure}, so the greedy plan stands")),
            Ok(solution) => {
                let is_fixed = |(at, _): &&(usize, Plan)| matches!(model.parts[*at], Part::Fixed(_));
                let fixed = placed(plans.iter().filter(is_fixed));
                let replay = planner.replay(ledger, &requests, &model.seats(&solution), Aim::Most);
                let count = placed(replay.plans());
                if model.is_complete {
                    summary.bound = (fixed + solution.bound as usize).max(count).max(summary.greedy);
                    summary.is_cheapest = solution.cost_proved && count == fixed + solution.placed() as usize;
                }
                summary.warning = solution.warning;
                if count >= summary.greedy {
                    plans = replay.seated.into_iter().chain(replay.rest).collect();
                }
            }
        }
        summary.placed = placed(&plans);
        summary.is_cheapest &= summary.placed == summary.bound;
        if !model.is_narrowed {
            name_conflict(&model, &mut plans, inquiry);
        }
        JointPlan { plans, summary }
    }
}

fn placed<'a>(plans: impl IntoIterator<Item = &'a (usize, Plan)>) -> usize {
    plans.into_iter().map(|(_, plan)| plan.picks.len()).sum()
}

/// Adds what makes the batch impossible to the reason of each request that had candidates.
fn name_conflict(model: &Model, plans: &mut [(usize, Plan)], budget: &dyn Budget) {
    let solved = plans.iter_mut().filter(|(at, _)| matches!(model.parts[*at], Part::Solved(_)));
    let short = solved.filter_map(|(_, plan)| plan.shortfall.as_mut());
    let mut short = short.filter(|shortfall| shortfall.class == ErrorClass::NoValidHost).peekable();
    let Some(Conflict { names, proved }) = short.peek().and_then(|_| solve::conflict(&model.problem, budget))
    else {
        return;
    };
    let verdict =
        if proved { "the batch cannot be placed whole" } else { "no way was found to place the batch whole" };
    let cause = if names.is_empty() { "too few candidates".into() } else { names.join(" and ") };
    short.for_each(|shortfall| shortfall.reason += &format!("; {verdict}, because of {cause}"));
}

impl Planner {
    /// Tells each request all that the batch says of its server group, since any may be claimed first.
    pub(in crate::plan) fn with_groups_in_common(
        &mut self,
        ledger: &Ledger,
        requests: &[&Request],
    ) -> Vec<Request> {
        let policies = self.first_policies(ledger, requests);
        let grouped = || requests.iter().filter_map(|request| Some((request, request.group.as_ref()?)));
        let mut members: BTreeMap<GroupKey, BTreeSet<&Name>> = BTreeMap::new();
        grouped().for_each(|(_, group)| members.entry(group.key()).or_default().extend(&group.members));
        // A new instance counts once it is placed. Listing each in every request would be quadratic.
        for (request, group) in grouped() {
            let listed = members.entry(group.key()).or_default();
            for id in request.instances.iter().filter(|id| !self.view(ledger).is_placed(id)) {
                listed.remove(id);
            }
        }
        // So would listing those that count already, or that will never have a host.
        let view = self.view(ledger).view;
        let coming: BTreeSet<&Name> = requests.iter().flat_map(|request| &request.instances).collect();
        for (key, listed) in &mut members {
            listed.retain(|id| coming.contains(id) || view.uncounted_homes(id, key).next().is_some());
        }
        let mut requests: Vec<Request> = requests.iter().map(|&request| request.clone()).collect();
        for group in requests.iter_mut().filter_map(|request| request.group.as_mut()) {
            let key = group.key();
            group.policy = group.policy.or_else(|| policies[&key]);
            group.members = members[&key].iter().map(|&member| member.clone()).collect();
        }
        requests
    }

    /// For each group that some request only names, the first policy that the batch states. A request that is
    /// refused anyway has no say.
    fn first_policies(
        &mut self,
        ledger: &Ledger,
        requests: &[&Request],
    ) -> BTreeMap<GroupKey, Option<GroupPolicy>> {
        let groups = requests.iter().filter_map(|request| request.group.as_ref());
        let mut policies: BTreeMap<_, _> =
            groups.filter(|group| group.policy.is_none()).map(|group| (group.key(), None)).collect();
        for request in requests {
            if let Some(group) = request.group.as_ref().filter(|group| group.policy.is_some())
                && let Some(first @ None) = policies.get_mut(&group.key())
                && !self.plan(ledger, request, Purpose::Build, None).picks.is_empty()
            {
                *first = group.policy;
            }
        }
        policies
    }
}
