//! The constraints and costs of Cisco's solver scheduler, and the eleven faults that it had.
//!
//! A result is the number of instances on each host. Greedy placement and both solvers must give it.

use super::*;
use crate::solve::{Exact, Fast, Solver, Steps};

const GB: i64 = 1024;

/// Its defaults, with these options of `[solver_scheduler]`.
fn cisco(options: Value) -> Value {
    let driver = "nova.scheduler.solver_scheduler.ConstraintSolverScheduler";
    json!({"DEFAULT": {"scheduler_driver": driver}, "solver_scheduler": options})
}

fn constrained(constraint: &str) -> Value {
    cisco(json!({"scheduler_solver_constraints": [constraint]}))
}

fn costed(costs: &[&str]) -> Value {
    cisco(json!({"scheduler_solver_costs": costs}))
}

fn by_load() -> Value {
    patched(costed(&["MetricsCost"]), &json!({"metrics": {"weight_setting": ["load=1"]}}))
}

fn room_for(counts: &[i64]) -> Vec<Value> {
    counts.iter().map(|count| json!({"memory_mb": count * GB})).collect()
}

fn load(sum: i64) -> Value {
    json!({"metrics": {"load": sum}})
}

/// So many instances of 1 GB, of the project `p`.
fn asking(count: usize, args: Value) -> Request {
    let spec = json!({"instance_type": {"memory_mb": GB}, "num_instances": count});
    Request { project_id: Some("p".into()), ..read(&patched(json!({"request_spec": spec}), &args)) }
}

fn plain(count: usize) -> Request {
    asking(count, json!({}))
}

fn counts(planner: &mut Sandbox, solver: Option<&'static dyn Solver>, request: &Request) -> Vec<usize> {
    let plan = match solver {
        None => planner.plan(request, Purpose::Build, None),
        Some(solver) => {
            let budget = || Steps::new(200_000);
            planner.plan_jointly(&[request], solver, &budget(), &budget()).plans.remove(0).1
        }
    };
    let on = |at| plan.picks.iter().filter(|pick| pick.host.index() == at).count();
    (0..planner.ledger.hosts().len()).map(on).collect()
}

#[track_caller]
fn solvers_give(settings: &Value, hosts: &[Value], request: &Request, expected: &[usize]) {
    for (name, solver) in [("fast", &Fast as &dyn Solver), ("exact", &Exact)] {
        assert_eq!(counts(&mut fleet(settings.clone(), hosts), Some(solver), request), expected, "{name}");
    }
}

#[track_caller]
fn all_give(settings: &Value, hosts: &[Value], request: &Request, expected: &[usize]) {
    assert_eq!(counts(&mut fleet(settings.clone(), hosts), None, request), expected, "greedy");
    solvers_give(settings, hosts, request, expected);
}

#[test]
fn its_defaults_spread_by_memory() {
    all_give(&cisco(json!({})), &room_for(&[4, 2]), &plain(4), &[3, 1]);
}

#[test]
fn fault_1_capacity_is_checked_whatever_the_constraints() {
    all_give(&cisco(json!({})), &room_for(&[1]), &plain(3), &[0]);
    all_give(&constrained("NoConstraint"), &room_for(&[1]), &plain(3), &[0]);
}

#[test]
fn fault_2_a_chosen_host_is_debited_before_it_reports_again() {
    let (mut planner, first) = (fleet(cisco(json!({})), &room_for(&[1])), plain(1));
    let plan = planner.plan(&first, Purpose::Build, None);
    assert_eq!(planner.commit(&first, &plan), Verdict::Held);
    let second = Request { instances: vec!["second".into()], ..first };
    assert_eq!(counts(&mut planner, Some(&Fast), &second), [0]);
}

#[test]
fn fault_3_free_memory_is_not_rounded_to_whole_instances() {
    let request = asking(1, json!({"request_spec": {"instance_type": {"memory_mb": 8192}}}));
    let hosts = [json!({"memory_mb": 8192}), json!({"memory_mb": 16383})];
    all_give(&cisco(json!({})), &hosts, &request, &[0, 1]);
}

#[test]
fn fault_4_a_host_that_is_ruled_out_does_not_set_the_scale() {
    let (settings, mut hosts) = (costed(&["RamCost", "IoOpsCost"]), room_for(&[100, 10]));
    all_give(&settings, &hosts, &plain(2), &[1, 1]);
    hosts.push(json!({"memory_mb_used": 8192, "num_io_ops": 8}));
    all_give(&settings, &hosts, &plain(2), &[1, 1, 0]);
}

#[test]
fn fault_5_the_multiplier_of_a_soft_hint_also_scales_the_requests_own_instances() {
    let request = asking(2, hints(json!({"soft_different_host": ""})));
    for (multiplier, expected) in [(0.001, [2, 0]), (1000.0, [1, 1])] {
        let options = json!({
            "scheduler_solver_costs": ["RamCost", "AntiAffinityCost"],
            "anti_affinity_cost_multiplier": multiplier,
        });
        all_give(&cisco(options.clone()), &room_for(&[100, 10]), &request, &expected);
        all_give(&cisco(options), &room_for(&[100, 10]), &plain(2), &[2, 0]);
    }
}

