//! Explanations, and what a caller's reason keeps back.

use super::*;
use crate::model::ErrorClass;
use crate::plan::explanation::{Explanation, Miss, Search, WhyNot};

fn explain(planner: &mut Sandbox, request: &Request, why_not: Option<&str>) -> Explanation {
    let (_, explanation) = planner.explain(request, Purpose::Build, why_not);
    assert!(!planner.planner.is_holding());
    let sent = serde_json::to_string(&explanation).unwrap();
    assert_eq!(serde_json::from_str::<Explanation>(&sent).unwrap(), explanation);
    explanation
}

fn funnel(search: &Search) -> Vec<(&str, usize, usize)> {
    search.funnel.iter().map(|step| (&*step.rule, step.removed, step.left)).collect()
}

/// The host, then for each rule that it fails what it needs, or else the rule.
fn needs(miss: &Miss) -> Vec<&str> {
    let fails = miss.fails.iter().map(|fail| fail.needs.as_deref().unwrap_or(&fail.rule));
    [&*miss.host].into_iter().chain(fails).collect()
}

#[test]
fn a_placement_shows_the_funnel_and_shares_that_add_up() {
    let hosts =
        [json!({"memory_mb_used": 4096}), json!({}), json!({"disabled": true}), json!({"memory_mb": 1})];
    let search = explain(&mut fleet(json!({}), &hosts), &small(&json!({})), Some("H1")).search.unwrap();
    assert_eq!(funnel(&search), [("disabled", 1, 3), ("RAM", 1, 2)]);
    let best: Vec<_> = search.best.iter().map(|host| (&*host.host, host.chosen, host.weight)).collect();
    assert_eq!(best, [("h2", true, 3.0), ("h1", false, 2.5)]);
    assert_eq!(search.best[1].parts.iter().map(|part| part.share).sum::<f64>(), 2.5);
    let [WhyNot::Fits { ranked, loses_on }] = &search.why_not[..] else { panic!("{search:?}") };
    let losses: Vec<_> = loses_on.iter().map(|loss| (&*loss.weigher, loss.by, loss.raw)).collect();
    assert_eq!((ranked.rank, losses), (2, vec![("RAMWeigher", 0.5, 4096.0)]));
}

#[test]
fn among_equals_the_host_that_was_drawn_comes_first() {
    let settings = json!({"filter_scheduler": {"shuffle_best_same_weighed_hosts": true}});
    let mut planner = fleet(settings, &vec![json!({}); 20]);
    for _ in 0..10 {
        let Explanation { hosts, search, .. } = explain(&mut planner, &small(&json!({})), None);
        let best = search.unwrap().best;
        assert_eq!((&best[0].host, best[0].chosen, best[4].rank), (&hosts[0], true, 1));
    }
}

#[test]
fn the_nearest_misses_fail_fewest_rules_by_least_and_list_them_all() {
    let hosts = [
        json!({"disabled": true, "memory_mb": 511, "vcpus": 0}),
        json!({"memory_mb": 511, "local_gb": 9}),
        json!({"memory_mb": 112}),
        json!({"local_gb": 8}),
    ];
    let search = explain(&mut fleet(json!({}), &hosts), &small(&json!({})), Some("h1")).search.unwrap();
    let expected = [
        &["h4", "2 GB more disk"][..],
        &["h3", "400 MB more RAM"],
        &["h2", "1 MB more RAM", "1 GB more disk"],
    ];
    assert_eq!(search.nearest.iter().map(needs).collect::<Vec<_>>(), expected);
    let [WhyNot::Refused(miss)] = &search.why_not[..] else { panic!("{search:?}") };
    assert_eq!(needs(miss), ["h1", "disabled", "1 MB more RAM", "1 more vCPU"]);
}

#[test]
fn a_request_that_fails_part_way_is_explained_where_it_failed() {
    let mut planner = Sandbox::with_hosts(json!({}), &[("h", 2500)]);
    for (min_count, placed, error) in [(4, 0, Some(ErrorClass::NoValidHost)), (2, 2, None)] {
        let explanation = explain(&mut planner, &Request { min_count, ..instances(4, 1024) }, None);
        assert_eq!((explanation.hosts.len(), explanation.error), (placed, error));
        let search = explanation.search.unwrap();
        assert_eq!((search.instance, needs(&search.nearest[0])), (3, vec!["h", "572 MB more RAM"]));
    }
}

