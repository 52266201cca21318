//! From a message of Nova's to the query for Placement, and from Placement's answer to room.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::model::ErrorClass;
use crate::wire::nova::testing::{call, object};

fn catalog() -> Catalog {
    let aggregate = |uuid: &str, key: &str, value: &str| Aggregate {
        uuid: uuid.into(),
        name: uuid.to_uppercase().into(),
        metadata: [(key.into(), value.into())].into(),
        ..Aggregate::default()
    };
    let traits = ["COMPUTE_IMAGE_TYPE_RAW", "COMPUTE_STORAGE_BUS_SCSI", "HW_ARCH_X86_64"];
    Catalog {
        cells: [("on", false), ("off", true)]
            .map(|(uuid, is_disabled)| Cell { uuid: uuid.into(), is_disabled, ..Cell::default() })
            .into(),
        aggregates: vec![
            aggregate("east", "availability_zone", "east"),
            aggregate("own", "filter_tenant_id2", "mine"),
            aggregate("licensed", "trait:CUSTOM_LICENCE", "required"),
        ],
        standard_traits: Arc::new(traits.map(Into::into).into()),
    }
}

fn demand(spec: &Value, settings: &Settings) -> Demand {
    Demand::new(&call(spec), &NetworkNeeds::default(), &catalog(), 0, settings).unwrap()
}

/// Without the trait that every query forbids.
fn text(query: &Query) -> String {
    let parts = query.parameters().into_iter().map(|(name, value)| format!("{name}={value}"));
    let text = Vec::from_iter(parts).join(" ");
    assert!(text.contains("!COMPUTE_STATUS_DISABLED"), "{text}");
    text.replace("root_required=!COMPUTE_STATUS_DISABLED ", "").replace(",!COMPUTE_STATUS_DISABLED", "")
}

fn with_specs(extra_specs: Value) -> Value {
    json!({"flavor": object(json!({"memory_mb": 512, "vcpus": 4, "root_gb": 1, "ephemeral_gb": 2, "swap": 1, "extra_specs": extra_specs}))})
}

fn with_image(disk_format: &str, properties: Value) -> Value {
    json!({"image": object(json!({"disk_format": disk_format, "properties": object(properties)}))})
}

#[test]
fn extra_specs_replace_and_add_to_the_flavors_resources() {
    let cases = [
        (json!({}), "resources=DISK_GB:4,MEMORY_MB:512,VCPU:4"),
        (
            json!({"resources:VCPU": "0", "resources:MEMORY_MB": "0", "resources:DISK_GB": "0", "resources:CUSTOM_IRON": "1"}),
            "resources=CUSTOM_IRON:1",
        ),
        (
            json!({"resources:NOTHING": "1", "resources:VGPU": "many", "trait:A": "wanted"}),
            "resources=DISK_GB:4,MEMORY_MB:512,VCPU:4",
        ),
        (
            json!({"resources1:VCPU": "2", "trait1:A": "required", "resources_b:VGPU": "1", "group_policy": "isolate"}),
            "group_policy=isolate resources=DISK_GB:4,MEMORY_MB:512 resources1=VCPU:2 required1=A resources_b=VGPU:1",
        ),
        (
            json!({"hw:pmem": "4GB, 4GB,x--y", "trait:B": "forbidden"}),
            "resources=CUSTOM_PMEM_NAMESPACE_4GB:2,CUSTOM_PMEM_NAMESPACE_X_Y:1,DISK_GB:4,MEMORY_MB:512,VCPU:4 required=!B",
        ),
        (
            json!({"hw:mem_encryption": "true", "hw:virtio_packed_ring": "true"}),
            "root_required=COMPUTE_NET_VIRTIO_PACKED resources=DISK_GB:4,MEMORY_MB:512,MEM_ENCRYPTION_CONTEXT:1,VCPU:4 \
             required=HW_CPU_X86_AMD_SEV",
        ),
    ];
    for (specs, expected) in cases {
        assert_eq!(text(&demand(&with_specs(specs), &Settings::default()).query), expected);
    }
    let mut on_volume = with_specs(json!({}));
    on_volume["is_bfv"] = true.into();
    assert_eq!(demand(&on_volume, &Settings::default()).size.disk_gb, 3);
}

