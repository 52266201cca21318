//! Answers a worker's asks from the cloud. Nodes go through the reader of Nova's rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::cloud::{Cloud, Kind, Node};
use super::messages::{Uuid, host_name, node_name, number_in, object};
use super::placement;
use zonecast_core::model::Name;
use zonecast_core::nova::{self, Aggregate, Answer, Ask, Catalog, Cell, NetworkNeeds};
use zonecast_core::wire::nova::{NodeReader, ServiceRow};

/// All of a node's memory, of which Placement's capacity is the part that is not reserved.
const MEMORY_MB: i64 = 65_536;

#[derive(Default)]
pub struct Services {
    /// Each node as it was last read, since reading is most of a run's work.
    read: BTreeMap<usize, (Node, nova::Node)>,
}

impl Services {
    /// Returns `None` for an ask that has no answer.
    pub fn answer(&mut self, ask: &Ask, cloud: &mut Arc<Cloud>) -> Option<Answer> {
        Some(match ask {
            Ask::Catalog => Answer::Catalog(catalog(cloud)),
            Ask::Networks { .. } => Answer::Networks(NetworkNeeds::default()),
            Ask::Servers { cell, ids } => {
                Answer::Servers(ids.iter().filter_map(|id| server(cloud, number_in(cell), id)).collect())
            }
            Ask::Nodes { cell, only } => Answer::Nodes(self.nodes(cell, only.as_deref(), cloud, cloud)),
            Ask::Candidates { query, only } => {
                Answer::Candidates(placement::candidates(cloud, query, only.as_deref()))
            }
            Ask::Held { servers, without } => {
                Answer::Held(servers.iter().map(|server| placement::held(cloud, server, without)).collect())
            }
            Ask::Allocate(consumers) => {
                Answer::Allocate(placement::allocate(Arc::make_mut(cloud), consumers))
            }
            Ask::IsAbandoned(server) => Answer::IsAbandoned(cloud.servers[number_in(server)].is_abandoned),
            Ask::Notify { .. } => return None,
        })
    }

    /// The figures are read from `earlier`, and the services and the lists of instances from `cloud`.
    pub fn nodes(
        &mut self,
        cell: &Name,
        only: Option<&[Name]>,
        earlier: &Cloud,
        cloud: &Cloud,
    ) -> Vec<nova::Node> {
        let mut nodes = Vec::new();
        for (at, node) in cloud.nodes.iter().enumerate() {
            if node.cell != number_in(cell) || only.is_some_and(|uuids| !uuids.contains(&Uuid::Node.of(at))) {
                continue;
            }
            let node = Node { claimed: Vec::new(), saved: earlier.nodes[at].saved.clone(), ..node.clone() };
            if self.read.get(&at).is_none_or(|(last, _)| *last != node) {
                self.read.insert(at, (node.clone(), read_node(at, &node)));
            }
            let instances = Arc::new(cloud.servers_on(at).map(|server| Uuid::Server.of(server)).collect());
            nodes.push(nova::Node { instances, is_silent: node.is_silent, ..self.read[&at].1.clone() });
        }
        nodes
    }
}

fn catalog(cloud: &Cloud) -> Catalog {
    let cell = |at| Cell {
        uuid: Uuid::Cell.of(at),
        is_disabled: false,
        shares_conductor: at == 0 && cloud.shares_conductor,
    };
    let aggregate = |zone| Aggregate {
        uuid: Uuid::Aggregate.of(zone),
        name: format!("aggregate-{zone}").into(),
        hosts: (0..cloud.nodes.len())
            .filter(|&at| cloud.nodes[at].zone == Some(zone))
            .map(|at| host_name(at).into())
            .collect(),
        metadata: [("availability_zone".into(), format!("zone-{zone}").into())].into_iter().collect(),
    };
    Catalog {
        cells: (0..cloud.cells).map(cell).collect(),
        aggregates: (0..2).map(aggregate).collect(),
        ..Catalog::default()
    }
}

