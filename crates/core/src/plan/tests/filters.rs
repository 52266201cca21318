//! Each filter, on a host that it passes and one that it refuses.

use super::*;

struct Case {
    filter: &'static str,
    /// Options of `[filter_scheduler]`.
    options: Value,
    /// The metadata of an aggregate that holds the second host.
    metadata: Value,
    hosts: [Value; 2],
    args: Value,
}

fn case(filter: &'static str) -> Case {
    Case { filter, options: json!({}), metadata: json!({}), hosts: [json!({}), json!({})], args: json!({}) }
}

fn on(filter: &'static str, passes: Value, fails: Value) -> Case {
    Case { hosts: [passes, fails], ..case(filter) }
}

impl Case {
    /// Checks that only the first host passes, and that the second is refused for this cause.
    #[track_caller]
    fn refuses(self, cause: &str) {
        let settings = json!({
            "filter_scheduler": patched(json!({"enabled_filters": [self.filter]}), &self.options),
            "metrics": {"weight_setting": if self.filter == "MetricsFilter" { vec!["load=1"] } else { vec![] }, "required": false},
            "aggregates": [{"hosts": ["h2"], "metadata": self.metadata}],
        });
        let (mut planner, request) = (fleet(settings, &self.hosts), small(&self.args));
        assert_eq!(planner.ranking(&request), [("h1", 0.0)]);
        let reason = planner.shortfall(&Request { ignore_hosts: vec!["H1".into()], ..request }).reason;
        assert!(reason.contains(&format!("1 {cause}")), "{reason}");
        assert!(!reason.to_lowercase().contains("h1") && !reason.contains("h2"), "it names a host: {reason}");
    }
}

#[test]
fn the_checks_that_are_always_on() {
    let always = |passes, fails| on("AllHostsFilter", passes, fails);
    always(json!({}), json!({"disabled": true})).refuses("disabled");
    always(json!({"vcpus_used": 7}), json!({"vcpus": 0})).refuses("short of vCPUs (wanted 1, most free 0)");
    let swap = json!({"request_spec": {"instance_type": {"swap": 1}}});
    Case { args: swap, ..always(json!({"local_gb": 11}), json!({"local_gb": 10})) }
        .refuses("short of disk (wanted 11 GB");
    Case { args: specs(json!({"trait:SSD": "required"})), ..always(json!({"traits": ["SSD"]}), json!({})) }
        .refuses("with the wrong traits (SSD required)");
    Case { args: specs(json!({"trait:SSD": "forbidden"})), ..always(json!({}), json!({"traits": ["SSD"]})) }
        .refuses("with the wrong traits (SSD forbidden)");
    Case {
        args: specs(json!({"resources:VGPU": "2"})),
        ..always(json!({"resources": {"VGPU": 2}}), json!({}))
    }
    .refuses("short of VGPU (wanted 2, most free 0)");
    let zone = json!({"request_spec": {"instance_properties": {"availability_zone": "nova"}}});
    Case { args: zone, metadata: json!({"availability_zone": "east"}), ..case("AllHostsFilter") }
        .refuses("outside the availability zone nova");
}

#[test]
fn the_filters_that_read_a_hosts_report() {
    on("ComputeFilter", json!({}), json!({"forced_down": true})).refuses("forced down");
    on("IoOpsFilter", json!({"num_io_ops": 7}), json!({"num_io_ops": 8}))
        .refuses("at their limit of I/O operations");
    on("NumInstancesFilter", json!({"running_vms": 49}), json!({"running_vms": 50}))
        .refuses("at their limit of instances");
    on("MetricsFilter", json!({"metrics": {"load": 0}}), json!({})).refuses("not reporting the metrics load");
    on("DiskFilter", json!({"disk_available_least": 10}), json!({"disk_available_least": 9}))
        .refuses("short of disk");
    let diskless = json!({"request_spec": {"instance_type": {"root_gb": 0}}});
    Case {
        args: diskless,
        ..on("DiskFilter", json!({"disk_available_least": 0}), json!({"disk_available_least": -1}))
    }
    .refuses("short of disk");
    let cpu = |bits| json!({"cpu_info": {"maxphysaddr": {"bits": bits}}});
    Case {
        args: specs(json!({"hw:maxphysaddr_bits": "46"})),
        ..on("ComputeCapabilitiesFilter", cpu(46), cpu(39))
    }
    .refuses("not matching the extra specs (hw:maxphysaddr_bits >= 46)");
    // A bare key is not held against a host that has no such stat.
    Case {
        args: specs(json!({"tier": "gold"})),
        ..on("ComputeCapabilitiesFilter", json!({}), json!({"stats": {"tier": "tin"}}))
    }
    .refuses("not matching the extra specs (tier gold)");
    Case { args: specs(json!({"rack": "7"})), ..on("InstanceTypeFilter", json!({"rack": 7}), json!({})) }
        .refuses("without the capabilities rack=7");
    let kvm =
        |version| json!({"supported_instances": [["x86_64", "kvm", "hvm"]], "hypervisor_version": version});
    let args = image(json!({"architecture": "AMD64", "img_hv_requested_version": ">6.2, <10"}));
    Case { args, ..on("ImagePropertiesFilter", kvm(6_002_001), kvm(6_002_000)) }
        .refuses("unable to run the image (x86_64");
}

