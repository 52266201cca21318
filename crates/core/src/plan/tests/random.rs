//! Random settings, reports and requests.

use fastrand::Rng;
use serde_json::{Value, json};

use super::random_hardware;
use crate::model::Name;
use crate::policy::{Settings, built_in_filters};

pub fn one_of<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

pub fn host_name(number: usize) -> String {
    format!("h{number}")
}

fn some_hosts(rng: &mut Rng, hosts: usize) -> Vec<String> {
    (0..rng.usize(1..4)).map(|_| host_name(rng.usize(..hosts))).collect()
}

/// All other built-in filters are drawn. These do nothing, are aliases, or pass few hosts.
const SKIPPED_FILTERS: &str = "AllHostsFilter RamFilter CoreFilter AvailabilityZoneFilter RetryFilter \
    NUMATopologyFilter PciPassthroughFilter GroupAntiAffinityFilter GroupAffinityFilter \
    ExactRamFilter ExactCoreFilter ExactDiskFilter TypeAffinityFilter";

const COSTS: [&str; 7] = [
    "RamCost",
    "VcpuCost",
    "IoOpsCost",
    "MetricsCost",
    "AffinityCost",
    "AntiAffinityCost",
    "TenantRackAffinityCost",
];

const WEIGHERS: [&str; 11] = [
    "pci",
    "ram",
    "cpu",
    "disk",
    "io_ops",
    "num_instances",
    "hypervisor_version",
    "build_failure",
    "soft_affinity",
    "soft_anti_affinity",
    "image_props",
];

pub fn settings(rng: &mut Rng, hosts: usize) -> Value {
    let built_in = built_in_filters(&Settings::default(), &[]);
    let mut filters: Vec<&str> = built_in.iter().map(|rule| &*rule.name).collect();
    filters.retain(|name| !SKIPPED_FILTERS.split(' ').any(|skipped| skipped == *name) && rng.bool());
    // These pass few hosts.
    filters.extend(["ExactCoreFilter", "TypeAffinityFilter"].into_iter().filter(|_| rng.u8(..16) == 0));
    let costs: Vec<&str> = COSTS.into_iter().filter(|_| rng.bool()).collect();
    let mut options = json!({
        "enabled_filters": filters,
        "host_subset_size": one_of(rng, [1, 1, 1, 3]),
        "shuffle_best_same_weighed_hosts": rng.u8(..4) == 0,
        "max_instances_per_host": 6,
        "max_io_ops_per_host": 5,
        "isolated_hosts": some_hosts(rng, hosts),
        "isolated_images": ["secret"],
    });
    for weigher in WEIGHERS {
        if rng.bool() {
            options[format!("{weigher}_weight_multiplier")] = json!(one_of(rng, [1.0, -1.0, 0.0, 2.5]));
        }
    }
    let driver = one_of(
        rng,
        ["filter", "filter", "filter", "filter", "filter", "least_cost", "host_filter", "simple", "zone"],
    );
    json!({
        "DEFAULT": {"scheduler_driver": driver, "least_cost_scheduler_cost_functions": ["compute_fill_first_cost_fn"]},
        "filter_scheduler": options,
        "pci": {"alias": random_hardware::aliases()},
        "solver_scheduler": {
            "scheduler_solver_costs": (rng.u8(..3) == 0).then_some(costs),
            "max_racks_per_tenant": rng.u8(1..4),
        },
        "metrics": {"weight_setting": one_of(rng, [&[][..], &["load=-0.5"]]), "required": rng.bool()},
        "aggregates": (0..5).map(|_| aggregate(rng, hosts)).collect::<Vec<_>>(),
    })
}

fn aggregate(rng: &mut Rng, hosts: usize) -> Value {
    let multiplier = format!("{}_weight_multiplier", one_of(rng, WEIGHERS));
    let mut metadata = json!({multiplier: one_of(rng, ["-2", "0", "3", "heavy"])});
    metadata["rack"] = json!(one_of(rng, ["a", "b", "c", ""]));
    for _ in 0..3 {
        let (key, value) = one_of(
            rng,
            [
                ("availability_zone", "east"),
                ("filter_tenant_id", "p0, p1"),
                ("instance_type", "f0"),
                ("ssd", "true"),
                ("os_type", "linux"),
                ("ram_allocation_ratio", "0.5"),
                ("cpu_allocation_ratio", "1"),
                ("disk_allocation_ratio", "0.8"),
                ("max_instances_per_host", "9"),
                ("max_io_ops_per_host", "2"),
                ("shared_disk", "true"),
                ("trusted_host", "trusted"),
            ],
        );
        metadata[key] = json!(value);
    }
    json!({"hosts": (0..hosts).filter(|_| rng.u8(..4) == 0).map(host_name).collect::<Vec<_>>(), "metadata": metadata})
}