fn server(cloud: &Cloud, cell: usize, id: &Name) -> Option<nova::Server> {
    let row = cloud.servers[number_in(id)].row.filter(|row| row.cell == cell)?;
    Some(nova::Server {
        uuid: id.clone(),
        host: row.host.map(|node| host_name(node).into()),
        node: row.host.map(|node| node_name(node).into()),
        vm_state: Some(row.vm_state.into()),
        task_state: row.task.map(Name::from),
        deleted: row.is_deleted,
        migration_context: row.has_migration_context.then(Default::default),
    })
}

fn read_node(at: usize, node: &Node) -> nova::Node {
    let used_mb: i64 = node.saved.iter().map(|guest| guest.spec.memory_mb).sum();
    let mut row = json!({
        "id": at, "uuid": Uuid::Node.of(at), "host": host_name(at), "hypervisor_hostname": node_name(at),
        "vcpus": 16, "vcpus_used": node.saved.len(), "cpu_allocation_ratio": 4.0,
        "memory_mb": MEMORY_MB, "memory_mb_used": MEMORY_MB - node.memory_mb + used_mb, "ram_allocation_ratio": 1.0,
        "local_gb": 100, "local_gb_used": 0, "disk_allocation_ratio": 1.0,
        "hypervisor_type": "QEMU", "hypervisor_version": 1000,
        "stats": {"num_instances": node.saved.len().to_string()},
    });
    if let Some([pinned, paged, devices]) = node.slots {
        let cells = [0, 1].map(|cell| numa_cell(node, cell, pinned[cell], paged[cell]));
        row["numa_topology"] = json!(json!({"cells": cells}).to_string());
        // Nova drops a pool that has no device left.
        let free = (0..2).map(|cell| (cell, devices[cell] - taken(node, Kind::Device, cell)));
        let pools = free.filter(|&(_, count)| count > 0).map(|(cell, count)| {
            let tags = json!({"dev_type": "type-PCI"});
            object(json!({"vendor_id": "1af4", "product_id": "10f0", "numa_node": cell, "tags": tags, "count": count}))
        });
        row["pci_device_pools"] = object(json!({"objects": Vec::from_iter(pools)}));
    }
    let service = ServiceRow {
        host: host_name(at).into(),
        version: 74,
        disabled: node.is_disabled,
        forced_down: node.is_forced_down,
        ..ServiceRow::default()
    };
    let row = serde_json::from_value(row).expect("it is a compute node");
    let mut reader = NodeReader::new(Uuid::Cell.of(node.cell), 60);
    reader.read(&row, &service, Default::default(), Arc::default()).expect("its figures make sense")
}

fn taken(node: &Node, kind: Kind, cell: usize) -> usize {
    node.saved.iter().filter(|guest| guest.spec.kind == kind && guest.numa_cell == cell).count()
}

/// The first cell pins its highest CPUs first, and the second its lowest.
fn numa_cell(node: &Node, cell: usize, pinned_slots: usize, paged_slots: usize) -> Value {
    let (shared, first) = (cell * 16..cell * 16 + 8, cell * 16 + 8);
    let mut dedicated = Vec::from_iter(first..=first + 2 * pinned_slots);
    if cell == 0 {
        dedicated.reverse();
    }
    let (pinned, paged) = (taken(node, Kind::Pinned, cell), taken(node, Kind::Paged, cell));
    let huge_pages = 256 * paged_slots + 128;
    let guests = node
        .saved
        .iter()
        .filter(|it| it.numa_cell == cell && matches!(it.spec.kind, Kind::Pinned | Kind::Paged));
    json!({
        "id": cell, "cpuset": Vec::from_iter(shared), "pcpuset": dedicated, "pinned_cpus": dedicated[..2 * pinned],
        "siblings": Vec::from_iter((cell * 16..=first + 2 * pinned_slots).map(|cpu| [cpu])),
        "cpu_usage": paged, "memory": MEMORY_MB / 2,
        "memory_usage": guests.map(|guest| guest.spec.memory_mb).sum::<i64>(),
        "mempages": [
            {"size_kb": 4, "total": (MEMORY_MB as usize / 2 - 2 * huge_pages) * 256, "used": 0},
            {"size_kb": 2048, "total": huge_pages, "used": 256 * paged},
        ],
    })
}
