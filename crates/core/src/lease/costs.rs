//! How long suspension, resumption, shutdown and copying take.

use std::collections::BTreeMap;

use super::settings::{Exclusion, Preparation, Settings, Suspension};
use crate::model::lease::{DiskImage, HostNumber, MAX_SECONDS, MEMORY, Seconds, Terms, VmGroup};

/// Which way a VM's memory goes.
#[derive(Debug, Clone, Copy)]
pub enum MemoryOp {
    Suspend,
    Resume,
}

impl Settings {
    pub(super) fn can_suspend(&self, terms: &Terms) -> bool {
        match self.suspension {
            Suspension::None => false,
            Suspension::SerialOnly => terms.vm_count() == 1,
            Suspension::All => true,
        }
    }

    /// The image that must be brought to a lease's hosts, if any.
    pub(super) fn image_to_send<'a>(&self, terms: &'a Terms) -> Option<&'a DiskImage> {
        terms.image.as_ref().filter(|_| self.lease_preparation == Preparation::Imagetransfer)
    }

    pub(super) fn shutdown_s(&self, terms: &Terms) -> Seconds {
        capped(self.shutdown_time + self.enactment_overhead * terms.vm_count() as Seconds)
    }

    /// What planning assumes before it knows the hosts.
    pub(super) fn estimate_s(&self, op: MemoryOp, terms: &Terms) -> Seconds {
        self.override_s(op).unwrap_or_else(|| self.serial_s(op, terms))
    }

    /// One VM after another: the most that it can take on any hosts.
    pub(super) fn serial_s(&self, op: MemoryOp, terms: &Terms) -> Seconds {
        let group_s = |group| capped(self.one_vm_s(op, group) + self.enactment_overhead);
        capped(terms.vms.iter().map(|group| group_s(group) * Seconds::from(group.count)).sum())
    }

    /// What it takes with the VMs on these hosts.
    pub(super) fn memory_op_s(&self, op: MemoryOp, terms: &Terms, hosts: &[HostNumber]) -> Seconds {
        if self.suspendresume_exclusion == Exclusion::Global {
            return self.serial_s(op, terms);
        }
        // The first VM of every host goes in the first wave, the second in the next, and so on.
        let mut waves_s: Vec<Seconds> = Vec::new();
        let mut seen = BTreeMap::<HostNumber, usize>::new();
        for (group, &host) in terms.each_vm().zip(hosts) {
            let wave = seen.entry(host).or_default();
            waves_s.resize(waves_s.len().max(*wave + 1), 0);
            waves_s[*wave] = waves_s[*wave].max(self.one_vm_s(op, group));
            *wave += 1;
        }
        capped(waves_s.iter().sum::<Seconds>() + self.enactment_overhead * hosts.len() as Seconds)
    }

    /// The shortest run that is worth ending in a suspension.
    pub(super) fn threshold_s(&self, terms: &Terms, resumes: bool) -> Seconds {
        self.force_scheduling_threshold.unwrap_or_else(|| {
            let resume_s = if resumes { self.estimate_s(MemoryOp::Resume, terms) } else { 0 };
            let overhead_s = self.estimate_s(MemoryOp::Suspend, terms) + resume_s;
            rounded_up((1.0 + self.scheduling_threshold_factor) * overhead_s as f64)
        })
    }

    /// The time that so many megabytes take over the network.
    pub(super) fn copy_s(&self, size_mb: i64) -> Seconds {
        capped((size_mb.unsigned_abs() * 8).div_ceil(self.imagetransfer_bandwidth.unsigned_abs()) as Seconds)
    }

    fn one_vm_s(&self, op: MemoryOp, group: &VmGroup) -> Seconds {
        let mb_per_s = match op {
            MemoryOp::Suspend => self.suspend_rate,
            MemoryOp::Resume => self.resume_rate,
        };
        self.override_s(op).unwrap_or_else(|| rounded_up(group.amount(MEMORY) as f64 / mb_per_s))
    }

    fn override_s(&self, op: MemoryOp) -> Option<Seconds> {
        match op {
            MemoryOp::Suspend => self.override_suspend_time,
            MemoryOp::Resume => self.override_resume_time,
        }
    }
}

fn rounded_up(seconds: f64) -> Seconds {
    capped(seconds.ceil() as Seconds)
}

pub fn capped(seconds: Seconds) -> Seconds {
    seconds.min(MAX_SECONDS)
}