pub fn capabilities(rng: &mut Rng, host: usize) -> Value {
    let scale = 1 << (host % 3);
    let guest = json!({"uuid": format!("guest-{host}"), "image_properties": {"os_type": "linux"}});
    let mut capabilities = json!({
        "instances": if rng.bool() { vec![guest] } else { vec![] },
        "disabled": rng.u8(..20) == 0,
        "forced_down": rng.u8(..20) == 0,
        "traits": one_of(rng, [&[][..], &["SSD"]]),
        "stats": {"tier": one_of(rng, ["gold", "tin"])},
        "host_ip": format!("192.0.2.{}", rng.u8(..)),
        "hypervisor_version": one_of(rng, [6_002_000, 8_002_002]),
        "supported_instances": [[one_of(rng, ["x86_64", "x86_64", "aarch64"]), "kvm", "hvm"]],
        "running_vms": rng.u8(..7),
        "num_io_ops": rng.u8(..4),
        "failed_builds": one_of(rng, [0, 0, 0, 0, 1, 4]),
        "metrics": if rng.u8(..8) == 0 { json!({}) } else { json!({"load": rng.u8(..100)}) },
    });
    for (resource, total) in [("memory_mb", 16384), ("vcpus", 8), ("local_gb", 200)] {
        if resource == "memory_mb" || rng.u8(..10) > 0 {
            capabilities[resource] = json!(total * scale);
            capabilities[format!("{resource}_used")] = json!(total * scale * rng.i64(0..10) / 8);
        }
    }
    capabilities["cpu_allocation_ratio"] = json!(one_of(rng, [1.0, 1.5, 4.0]));
    capabilities["resources"] = json!({"VGPU": rng.u8(..3)});
    if rng.u8(..4) == 0 {
        capabilities["disk_available_least"] = json!(rng.i64(-20..200));
    }
    if rng.u8(..3) == 0 {
        random_hardware::equip(&mut capabilities, rng);
    }
    capabilities
}

pub fn request(rng: &mut Rng, number: usize, hosts: usize, known: &[Name]) -> Value {
    let mut flavor = json!({
        "name": one_of(rng, ["f0", "f1"]),
        "memory_mb": one_of(rng, [512, 2048, 8192, 40000]),
        "vcpus": one_of(rng, [0, 1, 4, 16]),
        "root_gb": one_of(rng, [0, 10, 150]),
        "swap": one_of(rng, [0, 512]),
    });
    let mut properties = json!({});
    let mut others: Vec<String> = rng.choice(known).map(Name::to_string).into_iter().collect();
    others.extend([format!("guest-{}", rng.usize(..hosts)), format!("vm-{number}-0")]);
    match rng.u8(..24) {
        0 => properties["ignore_hosts"] = json!(some_hosts(rng, hosts)),
        1 => properties["force_hosts"] = json!(some_hosts(rng, hosts)),
        2 => properties["retry"] = json!({"num_attempts": 1, "hosts": some_hosts(rng, hosts)}),
        3 => flavor["extra_specs"] = json!({"resources:VGPU": rng.u8(1..4).to_string()}),
        4..8 => {
            let (key, value) = one_of(
                rng,
                [
                    ("trait:SSD", "required"),
                    ("trait:SSD", "forbidden"),
                    ("tier", "gold"),
                    ("trust:trusted_host", "trusted"),
                    ("free_ram_mb", ">= 9000"),
                    ("capabilities:num_instances", "<= 3"),
                    ("aggregate_instance_extra_specs:ssd", "true"),
                ],
            );
            flavor["extra_specs"] = json!({key: value});
        }
        8..13 => {
            let group = rng.usize(..8);
            let policy = ["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"][group % 4];
            properties["instance_group"] =
                json!({"uuid": format!("g{group}"), "policy": policy, "members": others[..group / 4]});
        }
        13 => properties["scheduler_hints"] = json!({"same_host": others}),
        14 => properties["scheduler_hints"] = json!({"different_host": others}),
        15 => {
            properties["scheduler_hints"] =
                json!({"build_near_host_ip": "192.0.2.9", "cidr": one_of(rng, ["/25", "/27"])})
        }
        16 => properties["scheduler_hints"] = json!({"query": ["<", "$num_io_ops", rng.u8(1..4)]}),
        17..20 => {
            let hint = one_of(rng, ["same_rack", "different_rack", "soft_same_host", "soft_different_host"]);
            properties["scheduler_hints"] = json!({hint: others[..rng.usize(..=others.len())]});
        }
        20 => {
            let (most, group) = (one_of(rng, [None, Some(2)]), one_of(rng, [None, Some("spread")]));
            properties["scheduler_hints"] = json!({"spread_by": "rack", "spread_max": most, "group": group});
        }
        _ => {}
    }
    if rng.u8(..8) == 0 {
        random_hardware::lay_out(&mut flavor, rng);
    }
    let ids: Vec<String> = (0..one_of(rng, [1, 1, 1, 2, 5])).map(|at| format!("vm-{number}-{at}")).collect();
    let image = match rng.u8(..12) {
        0 => json!({"id": "secret"}),
        1 => json!({"properties": {"architecture": "aarch64", "hypervisor_version_requires": ">=7"}}),
        2 | 3 => json!({"properties": {"os_type": one_of(rng, ["linux", "windows"])}}),
        _ => json!({}),
    };
    let zone = one_of(rng, [None, None, None, None, Some("east"), Some("nova")]);
    let spec = json!({
        "instance_type": flavor,
        "instance_uuids": ids,
        "instance_properties": {"project_id": one_of(rng, ["p0", "p1", "p2"]), "availability_zone": zone},
        "image": image,
        "filter": one_of(rng, ["AllHostsFilter", "InstanceTypeFilter", "JsonFilter"]),
    });
    json!({"request_spec": spec, "filter_properties": properties})
}