#[test]
fn the_filters_that_read_aggregates() {
    let within = |filter, metadata| Case { metadata, ..case(filter) };
    within("AggregateMultiTenancyIsolation", json!({"filter_tenant_id_2": "a, b"}))
        .refuses("kept for other projects");
    within("AggregateTypeAffinityFilter", json!({"instance_type": "large"}))
        .refuses("kept for other flavors");
    within("AggregateRamFilter", json!({"ram_allocation_ratio": "0.06"}))
        .refuses("short of RAM (wanted 512 MB, most free 491)");
    within("AggregateCoreFilter", json!({"cpu_allocation_ratio": "0.1"})).refuses("short of vCPUs");
    within("AggregateDiskFilter", json!({"disk_allocation_ratio": "0.09"})).refuses("short of disk");
    within("AggregateIoOpsFilter", json!({"max_io_ops_per_host": "0"})).refuses("at their limit of I/O");
    within("AggregateNumInstancesFilter", json!({"max_instances_per_host": "0"}))
        .refuses("at their limit of instances");
    Case {
        args: image(json!({"os_type": "Linux"})),
        ..within("AggregateImagePropertiesIsolation", json!({"os_type": "windows"}))
    }
    .refuses("kept for images with other properties");
    Case { options: json!({"isolated_hosts": ["h2"]}), ..case("IsolatedHostsFilter") }
        .refuses("kept for isolated images");
    let options = json!({"isolated_hosts": ["h1"], "isolated_images": ["img"]});
    Case { options, args: image(json!({})), ..case("IsolatedHostsFilter") }.refuses("not isolated");

    let settings = json!({
        "filter_scheduler": {"enabled_filters": ["AggregateInstanceExtraSpecsFilter"]},
        "aggregates": [{"hosts": ["h1"], "metadata": {"gpus": "1, 4"}}, {"hosts": ["h2"], "metadata": {"gpus": "2"}}],
    });
    let request = small(&specs(json!({"aggregate_instance_extra_specs:gpus": ">= 4", "other:scope": "x"})));
    assert_eq!(fleet(settings, &[json!({}), json!({}), json!({})]).ranking(&request), [("h1", 0.0)]);
}