#[test]
fn fault_6_a_metric_of_zero_counts_towards_the_lowest() {
    let hosts = [json!({}), load(10), load(0)];
    all_give(&by_load(), &hosts, &plain(1), &[0, 1, 0]);
    assert_eq!(fleet(by_load(), &hosts).ranking(&plain(1)), [("h2", 1.0), ("h3", 0.0), ("h1", -1.0)]);
}

#[test]
fn fault_7_a_cost_that_does_not_grow_with_the_count_still_decides() {
    all_give(&by_load(), &[load(1), load(9)], &plain(2), &[0, 2]);
}

#[test]
fn fault_8_a_rack_of_full_hosts_is_not_chosen_for_a_tenant() {
    let settings = patched(constrained("TenantRackConstraint"), &racks(&[&["h1", "h2", "h3"], &["h4"]]));
    all_give(&settings, &room_for(&[0, 0, 0, 1]), &plain(1), &[0, 0, 0, 1]);
    // Greedy would begin on the roomiest host, whose rack is too small.
    solvers_give(&settings, &room_for(&[2, 2, 0, 3]), &plain(4), &[2, 2, 0, 0]);
}

#[test]
fn fault_9_packing_touches_few_hosts() {
    let settings = cisco(json!({"ram_cost_multiplier": -1.0}));
    solvers_give(&settings, &room_for(&[1, 1, 1, 3]), &plain(3), &[0, 0, 0, 3]);
}

#[test]
fn fault_10_a_host_that_reports_no_vcpus_has_none() {
    let request = asking(5, json!({"request_spec": {"instance_type": {"vcpus": 1}}}));
    all_give(&constrained("VcpuConstraint"), &[json!({"vcpus": 0})], &request, &[0]);
}

#[test]
fn fault_11_rack_rules_see_the_hosts_that_a_request_ignores() {
    let settings = patched(constrained("DifferentRackConstraint"), &racks(&[&["h1", "h2"]]));
    let hosts = [json!({}), json!({"instances": [{"uuid": "x"}]})];
    let request =
        Request { ignore_hosts: vec!["h2".into()], ..asking(1, hints(json!({"different_rack": "x"}))) };
    all_give(&settings, &hosts, &request, &[0, 0]);
}

#[test]
fn an_exact_constraint_gives_a_host_one_instance_that_fills_it() {
    let size = json!({"request_spec": {"instance_type": {"vcpus": 2, "root_gb": 10}}});
    let cases = [
        ("ExactRamConstraint", json!({"memory_mb_used": 7 * GB, "ram_allocation_ratio": 4.0})),
        ("ExactVcpuConstraint", json!({"vcpus_used": 6, "cpu_allocation_ratio": 4.0})),
        ("ExactDiskConstraint", json!({"local_gb_used": 90, "disk_allocation_ratio": 4.0})),
    ];
    for (constraint, host) in cases {
        let (settings, hosts) = (constrained(constraint), [json!({}), host.clone(), host]);
        all_give(&settings, &hosts, &Request { min_count: 1, ..asking(3, size.clone()) }, &[0, 1, 1]);
    }
    all_give(&constrained("ExactVcpuConstraint"), &[json!({})], &plain(2), &[2]);
}

#[test]
fn soft_hints_and_the_tenants_rack_outweigh_a_little_memory() {
    let guest =
        json!({"memory_mb": 7 * GB, "instances": [{"uuid": "x", "project_id": "p", "memory_mb": GB}]});
    let hosts = [json!({}), guest, json!({"memory_mb": 7 * GB})];
    let with = |cost| patched(costed(&["RamCost", cost]), &racks(&[&["h1"], &["h2", "h3"]]));
    all_give(&with("AffinityCost"), &hosts, &asking(2, hints(json!({"soft_same_host": "x"}))), &[0, 2, 0]);
    all_give(&with("TenantRackAffinityCost"), &hosts, &plain(1), &[0, 0, 1]);
    let hosts = [json!({"instances": [{"uuid": "x"}]}), json!({"memory_mb": 7 * GB})];
    all_give(
        &with("AntiAffinityCost"),
        &hosts,
        &asking(1, hints(json!({"soft_different_host": "x"}))),
        &[0, 1],
    );
}

#[test]
fn costs_tell_overcommitted_hosts_apart() {
    let host = |used| json!({"vcpus_used": used, "cpu_allocation_ratio": 16.0});
    let ranking = [("h2", -0.25), ("h1", -1.0)];
    assert_eq!(fleet(costed(&["VcpuCost"]), &[host(24), host(12)]).ranking(&plain(1)), ranking);
}

#[test]
fn an_unknown_constraint_cost_or_solver_fails_at_the_start() {
    let cases = [
        ("scheduler_solver_constraints", json!(["SameRakConstraint"]), "SameRackConstraint"),
        ("scheduler_solver_costs", json!(["VcpusCost"]), "VcpuCost"),
        ("scheduler_host_solver", json!("solvers.pulp_solver.PlupSolver"), "PulpSolver"),
    ];
    for (option, value, nearest) in cases {
        let settings = serde_json::from_value(cisco(json!({option: value}))).unwrap();
        let bad = Policy::new(&settings, &Registry::default()).err().unwrap();
        assert!(bad.key.ends_with(option) && bad.problem.ends_with(nearest), "{bad}");
    }
}
