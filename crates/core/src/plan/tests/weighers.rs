//! Each weigher alone, and how weights are scaled and drawn from.

use std::collections::BTreeSet;

use super::*;
use crate::policy::{Instance, Weigher};

fn only(weigher: &str, options: Value) -> Value {
    json!({"filter_scheduler": patched(json!({"weight_classes": [weigher]}), &options)})
}

#[test]
fn each_weigher_scales_its_own_figure() {
    let cases = [
        // weigher, capability, its value on h1 to h3, their weights
        ("RAMWeigher", "memory_mb_used", [0, 4096, 6144], [1.0, 0.5, 0.25]),
        ("CPUWeigher", "vcpus_used", [0, 4, 6], [1.0, 0.5, 0.25]),
        ("DiskWeigher", "disk_available_least", [200, 50, -5], [1.0, 0.5, 0.0]),
        ("IoOpsWeigher", "num_io_ops", [1, 2, 4], [-0.25, -0.5, -1.0]),
        ("NumInstancesWeigher", "running_vms", [5, 2, 1], [2.0, 0.5, 0.0]),
        ("HypervisorVersionWeigher", "hypervisor_version", [9, 7, 5], [1.0, 0.5, 0.0]),
        ("BuildFailureWeigher", "failed_builds", [1, 2, 3], [0.0, -500_000.0, -1_000_000.0]),
    ];
    for (weigher, capability, values, weights) in cases {
        let settings = only(weigher, json!({"num_instances_weight_multiplier": 2}));
        let planner = fleet(settings, &values.map(|value| json!({capability: value})));
        let expected: Vec<_> = ["h1", "h2", "h3"].into_iter().zip(weights).collect();
        assert_eq!(planner.ranking(&small(&json!({}))), expected, "{weigher}");
    }
}

#[test]
fn the_lowest_of_a_hosts_aggregates_sets_its_multiplier_unless_one_is_no_number() {
    let aggregate =
        |hosts: &[&str], value| json!({"hosts": hosts, "metadata": {"ram_weight_multiplier": value}});
    let aggregates = [aggregate(&["h1", "h2"], "3"), aggregate(&["h1"], "2"), aggregate(&["h2"], "heavy")];
    let planner = fleet(
        patched(only("RAMWeigher", json!({})), &json!({"aggregates": aggregates})),
        &[json!({}), json!({})],
    );
    assert_eq!(planner.ranking(&small(&json!({}))), [("h1", 2.0), ("h2", 1.0)]);
}

#[test]
fn a_missing_metric_fails_its_host_or_weighs_as_unavailable() {
    let hosts = [json!({"metrics": {"load": 10}}), json!({"metrics": {"load": 30}}), json!({})];
    for (required, expected) in
        [(true, vec![("h1", 1.0), ("h2", 0.0)]), (false, vec![("h1", 1.0), ("h2", 0.5), ("h3", 0.0)])]
    {
        let metrics = json!({"weight_setting": ["load=-1", "junk"], "required": required, "weight_of_unavailable": -50});
        let planner = fleet(patched(only("MetricsWeigher", json!({})), &json!({"metrics": metrics})), &hosts);
        assert_eq!(planner.ranking(&small(&json!({}))), expected);
    }
}

#[test]
fn guests_with_the_same_image_properties_attract() {
    let host = |id, properties| json!({"instances": [{"uuid": id, "image_properties": properties}]});
    let hosts =
        [host("a", json!({"os_distro": "debian"})), host("b", json!({"os_type": "Linux"})), json!({})];
    let options = json!({"image_props_weight_multiplier": 1, "image_props_weight_setting": ["os_distro=4", "os_type=1"]});
    let request = small(&image(json!({"os_distro": "debian", "os_type": "linux"})));
    let planner = fleet(only("ImagePropertiesWeigher", options), &hosts);
    assert_eq!(planner.ranking(&request), [("h1", 1.0), ("h2", 0.25), ("h3", 0.0)]);
}

#[test]
fn the_winner_is_drawn_from_the_subset_or_from_the_tie() {
    let hosts = [0, 0, 0, 1000, 2000].map(|used_mb| json!({"memory_mb_used": used_mb}));
    for (subset, shuffles, expected) in [(1, false, 1), (4, false, 4), (1, true, 3), (4, true, 4)] {
        let options = json!({"host_subset_size": subset, "shuffle_best_same_weighed_hosts": shuffles});
        let mut planner = fleet(only("RAMWeigher", options), &hosts);
        let winners: BTreeSet<String> =
            (0..100).flat_map(|_| planner.hosts_for(&small(&json!({})))).collect();
        assert_eq!((winners.len(), winners.contains("h5")), (expected, false));
    }
}

#[test]
fn weights_do_not_depend_on_what_was_asked_before() {
    let hosts =
        [json!({"memory_mb": 1 << 20, "traits": ["BIG"]}), json!({}), json!({"memory_mb_used": 4096})];
    let request = small(&specs(json!({"trait:BIG": "forbidden"})));
    let (mut fresh, mut used) = (fleet(json!({}), &hosts), fleet(json!({}), &hosts));
    assert_eq!(used.hosts_for(&small(&json!({}))), ["h1"]);
    assert_eq!(used.plan(&request, Purpose::Build, None), fresh.plan(&request, Purpose::Build, None));
}

#[test]
fn a_users_weigher_may_compare_all_candidates_and_cannot_spoil_the_weights() {
    /// Likes the host that is in the middle by name, and is careless about the rest.
    struct Median;
    impl Weigher for Median {
        fn weigh(&self, _: &Host, _: &Instance) -> f64 {
            f64::NAN
        }

        fn weigh_all(&self, hosts: &[Host], instance: &Instance) -> Vec<f64> {
            let before = |host: &Host| hosts.iter().filter(|other| other.name() < host.name()).count();
            hosts
                .iter()
                .map(|host| if before(host) == hosts.len() / 2 { 1.0 } else { self.weigh(host, instance) })
                .collect()
        }
    }
    let mut planner = Sandbox::with_settings(json!({}), &Registry::default().weigher("Median", Median, 5.0));
    for host in ["c", "a", "b"] {
        planner.hear(host, &json!({"memory_mb": 4096}));
    }
    assert_eq!(planner.hosts_for(&small(&json!({}))), ["b"]);
}
