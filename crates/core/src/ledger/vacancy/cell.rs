//! Whether one node fits one cell.

use super::pinning::{self, Threads};
use crate::ledger::fleet::scaled;
use crate::model::hardware::{
    AssignedNode, Cell, CellUse, CpuPolicy, CpuSet, Lack, Misfit, Needs, Node, PageSize, Pages,
};

#[derive(Clone, Copy)]
pub struct CellRoom<'a> {
    pub cell: &'a Cell,
    pub used: &'a CellUse,
    /// Those of the whole host.
    pub pinned: &'a CpuSet,
    pub cpu_ratio: f64,
    pub ram_ratio: f64,
    /// That of the whole host, if it counts ordinary memory apart.
    pub ordinary_room_mb: Option<i64>,
}

impl CellRoom<'_> {
    pub fn free_cpus(self) -> i64 {
        self.cell.pcpuset.count_without(self.pinned)
    }

    /// Returns the size of the node's pages, if it asked for one.
    pub fn fit(self, needs: &Needs, node: usize) -> Result<Option<i64>, Misfit> {
        if needs.needs_divided_host && self.cell.is_undivided() {
            return Err(Misfit::new(Lack::DividedCpus, needs.dedicated_cpus(), 0));
        }
        let wanted = &needs.nodes[node];
        let page_size_kb = self.pages(needs, wanted, wanted.page_size)?;
        self.shared_room(needs, wanted)?;
        let (pinned, emulator) = (wanted.pinned.count(), needs.has_emulator_cpu(node));
        if pinned > 0 || emulator {
            Misfit::unless_within(Lack::DedicatedCpus, pinned + i64::from(emulator), self.free_cpus())?;
            self.threads().check(needs.thread_policy, pinned, emulator)?;
        }
        Ok(page_size_kb)
    }

    pub fn assign(self, needs: &Needs, node: usize) -> Result<AssignedNode, Misfit> {
        let wanted = &needs.nodes[node];
        let mut assigned = AssignedNode {
            host_cell: self.cell.id,
            vcpus: wanted.vcpus.clone(),
            memory_mb: wanted.memory_mb,
            page_size_kb: self.fit(needs, node)?,
            realtime_vcpus: wanted.realtime.clone(),
            ..AssignedNode::default()
        };
        if !wanted.pinned.is_empty() || needs.has_emulator_cpu(node) {
            pinning::pin(self.threads(), needs, node, &mut assigned);
        }
        Ok(assigned)
    }

    /// Whether the node is within the cell's limits, in the pages that it was assigned.
    pub fn has_room(self, needs: &Needs, node: usize, assigned: &AssignedNode) -> bool {
        let wanted = &needs.nodes[node];
        self.pages(needs, wanted, assigned.page_size_kb.map(PageSize::Kb)).is_ok()
            && self.shared_room(needs, wanted).is_ok()
    }

    fn pages(self, needs: &Needs, node: &Node, size: Option<PageSize>) -> Result<Option<i64>, Misfit> {
        // Only the ordinary memory of a guest that pins nothing can be overcommitted.
        let needs_free_pages = size.is_some() || needs.cpu_policy != CpuPolicy::Shared;
        let asked = size.unwrap_or(PageSize::Small);
        let is_suitable = |at: usize, pages: &Pages| match asked {
            PageSize::Small => at == 0,
            PageSize::Large => at > 0,
            PageSize::Any => true,
            PageSize::Kb(size_kb) => pages.size_kb == size_kb,
        };
        let mut most_free_mb = None;
        for (at, pages) in self.cell.pages.iter().enumerate().rev() {
            if !is_suitable(at, pages) || node.memory_mb * 1024 % pages.size_kb != 0 {
                continue;
            }
            let taken = if needs_free_pages { self.used.pages[at].saturating_add(pages.reserved) } else { 0 };
            let mut free_mb = pages.mb(pages.total.saturating_sub(taken));
            if let Some(host_mb) = self.ordinary_room_mb
                && !pages.is_huge()
            {
                if !needs_free_pages {
                    let limit_mb = scaled(pages.mb(pages.total - pages.reserved), self.ram_ratio);
                    free_mb = free_mb.min(limit_mb - pages.mb(self.used.pages[at]));
                }
                // The check of the host's memory has let such a guest pass.
                if needs.may_have_huge_pages() {
                    let guest_mb: i64 = needs.nodes.iter().map(|node| node.memory_mb).sum();
                    free_mb = free_mb.min(host_mb - (guest_mb - node.memory_mb));
                }
            }
            if node.memory_mb <= free_mb {
                return Ok(size.and(Some(pages.size_kb)));
            }
            most_free_mb = most_free_mb.max(Some(free_mb));
        }
        Err(match most_free_mb {
            Some(free_mb) => Misfit::new(Lack::Pages(asked), node.memory_mb, free_mb),
            None => Misfit::new(Lack::PageSize(asked), node.memory_mb, 0),
        })
    }

    /// The limits that allocation ratios set. A dedicated guest is held to none.
    fn shared_room(self, needs: &Needs, node: &Node) -> Result<(), Misfit> {
        if needs.cpu_policy == CpuPolicy::Dedicated {
            return Ok(());
        }
        let (vcpus, cpus) = (node.vcpus.count_without(&node.pinned), self.cell.cpuset.count());
        Misfit::unless_within(Lack::SharedCpus, vcpus, cpus)?;
        Misfit::unless_within(
            Lack::SharedVcpus,
            vcpus,
            scaled(cpus, self.cpu_ratio) - self.used.shared_vcpus,
        )?;
        let free_mb = scaled(self.cell.memory_mb, self.ram_ratio).saturating_sub(self.used.memory_mb);
        Misfit::unless_within(Lack::Memory, node.memory_mb, free_mb)
    }

    fn threads(&self) -> Threads<'_> {
        Threads { cell: self.cell, pinned: self.pinned }
    }
}
