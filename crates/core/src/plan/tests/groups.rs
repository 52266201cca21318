//! Server groups, within a request, across requests and between racing planners.

use super::*;
use crate::model::ErrorClass;

fn members(prefix: &str, count: usize, group: Value) -> Request {
    let ids: Vec<String> = (0..count).map(|at| format!("{prefix}{at}")).collect();
    small(&json!({"request_spec": {"instance_uuids": ids}, "filter_properties": group}))
}

fn group(policy: &str) -> Value {
    json!({"instance_group": {"uuid": "g", "policy": policy}})
}

fn by_id() -> Value {
    json!({"scheduler_hints": {"group": "g"}})
}

/// The first host is the better.
fn two_hosts(settings: Value) -> Sandbox {
    fleet(settings, &[json!({}), json!({"memory_mb_used": 2048})])
}

fn place(planner: &mut Sandbox, request: &Request) -> Vec<String> {
    let (hosts, plan) = (planner.hosts_for(request), planner.plan(request, Purpose::Build, None));
    assert_eq!(planner.commit(request, &plan), Verdict::Held);
    hosts
}

#[test]
fn a_requests_members_see_one_another() {
    let two_each =
        patched(group("anti-affinity"), &json!({"instance_group": {"rules": {"max_server_per_host": 2}}}));
    let cases = [
        (group("anti-affinity"), 2, &["h1", "h2"][..]),
        (group("anti-affinity"), 3, &[]),
        (two_each, 4, &["h1", "h2", "h1", "h2"]),
        (group("affinity"), 4, &["h1"; 4]),
        (group("affinity"), 9, &[]),
        (group("soft-affinity"), 3, &["h1"; 3]),
        (group("soft-anti-affinity"), 3, &["h1", "h2", "h1"]),
    ];
    for (group, count, expected) in cases {
        let mut hosts = two_hosts(json!({"filter_scheduler": {"io_ops_weight_multiplier": 0}}))
            .hosts_for(&members("vm", count, group.clone()));
        let mut expected = expected.to_vec();
        hosts.sort();
        expected.sort();
        assert_eq!(hosts, expected, "{group}");
    }
}

#[test]
fn members_that_a_request_lists_count_wherever_they_came_from() {
    let mut planner = fleet(json!({}), &[json!({"instances": ["old"]}), json!({"memory_mb_used": 2048})]);
    let listing = patched(group("anti-affinity"), &json!({"instance_group": {"members": ["old"]}}));
    assert_eq!(planner.hosts_for(&members("vm", 1, listing)), ["h2"]);
}

#[test]
fn a_request_that_names_only_the_group_is_held_to_its_policy() {
    let mut planner = two_hosts(json!({}));
    assert_eq!(place(&mut planner, &members("a", 1, group("anti-affinity"))), ["h1"]);
    assert_eq!(place(&mut planner, &members("b", 1, by_id())), ["h2"]);
    assert!(planner.hosts_for(&members("c", 1, by_id())).is_empty());
}

#[test]
fn a_plan_made_before_the_group_was_defined_loses() {
    let mut planner = two_hosts(json!({}));
    let early = members("b", 1, by_id());
    let plan = planner.plan(&early, Purpose::Build, None);
    place(&mut planner, &members("a", 1, group("anti-affinity")));
    assert_eq!(planner.commit(&early, &plan), Verdict::Lost);
}

#[test]
fn a_group_that_nothing_defines_has_the_default_policy_or_none() {
    let strict = json!({"DEFAULT": {"default_group_policy": "anti-affinity"}});
    for (settings, placed) in [(json!({}), 3), (strict, 0)] {
        assert_eq!(two_hosts(settings).hosts_for(&members("vm", 3, by_id())).len(), placed);
    }
}

#[test]
fn a_group_whose_rule_is_not_enabled_is_refused_by_name() {
    let mut planner = two_hosts(enabling(&[]));
    let reason = planner.shortfall(&members("vm", 1, group("affinity"))).reason;
    assert_eq!(reason, "its server group needs ServerGroupAffinityFilter, which is not enabled");
}

#[test]
fn a_stale_plan_cannot_land_beside_an_instance_that_it_would_avoid() {
    let mut planner = two_hosts(enabling(&["DifferentHostFilter"]));
    let shy = members("b", 1, json!({"scheduler_hints": {"different_host": "a0"}}));
    let plan = planner.plan(&shy, Purpose::Build, None);
    place(&mut planner, &members("a", 1, json!({})));
    assert_eq!(planner.commit(&shy, &plan), Verdict::Lost);
}

#[test]
fn what_a_request_says_of_a_group_outlasts_it_unless_it_is_refused() {
    for (count, expected) in [(1, &[][..]), (5, &["h2"])] {
        let mut planner = fleet(json!({}), &[json!({"instances": ["old"]}), json!({"memory_mb_used": 2048})]);
        let listing = patched(group("anti-affinity"), &json!({"instance_group": {"members": ["old"]}}));
        place(&mut planner, &members("a", count, listing));
        planner.hear("h1", &json!({"memory_mb": 8192, "instances": [{"uuid": "old", "memory_mb": 1}]}));
        let later = members("b", 1, by_id());
        assert_eq!(planner.hosts_for(&later), expected);
        let is_known = (
            planner.ledger.group_policy(&later.group.as_ref().unwrap().key()).is_some(),
            planner.view().has_group_of(&later),
        );
        assert_eq!(is_known, (count == 1, count == 1));
    }
}

#[test]
fn in_a_batch_a_request_that_is_refused_gives_no_other_its_policy() {
    let mut planner = two_hosts(json!({}));
    place(&mut planner, &members("a", 1, group("anti-affinity")));
    let (rival, plain) = (members("b", 1, group("affinity")), members("c", 1, by_id()));
    let budget = crate::solve::Timed(|| std::time::Duration::from_secs(60));
    let fast = solver(crate::policy::SolverKind::Fast);
    let mut plans = planner.plan_jointly(&[&rival, &plain], fast, &budget, &budget).plans;
    plans.sort_by_key(|&(at, _)| at);
    assert_eq!(plans[0].1.shortfall.as_ref().unwrap().class, ErrorClass::InvalidRequest);
    assert_eq!(&*planner.ledger.host(plans[1].1.picks[0].host).name, "h2");
    assert_eq!(planner.commit(&plain, &plans[1].1), Verdict::Held);
}

#[test]
fn a_record_of_an_earlier_release_still_gives_its_group_a_policy_by_a_refusal() {
    let mut planner = two_hosts(json!({}));
    let request = members("a", 3, group("anti-affinity"));
    let plan = planner.plan(&request, Purpose::Build, None);
    let decision = Decision {
        keeps_group_policy: false,
        ..planner.view().decision(RequestKey::default(), &request, &plan)
    };
    assert!(decision.placements.is_empty());
    assert_eq!(planner.ledger.apply(&Op::Decide(Box::new(decision))), Verdict::Held);
    assert!(planner.ledger.group_policy(&request.group.unwrap().key()).is_some());
}

#[test]
fn the_filter_of_2013_makes_a_hinted_group_anti_affine() {
    let mut planner = two_hosts(enabling(&["GroupAntiAffinityFilter"]));
    assert_eq!([2, 3].map(|count| planner.hosts_for(&members("vm", count, by_id())).len()), [2, 0]);
}
