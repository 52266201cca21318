//! Asks libvirt what the host can run, what its CPU is called, and which cells it has.

use roxmltree::{Document, Node};

use super::virsh::Virsh;
use super::xml::{all_at, child, children, ids, number, text};
use crate::model::Name;
use crate::model::hardware::{Cell, Core, CpuSet, Pages};
use crate::node::drivers::Error;
use crate::node::machine::cpu;
use zonecast_core::agent::driver::{AddressWidth, Cpu, CpuTopology};

/// The host as Nova's libvirt driver describes it.
#[derive(Debug, Clone)]
pub struct Capabilities {
    pub cpu: Cpu,
    /// Rows of architecture, domain type and VM mode.
    pub supported_instances: Vec<[Name; 3]>,
    /// Each has all its CPUs in `cpuset`.
    pub cells: Vec<Cell>,
}

impl Capabilities {
    pub async fn ask(virsh: &Virsh) -> Result<Self, Error> {
        let xml = virsh.run(&["capabilities"]).await?;
        let mut capabilities = Self::read(&xml, cpu::measure())?;
        // They leave out the features that the model implies. Not every architecture can list those.
        if let Ok(expanded) = virsh.feed(&["cpu-baseline", "--features", "--file", "/dev/stdin"], &xml).await
            && let Ok(expanded) = Document::parse(&expanded)
        {
            capabilities.cpu.features.extend(features(expanded.root_element()));
        }
        Ok(capabilities)
    }

    /// What libvirt does not say of the CPU stays as `measured` has it.
    fn read(xml: &str, measured: Cpu) -> Result<Self, Error> {
        let document = parse(xml)?;
        let root = document.root_element();
        let cpu = match child(root, "host").and_then(|host| child(host, "cpu")) {
            Some(described) => read_cpu(described, measured),
            None => measured,
        };
        // Guests are built for the host's own architecture, so what QEMU could only emulate is left out.
        let is_native = |arch: &str| arch == cpu.arch || (arch, &*cpu.arch) == ("i686", "x86_64");
        let mut supported_instances = Vec::new();
        for guest in children(root, "guest").filter(|&guest| text(guest, "os_type") == Some("hvm")) {
            let Some(arch) = child(guest, "arch") else { continue };
            let Some(name) = arch.attribute("name").filter(|name| is_native(name)) else { continue };
            let kinds = children(arch, "domain").filter_map(|domain| domain.attribute("type"));
            supported_instances.extend(kinds.map(|kind| [name, kind, "hvm"].map(Name::from)));
        }
        let cells = all_at(root, "host/topology/cells/cell").into_iter().filter_map(read_cell).collect();
        Ok(Self { cpu, supported_instances, cells })
    }
}

/// Parses what `virsh capabilities` prints.
pub fn parse(xml: &str) -> Result<Document<'_>, Error> {
    Document::parse(xml).map_err(|error| failed!("cannot read libvirt's capabilities: {error}"))
}

fn read_cpu(cpu: Node, mut measured: Cpu) -> Cpu {
    let topology = || {
        let count = |name| child(cpu, "topology")?.attribute(name)?.parse().ok();
        let cells = cpu.parent()?.descendants().filter(|node| node.has_tag_name("cell")).count().max(1);
        Some(CpuTopology {
            cells,
            sockets: count("sockets")?,
            cores: count("cores")?,
            threads: count("threads")?,
        })
    };
    let width = child(cpu, "maxphysaddr").and_then(|width| {
        Some(AddressWidth {
            mode: width.attribute("mode")?.into(),
            bits: width.attribute("bits")?.parse().ok()?,
        })
    });
    // The kernel's `sse4_2` is libvirt's `sse4.2`, and a flavor may name either.
    measured.features.extend(features(cpu));
    Cpu {
        arch: text(cpu, "arch").map_or(measured.arch, Into::into),
        vendor: text(cpu, "vendor").map_or(measured.vendor, Into::into),
        model: text(cpu, "model").map_or(measured.model, Into::into),
        features: measured.features,
        topology: topology().or(measured.topology),
        maxphysaddr: width.or(measured.maxphysaddr),
    }
}

fn features(cpu: Node) -> Vec<String> {
    let is_present = |feature: &Node| !matches!(feature.attribute("policy"), Some("disable" | "forbid"));
    children(cpu, "feature")
        .filter(is_present)
        .filter_map(|it| it.attribute("name"))
        .map(Into::into)
        .collect()
}

