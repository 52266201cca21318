//! Prints a host's cells and devices, and what a guest has of them.

use std::io::{self, Write};

use super::amounts::amount;
use super::{NORMAL, Table};
use crate::model::hardware::{Assignment, Cell, CpuSet, PageSize, Pages, Pool, Topology};
use crate::model::{Name, Resource};

/// A label and a text for each node, and for each pool of devices.
pub fn assignment(assignment: &Assignment) -> impl Iterator<Item = (String, String)> {
    let nodes = assignment.numa.iter().enumerate().map(|(at, node)| (format!("node {at}"), node.to_string()));
    nodes.chain(assignment.pci.iter().map(|devices| ("devices".into(), devices.to_string())))
}

/// "cells 0-1, CPUs 2-5, 1 of 10de:20b5"
pub fn summary(Assignment { numa, pci, .. }: &Assignment) -> String {
    let cells: CpuSet = numa.iter().map(|node| node.host_cell).collect();
    let cpus: CpuSet = numa.iter().flat_map(|node| node.held_cpus()).collect();
    let sets = [("cell", cells), ("CPU", cpus)].into_iter().filter(|(_, ids)| !ids.is_empty());
    let sets = sets.map(|(noun, ids)| format!("{noun}{} {ids}", if ids.count() > 1 { "s" } else { "" }));
    let devices =
        pci.iter().map(|it| format!("{} of {}:{}", it.count, it.kind.vendor_id, it.kind.product_id));
    sets.chain(devices).collect::<Vec<_>>().join(", ")
}

pub fn print_topology(out: &mut impl Write, topology: &Topology) -> io::Result<()> {
    if !topology.cells().is_empty() {
        let titles = ["cell", "socket", "memory", "shared CPUs", "dedicated CPUs", "free CPUs", "huge pages"];
        writeln!(out)?;
        Table::sparse(titles, topology.cells().iter().map(|it| (NORMAL, cell(it))).collect())
            .write(out, |_| false)?;
    }
    if !topology.pools().is_empty() {
        let titles = ["device", "type", "address", "cell", "free", "tags"];
        writeln!(out)?;
        Table::sparse(titles, topology.pools().iter().map(|it| (NORMAL, pool(it))).collect())
            .write(out, |_| false)?;
    }
    Ok(())
}

fn cell(cell: &Cell) -> [Option<Name>; 7] {
    let [used, total] = [cell.memory_used_mb, cell.memory_mb].map(|mb| amount(&Resource::Ram, mb));
    let free = cell.pcpuset.without(&cell.pinned_cpus);
    let pages = |&Pages { size_kb, total, used, reserved }: &Pages| {
        format!("{}: {} of {total} free", PageSize::Kb(size_kb), (total - used - reserved).max(0))
    };
    let huge: Vec<_> = cell.pages.iter().filter(|it| it.is_huge() && it.total > 0).map(pages).collect();
    let (has_shared, has_dedicated) = (!cell.cpuset.is_empty(), !cell.pcpuset.is_empty());
    [
        Some(cell.id.to_string()),
        cell.socket.map(|socket| socket.to_string()),
        Some(format!("{used} of {total}")),
        has_shared.then(|| format!("{} ({} vCPUs)", cell.cpuset, cell.cpu_usage)),
        has_dedicated
            .then(|| format!("{} ({} of {} free)", cell.pcpuset, free.count(), cell.pcpuset.count())),
        (!free.is_empty()).then(|| free.to_string()),
        (!huge.is_empty()).then(|| huge.join(", ")),
    ]
    .map(|text| text.map(Name::from))
}

fn pool(Pool { kind, count, total, is_total_reported }: &Pool) -> [Option<Name>; 6] {
    let tags: Vec<_> = kind.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        Some(format!("{}:{}", kind.vendor_id, kind.product_id).into()),
        kind.dev_type.map(|it| it.name().into()),
        kind.address.clone(),
        kind.numa_node.map(|cell| cell.to_string().into()),
        Some(if *is_total_reported { format!("{count} of {total}") } else { count.to_string() }.into()),
        (!tags.is_empty()).then(|| tags.join(" ").into()),
    ]
}
