//! The older drivers, on the examples that Nova's own code gives.

use std::collections::BTreeSet;

use super::*;
use crate::model::ErrorClass;
use crate::policy::{Instance, Weigher};

const FILL_FIRST: &str = "nova.scheduler.least_cost.compute_fill_first_cost_fn";

fn driver(name: &str, options: Value) -> Value {
    json!({"DEFAULT": patched(json!({"scheduler_driver": name}), &options)})
}

fn free(amounts_mb: &[i64]) -> Vec<Value> {
    amounts_mb.iter().map(|free_mb| json!({"memory_mb_used": 8192 - free_mb})).collect()
}

fn winners(planner: &mut Sandbox, request: &Request) -> Vec<String> {
    let winners: BTreeSet<String> = (0..60).flat_map(|_| planner.hosts_for(request)).collect();
    winners.into_iter().collect()
}

struct Figure(fn(&Host) -> i64);

impl Weigher for Figure {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        self.0(host) as f64
    }
}

#[test]
fn least_cost_fills_or_spreads_by_the_sign_of_its_weight() {
    let cases = [
        (1, [("h1", -1.0 / 3.0), ("h1", -1.0 / 6.0), ("h2", -2.0 / 3.0), ("h2", -0.5)]),
        (-1, [("h3", 1.0), ("h3", 1.0), ("h2", 1.0), ("h3", 1.0)]),
    ];
    for (weight, mut expected) in cases {
        let options = json!({"least_cost_scheduler_cost_functions": [FILL_FIRST], "compute_fill_first_cost_fn_weight": weight});
        let mut planner = fleet(
            driver("nova.scheduler.least_cost.LeastCostScheduler", options),
            &free(&[1024, 2048, 3072]),
        );
        let picks = planner.plan(&instances(4, 512), Purpose::Build, None).picks;
        let mut got: Vec<_> =
            picks.iter().map(|pick| (&*planner.ledger.host(pick.host).name, pick.weight)).collect();
        // Spreading's third pick is a tie.
        got.sort_by_key(|pick| pick.0);
        expected.sort_by_key(|pick| pick.0);
        let agrees = |(a, b): (&(&str, f64), &(&str, f64))| a.0 == b.0 && (a.1 - b.1).abs() < 1e-9;
        assert!(got.len() == 4 && got.iter().zip(&expected).all(agrees), "{got:?}");
    }
}

#[test]
fn costs_are_divided_by_their_highest_if_that_is_positive() {
    let registry = Registry::default()
        .weigher("compute_io_cost_fn", Figure(|host| host.num_io_ops()), 2.0)
        .weigher("compute_less_cost_fn", Figure(|host| host.num_io_ops() - 300), 1.0)
        .weigher("compute_below_cost_fn", Figure(|host| -host.num_io_ops() / 100), 1.0)
        .weigher("volume_cost_fn", Figure(|host| host.free_ram_mb()), 99.0);
    let cases = [
        (vec![FILL_FIRST, "compute_io_cost_fn", "volume_cost_fn"], [("h1", -1.5), ("h2", -2.5)]),
        (vec!["compute_less_cost_fn"], [("h1", 2.0), ("h2", -1.0)]),
        (vec!["compute_below_cost_fn"], [("h2", 4.0), ("h1", 1.0)]),
        (vec!["noop_cost_fn", "site.volume_unheard_of_cost_fn"], [("h1", -1.0), ("h2", -1.0)]),
    ];
    for (functions, expected) in cases {
        let settings = driver("least_cost", json!({"least_cost_scheduler_cost_functions": functions}));
        let mut planner = Sandbox::with_settings(settings, &registry);
        planner.hear("h1", &json!({"memory_mb": 512, "num_io_ops": 100}));
        planner.hear("h2", &json!({"memory_mb": 256, "num_io_ops": 400}));
        assert_eq!(planner.ranking(&instances(1, 1)), expected, "{functions:?}");
    }
}

