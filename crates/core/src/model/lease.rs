//! What a lease asks for, and the states that it goes through.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Name, Properties};

/// A time or a length of time. Intervals are half open: `[start, end)`.
pub type Seconds = i64;

pub type LeaseId = u64;

/// A host's place in the calendar, counted from 0.
pub type HostNumber = u32;

/// A host's capacity or a VM's demand: for each type of resource, an amount per instance. Two cores
/// are `"CPU": [100, 100]`. Each element of a demand must fit inside one instance of the host.
pub type Amounts = BTreeMap<Name, Vec<i64>>;

/// In percent of one core.
pub const CPU: &str = "CPU";
/// In MB. It decides how long suspension and migration take.
pub const MEMORY: &str = "Memory";
/// In Mbit/s. A migration reserves these two on the hosts that have them.
pub const NET_IN: &str = "Net-in";
pub const NET_OUT: &str = "Net-out";

/// The latest time and the longest duration: some 34,000 years. Sums of such stay far from overflow.
pub const MAX_SECONDS: Seconds = 1 << 40;
/// The largest amount. As a capacity, it stands for a resource that is not enforced.
pub const MAX_AMOUNT: i64 = 1 << 40;
pub const MAX_VMS: usize = 1 << 20;
pub const MAX_HOSTS: usize = 1 << 20;
pub const MAX_INSTANCES: usize = 4096;
pub const MAX_TYPES: usize = 256;
/// Of amounts, over all the VMs of a lease. A plan stores an instance for each.
const MAX_PARTS: usize = 1 << 24;

/// Several VMs of one size.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmGroup {
    pub count: u32,
    pub demand: Amounts,
}

impl VmGroup {
    /// How much of a resource each VM takes, over all instances.
    pub fn amount(&self, resource: &str) -> i64 {
        self.demand.get(resource).map_or(0, |instances| instances.iter().sum())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskImage {
    pub id: Name,
    pub size_mb: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    /// As soon as there is room.
    #[default]
    Whenever,
    /// At once, or not at all.
    Now,
    /// Exactly then, or no earlier if there is a deadline.
    At(Seconds),
}

/// What a lease asks for. Its VMs are numbered from 0, group after group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub vms: Vec<VmGroup>,
    pub duration_s: Seconds,
    pub start: Start,
    /// The latest time at which it may end, after its shutdown.
    pub deadline: Option<Seconds>,
    pub image: Option<DiskImage>,
    pub preemptible: bool,
    pub user: Option<Name>,
    pub attributes: Properties,
}

impl Terms {
    pub fn kind(&self) -> Kind {
        match (self.start, self.deadline) {
            (_, Some(_)) => Kind::Deadline,
            (Start::Whenever, None) => Kind::BestEffort,
            (Start::Now, None) => Kind::Immediate,
            (Start::At(_), None) => Kind::Reservation,
        }
    }

    pub fn vm_count(&self) -> usize {
        self.vms.iter().map(|group| group.count as usize).sum()
    }

    /// The group of each VM.
    pub fn each_vm(&self) -> impl Iterator<Item = &VmGroup> {
        self.vms.iter().flat_map(|group| std::iter::repeat_n(group, group.count as usize))
    }

    /// Names the first field that is out of range.
    pub fn check(&self) -> Result<(), &'static str> {
        let is_time = |time| (0..=MAX_SECONDS).contains(&time);
        let is_amount = |amount: &i64| (0..=MAX_AMOUNT).contains(amount);
        let lists = || self.vms.iter().flat_map(|group| group.demand.values());
        let parts =
            |vm: &VmGroup| vm.demand.values().map(Vec::len).sum::<usize>().saturating_mul(vm.count as usize);
        let part_count = self.vms.iter().map(parts).fold(0, usize::saturating_add);
        let rules = [
            ((1..=MAX_VMS).contains(&self.vm_count()), "the number of VMs must be from 1 to 1,048,576"),
            (self.duration_s > 0 && is_time(self.duration_s), "the duration must be from 1 to 2^40 seconds"),
            (!matches!(self.start, Start::At(at) if !is_time(at)), "the start is out of range"),
            (self.deadline.is_none_or(is_time), "the deadline is out of range"),
            (self.vms.iter().all(|vm| vm.demand.len() <= MAX_TYPES), "a VM has over 256 types of resource"),
            (lists().all(|list| list.len() <= MAX_INSTANCES), "a resource has over 4,096 instances"),
            (part_count <= MAX_PARTS, "the VMs have over 2^24 amounts between them"),
            (lists().flatten().all(is_amount), "an amount must be from 0 to 2^40"),
            (self.image.iter().all(|image| is_amount(&image.size_mb)), "the image's size is out of range"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    BestEffort,
    Reservation,
    Immediate,
    Deadline,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A lease's state between two calls of the scheduler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Queued,
    /// It has a plan, and its image is yet to be sent.
    Scheduled,
    /// Its image is on its way.
    Preparing,
    /// It waits only for its time.
    Ready,
    /// Running, or shutting down.
    Active,
    Suspending,
    SuspendedQueued,
    SuspendedScheduled,
    Migrating,
    Resuming,
    Done,
    Rejected,
    /// Its owner declined the price.
    RejectedByUser,
    Cancelled,
    Failed,
}

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Rejected | Self::RejectedByUser | Self::Cancelled | Self::Failed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a lease that had been accepted could not be served.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    #[error("its time passed while no scheduler was running")]
    Missed,
    #[error("one of its hosts was lost, and no other could take its place")]
    HostLost,
    #[error("its hosts no longer have room for it, and no others have")]
    NoRoom,
    #[error("a host could not run one of its VMs")]
    VmFailed,
}

/// How a lease ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Done,
    Rejected,
    RejectedByUser,
    Cancelled,
    Failed(Failure),
}

impl From<Fate> for State {
    fn from(fate: Fate) -> Self {
        match fate {
            Fate::Done => Self::Done,
            Fate::Rejected => Self::Rejected,
            Fate::RejectedByUser => Self::RejectedByUser,
            Fate::Cancelled => Self::Cancelled,
            Fate::Failed(_) => Self::Failed,
        }
    }
}