#[test]
fn pinned_cpus_are_pcpus_and_only_a_dedicated_guest_has_a_fallback() {
    let pinned = |policy: &str, shared: &[u32], pinned: &[u32]| {
        let cell = json!({"cpuset": shared, "pcpuset": pinned, "memory": 512, "cpu_policy": policy, "cpu_thread_policy": "isolate"});
        let mut spec = with_specs(json!({}));
        spec["numa_topology"] =
            object(json!({"cells": [object(cell)], "emulator_threads_policy": "isolate"}));
        spec
    };
    let dedicated = demand(&pinned("dedicated", &[], &[0, 1, 2, 3]), &Settings::default());
    assert_eq!(
        text(&dedicated.query),
        "resources=DISK_GB:4,MEMORY_MB:512,PCPU:5 required=!HW_CPU_HYPERTHREADING"
    );
    assert_eq!(text(dedicated.query.fallback.as_ref().unwrap()), "resources=DISK_GB:4,MEMORY_MB:512,VCPU:4");
    let without = Settings { disable_fallback_pcpu_query: true, ..Settings::default() };
    assert_eq!(demand(&pinned("dedicated", &[], &[0, 1, 2, 3]), &without).query.fallback, None);
    let mixed = demand(&pinned("mixed", &[0], &[1, 2, 3]), &Settings::default()).query;
    assert_eq!((mixed.amount("VCPU"), mixed.amount("PCPU"), &mixed.fallback), (Some(1), Some(4), &None));
}

#[test]
fn each_pre_filter_narrows_only_when_it_is_on() {
    let all = Settings {
        limit_tenants_to_placement_aggregate: true,
        enable_isolated_aggregate_filtering: true,
        query_placement_for_image_type_support: true,
        image_metadata_prefilter: true,
        ..Settings::default()
    };
    let mut spec = with_image("raw", json!({"hw_disk_bus": "scsi", "hw_architecture": "x86_64"}));
    (spec["availability_zone"], spec["project_id"]) = ("east".into(), "mine".into());
    let plain = "resources=DISK_GB:1,MEMORY_MB:512,VCPU:1";
    assert_eq!(text(&demand(&spec, &Settings::default()).query), format!("{plain} member_of=in:east"));
    let narrowed = demand(&spec, &all);
    let traits = "root_required=COMPUTE_IMAGE_TYPE_RAW,COMPUTE_STORAGE_BUS_SCSI,HW_ARCH_X86_64";
    assert_eq!(
        text(&narrowed.query),
        format!("{traits} {plain} member_of=in:east member_of=in:own member_of=!in:licensed")
    );
    assert_eq!(narrowed.narrowing.aggregates[2].names, BTreeSet::from(["LICENSED".into()]));
    assert_eq!(narrowed.narrowing.cells, ["on".into()]);

    // No such zone, no aggregate of its own, values that have no trait, and the trait that opens the aggregate.
    let properties =
        json!({"hw_disk_bus": "scsi", "hw_video_model": "odd", "traits_required": ["CUSTOM_LICENCE"]});
    let mut spec = with_image("odd", properties);
    spec["availability_zone"] = "nova".into();
    assert_eq!(text(&demand(&spec, &all).query), format!("{plain} required=CUSTOM_LICENCE"));
    let strict = Settings { placement_aggregate_required_for_tenants: true, ..all };
    let refusal = Demand::new(&call(&spec), &NetworkNeeds::default(), &catalog(), 0, &strict).unwrap_err();
    assert_eq!(refusal.class, ErrorClass::NoValidHost);
}

#[test]
fn ports_and_devices_bring_groups_segments_and_the_owners_trait() {
    let group = |id: &str| object(json!({"requester_id": id, "resources": {"CUSTOM_X": 1}}));
    let spec = json!({
        "requested_resources": [group("port"), group("alias-0")],
        "pci_requests": object(json!({"requests": [object(json!({"count": 1, "alias_name": "gpu", "request_id": "alias"}))]})),
        "request_level_params": object(json!({"same_subtree": [["port", "alias-0"]]})),
    });
    let mut networks =
        NetworkNeeds { has_remote_managed_port: true, segments: vec![["a".into(), "b".into()].into()] };
    let demand =
        |networks: &NetworkNeeds| Demand::new(&call(&spec), networks, &catalog(), 73, &Settings::default());
    assert_eq!(
        text(&demand(&networks).unwrap().query),
        "group_policy=none root_required=COMPUTE_REMOTE_MANAGED_PORTS,OWNER_NOVA same_subtree=port,alias-0 \
         resources=DISK_GB:1,MEMORY_MB:512,VCPU:1 member_of=in:a,b \
         resourcesalias-0=CUSTOM_X:1 requiredalias-0=OWNER_NOVA resourcesport=CUSTOM_X:1"
    );
    networks.segments.push(BTreeSet::new());
    assert!(demand(&networks).unwrap_err().reason.contains("routed network"));
}

