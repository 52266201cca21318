//! Brings suspended VMs to the hosts on which they will resume.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Moment;
use super::images::merge;
use super::search::Job;
use super::settings::MigrationMode;
use super::step::Action;
use crate::ledger::calendar::{HORIZON, Migration, Move, Payload, Run};
use crate::ledger::leases::count_on;
use crate::model::lease::{LeaseId, MEMORY, NET_IN, NET_OUT, Seconds};

impl Moment<'_> {
    /// Disks and then memory, as early as possible. The last round may end too late for `run`.
    pub(super) fn plan_migrations(&self, job: &Job, run: &Run) -> Vec<Migration> {
        let (lease, Some(origin)) = (&job.entry.lease, job.origin) else { return Vec::new() };
        let pairs = (0..).zip(origin.iter().zip(run.seating.hosts.iter()));
        let moves: Vec<_> =
            pairs.map(|(vm, (&from, &to))| Move { vm, from, to }).filter(|it| it.from != it.to).collect();
        if moves.is_empty() {
            return Vec::new();
        }
        if self.settings.migration == MigrationMode::YesNotransfer {
            return vec![Migration {
                payload: Payload::Memory,
                moves,
                start: run.begin,
                end: run.begin,
                mbit_per_s: 0,
            }];
        }
        let image_mb = self.settings.image_to_send(&lease.terms).map(|image| image.size_mb);
        let memory_mb: Vec<i64> = lease.terms.each_vm().map(|group| group.amount(MEMORY)).collect();
        let disks = if image_mb.is_some() { moves.clone() } else { Vec::new() };

        let mut free_at = job.free_at;
        let disk_rounds = rounds(disks).map(|moves| (Payload::Disk, image_mb.unwrap_or(0), moves));
        let memory_rounds = rounds(moves).map(|moves| {
            (Payload::Memory, moves.iter().map(|it| memory_mb[it.vm as usize]).max().unwrap_or(0), moves)
        });
        let planned = disk_rounds.chain(memory_rounds).map(|(payload, size_mb, moves)| {
            if payload == Payload::Memory {
                free_at = self.earliest_welcome(job, run, &moves, free_at);
            }
            let round = self.earliest_round(payload, moves, free_at, self.settings.copy_s(size_mb));
            free_at = round.end.min(HORIZON);
            round
        });
        planned.collect()
    }

    /// A VM waits on its target until the run begins, so its server group must have a place for it from the
    /// time that it sets off.
    fn earliest_welcome(&self, job: &Job, run: &Run, moves: &[Move], mut start: Seconds) -> Seconds {
        let is_welcome = |from: Seconds| {
            let has_place = |it: &Move| {
                self.most_vms(job.entry, it.to, &(from..run.end)) >= count_on(&run.seating.hosts, it.to)
            };
            moves.iter().all(has_place)
        };
        while start < run.begin && !is_welcome(start) {
            start = self.calendar.table().end_after(start).map_or(run.begin, |end| end.min(run.begin));
        }
        start
    }

    fn earliest_round(
        &self,
        payload: Payload,
        moves: Vec<Move>,
        mut start: Seconds,
        length_s: Seconds,
    ) -> Migration {
        let table = self.calendar.table();
        let free = |window: Range<Seconds>| {
            let link =
                |it: &Move| table.free(it.from, NET_OUT, &window).min(table.free(it.to, NET_IN, &window));
            moves.iter().map(link).min().unwrap_or(0)
        };
        // Hosts that do not count their network reserve none of it.
        let mbit_per_s = free(HORIZON..HORIZON + 1).min(self.settings.imagetransfer_bandwidth);
        while mbit_per_s > 0
            && free(start..start + length_s) < mbit_per_s
            && let Some(later) = table.end_after(start)
        {
            start = later;
        }
        Migration { payload, moves, start, end: start + length_s, mbit_per_s }
    }

    /// Sets off the next round. From now on the VMs count as being at their targets, so the plan may
    /// still be cancelled.
    pub(super) fn begin_migration(&mut self, id: LeaseId, round: Migration) {
        self.edit(id, |lease| {
            lease.runs[0].migrations.remove(0);
            let Some(parked) = &mut lease.parked else { return };
            let mut hosts = parked.hosts.to_vec();
            if round.payload == Payload::Memory {
                round.moves.iter().for_each(|it| hosts[it.vm as usize] = it.to);
            }
            parked.hosts = hosts.into();
            parked.moving = Some(round.clone());
        });
        let until = round.end.max(self.now);
        self.record(id, Action::Migrate { payload: round.payload, moves: round.moves, until });
    }

    pub(super) fn end_migration(&mut self, id: LeaseId) {
        let has_image = self.settings.image_to_send(&self.lease(id).terms).is_some();
        self.edit(id, |lease| {
            if let Some(round) = lease.parked.as_mut().and_then(|parked| parked.moving.take())
                && has_image
            {
                merge(&mut lease.copies, round.moves.iter().map(|it| it.to));
            }
        });
    }
}

/// Splits moves into rounds in which no host appears twice.
fn rounds(mut moves: Vec<Move>) -> impl Iterator<Item = Vec<Move>> {
    std::iter::from_fn(move || {
        let mut busy = BTreeSet::new();
        let joins = |it: &mut Move| !busy.contains(&it.to) && busy.insert(it.from) && busy.insert(it.to);
        Some(moves.extract_if(.., joins).collect::<Vec<_>>()).filter(|round| !round.is_empty())
    })
}
