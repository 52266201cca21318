//! What the calendar stores: leases with their plans, image transfers and caches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::Name;
use crate::model::lease::{DiskImage, Fate, HostNumber, LeaseId, Seconds, Start, State, Terms};

/// The host of each of a lease's VMs.
pub type Hosts = Arc<[HostNumber]>;

pub type TransferId = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub id: LeaseId,
    pub terms: Arc<Terms>,
    pub submitted_at: Seconds,
    /// Its place in the order of submission, and so in the queue.
    pub order: u64,
    /// The run under way, if any, and then those to come.
    pub runs: Vec<Run>,
    /// The running time of the runs that have stopped, since it last started from zero.
    pub worked_s: Seconds,
    /// When it last started from zero.
    pub started_at: Option<Seconds>,
    /// Where its VMs lie while it is suspended.
    pub parked: Option<Parked>,
    /// The hosts that hold its image for it, in ascending order.
    pub copies: Vec<HostNumber>,
    pub supply: Supply,
    pub ended: Option<(Seconds, Fate)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parked {
    pub hosts: Hosts,
    /// The round of migration that is under way.
    pub moving: Option<Migration>,
}

/// How far a lease's image has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Supply {
    Planned,
    UnderWay,
    Complete,
}

/// One stay on a set of hosts. Every VM holds its room from `begin` to `end`, also while it waits
/// its turn to resume or suspend, and works from `start` to `stop`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub seating: Seating,
    /// The rounds of migration that bring the VMs here, and have not begun.
    pub migrations: Vec<Migration>,
    pub begin: Seconds,
    pub start: Seconds,
    pub stop: Seconds,
    pub end: Seconds,
    pub close: Close,
    pub stage: Stage,
    /// A best-effort lease's claim on the future, which backfilling limits.
    pub is_booking: bool,
}

/// Where a lease's VMs go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seating {
    pub hosts: Hosts,
    /// The instance that serves each amount above zero of each VM, in the order of the terms; empty
    /// if that is always the first. It is stored since first fit in another order may fail.
    pub instances: Vec<u16>,
    /// The VMs that an operator is moving, each with the host on which it also holds room until that ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spares: Vec<(u32, HostNumber)>,
}

impl Seating {
    /// Every host on which it holds room, some more than once.
    pub fn held_hosts(&self) -> impl Iterator<Item = HostNumber> {
        self.hosts.iter().copied().chain(self.spares.iter().map(|&(_, host)| host))
    }
}

/// What happens to the VMs at a run's `stop`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Close {
    Shutdown,
    Suspend,
    /// They are destroyed, and the lease starts again from zero.
    Kill,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Planned,
    Resuming,
    Running,
    Closing,
}

/// Moves that happen side by side.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migration {
    #[serde(rename = "cargo")]
    pub payload: Payload,
    pub moves: Vec<Move>,
    pub start: Seconds,
    pub end: Seconds,
    /// What it holds of `Net-out` at each source and `Net-in` at each target.
    pub mbit_per_s: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    Disk,
    /// The VM itself, which from then on lies on the target.
    Memory,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub vm: u32,
    pub from: HostNumber,
    pub to: HostNumber,
}

/// An image's journey from the repository, which sends one at a time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub image: DiskImage,
    pub start: Seconds,
    pub end: Seconds,
    pub is_under_way: bool,
    /// The leases that it serves, and on which hosts, in ascending order.
    pub riders: Vec<(LeaseId, Vec<HostNumber>)>,
}

/// An image in a host's cache.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cached {
    pub image: DiskImage,
    /// The latest planned end among its users.
    pub stamp: Seconds,
}

/// What a user's answers have shown of the rate that they will pay, in millionths per VM and hour.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateHistory {
    pub highest_accepted: Option<u64>,
    pub lowest_declined: Option<u64>,
}

/// By user. Leases that name none share the empty name.
pub type RateHistories = BTreeMap<Name, RateHistory>;

impl Lease {
    pub fn new(id: LeaseId, terms: Arc<Terms>, submitted_at: Seconds, order: u64) -> Self {
        Self {
            id,
            terms,
            submitted_at,
            order,
            runs: Vec::new(),
            worked_s: 0,
            started_at: None,
            parked: None,
            copies: Vec::new(),
            supply: Supply::Complete,
            ended: None,
        }
    }

