//! Batches that are planned together.

use std::collections::BTreeMap;

use super::*;
use crate::solve::{Assignment, Budget, Failure, Fast, Problem, Solution, Solver, Steps};

/// Hosts with so many GB of memory, and 8 vCPUs that are not overcommitted.
fn hosts_gb(settings: Value, sizes_gb: &[i64]) -> Sandbox {
    let host =
        |gb: &i64| json!({"memory_mb": gb * 1024, "cpu_allocation_ratio": 1.0, "ram_allocation_ratio": 1.0});
    fleet(settings, &sizes_gb.iter().map(host).collect::<Vec<_>>())
}

fn build(ids: &str, gb: i64, args: Value) -> Request {
    let ids: Vec<_> = ids.split(' ').collect();
    read(&patched(
        json!({"request_spec": {"instance_type": {"memory_mb": gb * 1024}, "instance_uuids": ids}}),
        &args,
    ))
}

fn plain(ids: &str, gb: i64) -> Request {
    build(ids, gb, json!({}))
}

fn singles(sizes_gb: &[i64]) -> Vec<Request> {
    sizes_gb.iter().enumerate().map(|(at, &gb)| plain(&format!("i{at}"), gb)).collect()
}

fn group(policy: &str) -> Value {
    json!({"filter_properties": {"instance_group": {"uuid": "g", "policy": policy}}})
}

fn by_ram(multiplier: f64) -> Value {
    json!({"filter_scheduler": {"weight_classes": ["RAMWeigher"], "ram_weight_multiplier": multiplier}})
}

fn with_filters(filters: &[&str]) -> Value {
    patched(by_ram(1.0), &enabling(filters))
}

struct Outcome {
    hosts: BTreeMap<String, String>,
    reasons: Vec<String>,
    summary: Summary,
}

impl Sandbox {
    fn solve(&mut self, requests: &[Request]) -> Outcome {
        self.solve_with(&Fast, requests)
    }

    /// Plans a batch, and has the ledger judge every plan.
    fn solve_with(&mut self, solver: &'static dyn Solver, requests: &[Request]) -> Outcome {
        let (batch, budget) = (requests.iter().collect::<Vec<_>>(), || Steps::new(200_000));
        let JointPlan { plans, summary } = self.plan_jointly(&batch, solver, &budget(), &budget());
        assert!(!self.planner.is_holding() && plans.len() == requests.len());
        let mut outcome = Outcome { hosts: BTreeMap::new(), reasons: Vec::new(), summary };
        for (at, plan) in plans {
            let decision = self.view().decision(RequestKey::of(&at.to_le_bytes()), &requests[at], &plan);
            assert_eq!(self.ledger.apply(&Op::Decide(Box::new(decision))), Verdict::Held);
            let named =
                |pick: &Pick| (pick.instance.to_string(), self.ledger.host(pick.host).name.to_string());
            outcome.hosts.extend(plan.picks.iter().map(named));
            outcome.reasons.extend(plan.shortfall.map(|shortfall| shortfall.reason));
        }
        outcome
    }
}

impl Outcome {
    /// By greedy, jointly, and at most.
    fn counts(&self) -> (usize, usize, usize) {
        (self.summary.greedy, self.summary.placed, self.summary.bound)
    }
}

#[test]
fn mixed_batches_that_greedy_loses_are_placed_whole() {
    let cores = |id, gb, vcpus| build(id, gb, json!({"request_spec": {"instance_type": {"vcpus": vcpus}}}));
    let apart = |id, gb| build(id, gb, group("anti-affinity"));
    let cases = [
        ([8, 6], singles(&[3, 5, 6])),
        ([12, 12], singles(&[5, 3, 3, 5, 4, 4])),
        ([16, 12], vec![cores("a", 4, 2), cores("b", 2, 2), cores("c", 8, 6), cores("d", 12, 6)]),
        ([8, 8], vec![plain("a", 2), plain("b", 6), apart("c", 2), apart("d", 6)]),
    ];
    for (sizes_gb, requests) in cases {
        let all = requests.len();
        assert_eq!(
            hosts_gb(by_ram(1.0), &sizes_gb).solve(&requests).counts(),
            (all - 1, all, all),
            "{sizes_gb:?}"
        );
    }
}