#[test]
fn the_weighers_of_2012_are_not_scaled_and_fall_back_to_least_cost() {
    let all = json!(["nova.scheduler.weights.all_weighers"]);
    let cases = [
        // [DEFAULT], ram_weight_multiplier, the winner
        (json!({"scheduler_weight_classes": all}), 1, ("h4", 8192.0)),
        (json!({"scheduler_weight_classes": ["RAMWeigher"]}), -1, ("h1", -512.0)),
        (json!({"scheduler_weight_classes": ["RAMWeigher", "IoOpsWeigher"]}), 1, ("h4", 1.0)),
        (json!({"compute_fill_first_cost_fn_weight": 1}), 1, ("h1", -512.0)),
        (json!({"least_cost_functions": [FILL_FIRST]}), -1, ("h4", 8192.0)),
        (json!({"scheduler_weight_classes": all, "noop_cost_fn_weight": 9}), -1, ("h1", -512.0)),
        (
            json!({"scheduler_weight_classes": ["RAMWeigher"], "compute_fill_first_cost_fn_weight": 1}),
            1,
            ("h4", 8192.0),
        ),
    ];
    for (options, multiplier, expected) in cases {
        let settings = json!({"DEFAULT": options, "filter_scheduler": {"ram_weight_multiplier": multiplier}});
        assert_eq!(
            fleet(settings, &free(&[512, 1024, 3072, 8192])).ranking(&instances(1, 1))[0],
            expected,
            "{options}"
        );
    }
}

#[test]
fn the_host_filter_driver_runs_the_filter_that_the_request_names() {
    let hosts: Vec<Value> = (1..=10)
        .map(|at| json!({"host_memory_free": 10 * at, "disk_available": 100 * at, "kind": at % 5}))
        .collect();
    let mut planner = fleet(driver("HostFilterScheduler", json!({})), &hosts);
    let (m, d) = ("$compute.host_memory_free", "$compute.disk_available");
    let query = |query| ("JsonFilter", hints(json!({"query": query})));
    let cases = [
        (
            query(json!(["or", ["and", ["<", m, 30], ["<", d, 300]], ["and", [">", m, 70], [">", d, 700]]])),
            "h1 h2 h8 h9 h10",
        ),
        (query(json!(["not", ["=", m, 30]])), "h1 h2 h4 h5 h6 h7 h8 h9 h10"),
        (query(json!(["in", m, 20, 40, 60])), "h2 h4 h6"),
        (("InstanceTypeFilter", specs(json!({"kind": "2"}))), "h2 h7"),
        (("AllHostsFilter", specs(json!({"kind": "2"}))), "h1 h2 h3 h4 h5 h6 h7 h8 h9 h10"),
    ];
    let naming = |filter| json!({"request_spec": {"filter": format!("nova.scheduler.host_filter.{filter}")}});
    for ((filter, args), expected) in cases {
        let expected: Vec<_> = expected.split(' ').map(|host| (host, -1.0)).collect();
        assert_eq!(planner.ranking(&small(&patched(args, &naming(filter)))), expected);
    }
    assert_eq!(planner.shortfall(&small(&naming("Nope"))).class, ErrorClass::SchedulerHostFilterNotFound);
}

#[test]
fn a_host_that_lacks_what_a_filter_reads_fails_alone_and_extra_specs_are_optional() {
    let mut planner = fleet(driver("HostFilterScheduler", json!({})), &[json!({"kind": "a"})]);
    planner.hear("bare", &json!({"memory_mb": 1024}));
    let cases = [
        ("InstanceTypeFilter", json!({}), &["bare", "h1"][..]),
        ("InstanceTypeFilter", specs(json!({"kind": "a"})), &["h1"]),
        ("JsonFilter", hints(json!({"query": ["=", "$compute.kind", "a"]})), &["h1"]),
    ];
    for (filter, args, expected) in cases {
        let request = small(&patched(args, &json!({"request_spec": {"filter": filter}})));
        assert_eq!(winners(&mut planner, &request), expected, "{filter}");
    }
}