    /// The state follows from the rest of the record, so the two cannot disagree.
    pub fn state(&self) -> State {
        if let Some((_, fate)) = self.ended {
            return fate.into();
        }
        let Some(run) = self.runs.first() else {
            return if self.parked.is_some() { State::SuspendedQueued } else { State::Queued };
        };
        match (run.stage, &self.parked, self.supply) {
            (Stage::Planned, Some(Parked { moving: Some(_), .. }), _) => State::Migrating,
            (Stage::Planned, Some(_), _) => State::SuspendedScheduled,
            (Stage::Planned, None, Supply::Planned) => State::Scheduled,
            (Stage::Planned, None, Supply::UnderWay) => State::Preparing,
            (Stage::Planned, None, Supply::Complete) => State::Ready,
            (Stage::Resuming, ..) => State::Resuming,
            (Stage::Closing, ..) if run.close == Close::Suspend => State::Suspending,
            (Stage::Running | Stage::Closing, ..) => State::Active,
        }
    }

    pub fn is_queued(&self) -> bool {
        self.ended.is_none() && self.runs.is_empty()
    }

    /// The run that has begun, if any.
    pub fn current_run(&self) -> Option<&Run> {
        self.runs.first().filter(|run| run.stage != Stage::Planned)
    }

    /// Whether a run that has not begun, or the migration to it, is due.
    pub fn is_due_to_begin(&self, now: Seconds) -> bool {
        let next = self.runs.iter().find(|run| run.stage == Stage::Planned);
        next.is_some_and(|run| run.migrations.first().map_or(run.begin, |round| round.start) <= now)
    }

    /// Whether its VMs have been told to stop for good.
    pub fn is_shutting_down(&self) -> bool {
        self.runs.first().is_some_and(|run| run.stage == Stage::Closing && run.close == Close::Shutdown)
    }

    /// Where its VMs are, running or suspended. None if they do not exist.
    pub fn hosts(&self) -> Option<&Hosts> {
        self.current_run().map(|run| &run.seating.hosts).or(self.parked.as_ref().map(|parked| &parked.hosts))
    }

    pub fn migration_under_way(&self) -> Option<&Migration> {
        self.parked.as_ref()?.moving.as_ref()
    }

    /// The start that it asked for, or else when it was submitted.
    pub fn earliest_start(&self) -> Seconds {
        if let Start::At(start) = self.terms.start { start } else { self.submitted_at }
    }

    /// Its running time by `now`, counting only the runs that have begun.
    pub fn worked_so_far(&self, now: Seconds) -> Seconds {
        let working = self.current_run().filter(|run| run.stage != Stage::Closing);
        self.worked_s + working.map_or(0, |run| run.worked_by(now))
    }

    /// Its running time at `time`, if the plan holds until then.
    pub fn worked_by(&self, time: Seconds) -> Seconds {
        let to_come = self.runs.iter().filter(|run| run.stage != Stage::Closing);
        to_come.fold(self.worked_s, |worked_s, run| match run.close {
            Close::Kill if time > run.stop => 0,
            _ => worked_s + run.worked_by(time),
        })
    }

    /// When its VMs stop for good, if the plan reaches that far.
    pub fn planned_stop(&self) -> Option<Seconds> {
        self.runs.last().filter(|run| run.close == Close::Shutdown).map(|run| run.stop)
    }
}

impl Run {
    /// When the first of its VMs comes to a host. One that migrates lies there before the run begins.
    pub fn arrival_on(&self, host: HostNumber) -> Seconds {
        let brings_vm = |round: &&Migration| {
            round.payload == Payload::Memory && round.moves.iter().any(|it| it.to == host)
        };
        self.migrations.iter().find(brings_vm).map_or(self.begin, |round| round.start)
    }

    /// The time for which it holds its room.
    pub fn window(&self) -> Range<Seconds> {
        self.begin..self.end
    }

    pub fn worked_by(&self, time: Seconds) -> Seconds {
        time.clamp(self.start, self.stop) - self.start
    }

    pub fn overlaps(&self, window: &Range<Seconds>) -> bool {
        self.begin < window.end && window.start < self.end
    }
}

impl Transfer {
    /// The hosts on which it serves a lease.
    pub fn hosts_of(&self, lease: LeaseId) -> Option<&[HostNumber]> {
        self.riders.iter().find(|(rider, _)| *rider == lease).map(|(_, hosts)| hosts.as_slice())
    }
}