#[test]
fn spreading_still_spreads() {
    let outcome = hosts_gb(by_ram(1.0), &[8, 8]).solve(&[plain("a b", 1)]);
    assert_ne!(outcome.hosts["a"], outcome.hosts["b"]);
}

#[test]
fn a_request_is_all_or_none_unless_min_count_allows_fewer() {
    for (min_count, expected) in [(5, 1), (3, 4)] {
        let requests = [plain("large", 4), Request { min_count, ..plain("a b c d e", 1) }];
        assert_eq!(hosts_gb(json!({}), &[4]).solve(&requests).hosts.len(), expected);
    }
}

#[test]
fn a_refusal_names_what_makes_the_batch_impossible() {
    let requests = ["a", "b", "c"].map(|id| build(id, 1, group("anti-affinity")));
    let outcome = hosts_gb(json!({}), &[8, 8]).solve(&requests);
    let ending = "; the batch cannot be placed whole, because of ServerGroupAntiAffinityFilter for group g";
    assert!(matches!(&outcome.reasons[..], [reason] if reason.ends_with(ending)), "{:?}", outcome.reasons);
    assert_eq!(outcome.counts(), (2, 2, 2));
}

#[test]
fn an_affinity_group_starts_where_all_of_it_fits() {
    let requests = ["a", "b"].map(|id| build(id, 3, group("affinity")));
    assert_eq!(hosts_gb(by_ram(-1.0), &[4, 6]).solve(&requests).counts(), (1, 2, 2));
}

#[test]
fn hints_may_name_instances_of_the_batch() {
    let settings = || patched(with_filters(&["SameHostFilter", "DifferentHostFilter"]), &by_ram(-1.0));
    let (first, beside) = (plain("a", 3), build("b", 3, hints(json!({"same_host": "a"}))));
    for requests in [[first.clone(), beside.clone()], [beside, first]] {
        assert_eq!(hosts_gb(settings(), &[4, 6]).solve(&requests).counts(), (1, 2, 2));
    }
    let requests = [plain("a", 1), build("b", 3, hints(json!({"different_host": "a"})))];
    let settings = with_filters(&["DifferentHostFilter"]);
    assert_eq!(hosts_gb(settings, &[8, 1]).solve(&requests).counts(), (1, 2, 2));
}

#[test]
fn limits_on_a_hosts_instances_are_shared_by_all_sizes() {
    let limit = json!({"filter_scheduler": {"max_instances_per_host": 1}});
    let settings = patched(with_filters(&["NumInstancesFilter"]), &limit);
    assert_eq!(hosts_gb(settings, &[16, 2]).solve(&singles(&[1, 4, 4])).counts(), (1, 2, 2));
}

#[test]
fn a_quota_holds_and_the_bound_claims_nothing_of_it() {
    let requests: Vec<_> = singles(&[3, 5, 6, 1])
        .into_iter()
        .map(|one| Request { project_id: Some("p".into()), ..one })
        .collect();
    let settings = patched(by_ram(1.0), &json!({"quota": {"instances": 3}}));
    assert_eq!(hosts_gb(settings, &[8, 7]).solve(&requests).counts(), (3, 3, 4));
}

#[test]
fn an_instance_that_is_asked_for_twice_gets_one_host() {
    let outcome =
        hosts_gb(by_ram(1.0), &[8, 6]).solve(&[plain("a", 3), plain("a", 3), plain("b", 5), plain("c", 6)]);
    assert_eq!((outcome.hosts.len(), outcome.reasons.len()), (3, 0));
}

#[test]
fn a_solver_that_fails_or_overbooks_leaves_the_greedy_count() {
    struct Broken(bool);
    impl Solver for Broken {
        fn solve(&self, problem: &Problem, _: &Assignment, _: &dyn Budget) -> Result<Solution, Failure> {
            let assignment = Assignment { hosts: vec![vec![0]; problem.requests.len()] };
            let overbooked = Solution { assignment, cost: 0.0, bound: 3, cost_proved: true, warning: None };
            if self.0 { Err(Failure::Malformed("a size")) } else { Ok(overbooked) }
        }
    }
    for solver in [&Broken(true), &Broken(false)] {
        let outcome = hosts_gb(by_ram(1.0), &[8, 4]).solve_with(solver, &singles(&[6, 4, 6]));
        assert_eq!((outcome.counts(), outcome.summary.is_cheapest), ((2, 2, 3), false));
        assert_eq!(outcome.summary.warning.is_some(), solver.0);
    }
}

