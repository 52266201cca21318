//! Per-project quotas, in the planner and in the fold.

use super::*;
use crate::ledger::Usage;
use crate::model::{ErrorClass, Journey};

const OVER: ErrorClass = ErrorClass::InstanceLimitExceeded;

/// Two roomy hosts, of which the first has these guests.
fn limited(quota: Value, guests: Value) -> Sandbox {
    let roomy = json!({"memory_mb": 1 << 20, "vcpus": 256});
    fleet(json!({"quota": quota}), &[patched(roomy.clone(), &json!({"instances": guests})), roomy])
}

fn guest(id: &str, vcpus: i64, memory_mb: i64) -> Value {
    json!({"uuid": id, "project_id": "p", "vcpus": vcpus, "memory_mb": memory_mb})
}

/// A request of project `p` for instances of 2 cores and 4096 MB, changed by `spec`.
fn boot(spec: Value) -> Request {
    let usual =
        json!({"instance_type": {"vcpus": 2, "memory_mb": 4096}, "instance_properties": {"project_id": "p"}});
    read(&json!({"request_spec": patched(usual, &spec)}))
}

fn named(id: &str) -> Request {
    boot(json!({"instance_uuids": [id]}))
}

fn moved(id: &str, vcpus: i64, memory_mb: i64, is_live: bool) -> Request {
    let flavor = json!({"vcpus": vcpus, "memory_mb": memory_mb});
    let journey = Some(Box::new(Journey { is_live, has_size: true, ..Journey::default() }));
    Request { journey, ..boot(json!({"instance_uuids": [id], "instance_type": flavor})) }
}

impl Sandbox {
    /// How many instances are placed, and the error if any is left out.
    fn admits(&mut self, request: &Request) -> (usize, Option<ErrorClass>) {
        let plan = self.plan(request, Purpose::Build, None);
        (plan.picks.len(), plan.shortfall.map(|shortfall| shortfall.class))
    }
}

#[test]
fn the_tightest_limit_sets_the_count_and_too_few_is_a_refusal() {
    let guests = json!([guest("a", 6, 12288), guest("b", 6, 12288)]);
    let mut planner = limited(json!({"instances": 10, "cores": 20, "ram": 51200}), guests);
    let reason =
        "the quota admits only 4 of 8 instances: the project uses 12 of its 20 cores, and this needs 16 more";
    for (min_count, placed) in [(2, 4), (4, 4), (5, 0)] {
        let request = boot(json!({"min_count": min_count, "max_count": 8}));
        assert_eq!(planner.admits(&request), (placed, Some(OVER)));
        assert_eq!(planner.shortfall(&request).reason, reason);
    }
    assert_eq!(planner.admits(&boot(json!({"num_instances": 4}))), (4, None));
}

#[test]
fn each_limit_binds_alone_and_a_project_may_have_its_own() {
    let cases = [
        (json!({}), 9),
        (json!({"instances": 3}), 3),
        (json!({"instances": 0}), 0),
        (json!({"cores": 5}), 2),
        (json!({"ram": 16383}), 3),
        (json!({"ram": 16384}), 4),
        (json!({"instances": 1, "projects": {"p": {"instances": -1}}}), 9),
        (json!({"instances": 1, "cores": 8, "projects": {"p": {"instances": 6}}}), 4),
        (json!({"projects": {"other": {"instances": 1}}}), 9),
    ];
    for (quota, expected) in cases {
        let placed = limited(quota.clone(), json!([])).admits(&boot(json!({"max_count": 9}))).0;
        assert_eq!(placed, expected, "{quota}");
    }
    assert_eq!(limited(json!({"instances": 0}), json!([])).admits(&instances(1, 1)), (1, None), "no project");
}

#[test]
fn a_flavor_without_cores_or_memory_is_limited_only_by_instances() {
    let mut planner = limited(json!({"instances": 4, "cores": 0, "ram": 0}), json!([guest("a", 1, 1)]));
    let request = boot(json!({"max_count": 9, "instance_type": {"vcpus": 0, "memory_mb": 0}}));
    assert_eq!(planner.admits(&request), (3, Some(OVER)));
}

