//! A report. Its reader matches keys one by one, so these types only describe them.
#![expect(dead_code, reason = "only their schemas are used")]

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::{given, message};
use crate::wire::json::OneOrMany;
use crate::wire::limits::{MAX_HOST_BYTES, MAX_LISTED};
use crate::wire::report::{Guest, HEARTBEAT_METHOD, NumaTopology};
use crate::wire::scalar::{Amount, Flag, Id, Label, Number, Ratio, Signed};

pub fn report(generator: &mut SchemaGenerator) -> Schema {
    let report = message::<Report>(generator, &["update_service_capabilities"]);
    json_schema!({ "oneOf": [report, message::<Heartbeat>(generator, &[HEARTBEAT_METHOD])] })
}

/// It stands for an earlier report, since which nothing but the metrics has changed.
#[derive(JsonSchema)]
#[schemars(transform = given(&["host", "sequence", "since"]))]
struct Heartbeat {
    #[schemars(extend("maxLength" = MAX_HOST_BYTES))]
    host: Label,
    sequence: Number,
    /// The `sequence` of that report.
    since: Number,
    metrics: Option<Value>,
}

#[derive(JsonSchema)]
#[schemars(transform = given(&["host"]))]
struct Report {
    /// The topic, which is `compute` if absent.
    service_name: Label,
    #[schemars(extend("maxLength" = MAX_HOST_BYTES))]
    host: Label,
    /// One for each hypervisor. A compute host needs a memory figure.
    capabilities: OneOrMany<Capabilities>,
}

/// Other keys are kept for the filters to read.
#[derive(JsonSchema)]
#[schemars(transform = given(&[]))]
struct Capabilities {
    memory_mb: Amount,
    memory_mb_used: Amount,
    /// It counts only if `memory_mb` or `memory_mb_used` is absent.
    free_ram_mb: Signed,
    /// `memory_mb` and `memory_mb_used` are about ordinary pages alone.
    memory_excludes_huge_pages: Flag,
    ram_allocation_ratio: Ratio,
    vcpus: Amount,
    vcpus_used: Amount,
    /// The pinned vCPUs of its guests, if its dedicated CPUs are not among `vcpus`.
    vcpus_pinned: Amount,
    cpu_allocation_ratio: Ratio,
    numa_topology: Option<NumaTopology>,
    pci_device_pools: Option<Vec<Pool>>,
    local_gb: Amount,
    local_gb_used: Amount,
    free_disk_gb: Signed,
    disk_available_least: Signed,
    disk_allocation_ratio: Ratio,
    /// Countable resources, by name.
    resources: Option<BTreeMap<String, Resource>>,
    running_vms: Amount,
    failed_builds: Amount,
    num_io_ops: Amount,
    current_workload: Amount,
    hypervisor_hostname: Label,
    hypervisor_type: Label,
    /// Such as 8002002 or "8.2.2".
    hypervisor_version: Value,
    /// Rows of architecture, hypervisor and mode.
    supported_instances: Option<Vec<Vec<Label>>>,
    traits: Option<Vec<Id>>,
    host_ip: Label,
    /// Hosts that give the same name can run a guest from the same disk.
    shared_storage: Label,
    /// An object, or its JSON in a string. So are `stats` and `metrics`.
    cpu_info: Value,
    stats: Value,
    metrics: Value,
    disabled: Flag,
    /// Why the host cannot list its guests. It should say `disabled` too.
    driver_error: Option<String>,
    enabled: Flag,
    forced_down: Flag,
    /// The host sends `service_unchanged` in place of a report that would say nothing new.
    sends_heartbeats: Flag,
    /// The host answers each `terminate_instance` with `instance_deleted`.
    confirms_deletes: Flag,
    /// The host takes `set_lease_end`, and lists that time as the guest's `lease_ends_at`.
    keeps_lease_ends: Flag,
    /// The host answers each other command with `action_ended`.
    confirms_commands: Flag,
    /// The host asks before it begins a move, says how each has ended, and can resize a guest in place.
    confirms_moves: Flag,
    /// The host moves a guest that has a PCI device only while it is stopped, even if that is `live_migratable`.
    moves_devices_cold: Flag,
    /// A rising integer or timestamp, by which an overtaken report is ignored.
    #[schemars(extend("minimum" = 0))]
    sequence: Number,
    /// The greatest `position` of any cast that the node has taken.
    zonecast_position: Option<u64>,
    /// An empty list says that there are no guests. An absent key says nothing.
    #[schemars(length(max = MAX_LISTED))]
    instances: Option<Vec<Listed>>,
    /// The instances that the host has lost to others, and keeps until it gets `clear_leftover`.
    #[schemars(length(max = MAX_LISTED))]
    leftovers: Option<Vec<Id>>,
    /// The instances that are listed as `stopped`, and are yet to be started. An evacuation starts them.
    #[schemars(length(max = MAX_LISTED))]
    to_start: Option<Vec<Id>>,
}

/// One card, or the virtual functions of one port. Other keys are tags.
#[derive(JsonSchema)]
#[schemars(transform = given(&["count"]))]
struct Pool {
    vendor_id: Label,
    product_id: Label,
    /// `type-PCI`, `type-PF`, `type-VF` or `vdpa`.
    dev_type: Label,
    /// For virtual functions, that of their port.
    address: Label,
    numa_node: Signed,
    /// How many are free.
    count: Amount,
    /// How many there are.
    total: Amount,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Resource {
    Total(Amount),
    #[schemars(transform = given(&["total"]))]
    Inventory {
        total: Amount,
        used: Amount,
        allocation_ratio: Ratio,
    },
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Listed {
    Id(Id),
    Number(u64),
    Described(Box<Guest<'static>>),
}