#[test]
fn the_filters_that_read_hints() {
    let (with_x, without) = (|| json!({"instances": ["x"]}), || json!({}));
    Case { args: hints(json!({"same_host": ["x", "y"]})), ..on("SameHostFilter", with_x(), without()) }
        .refuses("without an instance named in same_host");
    Case { args: hints(json!({"different_host": "x"})), ..on("DifferentHostFilter", without(), with_x()) }
        .refuses("with an instance named in different_host");
    let args = hints(json!({"build_near_host_ip": "192.0.2.9", "cidr": "/25"}));
    Case {
        args,
        ..on("SimpleCIDRAffinityFilter", json!({"host_ip": "192.0.2.127"}), json!({"host_ip": "192.0.2.128"}))
    }
    .refuses("outside the network 192.0.2.0/25");
    let args = hints(json!({"query": r#"[">=", "$cpu_info.cores", 8]"#}));
    Case { args, ..on("JsonFilter", json!({"cpu_info": {"cores": 8}}), without()) }
        .refuses("not matching the query");
}

#[test]
fn what_makes_nova_raise_refuses_one_request_with_its_reason() {
    let filters =
        ["ComputeCapabilitiesFilter", "ImagePropertiesFilter", "JsonFilter", "SimpleCIDRAffinityFilter"];
    let host = json!({"stats": {"tier": "gold"}, "supported_instances": [["x86_64", "kvm", "hvm"]], "cpu_info": {"maxphysaddr": {"bits": 39}}});
    let mut planner = fleet(enabling(&filters), &[host]);
    let cases = [
        (specs(json!({"capabilities:tier": ">= 4"})), "1 not matching the extra specs"),
        (specs(json!({"capabilities:tier": ">= four"})), "capabilities:tier compares with what is no number"),
        (specs(json!({"capabilities:tier": "<or>"})), "has an operator and no operand"),
        (specs(json!({"trait:SSD": "preferred"})), "trait:SSD must be required or forbidden"),
        (hints(json!({"query": "[1"})), "the hint query is malformed: it is not JSON"),
        (hints(json!({"query": r#"["<", "$host", 4]"#})), "1 not matching the query"),
        (hints(json!({"build_near_host_ip": "nearby"})), "build_near_host_ip is not an IP address"),
        (hints(json!({"build_near_host_ip": "192.0.2.1", "cidr": "/33"})), "cidr is not a prefix length"),
        (hints(json!({"build_near_host_ip": "192.0.2.1"})), "1 outside the network"),
        (image(json!({"architecture": "z80"})), "1 unable to run the image (z80)"),
        (image(json!({"vm_mode": "hvm", "hw_maxphysaddr_bits": "46"})), "1 unable to run the image"),
        (
            image(json!({"vm_mode": "hvm", "img_hv_requested_version": "new"})),
            "img_hv_requested_version is not like",
        ),
        (image(json!({"hw_cpu_policy": "dedicated"})), "1 with too few NUMA cells"),
        (json!({"request_spec": {"numa_topology": {"cells": [{}]}}}), "does not support a numa_topology"),
        (
            json!({"request_spec": {"instance_properties": {"pci_requests": {"requests": [{}]}}}}),
            "does not support pci_requests",
        ),
        (json!({"filter_properties": {"pci_requests": [{"count": 1}]}}), "does not support pci_requests"),
        (
            hints(json!({"build_near_host_ip": "192.0.2.1", "cidr": "/255.255.0.0"})),
            "1 outside the network 192.0.0.0/16",
        ),
        (json!({"availability_zone": "nova:h1"}), "only an admin may name a host"),
    ];
    for (args, expected) in cases {
        let reason = planner.shortfall(&small(&args)).reason;
        assert!(reason.contains(expected), "{args}: {reason}");
    }
    let harmless = patched(
        specs(json!({"hw:cpu_policy": "shared"})),
        &json!({"request_spec": {"pci_requests": {"requests": []}}}),
    );
    assert_eq!(planner.hosts_for(&small(&harmless)), ["h1"]);
}

#[test]
fn forced_hosts_skip_the_filters_but_not_capacity() {
    let mut planner = fleet(json!({}), &[json!({}), json!({"forced_down": true}), json!({"memory_mb": 1})]);
    let forced = |host| small(&json!({"filter_properties": {"force_hosts": [host]}}));
    assert_eq!(
        (planner.hosts_for(&forced("H2")), planner.hosts_for(&forced("h3"))),
        (vec!["h2".into()], vec![])
    );
}

#[test]
fn disk_is_not_counted_on_shared_storage_or_for_a_root_on_a_volume() {
    let full = [json!({"local_gb_used": 100})];
    let by_host = json!({"DEFAULT": {"shared_disk_hosts": ["H1"]}});
    let by_aggregate = json!({"aggregates": [{"hosts": ["h1"], "metadata": {"shared_disk": "True"}}]});
    let on_volume =
        json!({"request_spec": {"block_device_mapping": [{"boot_index": 0, "destination_type": "volume"}]}});
    for (settings, args, placed) in [
        (json!({}), json!({}), 0),
        (by_host, json!({}), 1),
        (by_aggregate, json!({}), 1),
        (json!({}), on_volume, 1),
    ] {
        let (mut planner, request) = (fleet(settings, &full), small(&args));
        let plan = planner.plan(&request, Purpose::Build, None);
        assert_eq!((plan.picks.len(), planner.commit(&request, &plan)), (placed, Verdict::Held));
    }
}

#[test]
fn custom_resources_are_consumed_between_picks() {
    let mut planner = fleet(json!({}), &[json!({"resources": {"CUSTOM_X": 5}})]);
    let args = patched(
        specs(json!({"resources:CUSTOM_X": "2"})),
        &json!({"request_spec": {"num_instances": 3, "min_count": 1}}),
    );
    assert_eq!(planner.hosts_for(&small(&args)).len(), 2);
}

#[test]
fn more_classes_than_the_index_keeps_are_still_answered_rightly() {
    let settings = enabling(&["JsonFilter"]);
    let mut planner = fleet(settings, &[json!({"running_vms": 0}), json!({"running_vms": 1})]);
    for number in (0..1100).chain(0..10) {
        let request = small(&hints(json!({"query": ["in", "$num_instances", number % 2, -1 - number]})));
        assert_eq!(planner.hosts_for(&request), [format!("h{}", 1 + number % 2)]);
    }
}

#[test]
fn a_reported_ratio_of_zero_is_no_ratio() {
    assert_eq!(
        fleet(json!({}), &[json!({"ram_allocation_ratio": 0.0})]).hosts_for(&small(&json!({}))),
        ["h1"]
    );
}

#[test]
fn force_nodes_picks_a_hypervisor() {
    let mut planner =
        fleet(json!({}), &[json!({}), json!({"hypervisor_hostname": "h2.example", "forced_down": true})]);
    assert_eq!(
        planner.hosts_for(&small(&json!({"filter_properties": {"force_nodes": ["h2.example"]}}))),
        ["h2"]
    );
}

#[test]
fn trust_comes_from_aggregates() {
    let args = specs(json!({"trust:trusted_host": "Unknown"}));
    Case { args, metadata: json!({"trusted_host": "trusted"}), ..case("TrustedFilter") }
        .refuses("not attested as Unknown");
}

#[test]
fn type_affinity_keeps_sizes_apart() {
    let with =
        |mb| json!({"instances": [{"uuid": format!("x{mb}"), "memory_mb": mb, "vcpus": 1, "root_gb": 10}]});
    on("TypeAffinityFilter", with(512), with(1024)).refuses("with instances of another flavor");
}
