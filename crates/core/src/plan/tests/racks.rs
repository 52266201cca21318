//! The rules over racks and other aggregate keys, alone and in a race.

use super::*;
use crate::solve::{Fast, Steps};

/// `h1` and `h2` share a rack, `h3` is in another, `h4` is in both, and `h5` is in none.
fn racked(filter: &str, guests_on: &[usize]) -> Sandbox {
    let settings = enabling(&[filter]);
    let guest = json!({"instances": [{"uuid": "x", "project_id": "p", "memory_mb": 512}]});
    let hosts: Vec<_> =
        (1..=5).map(|at| if guests_on.contains(&at) { guest.clone() } else { json!({}) }).collect();
    fleet(patched(settings, &racks(&[&["h1", "h2", "h4"], &["h3", "h4"]])), &hosts)
}

/// Two racks of two hosts, and a host in none. The first rack is the roomier.
fn two_racks(filters: &[&str]) -> Sandbox {
    let settings = enabling(filters);
    let hosts =
        [64, 64, 4, 4, 128].map(|gb| json!({"memory_mb": gb * 1024, "vcpus": gb, "local_gb": gb * 100}));
    fleet(patched(settings, &racks(&[&["h1", "h2"], &["h3", "h4"]])), &hosts)
}

fn named(ids: &str, args: &Value) -> Request {
    let instances: Vec<Name> = ids.split(' ').map(Name::from).collect();
    Request { min_count: instances.len(), instances, project_id: Some("p".into()), ..small(args) }
}

fn on(host: &str, request: Request) -> Request {
    let others = (1..=5).map(|at| format!("h{at}")).filter(|other| other != host);
    Request { ignore_hosts: others.map(Name::from).collect(), ..request }
}

fn passing(planner: &Sandbox, request: &Request) -> String {
    let mut hosts: Vec<_> = planner.ranking(request).into_iter().map(|(host, _)| host).collect();
    hosts.sort_unstable();
    hosts.join(" ")
}

fn per_rack(hosts: &[String]) -> [usize; 2] {
    [["h1", "h2"], ["h3", "h4"]].map(|rack| hosts.iter().filter(|host| rack.contains(&host.as_str())).count())
}

#[test]
fn a_host_is_judged_by_all_its_racks() {
    let cases = [
        // filter, hint, the host of x, those that pass
        ("SameRackFilter", "same_rack", 1, "h1 h2"),
        ("SameRackFilter", "same_rack", 4, "h1 h2 h3 h4"),
        ("SameRackFilter", "same_rack", 5, "h5"),
        ("SameRackFilter", "same_rack", 0, ""),
        ("DifferentRackFilter", "different_rack", 1, "h3 h5"),
        ("DifferentRackFilter", "different_rack", 5, "h1 h2 h3 h4"),
        ("TenantRackFilter", "none", 3, "h3 h5"),
        ("TenantRackFilter", "none", 4, "h1 h2 h3 h4 h5"),
        ("TenantRackFilter", "none", 0, "h1 h2 h3 h5"),
    ];
    for (filter, hint, home, expected) in cases {
        let request = named("new", &hints(json!({hint: "x"})));
        assert_eq!(passing(&racked(filter, &[home]), &request), expected, "{filter} with x on h{home}");
    }
}

#[test]
fn a_project_gets_its_rack_back_once_it_has_left() {
    let (mut planner, request) = (racked("TenantRackFilter", &[3]), named("new", &json!({})));
    assert_eq!(passing(&planner, &request), "h3 h5");
    planner.ledger.release("x", None);
    assert_eq!(passing(&planner, &request), "h1 h2 h3 h5");
}

#[test]
fn a_request_is_spread_evenly_or_up_to_spread_max() {
    let cases = [(json!(null), [3, 2]), (json!("4"), [4, 1]), (json!(2), [0, 0])];
    for (most, expected) in cases {
        let request = named("a b c d e", &hints(json!({"spread_by": "rack", "spread_max": most})));
        assert_eq!(per_rack(&two_racks(&[]).hosts_for(&request)), expected, "{most}");
    }
}

#[test]
fn a_spread_that_cannot_be_had_says_why() {
    let cases = [
        (json!({"spread_by": "row"}), "5 in no aggregate with the key row"),
        (json!({"spread_by": "rack", "spread_max": 1}), "5 in no rack that has fewer than spread_max, 1"),
        (json!({"spread_by": "rack", "spread_max": 0}), "must be one whole number, of at least 1"),
        (json!({"spread_by": ["rack", "row"]}), "must name one aggregate key"),
        (json!({"spread_max": 1}), "needs the hint spread_by"),
    ];
    for (given, ending) in cases {
        let reason = two_racks(&[]).shortfall(&named("a b c", &hints(given))).reason;
        assert!(reason.ends_with(ending), "{reason}");
    }
}

#[test]
fn a_group_is_spread_across_its_requests_in_turn_and_jointly() {
    let args = hints(json!({"spread_by": "rack", "group": "g"}));
    let requests = ["a", "b", "c d", "e f"].map(|ids| named(ids, &args));
    for is_joint in [false, true] {
        let (mut planner, budget) = (two_racks(&[]), || Steps::new(200_000));
        let mut joint = planner.plan_jointly(&requests.each_ref(), &Fast, &budget(), &budget()).plans;
        let mut hosts = Vec::new();
        for (at, plan) in &mut joint {
            if !is_joint {
                *plan = planner.plan(&requests[*at], Purpose::Build, None);
            }
            assert_eq!(planner.commit(&requests[*at], plan), Verdict::Held);
            hosts.extend(plan.picks.iter().map(|pick| planner.ledger.host(pick.host).name.to_string()));
        }
        assert_eq!(per_rack(&hosts), [3, 3], "joint: {is_joint}");
    }
}

#[test]
fn of_two_racing_claims_that_would_break_a_rule_together_the_second_loses() {
    let (none, spread) = (json!({}), hints(json!({"spread_by": "rack", "group": "g"})));
    let sized =
        |id, gb: i64| named(id, &json!({"request_spec": {"instance_type": {"memory_mb": gb * 1024}}}));
    let cases = [
        ("TenantRackFilter", on("h1", named("a", &none)), on("h3", named("b", &none))),
        ("AllHostsFilter", on("h1", named("a", &spread)), on("h2", named("b", &spread))),
        (
            "DifferentRackFilter",
            on("h1", named("a", &none)),
            on("h2", named("b", &hints(json!({"different_rack": "a"})))),
        ),
        ("TypeAffinityFilter", on("h1", sized("a", 1)), on("h1", sized("b", 2))),
    ];
    for (filter, first, second) in cases {
        let mut planner = two_racks(&[filter]);
        let plans = [&first, &second].map(|request| planner.plan(request, Purpose::Build, None));
        assert!(plans.iter().all(|plan| plan.picks.len() == 1), "{filter}");
        assert_eq!(planner.commit(&first, &plans[0]), Verdict::Held, "{filter}");
        assert_eq!(planner.commit(&second, &plans[1]), Verdict::Lost, "{filter}");
        assert!(planner.hosts_for(&second).is_empty(), "{filter}");
    }
}
