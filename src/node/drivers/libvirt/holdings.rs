//! Reads from a domain's XML which of the host's CPUs, pages and devices it holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use roxmltree::Node;

use super::xml::{all_at, child, ids, number, pci_address};
use crate::model::hardware::{AssignedNode, Assignment, Cell, CpuSet, EmulatorPolicy};
use crate::model::{Name, Resources};

/// What `<hugepages/>` means on x86.
const DEFAULT_HUGE_PAGE_KB: i64 = 2048;

/// What a domain is bound to, in libvirt's terms.
#[derive(Default)]
pub struct Holdings {
    /// A domain without cells of its own has one node.
    nodes: Vec<GuestNode>,
    /// The host's CPUs for each vCPU that has a `vcpupin`.
    cpus: BTreeMap<u32, CpuSet>,
    emulator_cpus: CpuSet,
    realtime_vcpus: CpuSet,
}

struct GuestNode {
    vcpus: CpuSet,
    memory_mb: i64,
    host_cells: Option<CpuSet>,
    page_size_kb: Option<i64>,
}

impl Holdings {
    /// `domain` is as libvirt prints it, with every size in KiB.
    pub fn read(domain: Node, size: &Resources) -> Self {
        let vcpus = CpuSet::span(0, size.vcpus.try_into().unwrap_or(u32::MAX));
        let node = |id: u32, vcpus, memory_mb| {
            let own =
                all_at(domain, "numatune/memnode").into_iter().find(|&it| number(it, "cellid") == Some(id));
            let binding = own.or(all_at(domain, "numatune/memory").pop());
            let host_cells = binding.and_then(|binding| ids(binding, "nodeset"));
            GuestNode { vcpus, memory_mb, host_cells, page_size_kb: page_size_kb(domain, id) }
        };
        let read_node = |cell| {
            let own = ids(cell, "cpus").unwrap_or_default().intersection(&vcpus);
            Some(node(number(cell, "id")?, own, number::<i64>(cell, "memory")? / 1024))
        };
        let mut nodes: Vec<_> = all_at(domain, "cpu/numa/cell").into_iter().filter_map(read_node).collect();
        if nodes.is_empty() {
            nodes.push(node(0, vcpus, size.memory_mb));
        }
        let pins = all_at(domain, "cputune/vcpupin").into_iter();
        let is_realtime = |it: &Node| matches!(it.attribute("scheduler"), Some("fifo" | "rr"));
        let realtime = all_at(domain, "cputune/vcpusched").into_iter().filter(is_realtime);
        Self {
            nodes,
            cpus: pins.filter_map(|pin| Some((number(pin, "vcpu")?, ids(pin, "cpuset")?))).collect(),
            emulator_cpus: all_at(domain, "cputune/emulatorpin")
                .pop()
                .and_then(|it| ids(it, "cpuset"))
                .unwrap_or_default(),
            realtime_vcpus: realtime
                .filter_map(|it| ids(it, "vcpus"))
                .flat_map(|it| Vec::from_iter(it.iter()))
                .collect(),
        }
    }

    /// The nearest assignment, for a domain that zonecast did not build. It has a node for each of the host's cells
    /// that the domain uses. A vCPU counts as pinned if it has one CPU.
    pub fn assignment(&self, cells: &[Cell]) -> Option<Arc<Assignment>> {
        let is_bound = self.cpus.values().any(|cpus| only(cpus).is_some())
            || self.nodes.iter().any(|node| node.host_cells.is_some() || node.page_size_kb.is_some());
        if !is_bound {
            return None;
        }
        let mut numa = Vec::<AssignedNode>::new();
        for node in &self.nodes {
            for AssignedNode { host_cell, vcpus, memory_mb, page_size_kb, .. } in self.parts(node, cells) {
                match numa.iter_mut().find(|it| (it.host_cell, it.page_size_kb) == (host_cell, page_size_kb))
                {
                    Some(same) => {
                        same.vcpus.add_all(&vcpus);
                        same.memory_mb += memory_mb;
                    }
                    None => numa.push(AssignedNode {
                        host_cell,
                        vcpus,
                        memory_mb,
                        page_size_kb,
                        ..Default::default()
                    }),
                }
            }
        }
        let is_pin = |cpu: &u32| self.cpus.values().any(|cpus| only(cpus) == Some(*cpu));
        let mut emulator_cpu = only(&self.emulator_cpus).filter(|cpu| !is_pin(cpu));
        for node in &mut numa {
            node.pinning =
                node.vcpus.iter().filter_map(|vcpu| Some((vcpu, only(self.cpus.get(&vcpu)?)?))).collect();
            node.realtime_vcpus = node.vcpus.intersection(&self.realtime_vcpus);
            node.emulator_cpu = emulator_cpu.take_if(|&mut cpu| cell_of(cpu, cells) == Some(node.host_cell));
        }
        let emulator_threads =
            numa.iter().any(|node| node.emulator_cpu.is_some()).then_some(EmulatorPolicy::Isolate);
        Assignment { numa, emulator_threads, ..Assignment::default() }.shared()
    }

