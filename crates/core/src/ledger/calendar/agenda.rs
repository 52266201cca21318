//! What is due when.

use std::collections::BTreeSet;

use super::records::{Lease, Stage, Transfer, TransferId};
use crate::model::lease::{LeaseId, Seconds};

/// The kinds of transition, in the order in which those that are due are made. However late the
/// scheduler is, room is given back and images are sent before anything starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Of what is under way: a run or a migration.
    Progress,
    Transfer,
    /// A run or a migration begins.
    Beginning,
}

#[derive(Debug, Clone, Default)]
pub struct Agenda([BTreeSet<(Seconds, u64)>; 3]);

impl Agenda {
    pub fn next(&self) -> Option<Seconds> {
        self.0.iter().filter_map(|events| events.first()).map(|&(time, _)| time).min()
    }

    /// The lease or transfer that has waited longest for a transition of this kind.
    pub fn due(&self, phase: Phase, now: Seconds) -> Option<u64> {
        self.0[phase as usize].first().filter(|&&(time, _)| time <= now).map(|&(_, id)| id)
    }

    pub fn replace_lease(&mut self, id: LeaseId, old: Option<&Lease>, new: Option<&Lease>) {
        self.replace(id, old.and_then(next_of_lease), new.and_then(next_of_lease));
    }

    pub fn replace_transfer(&mut self, id: TransferId, old: Option<&Transfer>, new: Option<&Transfer>) {
        let next = |it: &Transfer| (Phase::Transfer, if it.is_under_way { it.end } else { it.start });
        self.replace(id, old.map(next), new.map(next));
    }

    fn replace(&mut self, id: u64, old: Option<(Phase, Seconds)>, new: Option<(Phase, Seconds)>) {
        if let Some((phase, time)) = old {
            self.0[phase as usize].remove(&(time, id));
        }
        if let Some((phase, time)) = new {
            self.0[phase as usize].insert((time, id));
        }
    }
}

fn next_of_lease(lease: &Lease) -> Option<(Phase, Seconds)> {
    if let Some(round) = lease.migration_under_way() {
        return Some((Phase::Progress, round.end));
    }
    let run = lease.runs.first()?;
    Some(match run.stage {
        Stage::Planned => (Phase::Beginning, run.migrations.first().map_or(run.begin, |first| first.start)),
        Stage::Resuming => (Phase::Progress, run.start),
        Stage::Running => (Phase::Progress, run.stop),
        Stage::Closing => (Phase::Progress, run.end),
    })
}