#[test]
fn the_error_is_the_quotas_only_if_it_admits_too_few_and_explain_agrees() {
    let mut planner = fleet(json!({"quota": {"instances": 4}}), &[json!({})]);
    for (min_count, error, has_search) in [(5, OVER, false), (4, ErrorClass::NoValidHost, true)] {
        let request = boot(json!({"min_count": min_count, "max_count": 8}));
        assert_eq!(planner.admits(&request), (0, Some(error)));
        let explanation = planner.explain(&request, Purpose::Advice, None).1;
        assert_eq!((explanation.error, explanation.search.is_some()), (Some(error), has_search));
    }
    let mut planner = limited(json!({"instances": 1}), json!([]));
    let explanation = planner.explain(&boot(json!({"max_count": 2})), Purpose::Advice, None).1;
    assert_eq!((explanation.hosts.len(), explanation.search.unwrap().instance), (1, 1));
}

#[test]
fn of_two_plans_for_the_last_of_a_quota_the_first_holds_whatever_the_settings_are_by_then() {
    let mut planner = limited(json!({"instances": 1}), json!([]));
    let plans = ["a", "b"].map(|id| planner.plan(&named(id), Purpose::Build, None));
    planner
        .planner
        .set_policy(&planner.ledger, Policy::new(&Settings::default(), &Registry::default()).unwrap());
    assert_eq!(planner.commit(&named("a"), &plans[0]), Verdict::Held);
    assert_eq!(planner.commit(&named("b"), &plans[1]), Verdict::Lost);
    planner.ledger.release("a", None);
    assert_eq!(planner.commit(&named("b"), &plans[1]), Verdict::Held);
}

#[test]
fn a_plan_in_flight_counts_and_an_instance_that_is_there_already_counts_once() {
    let mut planner = limited(json!({"instances": 2}), json!([guest("old", 2, 4096)]));
    let plan = planner.plan(&named("a"), Purpose::Build, None);
    planner.hold(&plan);
    let reason = "over quota: the project uses 2 of its 2 instances, and this needs 1 more";
    assert_eq!(planner.shortfall(&named("b")).reason, reason);
    planner.release(&plan);
    assert_eq!(planner.admits(&boot(json!({"instance_uuids": ["b", "old"]}))), (2, None));
}

#[test]
fn a_resize_needs_only_what_it_adds_and_counts_at_its_larger_size_until_it_arrives() {
    let mut planner = limited(json!({"instances": 1, "cores": 4, "ram": 1024}), json!([guest("a", 2, 4096)]));
    assert_eq!(planner.admits(&moved("a", 5, 4096, false)), (0, Some(OVER)));
    assert_eq!(planner.admits(&moved("a", 5, 8192, true)), (1, None), "a live migration is exempt");

    let resize = moved("a", 4, 2048, false);
    let plan = planner.plan(&resize, Purpose::Move, None);
    assert_eq!(planner.commit(&resize, &plan), Verdict::Held);
    assert_eq!(planner.ledger.usage("p"), Usage { instances: 1, cores: 4, ram_mb: 4096 });
    planner.hear("h2", &json!({"memory_mb": 8192, "instances": ["a"]}));
    assert_eq!(planner.ledger.usage("p"), Usage { instances: 1, cores: 4, ram_mb: 2048 });
}

#[test]
fn a_limit_below_minus_one_is_named() {
    for (quota, key) in [
        (json!({"cores": -2}), "quota.cores"),
        (json!({"projects": {"p": {"ram": -5}}}), "quota.projects.p.ram"),
    ] {
        let settings = serde_json::from_value(json!({"quota": quota})).unwrap();
        assert_eq!(Policy::new(&settings, &Registry::default()).err().unwrap().key, key);
    }
}