fn candidates(requests: &[&[(&str, &str, i64)]], providers: &[(&str, &str, &str, i64)]) -> Candidates {
    let allocation = |parts: &&[(&str, &str, i64)]| Allocation {
        allocations: parts
            .iter()
            .map(|&(at, class, amount)| (at.into(), Share { resources: [(class.into(), amount)].into() }))
            .collect(),
        ..Allocation::default()
    };
    let provider = |&(uuid, root, class, capacity): &(&str, &str, &str, i64)| {
        let resources = [(class.into(), Inventory { capacity, used: 0 })].into();
        (uuid.into(), Provider { root_provider_uuid: root.into(), resources, traits: Vec::new() })
    };
    Candidates::new(requests.iter().map(allocation).collect(), providers.iter().map(provider).collect())
}

#[test]
fn a_batch_takes_each_of_a_hosts_cards_and_no_more_of_a_shared_pool_than_it_has() {
    let found = candidates(
        &[
            &[("card1", "VGPU", 1), ("pool", "DISK_GB", 10)],
            &[("card2", "VGPU", 1), ("pool", "DISK_GB", 10)],
            &[("b", "VGPU", 1), ("pool", "DISK_GB", 10)],
        ],
        &[
            ("card1", "a", "VGPU", 1),
            ("card2", "a", "VGPU", 1),
            ("b", "b", "VGPU", 9),
            ("pool", "pool", "DISK_GB", 30),
        ],
    );
    let (offered, [a, b]) = (found.offered(5), ["a".into(), "b".into()]);
    assert_eq!((offered["a"], offered["b"]), (2, 3));
    let allotted = found.allot([&a, &a, &b]).unwrap();
    assert!(allotted[0].allocations.contains_key("card1") && allotted[1].allocations.contains_key("card2"));
    assert_eq!(found.allot([&a, &a, &b, &b]), None);
    assert!(found.has_strangers(|root| root == "a") && !found.has_strangers(|root| root != "pool"));
}

#[test]
fn the_fallback_leaves_out_hosts_that_have_dedicated_cpus() {
    let mut found = Candidates::default();
    let providers = [("old", "old", "VCPU", 8), ("new", "new", "VCPU", 8), ("cell", "new", "PCPU", 8)];
    found.append_fallback(candidates(&[&[("old", "VCPU", 4)], &[("new", "VCPU", 4)]], &providers));
    assert_eq!((found.has("old"), found.has("new")), (true, false));
}

#[test]
fn a_claim_ends_only_once_a_node_counts_its_server_or_none_will() {
    use Sighting::{Counted, Ended, Pending};
    let server = |fields: Value| serde_json::from_value::<Server>(fields).unwrap();
    for (fields, expected) in [
        (json!({"vm_state": "building", "task_state": "scheduling"}), Pending),
        (json!({"vm_state": "building", "host": "a"}), Pending),
        (json!({"vm_state": "building", "host": "a", "task_state": "spawning"}), Ended),
        (json!({"vm_state": "error"}), Ended),
        (json!({"vm_state": "building", "deleted": true}), Ended),
    ] {
        assert_eq!(server(fields.clone()).after_boot(), expected, "{fields}");
    }
    for (fields, expected) in [
        (json!({"host": "a", "task_state": "resize_prep", "migration_context": null}), Pending),
        (json!({"host": "a", "task_state": "migrating", "migration_context": {}}), Counted),
        (json!({"host": "b", "task_state": "resize_finish", "migration_context": {}}), Ended),
        (json!({"host": "a"}), Ended),
    ] {
        assert_eq!(server(fields.clone()).after_move("b"), expected, "{fields}");
    }
}