#[test]
fn the_lowest_of_a_users_costs_wins_under_the_drivers_of_both_years() {
    let registry = Registry::default().weigher("compute_io_cost_fn", Figure(|host| host.num_io_ops()), 1.0);
    for (name, option) in
        [("least_cost", "least_cost_scheduler_cost_functions"), ("filter", "least_cost_functions")]
    {
        let mut planner =
            Sandbox::with_settings(driver(name, json!({option: ["compute_io_cost_fn"]})), &registry);
        planner.hear("busy", &json!({"memory_mb": 512, "num_io_ops": 4}));
        planner.hear("calm", &json!({"memory_mb": 512, "num_io_ops": 1}));
        assert_eq!(winners(&mut planner, &instances(1, 1)), ["calm"], "{name}");
    }
}

#[test]
fn chance_draws_from_all_live_hosts_and_zone_from_one_zone() {
    let hosts = [json!({}), json!({"memory_mb_used": 4096}), json!({"disabled": true})];
    let east = json!({"aggregates": [{"hosts": ["h2", "h3"], "metadata": {"availability_zone": "east"}}]});
    for (name, expected) in
        [("ChanceScheduler", &["h1", "h2"][..]), ("nova.scheduler.zone.ZoneScheduler", &["h2"])]
    {
        let mut planner = fleet(patched(driver(name, json!({})), &east), &hosts);
        assert_eq!(winners(&mut planner, &small(&json!({"availability_zone": "east"}))), expected);
    }
}

#[test]
fn simple_takes_the_fewest_cores_up_to_its_limit_unless_an_admin_names_the_host() {
    let hosts = [
        json!({"vcpus_used": 3}),
        json!({"vcpus_used": 2}),
        json!({"vcpus_used": 4}),
        json!({"forced_down": true}),
    ];
    let mut planner = fleet(driver("simple", json!({"max_cores": 4})), &hosts);
    assert_eq!(winners(&mut planner, &small(&json!({}))), ["h2"]);
    let count = |count| small(&json!({"request_spec": {"num_instances": count}}));
    assert_eq!((planner.hosts_for(&count(3)).len(), planner.hosts_for(&count(4)).len()), (3, 0));

    let as_admin = |zone| {
        let args = json!({"availability_zone": zone, "request_spec": {"instance_type": {"memory_mb": 1, "vcpus": 1}}});
        let body = json!({"method": "run_instance", "args": args, "_context_is_admin": true}).to_string();
        let Method::RunInstance(request) = wire::read_request(body.as_bytes()).unwrap().method else {
            panic!()
        };
        request
    };
    assert_eq!(planner.hosts_for(&as_admin("nova:h3")), ["h3"]);
    assert_eq!(planner.shortfall(&as_admin("nova:h4")).class, ErrorClass::WillNotSchedule);
}

#[test]
fn an_unknown_name_fails_with_the_nearest_one() {
    let costs = |functions| driver("least_cost", json!({"least_cost_scheduler_cost_functions": functions}));
    let cases = [
        (enabling(&["a.b.ComputFilter"]), "enabled_filters", "is ComputeFilter"),
        (
            json!({"filter_scheduler": {"weight_classes": ["RamWeighter."]}}),
            "weight_classes",
            "is RAMWeigher",
        ),
        (
            json!({"topics": {"volume": {"enabled_filters": ["JSONFiltre"]}}}),
            "topics.volume.enabled_filters",
            "is JsonFilter",
        ),
        (driver("chanse", json!({})), "scheduler_driver", "is chance"),
        (costs(json!(["compute_fillfirst"])), "cost_functions", "is compute_fill_first_cost_fn"),
        (costs(json!([])), "cost_functions", "no function's name starts with compute_"),
        (json!({"DEFAULT": {"default_group_policy": "apart"}}), "default_group_policy", "must be affinity"),
    ];
    for (settings, key, advice) in cases {
        let Err(bad) = Policy::new(&serde_json::from_value(settings).unwrap(), &Registry::default()) else {
            panic!("{key}")
        };
        assert!(bad.key.ends_with(key) && bad.problem.contains(advice), "{bad}");
    }
}
