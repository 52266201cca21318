//! Chooses the dedicated CPUs of one node, core by core.

use crate::model::hardware::{AssignedNode, Cell, Core, CpuSet, Lack, Misfit, Needs, ThreadPolicy};

/// The free dedicated threads of one cell.
#[derive(Clone, Copy)]
pub struct Threads<'a> {
    pub cell: &'a Cell,
    pub pinned: &'a CpuSet,
}

impl<'a> Threads<'a> {
    fn is_free(self, cpu: u32) -> bool {
        self.cell.pcpuset.contains(cpu) && !self.pinned.contains(cpu)
    }

    /// Holds a node that has free CPUs enough to its thread policy.
    pub fn check(self, policy: ThreadPolicy, vcpus: i64, emulator: bool) -> Result<(), Misfit> {
        match policy {
            ThreadPolicy::Prefer => Ok(()),
            ThreadPolicy::Require => {
                let most = (2..=self.largest_core()).map(|each| self.cores_with(each).count() * each).max();
                Misfit::unless_within(Lack::Siblings, vcpus, most.unwrap_or(0) as i64)
            }
            ThreadPolicy::Isolate => {
                // On a divided host a guest would hold threads that it was not charged for.
                let largest = self.largest_core();
                let whole = if largest == 1 || self.cell.is_undivided() {
                    self.cores_with(largest).count()
                } else {
                    0
                };
                Misfit::unless_within(Lack::WholeCores, vcpus + i64::from(emulator), whole as i64)
            }
        }
    }

    fn largest_core(self) -> usize {
        self.cell.siblings.iter().map(Core::len).max().unwrap_or(1)
    }

    fn free_in(self, core: &'a Core) -> impl Iterator<Item = u32> + 'a {
        core.iter().copied().filter(move |&cpu| self.is_free(cpu))
    }

    /// The cores that have at least so many free threads.
    fn cores_with(self, threads: usize) -> impl Iterator<Item = &'a Core> {
        self.cell.siblings.iter().filter(move |core| self.free_in(core).count() >= threads)
    }

    /// So many threads of each core that has them.
    fn each_of(self, threads: usize) -> impl Iterator<Item = u32> + 'a {
        self.cores_with(threads).flat_map(move |core| self.free_in(core).take(threads))
    }

    fn all(self) -> impl Iterator<Item = u32> + 'a {
        self.cell.siblings.iter().flat_map(move |core| self.free_in(core))
    }
}

/// Pins a node that has passed [`Threads::check`].
pub fn pin(threads: Threads, needs: &Needs, node: usize, assigned: &mut AssignedNode) {
    let (vcpus, emulator) = (&needs.nodes[node].pinned, needs.has_emulator_cpu(node));
    let (count, largest) = (vcpus.count() as usize, threads.largest_core());
    if needs.thread_policy == ThreadPolicy::Isolate {
        let cores: Vec<&Core> = threads.cores_with(largest).take(count + usize::from(emulator)).collect();
        assigned.pinning = vcpus.iter().zip(cores.iter().map(|core| core[0])).collect();
        assigned.emulator_cpu = cores.get(count).map(|core| core[0]);
        assigned.idle_cpus = cores.iter().flat_map(|core| &core[1..]).copied().collect();
        return;
    }
    // Under `require` this ends before it reaches one thread of each core.
    assigned.pinning =
        match (1..=largest).rev().find(|&each| threads.cores_with(each).count() * each >= count) {
            Some(each) => vcpus.iter().zip(threads.each_of(each)).collect(),
            None => vcpus.iter().zip(threads.all()).collect(),
        };
    if emulator {
        let taken: CpuSet = assigned.held_cpus().collect();
        assigned.emulator_cpu = threads.all().find(|&cpu| !taken.contains(cpu));
    }
}