#[test]
fn an_outright_refusal_has_no_search_and_an_unknown_host_gets_a_suggestion() {
    let mut planner = Sandbox::with_hosts(json!({}), &[("alpha", 4096), ("beta", 4096)]);
    let explanation = explain(&mut planner, &small(&specs(json!({"hw:pmem": "4GB"}))), Some("btea"));
    assert_eq!((explanation.search, explanation.error), (None, Some(ErrorClass::NoValidHost)));
    assert_eq!(explanation.unknown_host.unwrap().nearest.as_deref(), Some("beta"));
}

#[test]
fn no_rule_tells_a_caller_of_a_host_or_another_tenant() {
    let host = json!({
        "hypervisor_hostname": "secret-node", "host_ip": "198.51.100.77", "forced_down": true,
        "memory_mb": 8192, "vcpus": 8, "local_gb": 100, "disk_available_least": 1,
        "stats": {"tier": "secret-tier"}, "tier": "secret-tier", "traits": ["secret-trait"],
        "supported_instances": [["secret-arch", "kvm", "hvm"]],
        "instances": [{"uuid": "secret-guest", "project_id": "secret-tenant"}],
    });
    let metadata = json!({
        "filter_tenant_id": "secret-tenant", "instance_type": "secret-flavor", "tier": "secret-tier",
        "os_type": "secret-os", "availability_zone": "secret-zone", "ram_allocation_ratio": "0.01",
        "cpu_allocation_ratio": "0.01",
    });
    let hinted = hints(json!({
        "same_host": "mine", "different_host": "secret-guest", "build_near_host_ip": "192.0.2.1",
        "query": ["<", "$host", "secret-host"],
    }));
    let common = [specs(json!({"tier": "gold"})), image(json!({"os_type": "linux", "architecture": "z80"}))];
    let common = common.iter().fold(hinted, patched);
    let group = |policy, member| json!({"filter_properties": {"instance_group": {"uuid": "g", "policy": policy, "members": [member]}}});
    let filters = "ComputeFilter ComputeCapabilitiesFilter ImagePropertiesFilter JsonFilter DiskFilter \
        AggregateInstanceExtraSpecsFilter AggregateImagePropertiesIsolation AggregateMultiTenancyIsolation \
        AggregateTypeAffinityFilter IsolatedHostsFilter IoOpsFilter AggregateIoOpsFilter NumInstancesFilter \
        AggregateNumInstancesFilter MetricsFilter SameHostFilter DifferentHostFilter SimpleCIDRAffinityFilter \
        AggregateRamFilter AggregateCoreFilter AggregateDiskFilter InstanceTypeFilter";
    let always = [
        json!({"availability_zone": "nova"}),
        specs(json!({"trait:SSD": "required"})),
        specs(json!({"resources:VGPU": "1"})),
        json!({"filter_properties": {"ignore_hosts": ["secret-host"]}}),
        json!({"filter_properties": {"force_hosts": ["secret-other"]}}),
        json!({"filter_properties": {"retry": {"num_attempts": 1, "hosts": ["secret-host"]}}}),
    ];
    let cases = (filters.split_whitespace().map(|filter| (filter, json!({}))))
        .chain(always.map(|args| ("AllHostsFilter", args)))
        .chain([("ServerGroupAntiAffinityFilter", group("anti-affinity", "secret-guest"))]);
    for (filter, args) in cases {
        let settings = json!({
            "filter_scheduler": {
                "enabled_filters": [filter], "isolated_hosts": ["secret-host"],
                "max_io_ops_per_host": 0, "max_instances_per_host": 0,
            },
            "metrics": {"weight_setting": ["load=1"], "required": false},
            "aggregates": [{"name": "secret-aggregate", "hosts": ["secret-host"], "metadata": metadata}],
        });
        let mut planner = Sandbox::with_settings(settings, &Registry::default());
        planner.hear("secret-host", &host);
        let plan = planner.plan(&small(&patched(common.clone(), &args)), Purpose::Build, None);
        let reason = plan.shortfall.unwrap_or_else(|| panic!("{filter} {args} refused nothing")).reason;
        assert!(reason.starts_with("1 host: 1 "), "{filter}: {reason}");
        assert!(!reason.contains("secret") && !reason.contains("198.51"), "{filter}: {reason}");
    }
}
