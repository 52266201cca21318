//! What each project uses, and the one quota check. A planner calls it to count how many instances
//! it may place, and the fold calls it again under the limits that the claim carries.

use std::array;
use std::sync::OnceLock;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::host::Guest;
use super::{Decision, HostId, Ledger, View};
use crate::model::{COMPUTE, Details, Name, Resources};

/// What a project has, or what something would add to that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub instances: i64,
    pub cores: i64,
    pub ram_mb: i64,
}

impl Usage {
    /// That of one instance.
    pub fn of(size: &Resources) -> Self {
        Self { instances: 1, cores: size.vcpus, ram_mb: size.memory_mb }
    }

    /// That of this many like instances.
    pub fn of_many(size: &Resources, count: usize) -> Self {
        let instances = count as i64;
        Self::of(size).combine(Self { instances, cores: instances, ram_mb: instances }, i64::saturating_mul)
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }

    /// By how much it exceeds `other`, in each amount.
    pub(super) fn beyond(self, other: Self) -> Self {
        self.combine(other, |own, other| own.saturating_sub(other).max(0))
    }

    fn combine(self, other: Self, each: fn(i64, i64) -> i64) -> Self {
        let [instances, cores, ram_mb] = array::from_fn(|at| each(self.amounts()[at], other.amounts()[at]));
        Self { instances, cores, ram_mb }
    }

    fn amounts(self) -> [i64; 3] {
        [self.instances, self.cores, self.ram_mb]
    }
}

/// The most that a project may use. `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub instances: Option<i64>,
    pub cores: Option<i64>,
    pub ram_mb: Option<i64>,
}

/// A limit that would be broken. It speaks only of the project's own numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the project uses {used} of its {limit} {noun}, and this needs {wanted} more")]
pub struct Excess {
    noun: &'static str,
    limit: i64,
    used: i64,
    wanted: i64,
}

impl Quota {
    /// What needs no more of something passes even if the project is over that limit.
    pub fn check(&self, used: Usage, wanted: Usage) -> Result<(), Excess> {
        let limits = [(self.instances, "instances"), (self.cores, "cores"), (self.ram_mb, "MB of RAM")];
        for (((limit, noun), used), wanted) in limits.into_iter().zip(used.amounts()).zip(wanted.amounts()) {
            if let Some(limit) = limit.filter(|limit| wanted > limit.saturating_sub(used).max(0)) {
                return Err(Excess { noun, limit, used, wanted });
            }
        }
        Ok(())
    }
}

/// Each project's usage. It follows from the guests alone, so it can be counted when first asked
/// for, and only from then on kept in step. A zone without quotas never pays for it.
#[derive(Debug, Clone, Default)]
pub struct Projects(OnceLock<HashMap<Name, Usage>>);

impl Ledger {
    /// What a project's instances use on this zone's compute hosts, whether claimed or adopted.
    pub fn usage(&self, project: &str) -> Usage {
        self.usage_by_project().get(project).copied().unwrap_or_default()
    }

    /// The same for every project that has an instance.
    pub fn usage_by_project(&self) -> &HashMap<Name, Usage> {
        self.projects.0.get_or_init(|| self.count_projects())
    }

    /// What it would add to its project's usage if an instance held room with these details too.
    pub fn growth(&self, instance: &str, details: &Details) -> Usage {
        self.growth_over(self.fleet.homes(instance), instance, details)
    }

    /// An instance on several hosts counts once, with the largest of each of its amounts.
    fn growth_over(&self, homes: &[HostId], instance: &str, details: &Details) -> Usage {
        let held = homes.iter().filter_map(|&home| self.host(home).guest(instance)?.details.as_deref());
        held.filter(|held| held.project == details.project)
            .map(|held| Usage::of(&details.size).beyond(Usage::of(&held.size)))
            .fold(Usage::of(&details.size), |least, growth| least.combine(growth, i64::min))
    }

    pub(super) fn is_within_quota(&self, decision: &Decision) -> bool {
        let Decision { quota: Some(quota), details, placements, .. } = decision else { return true };
        let Some(project) = &details.project else { return true };
        let new = placements.iter().filter(|placement| !placement.present);
        let wanted = new.map(|new| self.growth(&new.instance, details)).fold(Usage::default(), Usage::plus);
        let is_within = quota.check(self.usage(project), wanted).is_ok();
        let is_within = is_within || super::sabotage::Sabotage::QuotaCheck.is_on();
        is_within
    }

    /// Counts a guest that is about to join its host.
    pub(super) fn charge_project(&mut self, host: HostId, guest: &Guest) {
        self.count_tenant(host, guest, 1);
        self.adjust_project(host, guest, Usage::plus);
    }

    /// Stops counting one that has just left.
    pub(super) fn refund_project(&mut self, host: HostId, guest: &Guest) {
        self.count_tenant(host, guest, -1);
        self.adjust_project(host, guest, Usage::beyond);
    }

    fn adjust_project(&mut self, host: HostId, guest: &Guest, adjust: fn(Usage, Usage) -> Usage) {
        let Some((project, details)) = self.projects.0.get().and_then(|_| self.owner(host, guest)) else {
            return;
        };
        let growth = self.growth(&guest.id, details);
        self.adjust_usage(project, growth, adjust);
    }

    pub(super) fn adjust_usage(&mut self, project: &Name, growth: Usage, adjust: fn(Usage, Usage) -> Usage) {
        let Some(projects) = self.projects.0.get_mut() else { return };
        let usage = projects.entry(project.clone()).or_default();
        *usage = adjust(*usage, growth);
        if usage.instances == 0 {
            projects.remove(project);
        }
    }

    pub(super) fn count_projects(&self) -> HashMap<Name, Usage> {
        let mut projects: HashMap<Name, Usage> = HashMap::default();
        for host in (0..self.hosts().len()).map(HostId::from_index) {
            for guest in self.host(host).guests() {
                let Some((project, details)) = self.owner(host, guest) else { continue };
                let homes = self.fleet.homes(&guest.id);
                let counted = &homes[..homes.partition_point(|&home| home < host)];
                let usage = projects.entry(project.clone()).or_default();
                *usage = usage.plus(self.growth_over(counted, &guest.id, details));
            }
        }
        for (project, own) in self.leases.live().filter_map(|(_, lease_record)| lease_record.usage()) {
            let usage = projects.entry(project.clone()).or_default();
            *usage = usage.plus(own);
        }
        projects
    }

    /// The project that a guest counts against. Volumes and the like count against none, and a
    /// lease counts in place of its guests.
    fn owner<'a>(&self, host: HostId, guest: &'a Guest) -> Option<(&'a Name, &'a Details)> {
        let details = guest
            .details
            .as_deref()
            .filter(|_| *self.host(host).topic == *COMPUTE && guest.lease_id().is_none())?;
        Some((details.project.as_ref()?, details))
    }
}

impl View<'_> {
    /// What a project would use if every draft held.
    pub fn usage(&self, project: &str) -> Usage {
        let hosts = self.draft.hosts.iter().filter(|&(&host, _)| *self.ledger.host(host).topic == *COMPUTE);
        (hosts.flat_map(|(_, drafted)| &drafted.guests))
            .filter(|(_, details)| details.project.as_deref() == Some(project))
            .map(|(instance, details)| self.ledger.growth(instance, details))
            .fold(self.ledger.usage(project), Usage::plus)
    }
}