#[test]
fn random_batches_hold_in_the_ledger_and_are_between_greedy_and_the_bound() {
    let mut gained = 0;
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sizes_gb: Vec<_> = (0..rng.usize(2..5)).map(|_| rng.i64(4..12)).collect();
        let request = |at| {
            let ids: Vec<_> = (0..rng.usize(1..4)).map(|index| format!("i{at}-{index}")).collect();
            let args = match rng.u8(..5) {
                0 => group(["anti-affinity", "affinity"][seed as usize % 2]),
                1 => hints(
                    json!({["same_host", "different_host"][rng.usize(..2)]: format!("i{}-0", rng.usize(..6))}),
                ),
                _ => json!({}),
            };
            Request { min_count: rng.usize(1..=ids.len()), ..build(&ids.join(" "), rng.i64(1..6), args) }
        };
        let requests: Vec<_> = (0..6).map(request).collect();
        let filters =
            ["SameHostFilter", "DifferentHostFilter", "GroupAffinityFilter", "GroupAntiAffinityFilter"];
        let outcome = hosts_gb(with_filters(&filters), &sizes_gb).solve(&requests);
        let (greedy, placed, bound) = outcome.counts();
        assert!(greedy <= placed && placed <= bound && placed == outcome.hosts.len(), "seed {seed}");
        gained += placed - greedy;
    }
    assert!(gained > 0);
}

#[test]
fn a_batch_of_many_sizes_is_cut_to_its_budget_and_does_no_worse_than_greedy() {
    struct Measuring;
    impl Solver for Measuring {
        fn solve(
            &self,
            problem: &Problem,
            start: &Assignment,
            budget: &dyn Budget,
        ) -> Result<Solution, Failure> {
            let pairs = problem.kinds.len() * problem.rooms.len();
            assert!((2_000..=10_000).contains(&pairs), "{pairs} pairs, where the budget pays for 5,000");
            Fast.solve(problem, start, budget)
        }
    }
    let request = |at: usize| {
        let flavor = json!({"memory_mb": 8000 - 11 * at});
        read(&json!({"request_spec": {"instance_type": flavor, "instance_uuids": [format!("i{at}")]}}))
    };
    let requests: Vec<_> = (0..600).map(request).collect();
    let (greedy, placed, bound) = hosts_gb(by_ram(1.0), &[8; 200]).solve_with(&Measuring, &requests).counts();
    assert!(placed > greedy && bound == 600, "{placed} placed, {greedy} by greedy, and at most {bound}");
}

#[test]
fn the_greedy_plan_stands_if_the_budget_ends_before_the_problem_is_stated() {
    let requests = singles(&[3, 5, 6]);
    for steps in [0, 30] {
        let (mut planner, budget) = (hosts_gb(by_ram(1.0), &[8, 6]), Steps::new(steps));
        let JointPlan { plans, summary } =
            planner.plan_jointly(&Vec::from_iter(&requests), &Fast, &budget, &budget);
        assert!(!planner.planner.is_holding() && summary.warning.is_some());
        assert_eq!((plans.len(), summary.greedy, summary.placed, summary.bound), (3, 2, 2, 3));
    }
}

#[test]
fn a_batch_repeats_only_those_members_of_a_group_that_would_not_count_otherwise() {
    let mut sandbox = hosts_gb(with_filters(&["ServerGroupAntiAffinityFilter"]), &[8; 4]);
    sandbox.solve(&[build("known", 1, group("anti-affinity")), plain("stranger", 1)]);
    let mut listing = group("anti-affinity");
    listing["filter_properties"]["instance_group"]["members"] =
        json!(["known", "stranger", "nowhere", "coming"]);
    let batch = [&build("a", 1, listing), &build("b", 1, group("anti-affinity")), &plain("coming", 1)];
    let (planner, ledger) = sandbox.parts();
    let told = planner.with_groups_in_common(ledger, &batch);
    assert_eq!(told[1].group.as_ref().unwrap().members, ["coming".into(), "stranger".into()]);
}
