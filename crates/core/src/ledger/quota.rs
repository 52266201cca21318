//! The one quota check. A planner calls it to count how many instances
//! it may place, and the fold calls it again under the limits that the claim carries.

use std::array;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::model::{Name, Resources};

/// What a project has, or what something would add to that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub instances: i64,
    pub cores: i64,
    pub ram_mb: i64,
}

impl Usage {
    /// The usage of one instance. Only a damaged record has a size below zero.
    pub fn of(size: &Resources) -> Self {
        Self { instances: 1, cores: size.vcpus.max(0), ram_mb: size.memory_mb.max(0) }
    }

    /// The usage of this many like instances.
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

    pub(super) fn least(self, other: Self) -> Self {
        self.combine(other, i64::min)
    }

    pub(super) fn most(self, other: Self) -> Self {
        self.combine(other, i64::max)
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

/// The usage of each project that has an instance.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Usages(HashMap<Name, Usage>);

impl Usages {
    pub fn get(&self, project: &str) -> Usage {
        self.0.get(project).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Usage)> {
        self.0.iter()
    }

    /// Adds a usage (`sign` 1), or takes away one that was added (`sign` -1).
    pub(super) fn count(&mut self, project: &Name, change: Usage, sign: i64) {
        let usage = self.0.entry(project.clone()).or_default();
        *usage = if sign > 0 { usage.plus(change) } else { usage.beyond(change) };
        if usage.instances == 0 {
            self.0.remove(project);
        }
    }
}