    /// Divides a node among the cells on which its vCPUs run. Its memory follows them.
    fn parts(&self, node: &GuestNode, cells: &[Cell]) -> Vec<AssignedNode> {
        let has_pages =
            |cell: &&Cell| cell.pages.iter().any(|it| Some(it.size_kb) == node.page_size_kb && it.total > 0);
        let cell_of_vcpu = |vcpu| cell_of(only(self.cpus.get(&vcpu)?)?, cells);
        // Where nothing binds it, the kernel may put it anywhere, so this is a guess.
        let home = (node.host_cells.as_ref().and_then(|ids| ids.iter().next()))
            .or_else(|| node.vcpus.iter().find_map(cell_of_vcpu))
            .or_else(|| cells.iter().find(has_pages).or(cells.first()).map(|cell| cell.id));
        let Some(home) = home else { return Vec::new() };
        let mut by_cell = BTreeMap::<u32, CpuSet>::new();
        for vcpu in node.vcpus.iter() {
            by_cell.entry(cell_of_vcpu(vcpu).unwrap_or(home)).or_default().insert(vcpu);
        }
        if by_cell.is_empty() {
            by_cell.insert(home, CpuSet::default());
        }
        let page_mb = node.page_size_kb.map_or(1, |size_kb| (size_kb / 1024).max(1));
        let (mut memory_left_mb, mut vcpus_left) = (node.memory_mb, node.vcpus.count());
        let part = |(host_cell, vcpus): (u32, CpuSet)| {
            let share_mb =
                (memory_left_mb / page_mb).saturating_mul(vcpus.count()) / vcpus_left.max(1) * page_mb;
            vcpus_left -= vcpus.count();
            let memory_mb = if vcpus_left == 0 { memory_left_mb } else { share_mb };
            memory_left_mb -= memory_mb;
            AssignedNode {
                host_cell,
                vcpus,
                memory_mb,
                page_size_kb: node.page_size_kb,
                ..AssignedNode::default()
            }
        };
        by_cell.into_iter().map(part).collect()
    }
}

/// The elements under `devices` that give the domain a PCI function of the host, each with its address.
pub fn passed_through<'a, 'x>(domain: Node<'a, 'x>) -> impl Iterator<Item = (Node<'a, 'x>, Name)> {
    let cards =
        all_at(domain, "devices/hostdev").into_iter().filter(|it| it.attribute("type") == Some("pci"));
    let ports = all_at(domain, "devices/interface").into_iter().filter_map(|interface| {
        // One from a network's pool shows its address only as it runs.
        [interface]
            .into_iter()
            .chain(child(interface, "actual"))
            .find(|it| it.attribute("type") == Some("hostdev"))
    });
    let with_address =
        |device| Some((device, pci_address(all_at(device, "source/address").pop()?)?.to_string().into()));
    cards.chain(ports).filter_map(with_address)
}

fn page_size_kb(domain: Node, node: u32) -> Option<i64> {
    let pages = all_at(all_at(domain, "memoryBacking/hugepages").pop()?, "page");
    if pages.is_empty() {
        return Some(DEFAULT_HUGE_PAGE_KB);
    }
    let own = pages.iter().find(|&&page| ids(page, "nodeset").is_some_and(|nodes| nodes.contains(node)));
    number(*own.or(pages.iter().find(|page| !page.has_attribute("nodeset")))?, "size")
}

fn only(cpus: &CpuSet) -> Option<u32> {
    cpus.iter().next().filter(|_| cpus.count() == 1)
}

fn cell_of(cpu: u32, cells: &[Cell]) -> Option<u32> {
    cells.iter().find(|cell| cell.cpuset.contains(cpu)).map(|cell| cell.id)
}