fn read_cell(cell: Node) -> Option<Cell> {
    // A CPU that is offline is listed with no siblings.
    let cpus =
        Vec::from_iter(all_at(cell, "cpus/cpu").into_iter().filter(|cpu| cpu.has_attribute("siblings")));
    let cpuset: CpuSet = cpus.iter().filter_map(|&cpu| number(cpu, "id")).collect();
    let (mut siblings, mut unlisted) = (Vec::<Core>::new(), cpuset.clone());
    for threads in cpus.iter().filter_map(|&cpu| ids(cpu, "siblings")) {
        let threads = threads.intersection(&unlisted);
        unlisted = unlisted.without(&threads);
        siblings.extend((!threads.is_empty()).then(|| threads.iter().collect()));
    }
    let socket = cpus.first().and_then(|&cpu| number(cpu, "socket_id"));
    let pages = |pages: Node| {
        let size_kb = number(pages, "size").filter(|&size_kb| size_kb > 0)?;
        Some(Pages { size_kb, total: pages.text()?.parse().ok()?, ..Pages::default() })
    };
    Some(Cell {
        id: number(cell, "id")?,
        socket: socket.filter(|_| cpus.iter().all(|&cpu| number(cpu, "socket_id") == socket)),
        cpuset,
        siblings,
        memory_mb: text(cell, "memory").and_then(|kb| kb.parse::<i64>().ok()).unwrap_or(0) / 1024,
        pages: children(cell, "pages").filter_map(pages).collect(),
        ..Cell::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_host_has_libvirts_cpu_its_cells_and_a_row_for_each_domain_type_that_it_can_build() {
        let guest = |arch, kinds: &[&str]| {
            let domains: String = kinds.iter().map(|kind| format!("<domain type='{kind}'/>")).collect();
            format!("<guest><os_type>hvm</os_type><arch name='{arch}'>{domains}</arch></guest>")
        };
        let xml = format!(
            "<capabilities><host><cpu><arch>x86_64</arch><model>EPYC-Rome</model><vendor>AMD</vendor>\
             <topology sockets='1' dies='1' cores='8' threads='2'/><maxphysaddr mode='emulate' bits='43'/>\
             <feature name='sse4.2'/><feature policy='disable' name='xsaves'/></cpu>\
             <topology><cells num='2'><cell id='0'><memory unit='KiB'>4194304</memory>\
             <pages unit='KiB' size='4'>524288</pages><pages unit='KiB' size='1048576'>2</pages><cpus>\
             <cpu id='0' socket_id='1' siblings='0,8'/><cpu id='1' socket_id='1' siblings='1'/>\
             <cpu id='8' socket_id='1' siblings='0,8'/><cpu id='9'/></cpus></cell>\
             <cell id='8'><cpus><cpu id='2' socket_id='0' siblings='2'/><cpu id='3' socket_id='2' siblings='3'/>\
             </cpus></cell></cells></topology></host>{}{}{}</capabilities>",
            guest("aarch64", &["qemu"]),
            guest("i686", &["kvm"]),
            guest("x86_64", &["qemu", "kvm"]),
        );
        let measured = Cpu { features: ["sse4_2".into()].into(), ..Cpu::default() };

        let Capabilities { cpu, supported_instances, cells } = Capabilities::read(&xml, measured).unwrap();

        let rows = json!([["i686", "kvm", "hvm"], ["x86_64", "qemu", "hvm"], ["x86_64", "kvm", "hvm"]]);
        assert_eq!(json!(supported_instances), rows);
        let expected = json!({
            "arch": "x86_64", "vendor": "AMD", "model": "EPYC-Rome", "features": ["sse4.2", "sse4_2"],
            "topology": {"cells": 2, "sockets": 1, "cores": 8, "threads": 2},
            "maxphysaddr": {"mode": "emulate", "bits": 43},
        });
        assert_eq!(json!(cpu), expected);
        let expected = json!([
            {"id": 0, "socket": 1, "cpuset": [0, 1, 8], "siblings": [[0, 8], [1]], "memory": 4096,
             "mempages": [{"size_kb": 4, "total": 524_288}, {"size_kb": 1_048_576, "total": 2}]},
            {"id": 8, "socket": null, "cpuset": [2, 3], "siblings": [[2], [3]]},
        ]);
        assert_eq!(cells, serde_json::from_value::<Vec<Cell>>(expected).unwrap());
    }
}
