//! Rules that nothing obeys: a plain request is placed and told, and a strict one is refused.

use super::*;
use crate::model::{ApiError, ErrorClass};

fn strict(args: &Value) -> Request {
    small(&patched(json!({"filter_properties": {"zonecast_strict": true}}), args))
}

/// One host, in a rack, that has the instance `old`.
fn zone(settings: Value) -> Sandbox {
    fleet(patched(racks(&[&["h1"]]), &settings), &[json!({"instances": ["old"]})])
}

fn said(planner: &Sandbox, request: &Request, is_lease: bool) -> String {
    planner.view().ignored(request, is_lease).iter().map(ToString::to_string).collect()
}

fn in_group(policy: Option<&str>) -> Value {
    json!({"filter_properties": {"instance_group": {"uuid": "g", "policy": policy}}})
}

#[test]
fn what_no_rule_obeys_is_named_with_its_cure() {
    let forced = json!({"filter_properties": {"force_hosts": ["h1"]}});
    let cases = [
        (hints(json!({"different_host": "old"})), "DifferentHostFilter is not enabled; add it"),
        (hints(json!({"same_host": "old"})), "SameHostFilter is not enabled"),
        (hints(json!({"same_rack": "old"})), "SameRackFilter is not enabled"),
        (hints(json!({"different_rack": "old"})), "DifferentRackFilter is not enabled"),
        (hints(json!({"query": ["=", 1, 2]})), "JsonFilter is not enabled"),
        (hints(json!({"build_near_host_ip": "192.0.2.1"})), "SimpleCIDRAffinityFilter is not enabled"),
        (hints(json!({"soft_different_host": "old"})), "AntiAffinityCost is not enabled"),
        (hints(json!({"diferent_host": "old"})), "did you mean `different_host`?"),
        (hints(json!({"Same-Host": "old"})), "did you mean `same_host`?"),
        (hints(json!({"trait:SSD": "required"})), "give it as the request's extra spec"),
        (hints(json!({"availability_zone": "east"})), "give it as the request's availability zone"),
        (
            specs(json!({"aggregate_instance_extra_specs:ssd": "true"})),
            "AggregateInstanceExtraSpecsFilter is not",
        ),
        (specs(json!({"trust:trusted_host": "trusted"})), "TrustedFilter is not enabled"),
        (specs(json!({"resource:VGPU": "1"})), "did you mean `resources:VGPU`?"),
        (specs(json!({"Trait:X": "required"})), "did you mean `trait:X`?"),
        (specs(json!({"capability:host": "h2"})), "did you mean `capabilities:host`?"),
        (specs(json!({"hw_mem_encryption": "true"})), "did you mean `hw:mem_encryption`?"),
        (specs(json!({"hw:tpm_model": "tpm-tis"})), "it needs hw:tpm_version"),
        (specs(json!({"different_host": "old"})), "give it as the request's hint"),
        (image(json!({"trait:X": "forbidden"})), "only a flavor can forbid a trait"),
        (image(json!({"os_secureboot": "required"})), "did you mean `os_secure_boot`?"),
        (image(json!({"img_hv_requested_version": ">=99"})), "it needs hw_architecture"),
        (in_group(None), "the server group `g` is ignored: it has no policy"),
        (
            patched(in_group(Some("anti-affinity")), &forced),
            "a forced host skips ServerGroupAntiAffinityFilter",
        ),
        (patched(specs(json!({"capabilities:host": "h2"})), &forced), "skips ComputeCapabilitiesFilter"),
        (
            patched(in_group(Some("affinity")), &hints(json!({"group": "other"}))),
            "the hint `group` is ignored",
        ),
    ];
    let mut planner = zone(json!({}));
    for (args, expected) in cases {
        let (_, explanation) = planner.explain(&small(&args), Purpose::Build, None);
        assert_eq!(explanation.hosts, ["h1"], "{args}");
        assert!(
            matches!(&explanation.ignored[..], [it] if it.contains(expected)),
            "{:?}",
            explanation.ignored
        );
        let ApiError { class: error, reason, .. } = planner.shortfall(&strict(&args));
        assert!(error == ErrorClass::InvalidRequest && reason.contains(expected), "{error}: {reason}");
    }
}

#[test]
fn rules_in_force_and_keys_of_the_users_own_pass() {
    let own = [
        hints(json!({"avoid_rack": "r1", "reservation": "r", "spread_by": "rack", "same_host": "old"})),
        specs(
            json!({"quota:cpu_shares": 5, "hw_rng:allowed": true, "hw:cpu_threads": 2, "resource": "x", "tier": 1}),
        ),
        specs(json!({"trait1:X": "forbidden", "resources_a:VCPU": 1, "capabilities:host": "h1"})),
        image(
            json!({"hw_disk_bus": "scsi", "hw_vif_model": "e1000", "hw_rng_model": "virtio", "os_type": "linux"}),
        ),
        in_group(Some("anti-affinity")),
        in_group(Some("soft-affinity")),
    ];
    let filters = ["SameHostConstraint", "GroupAntiAffinityFilter", "ComputeCapabilitiesFilter"];
    let mut planner = zone(enabling(&filters));
    for args in own {
        assert_eq!(said(&planner, &small(&args), false), "");
        assert_eq!(planner.hosts_for(&strict(&args)), ["h1"], "{args}");
    }
}

#[test]
fn the_driver_a_lease_and_an_unknown_instance_can_each_leave_a_rule_idle() {
    let chance = zone(json!({"DEFAULT": {"scheduler_driver": "chance"}}));
    assert!(said(&chance, &small(&json!({"availability_zone": "east"})), false).contains("knows no zones"));

    let planner = zone(enabling(&["DifferentHostFilter"]));
    let named = small(&hints(json!({"different_host": ["old", "web"]})));
    assert!(said(&planner, &named, false).ends_with("no instance here has the id `web`"));
    let soft = strict(&in_group(Some("soft-anti-affinity")));
    assert!(planner.view().check(&soft).is_ok());
    assert!(planner.view().accept_lease(&soft).unwrap_err().reason.contains("leases heed no soft rule"));
}

#[test]
fn an_aggregates_key_is_held_against_the_rules_in_force() {
    let said = |filters: &[&str], key, value| {
        let planner = zone(enabling(filters));
        planner.policy().ignored_metadata(key, value).map(|it| it.to_string()).unwrap_or_default()
    };
    for (filters, key, value, expected) in [
        (&[][..], "availabilty_zone", "east", "did you mean `availability_zone`?"),
        (
            &[],
            "filter_tenant_id2",
            "p",
            "AggregateMultiTenancyIsolation is not enabled; add it to the workers' enabled_f",
        ),
        (&[], "ssd", "true", "no enabled filter reads it"),
        (&["AggregateRamFilter"], "ram_allocation_ratio", "1,5", "it must be a number"),
    ] {
        assert!(said(filters, key, value).contains(expected), "{key}");
    }
    for (filters, key) in [
        (&[][..], "rack"),
        (&[], "num_instances_weight_multiplier"),
        (&["AggregateInstanceExtraSpecsFilter"], "rank"),
        (&["AggregateNumInstancesFilter"], "max_instances_per_host"),
    ] {
        assert_eq!(said(filters, key, "2"), "");
    }
}
